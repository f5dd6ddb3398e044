"""garage's TensorFlow side: RL2, task embedding and TD3."""

import runpy
import sys

import garage.trainer
import numpy as np
import tensorflow as tf
from garage.envs import GymEnv
from garage.experiment import task_sampler
from garage.experiment.deterministic import set_seed
from garage.np.baselines import LinearFeatureBaseline
from garage.replay_buffer import PathBuffer
from garage.sampler import LocalSampler
from garage.tf import algos, policies
from garage.tf.algos.rl2 import RL2Env, RL2Worker
from garage.tf.optimizers import FiniteDifferenceHVP
from garage.tf.q_functions import ContinuousMLPQFunction

from benchmarks.sides import garage_common as common
from benchmarks.sides import stopwatch, tasks


class Trials(task_sampler.TaskSampler):
    """Whole trials as episodes, since garage's `RL2Env` hides what an episode's last step paid."""

    def __init__(self, job):
        limit = job.episodes * tasks.FAMILIES[job.env].limit
        self.envs = [
            GymEnv(common.OldGym(tasks.Trial(job, i), i), max_episode_length=limit)
            for i in range(job.trials)
        ]

    def sample(self, n_tasks, with_replacement=False):
        return self.envs


class Recurrent:
    """Gives a judge the actions of a policy, whose sampler clears its memory at each trial."""

    def __init__(self, policy, n):
        self.policy = policy
        policy.reset([True] * n)

    def __call__(self, observations):
        actions, info = self.policy.get_actions(observations)
        return info.get('mean'), np.array(actions)


def rl2_tasks(job):
    """Return a task sampler, its envs' spec, and how many episodes garage is to see in a trial."""
    if job.kind != 'speed':
        trials = Trials(job)
        return trials, trials.envs[0].spec, 1
    if job.env == 'cheetah':
        family = task_sampler.SetTaskSampler(
            common.CheetahVel, wrapper=lambda env, _: RL2Env(GymEnv(env, max_episode_length=100))
        )
    else:
        family = task_sampler.SetTaskSampler(
            common.EndlessPoint, wrapper=lambda env, _: RL2Env(env)
        )
    return family, family.sample(1)[0]().spec, job.episodes


def rl2(job, watch):
    set_seed(job.seed)
    with common.timed(garage.trainer.TFTrainer, watch)() as trainer:
        family, spec, episodes = rl2_tasks(job)
        shape = {'hidden_dim': 64, 'state_include_action': False}
        if job.env == 'bandit':
            policy = policies.CategoricalGRUPolicy(spec, **shape)
        else:
            policy = policies.GaussianGRUPolicy(spec, init_std=0.6, **shape)
        watch.new_agent = lambda n: Recurrent(policy, n)
        envs = family.sample(job.trials)
        sampler = LocalSampler(
            agents=policy,
            envs=envs,
            max_episode_length=spec.max_episode_length,
            is_tf_worker=True,
            seed=job.seed,
            n_workers=job.trials,
            worker_class=RL2Worker,
            worker_args={'n_episodes_per_trial': episodes},
        )
        settings = {
            'meta_batch_size': job.trials,
            'task_sampler': family,
            'env_spec': spec,
            'policy': policy,
            'baseline': LinearFeatureBaseline(env_spec=spec),
            'sampler': sampler,
            'episodes_per_trial': episodes,
            'discount': job.discount,
            'gae_lambda': job.gae_lambda,
        }
        if job.algo == 'rl2_trpo':
            # Its exact Hessian product fails on a recurrent policy.
            hessian = {'hvp_approach': FiniteDifferenceHVP(base_eps=1e-5)}
            algo = algos.RL2TRPO(max_kl_step=0.01, optimizer_args=hessian, **settings)
        else:
            passes = {
                'batch_size': -(-job.trials // job.minibatches) if job.minibatches > 1 else None,
                'max_optimization_epochs': job.passes,
                'learning_rate': job.rate,
                'tolerance': 0,
            }
            if job.entropy:
                settings.update(entropy_method='regularized', policy_ent_coeff=job.entropy)
            algo = algos.RL2PPO(lr_clip_range=0.2, optimizer_args=passes, **settings)
        trainer.setup(algo, envs)
        # Its sampler stops at this many steps, with or without a trial from each worker.
        sampler.obtain_samples = lambda itr, size, agent_update, env_update: (
            sampler.obtain_exact_episodes(1, agent_update, env_update)
        )
        trainer.train(n_epochs=common.FOREVER, batch_size=1)


def te_ppo(job, watch):
    """Run garage's own example."""
    garage.trainer.TFTrainer = common.timed(garage.trainer.TFTrainer, watch)
    sys.argv = ['te_ppo_point', '--n_epochs', str(common.FOREVER)]
    try:
        runpy.run_module('garage.examples.tf.te_ppo_point')
    except SystemExit as stop:  # Its command line ends so.
        if stop.code:
            raise


def td3(job, watch):
    set_seed(job.seed)
    with common.timed(garage.trainer.TFTrainer, watch)() as trainer:
        env = common.plain_env(job)
        shape = {'hidden_sizes': job.sizes, 'hidden_nonlinearity': tf.nn.relu}
        policy = policies.ContinuousMLPPolicy(env.spec, output_nonlinearity=tf.nn.tanh, **shape)
        noisy, sampler = common.explore(job, watch, env, policy, is_tf_worker=True)
        algo = algos.TD3(
            env.spec,
            policy,
            *(ContinuousMLPQFunction(env.spec, n, action_merge_layer=0, **shape) for n in 'AB'),
            PathBuffer(10**6),
            sampler,
            exploration_policy=noisy,
            target_update_tau=0.005,
            policy_lr=1e-3,
            steps_per_epoch=job.cycles,
            n_train_steps=job.updates,
            buffer_batch_size=100,
            min_buffer_size=job.warm_up,
        )
        common.without_evaluation(algo, algos.td3)
        watch.notice_updates(algo, '_train_once')
        trainer.setup(algo, env)
        trainer.train(n_epochs=common.FOREVER, batch_size=job.cycle_steps)


if __name__ == '__main__':
    stopwatch.main({'rl2_ppo': rl2, 'rl2_trpo': rl2, 'te_ppo': te_ppo, 'td3': td3})

"""garage's PyTorch side: TD3, PEARL and MAML."""

import types

import torch
from garage.envs import GymEnv
from garage.experiment.deterministic import set_seed
from garage.experiment.task_sampler import SetTaskSampler
from garage.np.policies import UniformRandomPolicy
from garage.replay_buffer import PathBuffer
from garage.sampler import LocalSampler, VecWorker
from garage.torch import algos
from garage.torch.algos.pearl import PEARL, PEARLWorker
from garage.torch.policies import DeterministicMLPPolicy, GaussianMLPPolicy, TanhGaussianMLPPolicy
from garage.torch.q_functions import ContinuousMLPQFunction
from garage.torch.value_functions import GaussianMLPValueFunction
from garage.trainer import Trainer

from benchmarks.sides import garage_common as common
from benchmarks.sides import stopwatch


def new_trainer(job, watch):
    set_seed(job.seed)
    torch.set_num_threads(job.threads)
    return common.timed(Trainer, watch)()


def td3(job, watch):
    trainer, env = new_trainer(job, watch), common.plain_env(job)
    shape = {'hidden_sizes': job.sizes, 'hidden_nonlinearity': torch.relu}
    policy = DeterministicMLPPolicy(env.spec, output_nonlinearity=torch.tanh, **shape)
    noisy, sampler = common.explore(job, watch, env, policy)
    algo = algos.TD3(
        env.spec,
        policy,
        ContinuousMLPQFunction(env.spec, **shape),
        ContinuousMLPQFunction(env.spec, **shape),
        PathBuffer(10**6),
        sampler,
        exploration_policy=noisy,
        uniform_random_policy=UniformRandomPolicy(env.spec),
        start_steps=job.warm_up / job.cycle_steps,  # It counts cycles.
        policy_lr=1e-3,
        grad_steps_per_env_step=job.updates,
        steps_per_epoch=job.cycles,
        buffer_batch_size=100,
        min_buffer_size=job.warm_up,
        update_after=job.warm_up,
    )
    common.without_evaluation(algo, algos.td3)
    watch.notice_updates(algo, '_train_once')
    trainer.setup(algo, env)
    trainer.train(n_epochs=common.FOREVER, batch_size=job.cycle_steps)
    cycles = (trainer.total_env_steps - job.warm_up) // job.cycle_steps + 1
    assert len(algo._episode_qf_losses) == cycles * job.updates


def pearl(job, watch):
    trainer = new_trainer(job, watch)
    tasks = SetTaskSampler(
        common.CheetahVel, wrapper=lambda env, _: GymEnv(env, max_episode_length=200)
    )
    envs = tasks.sample(16)
    env, sizes = envs[0](), [300] * 3
    spec = PEARL.augment_env_spec(env, 5)
    algo = PEARL(
        envs,
        TanhGaussianMLPPolicy(spec, hidden_sizes=sizes),
        ContinuousMLPQFunction(spec, hidden_sizes=sizes),
        ContinuousMLPQFunction(PEARL.get_env_spec(env, 5, 'vf'), hidden_sizes=sizes),
        LocalSampler(None, env, max_episode_length=200, n_workers=1, worker_class=PEARLWorker),
        num_train_tasks=16,
        num_test_tasks=1,
        test_env_sampler=tasks,
        latent_dim=5,
        encoder_hidden_sizes=[200] * 3,
        meta_batch_size=16,
        batch_size=256,
        embedding_batch_size=100,
        embedding_mini_batch_size=100,
        num_steps_per_epoch=job.updates,
        num_initial_steps=200,
        num_tasks_sample=1,
        num_steps_prior=200,
        num_extra_rl_steps_posterior=200,
    )
    algo._evaluator = types.SimpleNamespace(evaluate=lambda algo: None)
    trainer.setup(algo, env)
    trainer.train(n_epochs=common.FOREVER, batch_size=256)


class QuietPoint(common.EndlessPoint):
    """Gives no info at a reset, which `VecWorker` would put in a batch of the wrong shape."""

    def reset(self):
        return super().reset()[0], {}


def maml(job, watch):
    """Step a task's episodes side by side, which is garage's fastest way in one process."""
    trainer = new_trainer(job, watch)
    env, tasks = QuietPoint(), SetTaskSampler(QuietPoint)
    policy = GaussianMLPPolicy(env.spec, hidden_sizes=(64, 64))
    workers = {'n_workers': 1, 'worker_class': VecWorker, 'worker_args': {'n_envs': job.episodes}}
    sampler = LocalSampler(policy, env, max_episode_length=job.limit, **workers)
    value = GaussianMLPValueFunction(env.spec, hidden_sizes=(32, 32))
    # Its default inner_lr is a placeholder that Adam refuses.
    algo = algos.MAMLPPO(env, policy, value, sampler, tasks, 0.1, meta_batch_size=job.trials)
    trainer.setup(algo, env)
    trainer.train(n_epochs=common.FOREVER, batch_size=job.episodes * job.limit)


if __name__ == '__main__':
    stopwatch.main({'td3': td3, 'pearl': pearl, 'maml': maml})

"""Our side, through the public API, with no run folder.

It is also the side of an earlier revision, so it uses only names that have been released.
"""

import dataclasses
import functools

from benchmarks.sides import stopwatch
from metarl_tf import TFTrainer, algos, baselines, configure, envs, policies, set_seed
from metarl_tf.embeddings import TrajectoryAutoencoder
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.sampler import FragmentWorker, LocalSampler

FAMILIES = {
    'bandit': lambda limit: envs.BanditEnv(5),
    'point': lambda limit: envs.normalize(envs.PointEnv()),
    'endless_point': lambda limit: envs.PointEnv(never_done=True, max_episode_length=limit),
    'cheetah': lambda limit: envs.GymEnv(envs.HalfCheetahVelEnv(), max_episode_length=limit),
}


@dataclasses.dataclass
class Run:
    algo: object
    env: object = None
    batch_size: int = None
    worker_class: type = None


def plain(cls, **settings):
    """Return those of these settings that a class has. An earlier revision has less to turn off."""
    known = (
        {each.name for each in dataclasses.fields(cls.Settings)} if hasattr(cls, 'Settings') else ()
    )
    return {name: value for name, value in settings.items() if name in known}


def rl2(job):
    tasks = SetTaskSampler(lambda: envs.RL2Env(FAMILIES[job.env](job.limit)))
    spec = tasks.sample(1)[0]().spec
    policy = policies.CategoricalGRUPolicy if job.env == 'bandit' else policies.GaussianGRUPolicy
    shape = {'encoder_sizes': (), 'head_sizes': ()} if job.bare else {}
    shape |= {'memory': job.memory} if hasattr(job, 'memory') else {}
    settings = {
        'env_spec': spec,
        'policy': policy(spec, **shape),
        'baseline': baselines.LinearFeatureBaseline(spec) if job.bare else None,
        'task_sampler': tasks,
        'meta_batch_size': job.trials,
        'episodes_per_trial': job.episodes,
        'discount': job.discount,
        'gae_lambda': job.gae_lambda,
    }
    if job.algo == 'rl2_trpo':
        return Run(algos.RL2TRPO(**settings, **plain(algos.RL2TRPO, steps_per_update='epoch')))
    if job.entropy:
        settings |= {'entropy_method': 'regularized', 'policy_ent_coeff': job.entropy}
    passes = {'max_optimization_epochs': job.passes, 'n_minibatches': job.minibatches}
    steps = passes | {'optimizer': 'adam', 'learning_rate': job.rate}
    return Run(algos.RL2PPO(optimizer_args=steps, **getattr(algos.rl2, 'PLAIN', {}) | settings))


def rl2_sac(job):
    shape = {'readout': None, 'head_sizes': (64, 64)}
    algo = algos.RL2SAC(
        task_sampler=SetTaskSampler(lambda: FAMILIES[job.env](job.limit)),
        meta_batch_size=job.trials,
        episodes_per_trial=job.episodes,
        steps_per_epoch=1,
        n_train_steps=job.updates,
        window=job.window,
        burn_in=0,
        buffer_batch_size=job.sequences,
        min_buffer_size=0,
        **dict.fromkeys(('policy_optimizer', 'qf_optimizer', 'memory_optimizer'), 'adam'),
        **plain(algos.RL2SAC, task_loss_weight=0, policy_args=shape),
    )
    return Run(algo)


def maml(job):
    """Take one outer step on the whole batch, as garage does."""
    algo = algos.MAMLPPO(
        task_sampler=SetTaskSampler(lambda: FAMILIES[job.env](job.limit)),
        meta_batch_size=job.trials,
        episodes_per_step=job.episodes,
        optimizer_args={'max_optimization_epochs': 1, 'n_minibatches': 1},
    )
    return Run(algo)


def on_policy(job):
    """Use the defaults of Stable-Baselines3's PPO, or of sb3-contrib's TRPO."""
    env = envs.GymEnv(job.env)
    policy = policies.GaussianMLPPolicy(env, init_std=1.0)
    passes = {'learning_rate': 3e-4, 'max_optimization_epochs': 10, 'minibatch_steps': 64}
    if job.algo == 'ppo':
        value = baselines.ContinuousMLPBaseline(env, optimizer_args=passes | {'max_grad_norm': 0.5})
        algo = algos.PPO(env, policy, value, n_envs=job.n_envs, optimizer_args=passes)
    else:
        passes |= {'learning_rate': 1e-3, 'minibatch_steps': 128}
        value = baselines.ContinuousMLPBaseline(env, optimizer_args=passes)
        algo = algos.TRPO(env, policy, value, n_envs=job.n_envs, optimizer_args={'cg_iters': 15})
    return Run(algo, env, job.n_envs * job.steps_per_env, FragmentWorker)


def te_ppo(job):
    from benchmarks.task_embedding import garages_settings  # What it loads would slow the rest.

    return Run(*garages_settings(envs.round_robin_strategy), 4096)


def novelty_ppo(job):
    env = envs.FourWayMazeEnv()
    autoencoders = [TrajectoryAutoencoder(env) for _ in range(job.autoencoders)]
    for autoencoder in autoencoders:
        autoencoder.fit(LocalSampler(policies.GaussianMLPPolicy(env), env).obtain_samples(0, 1000))
    policy = policies.GaussianMLPPolicy(env)
    return Run(algos.NoveltyPPO(env, policy, autoencoders=autoencoders), env, 4000)


def td3(job):
    env = envs.GymEnv(job.env)
    algo = algos.TD3(
        env,
        policies.ContinuousMLPPolicy(env, hidden_sizes=job.sizes),
        steps_per_epoch=job.cycles,
        n_train_steps=job.updates,
        start_steps=job.warm_up,
        min_buffer_size=job.warm_up,
        num_evaluation_episodes=0,
        n_envs=1,
    )
    return Run(algo, env, job.cycle_steps)


def pearl(job):
    tasks = SetTaskSampler(lambda: FAMILIES[job.env](200)).sample(16)
    spec = algos.PEARL.augment_env_spec(tasks[0](), 5)
    algo = algos.PEARL(
        tasks,
        policies.TanhGaussianMLPPolicy(spec, hidden_sizes=[300] * 3),
        encoder_hidden_sizes=[200] * 3,
        meta_batch_size=16,
        batch_size=256,
        embedding_batch_size=100,
        num_steps_per_epoch=job.updates,
        num_initial_steps=200,
        num_tasks_sample=1,
        num_steps_prior=200,
        num_steps_posterior=0,
        num_extra_rl_steps_posterior=200,
        # garage's context, on its own inputs.
        normalize_args=False,
        use_next_obs_in_context=False,
        use_reward_change_in_context=False,
        scale_context=False,
        **plain(algos.PEARL, task_loss_weight=0),
        **dict.fromkeys(('policy_lr', 'qf_lr', 'vf_lr', 'context_lr'), 1e-3),
    )
    return Run(algo)


BUILDERS = {
    'rl2_ppo': rl2,
    'rl2_trpo': rl2,
    'rl2_sac': rl2_sac,
    'maml': maml,
    'ppo': on_policy,
    'trpo': on_policy,
    'te_ppo': te_ppo,
    'novelty_ppo': novelty_ppo,
    'td3': td3,
    'pearl': pearl,
}


def new_agent(policy, n):
    policy.reset()

    def act(observations):
        actions, info = policy.get_actions(observations)
        return info.get('mean'), actions

    return act


def set_up(job):
    """Return a trainer that is ready for the job, and its `batch_size`."""
    configure(threads=job.threads)
    set_seed(job.seed)
    run, trainer = BUILDERS[job.algo](job), TFTrainer(show_progress=False)
    trainer.setup(run.algo, run.env, worker_class=run.worker_class)
    return trainer, run.batch_size


def train(job, watch):
    trainer, batch_size = set_up(job)
    watch.new_agent = functools.partial(new_agent, trainer.algo.policy)
    if job.algo == 'td3':
        watch.notice_updates(trainer.algo.updates, 'run')
    trainer.train(10**4, batch_size, callbacks=[lambda _, row: watch.lap(row['TotalEnvSteps'])])


if __name__ == '__main__':
    stopwatch.main(dict.fromkeys(BUILDERS, train))

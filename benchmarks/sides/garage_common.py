"""What garage's two sides share: envs in the old `gym` form, and a trainer that is timed."""

import garage.trainer
import gym
import numpy as np
from garage.envs import GymEnv, PointEnv
from garage.experiment import SnapshotConfig
from garage.np.exploration_policies import AddGaussianNoise
from garage.sampler import FragmentWorker, LocalSampler

from benchmarks.sides import tasks

FOREVER = 10**6


class OldGym(gym.Env):
    """A Gymnasium env, with its actions in [-1, 1], which is all that garage's actors reach."""

    def __init__(self, env, seed):
        self.inner, self.seeds, actions = env, np.random.default_rng(seed), env.action_space
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        self.action_space = (
            gym.spaces.Box(-1.0, 1.0, actions.shape)
            if actions.shape
            else gym.spaces.Discrete(actions.n)
        )

    def scaled(self, actions):
        space = self.inner.action_space
        if not space.shape:
            return actions
        return space.low + (np.clip(actions, -1, 1) + 1) / 2 * (space.high - space.low)

    def reset(self):
        return self.inner.reset(seed=int(self.seeds.integers(2**31)))[0]

    def step(self, action):
        return (*self.inner.step(self.scaled(action))[:3], {})


class EndlessPoint(PointEnv):
    def __init__(self):
        super().__init__(never_done=True, max_episode_length=100)


class CheetahVel(gym.Env):
    """HalfCheetahVel on today's MuJoCo bindings, since garage's own needs mujoco-py."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1.0, 1.0, (6,))

    def __init__(self):
        self.family = tasks.Cheetah(np.random.default_rng(np.random.randint(2**31)))

    def __reduce__(self):
        return CheetahVel, ()

    def sample_tasks(self, n):
        return [self.family.draw() for _ in range(n)]

    def set_task(self, task):
        self.family.task = task

    def reset(self):
        return self.family.reset()

    def step(self, action):
        return (*self.family.step(action), {})


def timed(trainer_class, watch):
    """Return a subclass of a trainer that tells the stopwatch of each epoch, and saves nothing."""
    garage.trainer.dump_json = lambda *args: None

    class Timed(trainer_class):
        def __init__(self, snapshot_config=None):
            super().__init__(SnapshotConfig('run', 'none', 1))

        def step_epochs(self):
            for epoch in super().step_epochs():
                yield epoch
                if watch.lap(self.total_env_steps):
                    return

        def save(self, epoch):
            """No side writes snapshots."""

    return Timed


def plain_env(job):
    env = tasks.make(job.env)
    return GymEnv(OldGym(env, job.seed), max_episode_length=env.spec.max_episode_steps)


def explore(job, watch, env, policy, **sampler_args):
    """Return TD3's exploration policy and sampler, and let the stopwatch judge its policy."""
    noisy = AddGaussianNoise(env.spec, policy, FOREVER, max_sigma=0.1, min_sigma=0.1)
    watch.new_agent = lambda n: lambda x: (env.scaled(policy.get_actions(x)[0]), None)
    return noisy, LocalSampler(
        agents=noisy,
        envs=env,
        max_episode_length=env.spec.max_episode_length,
        n_workers=1,
        worker_class=FragmentWorker,
        worker_args={'n_envs': 1, 'timesteps_per_call': job.cycle_steps},
        **sampler_args,
    )


def without_evaluation(algo, module):
    algo._eval_env, algo._evaluate_policy = True, lambda: None
    module.obtain_evaluation_episodes = module.log_performance = lambda *args, **kwargs: [0]

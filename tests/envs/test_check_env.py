import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import check_env, envs
from tests.toys import MIXED, ToyEnv


class Sound(gymnasium.Env):
    max_episode_length = 30

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))
        self.goal = 0.0

    def sample_tasks(self, n):
        return self.np_random.uniform(-1, 1, n).tolist()

    def set_task(self, task):
        self.goal = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.start(), 0
        return self.observe(), {}

    def start(self):
        return self.np_random.uniform(-1, 1, 1)

    def observe(self):
        return self.x.copy()  # float64, which is no fault.

    def reward(self):
        return -abs(self.x[0] - self.goal)

    def step(self, action):
        self.x, self.t = self.x + 0.1 * np.tanh(action), self.t + 1
        return self.observe(), self.reward(), False, False, {}


def broken(attributes=(), **members):
    env = type('Broken', (Sound,), members)()
    vars(env).update(attributes)
    return env


def new_goal(env):
    env.goal = env.np_random.uniform()
    return np.zeros(1)


FAULTS = [
    ('observation', broken(observe=lambda env: env.x + 20 * (env.t == 25))),
    ('observation', broken(observe=lambda env: np.repeat(env.x, 2))),
    ('not_finite', broken(observe=lambda env: env.x * (np.nan if env.t == 29 else 1))),
    ('not_finite', broken(reward=lambda env: np.inf if env.t == 7 else env.goal)),
    ('time_limit', broken(max_episode_length=None)),
    ('actions', broken({'action_space': spaces.Box(-np.inf, np.inf, (1,))})),
    ('actions', broken({'action_space': spaces.Box(0, 3, (1,), np.int64)})),
    ('seed', broken(start=lambda env: np.random.uniform(size=1))),
    ('seed', broken(start=lambda env: np.random.default_rng().uniform(size=1))),
    ('set_task', broken(set_task=lambda env, task: None)),
    ('set_task', broken(set_task=lambda env, task: setattr(env, 'gaol', task))),
    ('set_task', ToyEnv()),
    ('reset', broken(start=new_goal)),
    ('tasks', broken(sample_tasks=lambda env, n: [0.5] * n)),
    ('tasks', broken(sample_tasks=lambda env, n: np.linspace(-1, 1, n).tolist())),
    ('tasks', broken(sample_tasks=lambda env, n: np.random.default_rng().random(n).tolist())),
    ('worker', broken({'lock': threading.Lock()})),
    ('error', broken(step=lambda env, action: (env.x, 0.0, False, {}))),
    ('error', broken(reset=lambda env: np.zeros(1))),
    ('error', broken(reward=lambda env: 1 / (env.t - 9))),
    ('spaces', broken({'observation_space': spaces.Text(5)})),
    ('spaces', broken(__init__=lambda env: None)),
]


@pytest.mark.parametrize(('kind', 'env'), FAULTS, ids=[kind for kind, _ in FAULTS])
def test_each_fault_is_found_alone(kind, env):
    (finding,) = check_env(env)
    assert finding.kind == kind
    assert finding.remedy in str(finding)
    assert finding.problem.endswith('.')


def test_gymnasiums_classic_control_and_mujoco_envs_raise_no_alarm():
    homes = ('gymnasium.envs.classic_control', 'gymnasium.envs.mujoco')
    specs = [s for s in gymnasium.registry.values() if str(s.entry_point).startswith(homes)]
    names = {s.name: s.id for s in sorted(specs, key=lambda s: s.version)}.values()
    assert len(names) == 16
    assert {name: found for name in names if (found := check_env(name))} == {}


@pytest.mark.parametrize(
    'make',
    [
        Sound,
        envs.SparsePointEnv,
        lambda: envs.SparsePointEnv(goal_radius=1e-6),
        lambda: envs.BanditEnv(5),
        envs.FourWayMazeEnv,
        envs.NavigationEnv,
        lambda: envs.GymEnv(envs.AntDirEnv(), max_episode_length=5),
        lambda: envs.GymEnv(envs.AntGoalEnv(), max_episode_length=5),
        lambda: envs.GymEnv(envs.WalkerParamsEnv(), max_episode_length=5),
        lambda: envs.GymEnv(envs.HopperParamsEnv(), max_episode_length=5),
        lambda: envs.GymEnv(envs.HalfCheetahDirEnv(), max_episode_length=20),
        lambda: envs.normalize(envs.RL2Env(envs.PointEnv()), normalize_obs=True),
        lambda: envs.MultiEnvWrapper([Sound(), Sound()], envs.round_robin_strategy),
        lambda: envs.VaryAttributes(envs.GymEnv('Pendulum-v1'), {'g': (5, 15)}),
        lambda: ToyEnv(MIXED, reward=lambda env, action: env.task),
    ],
)
def test_sound_families_raise_no_alarm(make):
    assert check_env(make) == check_env(make()) == []

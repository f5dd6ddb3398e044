"""check_env names each varied attribute that does nothing, and no other."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from metarl_tf import check_env
from metarl_tf.envs import GymEnv, RandomTasks, RevealTask, SparsePointEnv, VaryAttributes

NAMES = ('cached', 'gain', 'goal')
HOLDERS = {  # How the settings are kept, how one is read, and its path.
    'dict': (lambda x: dict(zip(NAMES, x, strict=True)), lambda s, i: s[NAMES[i]], '.{name}'),
    'object': (
        lambda x: SimpleNamespace(**dict(zip(NAMES, x, strict=True))),
        lambda s, i: getattr(s, NAMES[i]),
        '.{name}',
    ),
    'list': (list, lambda s, i: s[i], '[{i}]'),
    'array': (np.array, lambda s, i: s[i], '[{i}]'),
}


class Rail(gymnasium.Env):
    """It pays only at a goal that is out of reach."""

    observation_space, action_space = gymnasium.spaces.Box(-99, 99), gymnasium.spaces.Box(-1, 1)
    max_episode_length = 4

    def __init__(self, holder):
        self.holder, self.settings = holder, HOLDERS[holder][0]([1.0, 1.0, 50.0])
        self.motor = SimpleNamespace(env=self)  # It reaches the settings by another name.
        self.half = self.setting(0) / 2

    def setting(self, i):
        return HOLDERS[self.holder][1](self.motor.env.settings, i)

    def reset(self, *, seed=None, options=None):
        self.x, self.target = np.zeros(1), self.setting(2)
        return self.x, {}

    def step(self, action):
        self.x = self.x + self.half * self.setting(1) * action
        return self.x, float(self.x[0] > self.target), False, False, {}


def idle(env):
    return [finding.problem.split()[0] for finding in check_env(env)]


@pytest.mark.parametrize('holder', HOLDERS)
def test_a_cached_setting_is_named_among_those_that_are_used(holder):
    paths = ['settings' + HOLDERS[holder][2].format(i=i, name=x) for i, x in enumerate(NAMES)]
    env = VaryAttributes(Rail(holder), factors=dict.fromkeys(paths, (1, 2)))
    settings = env.unwrapped.settings
    assert idle(env) == paths[:1]
    assert env.unwrapped.settings is settings
    assert 50 <= env.unwrapped.setting(2) <= 100


def test_a_goal_out_of_reach_that_set_task_works_out_raises_no_alarm():
    class Derives(gymnasium.Wrapper):
        def set_task(self, task):
            self.env.set_task(task)
            self.unwrapped.settings['goal'] = 50 * task['settings.cached']

    assert idle(lambda: Derives(VaryAttributes(Rail('dict'), {'settings.cached': (1, 2)}))) == []
    assert idle(lambda: VaryAttributes(SparsePointEnv(), {'goal': (5, 6)})) == []


def test_an_alive_bonus_hides_no_idle_part_of_a_model():
    factors = {'model.geom_friction': (0.5, 2), 'model.body_mass': (0.5, 2)}
    env = VaryAttributes(GymEnv('InvertedPendulum-v5', max_episode_length=3), factors=factors)
    assert idle(env) == ['model.geom_friction']


def test_a_revealed_task_hides_none_and_the_env_is_left_drawing_tasks():
    varied = VaryAttributes(Rail('dict'), {'settings.cached': (1, 2), 'settings.gain': (1, 2)})
    env = RandomTasks(RevealTask(varied))
    assert idle(env) == ['settings.cached']
    assert len({env.reset(seed=seed)[0][1] for seed in range(3)}) == 3

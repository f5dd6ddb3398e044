"""The command samples in workers where that pays, and only where it is safe."""

import threading
import time

import gymnasium
import numpy as np
import pytest

from metarl_tf.algos import PPO, TD3
from metarl_tf.envs import PointEnv
from metarl_tf.experiment import Budget
from metarl_tf.recipes import cores
from metarl_tf.recipes.problem import EnvRecipe

clock = [0.0]


class Plant(gymnasium.Env):
    """Each step moves a pretended clock on."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    max_episode_length, seconds = 10, 1e-3

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, 'f'), {}

    def step(self, action):
        clock[0] += self.seconds
        return action, 0.0, False, False, {}


class Quick(Plant):
    seconds = 1e-5


class Robot(Plant):
    def step(self, action):
        return super().step(action * np.float32(clock[0] % 1))


class Single(Plant):
    max_live_copies = 1


class Broken(Plant):
    def step(self, action):
        raise OSError


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(time, 'perf_counter', lambda: clock[0])
    monkeypatch.setattr('loky.cpu_count', lambda: 2)


def gains(env, length=1000, cls=PPO, **settings):
    return cores.gains_from_workers(EnvRecipe(env), cls(env(), **settings), length, 4000)


@pytest.mark.parametrize('length', [10, Budget(steps=30_000), Budget(minutes=1)])
def test_a_slow_env_in_a_long_run_gets_workers(length):
    assert gains(Plant, length)


@pytest.mark.parametrize('length', [4, Budget(steps=10_000), Budget(minutes=0.1)])
def test_a_short_run_does_not(length):
    assert not gains(Plant, length)


@pytest.mark.parametrize('env', [Quick, Robot, Single, Broken, PointEnv])
def test_nor_does_an_env_that_is_quick_or_must_stay(env):
    assert not gains(env)


def test_nor_slow_updates_one_slot_one_core_or_what_cannot_be_sent(monkeypatch):
    lock = threading.Lock()
    assert not gains(Plant, cls=TD3)
    assert not gains(Plant, n_envs=1)
    assert not gains(lambda: lock and Plant())
    monkeypatch.setattr('loky.cpu_count', lambda: 1)
    assert not gains(Plant)


def test_nor_a_users_method_on_an_id_that_its_module_may_have_registered(monkeypatch):
    class Mine(PPO):
        pass

    spec = gymnasium.envs.registration.EnvSpec('Plant-v0', Plant, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for name, expected in [('Plant-v0', False), (f'{__name__}:Plant', True)]:
        assert cores.gains_from_workers(EnvRecipe(name), Mine(Plant()), 1000, 4000) is expected

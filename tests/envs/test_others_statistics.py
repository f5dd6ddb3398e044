"""Another library's running normaliser is refused, and what only looks like one is not."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from metarl_tf import check_env
from metarl_tf.envs import normalize
from tests.toys import sample


def pendulum():
    return gymnasium.make('Pendulum-v1', max_episode_steps=4)


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mu = 0.0

    def observation(self, observation):
        self.mu = 0.99 * self.mu + 0.01 * observation
        return (observation - self.mu).clip(-1, 1)


class LogsItsMean(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean_reward, self.step_count = 0.0, 0

    def reward(self, reward):
        self.step_count += 1
        self.mean_reward += (reward - self.mean_reward) / self.step_count
        return reward


class Noisy(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.noise_mean, self.noise_decay = 0.0, 1.0

    def reward(self, reward):
        return reward + self.np_random.normal(self.noise_mean)


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.obs_rms.var, env.update_running_mean = np.full(3, 4.0, 'f'), False
    return env


@pytest.mark.parametrize('kind', [wrappers.NormalizeObservation, wrappers.NormalizeReward, Centred])
def test_a_running_normaliser_is_refused_by_name(kind):
    def make():
        return normalize(kind(pendulum()))

    with pytest.raises(ValueError, match=rf'{kind.__name__} keeps running.*Use normalize\('):
        sample(make())
    assert [finding.kind for finding in check_env(make)] == ['statistics']


@pytest.mark.parametrize('kind', [frozen, LogsItsMean, Noisy, wrappers.RecordEpisodeStatistics])
def test_a_wrapper_that_learns_nothing_which_acts_is_sampled(kind):
    assert sample(kind(pendulum())).lengths.tolist() == [4]
    assert check_env(lambda: kind(pendulum())) == []

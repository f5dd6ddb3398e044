"""`smoothness` and `cost_limit` do what they say, under PPO and under SAC."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import set_seed
from metarl_tf.algos import RL2PPO, RL2SAC
from metarl_tf.algos.shared.smoothness import mean_change
from metarl_tf.envs import BanditEnv, TankEnv
from metarl_tf.experiment import Budget, MetaEvaluator, SetTaskSampler
from metarl_tf.ops.linear import flatten
from metarl_tf.outcomes import outcomes, step_costs
from metarl_tf.sampler import FragmentWorker, LocalSampler
from tests.toys import ToyEnv, progress, sample, small_policy, train

SMALL = {
    RL2PPO: ({'meta_batch_size': 40, 'steps_per_update': 200}, 16_000),
    RL2SAC: ({'meta_batch_size': 5, 'n_train_steps': 10, 'buffer_batch_size': 16}, 4000),
}


def evaluated(cls, family, **settings):
    set_seed(1)
    tasks = SetTaskSampler(family)
    sizes, steps = SMALL[cls]
    algo = cls(task_sampler=tasks, **sizes | settings)
    train(algo, None, Budget(steps=steps))
    return MetaEvaluator(test_task_sampler=tasks, n_test_tasks=20).evaluate(algo)


class Throttle(ToyEnv):
    """More throttle earns more, and costs more: the best within a limit L earns sqrt(L / 200)."""

    def __init__(self):
        super().__init__(action_space=spaces.Box(0, 1, (1,)))

    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        return observation, float(action[0]), *ends, {'cost': 1000 * float(action[0]) ** 2}


@pytest.mark.slow
@pytest.mark.usefixtures('no_xla')  # Under the tests' quick XLA flags, this SAC's loss is NaN.
@pytest.mark.parametrize('cls', SMALL)
def test_a_limit_holds_and_is_used_up(cls):
    assert evaluated(cls, Throttle).test_costs.mean() > 3000
    assert 300 < evaluated(cls, Throttle, cost_limit=1000).test_costs.mean() < 1200


class Jittery(ToyEnv):
    """It pays for following a signal that jumps at every step."""

    def __init__(self):
        super().__init__(spaces.Box(-1, 1, (1,)), reward=Jittery.error)

    def observe(self):
        self.signal = super().observe()
        return self.signal

    def error(self, action):
        return -abs(float(action[0] - self.signal[0]))


@pytest.mark.slow
@pytest.mark.usefixtures('no_xla')  # Under the tests' quick XLA flags, this SAC's loss is NaN.
@pytest.mark.parametrize('cls', SMALL)
def test_smoothness_trades_against_return_and_the_default_allows_moves_that_pay(cls):
    usual, smooth = evaluated(cls, Jittery), evaluated(cls, Jittery, smoothness=10)
    assert usual.test_returns.mean() > -1 > -2 > smooth.test_returns.mean()
    assert usual.traces.action_changes[0] > 0.4 > 0.1 > smooth.traces.action_changes[0]


@pytest.mark.parametrize('cls', SMALL)
@pytest.mark.parametrize(('limit', 'use_changes'), [(100, True), (101, 'effects')])
def test_the_defaults_for_holding_steady_are_for_long_episodes(cls, limit, use_changes):
    algo = cls(task_sampler=SetTaskSampler(TankEnv), max_episode_length=limit)
    assert algo.policy.arguments['use_changes'] == use_changes
    assert bool(algo.smoothness) == (limit > 100)


@pytest.mark.parametrize(('episodes', 'smoothness'), [(2, 0.3), (3, 0)])
def test_an_agent_that_searches_is_free_to_probe(episodes, smoothness):
    algo = RL2PPO(task_sampler=SetTaskSampler(TankEnv), episodes_per_trial=episodes)
    assert algo.smoothness == smoothness


def test_a_change_counts_only_between_real_steps_of_one_episode():
    actions = tf.constant([[[0.0, 0], [1, 0], [9, 9], [9, 7], [50, 50]]])
    clock = tf.constant([[[0.0, 0], [0.2, 0.5], [0.5, 0], [0.7, 0.5], [0.7, 0.5]]])
    assert mean_change(actions, clock, tf.constant([[1.0, 1, 1, 1, 0]])) == (0.5 + 1) / 4
    pulls = tf.constant([[[0, 0], [0.2, 0], [0.4, 0], [0.6, 0], [0.8, 0]]])
    assert mean_change(actions, pulls, tf.ones((1, 5))) == 0
    assert mean_change(actions, 0 * pulls, tf.ones((1, 5))) == (0.5 + 8.5 + 1 + 42) / 5


@pytest.mark.usefixtures('eager')
def test_a_cost_that_is_no_number_is_not_taken_for_none():
    def family():
        return ToyEnv(info=lambda env: {'cost': np.nan} if env.t == 2 else {})

    assert step_costs(sample(family(), steps=5, n_envs=1)).tolist() == [0, np.inf, 0, 0, 0]
    with pytest.raises(ValueError, match='must be finite'):
        train(RL2PPO(task_sampler=SetTaskSampler(family), meta_batch_size=2, cost_limit=1), None)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(('halving_updates', 'acts_at_once'), [(None, True), (100, False)])
def test_smoothness_waits_only_for_a_rate_that_is_to_fall(halving_updates, acts_at_once):
    def first_update(smoothness):
        set_seed(1)
        settings = {'meta_batch_size': 2, 'halving_updates': halving_updates}
        algo = RL2PPO(task_sampler=SetTaskSampler(Jittery), smoothness=smoothness, **settings)
        train(algo, None, 1)
        return flatten(algo.variables)

    assert np.allclose(first_update(0), first_update(10), atol=1e-5) != acts_at_once


@pytest.mark.parametrize('cls', SMALL)
def test_what_could_have_no_effect_is_refused(cls):
    with pytest.raises(ValueError, match='smoothness needs continuous actions'):
        cls(task_sampler=SetTaskSampler(BanditEnv), smoothness=1)
    assert cls(task_sampler=SetTaskSampler(BanditEnv)).settings['smoothness'] == 0
    with pytest.raises(ValueError, match=r"info\['cost'\]"):
        train(cls(task_sampler=SetTaskSampler(ToyEnv), cost_limit=1), None)


@pytest.mark.usefixtures('eager')
def test_a_cost_is_logged_with_no_limit_and_counts_whole_across_pauses():
    def family():
        return ToyEnv(info=lambda env: {'cost': env.t} if env.t % 2 else {})

    sizes = {'meta_batch_size': 2, 'steps_per_update': 6, 'trials_at_once': 2}
    train(RL2PPO(task_sampler=SetTaskSampler(family), **sizes), None, 1, folder='run')
    assert float(dict(progress('run')[0])['Evaluation/AverageCost']) == 1 + 3 + 5
    sampler = LocalSampler(small_policy(family()), family(), n_envs=1, worker_class=FragmentWorker)
    found = [outcomes(sampler.obtain_samples(0, 2)).costs for _ in range(5)]
    assert np.concatenate(found).tolist() == [9, 9]

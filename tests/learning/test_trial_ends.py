"""Each episode of a trial counts whole, however early it ends, and later ones pay for exploring."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer
from metarl_tf.algos import RL2PPO, RL2SAC
from metarl_tf.algos.shared import sequences
from metarl_tf.algos.shared.sequences import trial_clock
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.ops.losses import trial_targets
from metarl_tf.ops.returns import discounted_sums, generalized_advantages, trial_advantages
from tests.toys import ToyEnv, ragged, small_algo, train

SHARES = st.floats(0, 1)
SMALL = {'memory': 'GRU(8)', 'policy_args': {'encoder_sizes': (16,), 'head_sizes': (16,)}}


def back_to_back(rewards, values, lengths, discount, gae_lambda, cuts=None):
    """The control: each episode starts on the step after the last one's end."""
    nothing = np.zeros(len(lengths))
    return generalized_advantages(rewards, values, nothing, lengths.sum(1), discount, gae_lambda)


@given(st.integers(1, 6), st.integers(1, 4), SHARES, SHARES)
def test_episodes_of_one_length_are_discounted_plainly(length, episodes, discount, gae_lambda):
    lengths = np.full((3, episodes), length)
    given = *np.random.default_rng(0).normal(size=(2, lengths.sum())), lengths, discount, gae_lambda
    np.testing.assert_allclose(trial_advantages(*given), back_to_back(*given), atol=1e-9)


@given(st.lists(st.tuples(*[st.integers(1, 9)] * 3), min_size=1, max_size=4), SHARES)
def test_a_return_is_the_episodes_own_and_a_share_of_the_rest_that_the_step_sets(trials, discount):
    lengths, rng = np.array(trials), np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, lengths.sum()))
    episodes, expected = iter(np.split(rewards, lengths.cumsum()[:-1])), []
    for _ in trials:
        later, returns = 0.0, []
        for paid in [next(episodes) for _ in range(3)][::-1]:
            returns[:0] = [
                sum(discount**k * reward for k, reward in enumerate(paid[t:]))
                + discount ** max(lengths.mean() - t, 1) * later
                for t in range(len(paid))
            ]
            later = returns[0]
        expected += returns
    found = trial_advantages(rewards, values, lengths, discount, 1) + values
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_true_values_leave_no_advantage_whatever_lambda_is():
    lengths, rewards = np.array([[1, 7, 2], [6, 1, 4]]), np.arange(21.0)
    values = trial_advantages(rewards, 0 * rewards, lengths, 0.9, 1)
    np.testing.assert_allclose(trial_advantages(rewards, values, lengths, 0.9, 0.3), 0, atol=1e-9)


class Ledge(gymnasium.Env):
    """Action 1 pays `leaving` and ends the episode. Action 0 pays `staying`, and goes on."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    max_episode_length = 8

    def __init__(self, staying, leaving, toll=0.0):
        self.rewards, self.toll = (staying, leaving), toll

    def sample_tasks(self, n):
        return list(range(n))

    def set_task(self, task):
        pass

    def reset(self, *, seed=None, options=None):
        self.due = self.toll
        return np.ones(1, 'f'), {}

    def step(self, action):
        reward, self.due = self.rewards[action] - self.due, 0.0
        return np.zeros(1, 'f'), reward, bool(action), False, {}


def first_lengths(make, cls=RL2PPO, n_epochs=25, **settings):
    """Return how long the trained agent's first episodes last, with no noise."""
    tasks = SetTaskSampler(make)
    algo = cls(task_sampler=tasks, episodes_per_trial=3, discount=0.8, **SMALL | settings)
    train(algo, None, n_epochs)
    evaluator = MetaEvaluator(test_task_sampler=tasks, deterministic_exploration=True)
    return evaluator.evaluate(algo).episodes.lengths[::3].mean()


@pytest.mark.parametrize(
    ('make', 'best'),
    [(lambda: Ledge(staying=1, leaving=2), 8), (lambda: Ledge(-0.2, leaving=0, toll=5), 1)],
    ids=['a fall', 'a finish'],
)
@pytest.mark.usefixtures('no_xla')
def test_an_end_is_neither_hastened_nor_put_off(make, best, monkeypatch):
    assert first_lengths(make, meta_batch_size=100) == pytest.approx(best, abs=1)
    monkeypatch.setattr(sequences, 'trial_advantages', back_to_back)
    assert first_lengths(make, meta_batch_size=100) != pytest.approx(best, abs=4)


class SignOrDoors(gymnasium.Env):
    """An episode starts at two doors, or at a sign that costs a little and shows which one pays.

    It is over in a step or two, but a few are stuck until the time limit.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)
    max_episode_length = 30
    SIGN, DOORS, STUCK, SHOWN = range(4)

    def sample_tasks(self, n):
        return self.np_random.integers(2, size=n).tolist()

    def set_task(self, task):
        self.door = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.choice(3, p=[0.49, 0.49, 0.02])
        return self.place, {}

    def step(self, action):
        if self.place == self.SIGN and action:
            self.place = self.SHOWN + self.door
            return self.place, -0.05, False, False, {}
        reward = float(self.place == self.DOORS and action == self.door)
        return self.place, reward, self.place != self.STUCK, False, {}


@pytest.mark.usefixtures('no_xla')
def test_later_episodes_pay_for_exploring_in_one_that_ends_long_before_its_limit():
    tasks = SetTaskSampler(SignOrDoors)
    algo = RL2PPO(task_sampler=tasks, discount=0.8, meta_batch_size=200, **SMALL)
    train(algo, None, 40)
    evaluator = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=400)
    episodes = evaluator.evaluate(algo).episodes
    at_sign = episodes.observations[episodes.starts, SignOrDoors.SIGN] > 0
    reads = episodes.actions[episodes.starts]
    assert reads[::2][at_sign[::2]].mean() > 0.9
    assert reads[1::2][at_sign[1::2]].mean() < 0.5  # The control: nothing follows the last.


def test_rl2_sac_does_not_give_up_an_episode_to_reach_the_next():
    sizes = {'meta_batch_size': 10, 'n_train_steps': 80, 'buffer_batch_size': 8}
    assert first_lengths(lambda: Ledge(staying=1, leaving=2), RL2SAC, 2, **sizes) > 7


@pytest.mark.parametrize('window', ['trial', 9])
def test_rl2_sacs_targets_are_the_returns_that_ppo_has(window):
    """Given those returns as values, the targets are the same again."""
    env = ToyEnv(limit=9, terminates=ragged, reward=lambda env, action: env.t)
    trainer = TFTrainer()
    sizes = {'meta_batch_size': 1, 'episodes_per_trial': 3, 'window': window}
    trainer.setup(*small_algo('rl2_sac', lambda: env, **sizes))
    batch, replay = trainer.obtain_episodes(0), trainer.algo.replay
    replay.add(batch)
    lengths, rows = batch.lengths[None], replay.sample(40, np.random.default_rng(0))
    assert len(set(batch.lengths)) > 1

    if window == 'trial':
        returns = trial_advantages(batch.rewards, 0 * batch.rewards, lengths, 0.8, 1)
    else:  # Each episode idles until it is as long as the longest.
        padded = batch.pad(batch.rewards).ravel()
        returns = discounted_sums(padded, np.array([len(padded)]), 0.8)[batch.valids.ravel() > 0]
    times = trial_clock(batch, 3, 9)[:, 0]
    steps = times.searchsorted(rows['clock'][..., 0])
    values, is_step = np.float32(returns[steps]), rows['mask'] > 0
    given = rows['rewards'], rows['terminals'], values, rows['next_start'], rows['steps_left']
    targets = trial_targets(*map(tf.constant, given), 0.8).numpy()
    np.testing.assert_allclose(targets[is_step], values[:, :-1][is_step], rtol=1e-5)

"""A bonus that guides a policy for as long as its rewards are too rare to learn from.

It notes where good outcomes have come. If they come in one place, and most trials that reach the
place get one, the goal is the same in all tasks, and the bonus is for coming nearer to it.
Otherwise the bonus is for going where the trial has not been since its last reward.

Axes: S steps, O the entries of the env's own observation.
"""

from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.moments import Moments
from metarl_tf.ops.returns import discounted_sums, standardize

_RARITY = 10
"""The bonus's weight is the share of steps that have no outcome, to this power."""

_GOAL_SPREAD = 0.5
"""An entry locates the goal if it varies under this much at good outcomes, in standard units."""

_MOST_UNPAID = 0.1
"""A region is no goal if this share of all steps lie in it and are not paid."""

_KEPT = 0.99
"""The share of the counts of trials at the goal that is kept from one batch to the next."""

_LONGEST_SEARCH = 200
"""Novelty is counted afresh after this many steps, since its cost grows with their square."""

_DISCOUNT, _RIDGE = 0.8, 0.1


class Guide(NamedTuple):
    """What the outcomes so far say of where to look for more.

    Attributes:
        weight: That of the bonus, from 0 to 1.
        strides: [O], the usual steps that one unit of each entry is worth.
        goal: [O], the place that pays in all tasks, with NaN for entries that do not locate it.
            None if there is no such place.
    """

    weight: float
    strides: np.ndarray
    goal: np.ndarray | None

    def nearness(self, observations: np.ndarray) -> np.ndarray:
        """Return [S], the bonus of raw observations, which may have RL2's inputs at their end."""
        offsets = (observations[:, : len(self.strides)] - self.goal) * self.strides
        return -np.log1p(np.sqrt(np.nansum(offsets**2, axis=1)))


class RareRewards:
    """Turns batches into a bonus for exploring, which has no weight where rewards are common.

    A step's outcome is good if it pays more than the batch's commonest reward, or ends an episode
    whose steps cost something. Any other end or reward is bad. The weight is in proportion to the
    good ones, since there is nothing to search for where a pole can only fall.

    Args:
        seeks_novelty: Whether to pay for novelty where there is no common goal. With continuous
            actions that teaches a policy to rush off in one direction, and miss the others.
        size: O. The entries after these, which are RL2's inputs, say nothing of a place.

    Attributes:
        visited: The moments of all observations so far.
        rewarded: The moments of those at which a good outcome began.
        n_bad: How many bad outcomes there have been.
        n_arrived: About how many recent trials came to the mean of `rewarded`.
        n_paid: How many of those had a good outcome there.
    """

    saved = ('visited', 'rewarded', 'n_bad', 'n_arrived', 'n_paid')

    def __init__(self, seeks_novelty: bool, size: int) -> None:
        self._size = size
        self._seeks_novelty = seeks_novelty
        self.visited: dict[str, Any] = Moments().to_dict()
        self.rewarded: dict[str, Any] = Moments().to_dict()
        self.n_bad = 0
        self.n_arrived = 0.0
        self.n_paid = 0.0

    def advantages(
        self, batch: EpisodeBatch, lengths: np.ndarray, features: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Take note of a batch, and return a weight from 0 to 1 and [S] standardised advantages.

        Args:
            batch: The steps.
            lengths: Those of its trials, or of their stretches.
            features: [S, F], what the policy knew before each step. They serve as a baseline.
        """
        guide = self.note(batch, lengths)
        if guide is None:
            return 0.0, np.zeros(len(batch.rewards))
        before, after = _own_observations(batch, self._size)
        if guide.goal is None:
            is_good, _ = _outcomes(batch)
            novel = novelty(before * guide.strides, after * guide.strides, lengths, is_good)
            bonus = np.where(is_good, 1, novel)
        else:
            bonus = guide.nearness(after)
        returns = discounted_sums(bonus - bonus.mean(), batch.lengths, _DISCOUNT)
        return guide.weight, standardize(_unexplained(returns, features))

    def note(self, batch: EpisodeBatch, lengths: np.ndarray) -> Guide | None:
        """Take note of a batch with trials of these lengths. Return None if no bonus is due."""
        is_good, is_bad = _outcomes(batch)
        weight = float(1 - np.mean(is_good | is_bad)) ** _RARITY
        if weight < 0.01:
            return None
        before, after = _own_observations(batch, self._size)
        visited, rewarded = self._merged(after, is_good)
        self.n_bad += int(is_bad.sum())
        moves = np.linalg.norm((after - before) * visited.inverse_std, axis=1)
        if not (rewarded.count and moves.any()):
            return None
        weight *= rewarded.count / (rewarded.count + self.n_bad)
        stride = np.median(moves[moves > 0])
        strides = visited.inverse_std / stride

        spreads = np.sqrt(rewarded.variance) * visited.inverse_std
        can_be_steered = (after != before).any(axis=0)  # Unlike a task that is shown, say.
        locates = (spreads < _GOAL_SPREAD) & can_be_steered
        offsets = (after - rewarded.mean) * visited.inverse_std
        distances = np.linalg.norm(offsets[:, locates], axis=1)
        is_there = distances <= max(np.linalg.norm(spreads[locates]), stride / 4)
        is_one_place = locates.any() and np.mean(is_there & ~is_good) < _MOST_UNPAID
        if is_one_place and self._pays_there(is_there, is_good, lengths):
            return Guide(weight, strides, np.where(locates, rewarded.mean, np.nan))
        return Guide(weight, strides, None) if self._seeks_novelty else None

    def _merged(self, observations: np.ndarray, is_good: np.ndarray) -> tuple[Moments, Moments]:
        """Add a batch's observations to `visited` and `rewarded`, and return those."""
        visited, rewarded = Moments(**self.visited), Moments(**self.rewarded)
        visited.update(observations)
        begins = is_good & ~np.append(False, is_good[:-1])
        if begins.any():
            rewarded.update(observations[begins])
        self.visited, self.rewarded = visited.to_dict(), rewarded.to_dict()
        return visited, rewarded

    def _pays_there(self, is_there: np.ndarray, is_good: np.ndarray, lengths: np.ndarray) -> bool:
        """Count the trials that came to the goal, and return whether most have been paid there."""
        starts = lengths.cumsum() - lengths
        arrived, paid = np.logical_or.reduceat([is_there, is_there & is_good], starts, axis=1)
        self.n_arrived = _KEPT * self.n_arrived + int(arrived.sum())
        self.n_paid = _KEPT * self.n_paid + int(paid.sum())
        return 2 * self.n_paid > self.n_arrived


def novelty(
    before: np.ndarray, after: np.ndarray, lengths: np.ndarray, is_good: np.ndarray
) -> np.ndarray:
    """Return [S]: 1 / (1 + the earlier visits to where each step leads).

    Visits count since the sequence's start or its last good step. One at a distance d counts
    exp(-2 d^2).

    Args:
        before: [S, O], where each step starts.
        after: [S, O], where it leads.
        lengths: Those of the sequences.
        is_good: [S].
    """
    starts = lengths.cumsum() - lengths
    times = np.arange(len(after)) - np.repeat(starts, lengths)
    is_start = (times % _LONGEST_SEARCH == 0) | np.append(False, is_good[:-1])
    edges = np.flatnonzero(is_start)[1:]
    visits = []
    for earlier, places in zip(np.split(before, edges), np.split(after, edges), strict=True):
        squares = (places**2).sum(1)[:, None] + (earlier**2).sum(1) - 2 * places @ earlier.T
        visits.append(np.tril(np.exp(-2 * np.maximum(squares, 0))).sum(1))
    return 1 / (1 + np.concatenate(visits))


def _outcomes(batch: EpisodeBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return which steps had a good outcome, and which a bad one."""
    rewards = batch.raw_rewards
    values, counts = np.unique(rewards, return_counts=True)
    idle = values[counts.argmax()]
    is_good = (rewards > idle) | (batch.terminals & (rewards == idle) & (idle < 0))
    return is_good, (batch.terminals | (rewards < idle)) & ~is_good


def _own_observations(batch: EpisodeBatch, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return [S, O] raw observations before and after each step, without RL2's inputs."""
    space = batch.raw_observation_space
    before = spaces.network_input(space, batch.raw_observations)[:, :size]
    after = np.roll(before, -1, axis=0)
    after[batch.ends] = spaces.network_input(space, batch.raw_last_observations)[:, :size]
    return before, after


def _unexplained(targets: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return what a ridge regression on [S, F] features leaves of [S] targets."""
    features = features - features.mean(axis=0, dtype=np.float64)
    gram = features.T @ features
    penalty = _RIDGE * np.trace(gram) / len(gram) or 1.0
    coefficients = np.linalg.solve(gram + penalty * np.eye(len(gram)), features.T @ targets)
    return targets - features @ coefficients

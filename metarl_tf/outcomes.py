"""How well a batch of episodes went."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.core.batches import EpisodeBatch

SUCCESS_KEYS = ('success', 'is_success')


@dataclass(frozen=True)
class Outcomes:
    """The results of N finished episodes, in raw rewards. Each array is [N].

    Attributes:
        index: Each episode's place in its batch.
        returns: The sums of rewards.
        discounted_returns: The discounted sums.
        lengths: The numbers of steps.
        terminated: Whether the env terminated, as opposed to running out of time.
        successes: Whether any step's info told of success. None if the env never says.
        costs: The sums of `info['cost']`. None if the env gives none.
    """

    index: np.ndarray
    returns: np.ndarray
    discounted_returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    successes: np.ndarray | None
    costs: np.ndarray | None


def outcomes(batch: EpisodeBatch, discount: float = 1.0) -> Outcomes:
    """Return the results of a batch's episodes.

    An episode that was sampled in fragments counts once, whole, in the batch where it ends.
    """
    starts, lengths = batch.starts, batch.lengths.copy()
    rewards = batch.raw_rewards.astype(np.float64)
    discounts = discount ** (np.arange(len(rewards)) - np.repeat(starts, lengths))
    returns = np.add.reduceat(rewards, starts)
    discounted = np.add.reduceat(rewards * discounts, starts)
    flags = step_successes(batch)
    successes = None if flags is None else np.logical_or.reduceat(flags, starts)
    by_step = step_costs(batch)
    costs = None if by_step is None else np.add.reduceat(by_step, starts)

    fragments = batch.episode_infos
    for i, earlier in enumerate(fragments.get('earlier_rewards', ())):
        returns[i] += earlier.sum()
        discounted[i] *= discount ** len(earlier)
        discounted[i] += earlier @ discount ** np.arange(len(earlier))
        lengths[i] += len(earlier)
    if np.any(fragments.get('earlier_success')):
        successes = fragments['earlier_success'] | (False if successes is None else successes)
    if np.any(fragments.get('earlier_cost')):
        costs = fragments['earlier_cost'] + (0.0 if costs is None else costs)
    index = np.flatnonzero(fragments.get('finished', np.ones(len(lengths))))
    return Outcomes(
        index,
        returns[index],
        discounted[index],
        lengths[index],
        batch.terminals[batch.ends][index],
        None if successes is None else successes[index],
        None if costs is None else costs[index],
    )


def step_successes(batch: EpisodeBatch) -> np.ndarray | None:
    """Return [S]: which steps' infos tell of success. None if none of them has such a key."""
    return successes_in(batch.env_infos, len(batch.rewards))


def successes_in(infos: Mapping[str, Any], n_steps: int) -> np.ndarray | None:
    """Return the same, from the stacked infos of some steps, or from the info of one."""
    for key in SUCCESS_KEYS:
        if key in infos:
            flags = np.asarray(infos[key]).reshape(n_steps, -1)
            # A gap is NaN or None, and is no success.
            return (flags.astype(bool) & (flags == flags)).any(axis=1)
    return None


def step_costs(batch: EpisodeBatch) -> np.ndarray | None:
    """Return [S]: each step's `info['cost']`, or 0 where it has none. None if no step has one.

    A cost that is an array counts as its sum.
    """
    costs = batch.env_infos.get('cost')
    if not isinstance(costs, np.ndarray) or costs.dtype.kind not in 'biuf':
        return None
    return np.asarray(np.nansum(costs.reshape(len(costs), -1), axis=1, dtype=np.float64))


def cost_in(info: Mapping[str, Any]) -> float | None:
    """Return the cost in one step's info, if it has one. One that is NaN counts as infinite."""
    cost = np.asarray(info.get('cost'))
    if cost.dtype.kind not in 'biuf':
        return None
    return float(np.where(np.isnan(cost), np.inf, cost).sum())

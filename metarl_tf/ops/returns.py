"""Returns and advantages, in NumPy, over sequences that are laid end to end."""

from typing import NamedTuple

import numpy as np

from metarl_tf.core.batches import length_mask, pad

ROUNDING = 1e-10
"""A deviation under this share of the values' size is taken for rounding, in any units."""

_TASK_PENALTY = 1e-4
"""The ridge penalty of a task's baseline, relative to the mean squared error."""


def discounted_sums(values: np.ndarray, lengths: np.ndarray, discount: float) -> np.ndarray:
    """Sum what follows each step within its sequence: y[t] = x[t] + discount * y[t + 1].

    Args:
        values: [S].
        lengths: [N].
        discount: In [0, 1].

    Returns:
        [S].
    """
    sums, reach = pad(values.astype(np.float64), lengths), 1
    while reach < sums.shape[1]:  # Each round doubles the number of steps that a sum covers.
        sums[:, :-reach] += discount**reach * sums[:, reach:]
        reach *= 2
    return sums[length_mask(lengths)]


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    final_values: np.ndarray,
    lengths: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Estimate advantages by GAE (Schulman et al. 2016).

    A[t] = sum over k of (discount * lambda)^k (r[t+k] + discount V[t+k+1] - V[t+k])

    Args:
        rewards: [S].
        values: [S].
        final_values: [N], the value after each sequence's last step: zero if nothing follows.
        lengths: [N].
        discount: In [0, 1].
        gae_lambda: In [0, 1].

    Returns:
        [S].
    """
    next_values = np.roll(values, -1).astype(np.float64)
    next_values[np.cumsum(lengths) - 1] = final_values
    errors = rewards + discount * next_values - values
    return discounted_sums(errors, lengths, discount * gae_lambda)


class Cuts(NamedTuple):
    """Where N stretches of trials begin and end.

    Attributes:
        earlier_steps: [N], the steps that each one's first episode had before the stretch.
        final_values: [N], the value after its last step: zero if the trial has ended.
        in_mid_episode: [N], whether its last episode goes on after it.
        episode_length: The mean length of a whole episode.
    """

    earlier_steps: np.ndarray
    final_values: np.ndarray
    in_mid_episode: np.ndarray
    episode_length: float


def trial_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    discount: float,
    gae_lambda: float,
    cuts: Cuts | None = None,
) -> np.ndarray:
    """Estimate advantages by GAE in trials, where no episode's end brings the next one nearer.

    At step t of an episode, the rest of the trial is worth discount^max(H - t, 1) of its value,
    where H is the episodes' mean length. That depends on t alone, so neither ending the episode
    nor putting that off changes it. Where all episodes have H steps, it is plain discounting.

    Args:
        rewards: [S].
        values: [S].
        lengths: [N, E], the steps of each trial's episodes; 0 for one outside its stretch.
        discount: In [0, 1].
        gae_lambda: In [0, 1].
        cuts: Where the stretches lie. By default the trials are whole.

    Returns:
        [S].
    """
    if cuts is None:
        zeros = np.zeros(len(lengths))
        cuts = Cuts(zeros, zeros, zeros.astype(bool), lengths.mean())
    present = lengths > 0
    flat = lengths[present]
    counts = present.sum(axis=1)
    lasts = counts.cumsum() - 1  # The place in `flat` of each trial's last episode.
    starts = flat.cumsum() - flat
    earlier = np.zeros(len(flat))
    earlier[lasts + 1 - counts] = cuts.earlier_steps

    def worth(times: np.ndarray) -> np.ndarray:
        return discount ** np.maximum(cuts.episode_length - times, 1)

    # GAE is linear, so an episode's own rewards and a unit of later value are estimated apart.
    cut = lasts[cuts.in_mid_episode]
    final_values, final_worths = np.zeros((2, len(flat)))
    final_values[cut] = cuts.final_values[cuts.in_mid_episode]
    final_worths[cut] = worth(earlier[cut] + flat[cut])
    worths = worth(np.arange(len(rewards)) - np.repeat(starts - earlier, flat))
    own = generalized_advantages(rewards, values, final_values, flat, discount, gae_lambda)
    per_later = -generalized_advantages(
        0 * worths, worths, final_worths, flat, discount, gae_lambda
    )

    # `later` is the value at the start of the episode after each one. For an episode that is cut,
    # it counts only past step H, and the mean value stands in for it.
    later = np.zeros(len(flat))
    unseen = np.where(present[:, -1], 0, values.mean())
    later[lasts] = np.where(cuts.in_mid_episode, unseen, cuts.final_values)
    for back in range(counts.max() - 1):
        episodes = (lasts - back)[counts > back + 1]
        first = starts[episodes]
        advantage = own[first] + per_later[first] * later[episodes]
        later[episodes - 1] = values[first] + gae_lambda * advantage
    return own + per_later * np.repeat(later, flat)


def task_advantages(
    observations: np.ndarray,
    rewards: np.ndarray,
    lengths: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Return advantages that are standardised within each task. Nothing follows an episode.

    Each task's baseline is a ridge regression of its own returns on the observation, its square,
    and three powers of the time (Duan et al. 2016).

    Args:
        observations: [S, O].
        rewards: [S].
        lengths: [M, E], those of each task's episodes.
        discount: In [0, 1].
        gae_lambda: In [0, 1].

    Returns:
        [S].
    """
    counts, lengths = lengths.sum(axis=1), lengths.ravel()
    is_step = np.arange(counts.max()) < counts[:, None]
    sizes = np.maximum.reduceat(np.abs(rewards), counts.cumsum() - counts)
    rewards = rewards / np.repeat(np.where(sizes > 0, sizes, 1), counts)  # No unit is left.

    def standardized(values: np.ndarray) -> np.ndarray:
        """Map [S, F] to [M, F, most steps], with a mean of 0 and a variance of 1 in each task."""
        rows = np.zeros((values.shape[1], *is_step.shape))
        rows[:, is_step] = values.T
        return _standardized(rows.swapaxes(0, 1), is_step[:, None])

    times = np.arange(len(rewards)) - np.repeat(lengths.cumsum() - lengths, lengths)
    inputs = standardized(np.column_stack([times, observations]))
    powers = np.concatenate([inputs, inputs**2, inputs[:, :1] ** 2 * inputs[:, :1]], 1)
    features = np.concatenate([powers, is_step[:, None]], 1)
    returns = np.zeros(is_step.shape)
    returns[is_step] = discounted_sums(rewards, lengths, discount)

    penalties = (
        np.diag(np.append(np.full(powers.shape[1], _TASK_PENALTY), 0)) * counts[:, None, None]
    )
    gram = features @ features.swapaxes(1, 2) + penalties
    coefficients = np.linalg.solve(gram, features @ returns[..., None])
    values = (coefficients.swapaxes(1, 2) @ features)[:, 0][is_step]
    found = generalized_advantages(rewards, values, 0 * lengths, lengths, discount, gae_lambda)
    return standardized(found[:, None])[:, 0][is_step]


def standardize(values: np.ndarray, size: float = 0.0) -> np.ndarray:
    """Shift and scale to mean 0 and deviation 1. Values that are equal become zeros.

    Args:
        values: [S].
        size: That of the numbers which they are differences of, if it is more than their own.
    """
    deviation = values.std()
    if deviation <= ROUNDING * max(size, abs(values.mean())):
        return np.zeros_like(values)
    return (values - values.mean()) / deviation


def explained_variance(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Return 1 for a perfect fit, 0 for a constant one, and NaN if the targets do not vary."""
    variance = targets.var()
    return float(1 - (targets - predictions).var() / variance) if variance > 0 else float('nan')


def _standardized(rows: np.ndarray, is_step: np.ndarray) -> np.ndarray:
    counts = is_step.sum(axis=-1, keepdims=True)
    rows = (rows - rows.sum(axis=-1, keepdims=True) / counts) * is_step
    return rows / np.maximum(np.sqrt(np.vecdot(rows, rows)[..., None] / counts), 1e-8)

"""Returns and advantages, in NumPy, over sequences that are laid end to end."""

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


def trial_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Estimate advantages by GAE in trials, where no episode's end brings the next one nearer.

    At step t of an episode, the rest of the trial is worth discount^max(H - t, 1) of its value,
    where H is the episodes' mean length. That depends on t alone, so neither ending the episode
    nor putting that off changes it. Where all episodes have H steps, it is plain discounting.

    Args:
        rewards: [S].
        values: [S].
        lengths: [N, E], those of each trial's episodes. Nothing follows the last.
        discount: In [0, 1].
        gae_lambda: In [0, 1].

    Returns:
        [S].
    """
    flat = lengths.ravel()
    starts = np.cumsum(flat) - flat
    steps_left = flat.mean() - (np.arange(len(rewards)) - np.repeat(starts, flat))
    worth = discount ** np.maximum(steps_left, 1)
    # GAE is linear, so the episode's own rewards and a unit of later value are estimated apart.
    nothing = np.zeros(len(flat))
    own = generalized_advantages(rewards, values, nothing, flat, discount, gae_lambda)
    per_later = -generalized_advantages(0 * worth, worth, nothing, flat, discount, gae_lambda)

    later, firsts = np.zeros(lengths.shape), starts.reshape(lengths.shape)
    for episode in range(lengths.shape[1] - 1, 0, -1):
        first = firsts[:, episode]
        advantage = own[first] + per_later[first] * later[:, episode]
        later[:, episode - 1] = values[first] + gae_lambda * advantage
    return own + per_later * np.repeat(later.ravel(), flat)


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

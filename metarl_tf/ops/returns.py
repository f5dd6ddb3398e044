"""Returns and advantages, in NumPy, over sequences that are laid end to end."""

import numpy as np

from metarl_tf.core.batches import length_mask, pad

ROUNDING = 1e-10
"""A deviation under this share of the values' size is taken for rounding, in any units."""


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

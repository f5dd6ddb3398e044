"""Returns and advantages, in NumPy, over sequences that are laid end to end."""

import numpy as np

from metarl_tf.core.batches import length_mask, pad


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


def standardize(values: np.ndarray) -> np.ndarray:
    """Shift and scale to mean 0 and deviation 1. Equal values become zeros."""
    return (values - values.mean()) / (values.std() + 1e-8)


def explained_variance(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Return 1 for a perfect fit, 0 for a constant one, and NaN if the targets do not vary."""
    variance = targets.var()
    return float(1 - (targets - predictions).var() / variance) if variance > 0 else float('nan')

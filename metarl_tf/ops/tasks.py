"""The steps of M tasks as padded arrays, and a baseline for each task, in NumPy."""

import numpy as np

from metarl_tf.core import trees
from metarl_tf.ops.returns import discounted_sums, generalized_advantages

_PENALTY = 1e-4
"""The ridge penalty, relative to the mean squared error."""


def by_task(steps: trees.Tree, counts: np.ndarray, size: int) -> trees.Tree:
    """Return [S, ...] arrays that hold so many steps of each task in turn as [M, size, ...].

    The padding is zeros, and floats become float32.
    """
    is_step = np.arange(size) < counts[:, None]

    def placed(values: np.ndarray) -> np.ndarray:
        dtype = np.float32 if values.dtype.kind == 'f' else values.dtype
        rows = np.zeros((*is_step.shape, *values.shape[1:]), dtype)
        rows[is_step] = values
        return rows

    return trees.apply(placed, steps)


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

    penalties = np.diag(np.append(np.full(powers.shape[1], _PENALTY), 0)) * counts[:, None, None]
    gram = features @ features.swapaxes(1, 2) + penalties
    coefficients = np.linalg.solve(gram, features @ returns[..., None])
    values = (coefficients.swapaxes(1, 2) @ features)[:, 0][is_step]
    found = generalized_advantages(rewards, values, 0 * lengths, lengths, discount, gae_lambda)
    return standardized(found[:, None])[:, 0][is_step]


def _standardized(rows: np.ndarray, is_step: np.ndarray) -> np.ndarray:
    counts = is_step.sum(axis=-1, keepdims=True)
    rows = (rows - rows.sum(axis=-1, keepdims=True) / counts) * is_step
    return rows / np.maximum(np.sqrt(np.vecdot(rows, rows)[..., None] / counts), 1e-8)

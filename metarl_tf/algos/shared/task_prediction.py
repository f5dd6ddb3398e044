"""A loss that teaches a memory to find out its task: it has to predict what the task is."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.networks.mlp import MLP
from metarl_tf.ops.losses import masked_mean

WIDTH = 32
"""The outputs of the predictor. The same for any family, so that a run can move to another."""

_MOST_VARIANCE = 16
"""The targets' variances add up to at most this, so that many numbers cannot drown the reward."""

_LABEL_VARIANCE = 2
"""A name or an index counts for as much as this many numbers."""


def build_predictor(memory_size: int) -> MLP:
    """Return a linear layer for the memory's output. It starts at zero, the mean of the tasks."""
    return MLP(memory_size, [WIDTH], w_init='zeros')


def targets_of(
    numbers: np.ndarray, n_varying: int, labels: Sequence[Sequence[str]] = ()
) -> np.ndarray:
    """Return the [N, WIDTH] targets of N tasks.

    Up to `WIDTH` numbers are followed by zeros. More are mixed into that many, in fixed random
    proportions, which keeps the distances between tasks. Each label adds a random direction of its
    own, so any two are about equally far apart. It leaves the first 16 numbers' columns alone.

    Args:
        numbers: [N, K], standardised.
        n_varying: How many of them have ever varied.
        labels: For each name or index that tasks have, its N values as text.
    """
    targets = numbers @ _mixing(numbers.shape[1])
    n_kept = min(numbers.shape[1], WIDTH // 2)
    for place, values in enumerate(labels):
        targets += [_direction(place, value, n_kept) for value in values]
    return (targets * _shrinking(n_varying, len(labels))).astype(np.float32)


def unmixing(size: int, n_varying: int, n_labels: int) -> np.ndarray:
    """Return [WIDTH, K], which maps `targets_of` back to the K numbers, as nearly as can be."""
    return np.linalg.pinv(_mixing(size)) / _shrinking(n_varying, n_labels)


def prediction_error(predictions: tf.Tensor, targets: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return the sum of the squared errors, as a mean over the steps."""
    return masked_mean(tf.reduce_sum((predictions - targets) ** 2, -1), mask)


def _shrinking(n_varying: int, n_labels: int) -> float:
    variance = n_varying + _LABEL_VARIANCE * n_labels
    return min(_MOST_VARIANCE / max(variance, 1), 1) ** 0.5


@functools.lru_cache(maxsize=4)
def _mixing(size: int) -> np.ndarray:
    if size <= WIDTH:
        return np.eye(size, WIDTH)
    rows = np.random.default_rng(0).standard_normal((size, WIDTH))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@functools.lru_cache(maxsize=4096)
def _direction(place: int, label: str, n_zeros: int) -> np.ndarray:
    signs = seeding.generator(place, label).choice([-1, 1], WIDTH - n_zeros)
    return np.pad(signs * (_LABEL_VARIANCE / len(signs)) ** 0.5, (n_zeros, 0))

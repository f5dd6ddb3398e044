"""A loss that teaches a memory to find out its task: it has to predict the task's numbers."""

import functools

import numpy as np
import tensorflow as tf

from metarl_tf.networks.mlp import MLP
from metarl_tf.ops.losses import masked_mean

WIDTH = 32
"""The outputs of the predictor. The same for any family, so that a run can move to another."""

_MOST_VARIANCE = 16
"""The targets' variances add up to at most this, so that many numbers cannot drown the reward."""


def build_predictor(memory_size: int) -> MLP:
    """Return a linear layer for the memory's output. It starts at zero, the mean of the tasks."""
    return MLP(memory_size, [WIDTH], w_init='zeros')


def targets_of(tasks: np.ndarray, n_varying: int) -> np.ndarray:
    """Map [N, K] standardised numbers, of which so many have ever varied, to [N, WIDTH] targets.

    Up to `WIDTH` numbers are followed by zeros. More are mixed into that many, in fixed random
    proportions, which keeps the distances between tasks.
    """
    scale = min(_MOST_VARIANCE / max(n_varying, 1), 1) ** 0.5
    return (scale * tasks @ _mixing(tasks.shape[1])).astype(np.float32)


def prediction_error(predictions: tf.Tensor, targets: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return the sum of the squared errors, as a mean over the steps."""
    return masked_mean(tf.reduce_sum((predictions - targets) ** 2, -1), mask)


@functools.lru_cache(maxsize=4)
def _mixing(size: int) -> np.ndarray:
    if size <= WIDTH:
        return np.eye(size, WIDTH)
    rows = np.random.default_rng(0).standard_normal((size, WIDTH))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)

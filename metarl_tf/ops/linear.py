"""Linear algebra over the flattened weights of a model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def flatten(tensors: Sequence[Any]) -> tf.Tensor:
    """Join tensors into one vector."""
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def unflatten(vector: tf.Tensor, like: Sequence[Any]) -> list[tf.Tensor]:
    """Invert `flatten`."""
    parts = tf.split(vector, [int(np.prod(each.shape)) for each in like])
    return [tf.reshape(part, each.shape) for part, each in zip(parts, like, strict=True)]


def assign_flat(variables: Sequence[Any], vector: tf.Tensor) -> None:
    """Invert `flatten`, into variables."""
    for variable, part in zip(variables, unflatten(vector, variables), strict=True):
        variable.assign(part)


def bisect_gradients(task: tf.Tensor, novelty: tf.Tensor) -> tf.Tensor:
    """Combine two flat gradients into one that never opposes the first (Zhang et al. 2019).

    At an acute angle it lies along their bisector, and its length is the mean of their projections
    on that. Otherwise it is `task` less its component along `novelty`.
    """
    toward_task, toward_novelty = _unit(task), _unit(novelty)
    bisector = _unit(toward_task + toward_novelty)
    return tf.where(
        _dot(toward_task, toward_novelty) > 0,
        (_dot(task, bisector) + _dot(novelty, bisector)) / 2 * bisector,
        task - _dot(task, toward_novelty) * toward_novelty,
    )


def value_and_gradients(
    function: Callable[[], Any], variables: Sequence[Any]
) -> tuple[Any, list[tf.Tensor]]:
    """Call a function, and differentiate its result, or the first of a tuple of results."""
    with tf.GradientTape() as tape:
        result = function()
    scalar = result[0] if isinstance(result, tuple) else result
    return result, or_zeros(tape.gradient(scalar, variables), variables)


def or_zeros(gradients: Sequence[Any], sources: Sequence[Any]) -> list[tf.Tensor]:
    """Return a tape's gradients as dense tensors of their sources' shapes, with zeros for None."""
    found = []
    for gradient, source in zip(gradients, sources, strict=True):
        if gradient is None:
            found.append(tf.zeros(source.shape, source.dtype))
        else:
            found.append(tf.ensure_shape(tf.convert_to_tensor(gradient), source.shape))
    return found


def conjugate_gradients(
    product: Callable[[tf.Tensor], tf.Tensor], target: tf.Tensor, iterations: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Approximately solve A x = target, for a symmetric positive definite A.

    It stops early at a solution, or where A, as estimated, has no positive curvature.

    Args:
        product: Maps v to A v.
        target: A vector.
        iterations: The most products to take.

    Returns:
        x, and x·A x.
    """

    def unfinished(i: tf.Tensor, _: tf.Tensor, residual: tf.Tensor, *__: tf.Tensor) -> tf.Tensor:
        return (i < iterations) & (_dot(residual, residual) > 1e-10 * _dot(target, target))

    def improve(
        i: tf.Tensor, x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        image = tf.ensure_shape(product(direction), direction.shape)
        curvature = _dot(direction, image)
        error = _dot(residual, residual)
        size = tf.where(curvature > 0, error / curvature, 0.0)
        x, residual = x + size * direction, residual - size * image
        direction = residual + _dot(residual, residual) / error * direction
        return tf.where(curvature > 0, i + 1, iterations), x, residual, direction

    start = (tf.constant(0), tf.zeros_like(target), target, target)
    _, x, residual, _ = tf.while_loop(unfinished, improve, start)
    return x, _dot(x, target - residual)


def _unit(vector: tf.Tensor) -> tf.Tensor:
    """Return a vector's direction, or zeros. It is scaled first, lest its squares underflow."""
    vector = tf.math.divide_no_nan(vector, tf.reduce_max(tf.abs(vector)))
    return tf.math.divide_no_nan(vector, tf.norm(vector))


def _dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(left * right)

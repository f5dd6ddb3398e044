"""Many gradient steps in one compiled call."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from metarl_tf.runtime import compile_function

Scalars = dict[str, Any]


def sum_over_rows(step: Callable[[dict[str, Any]], Scalars], data: dict[str, Any]) -> Scalars:
    """Call `step` on each row of [K, ...] data in turn, and sum the scalars that it returns.

    It stops after a step that returns one that is not finite.
    """

    def row(i: Any) -> dict[str, Any]:
        return {name: tf.gather(values, i) for name, values in data.items()}

    def unfinished(i: Any, totals: Scalars) -> tf.Tensor:
        return (i < size) & tf.math.is_finite(tf.add_n(list(totals.values())))

    def add(i: Any, totals: Scalars) -> tuple[Any, Scalars]:
        scalars = step(row(i))
        return i + 1, {name: total + scalars[name] for name, total in totals.items()}

    size = next(iter(data.values())).shape[0]
    if size == 1:
        return step(row(0))
    if tf.executing_eagerly():
        return tf.while_loop(unfinished, add, (1, step(row(0))))[1]
    # Traced once, to learn the names and for the loop's body.
    step = traced = compile_function(step, xla=False).get_concrete_function(row(0))
    zeros = {name: tf.constant(0.0) for name in traced.structured_outputs}
    return tf.while_loop(unfinished, add, (0, zeros))[1]


def only_if(condition: tf.Tensor, step: Callable[[], Scalars]) -> Scalars:
    """Return the scalars of `step` if the condition holds. If not, skip it and return zeros."""
    if tf.executing_eagerly() and condition:
        return step()
    traced = compile_function(step, xla=False).get_concrete_function()
    zeros = {name: tf.constant(0.0) for name in traced.structured_outputs}
    return tf.cond(condition, traced, lambda: zeros)

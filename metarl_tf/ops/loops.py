"""Many gradient steps in one compiled call."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.core.runtime import compile_function, compiling

Rows = dict[str, Any]
"""Tensors, or dicts of them, with a common first axis. `mask` is 1 where they hold real steps."""

Scalars = dict[str, Any]
"""What an update returns to be logged, by name."""

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class CompiledSteps:
    """Calls a step on each row of some arrays in turn, and sums the scalars that it returns.

    It stops after a step that returns a scalar that is not finite. The step gets float32 tensors.

    TensorFlow spends about 0.1 ms on each argument and result of a call, which is much of the time
    of a single step. So the arrays go in as one, and the sums come out as one.

    Attributes:
        compiled: A function for each set of shapes that it has been given.
    """

    def __init__(self, step: Callable[[dict[str, Any]], Scalars], xla: bool) -> None:
        self._step = step
        self._xla = xla
        self._names: list[str] = []
        self.compiled: dict[Shapes, Any] = {}

    def __call__(self, data: dict[str, np.ndarray]) -> dict[str, float]:
        """Take a step on each row of [K, ...] arrays."""
        shapes = tuple((name, values.shape) for name, values in data.items())
        flat = [values.reshape(len(values), -1) for values in data.values()]
        packed = tf.constant(np.concatenate(flat, axis=1, dtype=np.float32))
        if tf.config.functions_run_eagerly():
            totals = self._loop(shapes, packed)
        elif shapes in self.compiled:
            totals = self.compiled[shapes](packed)
        else:
            with compiling():
                function = compile_function(lambda rows: self._loop(shapes, rows), self._xla)
                self.compiled[shapes] = _unchecked(function.get_concrete_function(packed))
                totals = self.compiled[shapes](packed)
        return dict(zip(self._names, totals.numpy().tolist(), strict=True))

    def _loop(self, shapes: Shapes, packed: tf.Tensor) -> tf.Tensor:
        def step(row: tf.Tensor) -> tf.Tensor:
            parts = tf.split(row, [math.prod(shape[1:]) for _, shape in shapes])
            scalars = self._step(
                {n: tf.reshape(x, shape[1:]) for (n, shape), x in zip(shapes, parts, strict=True)}
            )
            self._names = list(scalars)
            return tf.stack(list(scalars.values()))

        def is_sound(totals: tf.Tensor) -> tf.Tensor:
            return tf.math.is_finite(tf.reduce_sum(totals))

        if packed.shape[0] == 1:
            return step(packed[0])
        return summed_steps(lambda i: step(packed[i]), packed.shape[0], is_sound)[1]


def _unchecked(function: Any) -> Callable[[tf.Tensor], tf.Tensor]:
    """Skip the matching of a call to its signature, which takes as long as a small step does."""
    captures = function.captured_inputs
    return lambda packed: function.inference_fn.call_flat(packed, *captures)[0]


def summed_steps(
    step: Callable[[tf.Tensor], Any], n_steps: Any, is_sound: Callable[[Any], tf.Tensor]
) -> tuple[tf.Tensor, Any]:
    """Call `step(0)`, `step(1)`... and return how many calls there were, and their summed results.

    It stops early once `is_sound(sums)` is false. A result is a tensor, or a dict of them.
    """
    first = tf.constant(0)
    if tf.executing_eagerly():
        take = step
        start = first + 1, step(first)
    else:  # Traced once, both to learn the form of its result and as the loop's body.
        take = compile_function(step, xla=False).get_concrete_function(tf.TensorSpec((), tf.int32))
        zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), take.structured_outputs)
        start = (first, zeros)
    return tf.while_loop(
        lambda i, sums: (i < n_steps) & is_sound(sums),
        lambda i, sums: (i + 1, tf.nest.map_structure(tf.add, sums, take(i))),
        start,
    )


def only_if(condition: tf.Tensor, step: Callable[[], Scalars]) -> Scalars:
    """Return the scalars of `step` if the condition holds. If not, skip it and return zeros."""
    if tf.executing_eagerly() and condition:
        return step()
    traced = compile_function(step, xla=False).get_concrete_function()
    zeros = {name: tf.constant(0.0) for name in traced.structured_outputs}
    return tf.cond(condition, traced, lambda: zeros)

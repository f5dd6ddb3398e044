"""A loop over time whose derivative is another such loop.

TensorFlow's own gradient of a loop stores all that each step computes, and is then bound by the
speed of memory. This one stores the states alone, and computes each step again in the cache.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow import nest

from metarl_tf.core.runtime import compile_function
from metarl_tf.ops.linear import or_zeros


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `tf.custom_gradient`, and each gradient keeps the static shape of its result.

    The gradient of a broadcast can lose that shape, and the state of a loop must keep it.
    """

    def shaped(*operands: Any) -> tuple[Any, Callable[..., Any]]:
        results, gradient = function(*operands)
        shapes = [result.shape for result in nest.flatten(results)]
        return results, lambda *slopes: gradient(*map(tf.ensure_shape, slopes, shapes))

    return tf.custom_gradient(shaped)


def scan(
    step: Callable[[tf.Tensor, Any, Any], tuple[tf.Tensor, Any, Any]],
    initial: tf.Tensor,
    sequences: Any,
    constants: Any,
    like: tuple[Any, Any] = ((), ()),
    reverse: bool = False,
) -> tuple[tf.Tensor, Any, Any]:
    """Run `state, outputs, terms = step(state, sequences[t], constants)` over t.

    It can be differentiated any number of times. All but the state may be nests of tensors.

    Args:
        step: Reads no variable, and no tensor but its arguments.
        initial: The first state.
        sequences: Each is [T, ...].
        constants: Given to every step.
        like: Tensors with the shapes of the outputs, after any first axis, and of the terms.
        reverse: Go from the last t to the first.

    Returns:
        The state after each step, the stacked outputs, and the sums of the terms.
    """

    @custom_gradient
    def run(*operands: Any) -> tuple[Any, Callable[..., Any]]:
        # A loop that a tape can see records its intermediate values, which is the cost to avoid.
        initial, sequences, constants = nest.map_structure(tf.stop_gradient, operands)
        loop = functools.partial(_loop, step, initial, sequences, constants, like, reverse)
        # Terms come from a gradient, whose many small operations are slow in a plain graph.
        if like[1] and tf.inside_function():
            loop = compile_function(loop)
        return loop(), gradient

    def step_back(d_state: tf.Tensor, varying: Any, fixed: Any) -> Any:
        (state, inputs, d_direct, d_outputs), (constants, d_terms) = varying, fixed
        operands = state, inputs, constants
        sources = nest.flatten(operands)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            targets = nest.flatten(step(*operands))
        slopes = tape.gradient(
            targets, sources, nest.flatten((d_state + d_direct, d_outputs, d_terms))
        )
        return nest.pack_sequence_as(operands, or_zeros(slopes, sources))

    def gradient(*flat: tf.Tensor) -> list[tf.Tensor]:
        d_states, d_outputs, d_sums = nest.pack_sequence_as(results, flat)
        before = [results[0][1:], initial[None]] if reverse else [initial[None], results[0][:-1]]
        varying = tf.concat(before, 0), sequences, d_states, d_outputs
        d_before, *rest = scan(
            step_back,
            tf.zeros_like(initial),
            varying,
            (constants, d_sums),
            (sequences, constants),
            not reverse,
        )
        return nest.flatten([d_before[-1 if reverse else 0], rest])

    results = run(initial, sequences, constants)
    return results


def _loop(step: Any, initial: Any, sequences: Any, constants: Any, like: Any, reverse: bool) -> Any:
    length = tf.shape(nest.flatten(sequences)[0])[0]

    def body(i: tf.Tensor, state: tf.Tensor, stacks: Any, sums: Any) -> Any:
        t = length - 1 - i if reverse else i
        inputs = nest.map_structure(lambda x: tf.gather(x, t), sequences)
        state, outputs, terms = step(state, inputs, constants)
        stacks = nest.map_structure(lambda stack, x: stack.write(t, x), stacks, (state, outputs))
        return i + 1, state, stacks, nest.map_structure(tf.add, sums, terms)

    def stack_of(x: tf.Tensor) -> tf.TensorArray:
        return tf.TensorArray(x.dtype, length, element_shape=x.shape[1:])

    stacks = nest.map_structure(stack_of, (initial[None], like[0]))
    start = 0, initial, stacks, nest.map_structure(tf.zeros_like, like[1])
    _, _, stacks, sums = tf.while_loop(lambda i, *_: i < length, body, start)
    return *nest.map_structure(tf.TensorArray.stack, stacks), sums

"""A GRU over whole sequences, with a hand-derived first derivative.

The maths and the weight layout are those of `keras.layers.GRU` (`reset_after=True`):

    [z', r', c'] = h U + b
    z = sigmoid(x_z + z'),  r = sigmoid(x_r + r'),  c = tanh(x_c + r c')
    next h = z h + (1 - z) c

Axes: T time, N sequences, I inputs, H hidden units. Sequences are time-major.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from metarl_tf.ops.scan import custom_gradient, scan


def gru_sequence(
    projected: tf.Tensor,
    initial_state: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor,
    *projection: tf.Tensor,
) -> tf.Tensor:
    """Run a GRU over sequences. It can be differentiated any number of times.

    Args:
        projected: The inputs times the input kernel, plus the input bias: [T, N, 3H].
        initial_state: [N, H].
        kernel: The recurrent kernel U: [H, 3H].
        bias: The recurrent bias b: [3H].
        *projection: An input kernel, [I, 3H], to apply at each step. `projected` is then [T, N, I].

    Returns:
        The state after each step: [T, N, H].
    """
    # A bias for each row, so that its gradient is summed over the rows once, not at each step.
    weights = (kernel, bias + tf.zeros_like(initial_state[:, :1]), *projection)
    like = (initial_state[None],) * 4, ()
    states, gates, _ = scan(_step, initial_state, projected, weights, like)

    @custom_gradient
    def shortcut(*_: Any) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        return tf.stop_gradient(states), gradient

    def gradient(d_states: tf.Tensor) -> list[tf.Tensor]:
        """Read the gates, where the scan's own gradient would compute them again."""
        varying = projected, tf.concat([initial_state[None], states[:-1]], 0), gates, d_states
        transposed = [tf.transpose(matrix) for matrix in (kernel, *projection)]
        zeros = tf.zeros_like(initial_state)
        like = projected, weights
        d_before, *rest = scan(_step_back, zeros, varying, transposed, like, reverse=True)
        return tf.nest.flatten([d_before[0], rest])

    return shortcut(initial_state, projected, *weights)


def gru_few_sequences(
    projected: tf.Tensor, initial_state: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """Do as `gru_sequence` does, for so few rows that the number of operations sets the time.

    The loops then hold only what is recurrent. The rest is done for all steps at once.
    """
    # Each gate gets an array of its own: XLA does not vectorise a loop that slices a joint one.
    x_update, x_reset, x_candidate = tf.split(projected, 3, -1)
    b_update, b_reset, b_candidate = tf.split(bias, 3)
    inputs = x_update + b_update, x_reset + b_reset, x_candidate

    def forward(state: tf.Tensor, inputs: Any, weights: Any) -> tuple[tf.Tensor, Any, Any]:
        update, _, _, candidate = _gates(inputs, state @ weights[0], weights[1])
        return candidate + update * (state - candidate), (), ()

    def back(later: tf.Tensor, varying: Any, weights: Any) -> tuple[tf.Tensor, Any, Any]:
        direct, update, by_recurrent = varying
        total = later + direct
        return total * update + (tf.concat([total] * 3, 1) * by_recurrent) @ weights[0], (), ()

    states = scan(forward, initial_state, inputs, (kernel, b_candidate))[0]
    before = tf.concat([initial_state[None], states[:-1]], 0)
    update, reset, gated, candidate = _gates(inputs, tf.tensordot(before, kernel, 1), b_candidate)
    by_candidate = (1 - update) * (1 - candidate**2)
    by_gates = (before - candidate) * update * (1 - update), by_candidate * gated * (1 - reset)
    by_recurrent = tf.concat([*by_gates, by_candidate * reset], -1)

    @custom_gradient
    def shortcut(*_: Any) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        return tf.stop_gradient(states), gradient

    def gradient(d_states: tf.Tensor) -> tuple[tf.Tensor, ...]:
        zeros = tf.zeros_like(initial_state)
        varying = d_states, update, by_recurrent
        carried = scan(back, zeros, varying, (tf.transpose(kernel),), reverse=True)[0]
        totals = tf.concat([d_states + tf.concat([carried[1:], zeros[None]], 0)] * 3, -1)
        d_recurrent = totals * by_recurrent
        d_kernel = tf.tensordot(before, d_recurrent, [[0, 1], [0, 1]])
        d_projected = totals * tf.concat([*by_gates, by_candidate], -1)
        return d_projected, carried[0], d_kernel, tf.reduce_sum(d_recurrent, [0, 1])

    return shortcut(projected, initial_state, kernel, bias)


def _gates(inputs: Any, recurrent: tf.Tensor, candidate_bias: Any) -> tuple[tf.Tensor, ...]:
    """Return z, r, r c' and c."""
    x_update, x_reset, x_candidate = inputs
    h_update, h_reset, h_candidate = tf.split(recurrent, 3, -1)
    reset = sigmoid(x_reset + h_reset)
    gated = reset * (h_candidate + candidate_bias)
    return sigmoid(x_update + h_update), reset, gated, tf.tanh(x_candidate + gated)


def _step(state: tf.Tensor, inputs: tf.Tensor, weights: Any) -> tuple[tf.Tensor, Any, Any]:
    kernel, bias, *projection = weights
    projected = tf.split(inputs @ projection[0] if projection else inputs, 3, 1)
    gates = update, _, _, candidate = _gates(projected, state @ kernel + bias, 0.0)
    return candidate + update * (state - candidate), gates, ()


def _step_back(d_later: tf.Tensor, varying: Any, transposed: Any) -> tuple[tf.Tensor, Any, Any]:
    """Return the gradients of one step's state, inputs and weights."""
    inputs, state, (update, reset, gated, candidate), d_direct = varying
    total = d_later + d_direct
    d_update = total * (state - candidate) * update * (1 - update)
    d_candidate = total * (1 - update) * (1 - tf.square(candidate))
    d_reset = d_candidate * gated * (1 - reset)
    d_inputs = tf.concat([d_update, d_reset, d_candidate], 1)
    d_recurrent = tf.concat([d_update, d_reset, d_candidate * reset], 1)
    d_weights = [tf.matmul(state, d_recurrent, transpose_a=True), d_recurrent]
    if len(transposed) > 1:  # The inputs were projected within the step.
        d_weights.append(tf.matmul(inputs, d_inputs, transpose_a=True))
        d_inputs @= transposed[1]
    return total * update + d_recurrent @ transposed[0], d_inputs, tuple(d_weights)


def sigmoid(x: tf.Tensor) -> tf.Tensor:
    """Return the logistic function, in the form that XLA computes fastest."""
    return 0.5 * tf.tanh(0.5 * x) + 0.5

"""An LSTM over whole sequences.

The maths and the weight layout are those of `keras.layers.LSTM`:

    [i', f', g', o'] = x + h U
    next c = sigmoid(f') c + sigmoid(i') tanh(g')
    next h = sigmoid(o') tanh(next c)

Axes: T time, N sequences, I inputs, H hidden units. Sequences are time-major, and a state is
[2, N, H]: h and then c.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from metarl_tf.ops.gru import sigmoid
from metarl_tf.ops.scan import custom_gradient, scan


def _step(projected: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Return the next state, given x, [N, 4H], and the recurrent kernel U, [H, 4H]."""
    return _next(state, _gates(tf.split(projected + state[0] @ kernel, 4, -1)))


def lstm_sequence(
    inputs: tf.Tensor, initial_state: tf.Tensor, kernel: tf.Tensor, projection: tf.Tensor
) -> tf.Tensor:
    """Return the state after each step, [T, 2, N, H]. It can be differentiated any number of times.

    Args:
        inputs: [T, N, I].
        initial_state: [2, N, H].
        kernel: U.
        projection: [I, 4H], which makes x of the inputs.
    """

    def step(state: tf.Tensor, inputs: tf.Tensor, weights: Any) -> tuple[tf.Tensor, Any, Any]:
        return _step(inputs @ weights[1], state, weights[0]), (), ()

    return scan(step, initial_state, inputs, (kernel, projection))[0]


def lstm_few_sequences(
    projected: tf.Tensor, initial_state: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    """Do as `lstm_sequence` does, given x, for few rows.

    The number of operations then sets the time, so the loops hold only what is recurrent. The rest
    is done for all steps at once.
    """
    parts = tuple(tf.split(projected, 4, -1))

    def gates_of(parts: Any, recurrent: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return _gates([x + h for x, h in zip(parts, tf.split(recurrent, 4, -1), strict=True)])

    def forward(state: tf.Tensor, parts: Any, weights: Any) -> tuple[tf.Tensor, Any, Any]:
        return _next(state, gates_of(parts, state[0] @ weights[0])), (), ()

    def slopes(totals: tf.Tensor, through_output: Any, by_gates: Any, axis: int) -> Any:
        """Return the gradients of the gates before their activations, and of the cell."""
        d_output, d_cell = tf.unstack(totals, axis=axis)
        d_cell += d_output * through_output
        return tf.concat([d_cell, d_cell, d_cell, d_output], -1) * by_gates, d_cell

    def back(later: tf.Tensor, varying: Any, weights: Any) -> tuple[tf.Tensor, Any, Any]:
        direct, through_output, by_gates, forget = varying
        d_gates, d_cell = slopes(later + direct, through_output, by_gates, 0)
        return tf.stack([d_gates @ weights[0], d_cell * forget]), (), ()

    states = scan(forward, initial_state, parts, (kernel,))[0]
    before = tf.concat([initial_state[None], states[:-1]], 0)
    write, forget, content, read = gates_of(parts, tf.tensordot(before[:, 0], kernel, 1))
    squashed = tf.tanh(states[:, 1])
    through_output = read * (1 - squashed**2)
    by_gates = tf.concat(
        [
            content * write * (1 - write),
            before[:, 1] * forget * (1 - forget),
            write * (1 - content**2),
            squashed * read * (1 - read),
        ],
        -1,
    )

    @custom_gradient
    def shortcut(*_: Any) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        return tf.stop_gradient(states), gradient

    def gradient(d_states: tf.Tensor) -> tuple[tf.Tensor, ...]:
        zeros = tf.zeros_like(initial_state)
        varying = d_states, through_output, by_gates, forget
        carried = scan(back, zeros, varying, (tf.transpose(kernel),), reverse=True)[0]
        totals = d_states + tf.concat([carried[1:], zeros[None]], 0)
        d_gates, _ = slopes(totals, through_output, by_gates, 1)
        return d_gates, carried[0], tf.tensordot(before[:, 0], d_gates, [[0, 1], [0, 1]])

    return shortcut(projected, initial_state, kernel)


def _gates(parts: Any) -> tuple[tf.Tensor, ...]:
    write, forget, content, read = parts
    return sigmoid(write), sigmoid(forget), tf.tanh(content), sigmoid(read)


def _next(state: tf.Tensor, gates: Any) -> tf.Tensor:
    write, forget, content, read = gates
    cell = forget * state[1] + write * content
    return tf.stack([read * tf.tanh(cell), cell])

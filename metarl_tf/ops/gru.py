"""A GRU over whole sequences, with hand-derived derivatives.

The maths and the weight layout are those of `keras.layers.GRU` (`reset_after=True`):

    [z', r', c'] = h U + b
    z = sigmoid(x_z + z'),  r = sigmoid(x_r + r'),  c = tanh(x_c + r c')
    next h = z h + (1 - z) c

Automatic differentiation would put all of the backward work inside the time loop. Here each loop
holds one small matrix product, and everything else is done for all steps at once.

Axes: T time, N sequences, H hidden units. Sequences are time-major.
"""

from collections.abc import Callable

import tensorflow as tf

Gradient = Callable[[tf.Tensor], tuple[tf.Tensor, ...]]


def gru_step(
    projected: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """Take one step of `gru_sequence`, with no time axis."""
    inputs, candidate_bias = _split_inputs(projected, bias)
    return _forward_step(state, *inputs, kernel, candidate_bias)


def gru_sequence(
    projected: tf.Tensor, initial_state: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """Run a GRU over inputs that are already projected. Twice differentiable.

    Args:
        projected: The inputs times the input kernel, plus the input bias: [T, N, 3H].
        initial_state: [N, H].
        kernel: The recurrent kernel U: [H, 3H].
        bias: The recurrent bias b: [3H].

    Returns:
        The state after each step: [T, N, H].
    """

    @tf.custom_gradient
    def run(
        projected: tf.Tensor, initial_state: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
    ) -> tuple[tf.Tensor, Gradient]:
        inputs, candidate_bias = _split_inputs(projected, bias)
        return _scan(_forward_step, initial_state, inputs, [kernel, candidate_bias]), gradient

    def gradient(d_states: tf.Tensor) -> tuple[tf.Tensor, ...]:
        total = _propagate_back(d_states, update, by_recurrent, kernel)
        d_recurrent = _thrice(total) * by_recurrent
        return (
            _thrice(total) * by_projected,
            total[0] * update[0] + tf.matmul(d_recurrent[0], kernel, transpose_b=True),
            _outer_sum(previous, d_recurrent),
            tf.reduce_sum(d_recurrent, [0, 1]),
        )

    states = run(projected, initial_state, kernel, bias)

    # What `gradient` reads: how the next state moves with the argument of each nonlinearity. It is
    # worked out here so that every gradient shares it, and a second derivative can follow it back
    # through `run`. The compiler drops it if no gradient is taken.
    previous = _delay(states, initial_state)
    inputs, candidate_bias = _split_inputs(projected, bias)
    update, reset, gated, candidate = _gates(inputs, _product(previous, kernel), candidate_bias)
    by_candidate = (1 - update) * (1 - candidate**2)
    by_update = (previous - candidate) * update * (1 - update)
    by_reset = by_candidate * gated * (1 - reset)
    by_projected = tf.concat([by_update, by_reset, by_candidate], -1)
    by_recurrent = tf.concat([by_update, by_reset, by_candidate * reset], -1)
    return states


def _propagate_back(
    direct: tf.Tensor, update: tf.Tensor, by_recurrent: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    """Add to each state's direct gradient what reaches it through later states.

    The recurrence is linear, and its transpose is the GRU's forward tangent. That is its own
    derivative here, which gives TRPO an exact Hessian product.
    """

    @tf.custom_gradient
    def run(
        direct: tf.Tensor, update: tf.Tensor, by_recurrent: tf.Tensor, kernel: tf.Tensor
    ) -> tuple[tf.Tensor, Gradient]:
        carried = _scan(
            _backward_step, zeros, [direct, update, by_recurrent], [tf.transpose(kernel)], True
        )
        return direct + tf.concat([carried[1:], zeros[None]], 0), gradient

    def gradient(d_total: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tangents = _scan(_tangent_step, zeros, [d_total, update, by_recurrent], [kernel])
        previous = _delay(tangents, zeros)
        return (
            tangents,
            total * previous,
            _thrice(total) * _product(previous, kernel),
            _outer_sum(previous, _thrice(total) * by_recurrent),
        )

    zeros = tf.zeros_like(direct[0])
    total = run(direct, update, by_recurrent, kernel)
    return total


def _forward_step(state: tf.Tensor, *operands: tf.Tensor) -> tf.Tensor:
    *inputs, kernel, candidate_bias = operands
    update, _, _, candidate = _gates(inputs, state @ kernel, candidate_bias)
    return candidate + update * (state - candidate)


def _backward_step(
    carried: tf.Tensor,
    direct: tf.Tensor,
    update: tf.Tensor,
    by_recurrent: tf.Tensor,
    transposed: tf.Tensor,
) -> tf.Tensor:
    total = carried + direct
    return total * update + (_thrice(total) * by_recurrent) @ transposed


def _tangent_step(
    tangent: tf.Tensor,
    direct: tf.Tensor,
    update: tf.Tensor,
    by_recurrent: tf.Tensor,
    kernel: tf.Tensor,
) -> tf.Tensor:
    return direct + tangent * update + tf.add_n(tf.split((tangent @ kernel) * by_recurrent, 3, -1))


def _split_inputs(projected: tf.Tensor, bias: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Give each gate an array of its own: XLA does not vectorise a loop that slices a joint one."""
    x_update, x_reset, x_candidate = tf.split(projected, 3, -1)
    b_update, b_reset, b_candidate = tf.split(bias, 3)
    return [x_update + b_update, x_reset + b_reset, x_candidate], b_candidate


def _gates(
    inputs: list[tf.Tensor], recurrent: tf.Tensor, candidate_bias: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Return z, r, r c' and c."""
    x_update, x_reset, x_candidate = inputs
    h_update, h_reset, h_candidate = tf.split(recurrent, 3, -1)
    reset = _sigmoid(x_reset + h_reset)
    gated = reset * (h_candidate + candidate_bias)
    return _sigmoid(x_update + h_update), reset, gated, tf.tanh(x_candidate + gated)


def _sigmoid(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.tanh(0.5 * x) + 0.5


def _scan(
    step: Callable[..., tf.Tensor],
    initial: tf.Tensor,
    sequences: list[tf.Tensor],
    constants: list[tf.Tensor],
    reverse: bool = False,
) -> tf.Tensor:
    """Stack `carry = step(carry, *sequences[t], *constants)` over t."""
    # A loop that a tape can see records its intermediate values, which is the cost to avoid.
    initial, sequences, constants = tf.nest.map_structure(
        tf.stop_gradient, (initial, sequences, constants)
    )
    length = tf.shape(sequences[0])[0]

    def body(
        i: tf.Tensor, carry: tf.Tensor, outputs: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
        t = length - 1 - i if reverse else i
        carry = step(carry, *(x[t] for x in sequences), *constants)
        return i + 1, carry, outputs.write(t, carry)

    outputs = tf.TensorArray(initial.dtype, size=length, element_shape=initial.shape)
    _, _, outputs = tf.while_loop(lambda i, *_: i < length, body, (0, initial, outputs))
    return outputs.stack()


def _delay(sequence: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
    return tf.concat([first[None], sequence[:-1]], 0)


def _thrice(x: tf.Tensor) -> tf.Tensor:
    return tf.concat([x, x, x], -1)


def _product(sequence: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.tensordot(sequence, kernel, 1)


def _outer_sum(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.tensordot(left, right, [[0, 1], [0, 1]])

"""Recurrent layers with one flat state: the fast GRU, and any Keras cell."""

from typing import Any

import keras
import tensorflow as tf

from metarl_tf.actors.layers import NumpyGRU
from metarl_tf.core.room import check_weights
from metarl_tf.ops.gru import gru_few_sequences, gru_sequence, gru_step
from metarl_tf.ops.initializers import fresh

FEW_ROWS = 16
"""Up to this many sequences, the cost of a step hardly depends on their number."""


class GRU(keras.layers.Layer):
    """A GRU with the maths and weights of `keras.layers.GRU`, and a faster gradient."""

    saved = ('kernel', 'recurrent_kernel', 'bias')

    def __init__(
        self,
        input_size: int,
        units: int,
        w_init: Any = 'glorot_uniform',
        recurrent_w_init: Any = 'orthogonal',
        b_init: Any = 'zeros',
    ) -> None:
        super().__init__()
        check_weights(f'A GRU with a hidden_dim of {units:,}', 3 * units * (input_size + units))
        self.state_size = self.output_size = units
        self.kernel = self.add_weight((input_size, 3 * units), fresh(w_init), name='kernel')
        self.recurrent_kernel = self.add_weight(
            (units, 3 * units), fresh(recurrent_w_init), name='recurrent_kernel'
        )
        self.bias = self.add_weight((2, 3 * units), fresh(b_init), name='bias')
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs and last state, for one step, [B, I], or sequences, [N, T, I]."""
        kernel, bias = tf.convert_to_tensor(self.recurrent_kernel), self.bias[1]
        if len(inputs.shape) == 2:
            state = gru_step(tf.matmul(inputs, self.kernel) + self.bias[0], state, kernel, bias)
            return state, state
        inputs = tf.transpose(tf.concat([inputs, tf.ones_like(inputs[..., :1])], -1), [1, 0, 2])
        projection = tf.concat([self.kernel, self.bias[:1]], 0)
        # Many narrow rows are projected faster step by step, since they then stay in the cache.
        rows = inputs.shape[1] or 0
        if rows <= FEW_ROWS or rows < inputs.shape[2]:
            run = gru_few_sequences if rows <= FEW_ROWS else gru_sequence
            states = run(tf.tensordot(inputs, projection, 1), state, kernel, bias)
        else:
            states = gru_sequence(inputs, state, kernel, bias, projection)
        return tf.transpose(states, [1, 0, 2]), states[-1]

    def to_numpy(self) -> NumpyGRU:
        """Return the twin, with the present weights."""
        return NumpyGRU(self.kernel.numpy(), self.recurrent_kernel.numpy(), *self.bias.numpy())


class KerasCell(keras.layers.Layer):
    """A user's Keras RNN cell, with its states side by side in one vector."""

    saved = ('cell',)

    def __init__(self, input_size: int, cell: keras.Layer) -> None:
        super().__init__()
        is_cell = isinstance(cell, keras.Layer) and not isinstance(cell, keras.layers.RNN)
        if not (is_cell and hasattr(cell, 'state_size')):
            raise TypeError(
                f'cell must be a Keras RNN cell, such as keras.layers.LSTMCell(64); got {cell!r}.'
            )
        self.cell = cell
        self.state_sizes = tuple(int(size) for size in tf.nest.flatten(cell.state_size))
        self.state_size = sum(self.state_sizes)
        outputs, _ = self.call(tf.zeros((1, input_size)), tf.zeros((1, self.state_size)))
        self.output_size = int(outputs.shape[-1])
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs and last state, for one step, [B, I], or sequences, [N, T, I]."""
        if len(inputs.shape) == 2:
            structure = self.cell.state_size
            parts = tf.nest.pack_sequence_as(
                structure if tf.nest.is_nested(structure) else [structure],
                tf.split(state, self.state_sizes, -1),
            )
            outputs, parts = tf.nest.map_structure(
                lambda x: tf.cast(x, tf.float32), self.cell(inputs, parts)
            )
            return outputs, tf.concat(tf.nest.flatten(parts), -1)
        blank = tf.zeros((tf.shape(inputs)[0], self.output_size))
        outputs, states = tf.scan(
            lambda carry, step: self.call(step, carry[1]),
            tf.transpose(inputs, [1, 0, 2]),
            initializer=(blank, state),
        )
        return tf.transpose(outputs, [1, 0, 2]), states[-1]

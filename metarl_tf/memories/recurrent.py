"""The GRU and the LSTM, with the maths and the weights of Keras's.

Over whole sequences they use the kernels of `ops`, whose gradients are derived by hand.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors import layers
from metarl_tf.core import checks
from metarl_tf.core.room import check_weights
from metarl_tf.memories.memory import Memory
from metarl_tf.networks.mlp import MAX_WIDTH, fresh
from metarl_tf.ops.gru import gru_few_sequences, gru_sequence
from metarl_tf.ops.lstm import lstm_few_sequences, lstm_sequence

DEFAULT_UNITS = 64

_LONGEST_KEEP = 60
"""About the most steps for which a unit of a new LSTM keeps its cell."""

FEW_ROWS = 16
"""Up to this many sequences, the cost of a step hardly depends on their number."""


class _Gated(Memory):
    """A kernel for the inputs, one for the last output, and a bias. Each has a part for each gate.

    Attributes:
        initializers: The initialisers of the three, in that order, which `build` uses.
    """

    saved = ('kernel', 'recurrent_kernel', 'bias')
    initializers: tuple[Any, ...] = ('glorot_uniform', 'orthogonal', 'zeros')

    def __init__(self, units: int = DEFAULT_UNITS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = checks.count('units', units, maximum=MAX_WIDTH)

    def _add_weights(self, input_size: int, n_gates: int, bias_rows: tuple[int, ...] = ()) -> None:
        units = self.units
        width = n_gates * units
        check_weights(f'A {type(self).__name__} of {units:,} units', width * (input_size + units))
        kernel_init, recurrent_init, bias_init = self.initializers
        self.kernel = self.add_weight((input_size, width), fresh(kernel_init), name='kernel')
        self.recurrent_kernel = self.add_weight(
            (units, width), fresh(recurrent_init), name='recurrent_kernel'
        )
        self.bias = self.add_weight((*bias_rows, width), fresh(bias_init), name='bias')


@keras.saving.register_keras_serializable('metarl_tf')
class GRU(_Gated):
    """A gated recurrent unit (Cho et al. 2014). Its state is its last output.

    Args:
        units: Its width.
        **kwargs: The arguments of any Keras layer.
    """

    forward = layers.gru
    bias_rows = layers.gru_bias_rows

    @property
    def state_size(self) -> int:  # type: ignore[override]
        """H, which is `units`."""
        return self.units

    def build(self, inputs_shape: tuple[Any, ...]) -> None:
        """Make the weights."""
        self._add_weights(inputs_shape[-1], n_gates=3, bias_rows=(2,))

    def _sequences(self, inputs: tf.Tensor, state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        state = self._or_blank(state, inputs)
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        bias = self.bias[1]
        inputs, projection = _time_major(inputs, self.kernel, self.bias[0])
        rows = inputs.shape[1] or 0
        if rows <= FEW_ROWS:
            states = gru_few_sequences(tf.tensordot(inputs, projection, 1), state, kernel, bias)
        elif rows < inputs.shape[2]:
            states = gru_sequence(tf.tensordot(inputs, projection, 1), state, kernel, bias)
        else:  # Many narrow rows are projected faster step by step, since they stay in the cache.
            states = gru_sequence(inputs, state, kernel, bias, projection)
        return tf.transpose(states, [1, 0, 2]), states[-1]


@keras.saving.register_keras_serializable('metarl_tf')
class LSTM(_Gated):
    """A long short-term memory (Hochreiter and Schmidhuber 1997). Its state is [output, cell].

    Args:
        units: Its width.
        **kwargs: The arguments of any Keras layer.
    """

    forward = layers.lstm

    @property
    def state_size(self) -> int:  # type: ignore[override]
        """H, which is twice `units`."""
        return 2 * self.units

    def build(self, inputs_shape: tuple[Any, ...]) -> None:
        """Make the weights. The units start with memories of many lengths.

        A unit that keeps its cell for about T steps takes in 1/T at each (Tallec and Ollivier
        2018). With one short length for all, a reward seldom reaches back to what led to it.
        """
        self._add_weights(inputs_shape[-1], n_gates=4)
        keep = np.linspace(0, np.log(_LONGEST_KEEP), self.units, dtype=np.float32)
        self.bias.assign_add(np.concatenate([-keep, keep, 0 * keep, 0 * keep]))

    def _sequences(self, inputs: tf.Tensor, state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        state = tf.stack(tf.split(self._or_blank(state, inputs), 2, 1))
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        inputs, projection = _time_major(inputs, self.kernel, self.bias)
        if (inputs.shape[1] or 0) <= FEW_ROWS:
            states = lstm_few_sequences(tf.tensordot(inputs, projection, 1), state, kernel)
        else:
            states = lstm_sequence(inputs, state, kernel, projection)
        return tf.transpose(states[:, 0], [1, 0, 2]), tf.concat([states[-1, 0], states[-1, 1]], 1)


def _time_major(inputs: tf.Tensor, kernel: Any, bias: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Return [T, N, I + 1] inputs that end with a 1, and a kernel for them that holds the bias."""
    inputs = tf.concat([inputs, tf.ones_like(inputs[..., :1])], -1)
    return tf.transpose(inputs, [1, 0, 2]), tf.concat([kernel, bias[None]], 0)

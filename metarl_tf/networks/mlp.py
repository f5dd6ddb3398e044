"""The multi-layer perceptron."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.layers import NORM_EPSILON, NumpyMLP, NumpySplitMLP
from metarl_tf.core import checks
from metarl_tf.core.room import check_weights
from metarl_tf.core.runtime import read
from metarl_tf.networks.settings import check_keras
from metarl_tf.ops.initializers import fresh

MAX_WIDTH = 16_384


def layer_sizes(name: str, sizes: Any) -> tuple[int, ...]:
    """Check a user's sequence of layer widths."""
    if not isinstance(sizes, Sequence | np.ndarray):
        raise TypeError(f'{name} must be a sequence of widths, such as (64, 64); got {sizes!r}.')
    widths = tuple(checks.count(f'Each of {name}', size, maximum=MAX_WIDTH) for size in sizes)
    check_weights(f'A network with these {name}', _n_weights(widths))
    return widths


def _n_weights(widths: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


class MLP(keras.layers.Layer):
    """Dense layers, each followed by the activation. With no sizes, it is the identity.

    Args:
        input_size: The width of the last axis of the input.
        sizes: The width of each layer.
        activation: A name from `NUMPY_ACTIVATIONS`.
        w_init: A Keras initialiser, or its name, for the kernels.
        b_init: The same for the biases.
        layer_normalization: Normalise before each activation.
    """

    saved = ('kernels', 'biases', 'gains')

    def __init__(
        self,
        input_size: int,
        sizes: Sequence[int],
        activation: str = 'linear',
        w_init: Any = 'glorot_uniform',
        b_init: Any = 'zeros',
        layer_normalization: bool = False,
    ) -> None:
        super().__init__()
        widths = [input_size, *sizes]
        check_keras()
        check_weights(f'Layers of {list(sizes)} on {input_size:,} inputs', _n_weights(widths))
        self.output_size, self.activation = widths[-1], activation
        self.kernels = [
            self.add_weight(shape, fresh(w_init), name=f'kernel_{i}')
            for i, shape in enumerate(zip(widths, sizes, strict=False))
        ]
        self.biases = [
            self.add_weight((size,), fresh(b_init), name=f'bias_{i}')
            for i, size in enumerate(sizes)
        ]
        self.gains = [
            self.add_weight((size,), 'ones', name=f'gain_{i}')
            for i, size in enumerate(sizes if layer_normalization else ())
        ]
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Map [..., input_size] to [..., output_size]."""
        x = inputs
        for i, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            kernel = tf.convert_to_tensor(kernel)  # Under MAML there is one for each task.
            x = tf.tensordot(x, kernel, 1) if len(kernel.shape) == 2 else x @ kernel
            if self.gains:
                mean, variance = tf.nn.moments(x, [-1], keepdims=True)
                x = (x - mean) * tf.math.rsqrt(variance + NORM_EPSILON) * self.gains[i]
            x = keras.activations.get(self.activation)(x + bias)
        return x

    def to_numpy(self) -> NumpyMLP:
        """Return the twin, with the present weights."""
        weights = ([read(w) for w in getattr(self, name)] for name in self.saved)
        return NumpyMLP(self.activation, *weights)


class SplitMLP(keras.layers.Layer):
    """An `MLP` for each run of the input's columns, with their outputs side by side."""

    saved = ('parts',)

    def __init__(self, input_sizes: Sequence[int], parts: Sequence[MLP]) -> None:
        super().__init__()
        self.input_sizes, self.parts = tuple(input_sizes), list(parts)
        self.output_size = sum(part.output_size for part in parts)
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Map [..., the sum of input_sizes] to [..., output_size]."""
        pairs = zip(self.parts, tf.split(inputs, self.input_sizes, -1), strict=True)
        return tf.concat([part(columns) for part, columns in pairs], -1)

    def to_numpy(self) -> NumpySplitMLP:
        """Return the twin, with the present weights."""
        edges = tuple(itertools.accumulate(self.input_sizes, initial=0))
        return NumpySplitMLP(edges, [part.to_numpy() for part in self.parts])

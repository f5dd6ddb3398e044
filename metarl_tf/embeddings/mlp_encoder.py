"""An MLP from one vector to another."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors import layers as arithmetic
from metarl_tf.core import checks
from metarl_tf.core.pictures import Picture, between, columns
from metarl_tf.networks.layer import TENSORS, freeze
from metarl_tf.networks.mlp import MAX_WIDTH, MLP
from metarl_tf.networks.model import Model
from metarl_tf.networks.pictures import PictureEncoder

_LEAST_SIZE = 0.01
"""The floor of an input's size, so that one which holds only rounding errors is not amplified."""


@keras.saving.register_keras_serializable('metarl_tf')
class MLPEncoder(Model):
    """Encodes each of PEARL's transitions, or each observation for DIAYN's discriminator.

    The arguments that are not listed here are those of `GaussianMLPPolicy`.

    Args:
        input_dim: The width of the input.
        output_dim: The width of the output, which has no activation.
        scale_inputs: Divide each input by the size that `fit_scales` has found for it.
        pictures: The start and the shape of each picture in the input. They get a convolutional
            network each, and are not scaled.
    """

    saved = ('hidden', 'output_layer', 'trunk', 'input_sizes')
    forward = arithmetic.encoder

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        hidden_sizes: Sequence[int] = (64, 64),
        *,
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_w_init: Any = 'glorot_uniform',
        output_b_init: Any = 'zeros',
        scale_inputs: bool = False,
        pictures: Sequence[Any] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.input_dim = checks.count('input_dim', input_dim)
        self.output_dim = checks.count('output_dim', output_dim, maximum=MAX_WIDTH)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        found = [Picture(start, tuple(shape)) for start, shape in pictures]
        self.record(pictures=[tuple(each) for each in found])
        self.trunk = PictureEncoder(input_dim, found) if found else None
        width = self.input_dim if self.trunk is None else self.trunk.output_size
        self.hidden = MLP(width, self._sizes('hidden_sizes', hidden_sizes), **layers)
        self.output_layer = MLP(
            self.hidden.output_size, [self.output_dim], 'linear', output_w_init, output_b_init
        )
        self.input_sizes: Any = None
        if scale_inputs:
            self.input_sizes = self.add_weight(
                (width,), 'ones', trainable=False, name='input_sizes'
            )

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Map [..., input_dim] to [..., output_dim]."""
        return self.forward(inputs, TENSORS)

    def fit_scales(self, inputs: np.ndarray, share: float = 1.0) -> None:
        """Move each input's size this share of the way to its root mean square in some rows."""
        pictures = [] if self.trunk is None else self.trunk.pictures
        numbers = columns(inputs.reshape(-1, self.input_dim), between(pictures, self.input_dim))
        squares = np.square(numbers).mean(axis=0, dtype=np.float64) + _LEAST_SIZE**2
        sizes = self.input_sizes.numpy()
        first = len(sizes) - len(squares)  # The features of pictures come first, and keep size 1.
        sizes[first:] = np.sqrt((1 - share) * sizes[first:] ** 2 + share * squares)
        self.input_sizes.assign(sizes)

    def to_numpy(self) -> Any:
        """Return a `Frozen` copy, which computes in NumPy, with the present weights."""
        return freeze(self)

"""An MLP from one vector to another."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from metarl_tf.actors.layers import NumpyEncoder
from metarl_tf.core import checks
from metarl_tf.networks.mlp import MAX_WIDTH, MLP
from metarl_tf.networks.model import Model


@keras.saving.register_keras_serializable('metarl_tf')
class MLPEncoder(Model):
    """Encodes each of PEARL's transitions, or each observation for DIAYN's discriminator.

    The arguments that are not listed here are those of `GaussianMLPPolicy`.

    Args:
        input_dim: The width of the input.
        output_dim: The width of the output, which has no activation.
    """

    saved = ('hidden', 'output_layer')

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
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.input_dim = checks.count('input_dim', input_dim)
        self.output_dim = checks.count('output_dim', output_dim, maximum=MAX_WIDTH)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        self.hidden = MLP(self.input_dim, self._sizes('hidden_sizes', hidden_sizes), **layers)
        self.output_layer = MLP(
            self.hidden.output_size, [self.output_dim], 'linear', output_w_init, output_b_init
        )

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Map [..., input_dim] to [..., output_dim]."""
        return self.output_layer(self.hidden(inputs))

    def to_numpy(self) -> NumpyEncoder:
        """Return the twin, with the present weights."""
        return NumpyEncoder(self.hidden.to_numpy(), self.output_layer.to_numpy())

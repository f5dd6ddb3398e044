"""Layers in which what is known of the task multiplies the inputs.

To undo a reversed motor, an action must be a product of the task and the state. Layers that only
add the two are slow to learn that.
"""

from collections.abc import Sequence
from typing import Any

from metarl_tf.actors import layers as arithmetic
from metarl_tf.core import checks
from metarl_tf.networks.layer import Layer, Readout
from metarl_tf.networks.mlp import MLP


class ProductReadout(Readout):
    """Dense layers over a memory's output and the inputs, beside as many products as they give."""

    saved = ('mixed', 'gains', 'values')
    forward = arithmetic.product_readout

    def __init__(
        self, memory_size: int, input_size: int, sizes: Sequence[int], layers: dict[str, Any]
    ) -> None:
        super().__init__()
        self.mixed = MLP(memory_size + input_size, sizes, **layers)
        self.gains = MLP(memory_size, [self.mixed.output_size])
        self.values = MLP(input_size, [self.mixed.output_size])
        self.output_size = 2 * self.mixed.output_size
        self.built = True


class LatentEncoder(Layer):
    """A `ProductReadout` for inputs that end with a latent, which takes the memory's place."""

    saved = ('products',)
    forward = arithmetic.latent_encoder

    def __init__(
        self, input_size: int, latent_dim: int, sizes: Sequence[int], layers: dict[str, Any]
    ) -> None:
        super().__init__()
        self.latent_dim = checks.count('latent_dim', latent_dim, maximum=input_size - 1)
        self.products = ProductReadout(latent_dim, input_size - latent_dim, sizes, layers)
        self.output_size = self.products.output_size
        self.built = True

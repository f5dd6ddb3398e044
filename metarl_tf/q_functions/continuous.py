"""The critic of continuous actions."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import as_env_spec
from metarl_tf.networks.body import Trunk, build_trunk
from metarl_tf.networks.mlp import MLP
from metarl_tf.networks.model import Model
from metarl_tf.networks.products import LatentEncoder
from metarl_tf.saving import build

_SLOPE_WIDTH = 64


@keras.saving.register_keras_serializable('metarl_tf')
class ContinuousMLPQFunction(Model):
    """An MLP from an observation and an action to their value.

    It takes actions in the env's units, and scales a finite Box to [-1, 1] itself. The arguments
    that are not listed here are those of `GaussianMLPPolicy`.

    Args:
        action_merge_layer: The layer whose input the action joins: 0 is the first hidden layer,
            and -1 the output layer.
        latent_dim: The observation ends with this many numbers that stand for the task. The value
            then has a term that is linear in the action, whose slopes come from products of those
            numbers with the rest.
    """

    saved = ('trunk', 'before', 'after', 'value_layer', 'slopes')
    slopes: list[Any] | None = None

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_sizes: Sequence[int] = (256, 256),
        action_merge_layer: int = 0,
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_nonlinearity: Any = None,
        output_w_init: Any = 'glorot_uniform',
        output_b_init: Any = 'zeros',
        trunk: keras.Layer | str | None = 'pictures',
        latent_dim: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        spec = as_env_spec(env_spec)
        self.env_spec = spec
        self.record(env_spec=spec)
        space = spec.action_space
        if not spaces.is_float_box(space):
            raise ValueError(
                f'ContinuousMLPQFunction needs a float Box of actions, but env_spec has {space}. '
                'For Discrete actions, use PPO or RL2PPO with a categorical policy.'
            )
        self._center, self._scale = spaces.center_and_scale(space)
        sizes = self._sizes('hidden_sizes', hidden_sizes)
        n_layers = len(sizes) + 1
        merge = checks.count('action_merge_layer', action_merge_layer, -n_layers, n_layers - 1)
        merge %= n_layers
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        self.trunk = build_trunk(spec, trunk)
        width = spec.observation_space.flat_dim if self.trunk is None else self.trunk.output_size
        self.before = MLP(width, sizes[:merge], **layers)
        self.after = MLP(self.before.output_size + space.flat_dim, sizes[merge:], **layers)
        output = self._activation('output_nonlinearity', output_nonlinearity)
        self.value_layer = MLP(self.after.output_size, [1], output, output_w_init, output_b_init)
        if latent_dim:
            products = LatentEncoder(width, latent_dim, [_SLOPE_WIDTH], layers)
            self.slopes = [products, MLP(products.output_size, [space.flat_dim], w_init='zeros')]

    def call(self, observations: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Map flat observations, [..., O], and flat actions, [..., A], to values, [...]."""
        inputs = observations if self.trunk is None else self.trunk(observations)
        actions = (actions - self._center) / self._scale
        values = self.value_layer(self.after(tf.concat([self.before(inputs), actions], -1)))[..., 0]
        if self.slopes is None:
            return values
        products, slope_layer = self.slopes
        return values + tf.reduce_sum(slope_layer(products(inputs)) * actions, -1)

    def twin(self) -> Self:
        """Return a critic that is built in the same way, with weights of its own."""
        if isinstance(self.trunk, Trunk):
            raise ValueError('A critic with a trunk needs a twin with another: give qf2 too.')
        return build(type(self), self.arguments | self._initializers())

    def get_qval(self, observations: Any, actions: Any) -> np.ndarray:
        """Return [B] values, for B observations and actions as the env has them."""
        spec = self.env_spec
        observations = spaces.network_input(spec.observation_space, observations)
        return self(observations, spaces.network_input(spec.action_space, actions)).numpy()

"""Policies for discrete actions."""

from collections.abc import Sequence
from typing import Any

import keras

from metarl_tf.core import spaces
from metarl_tf.networks.heads import CategoricalHead
from metarl_tf.policies.policy import Policy

_OTHERWISE = 'For a float Box of actions, use GaussianMLPPolicy or GaussianGRUPolicy.'


@keras.saving.register_keras_serializable('metarl_tf')
class CategoricalMLPPolicy(Policy):
    """A categorical policy with no memory. `GaussianMLPPolicy` describes the arguments."""

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        hidden_nonlinearity: Any = 'tanh',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        trunk: keras.Layer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Discrete, _OTHERWISE)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        hidden = self._build_feedforward(trunk, hidden_sizes, layers)
        self.head = CategoricalHead(
            space, hidden, output_w_init=output_w_init, output_b_init=output_b_init
        )


@keras.saving.register_keras_serializable('metarl_tf')
class CategoricalGRUPolicy(Policy):
    """A categorical policy with memory. `GaussianGRUPolicy` describes its shape and arguments."""

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_dim: int | None = None,
        encoder_sizes: Sequence[int] = (64,),
        head_sizes: Sequence[int] = (64,),
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        recurrent_w_init: Any = None,
        layer_normalization: bool = False,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        state_include_action: bool = False,
        trunk: keras.Layer | None = None,
        cell: keras.Layer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Discrete, _OTHERWISE)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        hidden = self._build_recurrent(
            trunk,
            cell,
            hidden_dim,
            encoder_sizes,
            head_sizes,
            recurrent_w_init,
            state_include_action,
            layers,
        )
        self.head = CategoricalHead(
            space, hidden, output_w_init=output_w_init, output_b_init=output_b_init
        )

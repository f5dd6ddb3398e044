"""Policies for continuous actions."""

from collections.abc import Sequence
from typing import Any

import keras

from metarl_tf.core import spaces
from metarl_tf.networks.heads import GaussianHead
from metarl_tf.policies.policy import Policy

_OTHERWISE = 'For Discrete actions, use CategoricalMLPPolicy or CategoricalGRUPolicy.'


@keras.saving.register_keras_serializable('metarl_tf')
class GaussianMLPPolicy(Policy):
    """A Gaussian policy with no memory.

    Deviations are fractions of half the width of the action space, or in the env's units where
    it has no bounds.

    Args:
        env_spec: An `EnvSpec` or an env, with a float Box of actions.
        hidden_sizes: The widths of the hidden layers.
        hidden_nonlinearity: Their activation: a name, or a function such as `tf.nn.relu`.
        hidden_w_init: A Keras initialiser, or its name, for their kernels.
        hidden_b_init: The same for their biases.
        layer_normalization: Normalise each hidden layer before its activation.
        output_nonlinearity: The activation of the mean. With 'tanh' it spans the action space.
        output_w_init: The initialiser of the last kernel. By default it is close to zero.
        output_b_init: The initialiser of the last bias.
        learn_std: Learn the standard deviation.
        std_share_network: Make the deviation depend on the last hidden layer.
        init_std: The deviation at the start.
        min_std: The smallest deviation.
        max_std: The largest deviation.
        trunk: A Keras model that encodes each observation before the hidden layers.
        name: The Keras model's name.
    """

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        hidden_nonlinearity: Any = 'tanh',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_nonlinearity: Any = None,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        learn_std: bool = True,
        std_share_network: bool = False,
        init_std: float = 0.6,
        min_std: float | None = 1e-6,
        max_std: float | None = None,
        trunk: keras.Layer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Box, _OTHERWISE)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        hidden = self._build_feedforward(trunk, hidden_sizes, layers)
        self.head = GaussianHead(
            space,
            hidden,
            output_nonlinearity=self._activation('output_nonlinearity', output_nonlinearity),
            output_w_init=output_w_init,
            output_b_init=output_b_init,
            learn_std=learn_std,
            std_share_network=std_share_network,
            init_std=init_std,
            min_std=min_std,
            max_std=max_std,
        )


@keras.saving.register_keras_serializable('metarl_tf')
class GaussianGRUPolicy(Policy):
    """A Gaussian policy with memory.

    observation -> encoder -> GRU -> hidden layers over [GRU, encoder] -> mean

    `encoder_sizes=(), head_sizes=()` gives garage's bare GRU, which is faster and adapts worse.
    The arguments that are not listed here are those of `GaussianMLPPolicy`; its `hidden_*`
    arguments apply to the dense layers, and its initialisers to the GRU's input too.

    Args:
        hidden_dim: The width of the GRU; 64 by default.
        encoder_sizes: The widths of the layers before the GRU.
        head_sizes: The widths of the layers after it.
        recurrent_w_init: The initialiser of the GRU's recurrent kernel; orthogonal by default.
        state_include_action: Must be False. `RL2Env` supplies the previous action.
        cell: Any Keras RNN cell, to use in place of the GRU.
    """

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
        output_nonlinearity: Any = None,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        learn_std: bool = True,
        std_share_network: bool = False,
        init_std: float = 0.6,
        min_std: float | None = 1e-6,
        max_std: float | None = None,
        state_include_action: bool = False,
        trunk: keras.Layer | None = None,
        cell: keras.Layer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Box, _OTHERWISE)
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
        self.head = GaussianHead(
            space,
            hidden,
            output_nonlinearity=self._activation('output_nonlinearity', output_nonlinearity),
            output_w_init=output_w_init,
            output_b_init=output_b_init,
            learn_std=learn_std,
            std_share_network=std_share_network,
            init_std=init_std,
            min_std=min_std,
            max_std=max_std,
        )

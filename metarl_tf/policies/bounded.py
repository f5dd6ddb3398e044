"""The policies of off-policy algorithms."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from metarl_tf.core import spaces
from metarl_tf.networks.body import build_body
from metarl_tf.networks.heads import DeterministicHead, SquashedHead, UniformHead
from metarl_tf.networks.mlp import MLP, small
from metarl_tf.policies.policy import Policy

MAX_SQUASHED_STD = math.exp(2)

_OTHERWISE = 'For any others, use PPO or RL2PPO, with MLPPolicy or RecurrentPolicy.'


@keras.saving.register_keras_serializable('metarl_tf')
class ContinuousMLPPolicy(Policy):
    """A deterministic policy, for TD3. Its arguments are among those of `MLPPolicy`.

    An output in [-1, 1], as that of the default tanh is, spans the action space.
    """

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_sizes: Sequence[int] = (256, 256),
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_nonlinearity: Any = 'tanh',
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        trunk: keras.Layer | str | None = 'pictures',
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Box, _OTHERWISE)
        output = self._activation('output_nonlinearity', output_nonlinearity)
        if output != 'linear':
            check_bounded(self, space, ', or pass output_nonlinearity=None')
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        self._build_feedforward(trunk, hidden_sizes, layers)
        layer = MLP(
            self.body.output_size, [space.flat_dim], output, output_w_init or small(), output_b_init
        )
        self.head = DeterministicHead(space, layer)


@keras.saving.register_keras_serializable('metarl_tf')
class TanhGaussianMLPPolicy(Policy):
    """The tanh of a Gaussian, stretched over the action space, for SAC and PEARL.

    Its arguments are those of `MLPPolicy`. The mean and the deviation are those from before
    the tanh, and both depend on the observation.
    """

    def __init__(
        self,
        env_spec: Any,
        *,
        hidden_sizes: Sequence[int] = (256, 256),
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_nonlinearity: Any = None,
        output_w_init: Any = None,
        output_b_init: Any = 'zeros',
        init_std: float = 1.0,
        min_std: float | None = math.exp(-20),
        max_std: float | None = MAX_SQUASHED_STD,
        trunk: keras.Layer | str | None = 'pictures',
        latent_dim: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Box, _OTHERWISE)
        check_bounded(self, space)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        hidden = self._build_feedforward(trunk, hidden_sizes, layers, latent_dim)
        self.head = SquashedHead(
            space,
            hidden,
            output_nonlinearity=self._activation('output_nonlinearity', output_nonlinearity),
            output_w_init=output_w_init,
            output_b_init=output_b_init,
            learn_std=True,
            std_share_network=True,
            init_std=init_std,
            min_std=min_std,
            max_std=max_std,
        )


@keras.saving.register_keras_serializable('metarl_tf')
class UniformRandomPolicy(Policy):
    """Draws actions uniformly from a float Box; from a standard normal where it has no bounds.

    With no noise, as in a test episode, it takes the middle of the Box.
    """

    def __init__(self, env_spec: Any, *, name: str | None = None) -> None:
        super().__init__(env_spec, name)
        space = self._action_space(spaces.Box, 'A new CategoricalMLPPolicy is close to uniform.')
        self.body = build_body(self.env_spec, None, (), {})
        self.head = UniformHead(space)


def check_bounded(policy: Policy, space: spaces.Box, alternative: str = '') -> None:
    """Refuse a Box that a policy cannot stretch its output over."""
    if not spaces.is_finite(space).all():
        raise ValueError(
            f'{type(policy).__name__} stretches its output over the action space, but {space} has '
            f"no finite bounds. Give the env's action_space real ones{alternative}."
        )

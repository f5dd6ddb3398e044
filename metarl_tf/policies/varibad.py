"""VariBAD's policy, which acts on all of its belief about the task, and not on a draw from it.

Axes: N sequences, T time, O flat observation, Z latent.
"""

from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.heads import Parameters
from metarl_tf.actors.latent import VariBADActor, mean_and_log_std
from metarl_tf.core import checks, pictures, spaces
from metarl_tf.core.specs import EnvSpec
from metarl_tf.memories.choosing import build_memory, describe_memory, read_memory
from metarl_tf.networks.body import build_body
from metarl_tf.networks.mlp import MLP
from metarl_tf.ops import densities
from metarl_tf.policies.conditioned import augment, check_latent_dim
from metarl_tf.policies.policy import Policy
from metarl_tf.policies.stochastic import MLPPolicy


@keras.saving.register_keras_serializable('metarl_tf')
class VariBADPolicy(Policy):
    """A memory that holds a Gaussian belief, and an `MLPPolicy` that acts on it.

    RL2's inputs -> encoder -> memory -> belief; [observation, mean, deviation] -> `inner`

    Args:
        env_spec: An `EnvSpec` or an env, wrapped in `RL2Env`.
        latent_dim: Z.
        memory: As for `RecurrentPolicy`.
        encoder_sizes: The widths of the layers before the memory.
        use_changes: As for `RecurrentPolicy`. By default true, unless there are pictures.
        hidden_sizes: The widths of `inner`'s hidden layers.
        readout: With 'product', products of the belief and the observation join the last of those.
        init_std: Its deviation at the start, for continuous actions.
        name: The Keras model's name.

    Attributes:
        bare_spec: The spaces without RL2's inputs.
    """

    saved = ('body', 'belief_layer', 'inner', 'statistics')
    head = property(lambda self: self.inner.head)

    def __init__(
        self,
        env_spec: Any,
        *,
        latent_dim: int = 8,
        memory: Any = None,
        encoder_sizes: Sequence[int] = (64,),
        use_changes: bool | None = None,
        hidden_sizes: Sequence[int] = (64, 64),
        readout: Literal['product'] | None = None,
        init_std: float = 0.6,
        name: str | None = None,
    ) -> None:
        super().__init__(env_spec, name)
        spec = self.env_spec
        memory = read_memory('gru' if memory is None else memory)
        self.latent_dim = check_latent_dim(latent_dim)
        if readout is not None:
            checks.choice('readout', readout, ['product'])
        self.bare_spec = _without_rl2_inputs(spec)
        if use_changes is None:
            use_changes = not pictures.pictures_in(spec.observation_space)
        self.record(memory=describe_memory(memory), use_changes=use_changes)
        self.body = build_body(
            spec,
            'pictures',
            self._sizes('encoder_sizes', encoder_sizes),
            {'activation': 'relu'},
            lambda size: build_memory(memory, size),
            apart=True,
            use_changes=use_changes,
        )
        self.belief_layer = MLP(self.body.output_size, [2 * latent_dim])
        self.inner = MLPPolicy(
            augment(self.bare_spec, 2 * latent_dim),
            hidden_sizes=self._sizes('hidden_sizes', hidden_sizes),
            init_std=init_std,
            latent_dim=2 * latent_dim if readout else 0,
        )

    @property
    def state_size(self) -> int:
        """H, which is 2Z plus the width of the memory's state."""
        return 2 * self.latent_dim + self.body.state_size

    def bare(self, observations: Any) -> Any:
        """Return [..., O] observations without RL2's inputs."""
        return observations[..., : self.bare_spec.observation_space.flat_dim]

    def beliefs(self, observations: tf.Tensor) -> densities.Gaussian:
        """Return the [N, T, Z] beliefs at each step of [N, T, O] trials."""
        outputs = self.belief_layer(self.body(observations)[0])
        return densities.Gaussian(*mean_and_log_std(outputs, keras.ops))

    def call(self, observations: tf.Tensor, state: Any = None) -> tuple[Parameters, tf.Tensor]:
        """Return the distribution's parameters and the last state, as `Policy.call` does."""
        state = None if state is None else state[:, 2 * self.latent_dim :]
        features, memory = self.body(observations, state)
        outputs = self.belief_layer(features)
        mean, log_std = mean_and_log_std(outputs, keras.ops)
        inputs = tf.concat([self.bare(observations), mean, tf.exp(log_std)], -1)
        last = outputs if len(outputs.shape) == 2 else outputs[:, -1]
        return self.inner(inputs)[0], tf.concat([last, memory], 1)

    def actor(self) -> VariBADActor:
        """Return the acting half, with a copy of the present built-in weights."""
        return VariBADActor(
            inner=self.inner.actor(),
            encoder=self.body.to_numpy(),
            belief_layer=self.belief_layer.to_numpy(),
            n_observed=self.bare_spec.observation_space.flat_dim,
            latent_dim=self.latent_dim,
            state_size=self.state_size,
            noise_size=self.noise_size,
        )


def _without_rl2_inputs(spec: EnvSpec) -> EnvSpec:
    space = spec.observation_space
    width = space.flat_dim - spec.action_space.flat_dim - 2
    if width < 1:
        raise ValueError(f'VariBADPolicy needs an env that is wrapped in RL2Env, but got {spec}.')
    own = space[0] if pictures.pictures_in(space) else spaces.Box(-np.inf, np.inf, (width,))
    return EnvSpec(own, spec.action_space, spec.max_episode_length)

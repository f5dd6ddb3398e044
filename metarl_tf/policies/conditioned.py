"""What the policies that act on an observation and a latent share."""

from typing import Any

import tensorflow as tf

from metarl_tf.actors.heads import Parameters
from metarl_tf.core import checks, pictures
from metarl_tf.core.specs import EnvSpec, as_env_spec
from metarl_tf.networks.mlp import MAX_WIDTH
from metarl_tf.policies.bounded import TanhGaussianMLPPolicy
from metarl_tf.policies.policy import Policy


class ConditionedPolicy(Policy):
    """An inner policy on [observation, latent]. The state starts with the latent.

    Its noise is standard normal: first the action's noise, and then the latent's.
    """

    def __init__(self, env_spec: Any, inner: Policy, latent_dim: int, name: str | None) -> None:
        super().__init__(env_spec, name)
        check_fits('The inner policy', inner.env_spec, self.env_spec, latent_dim)
        self.inner = inner
        self.latent_dim = latent_dim

    @property
    def head(self) -> Any:
        """The inner policy's head."""
        return self.inner.head

    @property
    def noise_size(self) -> int:
        """The width of one step's noise."""
        return self.inner.noise_size + self.latent_dim

    def call(self, observations: tf.Tensor, state: Any = None) -> tuple[Parameters, tf.Tensor]:
        """Return the distribution's parameters under the state's latent, and the same state."""
        if state is None:
            state = tf.zeros((tf.shape(observations)[0], self.state_size))
        latents = state[:, : self.latent_dim]
        return self.inner(tf.concat([observations, latents], -1))[0], state


def augment(env_spec: Any, latent_dim: int) -> EnvSpec:
    """Return the spec of a network that takes a flat observation with a latent after it."""
    spec = as_env_spec(env_spec)
    inputs = pictures.appended(spec.observation_space, check_latent_dim(latent_dim))
    return EnvSpec(inputs, spec.action_space, spec.max_episode_length)


def check_latent_dim(latent_dim: Any, name: str = 'latent_dim') -> int:
    """Return the width of a latent, if it can be one."""
    return checks.count(name, latent_dim, maximum=MAX_WIDTH // 2)


def check_fits(name: str, given: EnvSpec, env_spec: EnvSpec, latent_dim: int) -> None:
    """Refuse a network that was not built for an env's observations with a latent after them."""
    width = given.observation_space.flat_dim
    observed = env_spec.observation_space.flat_dim
    if width != observed + latent_dim:
        raise ValueError(
            f'{name} must take {observed + latent_dim} inputs ({observed} observed and '
            f'{latent_dim} latent), but takes {width}. Build it on the spec from augment_env_spec.'
        )
    if given.action_space != env_spec.action_space:
        raise ValueError(
            f'{name} must have the actions {env_spec.action_space}, but has {given.action_space}. '
            'Build it on the spec from augment_env_spec.'
        )


def check_inner(name: str, policy: Any) -> TanhGaussianMLPPolicy:
    """Return `policy` if it can be an inner policy."""
    if not isinstance(policy, TanhGaussianMLPPolicy):
        raise TypeError(f'{name} must be a TanhGaussianMLPPolicy, but got {policy!r}.')
    return policy

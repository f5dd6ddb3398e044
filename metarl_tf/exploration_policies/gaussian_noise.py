"""Gaussian noise on a policy's actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.actors.network import NoisyActor
from metarl_tf.core import checks, spaces
from metarl_tf.core.contracts import Actor, actor_of
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import as_env_spec
from metarl_tf.saving import Saveable


class AddGaussianNoise(Saveable):
    """Adds noise to a policy's actions, and clips them to their bounds.

    Deviations are fractions of half the width of the action space, or in the env's units where it
    has no bounds. Under a sampler the policy's own noise, if any, is left out, and the deviation
    changes between rollouts only.

    Args:
        env_spec: An `EnvSpec` or an env, with a float Box of actions.
        policy: The policy.
        total_timesteps: The env steps over which the deviation falls linearly.
        max_sigma: The deviation at the start.
        min_sigma: The deviation once it has fallen.
        decay_ratio: Let it fall over this share of `total_timesteps` instead.

    Attributes:
        total_env_steps: The clock: the steps that `update` was told of, and the actions that were
            taken by hand since.
    """

    saved = ('total_env_steps', 'confirmed_steps')

    def __init__(
        self,
        env_spec: Any,
        policy: Any,
        total_timesteps: int = 1_000_000,
        max_sigma: float = 1.0,
        min_sigma: float = 0.1,
        decay_ratio: float = 1.0,
    ) -> None:
        self.env_spec = as_env_spec(env_spec)
        self.policy = policy
        self.record(env_spec=self.env_spec)
        space = self.env_spec.action_space
        if not spaces.is_float_box(space):
            raise ValueError(f'AddGaussianNoise needs a float Box of actions, but got {space}.')
        if not hasattr(policy, 'get_action'):
            raise TypeError(f'policy must be a policy, but got {policy!r}.')
        self.max_sigma = checks.number('max_sigma', max_sigma, low=0)
        self.min_sigma = checks.number('min_sigma', min_sigma, low=0)
        if min_sigma > max_sigma:
            raise ValueError(f'min_sigma is {min_sigma}, which is above max_sigma, {max_sigma}.')
        steps = checks.count('total_timesteps', total_timesteps)
        self._period = steps * checks.positive('decay_ratio', decay_ratio)
        self._scale = spaces.center_and_scale(space)[1].reshape(space.shape)
        self.total_env_steps = self.confirmed_steps = 0

    @property
    def sigma(self) -> float:
        """The present deviation."""
        left = max(1 - self.total_env_steps / self._period, 0)
        return self.min_sigma + left * (self.max_sigma - self.min_sigma)

    @property
    def statistics(self) -> Statistics:
        """The policy's statistics."""
        return self.policy.statistics

    def actor(self) -> Actor:
        """Return the acting half, with the present weights and deviation."""
        inner = actor_of(self.policy)
        space = self.env_spec.action_space
        return NoisyActor(inner, space, self._deviation(), inner.state_size, space.flat_dim)

    def update(self, episode_batch: Any) -> None:
        """Set the clock by a batch: all of the steps that were taken since the last call."""
        self.confirmed_steps += int(np.sum(episode_batch.lengths))
        self.total_env_steps = self.confirmed_steps

    def reset(self, do_resets: Sequence[bool] | None = None) -> None:
        """Reset the policy."""
        self.policy.reset(do_resets)

    def get_action(self, observation: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Return one noisy action and the policy's info, and move the clock on."""
        action, info = self.policy.get_action(observation)
        return self._disturb(np.asarray(action)[None])[0], info

    def get_actions(self, observations: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Do as `get_action` does, for each of B envs."""
        actions, info = self.policy.get_actions(observations)
        return self._disturb(np.asarray(actions)), info

    def get_param_values(self) -> dict[str, Any]:
        """Return a copy of the policy's parameters and of the clock."""
        clock = {name: getattr(self, name) for name in self.saved}
        return {'policy': self.policy.get_param_values(), **clock}

    def set_param_values(self, values: dict[str, Any]) -> None:
        """Invert `get_param_values`."""
        self.policy.set_param_values(values['policy'])
        self.total_env_steps, self.confirmed_steps = (values[name] for name in self.saved)

    def _deviation(self) -> np.ndarray:
        return np.float32(self.sigma) * self._scale

    def _disturb(self, actions: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(seeding.next_seed('actions'))
        noise = self._deviation() * rng.standard_normal(actions.shape, np.float32)
        self.total_env_steps += len(actions)
        return spaces.clip(self.env_spec.action_space, actions + noise)

"""Actions in [-1, 1], and observations and rewards of about unit size."""

import math
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.moments import Moments, Statistics
from metarl_tf.core.specs import EnvSpec
from metarl_tf.envs.transform import Transform, TransformedEnv, transforms_of
from metarl_tf.envs.wrapper import spec_of

CLIP = 10.0
"""Normalised observations are clipped to this many standard deviations."""


class Normalize(Transform):
    """The transform of `normalize`, which describes the arguments.

    Attributes:
        raw_observation: The last observation that came from beneath.
        raw_reward: The last reward that came from beneath.
    """

    saved = ('statistics', 'frozen')

    def __init__(
        self,
        inner: EnvSpec,
        *,
        scale_reward: float,
        normalize_obs: bool,
        normalize_reward: bool,
        expected_action_scale: float,
    ) -> None:
        super().__init__(inner)
        self.scale_reward, self.action_scale = scale_reward, expected_action_scale
        self.normalize_obs, self.normalize_reward = normalize_obs, normalize_reward
        self.statistics, self.frozen = Statistics(), False
        self.raw_observation: Any = None
        self.raw_reward = 0.0

        observations, actions = inner.observation_space, inner.action_space
        if normalize_obs:
            is_box = isinstance(observations, spaces.Box)
            shape = observations.shape if is_box else (observations.flat_dim,)
            observations = spaces.Box(-CLIP, CLIP, shape)
        self._scales_actions = spaces.is_float_box(actions)
        if self._scales_actions:
            finite = spaces.is_finite(actions)
            self._low, self._high = actions.low.ravel(), actions.high.ravel()
            self._center, scale = spaces.center_and_scale(actions)
            self._scale = np.where(finite.ravel(), scale / self.action_scale, np.float32(1))
            low = np.where(finite, -self.action_scale, actions.low).astype(np.float32)
            high = np.where(finite, self.action_scale, actions.high).astype(np.float32)
            actions = spaces.Box(low, high)
        self.outer = EnvSpec(observations, actions, inner.max_episode_length)

    def observation(self, observation: Any) -> Any:
        """Return the observation standardised, if that was asked for."""
        if not self.normalize_obs:
            return observation
        self.raw_observation = observation
        flat = self.inner.observation_space.flatten(observation)
        if not self.frozen:
            self.statistics['observation'].update(flat[None])
        # Clipping must not hide an infinite value from the sampler's check.
        encoded = self.encode(flat, []) if math.isfinite(flat.dot(flat)) else flat
        return encoded.astype(np.float32).reshape(self.outer.observation_space.shape)

    def action(self, action: Any) -> Any:
        """Return the action in the env's own units, clipped to its bounds."""
        if not self._scales_actions:
            return action
        return self.decode(np.asarray(action).ravel()).reshape(self.inner.action_space.shape)

    def outcome(self, reward: float, done: bool) -> float:
        """Return the scaled reward."""
        self.raw_reward = reward
        if self.normalize_reward and not self.frozen:
            self.statistics['reward'].update(np.array([reward]))
        return reward * self.reward_scale

    def share(self, statistics: Statistics) -> None:
        """Use a policy's statistics from now on, and leave their updating to the sampler."""
        self.statistics, self.frozen = statistics, True

    @property
    def reward_scale(self) -> float:
        """`scale_reward`, over the root mean square of the rewards if they are normalised."""
        if not self.normalize_reward:
            return self.scale_reward
        moments = self.statistics['reward']
        return self.scale_reward / (math.sqrt(moments.variance + moments.mean**2) or 1.0)

    def encode(self, flat: Any, previous: Any, xp: Any = np) -> Any:
        """Standardise a flat observation."""
        if not self.normalize_obs:
            return flat
        return standardize(flat, self.statistics['observation'], xp)

    def decode(self, flat: Any, xp: Any = np) -> Any:
        """Map a flat action to the env's own units."""
        if not self._scales_actions:
            return flat
        return xp.minimum(xp.maximum(flat * self._scale + self._center, self._low), self._high)


class NormalizedEnv(TransformedEnv):
    """Presents bounded actions as [-1, 1], and can scale observations and rewards.

    Stepped by hand, the wrapper updates its statistics as it goes. Under a sampler, every copy
    uses the policy's statistics, which change only between training rollouts. Logged returns are
    in raw rewards. What a `normalize` further in already does is not done again.

    Args:
        env: The env to wrap.
        scale_reward: A factor for the rewards.
        normalize_obs: Standardise each entry of the observation, and clip it to [-10, 10].
            Observations that are not a Box are flattened.
        normalize_reward: Divide rewards by their root mean square.
        expected_action_scale: Present actions as [-this, this].
    """

    def __init__(
        self,
        env: gymnasium.Env,
        scale_reward: float = 1.0,
        normalize_obs: bool = False,
        normalize_reward: bool = False,
        expected_action_scale: float = 1.0,
    ) -> None:
        spec = spec_of(env)
        for inner in (t for t in transforms_of(env) if isinstance(t, Normalize)):
            normalize_obs = normalize_obs and not inner.normalize_obs
            normalize_reward = normalize_reward and not inner.normalize_reward
            if inner.scale_reward != 1:
                if scale_reward not in (1, inner.scale_reward):
                    raise ValueError(
                        f'scale_reward is {scale_reward}, but this env is already normalised with '
                        f'scale_reward={inner.scale_reward}. Give it once.'
                    )
                scale_reward = 1.0
        transform = Normalize(
            spec,
            scale_reward=checks.number('scale_reward', scale_reward),
            normalize_obs=bool(normalize_obs),
            normalize_reward=bool(normalize_reward),
            expected_action_scale=checks.positive('expected_action_scale', expected_action_scale),
        )
        super().__init__(env, transform)


normalize = NormalizedEnv


def standardize(flat: Any, moments: Moments, xp: Any = np) -> Any:
    """Return flat observations in standard deviations from their mean, clipped."""
    return xp.minimum(xp.maximum((flat - moments.mean) * moments.inverse_std, -CLIP), CLIP)


def observation_normalizer(transforms: Iterable[Transform]) -> Normalize | None:
    """Return the transform that holds raw observations: the innermost that changes them, if any."""
    found = [t for t in transforms if isinstance(t, Normalize) and t.normalize_obs]
    return found[-1] if found else None


def reward_normalizer(transforms: Iterable[Transform]) -> Normalize | None:
    """Return the transform that holds raw rewards: the innermost that changes them, if any."""
    normalizers = (t for t in transforms if isinstance(t, Normalize))
    found = [t for t in normalizers if t.normalize_reward or t.scale_reward != 1]
    return found[-1] if found else None

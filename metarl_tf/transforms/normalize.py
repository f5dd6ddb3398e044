"""Actions in [-1, 1], and observations and rewards of about unit size."""

import math
from typing import Any

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.moments import Moments, Statistics
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.transforms.transform import Transform

CLIP = 10.0
"""Normalised observations are clipped to this many standard deviations."""


class Normalize(Transform):
    """The transform of `normalize`, which describes the arguments.

    Attributes:
        raw_observations: The last that `watch` was shown.
        raw_rewards: The same for rewards.
    """

    saved = ('statistics', 'frozen')
    raw_observations: Tree
    raw_rewards: np.ndarray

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

        observations, actions = inner.observation_space, inner.action_space
        if normalize_obs:
            is_box = isinstance(observations, spaces.Box)
            shape = observations.shape if is_box else (observations.flat_dim,)
            observations = spaces.Box(-CLIP, CLIP, shape)
        self._scales_actions = spaces.is_float_box(actions)
        if self._scales_actions:
            finite = spaces.is_finite(actions)
            self._center, scale = (
                x.reshape(finite.shape) for x in spaces.center_and_scale(actions)
            )
            self._scale = np.where(finite, scale / self.action_scale, np.float32(1))
            low = np.where(finite, -self.action_scale, actions.low).astype(np.float32)
            high = np.where(finite, self.action_scale, actions.high).astype(np.float32)
            actions = spaces.Box(low, high)
        self.outer = EnvSpec(observations, actions, inner.max_episode_length)

    @property
    def changes_rewards(self) -> bool:
        """Whether `rewards` does anything."""
        return self.normalize_reward or self.scale_reward != 1

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> Tree:
        """Return the observations standardised, if that was asked for."""
        if not self.normalize_obs:
            return observations
        flat = spaces.flat_rows(self.inner.observation_space, observations, xp)
        standard = xp.array(self.standardize(flat, xp), 'float32')
        return xp.reshape(standard, (-1, *self.outer.observation_space.shape))

    def standardize(self, flat: Any, xp: Any = np) -> Any:
        """Return flat observations in standard deviations from the mean so far."""
        return standardize(flat, self.statistics['observation'], xp)

    def actions(self, actions: Any, xp: Any = np) -> Any:
        """Return the actions in the env's own units, clipped to its bounds."""
        if not self._scales_actions:
            return actions
        space = self.inner.action_space
        return xp.minimum(xp.maximum(actions * self._scale + self._center, space.low), space.high)

    def rewards(self, rewards: Any) -> Any:
        """Return the rewards times `scale_reward`, over their root mean square if normalised."""
        if not self.normalize_reward:
            return rewards * self.scale_reward if self.changes_rewards else rewards
        moments = self.statistics['reward']
        return rewards * (self.scale_reward / (math.sqrt(moments.variance + moments.mean**2) or 1))

    def watch(self, observations: Tree = None, rewards: np.ndarray | None = None) -> None:
        """Keep the raw values and, unless the statistics are a policy's, learn from them."""
        if rewards is not None:
            self.raw_rewards = rewards
            if self.normalize_reward and not self.frozen:
                self.statistics['reward'].update(rewards)
        if observations is not None and self.normalize_obs:
            self.raw_observations = observations
            if not self.frozen:
                flat = spaces.flat_rows(self.inner.observation_space, observations)
                self.statistics['observation'].update(flat)

    def share(self, statistics: Statistics) -> None:
        """Use a policy's statistics from now on, and leave their updating to the sampler."""
        self.statistics, self.frozen = statistics, True


def standardize(flat: Any, moments: Moments, xp: Any = np) -> Any:
    """Return flat observations in standard deviations from their mean, clipped."""
    return xp.minimum(xp.maximum((flat - moments.mean) * moments.inverse_std, -CLIP), CLIP)

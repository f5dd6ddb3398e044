"""Actions in [-1, 1], and observations and rewards of about unit size."""

import itertools
import math
from typing import Any

import numpy as np

from metarl_tf.core import pictures, spaces
from metarl_tf.core.moments import Moments, Statistics
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.transforms.transform import Transform

CLIP = 10.0
"""Normalised observations are clipped to this many standard deviations."""


class Normalize(Transform):
    """The transform of `normalize`, which describes the arguments.

    Attributes:
        frozen: Whether `watch` leaves the statistics alone.
        raw_observations: The last observations that `watch` was shown.
        raw_rewards: The last rewards that `watch` was shown.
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
        self.scale_reward = scale_reward
        self.action_scale = expected_action_scale
        self.normalize_obs = normalize_obs
        self.normalize_reward = normalize_reward
        self.statistics = Statistics()
        self.frozen = False

        observations = inner.observation_space
        if normalize_obs:
            observations = self._standard_space(observations)
        actions = inner.action_space
        self._scales_actions = spaces.is_float_box(actions)
        if self._scales_actions:
            finite = spaces.is_finite(actions)
            center, scale = spaces.center_and_scale(actions)
            self._center = center.reshape(finite.shape)
            scale = scale.reshape(finite.shape) / self.action_scale
            self._scale = np.where(finite, scale, np.float32(1))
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
        shape = self.outer.observation_space.shape
        return standard if len(shape) == 1 else xp.reshape(standard, (-1, *shape))

    def measured(self, values: np.ndarray) -> np.ndarray:
        """Return [N, ...]: what the statistics are of, in N of the env's observations."""
        return self.inner.observation_space.flatten_n(values)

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
        """Return the rewards times `scale_reward`, over their root mean square if normalised.

        While the root mean square is zero, the result is zero too.
        """
        if not self.normalize_reward:
            return rewards * self.scale_reward if self.changes_rewards else rewards
        moments = self.statistics['reward']
        size = math.sqrt(moments.variance + moments.mean**2)
        return rewards * (self.scale_reward / size if size else 0.0)

    def watch(self, observations: Tree = None, rewards: np.ndarray | None = None) -> None:
        """Keep the raw values and, unless the statistics are a policy's, learn from them."""
        if rewards is not None:
            self.raw_rewards = rewards
            if self.normalize_reward and not self.frozen:
                self.statistics['reward'].update(rewards)
        if observations is not None and self.normalize_obs:
            self.raw_observations = observations
            if not self.frozen:
                values = spaces.values_of(self.inner.observation_space, observations)
                self.statistics['observation'].update(self.measured(values))

    def share(self, statistics: Statistics) -> None:
        """Use a policy's statistics from now on, and leave their updating to the sampler."""
        self.statistics = statistics
        self.frozen = True

    def _standard_space(self, space: spaces.Space) -> spaces.Space:
        return spaces.Box(
            -CLIP, CLIP, space.shape if isinstance(space, spaces.Box) else (space.flat_dim,)
        )


class NormalizeVectors(Normalize):
    """`Normalize` for a Dict or a Tuple that holds pictures, which it leaves as they are."""

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> Tree:
        """Return the same structure, with each part but the pictures flat and standardised."""
        space = self.inner.observation_space
        if xp is not np:
            return self.standardize(spaces.flat_rows(space, observations, xp), xp)
        leaves = self._leaves
        parts = list(spaces.leaf_rows(space, observations))
        vectors = [i for i, leaf in enumerate(leaves) if not pictures.is_picture(leaf)]
        flat = [spaces.flat_rows(leaves[i], parts[i]) for i in vectors]
        for i, standard in zip(vectors, self._standard(flat, np), strict=True):
            parts[i] = standard
        return spaces.from_leaves(space, iter(parts))

    def measured(self, values: np.ndarray) -> np.ndarray:
        """Return [N, ...]: all but the pixels of N of the env's observations, flat."""
        space = self.inner.observation_space
        by_leaf = zip(*(spaces.leaf_rows(space, value) for value in values), strict=True)
        pairs = zip(self._leaves, by_leaf, strict=True)
        parts = [leaf.flatten_n(x) for leaf, x in pairs if not pictures.is_picture(leaf)]
        return np.concatenate(parts, 1)

    def standardize(self, flat: Any, xp: Any = np) -> Any:
        """Return flat observations with all but their pixels standardised."""
        found = pictures.pictures_in(self.inner.observation_space)
        runs = pictures.between(found, flat.shape[1])
        standard = self._standard([flat[:, run] for run in runs], xp)
        parts = {run.start: x for run, x in zip(runs, standard, strict=True)}
        parts |= {each.start: flat[:, each.columns] for each in found}
        return xp.concatenate([parts[start] for start in sorted(parts)], 1)

    @property
    def _leaves(self) -> list[spaces.Space]:
        return list(spaces.leaves(self.inner.observation_space).values())

    def _standard(self, parts: list[Any], xp: Any) -> list[Any]:
        """Standardise flat parts, which share one set of statistics, and split them again."""
        joined = standardize(xp.concatenate(parts, 1), self.statistics['observation'], xp)
        ends = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
        return [xp.array(joined, 'float32')[:, a:b] for a, b in itertools.pairwise(ends)]

    def _standard_space(self, space: spaces.Space) -> spaces.Space:
        if isinstance(space, spaces.Dict):
            return spaces.Dict({k: self._standard_space(x) for k, x in space.spaces.items()})
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(map(self._standard_space, space.spaces))
        return space if pictures.is_picture(space) else spaces.Box(-CLIP, CLIP, (space.flat_dim,))


def standardize(flat: Any, moments: Moments, xp: Any = np) -> Any:
    """Return flat observations in standard deviations from their mean, clipped."""
    return xp.minimum(xp.maximum((flat - moments.mean) * moments.inverse_std, -CLIP), CLIP)

"""RL2's inputs: the observation, with the previous action, reward and end flag after it."""

from typing import Any

import numpy as np

from metarl_tf.core import pictures, spaces
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.transforms.transform import Transform


class RL2Inputs(Transform):
    """The transform of `RL2Env`. Its state is [flat action, reward or else 0, end flag]."""

    def __init__(self, inner: EnvSpec, observe_reward: bool = True) -> None:
        super().__init__(inner)
        self.observe_reward = observe_reward
        observations, actions = inner.observation_space, inner.action_space
        self._dtype = spaces.flat_dtype(observations)
        self._width = actions.flat_dim + 2
        outer = pictures.appended(observations, self._width, self._dtype)
        self.outer = EnvSpec(outer, actions, inner.max_episode_length)

    def initial_state(self, n: int) -> np.ndarray:
        """Return zeros: there was no previous step."""
        return np.zeros((n, self._width), self._dtype)

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> Any:
        """Return [flat observation, state], or with pictures the tuple of the two."""
        inner, outer = self.inner.observation_space, self.outer.observation_space
        return pictures.append(inner, outer, observations, state, xp)

    def remember(self, state: Tree, actions: Any, rewards: Any, dones: Any, xp: Any = np) -> Any:
        """Return the step, with its action flat, and one-hot where that is discrete."""
        flat = spaces.flat_rows(self.inner.action_space, actions, xp)
        shown = rewards if self.observe_reward else xp.zeros_like(rewards)
        return spaces.side_by_side([flat, shown[:, None], dones[:, None]], self._dtype, xp)

    def end_episode(self, state: Tree) -> np.ndarray:
        """Return the state with its end flag raised."""
        return np.where(np.arange(self._width) == self._width - 1, self._dtype(1), state)

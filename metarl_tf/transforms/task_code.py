"""A one-hot code after the observation, which shows a policy which of several tasks it is on."""

import dataclasses
from typing import Any

import numpy as np

from metarl_tf.core import checks, pictures, spaces
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.transforms.transform import Transform


class AddOnehot(Transform):
    """The transform of `TaskOnehotWrapper`. Its state is the code."""

    saved = ('code',)

    def __init__(self, inner: EnvSpec, n_tasks: int) -> None:
        super().__init__(inner)
        self.n_tasks = n_tasks
        low, high = _flat_bounds(inner.observation_space)
        self.code = np.zeros(n_tasks, low.dtype)
        low, high = np.concatenate([low, self.code]), np.concatenate([high, self.code + 1])
        self.outer = _observing(inner, low, high)
        if pictures.pictures_in(inner.observation_space):
            pair = pictures.appended(inner.observation_space, n_tasks)
            self.outer = dataclasses.replace(inner, observation_space=pair)

    def select(self, task: int) -> None:
        """Start rows on this task from now on. Until then their code is all zeros."""
        task = checks.count('The task', task, 0, self.n_tasks - 1)
        self.code = (np.arange(self.n_tasks) == task).astype(self.code.dtype)

    def initial_state(self, n: int) -> np.ndarray:
        """Return the selected task's code, n times."""
        return self.code[None].repeat(n, axis=0)

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> Any:
        """Return [flat observation, code], or with pictures the tuple of the two."""
        inner, outer = self.inner.observation_space, self.outer.observation_space
        return pictures.append(inner, outer, observations, state, xp)


class DropOnehot(Transform):
    """Removes a code from the end of each observation, for `MultiEnvWrapper`'s 'del-onehot'."""

    def __init__(self, inner: EnvSpec, n_tasks: int) -> None:
        super().__init__(inner)
        self.n_tasks = n_tasks
        space = inner.observation_space
        if not (
            isinstance(space, spaces.Box) and len(space.shape) == 1 and space.flat_dim > n_tasks
        ):
            raise ValueError(
                f"'del-onehot' needs vectors that end with a code of {n_tasks} numbers, but the "
                f'observations are {space}.'
            )
        self.outer = _observing(inner, space.low[:-n_tasks], space.high[:-n_tasks])

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> Any:
        """Return the observations without their codes."""
        return observations[:, : -self.n_tasks]


def _flat_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    dtype = spaces.flat_dtype(space)
    if isinstance(space, spaces.Box):
        return space.low.ravel().astype(dtype), space.high.ravel().astype(dtype)
    high = np.full(space.flat_dim, np.inf, dtype)
    return -high, high


def _observing(spec: EnvSpec, low: np.ndarray, high: np.ndarray) -> EnvSpec:
    space = spaces.Box(low, high, dtype=low.dtype.type)
    return EnvSpec(space, spec.action_space, spec.max_episode_length)

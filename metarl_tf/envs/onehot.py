"""Showing a policy which of several tasks it is on, by a one-hot code after the observation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import EnvSpec
from metarl_tf.envs.transform import Transform, TransformedEnv
from metarl_tf.envs.wrapper import Step, spec_of


class AddOnehot(Transform):
    """The transform of `TaskOnehotWrapper`. Its code is all zeros until a task is selected."""

    saved = ('code',)

    def __init__(self, inner: EnvSpec, n_tasks: int) -> None:
        super().__init__(inner)
        self.n_tasks = n_tasks
        low, high = _flat_bounds(inner.observation_space)
        self.code = np.zeros(n_tasks, low.dtype)
        low, high = np.concatenate([low, self.code]), np.concatenate([high, self.code + 1])
        self.outer = _observing(inner, low, high)

    def select(self, task: int) -> None:
        """Show this task from now on."""
        task = checks.count('The task', task, 0, self.n_tasks - 1)
        self.code = (np.arange(self.n_tasks) == task).astype(self.code.dtype)

    def observation(self, observation: Any) -> np.ndarray:
        """Return [flat observation, code]."""
        flat = self.inner.observation_space.flatten(observation)
        return self.encode(flat, []).astype(self.code.dtype, copy=False)

    def encode(self, flat: Any, previous: Any, xp: Any = np) -> Any:
        """Append the code to a flat observation."""
        return xp.concatenate([flat, self.code.astype(np.float32)])


class DropOnehot(Transform):
    """Removes a code from the end of each observation, for `MultiEnvWrapper`'s 'del-onehot'."""

    def __init__(self, inner: EnvSpec, n_tasks: int) -> None:
        super().__init__(inner)
        self.n_tasks, space = n_tasks, inner.observation_space
        if not (
            isinstance(space, spaces.Box) and len(space.shape) == 1 and space.flat_dim > n_tasks
        ):
            raise ValueError(
                f"'del-onehot' needs vectors that end with a code of {n_tasks} numbers, but the "
                f'observations are {space}.'
            )
        self.outer = _observing(inner, space.low[:-n_tasks], space.high[:-n_tasks])

    def observation(self, observation: Any) -> np.ndarray:
        """Return the observation without its code."""
        return self.encode(observation, [])

    def encode(self, flat: Any, previous: Any, xp: Any = np) -> Any:
        """Cut the code off a flat observation."""
        return flat[: -self.n_tasks]


class TaskOnehotWrapper(TransformedEnv):
    """Appends a task's one-hot code to the flat observation, and puts `task_id` in the info.

    Args:
        env: The env to wrap.
        task_index: Its number, from 0.
        n_total_tasks: The number of tasks.
    """

    transform: AddOnehot

    def __init__(self, env: gymnasium.Env, task_index: int, n_total_tasks: int) -> None:
        n_tasks = checks.count('n_total_tasks', n_total_tasks, maximum=checks.MAX_TASKS)
        super().__init__(env, AddOnehot(spec_of(env), n_tasks))
        self.select(checks.count('task_index', task_index, 0, n_tasks - 1))

    @classmethod
    def wrap_env_list(cls, envs: Sequence[gymnasium.Env]) -> list['TaskOnehotWrapper']:
        """Wrap each env, with its place in the list as its number."""
        return [cls(env, i, len(envs)) for i, env in enumerate(envs)]

    @classmethod
    def wrap_env_cons_list(
        cls, env_cons: Sequence[Callable[[], gymnasium.Env]]
    ) -> list[Callable[[], 'TaskOnehotWrapper']]:
        """Do the same for functions that build envs."""
        return [
            functools.partial(cls.build, constructor, i, len(env_cons))
            for i, constructor in enumerate(env_cons)
        ]

    @classmethod
    def build(
        cls, constructor: Callable[[], gymnasium.Env], task_index: int, n_total_tasks: int
    ) -> 'TaskOnehotWrapper':
        """Build an env, and wrap it."""
        return cls(constructor(), task_index, n_total_tasks)

    def select(self, task_index: int) -> None:
        """Show another number from now on."""
        self.transform.select(task_index)
        self.task_index = task_index

    def step(self, action: Any) -> Step:
        """Take a step."""
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, {**info, 'task_id': self.task_index}


def _flat_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    dtype = spaces.flat_dtype(space)
    if isinstance(space, spaces.Box):
        return space.low.ravel().astype(dtype), space.high.ravel().astype(dtype)
    high = np.full(space.flat_dim, np.inf, dtype)
    return -high, high


def _observing(spec: EnvSpec, low: np.ndarray, high: np.ndarray) -> EnvSpec:
    space = spaces.Box(low, high, dtype=low.dtype.type)
    return EnvSpec(space, spec.action_space, spec.max_episode_length)

"""Envs whose dynamics are written once, on arrays, for one copy and for a batch alike."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.contracts import BatchStep
from metarl_tf.core.infos import Infos
from metarl_tf.core.specs import smallest_limit
from metarl_tf.envs.wrapper import Step


class ArrayEnv(gymnasium.Env):
    """The base of the built-in families.

    A subclass writes `_start`, `_advance` and `_read_tasks`. A batch runs the first two on a twin
    of the env, whose parameters and variables have a leading axis of rows. So those methods must
    index from the last axis, and must replace arrays rather than edit them.

    Attributes:
        batch_parameters: The attributes that the dynamics read.
        batch_variables: The attributes that an episode changes.
    """

    batch_parameters: ClassVar[tuple[str, ...]]
    batch_variables: ClassVar[tuple[str, ...]]

    def batched(self, n: int) -> 'ArrayBatch':
        """Return n copies of the env, as an `EnvBatch`."""
        return ArrayBatch(self, n)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=None if seed is None else operator.index(seed))
        return self._start(seed, [self.np_random]), {}

    def step(self, action: Any) -> Step:
        """Take a step."""
        observation, reward, terminated, info = self._advance(
            np.asarray(action).reshape(self.action_space.shape or ())
        )
        info = {key: np.asarray(value).item() for key, value in info.items()}
        return observation, float(reward), bool(terminated), False, info

    def _set_task(self, task: Any) -> None:
        for name, (value,) in self._read_tasks([task]).items():
            setattr(self, name, value if value.ndim else value.item())

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        """Return the parameters that some tasks set, with a row for each."""
        raise NotImplementedError

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        """Set the variables to the start of an episode, and return the observations.

        Args:
            seeds: Each row's seed. A single env gives one number, or None.
            generators: One for each row. Each is built only if it is reached, which is slow.
        """
        raise NotImplementedError

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        """Return observations, rewards, whether the episodes terminate, and infos."""
        raise NotImplementedError


class TimedArrayEnv(ArrayEnv):
    """An `ArrayEnv` with a time limit, which it applies itself when it is stepped alone."""

    def __init__(self, max_episode_length: int | None) -> None:
        self.max_episode_length = smallest_limit(max_episode_length)
        self.elapsed_steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode."""
        self.elapsed_steps = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        """Take a step."""
        self.elapsed_steps += 1
        observation, reward, terminated, _, info = super().step(action)
        truncated = self.elapsed_steps >= (self.max_episode_length or math.inf) and not terminated
        return observation, reward, terminated, truncated, info


class ArrayBatch:
    """Implements `EnvBatch` for an `ArrayEnv`."""

    def __init__(self, env: ArrayEnv, n: int) -> None:
        # As bytes, which are quicker to compare than arrays.
        self._all_rows = np.arange(checks.count('n', n, maximum=checks.MAX_TASKS)).tobytes()
        self._single = env
        self._twin = _shallow(env)
        for name in (*env.batch_parameters, *env.batch_variables):
            setattr(self._twin, name, self._row(env, name).repeat(n, axis=0))

    def fits(self, env: gymnasium.Env) -> bool:
        """Return whether `load` can take an env."""
        return type(env) is type(self._single) and all(
            np.shape(getattr(env, name)) == getattr(self._twin, name).shape[1:]
            for name in self._single.batch_parameters
        )

    def load(self, rows: Any, env: Any) -> None:
        """Make some rows copies of another env of the same class, from their next reset."""
        for name in env.batch_parameters:
            getattr(self._twin, name)[rows] = getattr(env, name)

    def set_tasks(self, rows: np.ndarray, tasks: Sequence[Any]) -> None:
        """Switch each row to a task."""
        for name, values in self._single._read_tasks(tasks).items():
            getattr(self._twin, name)[rows] = values

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Start an episode in each row."""
        part = self._part(rows)
        observations = part._start(np.array(seeds), map(np.random.default_rng, seeds))
        self._keep(part, rows)
        return observations

    def step(self, rows: np.ndarray, actions: np.ndarray) -> BatchStep:
        """Take a step in each row."""
        part = self._part(rows)
        observations, rewards, terminated, infos = part._advance(np.asarray(actions))
        self._keep(part, rows)
        return observations, rewards, terminated, np.zeros(len(rewards), bool), infos

    def _row(self, env: ArrayEnv, name: str) -> np.ndarray:
        return np.array([getattr(env, name)], np.float64 if name in env.batch_parameters else None)

    def _part(self, rows: np.ndarray) -> ArrayEnv:
        """Return a twin that holds only some of the rows."""
        if np.asarray(rows).tobytes() == self._all_rows:
            return self._twin
        part = _shallow(self._twin)
        for name in (*part.batch_parameters, *part.batch_variables):
            setattr(part, name, getattr(part, name)[rows])
        return part

    def _keep(self, part: ArrayEnv, rows: np.ndarray) -> None:
        """Write back the variables of a twin that `_part` returned."""
        if part is not self._twin:
            for name in part.batch_variables:
                getattr(self._twin, name)[rows] = getattr(part, name)


def task_values(tasks: Sequence[Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return each task's `key` as a row. It must be finite and of the given shape."""
    for task in tasks:
        if not (type(task) is dict or isinstance(task, Mapping)) or key not in task:
            raise ValueError(f'The task must be a dict with the key {key!r}, but got {task!r}.')
    given = [task[key] for task in tasks]
    try:
        values = np.array(given, np.float64)
    except ValueError:  # They differ in shape.
        values = np.zeros(0)
    if values.shape != (len(tasks), *shape) or not np.isfinite(values).all():
        wrong = next(x for x in given if np.shape(x) != shape or not np.isfinite(x).all())
        raise ValueError(f'{key} must be finite and of shape {shape}, but got {wrong!r}.')
    return values


def chosen(actions: np.ndarray, n: int) -> np.ndarray:
    """Return Discrete actions as indices, and refuse any that is not from 0 to n - 1."""
    if not (actions[..., None] == np.arange(n)).any(axis=-1).all():
        raise ValueError(f'The action must be an integer from 0 to {n - 1}, but got {actions}.')
    return actions.astype(np.int64)


def _shallow(env: ArrayEnv) -> ArrayEnv:
    twin = object.__new__(type(env))
    vars(twin).update(vars(env))
    return twin

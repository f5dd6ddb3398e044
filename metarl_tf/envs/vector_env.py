"""A simulator that steps many copies at once, as an env that a sampler takes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from metarl_tf.core import spaces, trees
from metarl_tf.envs.batch.vector import SetTasks, VectorBatch
from metarl_tf.envs.wrapper import Step

_FIRST_ROW = np.zeros(1, np.int64)


def set_attributes(vector: Any, rows: list[int], tasks: Sequence[Any]) -> None:
    """Give some copies the attributes that their tasks name, by `get_attr` and `set_attr`."""
    if not all(isinstance(task, Mapping) for task in tasks):
        raise TypeError(
            f'A task must be a dict of attributes, but got {tasks[0]!r:.100}. For any other kind, '
            'give FromVectorEnv a set_tasks= function.'
        )
    for name in dict.fromkeys(name for task in tasks for name in task):
        values = list(vector.unwrapped.get_attr(name))
        for row, task in zip(rows, tasks, strict=True):
            values[row] = task.get(name, values[row])
        vector.unwrapped.set_attr(name, values)


class FromVectorEnv(gymnasium.Env):
    """An env whose batch is a Gymnasium `VectorEnv`. By itself it acts as a vector of one copy.

    The vector env must reset single copies, given a list of seeds and `options={'reset_mask': }`,
    as `SyncVectorEnv` and `AsyncVectorEnv` do.

    Args:
        make: Builds the vector env, given its number of copies.
        draw_task: Returns a task, given a NumPy generator. With it, this env is a task family.
        set_tasks: Given the vector env, a list of copies' numbers and a task for each, switches
            those copies. By default a task is a dict of the copies' attributes.
    """

    def __init__(
        self,
        make: Callable[[int], VectorEnv],
        draw_task: Callable[[np.random.Generator], Any] | None = None,
        set_tasks: SetTasks = set_attributes,
    ) -> None:
        if not callable(make):
            raise TypeError(
                'make must be a function from a number of copies to a VectorEnv, such as lambda n: '
                f"gymnasium.make_vec('Pendulum-v1', n), but got {make!r}."
            )
        self._make, self._draw_task, self._set_tasks = make, draw_task, set_tasks
        self._batches: list[VectorBatch] = []
        self.task: Any = None
        vector = self._single.vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        if spec := vector.spec:  # `make_vec` keeps a limit that it was given among the arguments.
            self.max_episode_length = spec.kwargs.get('max_episode_steps') or spec.max_episode_steps

    @property
    def sample_tasks(self) -> Callable[[int], list[Any]]:
        """Draws a number of tasks. Only a task family has this."""
        if (draw := self._draw_task) is None:
            raise AttributeError('FromVectorEnv has no sample_tasks without draw_task=.')
        return lambda n: [draw(self.np_random) for _ in range(n)]

    def set_task(self, task: Any) -> None:
        """Switch to a task."""
        self._single.set_tasks(_FIRST_ROW, [task])
        self.task = task

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**32, size=1) if seed is None else np.array([seed])
        return trees.take(self._single.reset(_FIRST_ROW, seeds), 0), {}

    def step(self, action: Any) -> Step:
        """Take a step."""
        actions = spaces.rows_of(spaces.to_akro(self.action_space), [action])
        observation, reward, *ends, info = trees.take(self._single.step(_FIRST_ROW, actions), 0)
        return observation, float(reward), bool(ends[0]), bool(ends[1]), info

    def batched(self, n: int) -> VectorBatch:
        """Return a batch of at least n copies. One that is free serves again, if it is no waste."""
        free = (x for x in self._batches if not x.is_lent and n <= x.vector.num_envs < 2 * n)
        batch = next(free, None)
        if batch is None:
            batch = self._new_batch(n)
            self._batches.append(batch)
        batch.is_lent = True
        if self.task is not None:
            batch.set_tasks(np.arange(n), [self.task] * n)
        return batch

    def close(self) -> None:
        """Close the vector envs."""
        for batch in filter(None, [*self._batches, vars(self).pop('_single', None)]):
            batch.vector.close()
        self._batches = []

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the vector envs, which a copy builds for itself."""
        return {k: x for k, x in vars(self).items() if k != '_single'} | {'_batches': []}

    @functools.cached_property
    def _single(self) -> VectorBatch:
        batch = self._new_batch(1)
        if self.task is not None:
            batch.set_tasks(_FIRST_ROW, [self.task])
        return batch

    def _new_batch(self, n: int) -> VectorBatch:
        vector = self._make(n)
        if not (isinstance(vector, VectorEnv) and vector.num_envs == n):
            raise TypeError(f'make({n}) must return a VectorEnv of {n} copies, but gave {vector}.')
        return VectorBatch(vector, self._set_tasks)

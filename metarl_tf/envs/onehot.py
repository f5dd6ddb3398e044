"""Showing a policy which of several tasks it is on, by a one-hot code after the observation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from metarl_tf.core import checks
from metarl_tf.envs.transformed import TransformedEnv
from metarl_tf.envs.wrapper import Step, spec_of
from metarl_tf.transforms import AddOnehot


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
        """Like `wrap_env_list`, for functions that build envs."""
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

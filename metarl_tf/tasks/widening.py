"""A curriculum: ranges that start narrow, and widen as the agent succeeds."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.files import RETURN
from metarl_tf.core.specs import layers
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import TaskSampler, check_task_sampler, draw_tasks, peek_task


class WideningTaskSampler(TaskSampler):
    """Another sampler's tasks, with each varied range shrunk towards the env's own value.

    The ranges are those of a `VaryAttributes` or a `VaryArguments`. Choices stay as they are.
    After each epoch whose `metric` is at least `above`, the ranges grow, until they are whole.

    Args:
        tasks: The sampler of the whole ranges. Test on this one.
        above: The level at which the agent has succeeded.
        metric: A column of `progress.csv`.
        width: The share of each range at the start.
        step: What each success adds to it.
    """

    def __init__(
        self,
        tasks: Any,
        above: float,
        *,
        metric: str = RETURN,
        width: float = 0.1,
        step: float = 0.1,
    ) -> None:
        self.tasks = check_task_sampler('tasks', tasks)
        self.above = checks.number('above', above)
        self.metric = metric
        self.width = checks.number('width', width, 0, 1)
        self.step = checks.positive('step', step)
        source = peek_task(tasks).source
        env = source.build()
        with contextlib.nullcontext() if source.shared else contextlib.closing(env):
            self._centers = {
                path: np.clip(variation.neutral, *variation.source)
                for layer in layers(env)
                if isinstance(layer, VaryAttributes)
                for path, variation in layer.variations.items()
                if isinstance(variation.source, tuple)
            }
        if not self._centers:
            raise ValueError(
                'There is no range to widen. Vary something between a low and a high, with '
                'VaryAttributes, VaryArguments or --vary.'
            )

    def draw(self, n_tasks: int, seed: int, with_replacement: bool = False) -> list[EnvUpdate]:
        """Return the tasks that a seed stands for, at the present width."""
        updates = draw_tasks(self.tasks, n_tasks, seed, with_replacement=with_replacement)
        return [dataclasses.replace(each, task=self._narrowed(each.task)) for each in updates]

    def metrics(self) -> dict[str, float]:
        """Return the width."""
        return {'Tasks/Width': self.width}

    def end_epoch(self, metrics: Mapping[str, Any]) -> None:
        """Widen the ranges if the agent has succeeded."""
        checks.choice('metric', self.metric, metrics)
        if metrics[self.metric] >= self.above:
            self.width = min(round(self.width + self.step, 12), 1.0)

    def _narrowed(self, task: Mapping[str, Any]) -> dict[str, Any]:
        narrowed = dict(task)
        if self.width < 1:
            for path in self._centers.keys() & task.keys():
                value = self._centers[path] + self.width * (task[path] - self._centers[path])
                is_whole = isinstance(task[path], int)
                narrowed[path] = round(value) if is_whole else value
        return narrowed

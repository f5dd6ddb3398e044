"""What the on-policy algorithms add to the rows of their losses: tasks, and users' columns."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from metarl_tf.algorithm import Algorithm
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.moments import Moments
from metarl_tf.sampler import Sampler
from metarl_tf.tasks.samplers import peek_task

Field = tuple[tuple[Any, ...], int]
"""The keys that lead to an array of numbers within a task, and how many numbers it has."""


class OnPolicy(Algorithm):
    """An algorithm whose `loss` reads rows of the steps that the present policy has just taken.

    Attributes:
        task_moments: The mean and variance of the training tasks' numbers, once it has seen some.
    """

    saved: ClassVar[tuple[str, ...]] = ('task_moments',)
    task_moments: dict[str, Any] | None = None

    @functools.cached_property  # A subclass may set its own.
    def task_size(self) -> int:
        """K, the width of `rows['tasks']`: how many numbers a training task holds."""
        return sum(size for _, size in self._task_fields)

    def step_columns(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        """Return more columns for the rows of `loss`. Override it to add your own.

        Each is an array of numbers with a row for each step, in the order of `episodes.rewards`.
        """
        return {}

    def setup(self, sampler: Sampler) -> None:
        """Find the numbers in a task now, since drawing one in mid-run could change the run."""
        super().setup(sampler)
        _ = self._task_fields

    @functools.cached_property
    def _task_fields(self) -> list[Field]:
        return [] if self.task_sampler is None else [*_fields(peek_task(self.task_sampler).task)]

    def _task_numbers(self, episodes: EpisodeBatch, chosen: np.ndarray | slice) -> np.ndarray:
        """Return [N, K] for some of a batch's episodes, standardised by all the tasks so far.

        A number that has never varied is 0. So is one that a task lacks, or that is not finite.
        """
        tasks, size = episodes.episode_infos.get('given_task'), self.task_size
        if tasks is None or not size:
            return np.zeros((len(episodes.lengths[chosen]), size), np.float32)
        numbers = np.hstack([_read(tasks[chosen], field) for field in self._task_fields])
        stored = self.task_moments
        moments = Moments(**stored) if stored and len(stored['mean']) == size else Moments()
        if not (is_known := np.isfinite(numbers)).all():
            present = np.where(is_known, numbers, 0).sum(0) / np.maximum(is_known.sum(0), 1)
            numbers = np.where(is_known, numbers, moments.mean if moments.count else present)
        moments.update(numbers)
        self.task_moments = moments.to_dict()
        return np.where(is_known, (numbers - moments.mean) * moments.inverse_std, 0).astype('f')

    def _users_columns(self, episodes: EpisodeBatch, taken: Collection[str]) -> dict[str, Any]:
        """Return `step_columns`. Each must have a new name, and numbers for every step."""
        columns, method = self.step_columns(episodes), f'{type(self).__name__}.step_columns'
        if not isinstance(columns, Mapping):
            raise TypeError(f'{method} must return a dict of arrays, but gave {columns!r:.200}.')
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        n_steps = len(episodes.rewards)
        for name, array in arrays.items():
            if name in taken:
                raise ValueError(f'{method} gave {name!r}, which rows has already. Rename it.')
            if array.dtype.kind not in 'biuf' or array.shape[:1] != (n_steps,):
                raise ValueError(
                    f'{method} must give numbers with a row for each of the {n_steps} steps, but '
                    f'{name!r} is {array.dtype} of shape {array.shape}. If it has a row for each '
                    'episode, use np.repeat(values, episodes.lengths, axis=0).'
                )
        return arrays


def _fields(task: Any, keys: tuple[Any, ...] = ()) -> Iterator[Field]:
    """Yield the numbers in a task, however it nests them. A dict's come by its sorted keys."""
    if dataclasses.is_dataclass(task):
        for field in dataclasses.fields(task):
            yield from _fields(getattr(task, field.name), (*keys, field.name))
    elif isinstance(task, Mapping):
        for key in sorted(task, key=str):
            yield from _fields(task[key], (*keys, key))
    elif (size := _count_numbers(task)) is not None:
        yield keys, size
    elif isinstance(task, list | tuple):
        for i, part in enumerate(task):
            yield from _fields(part, (*keys, i))


def _count_numbers(value: Any) -> int | None:
    """Return the size of a number or of a regular array of them, and None for anything else."""
    if isinstance(value, int | float | np.generic | np.ndarray | list | tuple):
        with contextlib.suppress(ValueError, TypeError):  # Its parts differ in shape.
            array = np.asarray(value)
            return array.size if array.dtype.kind in 'biuf' else None
    return None


def _read(tasks: Collection[Any], field: Field) -> np.ndarray:
    """Return [N, size]: one field of each task, with NaN for a task of another form."""
    keys, size = field
    try:
        values = tasks
        for key in keys:
            if dataclasses.is_dataclass(next(iter(values))):
                values = [getattr(value, key) for value in values]
            else:
                values = [value[key] for value in values]
        return np.array([*values], np.float64).reshape(len(tasks), size)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        if len(tasks) == 1:
            return np.full((1, size), np.nan)
        return np.vstack([_read([task], field) for task in tasks])

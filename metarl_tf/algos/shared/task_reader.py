"""How an algorithm reads its training tasks: their numbers, and their names and indices."""

import contextlib
import dataclasses
import enum
import functools
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metarl_tf.algorithm import Algorithm
from metarl_tf.algos.shared import task_prediction
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.moments import Moments
from metarl_tf.sampler import Sampler
from metarl_tf.tasks.samplers import peek_task

_NAME = str | enum.Enum | os.PathLike
_INDEX = int | np.integer
_OF_ANOTHER_FORM = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


class Field(NamedTuple):
    """A part of a task.

    Attributes:
        keys: Those that lead to it.
        size: How many numbers it has.
        is_label: Whether it is a name, or a whole number, which may be an index.
    """

    keys: tuple[Any, ...]
    size: int
    is_label: bool


class TaskReader(Algorithm):
    """An algorithm that can learn from what its training tasks are.

    Attributes:
        task_moments: The mean and variance of the training tasks' numbers, once it has seen some.
    """

    saved: ClassVar[tuple[str, ...]] = ('task_moments',)
    task_moments: dict[str, Any] | None = None

    @functools.cached_property  # A subclass may set its own.
    def task_size(self) -> int:
        """K, the width of `rows['tasks']`: how many numbers a training task holds."""
        return sum(field.size for field in self._task_fields)

    def setup(self, sampler: Sampler) -> None:
        """Find the parts of a task now, since drawing one in mid-run could change the run."""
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
        fields = (field for field in self._task_fields if field.size)
        numbers = np.hstack([_read(tasks[chosen], field) for field in fields])
        stored = self.task_moments
        moments = Moments(**stored) if stored and len(stored['mean']) == size else Moments()
        if not (is_known := np.isfinite(numbers)).all():
            present = np.where(is_known, numbers, 0).sum(0) / np.maximum(is_known.sum(0), 1)
            numbers = np.where(is_known, numbers, moments.mean if moments.count else present)
        moments.update(numbers)
        self.task_moments = moments.to_dict()
        return np.where(is_known, (numbers - moments.mean) * moments.inverse_std, 0).astype('f')

    def _task_targets(
        self, episodes: EpisodeBatch, chosen: np.ndarray | slice, numbers: np.ndarray
    ) -> np.ndarray | None:
        """Return what a memory is to predict of some episodes' tasks, given their `_task_numbers`.

        That is None if the tasks have neither numbers nor names.
        """
        tasks = episodes.episode_infos.get('given_task')
        if tasks is None or not self._task_fields:
            return None
        n_varying = np.count_nonzero(self.task_moments['variance']) if self.task_moments else 0
        labels = [
            [_label(task, field) for task in tasks[chosen]]
            for field in self._task_fields
            if field.is_label
        ]
        return task_prediction.targets_of(numbers, int(n_varying), labels)


def _fields(task: Any, keys: tuple[Any, ...] = ()) -> Iterator[Field]:
    """Yield a task's numbers and names, however it nests them. A dict's come by its sorted keys."""
    if dataclasses.is_dataclass(task):
        for field in dataclasses.fields(task):
            yield from _fields(getattr(task, field.name), (*keys, field.name))
    elif isinstance(task, Mapping):
        for key in sorted(task, key=str):
            yield from _fields(task[key], (*keys, key))
    elif size := _count_numbers(task):
        yield Field(keys, size, is_label=isinstance(task, _INDEX))
    elif isinstance(task, _NAME):
        yield Field(keys, 0, is_label=True)
    elif isinstance(task, list | tuple):
        for i, part in enumerate(task):
            yield from _fields(part, (*keys, i))


def _count_numbers(value: Any) -> int:
    """Return the size of a number or of a regular array of them, and 0 for anything else."""
    if isinstance(value, int | float | np.generic | np.ndarray | list | tuple):
        with contextlib.suppress(ValueError, TypeError):  # Its parts differ in shape.
            array = np.asarray(value)
            return array.size if array.dtype.kind in 'biuf' else 0
    return 0


def _parts(tasks: Collection[Any], field: Field) -> Collection[Any]:
    """Return one field of each task. This raises one of `_OF_ANOTHER_FORM` if a task lacks it."""
    for key in field.keys:
        if dataclasses.is_dataclass(next(iter(tasks))):
            tasks = [getattr(task, key) for task in tasks]
        else:
            tasks = [task[key] for task in tasks]
    return tasks


def _read(tasks: Collection[Any], field: Field) -> np.ndarray:
    """Return [N, size]: one field of each task, with NaN for a task of another form."""
    try:
        return np.array([*_parts(tasks, field)], np.float64).reshape(len(tasks), field.size)
    except _OF_ANOTHER_FORM:
        if len(tasks) == 1:
            return np.full((1, field.size), np.nan)
        return np.vstack([_read([task], field) for task in tasks])


def _label(task: Any, field: Field) -> str:
    """Return a field of a task as text, which is empty for a task of another form."""
    with contextlib.suppress(*_OF_ANOTHER_FORM):
        (part,) = _parts([task], field)
        if isinstance(part, _NAME | _INDEX):
            return str(part)
    return ''

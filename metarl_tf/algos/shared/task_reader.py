"""How an algorithm reads its training tasks: their numbers, and their names and indices."""

import contextlib
import dataclasses
import enum
import functools
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.algorithm import Algorithm
from metarl_tf.algos.shared import task_prediction
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.moments import Moments
from metarl_tf.ops.loops import Rows
from metarl_tf.sampler import Sampler
from metarl_tf.tasks.samplers import peek_task

_WIDEST_LATENT = 16

_NAME = str | enum.Enum | os.PathLike
_INDEX = int | np.integer
_OF_ANOTHER_FORM = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


class Field(NamedTuple):
    """A part of a task.

    Attributes:
        keys: Those that lead to it.
        shape: That of its numbers. A name has none: (0,).
        is_label: Whether it is a name, or a whole number, which may be an index.
    """

    keys: tuple[Any, ...]
    shape: tuple[int, ...]
    is_label: bool

    @property
    def size(self) -> int:
        """How many numbers it has."""
        return math.prod(self.shape)


class TaskReader(Algorithm):
    """An algorithm that can learn from what its training tasks are.

    Attributes:
        task_moments: The mean and variance of the training tasks' numbers, once it has seen some.
        predicts_tasks: Whether one of its losses needs `task_targets`.
    """

    saved: ClassVar[tuple[str, ...]] = ('task_moments',)
    task_moments: dict[str, Any] | None = None
    predicts_tasks = False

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
        return [] if self.task_sampler is None else _fields_of(self.task_sampler)

    def _estimator_from(self, predictor: Any) -> TaskEstimator | None:
        """Return a predictor of `task_targets` as one of the task's own numbers, if it has any."""
        fields, moments = self._task_fields, Moments(**self.task_moments or {})
        if predictor is None or not self.task_size or moments.mean.shape != (self.task_size,):
            return None
        n_varying = int(np.count_nonzero(moments.variance))
        n_labels = sum(field.is_label for field in fields)
        unmixing = task_prediction.unmixing(self.task_size, n_varying, n_labels)
        to_units = unmixing * np.sqrt(moments.variance)
        layer = predictor.to_numpy()
        return TaskEstimator(
            kernel=np.asarray(layer.kernels[0] @ to_units, np.float32),
            bias=np.asarray(layer.biases[0] @ to_units + moments.mean, np.float32).ravel(),
            parts=tuple(
                (tuple(key if type(key) is int else str(key) for key in field.keys), field.shape)
                for field in fields
                if field.size
            ),
        )

    def _read_logged_tasks(self, tasks: Sequence[Any] | None) -> np.ndarray | None:
        """Return the `task_targets` of logged trials, if any. They start the `task_moments`.

        Tasks that have none of the fields of the training tasks count as no tasks.
        """
        fields = self._task_fields
        if not (self.predicts_tasks and tasks and any(_has(tasks[0], x) for x in fields)):
            return None
        moments = Moments()
        numbers = _standardized(tasks, fields, moments)
        self.task_moments = self.task_moments or moments.to_dict()
        n_varying = int(np.count_nonzero(moments.variance))
        return task_prediction.targets_of(numbers, n_varying, _labels(tasks, fields))

    def _read_tasks(self, episodes: EpisodeBatch, chosen: np.ndarray | slice) -> Rows:
        """Read the tasks of N of a batch's episodes, and add them to `task_moments`.

        Returns:
            `tasks`, [N, K], standardised by all the tasks so far. If it `predicts_tasks`, and they
            have numbers or names, also the `task_targets` that a memory is to predict.
        """
        given, fields = episodes.episode_infos.get('given_task'), self._task_fields
        numbers = np.zeros((len(episodes.lengths[chosen]), self.task_size), np.float32)
        if given is None:
            return {'tasks': numbers}
        n_varying = 0
        if size := self.task_size:
            stored = self.task_moments
            moments = Moments(**stored) if stored and len(stored['mean']) == size else Moments()
            numbers = _standardized(given[chosen], fields, moments)
            self.task_moments = moments.to_dict()
            n_varying = int(np.count_nonzero(moments.variance))
        if not (self.predicts_tasks and fields):
            return {'tasks': numbers}
        targets = task_prediction.targets_of(numbers, n_varying, _labels(given[chosen], fields))
        return {'tasks': numbers, 'task_targets': targets}


def targets_of_set(tasks: Sequence[Any]) -> np.ndarray | None:
    """Return what is to be predicted of each of a fixed set of tasks, if there is anything."""
    if not (fields := [*_fields(tasks[0])]):
        return None
    numbers = _standardized(tasks, fields, Moments())
    return task_prediction.targets_of(numbers, int(numbers.any(0).sum()), _labels(tasks, fields))


def latent_dim_for(task_sampler: Any, least: int) -> int:
    """Return a latent's default width: one for each of a task's numbers, up to 16."""
    size = sum(field.size for field in _fields_of(task_sampler))
    return max(least, min(size, _WIDEST_LATENT))


def _fields_of(task_sampler: Any) -> list[Field]:
    return [*_fields(peek_task(task_sampler).task)]


def _standardized(tasks: Collection[Any], fields: list[Field], moments: Moments) -> np.ndarray:
    """Add some tasks' numbers to the moments, and return them standardised, [N, K].

    A number that has never varied is 0. So is one that a task lacks, or that is not finite.
    """
    columns = (_read(tasks, field) for field in fields if field.size)
    numbers = np.hstack([np.zeros((len(tasks), 0)), *columns])
    if not (is_known := np.isfinite(numbers)).all():
        present = np.where(is_known, numbers, 0).sum(0) / np.maximum(is_known.sum(0), 1)
        numbers = np.where(is_known, numbers, moments.mean if moments.count else present)
    moments.update(numbers)
    return np.where(is_known, (numbers - moments.mean) * moments.inverse_std, 0).astype('f')


def _labels(tasks: Collection[Any], fields: list[Field]) -> list[list[str]]:
    return [[_label(task, field) for task in tasks] for field in fields if field.is_label]


def _fields(task: Any, keys: tuple[Any, ...] = ()) -> Iterator[Field]:
    """Yield a task's numbers and names, however it nests them. A dict's come by its sorted keys."""
    if dataclasses.is_dataclass(task):
        for field in dataclasses.fields(task):
            yield from _fields(getattr(task, field.name), (*keys, field.name))
    elif isinstance(task, Mapping):
        for key in sorted(task, key=str):
            yield from _fields(task[key], (*keys, key))
    elif _count_numbers(task):
        yield Field(keys, np.shape(task), is_label=isinstance(task, _INDEX))
    elif isinstance(task, _NAME):
        yield Field(keys, (0,), is_label=True)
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


def _has(task: Any, field: Field) -> bool:
    return bool(np.isfinite(_read([task], field)).any() or _label(task, field))


def _label(task: Any, field: Field) -> str:
    """Return a field of a task as text, which is empty for a task of another form."""
    with contextlib.suppress(*_OF_ANOTHER_FORM):
        (part,) = _parts([task], field)
        if isinstance(part, _NAME | _INDEX):
            return str(part)
    return ''

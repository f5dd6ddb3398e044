"""Telling whether two tasks are the same."""

import numbers
from collections.abc import Hashable, Mapping, Set
from typing import Any

import numpy as np

from metarl_tf.saving import pickling


def task_key(task: Any) -> Hashable:
    """Return a value that is equal for tasks which hold the same, in whatever order or types.

    Pickles do not serve: those of `{'a': 1, 'b': 2}` and `{'b': 2, 'a': 1.0}` differ.
    """
    if isinstance(task, np.ndarray | np.generic):
        return task_key(task.tolist())
    if isinstance(task, Mapping):
        return frozenset((key, task_key(value)) for key, value in task.items())
    if isinstance(task, list | tuple):
        return tuple(map(task_key, task))
    if isinstance(task, Set):
        return frozenset(map(task_key, task))
    if isinstance(task, numbers.Number | str | bytes | None):
        return task
    return pickling.dumps(task)

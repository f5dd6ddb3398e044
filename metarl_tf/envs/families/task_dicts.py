"""Reading the task dicts of the built-in families."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def task_value(task: Any, key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a copy of `task[key]`, which must be finite and of the given shape."""
    if not isinstance(task, Mapping) or key not in task:
        raise ValueError(f'The task must be a dict with the key {key!r}, but got {task!r}.')
    value = np.array(task[key], np.float64)
    if value.shape != shape or not np.isfinite(value).all():
        raise ValueError(f'{key} must be finite and of shape {shape}, but got {task[key]!r}.')
    return value

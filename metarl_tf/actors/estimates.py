"""What a memory takes its task to be, in the task's own structure and units.

Axes: B rows, H the memory's output, K the numbers of a task.
"""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

Part = tuple[tuple[str | int, ...], tuple[int, ...]]
"""The keys that lead to a number or an array within a task, and its shape."""


@dataclasses.dataclass(frozen=True)
class TaskEstimator:
    """A linear map from a memory's output to the numbers of its task.

    Attributes:
        kernel: [H, K].
        bias: [K].
        parts: Where the numbers belong in a task, in order.
    """

    kernel: np.ndarray
    bias: np.ndarray
    parts: tuple[Part, ...]

    def __call__(self, memory: Any, xp: Any) -> Any:
        """Map [B, H] to [B, K]."""
        return xp.matmul(memory, self.kernel) + self.bias

    @property
    def names(self) -> list[str]:
        """The name of each number, such as 'gain' or 'wiring[0][1]'."""
        names = []
        for keys, shape in self.parts:
            for index in np.ndindex(*shape):
                steps = (f'[{k}]' if isinstance(k, int) else f'.{k}' for k in (*keys, *index))
                path = ''.join(steps)
                names.append(path[1:] if path.startswith('.') else f'task{path}')
        return names[: len(self.bias)]

    def first(self, n_numbers: int) -> Self:
        """Return the estimator of the first few numbers alone."""
        kernel, bias = self.kernel[:, :n_numbers], self.bias[:n_numbers]
        return dataclasses.replace(self, kernel=kernel, bias=bias)

    def as_task(self, numbers: np.ndarray) -> Any:
        """Return [K] numbers as a task, with a dict wherever it nests its parts."""
        root: dict[Any, Any] = {}
        ends = np.cumsum([math.prod(shape) for _, shape in self.parts])
        for (keys, shape), flat in zip(self.parts, np.split(numbers, ends[:-1]), strict=True):
            holder, (*way, last) = root, ('task', *keys)
            for key in way:
                holder = holder.setdefault(key, {})
            holder[last] = flat.reshape(shape).astype(np.float64) if shape else flat.item()
        return root['task']

    def numbers_of(self, task: Any) -> np.ndarray:
        """Return the [K] true numbers of a task, with NaN for those that it lacks."""
        found = []
        for keys, shape in self.parts:
            values = np.full(shape, np.nan)
            with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
                values[...] = _follow(task, keys)
            found.append(values.ravel())
        return np.concatenate(found)[: len(self.bias)]


def _follow(task: Any, keys: tuple[str | int, ...]) -> Any:
    for key in keys:
        if isinstance(task, Mapping):
            task = {str(name): part for name, part in task.items()}[str(key)]
        else:
            task = task[key] if isinstance(key, int) else getattr(task, key)
    return task

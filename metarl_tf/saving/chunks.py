"""Large data that never changes, so that snapshots can share it."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

Arrays = dict[str, np.ndarray]


class Chunk:
    """Named arrays that are fetched only when they are needed.

    Attributes:
        read: Returns the arrays.
        digest: The name of its file, once it has been written or if it was read from one.
    """

    def __init__(self, read: Callable[[], Arrays], digest: str | None = None) -> None:
        self.read = read
        self.digest = digest

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, (self.read().copy,)

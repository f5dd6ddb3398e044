"""The newest rows of a table that is only ever appended to."""

import functools
import itertools
import math
from typing import Any, Self

import numpy as np

from metarl_tf.saving.chunks import Arrays, Chunk

GROWTH = 1.1
CHUNK_BYTES = 2**20


class Ring:
    """Named columns, which grow as they fill and then wrap around.

    Rows are numbered from the first that was ever appended, and keep their numbers.

    Attributes:
        start: The number of the oldest row that is held.
        stop: The number of the next row.
    """

    def __init__(self, capacity: int, start: int = 0) -> None:
        self.capacity = capacity
        self.start = self.stop = start
        self.columns: Arrays = {}
        self._chunks: dict[tuple[int, int], Chunk] = {}

    def __len__(self) -> int:
        return self.stop - self.start

    def append(self, rows: Arrays) -> None:
        """Add rows, whose columns must be like those before them."""
        size = len(next(iter(rows.values())))
        if not self.columns:
            self.columns = {k: np.empty((0, *v.shape[1:]), v.dtype) for k, v in rows.items()}
        self._make_room(min(self.stop + size, self.capacity))
        kept = min(size, self.capacity)
        places = np.arange(self.stop + size - kept, self.stop + size) % self.capacity
        for name, column in self.columns.items():
            column[places] = rows[name][size - kept :]
        self.stop += size
        self.start = max(self.start, self.stop - self.capacity)

    def take(self, numbers: np.ndarray, names: Any = None) -> Arrays:
        """Return a copy of the rows with the given numbers: all of their columns, or some."""
        places = numbers % self.capacity
        return {name: self.columns[name].take(places, axis=0) for name in names or self.columns}

    def column(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """Return a copy of one column of the rows with the given numbers."""
        return self.columns[name].take(numbers % self.capacity, axis=0)

    def put(self, numbers: np.ndarray, name: str, values: np.ndarray) -> None:
        """Replace one column of the rows with the given numbers."""
        self.columns[name][numbers % self.capacity] = values
        self._chunks = {}

    def chunks(self) -> dict[str, Any]:
        """Return the rows in chunks. A chunk whose rows have not changed is the same object."""
        size = max(CHUNK_BYTES // max(row_bytes(self.columns), 1), 1)
        edges = [self.start, *range((self.start // size + 1) * size, self.stop, size), self.stop]
        spans = [span for span in itertools.pairwise(edges) if span[0] < span[1]]
        self._chunks = {span: self._chunks.get(span) or self._chunk(span) for span in spans}
        return {'start': self.start, 'chunks': list(self._chunks.values())}

    @classmethod
    def from_chunks(cls, capacity: int, start: int, chunks: list[Chunk]) -> Self:
        """Invert `chunks`."""
        ring = cls(capacity, start)
        for chunk in chunks:
            first = ring.stop
            ring.append(chunk.read())
            ring._chunks[first, ring.stop] = ring._chunk((first, ring.stop), chunk.digest)
        return ring

    def _chunk(self, span: tuple[int, int], digest: str | None = None) -> Chunk:
        return Chunk(functools.partial(self._read, *span), digest)

    def _read(self, start: int, stop: int) -> Arrays:
        if start < self.start:
            raise RuntimeError('The buffer has dropped these transitions since they were listed.')
        return self.take(np.arange(start, stop))

    def _make_room(self, size: int) -> None:
        for column in self.columns.values():
            if len(column) < size:
                # In place where the allocator can, and safe because no view of a column is kept.
                length = min(max(size, math.ceil(GROWTH * len(column))), self.capacity)
                column.resize((length, *column.shape[1:]), refcheck=False)


def row_bytes(columns: Arrays) -> int:
    """Return the memory that one row of some columns takes."""
    return sum(column.itemsize * math.prod(column.shape[1:]) for column in columns.values())

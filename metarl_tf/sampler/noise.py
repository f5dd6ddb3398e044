"""The actor's noise, which is drawn for many steps at a time."""

import numpy as np

from metarl_tf.core.contracts import Actor

MOST_STEPS = 128


class Noise:
    """One stream for each row. How many steps are drawn at a time changes none of them.

    Args:
        n: The number of rows.
        size: The width of one step's noise.
        steps: How many steps a trial can have.
    """

    def __init__(self, n: int, size: int, steps: float) -> None:
        self.size, self._steps = size, int(min(steps, MOST_STEPS))
        self._drawn = np.zeros((n, self._steps, size), np.float32)
        self._used = np.zeros(n, np.int64)
        self._shared: int | None = 0  # What stands for `_used` while all rows keep in step.
        self._sources = np.full(n, None)

    def start(self, actor: Actor, rows: np.ndarray, seeds: np.ndarray) -> None:
        """Give some rows the streams of their seeds."""
        for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
            self._sources[row] = actor.noise_source(seed)
        self._part()
        self._used[rows] = self._steps
        self._shared = self._steps if len(rows) == len(self._used) else None

    def stop(self, rows: np.ndarray) -> None:
        """Give some rows zeros from now on."""
        self._sources[rows], self._drawn[rows] = None, 0

    def next(self, actor: Actor, rows: np.ndarray) -> np.ndarray:
        """Return one step's noise for some rows."""
        if self._shared is not None and len(rows) == len(self._used):
            if self._shared == self._steps:
                self._shared = self._draw(actor, rows)
            self._shared += 1
            return self._drawn[:, self._shared - 1].copy()
        self._part()
        used = self._used[rows]
        if np.count_nonzero(spent := used == self._steps):
            used[spent] = self._draw(actor, rows[spent])
        self._used[rows] = used + 1
        return self._drawn[rows, used]

    def _draw(self, actor: Actor, rows: np.ndarray) -> int:
        """Draw the next steps of some rows, and return how many of those are used."""
        for row in rows.tolist():
            if (source := self._sources[row]) is not None:
                self._drawn[row] = actor.draw_noise(source, self._steps)
        return 0

    def _part(self) -> None:
        """Count for each row by itself from now on."""
        if self._shared is not None:
            self._used[:], self._shared = self._shared, None

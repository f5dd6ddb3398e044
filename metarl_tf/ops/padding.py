"""Fixed shapes for batches whose size varies, since each new shape costs seconds of compiling."""

import math

import numpy as np


class Capacities:
    """Padded sizes, by name, that seldom change.

    They are part of a run's state, because padding changes the order in which floats are summed.
    """

    saved = ('sizes', 'slack')
    HEADROOM = 1.5
    PATIENCE = 30

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.slack: dict[str, int] = {}

    def fit(self, name: str, needed: int, most: float = math.inf) -> int:
        """Return a size of at least `needed`. A new size has headroom, but is at most `most`.

        It is the last one, unless that is too small, or has long been over three times too big.
        """
        size = self.sizes.get(name, 0)
        self.slack[name] = self.slack.get(name, 0) + 1 if size > 3 * needed else 0
        if size < needed or self.slack[name] >= self.PATIENCE:
            size = self.sizes[name] = int(min(math.ceil(self.HEADROOM * needed), most))
            self.slack[name] = 0
        return size


def pad_to(array: np.ndarray, shape: tuple[int, ...], fill: float = 0) -> np.ndarray:
    """Return an array with its leading axes lengthened to `shape`."""
    padded = np.full(shape + array.shape[len(shape) :], fill, array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded

"""Fixed shapes for batches whose size varies, since each new shape costs seconds of compiling."""

import math

import numpy as np


class Capacities:
    """Padded sizes, by name, that seldom change.

    They are part of a run's state, because padding changes the order in which floats are summed.
    """

    saved = ('sizes',)
    HEADROOM = 1.5

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}

    def fit(self, name: str, needed: int, most: float = math.inf) -> int:
        """Return a size from `needed` to `most`: the last, unless too small or 5x too big."""
        size = self.sizes.get(name, 0)
        if not needed <= size <= 5 * needed:
            size = self.sizes[name] = int(min(math.ceil(self.HEADROOM * needed), most))
        return size


def pad_to(array: np.ndarray, shape: tuple[int, ...], fill: float = 0) -> np.ndarray:
    """Return an array with its leading axes lengthened to `shape`."""
    padded = np.full(shape + array.shape[len(shape) :], fill, array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded

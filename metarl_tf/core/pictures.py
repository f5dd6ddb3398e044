"""The pictures among an observation's parts, and rows in which each pixel takes one byte."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import spaces

SMALLEST_SIDE = 5

_PART_ENTRIES = 2**18


class Picture(NamedTuple):
    """Where a picture starts in a flat observation, and its shape."""

    start: int
    shape: tuple[int, ...]

    @property
    def columns(self) -> slice:
        """Its entries of the flat observation."""
        return slice(self.start, self.start + math.prod(self.shape))


def is_picture(space: spaces.Space) -> bool:
    """Return whether a space is a `uint8` Box from 0 to 255, of a picture or a stack of frames."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.low.ndim >= 2):
        return False
    has_sides = min(sides_of(space.shape)) >= SMALLEST_SIDE
    return has_sides and space.low.max() == 0 and space.high.min() == 255


def height_axis(shape: tuple[int, ...]) -> int:
    """Return the axis of a picture's height. The next axis is its width.

    Height and width are the pair of neighbouring axes that is nearest to a square, among the pairs
    that are long enough. The other axes are frames and channels. Of four axes or more, the first
    is always frames.
    """

    def unlikeliness(axis: int) -> tuple[bool, float]:
        shorter, longer = sorted(shape[axis : axis + 2])
        return shorter < SMALLEST_SIDE, longer / max(shorter, 1)

    return min(range(1 if len(shape) >= 4 else 0, len(shape) - 1), key=unlikeliness)


def sides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a picture's height and width."""
    axis = height_axis(shape)
    return shape[axis : axis + 2]


def pictures_in(space: spaces.Space) -> list[Picture]:
    """Return the pictures that a space is or holds."""
    found = []
    start = 0
    for leaf in spaces.leaves(space).values():
        if is_picture(leaf):
            found.append(Picture(start, tuple(leaf.shape)))
        start += leaf.flat_dim
    return found


def between(pictures: list[Picture], width: int) -> list[slice]:
    """Return the runs of a flat observation's entries that are not pixels."""
    edges = [0, *(x for each in pictures for x in (each.start, each.columns.stop)), width]
    return [slice(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]


def columns(flat: np.ndarray, runs: list[slice]) -> np.ndarray:
    """Return some runs of the last axis, side by side."""
    return np.concatenate([flat[..., run] for run in runs or [slice(0)]], -1)


def pack(pictures: list[Picture], flat: np.ndarray) -> np.ndarray:
    """Return [N, O] flat observations as `uint8`: the pixels, and then the other floats' bytes."""
    pixels = columns(flat, [each.columns for each in pictures]).astype(np.uint8)
    rest = np.ascontiguousarray(columns(flat, between(pictures, flat.shape[1])), np.float32)
    return np.concatenate([pixels, rest.view(np.uint8)], 1)


def unpack(pictures: list[Picture], packed: np.ndarray) -> np.ndarray:
    """Invert `pack`."""
    n_pixels = sum(math.prod(each.shape) for each in pictures)
    rest = np.ascontiguousarray(packed[:, n_pixels:]).view(np.float32)
    flat = np.empty((len(packed), n_pixels + rest.shape[1]), np.float32)
    runs = [each.columns for each in pictures], between(pictures, flat.shape[1])
    for source, places in zip((packed, rest), runs, strict=True):
        for run in places:
            flat[:, run], source = np.split(source, [run.stop - run.start], 1)
    return flat


def in_parts(space: spaces.Space, values: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the places and the `network_input` of a few values at a time, to save memory."""
    size = max(_PART_ENTRIES // space.flat_dim, 1)
    for start in range(0, len(values), size):
        part = slice(start, start + size)
        yield part, spaces.network_input(space, list(values[part]))


def appended(space: spaces.Space, width: int, dtype: Any = np.float32) -> spaces.Space:
    """Return the space of values with so many numbers after them.

    It is a flat Box or, so that pictures stay as they are, a Tuple of the space and the numbers.
    """
    if pictures_in(space):
        return spaces.Tuple([space, spaces.Box(-np.inf, np.inf, (width,), dtype)])
    return spaces.Box(-np.inf, np.inf, (space.flat_dim + width,), dtype)


def append(inner: spaces.Space, outer: spaces.Space, rows: Any, more: Any, xp: Any = np) -> Any:
    """Return rows of `inner` with more numbers after them, as rows of `outer`."""
    if xp is np and outer.shape is None:
        return rows, more
    return spaces.side_by_side([spaces.flat_rows(inner, rows, xp), more], outer.dtype, xp)

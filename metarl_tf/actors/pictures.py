"""The arithmetic of the picture encoder. `arrays` describes the form of the functions.

Its convolutions are products with patches. Axes: B rows, H height, W width, C channels.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core.pictures import Picture, between, height_axis

VERSION = 2
"""How an encoder reads a picture. Weights that were trained under version 1 still run under it.

Version 1 has other scales, and leaves out the last rows and columns where no window fits them.
"""

Square = tuple[int, int]
"""The size of a convolution's windows, and their stride."""


def picture_encoder(w: Any, observations: Any, xp: Any) -> Any:
    """Map flat [..., O] observations to [each picture's features, the other entries]."""
    spans, others = w.layout(xp)
    pairs = zip(w.networks, spans, strict=True)
    features = [network.forward(observations[..., span], xp) for network, span in pairs]
    return xp.concatenate([*features, *(observations[..., span] for span in others)], -1)


def layout(w: Any, xp: Any) -> tuple[list[slice], list[slice]]:
    """Return the runs of a flat observation's entries that are pictures, and those that are not."""
    found = [Picture(each.start, each.shape) for each in w.networks]
    return [picture.columns for picture in found], between(found, w.width)


def convolutions(w: Any, pixels: Any, xp: Any) -> Any:
    """Map one picture's flat pixels, [..., P], to its features, [..., F]."""
    x = convolved(xp.cast(pixels, 'float32'), w.shape, w.squares, w.filters, w.version, xp)
    return xp.reshape(w.last.forward(x, xp), (*xp.shape(pixels)[:-1], w.last.output_size))


def convolved(
    pixels: Any,
    shape: tuple[int, ...],
    squares: Sequence[Square],
    filters: Sequence[Callable[[Any], Any]],
    version: int,
    xp: Any,
) -> Any:
    """Return [B, F]: flat pixels, or the changes in them, after each convolution's filters."""
    x = planes(pixels, shape, xp)
    counts = tuple(x.shape[1:3])
    x = _scaled_as_in_version_1(x, xp) if version == 1 else scaled(x, xp)
    for (size, stride), layer in zip(squares, filters, strict=True):
        counts = n_windows(counts, size, stride)
        if version == 1:
            height, width = ((count - 1) * stride + size for count in counts)
            x = x[:, :height, :width]
        x = layer(tiles(x, size, xp) if size == stride else patches(x, size, stride, counts, xp))
    return xp.reshape(x, (-1, math.prod(x.shape[1:])))


def planes(pixels: Any, shape: tuple[int, ...], xp: Any) -> Any:
    """Return flat pixels as [B, H, W, C], in which each frame has channels of its own."""
    before, sides, after = _axes(shape)
    x = xp.transpose(xp.reshape(pixels, (-1, before, *sides, after)), (0, 2, 3, 1, 4))
    return xp.reshape(x, (-1, *sides, before * after))


@functools.lru_cache(maxsize=64)
def _axes(shape: tuple[int, ...]) -> tuple[int, tuple[int, ...], int]:
    """Return the size of the axes before a picture's sides, the sides, and the size of the rest."""
    axis = height_axis(shape)
    return math.prod(shape[:axis]), shape[axis : axis + 2], math.prod(shape[axis + 2 :])


def scaled(x: Any, xp: Any) -> Any:
    """Return [B, H, W, C] pixels at a size that suits photographs and grids of small codes alike.

    Each channel loses its mean, since a background that is left in slows learning. What remains is
    divided by the root of its spread: faint differences grow, and strong ones stay the stronger.
    The mean comes back at a small size, to tell a dark picture from a bright one.
    """
    _, height, width, channels = x.shape
    rows = xp.reshape(x, (-1, height, width * channels))  # A short last axis would be slow.
    sums = xp.sum(xp.reshape(xp.sum(rows, 1), (-1, width, channels)), 1, keepdims=True)
    means = xp.tile(sums / (height * width), (1, 1, width))
    centered = rows - means
    spread = xp.sqrt(xp.mean(centered * centered, (1, 2), keepdims=True) + 1)
    gain = 1 / (8 * xp.sqrt(spread))
    return xp.reshape(centered * gain + means / 255, (-1, height, width, channels))


def _scaled_as_in_version_1(x: Any, xp: Any) -> Any:
    return xp.sign(x) * xp.log1p(xp.abs(x)) if max(x.shape[1:3]) <= 15 else x / 127.5 - 1


def n_windows(sides: Sequence[int], size: int, stride: int) -> tuple[int, ...]:
    """Return how many whole windows fit along each side."""
    return tuple((side - size) // stride + 1 for side in sides)


def tiles(x: Any, size: int, xp: Any) -> Any:
    """Return [B, H', W', size² C]: squares that cover a picture. The last ones may overlap."""
    _, height, width, channels = x.shape
    down, across, run = math.ceil(height / size), math.ceil(width / size), size * channels
    rows = xp.reshape(x, (-1, height, width * channels))
    if height % size:
        rows = xp.concatenate([rows[:, : (down - 1) * size], rows[:, -size:]], 1)
    if width % size:
        rows = xp.concatenate([rows[..., : (across - 1) * run], rows[..., -run:]], 2)
    x = xp.transpose(xp.reshape(rows, (-1, size, across, run)), (0, 2, 1, 3))
    return xp.reshape(x, (-1, down, across, size * run))


def patches(x: Any, size: int, stride: int, counts: Sequence[int], xp: Any) -> Any:
    """Return [B, H', W', size² C]: `counts` windows down and across, each column by column."""
    _, height, width, channels = x.shape
    places = _places(height, width, size, stride, tuple(counts))
    taken = xp.take(xp.reshape(x, (-1, height * width, channels)), places, 1)
    return xp.reshape(taken, (-1, *counts, size * size * channels))


@functools.lru_cache(maxsize=64)
def _places(height: int, width: int, size: int, stride: int, counts: tuple[int, ...]) -> np.ndarray:
    """Return the number of each pixel of each window, in the order of `patches`."""
    down = _windows(height, size, stride, counts[0])
    across = _windows(width, size, stride, counts[1])
    return (down[:, None, None, :] * width + across[None, :, :, None]).ravel()


def _windows(side: int, size: int, stride: int, count: int) -> np.ndarray:
    """Return [count, size]: the places along a side that each window covers.

    Where the stride would stop short of the edge, the last windows move apart until they reach it.
    """
    starts = np.maximum(stride * np.arange(count), side - size * np.arange(count, 0, -1))
    return starts[:, None] + np.arange(size)

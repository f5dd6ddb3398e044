"""The small convolutional network that pictures get by default.

Its convolutions are products with patches, so the NumPy twin does the same arithmetic.
"""

import math
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.layers import NumpyMLP, NumpySplitMLP
from metarl_tf.actors.pictures import (
    VERSION,
    NumpyConvolutions,
    NumpyPictureEncoder,
    Square,
    convolved,
    n_windows,
)
from metarl_tf.core.pictures import Picture, between, columns, sides_of
from metarl_tf.networks.mlp import MLP

FEATURES = 64
"""The width of one picture's features."""

_FIRST_SIDE, _LAST_SIDE = 24, 6


class PictureEncoder(keras.layers.Layer):
    """Maps a flat observation to [each picture's features, its other entries].

    It also takes the `uint8` rows of `core.pictures.pack`.

    Args:
        width: That of the flat observation.
        pictures: Where the pictures lie in it.
    """

    saved = ('networks',)
    adds_losses = False

    def __init__(self, width: int, pictures: Sequence[Any]) -> None:
        super().__init__()
        self.networks = [_Convolutions(start, tuple(shape)) for start, shape in pictures]
        self.width, self._n_pixels = width, sum(math.prod(shape) for _, shape in pictures)
        self.output_size = FEATURES * len(pictures) + width - self._n_pixels
        self.built = True

    @property
    def pictures(self) -> list[Picture]:
        """Where the pictures lie in the flat observation."""
        return [Picture(each.start, tuple(each.shape)) for each in self.networks]

    def call(self, observations: tf.Tensor, more: Any = None) -> tf.Tensor:
        """Map [..., O] to [..., output_size]. `more` has last entries that the rows lack."""
        pictures = self.pictures
        if observations.dtype == tf.uint8:
            sizes = [math.prod(each.shape) for each in pictures]
            *pixels, rest = tf.split(observations, [*sizes, -1], -1)
            floats = tf.concat([tf.shape(rest)[:-1], [rest.shape[-1] // 4, 4]], 0)
            rest = tf.bitcast(tf.reshape(rest, floats), tf.float32)
        else:
            pixels = [observations[..., each.columns] for each in pictures]
            rest = columns(observations, between(pictures, observations.shape[-1]), keras.ops)
        parts = [network(x) for network, x in zip(self.networks, pixels, strict=True)]
        return tf.concat([*parts, rest] + ([] if more is None else [more]), -1)

    def to_numpy(self, following: NumpyMLP | NumpySplitMLP) -> NumpyPictureEncoder:
        """Return the twin, with the present weights, joined to that of the layers after it."""
        return NumpyPictureEncoder([each.to_numpy() for each in self.networks], following)


class _Convolutions(keras.layers.Layer):
    """Tiles that bring a picture down to 24 pixels a side, and 3 x 3 filters that bring it to 6."""

    saved = ('filters', 'last', 'version')
    formerly_lacked = MappingProxyType({'version': 1})

    def __init__(self, start: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        sides = sides_of(shape)
        channels, tile = math.prod(shape) // math.prod(sides), -(-min(sides) // _FIRST_SIDE)
        squares: list[Square] = []
        self.filters = []
        square, width = ((tile, tile), 16) if tile > 1 else ((3, 1 + (min(sides) > 8)), 32)
        while not squares or min(sides) > _LAST_SIDE:
            squares.append(square)
            self.filters.append(MLP(square[0] ** 2 * channels, [width], 'relu', 'he_uniform'))
            sides = n_windows(sides, *square)
            channels, square, width = width, (3, 2), 32
        self.start, self.shape, self.squares = start, shape, tuple(squares)
        self.last = MLP(math.prod(sides) * channels, [FEATURES], 'relu')
        self.version = VERSION
        self.built = True

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        x = tf.cast(pixels, tf.float32)
        x = convolved(x, tuple(self.shape), self.squares, self.filters, self.version, keras.ops)
        features = self.last(x)
        return tf.reshape(features, tf.concat([tf.shape(pixels)[:-1], [FEATURES]], 0))

    def to_numpy(self) -> NumpyConvolutions:
        return NumpyConvolutions(
            start=self.start,
            shape=tuple(self.shape),
            squares=tuple((size, stride) for size, stride in self.squares),
            filters=[layer.to_numpy() for layer in self.filters],
            last=self.last.to_numpy(),
            version=self.version,
        )

    def save_own_variables(self, store: Any) -> None:
        """Keep the version beside the weights in Keras's files."""
        store['version'] = np.array(self.version)

    def load_own_variables(self, store: Any) -> None:
        self.version = int(np.asarray(store['version'])) if 'version' in store else 1

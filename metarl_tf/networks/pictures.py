"""The small convolutional network that pictures get by default."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.actors import pictures as arithmetic
from metarl_tf.actors.pictures import VERSION, Square, n_windows
from metarl_tf.core.pictures import Picture, sides_of
from metarl_tf.networks.layer import TENSORS, Layer
from metarl_tf.networks.mlp import MLP

FEATURES = 64
"""The width of one picture's features."""

_FIRST_SIDE = 24
_LAST_SIDE = 6


class PictureEncoder(Layer):
    """Maps a flat observation to [each picture's features, its other entries].

    Args:
        width: The width of the flat observation.
        pictures: Where the pictures lie in it.
    """

    saved = ('networks',)
    forward = arithmetic.picture_encoder
    layout = arithmetic.layout
    adds_losses = False

    def __init__(self, width: int, pictures: Sequence[Any]) -> None:
        super().__init__()
        self.networks = [_Convolutions(start, tuple(shape)) for start, shape in pictures]
        self.width = width
        n_pixels = sum(math.prod(shape) for _, shape in pictures)
        self.output_size = FEATURES * len(pictures) + width - n_pixels
        self.built = True

    @property
    def pictures(self) -> list[Picture]:
        """Where the pictures lie in the flat observation."""
        return [Picture(each.start, tuple(each.shape)) for each in self.networks]

    def call(self, observations: Any) -> tf.Tensor:
        """Map [..., O] to [..., output_size].

        The observations may be the `uint8` rows of `core.pictures.pack`. They may also be a tuple
        of their first entries, which hold the pictures, and the rest.
        """
        first, *more = observations if isinstance(observations, tuple) else (observations,)
        if first.dtype != tf.uint8:
            return tf.concat([self.forward(first, TENSORS), *more], -1)
        *pixels, rest = tf.split(first, [*(math.prod(x.shape) for x in self.networks), -1], -1)
        # The other entries are float32, packed as four bytes each.
        floats = tf.concat([tf.shape(rest)[:-1], [rest.shape[-1] // 4, 4]], 0)
        rest = tf.bitcast(tf.reshape(rest, floats), tf.float32)
        features = [network(x) for network, x in zip(self.networks, pixels, strict=True)]
        return tf.concat([*features, rest, *more], -1)


class _Convolutions(Layer):
    """Tiles that bring a picture down to 24 pixels a side, and 3 x 3 filters that bring it to 6."""

    saved = ('filters', 'last', 'version')
    forward = arithmetic.convolutions

    def __init__(self, start: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        sides = sides_of(shape)
        channels = math.prod(shape) // math.prod(sides)
        tile = math.ceil(min(sides) / _FIRST_SIDE)
        if tile > 1:
            size, stride, n_filters = tile, tile, 16
        else:
            size, stride, n_filters = 3, 2 if min(sides) > 8 else 1, 32
        squares: list[Square] = []
        self.filters = []
        while not squares or min(sides) > _LAST_SIDE:
            squares.append((size, stride))
            self.filters.append(MLP(size**2 * channels, [n_filters], 'relu', 'he_uniform'))
            sides = n_windows(sides, size, stride)
            channels = n_filters
            size, stride, n_filters = 3, 2, 32
        self.start = start
        self.shape = shape
        self.squares = tuple(squares)
        self.last = MLP(math.prod(sides) * channels, [FEATURES], 'relu')
        self.version = VERSION
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        """Keep the version beside the weights in Keras's files."""
        store['version'] = np.array(self.version)

    def load_own_variables(self, store: Any) -> None:
        self.version = int(np.asarray(store['version'])) if 'version' in store else 1

"""A causal transformer (Vaswani et al. 2017) that acts from a cache of keys and values.

`actors.layers` has its step. Here is the faster way to run whole sequences, for training.
Axes: N sequences, T steps, P earlier steps, W window, K heads, D the width of a head.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors import layers
from metarl_tf.actors.layers import BIAS_GAIN, after_attention, normalized
from metarl_tf.core import checks
from metarl_tf.core.room import check_weights
from metarl_tf.memories.memory import Memory
from metarl_tf.networks.layer import TENSORS, Layer
from metarl_tf.networks.mlp import MAX_WIDTH, MLP

DEFAULT_WINDOW = 128
MAX_WINDOW = 4096

_HIDDEN = -1e9
"""The score of a step that is out of sight."""


@keras.saving.register_keras_serializable('metarl_tf')
class Transformer(Memory):
    """Layers of attention, each over its last `window` steps.

    The heads of a layer share one key and one value (Shazeer 2019), which keeps the cache small.
    Each learns a bias for every distance back, so no step has a position of its own, and a sequence
    may be of any length. A step is embedded together with the one before it, so that a single layer
    can look up what came of an earlier situation. The state has, for each of the last W - 1 steps,
    a 1 and then each layer's key and value; and then the last step's share of the next embedding.

    Args:
        width: The width of its layers and its output.
        n_layers: Each is attention and then an MLP, with a path around both.
        n_heads: It must divide `width`.
        window: The steps that a layer sees, the present one included.
        **kwargs: The arguments of any Keras layer.
    """

    saved = ('embedding', 'stack')
    forward = layers.transformer

    def __init__(
        self,
        width: int = 64,
        n_layers: int = 2,
        n_heads: int = 4,
        window: int = DEFAULT_WINDOW,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = self.output_size = checks.count('width', width, maximum=MAX_WIDTH // 2)
        self.n_layers = checks.count('n_layers', n_layers, maximum=64)
        self.n_heads = checks.count('n_heads', n_heads)
        self.window = checks.count('window', window, 2, MAX_WINDOW)
        if width % n_heads:
            raise ValueError(f'n_heads must divide the width, {width}, but is {n_heads}.')
        check_weights(f'A Transformer of width {width:,}', 8 * width**2 * n_layers)
        self.step_size = 1 + 2 * n_layers * (width // n_heads)
        self.state_size = (window - 1) * self.step_size + width

    def build(self, inputs_shape: tuple[Any, ...]) -> None:
        """Make the weights."""
        self.embedding = MLP(inputs_shape[-1], [2 * self.width])
        self.stack = [
            _AttentionLayer(self.width, self.n_heads, self.window) for _ in range(self.n_layers)
        ]

    def _sequences(self, inputs: tf.Tensor, state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Attend at all steps at once."""
        kept = self.window - 1
        x, for_next = tf.split(self.embedding(inputs), 2, -1)
        before = tf.zeros_like(x[:, :1]) if state is None else state[:, None, -self.width :]
        x += tf.concat([before, for_next[:, :-1]], 1)
        filled = tf.ones_like(x[..., :1])
        pasts = [None] * self.n_layers
        if state is not None:
            cache = tf.reshape(state[:, : -self.width], (-1, kept, self.step_size))
            filled = tf.concat([cache[..., :1], filled], 1)
            pasts = tf.split(cache[..., 1:], self.n_layers, -1)
        parts = [filled]
        for layer, past in zip(self.stack, pasts, strict=True):
            x, pairs = layer(x, filled[..., 0], past)
            parts.append(pairs)
        cache = tf.concat(parts, -1)[:, -kept:]
        cache = tf.pad(cache, [(0, 0), (kept - cache.shape[1], 0), (0, 0)])
        flat = tf.reshape(cache, (-1, kept * self.step_size))
        return normalized(x, TENSORS), tf.concat([flat, for_next[:, -1]], 1)


class _AttentionLayer(Layer):
    saved = ('projection', 'merge', 'hidden', 'last', 'biases')
    forward = layers.attention_step

    def __init__(self, width: int, n_heads: int, window: int) -> None:
        super().__init__()
        self.projection = MLP(width, [width + 2 * width // n_heads])
        self.merge = MLP(width, [width])
        self.hidden = MLP(width, [2 * width], 'relu')
        self.last = MLP(2 * width, [width])
        # At the start the first head weighs the whole window evenly, and the last the newest steps.
        slopes = np.linspace(0, 1, n_heads)[:, None] ** 3
        start = keras.initializers.Constant(-slopes * np.log1p(np.arange(window)) * 2 / BIAS_GAIN)
        self.biases = self.add_weight((n_heads, window), start, name='biases')
        self.built = True

    def call(  # type: ignore[override]
        self, x: tf.Tensor, filled: tf.Tensor, past: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs, and the keys and values of the past and of these steps."""
        _, steps, width = x.shape
        projected = self.projection(normalized(x, TENSORS))
        heads = self.biases.shape[0]
        pairs = projected[..., width:]
        queries = tf.reshape(projected[..., :width], (-1, steps, heads, width // heads))
        pairs = pairs if past is None else tf.concat([past, pairs], 1)
        keys, values = tf.split(pairs, 2, -1)
        read = windowed_attention(queries, keys, values, filled, BIAS_GAIN * self.biases)
        return after_attention(self, x, tf.reshape(read, (-1, steps, width)), TENSORS), pairs


def windowed_attention(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, filled: tf.Tensor, biases: tf.Tensor
) -> tf.Tensor:
    """Return [N, T, K, D]: what each step reads from itself and the W - 1 steps before it.

    Each softmax has one more score, of zero, for a value of zero. So a head can read nothing, and
    the size of what it reads tells how many steps matched, which a mean would hide. Time and
    memory grow with T W, not with the square of T.

    Args:
        queries: [N, T, K, D].
        keys: [N, P + T, D], where P is below W.
        values: The same.
        filled: [N, P + T]: 1 where there was a step, and else 0.
        biases: [K, W], added to the score of the step that lies this far back.
    """
    steps = queries.shape[1]
    window = biases.shape[1]
    if steps <= 2 * window:
        return _attend(queries, keys, values, filled, biases)
    # Time is cut into blocks of W steps. A block's queries see its keys and the previous block's.
    n_blocks = math.ceil(steps / window)
    before = window - (keys.shape[1] - steps)
    after = n_blocks * window - steps

    def blocks(x: tf.Tensor, before: int) -> tf.Tensor:
        padded = tf.pad(x, [(0, 0), (before, after)] + [(0, 0)] * (len(x.shape) - 2))
        return tf.reshape(padded, (-1, padded.shape[1] // window, window, *x.shape[2:]))

    def rows(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, (-1, *x.shape[2:]))

    def with_previous(x: tf.Tensor) -> tf.Tensor:
        x = blocks(x, before)
        return rows(tf.concat([x[:, :-1], x[:, 1:]], 2))

    read = _attend(
        rows(blocks(queries, 0)),
        with_previous(keys),
        with_previous(values),
        with_previous(filled),
        biases,
    )
    return tf.reshape(read, (-1, n_blocks * window, *queries.shape[2:]))[:, :steps]


def _attend(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, filled: tf.Tensor, biases: tf.Tensor
) -> tf.Tensor:
    _, steps, heads, width = queries.shape
    n_keys = keys.shape[1]
    queries = tf.reshape(queries * width**-0.5, (-1, steps * heads, width))
    scores = tf.matmul(queries, keys, transpose_b=True) + _by_distance(biases, steps, n_keys)
    scores += _HIDDEN * (1 - filled[:, None])
    top = tf.stop_gradient(tf.maximum(tf.reduce_max(scores, -1, keepdims=True), 0))
    weights = tf.exp(scores - top)
    read = (weights @ values) / (tf.reduce_sum(weights, -1, keepdims=True) + tf.exp(-top))
    return tf.reshape(read, (-1, steps, heads, width))


def _by_distance(biases: tf.Tensor, steps: int, n_keys: int) -> tf.Tensor:
    """Return [T K, n_keys]: each pair's bias, or `_HIDDEN`. The last query goes with the last key.

    Each row is the row above, shifted by one. Tiling one row and reshaping the result one column
    narrower gives that pattern, with a far cheaper gradient than a gather has.
    """
    near = tf.reverse(biases[:, :n_keys], [1])
    size = n_keys + steps
    line = tf.pad(near, [(0, 0), (n_keys - near.shape[1], steps)], constant_values=_HIDDEN)
    lines = tf.reshape(tf.tile(line, [1, steps])[:, :-steps], (-1, steps, size - 1))
    return tf.reshape(tf.transpose(lines[:, :, steps - 1 :], [1, 0, 2]), (-1, n_keys))

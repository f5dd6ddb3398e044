"""A user's memory in TensorFlow, and any Keras cell, with its state as one float32 vector.

Actors, batches and exports carry a state in that form. A value that float32 cannot hold becomes
several pieces. The first piece is the value, rounded, and the others hold the rounding error. So
gradients flow through the first, and the others are zero for a small whole number.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from metarl_tf.core import checks
from metarl_tf.memories.memory import Memory

_PIECES = {
    tf.int32: 2,
    tf.uint32: 3,
    tf.int64: 3,
    tf.uint64: 3,
    tf.float64: 4,
    tf.complex64: 2,
    tf.complex128: 8,
}

_LARGEST = {tf.int32: 2.0**31 - 2**7, tf.int64: 2.0**63 - 2**39}
"""The largest float32 that each type holds."""

_USUAL_EXPONENT = 60
"""A float64 beyond 2 to this power, or its inverse, is scaled into the range of float32."""


class _Adapter(Memory):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self._input_size = input_size

    def example(self) -> tf.Tensor:
        """Return its outputs for some zeros."""
        return self.call(tf.zeros((2, 3, self._input_size)), None)[0]


class UsersMemory(_Adapter):
    """Any layer with the members of `Memory`.

    The state is flat: 1 once it has begun, the first piece of each of the layer's own tensors, and
    then their other pieces.
    """

    def __init__(self, input_size: int, layer: Any) -> None:
        super().__init__(input_size)
        if isinstance(layer, type):
            raise TypeError(f'memory must be an instance, such as {layer.__name__}(), not a class.')
        if not (isinstance(layer, keras.Layer) and callable(getattr(layer, 'initial_state', None))):
            raise TypeError(
                "memory must be 'gru', 'lstm', 'transformer', or a Keras layer with the members of "
                f'metarl_tf.memories.Memory, but got {layer!r}. A Keras RNN cell goes in cell=.'
            )
        self.layer = layer
        name = type(layer).__name__
        blank = tf.nest.map_structure(tf.convert_to_tensor, layer.initial_state(2))
        results = layer(tf.zeros((2, 1, input_size)), blank)
        self.output_size = _check_results(layer, input_size, blank, results)
        parts = zip(tf.nest.flatten(blank), tf.nest.flatten(results[1]), strict=True)
        dtypes = [_kept_dtype(name, first.dtype, later.dtype) for first, later in parts]
        self._dtypes = tuple(dtype.name for dtype in dtypes)
        if 'float64' in self._dtypes and layer.compute_dtype == 'float32':
            layer.autocast = False  # Keras would round the state at each step.
        sizes = [math.prod(part.shape[1:]) for part in tf.nest.flatten(blank)]
        other_pieces = []
        for size, dtype in zip(sizes, dtypes, strict=True):
            other_pieces += [size] * (n_pieces(dtype) - 1)
        self._sizes = (1, *sizes, *other_pieces)
        self.state_size = sum(self._sizes)
        self.built = True

    def call(self, inputs: tf.Tensor, state: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs and the last state."""
        blank = self.layer.initial_state(inputs.shape[0] or tf.shape(inputs)[0])
        begun, *pieces = tf.split(self._or_blank(state, inputs), self._sizes, 1)
        dtypes = [tf.as_dtype(name) for name in self._dtypes]
        firsts, others = pieces[: len(dtypes)], iter(pieces[len(dtypes) :])
        parts = []
        for start, first, dtype in zip(tf.nest.flatten(blank), firsts, dtypes, strict=True):
            start = tf.convert_to_tensor(start)
            kept = from_pieces([first, *itertools.islice(others, n_pieces(dtype) - 1)], dtype)
            kept = tf.cast(tf.reshape(kept, (-1, *start.shape[1:])), start.dtype)
            has_begun = tf.reshape(begun > 0, (-1, *[1] * (len(start.shape) - 1)))
            parts.append(tf.where(has_begun, kept, start))

        outputs, state = self.layer(inputs, tf.nest.pack_sequence_as(blank, parts))
        split = [
            to_pieces(tf.reshape(tf.cast(part, dtype), (-1, first.shape[1])))
            for part, first, dtype in zip(tf.nest.flatten(state), firsts, dtypes, strict=True)
        ]
        flat = [x[0] for x in split] + [piece for x in split for piece in x[1:]]
        return tf.cast(outputs, tf.float32), tf.concat([tf.ones_like(begun), *flat], 1)


class KerasCell(_Adapter):
    """A Keras RNN cell."""

    saved = ('cell',)

    def __init__(self, input_size: int, cell: keras.Layer) -> None:
        super().__init__(input_size)
        is_cell = isinstance(cell, keras.Layer) and not isinstance(cell, keras.layers.RNN)
        if not (is_cell and hasattr(cell, 'state_size')):
            raise TypeError(
                f'cell must be a Keras RNN cell, such as keras.layers.LSTMCell(64); got {cell!r}.'
            )
        self.cell = cell
        self.state_sizes = tuple(int(size) for size in tf.nest.flatten(cell.state_size))
        self.state_size = sum(self.state_sizes)
        outputs, _ = self._step(tf.zeros((1, input_size)), self.initial_state(1))
        self.output_size = int(outputs.shape[-1])
        self.built = True

    def call(self, inputs: tf.Tensor, state: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outputs and the last state."""
        state = self._or_blank(state, inputs)
        if inputs.shape[1] == 1:
            outputs, state = self._step(inputs[:, 0], state)
            return outputs[:, None], state
        blank = tf.zeros((tf.shape(inputs)[0], self.output_size))
        outputs, states = tf.scan(
            lambda carry, step: self._step(step, carry[1]),
            tf.transpose(inputs, [1, 0, 2]),
            initializer=(blank, state),
        )
        return tf.transpose(outputs, [1, 0, 2]), states[-1]

    def _step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        structure = self.cell.state_size
        parts = tf.nest.pack_sequence_as(
            structure if tf.nest.is_nested(structure) else [structure],
            tf.split(state, self.state_sizes, -1),
        )
        results = self.cell(inputs, parts)
        for result in tf.nest.flatten(results):
            _check_real(f'The outputs and the state of {type(self.cell).__name__}', result)
        outputs, parts = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), results)
        return outputs, tf.concat(tf.nest.flatten(parts), -1)


def _check_results(layer: Any, input_size: int, blank: Any, results: Any) -> int:
    """Check what a memory made of two rows of one step, and return its `output_size`."""
    name = type(layer).__name__
    if not (isinstance(results, tuple | list) and len(results) == 2):
        raise TypeError(f'{name}.call must return (outputs, state), but got {results!r:.200}.')
    outputs, state = results
    size = checks.count(f'{name}.output_size', getattr(layer, 'output_size', None))
    if tuple(outputs.shape) != (2, 1, size):
        raise ValueError(
            f'{name} must map inputs of shape (2, 1, {input_size}) to (2, 1, output_size), '
            f'where that is {size}, but gave {outputs.shape}.'
        )
    shapes = [tuple(part.shape) for part in tf.nest.flatten(blank)]
    later = [tuple(part.shape) for part in tf.nest.flatten(state)]
    if later != shapes or any(shape[:1] != (2,) for shape in shapes):
        raise ValueError(
            f'The state of {name} must keep its shapes, each with a first axis of n. With an n '
            f'of 2, initial_state gave {shapes}, and call gave {later}.'
        )
    _check_real(f'The outputs of {name}', outputs)
    return size


def _check_real(what: str, values: tf.Tensor) -> None:
    if values.dtype.is_complex:
        raise TypeError(
            f'{what} must be real, but are {values.dtype.name}. Put the real and the imaginary '
            'parts side by side. The state of a Memory, given as memory=, may be complex.'
        )


def _kept_dtype(name: str, blank: tf.DType, later: tf.DType) -> tf.DType:
    """Return the dtype in which a part of a memory's state is kept between steps."""
    if not (later.is_numeric or later.is_bool):
        raise TypeError(f'The state of {name} must be numbers, but a part is {later.name}.')
    is_lost = n_pieces(later) > 1 or (later.is_floating and not blank.is_floating)
    if later != blank and is_lost:
        raise TypeError(
            f'The state of {name} must keep its dtypes, but initial_state gave {blank.name} where '
            f'call gave {later.name}. Make the blank state {later.name} too.'
        )
    return later if n_pieces(later) > 1 else tf.float32


def n_pieces(dtype: tf.DType) -> int:
    """Return how many float32 numbers hold one value of a dtype."""
    return _PIECES.get(dtype, 1)


def to_pieces(x: tf.Tensor) -> list[tf.Tensor]:
    """Return float32 tensors of the same shape, from which `from_pieces` gives `x` exactly."""
    if n_pieces(x.dtype) == 1:
        return [tf.cast(x, tf.float32)]
    if x.dtype.is_complex:
        return [*to_pieces(tf.math.real(x)), *to_pieces(tf.math.imag(x))]
    if x.dtype == tf.float64:
        return _float_pieces(x)
    rest = tf.cast(x, _signed(x.dtype))
    pieces = []
    for _ in range(n_pieces(x.dtype)):
        pieces.append(tf.minimum(tf.cast(rest, tf.float32), _LARGEST[rest.dtype]))
        rest -= tf.cast(pieces[-1], rest.dtype)
    return pieces


def from_pieces(pieces: Sequence[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
    """Invert `to_pieces`."""
    if n_pieces(dtype) == 1:
        return tf.cast(pieces[0], dtype)
    if dtype.is_complex:
        half = len(pieces) // 2
        parts = (from_pieces(x, dtype.real_dtype) for x in (pieces[:half], pieces[half:]))
        return tf.complex(*parts)
    if dtype == tf.float64:
        high, middle, low, exponent = (tf.cast(piece, dtype) for piece in pieces)
        return (high + middle + low) * _two_to(exponent)
    return tf.cast(sum(tf.cast(piece, _signed(dtype)) for piece in pieces), dtype)


def _float_pieces(x: tf.Tensor) -> list[tf.Tensor]:
    """Return three pieces of the digits, and the power of two that they are to be scaled by."""
    is_ordinary = tf.math.is_finite(x) & (x != 0)
    size = tf.stop_gradient(tf.where(is_ordinary, tf.abs(x), tf.ones_like(x)))
    exponent = tf.round(tf.math.log(size) / tf.math.log(tf.constant(2, x.dtype)))
    exponent = tf.where(abs(exponent) > _USUAL_EXPONENT, exponent, tf.zeros_like(x))
    exponent = tf.clip_by_value(exponent, -1000, 1000)
    rest = x * _two_to(-exponent)
    pieces = []
    for _ in range(3):
        pieces.append(tf.cast(rest, tf.float32))
        rest = tf.where(is_ordinary, rest - tf.cast(pieces[-1], x.dtype), tf.zeros_like(x))
    return [*pieces, tf.cast(exponent, tf.float32)]


def _two_to(exponent: tf.Tensor) -> tf.Tensor:
    return tf.pow(tf.constant(2, exponent.dtype), tf.stop_gradient(exponent))


def _signed(dtype: tf.DType) -> tf.DType:
    return tf.int32 if dtype == tf.int32 else tf.int64

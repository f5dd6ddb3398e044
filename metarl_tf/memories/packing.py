"""A state of any dtype as float32 numbers, which is what actors, batches and exports carry.

A value that float32 cannot hold becomes several pieces. The first is the value itself, rounded, and
the others are what that leaves out. So they are zero for a small whole number, and gradients flow.
"""

from collections.abc import Sequence

import tensorflow as tf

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
    rest, pieces = tf.cast(x, _signed(x.dtype)), []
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
    rest, pieces = x * _two_to(-exponent), []
    for _ in range(3):
        pieces.append(tf.cast(rest, tf.float32))
        rest = tf.where(is_ordinary, rest - tf.cast(pieces[-1], x.dtype), tf.zeros_like(x))
    return [*pieces, tf.cast(exponent, tf.float32)]


def _two_to(exponent: tf.Tensor) -> tf.Tensor:
    return tf.pow(tf.constant(2, exponent.dtype), tf.stop_gradient(exponent))


def _signed(dtype: tf.DType) -> tf.DType:
    return tf.int32 if dtype == tf.int32 else tf.int64

"""Stand-ins for NumPy's arrays that compute in TensorFlow, so that NumPy code can be exported.

NumPy dispatches its functions to a `Traced` argument, which calls the `keras.ops` function instead.
Floats are float32 and integers int32, which is what LiteRT computes in.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.networks.layer import TENSORS

_RENAMED = {
    'around': 'round',
    'bitwise_and': 'logical_and',
    'bitwise_or': 'logical_or',
    'bitwise_xor': 'logical_xor',
    'invert': 'logical_not',
    'remainder': 'mod',
    'rint': 'round',
}
"""NumPy's functions that `keras.ops` has by another name. The bitwise ones are for masks."""

_NARROW = {'f': 'float32', 'i': 'int32', 'u': 'int32', 'b': 'bool'}


class UntraceableError(TypeError):
    """Code did something with a traced array that a fixed graph cannot."""


class _Namespace:
    """The array namespace of traced arrays."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(_apply, name)

    @property
    def activations(self) -> dict[str, Callable[..., Any]]:
        return {name: getattr(self, name) for name in TENSORS.activations}


TRACED = _Namespace()


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UntraceableError(what)

    return refuse


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: _apply(name, self, *args, **kwargs)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A tensor with the operators and the usual methods of a NumPy array."""

    xp = TRACED

    def __init__(self, tensor: Any) -> None:
        self.tensor = tf.convert_to_tensor(untraced(tensor))
        self.shape = tuple(self.tensor.shape)
        self.ndim = len(self.tensor.shape)
        self.dtype = np.dtype(self.tensor.dtype.name)
        self.size = self.tensor.shape.num_elements()

    all, any, argmax, argmin = map(_method, ('all', 'any', 'argmax', 'argmin'))
    clip, copy, cumsum, max, mean = map(_method, ('clip', 'copy', 'cumsum', 'max', 'mean'))
    flatten = _method('ravel')
    T = property(_method('transpose'))
    min, ravel, repeat, squeeze = map(_method, ('min', 'ravel', 'repeat', 'squeeze'))
    std, sum, swapaxes, var = map(_method, ('std', 'sum', 'swapaxes', 'var'))

    __bool__ = _refusal("it branches on an array's values. Use np.where instead")
    __setitem__ = _refusal('it edits an array in place. Make a new one with np.where instead')
    __array__ = __float__ = __index__ = _refusal(
        "it reads an array's values, or indexes by them. Use np.where, np.take or one-hot codes"
    )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> 'Traced':
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, Traced | np.ndarray | list) for part in parts):
            raise UntraceableError('it indexes by an array. Use np.take or one-hot codes instead')
        return Traced(self.tensor[index])

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if 'out' in options:
            raise UntraceableError('it edits an array in place. Write x = x + y, not x += y')
        name = ufunc.__name__ if method == '__call__' else f'{ufunc.__name__}.{method}'
        return _typed(name, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _typed(function.__name__, *args, **options)

    def astype(self, dtype: Any, copy: bool = True) -> 'Traced':
        """Return the values as floats, integers or flags."""
        return Traced(tf.cast(self.tensor, _NARROW[np.dtype(dtype).kind]))

    def reshape(self, *shape: Any) -> 'Traced':
        """Return the values in another shape."""
        return Traced(tf.reshape(self.tensor, np.ravel(shape).astype(np.int32)))


def untraced(value: Any) -> Any:
    """Return a value with tensors in place of its traced arrays, and its constants narrowed."""
    if isinstance(value, Traced):
        return value.tensor
    if isinstance(value, np.ndarray):
        return value.astype(_NARROW[value.dtype.kind])
    if isinstance(value, np.generic):
        return value.item()
    return type(value)(map(untraced, value)) if type(value) in (list, tuple) else value


def traced(value: Any) -> Any:
    """Invert `untraced`."""
    return tf.nest.map_structure(lambda x: Traced(x) if tf.is_tensor(x) else x, value)


def _typed(name: str, *args: Any, dtype: Any = None, **options: Any) -> Any:
    result = _apply(name, *args, **options)
    return result if dtype is None else result.astype(dtype)


def _apply(name: str, *args: Any, **options: Any) -> Any:
    function = _PLAINER.get(name) or getattr(TENSORS, _RENAMED.get(name, name), None)
    if function is None:
        raise UntraceableError(f'it calls {name}, which keras.ops does not have')
    return traced(function(*untraced(args), **{k: untraced(x) for k, x in options.items()}))


def _in_one_dtype(x: Any, y: Any) -> list[tf.Tensor]:
    x, y = tf.convert_to_tensor(x), tf.convert_to_tensor(y)
    dtype = keras.backend.result_type(x.dtype.name, y.dtype.name)
    return [tf.cast(x, dtype), tf.cast(y, dtype)]


def _argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> tf.Tensor:
    x = tf.cast(tf.reshape(x, [-1]) if axis is None else x, tf.float32)
    places = tf.argmax(x, axis or 0, tf.int32)
    return tf.expand_dims(places, axis or 0) if keepdims else places


_PLAINER: dict[str, Callable[..., tf.Tensor]] = {
    'add': lambda x, y: tf.add(*_in_one_dtype(x, y)),
    'argmax': _argmax,
    'argmin': lambda x, *args, **options: _argmax(-tf.cast(x, tf.float32), *args, **options),
    'where': lambda condition, x, y: tf.where(tf.cast(condition, tf.bool), *_in_one_dtype(x, y)),
}
"""Substitutes for functions of `keras.ops` that use operations LiteRT lacks, or need one dtype."""

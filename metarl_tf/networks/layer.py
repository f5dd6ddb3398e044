"""The form of a layer that Keras trains and NumPy acts with."""

import functools
import inspect
from types import SimpleNamespace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors import layers
from metarl_tf.actors.arrays import ACTIVATIONS, Frozen, Functions, is_arithmetic
from metarl_tf.core import spaces
from metarl_tf.core.runtime import read
from metarl_tf.saving.names import is_ours

_ACTIVATIONS = {name: keras.activations.get(name) for name in ACTIVATIONS}
_ACTIVATION_NAMES = {function: name for name, function in _ACTIVATIONS.items()}


def _matmul(x: tf.Tensor, kernel: Any) -> tf.Tensor:
    kernel = tf.convert_to_tensor(kernel)  # Under MAML there is one for each task.
    if len(kernel.shape) == 2 and len(x.shape) != 2:
        return tf.tensordot(x, kernel, 1)
    return tf.matmul(x, kernel)


_ADDED = {**_ACTIVATIONS, 'activations': _ACTIVATIONS, 'matmul': _matmul}

TENSORS = SimpleNamespace(**{k: x for k, x in vars(keras.ops).items() if k[0] != '_'} | _ADDED)
"""The array namespace of training: `keras.ops`, with what `actors.arrays.NUMPY` adds to NumPy."""


class Layer(keras.layers.Layer):
    """A Keras layer whose arithmetic is one method, `forward(self, inputs, xp)`.

    `xp` is an array namespace, with the functions that NumPy and `keras.ops` share, and the
    activations. In training it is TensorFlow's. In acting it is NumPy's, and `self` is a copy of
    the layer that has only its public attributes and the methods that end with `xp`.

    Those attributes may be weights, numbers, text, arrays, `keras.layers.Dense` layers, other
    layers of this kind, and lists, tuples or dicts of them. A layer that holds any other Keras
    layer works too, but acts through TensorFlow, which is slower.
    """

    def forward(self, *inputs: Any) -> Any:
        """Return the layer's outputs. A subclass names its inputs, and last of all `xp`."""
        raise NotImplementedError(f'{type(self).__name__} must define forward(..., xp).')

    def call(self, inputs: tf.Tensor) -> Any:
        """Apply `forward` to tensors."""
        return self.forward(inputs, TENSORS)

    def to_numpy(self) -> Any:
        """Return a `Frozen` copy, with the present weights."""
        return freeze(self)

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Build it as it was built. With no `build` of its own, its first call does that."""
        if type(self).build is not keras.layers.Layer.build:
            super().build_from_config(config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Build it again, without any of Keras's own arguments that its constructor lacks."""
        taken = inspect.signature(cls.__init__).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
            config = {name: value for name, value in config.items() if name in taken}
        return super().from_config(config)


class Readout(Layer):
    """A `Layer` for `RecurrentPolicy(readout=)`. It defines `forward(self, memory, inputs, xp)`."""

    def call(self, memory: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        """Map the memory's output, [B, H], and the same steps' inputs, [B, I], to [B, F]."""
        return self.forward(memory, inputs, TENSORS)


class NeedsTensorFlowError(TypeError):
    """A layer, or one within it, has no `forward` for NumPy to run."""


def has_forward(layer: Any) -> bool:
    """Return whether a layer's class computes by a `forward` over an array namespace."""
    return 'forward' in dict(_functions_of(layer.__class__))


def freeze(layer: keras.Layer) -> Any:
    """Return a `Frozen` copy of a layer, or raise `NeedsTensorFlowError`."""
    if not (has_forward(layer) and (is_ours(type(layer)) or _is_float32(layer))):
        raise NeedsTensorFlowError(f'{type(layer).__name__} cannot run in NumPy.')
    attributes = vars(layer)
    copies = {}
    for name in _own_names(tuple(attributes)):
        value = attributes[name]
        copy = value if type(value) in _PLAIN else _copy(value)  # TD3 does this at every env step.
        if copy is not _LEFT_OUT:
            copies[name] = copy
    return Frozen.of(_functions_of(layer.__class__), copies)


def check_forward(layer: Layer, *widths: int, name: str) -> None:
    """Refuse a user's layer whose `forward` trains, but fails in NumPy on rows of these widths."""
    try:
        frozen = layer.to_numpy()
    except NeedsTensorFlowError:
        return
    try:
        results = frozen(*(np.zeros((2, width), np.float32) for width in widths))
    except Exception as error:  # Users' code fails with errors of any kind.
        raise TypeError(
            f'{name}.forward fails in NumPy ({type(error).__name__}: {error}). It may use the '
            "functions of xp, and the layer's public weights, numbers and Dense layers."
        ) from error
    for result in tf.nest.flatten(results):
        if not (isinstance(result, np.ndarray) and result.dtype == np.float32):
            raise TypeError(
                f'In NumPy, {name}.forward must return float32 arrays, but gave {result!r:.100}. '
                "Compute with xp alone, and make constant arrays with dtype='float32'."
            )


_PLAIN = frozenset({bool, int, float, str, type(None), np.ndarray})

_LEFT_OUT = object()
"""The copy of something that is neither data nor a layer, such as an initialiser."""


@functools.singledispatch
def _copy(value: Any) -> Any:
    """Return what a frozen layer has in place of an attribute's value."""
    return _LEFT_OUT


for _kind in (int, float, str, type(None), np.ndarray, np.number, spaces.Dict, spaces.Tuple):
    _copy.register(_kind, lambda value: value)
_copy.register(keras.Variable, read)
_copy.register(Layer, lambda layer: layer.to_numpy())


@_copy.register(list)
@_copy.register(tuple)
def _copy_items(items: Any) -> Any:
    copies = [*map(_copy, items)]
    if any(copy is _LEFT_OUT for copy in copies):
        return _LEFT_OUT
    return tuple(copies) if isinstance(items, tuple) else copies


@_copy.register(dict)
def _copy_values(values: dict[Any, Any]) -> Any:
    return {key: copy for key, x in values.items() if (copy := _copy(x)) is not _LEFT_OUT}


@_copy.register(keras.Layer)
def _copy_dense(layer: keras.Layer) -> Any:
    is_plain = type(layer) is keras.layers.Dense and _is_float32(layer) and not layer.lora_enabled
    if not (is_plain and layer.activation in _ACTIVATION_NAMES):
        raise NeedsTensorFlowError(f'{type(layer).__name__} cannot run in NumPy.')
    if not layer.built:  # Nothing has called it.
        return _LEFT_OUT
    attributes = {
        'kernel': read(layer.kernel),
        'bias': read(layer.bias) if layer.use_bias else 0.0,
        'activation': _ACTIVATION_NAMES[layer.activation],
    }
    return Frozen.of((('forward', layers.dense),), attributes)


def _is_float32(layer: keras.Layer) -> bool:
    return layer.dtype_policy.name == 'float32'


@functools.cache
def _functions_of(cls: type) -> Functions:
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if 'call' in vars(base) and not is_ours(base):  # It no longer goes by an inherited one.
            found.pop('forward', None)
        found |= {name: member for name, member in vars(base).items() if is_arithmetic(member)}
    return tuple(found.items())


@functools.lru_cache(maxsize=256)
def _own_names(names: tuple[str, ...]) -> list[str]:
    """Return the names of a layer's attributes that are public, and are not Keras's."""
    return sorted(name for name in set(names) - _kerass_attributes() if name[0] != '_')


@functools.cache
def _kerass_attributes() -> frozenset[str]:
    return frozenset(vars(keras.layers.Layer(name='blank')))

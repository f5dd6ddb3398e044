"""Running a layer's arithmetic in NumPy: an array namespace, and a copy of the weights.

A layer's arithmetic is a function `(w, *inputs, xp)`. In training, `w` is the Keras layer and `xp`
has TensorFlow's operations. In acting, `w` is a `Frozen` copy of the layer and `xp` is `NUMPY`.
"""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import scipy  # It loads `special` at first use.

Functions = tuple[tuple[str, Callable[..., Any]], ...]
"""A layer's arithmetic, as pairs of a method's name and its function."""

_ZERO, _HALF = np.array(0, np.float32), np.array(0.5, np.float32)
"""NumPy computes faster with these than with Python's numbers."""


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return _HALF * np.tanh(_HALF * x) + _HALF


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    'elu': _elu,
    'gelu': lambda x: x * scipy.special.ndtr(x),
    'leaky_relu': lambda x: np.maximum(x, 0.2 * x),
    'linear': lambda x: x,
    'relu': lambda x: np.maximum(x, _ZERO),
    'selu': lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    'sigmoid': _sigmoid,
    'silu': lambda x: x * _sigmoid(x),
    'softplus': lambda x: np.logaddexp(x, 0),
    'softsign': lambda x: x / (1 + np.abs(x)),
    'tanh': np.tanh,
}


def _matmul(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return `x @ kernel` as one product for each row, so that no row depends on its batch."""
    if x.ndim == 2:
        return x @ kernel if len(x) == 1 and kernel.ndim == 2 else (x[:, None] @ kernel)[:, 0]
    return (x.reshape(len(x), -1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)


def _mean(x: np.ndarray, axis: Any = None, keepdims: Any = False) -> np.ndarray:
    total = np.add.reduce(x, axis, keepdims=keepdims)
    return total / (x.size // total.size)


_ADDED = {
    **ACTIVATIONS,
    'activations': ACTIVATIONS,
    'cast': lambda x, dtype: x.astype(dtype, copy=False),
    'erf': lambda x: scipy.special.erf(x),
    'matmul': _matmul,
    'softmax': lambda x, axis=-1: scipy.special.softmax(x, axis),
    # NumPy's own versions of these take longer to check their arguments than to compute.
    'argmax': lambda x, axis=None, **options: x.argmax(axis, **options),
    'clip': lambda x, low, high: np.minimum(np.maximum(x, low), high),
    'mean': _mean,
    'reshape': lambda x, shape: x.reshape(shape),
    'sum': lambda x, axis=None, keepdims=False: np.add.reduce(x, axis, keepdims=keepdims),
    'transpose': lambda x, axes=None: x.transpose(axes),
    'zeros_like': lambda x, dtype=None: np.zeros(x.shape, dtype or x.dtype),
}

NUMPY = SimpleNamespace(**{k: x for k, x in vars(np).items() if k[0] != '_'} | _ADDED)
"""NumPy, with the activations of `keras.ops` and a `matmul` whose rows are independent."""


def namespace_of(array: Any) -> Any:
    """Return the array namespace for an array: `NUMPY`, unless an export is tracing it."""
    return NUMPY if type(array) is np.ndarray else getattr(array, 'xp', NUMPY)


def is_arithmetic(function: Any) -> bool:
    """Return whether something is a function whose last parameter is the array namespace, `xp`."""
    if not inspect.isfunction(function):
        return False
    return list(inspect.signature(function).parameters)[-1:] == ['xp']


class Frozen:
    """A copy of a layer: arrays for its weights, and its arithmetic as methods.

    Calling it calls `forward`. A method that takes nothing but `xp` depends on the weights alone,
    so it is computed only once.
    """

    __slots__ = ('__dict__', '_constants')

    functions: ClassVar[Functions]
    forward: Callable[..., Any]
    _constants: dict[str, Any]

    @staticmethod
    def of(functions: Functions, attributes: dict[str, Any]) -> Any:
        """Return a layer with these methods and attributes."""
        layer = _class_with(functions)()
        layer.__dict__ = attributes
        layer._constants = {}
        return layer

    def __call__(self, *inputs: Any) -> Any:
        """Apply the layer to [B, ...] rows."""
        return self.forward(*inputs, namespace_of(inputs[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen.of, (self.functions, vars(self))

    def replace(self, **attributes: Any) -> Self:
        """Return a copy in which these attributes differ."""
        return self.of(self.functions, vars(self) | attributes)


@functools.lru_cache(maxsize=256)
def _class_with(functions: Functions) -> type:
    """Return the subclass of `Frozen` that has these functions as its methods."""
    methods = {
        name: function if len(inspect.signature(function).parameters) > 2 else _once(name, function)
        for name, function in functions
    }
    return type('Frozen', (Frozen,), {**methods, 'functions': functions})


def _once(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that computes a function of the weights at its first call, and keeps it."""

    def method(layer: Frozen, xp: Any) -> Any:
        if name not in layer._constants:
            layer._constants[name] = function(layer, NUMPY)
        return layer._constants[name]

    return method

"""Activations by name, since a name can be saved and has a NumPy twin."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh(0.5 * x) + 0.5


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


NUMPY_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    'elu': _elu,
    'gelu': lambda x: x * scipy.special.ndtr(x),
    'leaky_relu': lambda x: np.maximum(x, 0.2 * x),
    'linear': lambda x: x,
    'relu': lambda x: np.maximum(x, 0),
    'selu': lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    'sigmoid': _sigmoid,
    'silu': lambda x: x * _sigmoid(x),
    'softplus': lambda x: np.logaddexp(x, 0),
    'softsign': lambda x: x / (1 + np.abs(x)),
    'tanh': np.tanh,
}
_ALIASES = {'identity': 'linear', 'swish': 'silu'}


def activation_name(argument: str, activation: Any) -> str:
    """Return the name of None, a name, or a function such as `tf.nn.relu`."""
    name = 'linear' if activation is None else activation
    if str(getattr(activation, '__module__', '')).startswith(('tensorflow', 'keras')):
        name = getattr(activation, '__name__', activation)
    if isinstance(name, str) and _ALIASES.get(name, name) in NUMPY_ACTIVATIONS:
        return _ALIASES.get(name, name)
    raise ValueError(
        f'{argument} must be None or one of {", ".join(NUMPY_ACTIVATIONS)}, by name or as '
        f"TensorFlow's or Keras's function, but got {activation!r}. For any other, pass a Keras "
        'model of your own as trunk=.'
    )

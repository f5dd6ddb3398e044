"""PyTorch's and TensorFlow 1's functions and classes, recognised by their names alone."""

from typing import Any

import keras

from metarl_tf.compat.notices import warn_once

_PYTORCH: dict[str, Any] = {
    'xavier_uniform_': 'glorot_uniform',
    'xavier_normal_': 'glorot_normal',
    'kaiming_uniform_': 'he_uniform',
    'kaiming_normal_': 'he_normal',
    'orthogonal_': 'orthogonal',
    'zeros_': 'zeros',
    'ones_': 'ones',
    'eye_': 'identity',
    'normal_': keras.initializers.RandomNormal(0, 1),
    'uniform_': keras.initializers.RandomUniform(0, 1),
    'leakyrelu': 'leaky_relu',
    'identity': 'linear',
}
_SAME_NAME = 'relu tanh sigmoid elu gelu selu silu softplus softsign leaky_relu'
_OPTIMIZERS = ('adam', 'adamw', 'adagrad', 'adadelta', 'rmsprop', 'sgd')
_PYTORCH |= {name: name for name in (*_SAME_NAME.split(), *_OPTIMIZERS)}


def modern_value(keyword: str, value: Any) -> Any:
    """Return Keras's name for an old activation, initialiser or optimiser, or else the value."""
    named = value if hasattr(value, '__qualname__') else type(value)
    module, name = getattr(named, '__module__', None) or '', getattr(named, '__name__', '').lower()
    if not callable(value):
        return value
    if module.partition('.')[0] == 'torch':
        if name not in _PYTORCH:
            raise ValueError(f"{keyword} is PyTorch's {named.__name__}, which has no twin here.")
        if _PYTORCH[name] == 'leaky_relu':
            warn_once("leaky_relu has TensorFlow's slope of 0.2 here, not PyTorch's.")
        return _PYTORCH[name]
    if module.startswith('tensorflow.python.training'):
        name = name.removesuffix('optimizer').replace('gradientdescent', 'sgd')
        return name if name in _OPTIMIZERS else value
    return value

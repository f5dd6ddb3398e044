"""What a user can set on Keras layers, and how training takes account of it."""

import numbers
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import runtime
from metarl_tf.saving.migrations import gained_parts
from metarl_tf.saving.rules import KINDS
from metarl_tf.saving.state import named_parts

_TRAINING_MODE = ('Dropout', 'Noise', 'Random', 'BatchNormalization', 'SpectralNormalization')
"""Words in the names of the Keras layers that act otherwise in training than in inference."""


def check_keras() -> None:
    """Refuse a global setting of Keras that the networks cannot be built under."""
    for name, value, needed, remedy in (
        ('backend', keras.backend.backend(), 'tensorflow', 'set KERAS_BACKEND=tensorflow'),
        ('floatx', keras.config.floatx(), 'float32', "call keras.config.set_floatx('float32')"),
        ('dtype policy', keras.config.dtype_policy().name, 'float32', 'give your layers dtype='),
    ):
        if value != needed:
            raise ValueError(f"Keras's {name} must be {needed!r}, but is {value!r}: {remedy}.")


def layers_in(*targets: Any) -> list[Any]:
    """Return the Keras layers in objects' state, with all that are nested in them."""
    parts = (part for target in targets for _, part in named_parts(target))
    found = (x for part in parts if isinstance(part, keras.Layer) for x in part._flatten_layers())
    return list({id(layer): layer for layer in found}.values())


def fingerprint(layers: Iterable[Any]) -> int:
    """Return a hash of what a traced function takes for constant, so that it can be traced again.

    It covers which weights are frozen, their regularisers and constraints, and the arrays that
    layers hold beside their weights, such as the mean that a `Normalization` has adapted to. It
    also covers the flags that make a layer with stored weights compute as an earlier release did.
    """
    found: list[Any] = []
    for layer in layers:
        found.append(_rule_key(layer.activity_regularizer))
        for variable in layer._trainable_variables:
            found.append(variable.trainable)
            found += [_rule_key(getattr(variable, kind)) for kind in KINDS]
        found += [getattr(layer, name) for name in gained_parts(layer)]
        if not hasattr(layer, 'saved'):
            arrays = (x for x in vars(layer).values() if isinstance(x, np.ndarray | tf.Tensor))
            found += [np.asarray(x).tobytes() for x in arrays if not tf.is_symbolic_tensor(x)]
    return hash(tuple(found))


def warn_of_idle_settings(layers: list[Any]) -> None:
    """Warn of layers' settings that training ignores, and refuse any that saving would lose."""
    trunks = [layer.model for layer in layers if getattr(layer, 'adds_losses', False)]
    in_trunks = {id(layer) for layer in layers_in(*trunks)}
    for layer in layers:
        if getattr(layer, 'input_vocabulary', ()) is None:
            raise ValueError(
                f'The vocabulary that {layer.name} has adapted to cannot be saved. Build the layer '
                'again with vocabulary=layer.get_vocabulary(include_special_tokens=False).'
            )
        if not layer.trainable:
            continue
        kind = next(c.__name__ for c in type(layer).__mro__ if c.__module__.startswith('keras.'))
        drops = any(getattr(layer, name, 0) for name in ('dropout', 'recurrent_dropout'))
        if (drops and not layer._layers) or any(word in kind for word in _TRAINING_MODE):
            warnings.warn(
                f'{layer.name} runs in inference mode, since an update must see the network that '
                'acted: it adds no dropout or noise, and its statistics do not move. Set '
                'trainable=False on it to accept that.',
                stacklevel=5,
            )
        if (layer.activity_regularizer or layer._losses) and id(layer) not in in_trunks:
            warnings.warn(
                f'The activity regulariser or add_loss of {layer.name} has no effect, since only '
                "a trunk's are collected. Add that term in a subclass's loss.",
                stacklevel=5,
            )


def suits_xla(layers: Sequence[Any]) -> bool:
    """Return whether XLA can compile these layers and their gradients, and would be faster.

    A layer that holds a user's layer has a method `example`, which calls it on zeros.
    """
    holders = [layer for layer in layers if hasattr(layer, 'example')]
    if not holders or tf.config.functions_run_eagerly():
        return True
    on_cpu = runtime.settings()['device'] == 'cpu'
    for layer in layers:
        # On a CPU, XLA runs Keras's convolutions more slowly. A penalty has a shape that varies.
        is_slow = on_cpu and 'convolutional' in type(layer).__module__
        if is_slow or not layer.supports_jit or getattr(layer, 'adds_losses', False):
            return False
    return all(map(_compiles, holders))


def _compiles(layer: Any) -> bool:
    def gradients() -> Any:
        with tf.GradientTape() as tape:
            outputs = layer.example()
        return outputs, tape.gradient(outputs, tape.watched_variables())

    try:
        runtime.compile_function(gradients).experimental_get_compiler_ir()('hlo')
    except Exception:  # Users' layers fail to compile with errors of any kind.
        return False
    return True


def _rule_key(rule: Any) -> tuple[Any, ...]:
    """Return which regulariser or constraint this is, and its numbers, such as an L2's factor."""
    attributes = getattr(rule, '__dict__', {}).values()
    return id(rule), *(float(x) for x in attributes if isinstance(x, numbers.Real))

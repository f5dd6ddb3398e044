"""The multi-layer perceptron, and the checks and initialisers of its arguments."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from metarl_tf import seeding
from metarl_tf.actors import layers
from metarl_tf.actors.arrays import ACTIVATIONS
from metarl_tf.core import checks
from metarl_tf.core.room import check_weights
from metarl_tf.networks.layer import Layer
from metarl_tf.networks.settings import check_keras

MAX_WIDTH = 16_384

_FUNCTION_NAMES = {'identity': 'linear', 'swish': 'silu'}
"""The activations whose TensorFlow functions go by another name."""


def activation_name(argument: str, activation: Any) -> str:
    """Return an activation's name, which can be saved, given None, a name, or `tf.nn.relu`, say."""
    name = 'linear' if activation is None else activation
    if str(getattr(activation, '__module__', '')).startswith(('tensorflow', 'keras')):
        name = getattr(activation, '__name__', activation)
    if isinstance(name, str) and _FUNCTION_NAMES.get(name, name) in ACTIVATIONS:
        return _FUNCTION_NAMES.get(name, name)
    raise ValueError(
        f'{argument} must be None or one of {", ".join(ACTIVATIONS)}, by name or as '
        f"TensorFlow's or Keras's function, but got {activation!r}. For any other, pass a Keras "
        'model of your own as trunk=.'
    )


def layer_sizes(name: str, sizes: Any) -> tuple[int, ...]:
    """Check a user's sequence of layer widths."""
    if not isinstance(sizes, Sequence | np.ndarray):
        raise TypeError(f'{name} must be a sequence of widths, such as (64, 64); got {sizes!r}.')
    widths = tuple(checks.count(f'Each of {name}', size, maximum=MAX_WIDTH) for size in sizes)
    check_weights(f'A network with these {name}', _n_weights(widths))
    return widths


def _n_weights(widths: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


def fresh(initializer: Any) -> Any:
    """Return a copy of a Keras initialiser, given as itself or by name, with a seed of its own.

    An initialiser that is used twice would otherwise give the same numbers twice.
    """
    initializer = keras.initializers.get(initializer)
    config = initializer.get_config() if hasattr(initializer, 'get_config') else {}
    if 'seed' not in config:
        return initializer
    seed = seeding.derive(seeding.next_seed('weights'), 'initializer', config['seed'] or 0)
    return type(initializer).from_config(config | {'seed': seed % 2**31})


def small() -> Any:
    """Return the initialiser of a policy's last layer, which starts it near the uniform choice."""
    return keras.initializers.VarianceScaling(1e-4)


class MLP(Layer):
    """Dense layers, each followed by the activation. With no sizes, it is the identity.

    Args:
        input_size: The width of the last axis of the input.
        sizes: The width of each layer.
        activation: A name from `ACTIVATIONS`.
        w_init: A Keras initialiser, or its name, for the kernels.
        b_init: The same for the biases.
        layer_normalization: Normalise before each activation.
    """

    saved = ('kernels', 'biases', 'gains')
    forward = layers.mlp

    def __init__(
        self,
        input_size: int,
        sizes: Sequence[int],
        activation: str = 'linear',
        w_init: Any = 'glorot_uniform',
        b_init: Any = 'zeros',
        layer_normalization: bool = False,
    ) -> None:
        super().__init__()
        widths = [input_size, *sizes]
        check_keras()
        check_weights(f'Layers of {list(sizes)} on {input_size:,} inputs', _n_weights(widths))
        self.output_size = widths[-1]
        self.activation = activation
        self.kernels = [
            self.add_weight(shape, fresh(w_init), name=f'kernel_{i}')
            for i, shape in enumerate(zip(widths, sizes, strict=False))
        ]
        self.biases = [
            self.add_weight((size,), fresh(b_init), name=f'bias_{i}')
            for i, size in enumerate(sizes)
        ]
        self.gains = []
        if layer_normalization:
            for i, size in enumerate(sizes):
                self.gains.append(self.add_weight((size,), 'ones', name=f'gain_{i}'))
        self.built = True


class SplitMLP(Layer):
    """An `MLP` for each run of the input's columns, with their outputs side by side."""

    saved = ('parts',)
    forward = layers.split_mlp

    def __init__(self, input_sizes: Sequence[int], parts: Sequence[MLP]) -> None:
        super().__init__()
        self.edges = tuple(itertools.accumulate(input_sizes, initial=0))
        self.parts = list(parts)
        self.output_size = sum(part.output_size for part in parts)
        self.built = True

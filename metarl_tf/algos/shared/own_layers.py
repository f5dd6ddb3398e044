"""The Keras layers that a user's subclass of an algorithm keeps in attributes of its own."""

import warnings
from collections.abc import Iterable
from typing import Any

import keras

from metarl_tf.algorithm import Algorithm
from metarl_tf.core import checks
from metarl_tf.networks.settings import layers_in, warn_of_idle_settings
from metarl_tf.policies import Policy
from metarl_tf.saving.names import is_ours
from metarl_tf.saving.state import named_parts, trainable_variables


def own_variables(algo: Algorithm) -> list[Any]:
    """Return the trainable weights of the layers that a subclass adds to `saved`.

    It leaves out weights that have an optimiser already, and other policies, such as a teacher.
    """
    inherited = _library_class(algo).saved
    added = [getattr(algo, name) for name in algo.saved if name not in inherited]
    items: list[Any] = []
    for part in added:
        items += part if isinstance(part, list | tuple) else [part]
    layers = [x for x in items if isinstance(x, keras.Layer) and not isinstance(x, Policy)]
    optimized = _optimized(added)
    return [v for v in trainable_variables(*layers) if id(v) not in optimized]


def check_layers(algo: Algorithm) -> None:
    """Warn of the weights and the layers' settings that training would ignore."""
    parts = vars(algo)
    arguments = checks.parameters(_library_class(algo))
    warn_of_idle_settings(layers_in(*parts.values()))
    trained = _optimized(parts.values()) | set(map(id, trainable_variables(algo.policy)))
    for name in sorted(parts.keys() - arguments.keys()):
        part = parts[name]
        is_unbuilt = isinstance(part, keras.Layer) and not part.built
        if is_unbuilt and name in algo.saved:
            raise ValueError(
                f'{name} must be built in the constructor, so that its weights can be trained and '
                f'restored: call self.{name}.build((None, width)).'
            )
        if is_unbuilt or any(id(v) not in trained for v in trainable_variables(part)):
            warnings.warn(
                f'Nothing trains {type(algo).__name__}.{name}. PPO and RL2PPO train the layers '
                'that `saved` lists; otherwise give it an optimiser, or set trainable=False on it.',
                stacklevel=5,
            )


def _library_class(algo: Algorithm) -> Any:
    """Return the nearest of an algorithm's classes that is the library's own."""
    return next(cls for cls in type(algo).__mro__ if is_ours(cls))


def _optimized(targets: Iterable[Any]) -> set[int]:
    """Return the ids of the variables that the optimisers in some objects' state are built on."""
    parts = (part for target in targets for _, part in named_parts(target))
    optimizers = [part for part in parts if isinstance(part, keras.Optimizer)]
    return {id(v) for optimizer in optimizers for v in optimizer._trainable_variables}

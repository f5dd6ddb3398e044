"""The Keras layers that a user's subclass of an algorithm keeps in attributes of its own."""

import warnings
from typing import Any

import keras

from metarl_tf.core import checks
from metarl_tf.networks.settings import layers_in, warn_of_idle_settings
from metarl_tf.policies import Policy
from metarl_tf.saving.names import is_ours
from metarl_tf.saving.state import named_parts, trainable_variables


def own_variables(algo: Any) -> list[Any]:
    """Return the trainable weights of the layers that a subclass adds to `saved`.

    Left out are those that it has an optimiser for, and other policies, such as a teacher.
    """
    added = [getattr(algo, name) for name in algo.saved if name not in _library_class(algo).saved]
    items = [x for part in added for x in (part if isinstance(part, list | tuple) else [part])]
    layers = [x for x in items if isinstance(x, keras.Layer) and not isinstance(x, Policy)]
    taken = _optimized(added)
    return [v for v in trainable_variables(*layers) if id(v) not in taken]


def check_layers(algo: Any) -> None:
    """Say which of an algorithm's weights, and of its layers' settings, training would ignore."""
    parts, arguments = vars(algo), checks.parameters(_library_class(algo))
    warn_of_idle_settings(layers_in(*parts.values()))
    trained = _optimized(parts.values()) | set(map(id, trainable_variables(algo.policy)))
    for name in sorted(parts.keys() - arguments.keys()):
        part = parts[name]
        if name in algo.saved and isinstance(part, keras.Layer) and not part.built:
            raise ValueError(
                f'{name} must be built in the constructor, so that its weights can be trained and '
                f'restored: call self.{name}.build((None, width)).'
            )
        unbuilt = isinstance(part, keras.Layer) and not part.built
        if unbuilt or any(id(v) not in trained for v in trainable_variables(part)):
            warnings.warn(
                f'Nothing trains {type(algo).__name__}.{name}. PPO and RL2PPO train the layers '
                'that `saved` lists; otherwise give it an optimiser, or set trainable=False on it.',
                stacklevel=5,
            )


def _library_class(algo: Any) -> Any:
    return next(cls for cls in type(algo).__mro__ if is_ours(cls))


def _optimized(targets: Any) -> set[int]:
    """Return the ids of the variables that the optimisers in some objects' state are built on."""
    parts = (part for target in targets for _, part in named_parts(target))
    return {id(v) for x in parts if isinstance(x, keras.Optimizer) for v in x._trainable_variables}

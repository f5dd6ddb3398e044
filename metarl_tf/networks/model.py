"""What the library's Keras models share."""

from typing import Any, Self

import keras

from metarl_tf.networks.activations import activation_name
from metarl_tf.networks.mlp import layer_sizes
from metarl_tf.saving import Saveable, build, get_state, set_state
from metarl_tf.saving.codec import Decoder, Encoder


class Model(Saveable, keras.Model):
    """A Keras model that is built by its constructor, and remembers how."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name=name)
        # Loading sets every weight, so an initialiser that would need a pickle is not remembered.
        own = {k: v for k, v in self.arguments.items() if k.endswith('_init') and _is_own_code(v)}
        self.record(**dict.fromkeys(own, 'zeros'))
        self._initializers = own.copy
        self.built = True

    def get_param_values(self) -> dict[str, Any]:
        """Return a copy of the weights, and of a policy's statistics, by name."""
        return get_state(self)

    def set_param_values(self, values: dict[str, Any]) -> None:
        """Invert `get_param_values`."""
        set_state(self, values)

    def get_config(self) -> dict[str, Any]:
        """Describe the model for a `.keras` file."""
        arguments = self.arguments
        # Keras must see the users' own layers itself, to apply `custom_objects` to them.
        parts = {k: v for k, v in arguments.items() if isinstance(v, keras.Layer)}
        plain = {k: v for k, v in arguments.items() if k not in parts}
        entries = inline({'arguments': plain})
        return entries | {'parts': keras.saving.serialize_keras_object(parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Invert `get_config`."""
        parts = keras.saving.deserialize_keras_object(config['parts'])
        return build(cls, Decoder(config)['arguments'] | parts)

    def _activation(self, argument: str, activation: Any) -> str:
        """Return an activation's name, and remember that in place of the argument."""
        name = activation_name(argument, activation)
        self.record(**{argument: name})
        return name

    def _layer_args(
        self, nonlinearity: Any, w_init: Any, b_init: Any, normalization: bool
    ) -> dict[str, Any]:
        """Return the arguments of `MLP` that a constructor's `hidden_*` ones stand for."""
        return {
            'activation': self._activation('hidden_nonlinearity', nonlinearity),
            'w_init': w_init,
            'b_init': b_init,
            'layer_normalization': normalization,
        }

    def _sizes(self, argument: str, sizes: Any) -> tuple[int, ...]:
        """Return layer widths as a tuple, and remember that in place of the argument."""
        sizes = layer_sizes(argument, sizes)
        self.record(**{argument: sizes})
        return sizes


def inline(entries: dict[str, Any]) -> dict[str, Any]:
    """Return named values as the JSON data of a Keras config."""
    return Encoder(inline_arrays=True, with_state=False).entries(entries)


def _is_own_code(value: Any) -> bool:
    return callable(value) and not (
        isinstance(value, keras.Initializer) and type(value).__module__.startswith('keras.')
    )

"""What the library's Keras models share."""

from typing import Any, Self

import keras

from metarl_tf.networks.activations import activation_name
from metarl_tf.networks.mlp import layer_sizes
from metarl_tf.networks.settings import check_keras
from metarl_tf.saving import Saveable, build, get_state, set_state
from metarl_tf.saving.codec import Decoder, Encoder
from metarl_tf.saving.state import get_settings, set_settings


class Model(Saveable, keras.Model):
    """A Keras model that is built by its constructor, and remembers how."""

    def __init__(self, name: str | None) -> None:
        check_keras()
        super().__init__(name=name)
        # Loading sets every weight, so an initialiser that would need a pickle is not remembered.
        own = {k: v for k, v in self.arguments.items() if k.endswith('_init') and _is_own_code(v)}
        self.record(**dict.fromkeys(own, 'zeros'))
        self._initializers = own.copy
        self.built = True

    def get_param_values(self) -> dict[str, Any]:
        """Return a copy of the weights, and of a policy's statistics, by name."""
        return get_state(self, settings=False)

    def set_param_values(self, values: dict[str, Any]) -> None:
        """Invert `get_param_values`."""
        set_state(self, values)

    def get_config(self) -> dict[str, Any]:
        """Describe the model for a `.keras` file."""
        arguments = self.arguments
        # Keras must see the users' own layers itself, to apply `custom_objects` to them.
        parts = {k: v for k, v in arguments.items() if isinstance(v, keras.Layer)}
        plain = {k: v for k, v in arguments.items() if k not in parts}
        entries = inline({'arguments': plain, 'settings': get_settings(self)})
        return entries | {'parts': keras.saving.serialize_keras_object(parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Invert `get_config`."""
        parts = keras.saving.deserialize_keras_object(config['parts'])
        for name, part in parts.items():  # Keras would build them only after the constructor.
            if not part.built and (shapes := config['parts'][name].get('build_config')):
                part.build_from_config(shapes)
        model = build(cls, Decoder(config)['arguments'] | parts)
        if 'settings' in config:
            set_settings(model, Decoder(config)['settings'])
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = {name: _copyable(value) for name, value in self.arguments.items()}
        return build, (type(self), arguments), (get_state(self),)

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


class _Described:
    """Is unpickled as a layer with the same config, given the classes that it is made of."""

    def __init__(self, layer: keras.Layer, classes: dict[str, type]) -> None:
        self._arguments = keras.saving.serialize_keras_object(layer), classes, False

    def __reduce__(self) -> tuple[Any, ...]:
        return keras.saving.deserialize_keras_object, self._arguments


def _copyable(value: Any) -> Any:
    """Keras's own pickle of a layer cannot be loaded if it has classes that are not registered."""
    if not isinstance(value, keras.Layer) or isinstance(value, Model):
        return value
    own = {type(x) for x in value._flatten_layers() if not type(x).__module__.startswith('keras.')}
    classes = {keras.saving.get_registered_name(cls): cls for cls in own}
    return _Described(value, classes) if own else value


def _is_own_code(value: Any) -> bool:
    return callable(value) and not (
        isinstance(value, keras.Initializer) and type(value).__module__.startswith('keras.')
    )

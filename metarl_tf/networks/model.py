"""What the library's Keras models share."""

import contextlib
import copy
import json
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import keras
import numpy as np

from metarl_tf.actors import pictures
from metarl_tf.networks.mlp import activation_name, layer_sizes
from metarl_tf.networks.settings import check_keras
from metarl_tf.saving import Saveable, build, get_state, set_state
from metarl_tf.saving.codec import Decoder, Encoder
from metarl_tf.saving.migrations import earlier_arguments
from metarl_tf.saving.state import derive_from_weights, get_settings, plain_parts, set_settings

_BESIDE_WEIGHTS = 'metarl_tf'
"""The name, in a weights file, of the JSON that holds a model's state apart from its variables."""


class Weights(list[np.ndarray]):
    """What `get_weights` returns. `beside` holds the state that is not in Keras's variables."""

    beside: dict[str, Any]


class ParamValues(dict[str, Any]):
    """What `get_param_values` returns. `remembered` holds the attributes that `remembers` names."""

    remembered: dict[str, Any]


class Model(Saveable, keras.Model):
    """A Keras model that is built by its constructor, and remembers how.

    Every way of copying or storing its weights also carries the rest of its `saved` state, and the
    attributes named in `remembers`, which say what the weights mean.
    """

    remembers: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str | None) -> None:
        check_keras()
        super().__init__(name=name)
        # Loading sets every weight, so an initialiser that would need a pickle is not remembered.
        own = {k: v for k, v in self.arguments.items() if k.endswith('_init') and _is_own_code(v)}
        self.record(**dict.fromkeys(own, 'zeros'))
        self._initializers = own.copy  # A function, since Keras would track and wrap a dict.
        self.built = True

    def get_param_values(self) -> dict[str, Any]:
        """Return a copy of the weights, and of a policy's statistics, by name."""
        values = ParamValues(get_state(self, settings=False))
        values.remembered = self._remembered()
        return values

    def set_param_values(self, values: dict[str, Any]) -> None:
        """Invert `get_param_values`."""
        if isinstance(values, ParamValues):
            self._take_remembered(values.remembered)
        set_state(self, values)

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of the weights, in a list that carries a policy's statistics too."""
        weights = Weights(super().get_weights())
        weights.beside = self._beside_weights()
        return weights

    def set_weights(self, weights: list[np.ndarray]) -> None:
        """Invert `get_weights`. A list of the user's own making leaves the statistics alone."""
        with self._all_or_nothing():
            super().set_weights(weights)
            if isinstance(weights, Weights):
                self._take_beside_weights(weights.beside)
        derive_from_weights(self)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        """Load what `save_weights` or `save` wrote: all of it or, if a part is refused, none."""
        with self._all_or_nothing():
            super().load_weights(*args, **kwargs)

    def save_own_variables(self, store: Any) -> None:
        """Write the model's part of a weights file, with the state that is not in variables."""
        super().save_own_variables(store)
        encoder = Encoder(inline_arrays=True, with_state=False)
        entries = encoder.entries(self._beside_weights())
        if encoder.pickles or encoder.failures:
            raise TypeError(
                f'A weights file holds only numbers, text and arrays, but {type(self).__name__} '
                f'has other objects in saved={self.saved}. Keep plain data there, or use pickle.'
            )
        store[_BESIDE_WEIGHTS] = np.frombuffer(json.dumps(entries).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        """Invert `save_own_variables`. A file of variables alone leaves the rest as it is."""
        stored = {name: store[name] for name in store.keys()}  # noqa: SIM118
        text = stored.pop(_BESIDE_WEIGHTS, None)
        super().load_own_variables(stored)
        if text is not None:
            entries = json.loads(np.asarray(text).tobytes())
            self._take_beside_weights({name: Decoder(entries)[name] for name in entries})

    def get_config(self) -> dict[str, Any]:
        """Describe the model for a `.keras` file."""
        arguments = self.arguments
        # Keras must see the users' own layers itself, to apply `custom_objects` to them.
        parts = {k: v for k, v in arguments.items() if isinstance(v, keras.Layer)}
        plain = {k: v for k, v in arguments.items() if k not in parts}
        entries = inline({'arguments': plain, 'settings': get_settings(self)})
        entries['picture_rules'] = pictures.VERSION
        return entries | {'parts': keras.saving.serialize_keras_object(parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Invert `get_config`."""
        parts = keras.saving.deserialize_keras_object(config['parts'])
        for name, part in parts.items():  # Keras would build them only after the constructor.
            shapes = config['parts'][name].get('build_config')
            if shapes and not part.built:
                part.build_from_config(shapes)
        arguments = Decoder(config)['arguments'] | parts
        if 'picture_rules' not in config:
            arguments = earlier_arguments(arguments)
        model = build(cls, arguments)
        if 'settings' in config:
            set_settings(model, Decoder(config)['settings'])
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = {name: _copyable(value) for name, value in self.arguments.items()}
        return build, (type(self), arguments), (get_state(self),)

    def _remembered(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.remembers}

    def _take_remembered(self, remembered: dict[str, Any]) -> None:
        """Take the `remembers` attributes of the model that some weights came from."""
        for name in remembered.keys() & self.remembers:
            setattr(self, name, remembered[name])

    def _beside_weights(self) -> dict[str, Any]:
        state = {path: get_state(getattr(*place)) for path, place in plain_parts(self).items()}
        return {'state': state, 'remembered': self._remembered()}

    def _take_beside_weights(self, beside: dict[str, Any]) -> None:
        self._take_remembered(beside['remembered'])
        for path, (owner, name) in plain_parts(self).items():
            if path in beside['state']:
                setattr(owner, name, copy.deepcopy(beside['state'][path]))

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = get_state(self)
        try:
            yield
        except Exception:
            set_state(self, before)
            raise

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
    """Stands for a layer in a pickle, and is loaded as a new layer with the same config."""

    def __init__(self, layer: keras.Layer, classes: dict[str, type]) -> None:
        self._arguments = keras.saving.serialize_keras_object(layer), classes, False

    def __reduce__(self) -> tuple[Any, ...]:
        return keras.saving.deserialize_keras_object, self._arguments


def _copyable(value: Any) -> Any:
    """Return a value in a form that pickles. Keras's own pickle needs every class registered."""
    if not isinstance(value, keras.Layer) or isinstance(value, Model):
        return value
    own = {type(x) for x in value._flatten_layers() if not type(x).__module__.startswith('keras.')}
    classes = {keras.saving.get_registered_name(cls): cls for cls in own}
    return _Described(value, classes) if own else value


def _is_own_code(value: Any) -> bool:
    return callable(value) and not (
        isinstance(value, keras.Initializer) and type(value).__module__.startswith('keras.')
    )

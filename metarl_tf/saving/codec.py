"""Objects as JSON, named arrays and, for users' own objects only, pickles.

Plain values and lists stand for themselves, as do dicts with string keys. Anything else is a dict
with a '$' key that gives its kind. `docs/snapshots.md` lists the kinds.
"""

import contextlib
import dataclasses
import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.specs import EnvSpec, InOutSpec
from metarl_tf.saving import pickling, trust
from metarl_tf.saving.chunks import Chunk
from metarl_tf.saving.migrations import Codec, present_name
from metarl_tf.saving.names import is_ours, public_name, resolve_class
from metarl_tf.saving.rules import Rule
from metarl_tf.saving.state import Saveable, build, get_state, set_state


class UnavailableError(ValueError):
    """A stored object cannot be built again here."""


class Encoder:
    """Encodes named entries, each of which may refer to those before it.

    Attributes:
        arrays: The arrays met so far, by their paths.
        chunks: The chunks met so far.
        pickles: The pickles of the users' objects met so far.
        failures: Why each object that could not be stored was left out, by its path.
    """

    def __init__(self, *, inline_arrays: bool = False, with_state: bool = True) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.chunks: list[Chunk] = []
        self.pickles: list[bytes] = []
        self.failures: dict[str, str] = {}
        self._inline_arrays = inline_arrays
        self._with_state = with_state
        self._shared: dict[int, str] = {}
        self._in_owner_state: set[int] = set()

    def entries(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Encode the entries in order."""
        nodes = {}
        for name, value in values.items():
            nodes[name] = self.encode(value, name)
            if not isinstance(value, int | float | str | tuple | None):
                self._shared.setdefault(id(value), name)
        return nodes

    def encode(self, value: Any, path: str) -> Any:
        """Encode one value, whose arrays are named after `path`."""
        if isinstance(value, Rule):
            return self._rule(value, path)
        if isinstance(value, np.generic) and value.dtype.kind in 'biufU':
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {'$': 'float', 'value': repr(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._shared:
            return {'$': 'entry', 'name': self._shared[id(value)]}
        if isinstance(value, np.ndarray) and value.dtype.kind in 'biufc':
            return self._array(value, path)
        if isinstance(value, Chunk):
            self.chunks.append(value)
            return {'$': 'chunk', 'index': len(self.chunks) - 1}
        if type(value) in (list, tuple) and not (value and all(map(_is_foreign, value))):
            items = [self.encode(item, f'{path}/{i}') for i, item in enumerate(value)]
            return items if isinstance(value, list) else {'$': 'tuple', 'items': items}
        if type(value) is dict:
            if all(type(key) is str and key != '$' for key in value):
                return {key: self.encode(item, f'{path}/{key}') for key, item in value.items()}
            return {'$': 'dict', 'items': self.encode([list(item) for item in value.items()], path)}
        try:
            return self._object(value, path)
        except Exception as error:  # Users' objects fail to pickle with errors of any kind.
            self.failures[path] = f'{type(error).__name__}: {error}'
            return {'$': 'missing', 'reason': self.failures[path]} | self._attributes(value)

    def _attributes(self, value: Any) -> dict[str, Any]:
        """Return a field for what can be pickled of a user's object, such as a curriculum."""
        if is_ours(type(value)) or isinstance(value, gymnasium.Env | type):
            return {}
        kept = {}
        for name, attribute in getattr(value, '__dict__', {}).items():
            with contextlib.suppress(Exception):  # Users' objects fail with errors of any kind.
                pickling.dumps(attribute, self._shared)
                kept[name] = attribute
        return {'attributes': self._pickle(kept)} if kept else {}

    def _rule(self, rule: Rule, path: str) -> dict[str, Any]:
        function = None
        if rule.function is not None:
            with contextlib.suppress(Exception):  # The rule then refuses to train without it.
                function = self._object(rule.function, path)
        return {'$': 'rule', 'name': rule.name, 'function': function}

    def _array(self, value: np.ndarray, path: str) -> dict[str, Any]:
        if self._inline_arrays:
            numbers = value.ravel().view(
                value.real.dtype
            )  # A complex number becomes two real ones.
            items = self.encode(numbers.tolist(), path)
            return {
                '$': 'array',
                'dtype': value.dtype.name,
                'shape': [*value.shape],
                'items': items,
            }
        path = re.sub(r'[^\w/.-]', '_', path, flags=re.ASCII)  # It names a member of a zip file.
        while path in self.arrays:
            path += '_'
        self.arrays[path] = value
        return {'$': 'array', 'name': path}

    def _object(self, value: Any, path: str) -> dict[str, Any]:
        cls = type(value)
        if isinstance(value, type) and is_ours(value):
            # A class of `compat` remembers its arguments as its core class takes them.
            name = public_name(vars(value).get('saved_as', value))
            if name:
                return {'$': 'class', 'name': name}
        if isinstance(value, Saveable):
            parts = (getattr(value, name) for name in value.saved)
            self._in_owner_state |= {id(part) for part in parts if isinstance(part, Saveable)}
            node = self._call(cls, value.arguments, path)
            if self._with_state and id(value) not in self._in_owner_state:
                node['state'] = self.encode(get_state(value), path)
            return node
        if isinstance(value, EnvSpec | InOutSpec):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self._call(cls, fields, path)
        if cls.__module__ == spaces.__name__:
            return self._call(cls, spaces.describe(cls.__name__, value), path)
        if _is_of_keras(value):
            import keras

            custom = _custom_classes(value)
            config = json.loads(json.dumps(keras.saving.serialize_keras_object(value)))
            return {'$': 'keras', 'config': config, 'custom': self.encode(custom, f'{path}/custom')}
        return self._pickle(value)

    def _pickle(self, value: Any) -> dict[str, Any]:
        self.pickles.append(pickling.dumps(value, self._shared))
        name = value.__name__ if isinstance(value, type) else f'{type(value).__name__} object'
        return {'$': 'pickle', 'index': len(self.pickles) - 1, 'name': name}

    def _call(self, cls: type, arguments: dict[str, Any], path: str) -> dict[str, Any]:
        return {
            '$': 'object',
            'class': self.encode(cls, f'{path}/class'),
            'arguments': self.encode(arguments, f'{path}/arguments'),
        }


class Decoder:
    """Builds entries on demand, so that one which is replaced or unused need not be readable.

    Args:
        nodes: What `Encoder.entries` returned.
        arrays: The encoder's arrays.
        read_pickle: Gives the bytes of a pickle by its index. Without it the nodes are read as
            data: nothing is unpickled, and only what `trust` lists is built.
        replacements: Entries to use in place of the stored ones.
        chunks: The encoder's chunks.
    """

    def __init__(
        self,
        nodes: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray] | None = None,
        read_pickle: Callable[[int], bytes] | None = None,
        replacements: Mapping[str, Any] | None = None,
        chunks: Sequence[Chunk] = (),
    ) -> None:
        self._nodes = nodes
        self._arrays = arrays or {}
        self._read_pickle = read_pickle
        self._built = dict(replacements or {})
        self._chunks = chunks

    def __getitem__(self, name: str) -> Any:
        if name not in self._built:
            self._built[name] = self.decode(self._nodes[name])
        return self._built[name]

    def is_plain(self, name: str) -> bool:
        """Return whether an entry names only the classes of agents, and no Keras part or pickle."""

        def plain(node: Any) -> bool:
            if not isinstance(node, dict):
                return not isinstance(node, list) or all(map(plain, node))
            if node.get('$') == 'class':
                return present_name(node['name']) in trust.DATA_CLASSES
            if node.get('$') == 'rule':  # It bears only on training.
                return True
            foreign = node.get('$') in ('keras', 'pickle') or 'class_name' in node
            return not foreign and all(map(plain, node.values()))

        return plain(self._nodes[name])

    def decode(self, node: Any) -> Any:
        """Invert `Encoder.encode`."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node.get('$'):
            case None:
                return {key: self.decode(item) for key, item in node.items()}
            case 'float':
                return float(node['value'])
            case 'tuple':
                return tuple(self.decode(node['items']))
            case 'dict':
                return dict(self.decode(node['items']))
            case 'entry':
                return self[node['name']]
            case 'array' if 'name' in node:
                return self._arrays[node['name']]
            case 'array':
                real_dtype = np.zeros(0, node['dtype']).real.dtype
                numbers = np.array(self.decode(node['items']), real_dtype)
                return numbers.view(node['dtype']).reshape(node['shape'])
            case 'chunk':
                return self._chunks[node['index']]
            case 'class':
                name = present_name(node['name'])
                if self._read_pickle is None and name not in trust.DATA_CLASSES:
                    raise UnavailableError(
                        f'{name!r} is not a class of this version that agents are made of'
                    )
                return resolve_class(name)
            case 'object':
                cls = self.decode(node['class'])
                arguments = self.decode(node['arguments'])
                if cls.__module__ != spaces.__name__:  # Keras takes configs as initialisers.
                    self._check_keras(arguments)
                built = build(cls, arguments)
                if 'state' in node:
                    set_state(built, self.decode(node['state']))
                return built
            case 'keras':
                return self._keras(node)
            case 'pickle':
                return self._unpickle(node)
            case 'rule':
                with contextlib.suppress(UnavailableError):
                    return Rule(node['name'], self.decode(node['function']))
                return Rule(node['name'])
            case 'missing':
                raise UnavailableError(f'it could not be pickled ({node["reason"]})')
            case kind:
                raise UnavailableError(f'its kind, {kind!r}, is unknown')

    def _check_keras(self, value: Any) -> None:
        if self._read_pickle is None and (unknown := sorted(set(trust.unknown_to_keras(value)))):
            raise UnavailableError(f'it needs your own Keras code ({", ".join(unknown)})')

    def _keras(self, node: dict[str, Any]) -> Any:
        import keras

        self._check_keras(node['config'])
        trusted = self._read_pickle is not None
        try:
            return keras.saving.deserialize_keras_object(
                json.loads(json.dumps(node['config'])),  # Keras edits the config in place.
                custom_objects=self.decode(node['custom']) if trusted else None,
                safe_mode=not trusted,
            )
        except (TypeError, ValueError, NotImplementedError) as error:
            needs = ', '.join(node['custom']) or node['config']['class_name']
            raise UnavailableError(f'it needs your own Keras code ({needs})') from error

    def _unpickle(self, node: dict[str, Any]) -> Any:
        if self._read_pickle is None:
            if given := trust.registered(node['name']):
                return given
            raise UnavailableError(f'it holds your own {node["name"]}, which is stored as a pickle')
        data = self._read_pickle(node['index'])
        try:
            return pickling.loads(data, self.__getitem__)
        except UnavailableError:
            raise
        except Exception as error:  # A pickle runs users' code, which may raise anything.
            raise UnavailableError(
                f'its pickle does not load here ({type(error).__name__}: {error})'
            ) from error


def codec_of(arrays: Mapping[str, np.ndarray]) -> Codec:
    """Return what a migration needs to read and write single nodes, as data."""
    return Codec(Decoder({}, arrays).decode, lambda x: Encoder(inline_arrays=True).encode(x, ''))


def _is_foreign(value: Any) -> bool:
    """Return whether a value would be pickled.

    A list of such values is one pickle, so that what its items share stays shared.
    """
    plain = (type(None), int, float, str, list, tuple, dict, np.ndarray, np.generic)
    described = isinstance(value, (*plain, Chunk, Saveable, EnvSpec, InOutSpec))
    return not (described or _is_of_keras(value) or type(value).__module__ == spaces.__name__)


def _is_of_keras(value: Any) -> bool:
    """Return whether a value is stored as a Keras config, without importing Keras."""
    keras = sys.modules.get('keras')
    if keras is None:
        return False
    if isinstance(value, keras.Regularizer | keras.constraints.Constraint):
        cls = type(value)
        defaults = keras.Regularizer.get_config, keras.constraints.Constraint.get_config
        return cls.__module__.startswith('keras.') or cls.get_config not in defaults
    return isinstance(
        value, keras.Layer | keras.Initializer | keras.optimizers.schedules.LearningRateSchedule
    )


def _custom_classes(value: Any) -> dict[str, type]:
    import keras

    parts = value._flatten_layers() if isinstance(value, keras.Layer) else [value]
    classes = {type(part) for part in parts if not type(part).__module__.startswith('keras.')}
    return {keras.saving.get_registered_name(cls): cls for cls in classes}

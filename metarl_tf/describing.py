"""Settings, envs and the user's code as JSON data that is the same in every process."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import math
import os
import platform
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import __version__
from metarl_tf.core import bytecode
from metarl_tf.core.bytecode import digest
from metarl_tf.core.specs import EnvSpec, layers
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.saving import Saveable
from metarl_tf.saving.names import PACKAGE, is_ours
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import SetTaskSampler

_MOST_ITEMS = 100
"""A longer list, dict or array is given as its digest."""

_PACKAGES = ('tensorflow', 'keras', 'tensorflow-probability', 'numpy', 'gymnasium', 'mujoco')
_NAMES_OF_LENGTH = ('train', 'resume', 'n_epochs', 'decay_epochs')
"""A function that uses one of these words may hold the run's length as a number."""

_TALLIES = (int, float, list, set, dict, collections.deque)
"""Adding to a value of one of these types has no other effect."""


class Describer:
    """Describes values, and reads the user's code that they lead to.

    An object is its class and its arguments, and a function is its name. Code leads on to the
    functions, classes and values that it names. The code of installed packages is not read.
    """

    def __init__(self) -> None:
        self._code: dict[str, dict[str, Any]] = {}
        self._met: set[Any] = set()
        self._unread: collections.deque[types.FunctionType] = collections.deque()
        self._within: set[int] = set()
        self._attributes_read: set[str] = set()
        self._attributes_tallied: set[str] = set()
        self._possible_tallies: set[tuple[str, str]] = set()
        self._folders = [Path.cwd()]

    def code(self) -> dict[str, Any]:
        """Return each function and class that has been met, by name, with the values that it reads.

        A tally, which is added to and never read, is left out: it bears on no result, and it grows
        as the code runs.
        """
        while self._unread:
            self._read_function(self._unread.popleft())
        code: dict[str, Any] = {name: dict(entry) for name, entry in sorted(self._code.items())}
        for class_name, attribute in self._possible_tallies:
            if attribute in self._attributes_tallied - self._attributes_read:
                del code[class_name][attribute]
        return {'Python': sysconfig.get_python_version(), **code} if code else {}

    def describe(self, value: Any) -> Any:
        """Return a value as strict JSON data."""
        if isinstance(value, np.ndarray) and value.size > _MOST_ITEMS and value.dtype != object:
            return f'{value.shape} array {digest(value.tobytes())}'
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, enum.Enum | range | slice | complex | np.dtype | gymnasium.Space):
            return str(value)
        if isinstance(value, str | os.PathLike):
            return self._text(os.fspath(value))
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value)
        if isinstance(value, bool | int | float | None):
            return value
        if isinstance(value, bytes):
            return digest(value)
        if id(value) in self._within:
            return type(value).__name__
        self._within.add(id(value))
        described = self._compound(value)
        self._within.remove(id(value))
        return described

    def describe_tasks(self, updates: Sequence[EnvUpdate]) -> dict[str, Any]:
        """Return the different envs of some tasks, and a digest of the tasks."""
        makers = {(id(x.source.origin), id(x.wrapper)): x for x in updates}.values()
        envs = {}
        for update in makers:
            env = self.describe(update.source.origin)
            if update.wrapper is not None:
                env = {'env': env, 'wrapper': self.describe(update.wrapper)}
            envs[json.dumps(env)] = env
        tasks = [self.describe(update.task) for update in updates]
        return {'envs': [*envs.values()], 'drawn_tasks': digest(json.dumps(tasks, sort_keys=True))}

    def read_env(self, env: gymnasium.Env) -> None:
        """Read the code of an env and its wrappers, however it was built."""
        for layer in layers(env):
            self._read_class(type(layer))

    def _compound(self, value: Any) -> Any:
        if isinstance(value, argparse.Namespace | types.SimpleNamespace):
            value = vars(value)
        if isinstance(value, Mapping) and value is not os.environ:
            return _shortened({str(key): self.describe(item) for key, item in value.items()})
        if isinstance(value, EnvUpdate):
            return self.describe_tasks([value])
        if isinstance(value, list | tuple | Set):
            return self._items(value)
        if isinstance(value, functools.partial):
            positional = {'positional': value.args} if value.args else {}
            return self.describe({'function': value.func, **positional, **value.keywords})
        if isinstance(value, types.MethodType):
            return self.describe({'method': value.__name__, 'of': value.__self__})
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, type):
            self._read_class(value)
            return value.__qualname__
        if inspect.isroutine(value) or '__wrapped__' in getattr(value, '__dict__', ()):
            self._meet_function(value)
            return getattr(value, '__qualname__', type(value).__name__)
        if isinstance(value, np.ufunc):
            return value.__name__
        return self._object(value)

    def _items(self, items: Any) -> Any:
        if items and all(isinstance(item, EnvUpdate) for item in items):
            return self.describe_tasks([*items])
        described = [self.describe(item) for item in items]
        if isinstance(items, Set):
            described.sort(key=json.dumps)
        return _shortened(described)

    def _object(self, value: Any) -> Any:
        cls = type(value)
        self._read_class(cls)
        name = vars(cls).get('saved_as', cls).__name__
        if isinstance(value, EnvSpec):
            fields = ('observation_space', 'action_space', 'max_episode_length')
            return {field: self.describe(getattr(value, field)) for field in fields}
        described = {key: self.describe(x) for key, x in _arguments_of(value).items()}
        return {'class': name, **described} if described else name

    def _text(self, text: str) -> str:
        """Return a string, or if it is a path within the project, the relative path.

        If it is a Gymnasium id, the code of that env is read.
        """
        maker = getattr(gymnasium.registry.get(text), 'entry_point', None)
        if isinstance(maker, str):
            module, _, name = maker.partition(':')
            self._read_module(_import_users(module), [name])
        elif maker is not None:
            self.describe(maker)
        for folder in self._folders:
            if text == str(folder) or text.startswith(f'{folder}{os.sep}'):
                return Path(text).relative_to(folder).as_posix()
        return text

    def _read_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if base in self._met or not _is_users(base.__module__):
                continue
            self._met.add(base)
            entry: dict[str, Any] = {'bases': [parent.__name__ for parent in base.__bases__]}
            for name, member in list(vars(base).items()):
                if functions := list(bytecode.functions_of(member)):
                    function_name = self.describe(functions)[0]
                    if function_name != f'{base.__qualname__}.{name}':  # It was defined elsewhere.
                        entry[name] = function_name
                elif not name.startswith(('__', '_abc_')):
                    entry[name] = self.describe(member)
            class_name = self._add(base.__qualname__, entry)
            self._possible_tallies |= {
                (class_name, name) for name in entry if type(vars(base).get(name)) in _TALLIES
            }

    def _meet_function(self, function: Any) -> None:
        if wrapped := getattr(function, '__wrapped__', None):
            self.describe(wrapped)
        if not isinstance(function, types.FunctionType) or function in self._met:
            return
        if _is_users(function.__globals__.get('__name__', '__main__')):
            self._met.add(function)
            self._unread.append(function)
            folder = Path(function.__code__.co_filename).parent
            if folder.is_absolute() and folder not in self._folders:
                self._folders.insert(-1, folder)

    def _read_function(self, function: types.FunctionType) -> None:
        reading = bytecode.read(function.__code__)
        self._attributes_read.update(reading.attributes)
        self._attributes_tallied.update(reading.tallied_attributes)
        attributes = [*reading.attributes, *reading.tallied_attributes]
        for name in reading.imports:
            module = _import_users(name, function.__globals__.get('__package__'))
            self._read_module(module, attributes)
        for text in reading.texts:
            self._text(text)

        entry: dict[str, Any] = {}
        for name, value in (_variables_of(function, reading) | _defaults_of(function)).items():
            if isinstance(value, types.ModuleType):
                self._read_module(value, attributes)
            elif (described := self.describe(value)) != name:  # A function's name says nothing.
                entry[name] = described
        self._add(function.__code__.co_qualname, entry | _fingerprint(reading))

    def _read_module(self, module: Any, names: Iterable[str]) -> None:
        """Read those members of a module of the user's that have one of some names."""
        if not isinstance(module, types.ModuleType) or not _is_users(module.__name__):
            return
        for name in names:
            if name in vars(module) and (module, name) not in self._met:
                self._met.add((module, name))
                self._read_module(vars(module)[name], names)
                if (described := self.describe(vars(module)[name])) != name:
                    self._code.setdefault(module.__name__, {})[name] = described

    def _add(self, name: str, entry: dict[str, Any]) -> str:
        """Keep an entry, and return its name. Lambdas that differ get a prime after theirs."""
        while self._code.setdefault(name, entry) != entry:
            name += "'"
        return name


def as_json(value: Any) -> Any:
    """Return a value as strict JSON data, for people to read.

    Library objects become their class and arguments. Unlike a `Describer`, this shortens nothing
    and reads no code.
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Saveable):
        return {'class': type(value).__name__, **as_json(value.arguments)}
    if isinstance(value, EnvSpec):
        return {
            field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if hasattr(value, '__qualname__'):
        return value.__qualname__
    has_text = (
        type(value).__str__ is not object.__str__ or type(value).__repr__ is not object.__repr__
    )
    return str(value) if has_text else type(value).__name__


def versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that results depend on."""
    found = {'python': platform.python_version(), 'metarl_tf': __version__}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def _fingerprint(reading: bytecode.Reading) -> dict[str, Any]:
    """Return a digest of a function's code, beside the numbers that may differ within one run."""
    steps = repr(reading.steps)
    fingerprint: dict[str, Any] = {'instructions': digest(f'{steps}{reading.integers}')}
    if any(repr(word) in steps for word in _NAMES_OF_LENGTH):
        fingerprint = {'instructions': digest(steps), 'integers': reading.integers}
    if reading.seeds:
        fingerprint['written_seeds'] = reading.seeds
    return fingerprint


def _shortened(items: list[Any] | dict[str, Any]) -> Any:
    if len(items) <= _MOST_ITEMS:
        return items
    return f'{len(items)} items {digest(json.dumps(items, sort_keys=True))}'


def _arguments_of(value: Any) -> Mapping[str, Any]:
    """Return what an object was built with, as far as that can be told."""
    if isinstance(value, Saveable):
        return value.arguments_in_force
    if isinstance(value, SetTaskSampler):
        return {'envs': [value.source.origin], 'env': value.env, 'wrapper': value.wrapper}
    if isinstance(value, VaryAttributes):
        ranges = {
            f'{path}*' if each.is_factor else path: each.source
            for path, each in value.variations.items()
        }
        return {'env': value.env, 'ranges': ranges} | ({'then': value.then} if value.then else {})
    cls = type(value)
    if any(base.__module__.startswith('keras.') for base in cls.__mro__):
        return _keras_arguments(value)
    if not (isinstance(value, gymnasium.Env) or is_ours(cls) or _is_users(cls.__module__)):
        return {}
    held = getattr(value, '__dict__', {})
    if isinstance(value, gymnasium.Env):
        state = _episode_state(cls)
        held = {name: x for name, x in held.items() if name not in state}
    elif _is_users(cls.__module__):
        if dataclasses.is_dataclass(cls):  # It may have slots in place of a dict.
            held = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(cls)}
        elif not _parameters_of(cls):  # Whatever it holds was set from outside.
            return held
    arguments = {
        name: held[attribute]
        for name in _parameters_of(cls)
        for attribute in (f'_{name}', name)
        if attribute in held
    }
    if isinstance(value, gymnasium.Wrapper):
        return held.get('_saved_kwargs', {}) | arguments | {'env': value.env}
    made_with = getattr(held.get('spec'), 'kwargs', {}) | held.get('_ezpickle_kwargs', {})
    return {name: x for name, x in (made_with | arguments).items() if name != 'render_mode'}


def _keras_arguments(part: Any) -> dict[str, Any]:
    import keras

    def without_names(config: Any) -> Any:  # Keras numbers its layers, and draws their seeds.
        if isinstance(config, list):
            return [without_names(item) for item in config]
        if not isinstance(config, dict):
            return config
        return {k: without_names(x) for k, x in config.items() if k not in ('name', 'seed')}

    if isinstance(part, keras.Model):
        return {'layers': part.layers}
    if isinstance(part, keras.layers.Lambda):
        return {'function': part._function, 'arguments': part.arguments}
    with contextlib.suppress(AttributeError, NotImplementedError):
        return without_names(part.get_config())
    return {}


def _parameters_of(cls: type) -> list[str]:
    inits = (vars(base).get('__init__') for base in cls.__mro__)
    functions = (init for init in inits if isinstance(init, types.FunctionType))
    return [name for init in functions for name in inspect.signature(init).parameters]


def _episode_state(env_class: type) -> set[str]:
    """Return the attributes that `reset` and `step` assign to, directly or through other methods.

    An env that has been played no longer holds its constructor's arguments in those.
    """
    state: set[str] = set()
    methods = ['reset', 'step']
    for name in methods:  # The list grows as the loop finds more.
        members = [vars(base).get(name) for base in env_class.__mro__]
        members = [member for member in members if not isinstance(member, property)]
        for function in (each for member in members for each in bytecode.functions_of(member)):
            reading = bytecode.read(function.__code__)
            state.update(reading.assigned_attributes, reading.tallied_attributes)
            methods += {*reading.attributes} - {*methods, '__init__', 'set_task'}
    return state


def _variables_of(function: types.FunctionType, reading: bytecode.Reading) -> dict[str, Any]:
    """Return the values that a function reads from global and enclosing variables."""
    known = function.__globals__
    values = {
        name: known[name]
        for name in reading.variables
        if name in known and not name.startswith('__')
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has not been set yet.
            values[name] = cell.cell_contents
    values.pop('__class__', None)

    read = {}
    for name, value in values.items():
        uses = reading.uses.get(name, {bytecode.WHOLE})
        if uses == {bytecode.TALLY} and (value is None or type(value) in _TALLIES):
            continue
        if isinstance(value, argparse.Namespace) and uses <= vars(value).keys():
            read[name] = {option: getattr(value, option) for option in sorted(uses)}
        else:
            read[name] = value
    return read


def _defaults_of(function: types.FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _is_users(module: str | None) -> bool:
    """Return whether a module is neither Python's, nor this library's, nor an installed one."""
    top = (module or 'builtins').partition('.')[0]
    if top == PACKAGE or top in sys.stdlib_module_names:
        return False
    places = [getattr(sys.modules.get(top), '__file__', None)]
    if top not in sys.modules and (spec := importlib.util.find_spec(top)):
        places = [spec.origin, *(spec.submodule_search_locations or ())]
    places += getattr(sys.modules.get(top), '__path__', [])
    parts = {part for place in places if place for part in Path(place).parts}
    return top == '__main__' or parts.isdisjoint(('site-packages', 'dist-packages'))


def _import_users(name: str, package: str | None = None) -> types.ModuleType | None:
    """Import a module if it is the user's."""
    with contextlib.suppress(Exception):  # The run itself will meet the error, if it needs to.
        name = importlib.util.resolve_name(name, package)
        if _is_users(name):
            return importlib.import_module(name)
    return None

"""Paths to an env's attributes, such as `gravity` or `model.geom_friction[:, 0]`."""

import contextlib
import copy
import difflib
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core.specs import layers
from metarl_tf.envs.robot_gaps import GAPS

_PATH = re.compile(r'[A-Za-z_]\w*(\.[^.\[\]]+|\[[^\[\]]+\])*')
_STEP = re.compile(r'([^.\[\]]+)|\[([^\]]+)\]')
_INDEX = re.compile(r'\s*(-?\d+|(-?\d*)\s*:\s*(-?\d*))\s*')
_MISSING = object()


def first_name(path: Any) -> str:
    """Return the attribute that a path starts from."""
    return re.split(r'[.\[]', str(path))[0]


class Attribute:
    """A place in an env, or in one of its wrappers. It holds no env, so it serves their copies too.

    A path is names and indices: `a.b`, `a[2]`, `a[:, 0]`. A name also picks a dict's key, or a
    part of a MuJoCo model: `model.body.torso.mass`.
    """

    def __init__(self, env: gymnasium.Env, path: str) -> None:
        if not (isinstance(path, str) and _PATH.fullmatch(path)):
            raise ValueError(
                f"Expected an attribute, such as 'gravity' or 'model.body_mass[1]'; got {path!r}."
            )
        self.path = path
        self.steps = [_index(index) if index else name for name, index in _STEP.findall(path)]
        stack = list(layers(env))[::-1]
        owners = [i for i, layer in enumerate(stack) if _has(layer, self.steps[0])]
        if not owners:
            names = {name for layer in stack for name in _names(layer)} | GAPS.keys()
            raise _misspelt(type(env.unwrapped).__name__, self.steps[0], names)
        self._height = owners[0]  # The owner's place among the layers, where the bare env is 0.
        self._check(self.read(env))

    def read(self, env: gymnasium.Env) -> Any:
        """Return a copy of the value."""
        value = _enter(self._parent(env), self.steps[-1])
        return value if callable(value) else copy.deepcopy(value)

    def write(self, env: gymnasium.Env, value: Any) -> None:
        """Set the value."""
        _put(self._parent(env), self.steps[-1], value)

    @contextlib.contextmanager
    def replaced(self, env: gymnasium.Env, stand_in: object) -> Iterator[None]:
        """Put any object in the value's place for a while, even within an array of numbers."""
        place: Attribute = self
        if isinstance(array := self._parent(env), np.ndarray):
            place = copy.copy(self)
            place.steps = self.steps[:-1]
            objects = array.astype(object)
            _put(objects, self.steps[-1], stand_in)
            stand_in = objects
        before = _enter(place._parent(env), place.steps[-1])
        place.write(env, stand_in)
        try:
            yield
        finally:
            place.write(env, before)

    def own_container(self, env: gymnasium.Env) -> None:
        """Give the env its own copy of a class's list, dict or array, which others share."""
        owner, name = self.owner(env), self.steps[0]
        shared = inspect.getattr_static(type(owner), name, None)
        if isinstance(shared, dict | list | np.ndarray) and name not in vars(owner):
            setattr(owner, name, copy.deepcopy(shared))

    def mujoco_model(self, env: gymnasium.Env) -> tuple[Any, list[Any]] | None:
        """Return the MuJoCo model that the path leads into, if it does, and the steps within it."""
        value = self.owner(env)
        for taken, step in enumerate(self.steps[:-1], 1):
            value = _enter(value, step)
            if _is_mujoco_model(value):
                return value, self.steps[taken:]
        return None

    def owner(self, env: gymnasium.Env) -> Any:
        """Return the layer that has the attribute."""
        return list(layers(env))[-1 - self._height]

    def _check(self, value: Any) -> None:
        if callable(value):
            raise TypeError(f'{self.path} is a method, not a value. Name one of its attributes.')

    def _parent(self, env: gymnasium.Env) -> Any:
        value = self.owner(env)
        for step in self.steps[:-1]:
            value = _enter(value, step)
        return value


class Method(Attribute):
    """A method of an env, or of one of its parts, that takes no arguments."""

    def __call__(self, env: gymnasium.Env) -> None:
        """Call it."""
        self.read(env)()

    def _check(self, value: Any) -> None:
        if not callable(value):
            raise TypeError(f'{self.path} must be a method to call, but is {value!r:.80}.')


def _index(text: str) -> Any:
    """Return what stands between brackets: a key, or integers and slices."""
    matches = [_INDEX.fullmatch(part) for part in text.split(',')]
    if not all(matches):
        return text.strip('\'" ')
    parts: list[int | slice] = []
    for match in filter(None, matches):
        index, start, stop = match.groups()
        if ':' in index:
            parts.append(slice(int(start) if start else None, int(stop) if stop else None))
        else:
            parts.append(int(index))
    return parts[0] if len(parts) == 1 else tuple(parts)


def _is_index(step: Any) -> bool:
    return not isinstance(step, str) or bool(_INDEX.fullmatch(step))


def _key(container: Any, step: Any) -> Any:
    return _index(step) if isinstance(step, str) and not isinstance(container, dict) else step


def _put(parent: Any, step: Any, value: Any) -> None:
    if isinstance(parent, dict) or _is_index(step):
        parent[_key(parent, step)] = value
    else:
        setattr(parent, step, value)


def _enter(value: Any, step: Any) -> Any:
    """Return what one step of a path leads to."""
    if isinstance(value, dict):
        if step not in value:
            raise _misspelt('The dict', step, map(str, value))
        return value[step]
    if _is_index(step):
        return value[_key(value, step)]
    if _is_mujoco_model(getattr(value, '__self__', None)):  # A method such as `model.body`.
        try:
            return value(step)
        except KeyError as error:  # MuJoCo lists the names.
            raise AttributeError(error.args[0]) from None
    if (found := getattr(value, step, _MISSING)) is _MISSING:
        raise _misspelt(type(value).__name__, step, _names(value))
    return found


def _is_mujoco_model(value: Any) -> bool:
    mujoco = sys.modules.get('mujoco')
    return mujoco is not None and isinstance(value, mujoco.MjModel)


def _has(layer: Any, name: str) -> bool:
    """Return whether a layer has an attribute itself, not through the layers beneath it."""
    return inspect.getattr_static(layer, name, _MISSING) is not _MISSING


def _names(value: Any) -> set[str]:
    found = (name for name in dir(value) if not name.startswith('__'))
    return {name for name in found if not inspect.isroutine(inspect.getattr_static(value, name, 0))}


def _misspelt(owner: str, name: Any, names: Any) -> AttributeError:
    names = sorted(names)
    word = str(name).lower()
    # Simulators' names are short: `g` is near to `gravity`.
    related = [n for n in names if word in n.lower() or word.startswith(n.lower())]
    nearest = [*difflib.get_close_matches(word, names, 2), *related]
    nearest += difflib.get_close_matches(word, names, 5, cutoff=0)
    shown = ', '.join(map(repr, list(dict.fromkeys(nearest))[:5]))
    return AttributeError(f'{owner} has no attribute {name!r}. The nearest are {shown}.')

"""Loading a pickled object's state into the one that a script has built again."""

import copy
import numbers
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.saving import get_state, pickling, set_state
from metarl_tf.saving.names import is_ours
from metarl_tf.saving.state import is_live

_Pairs = dict[int, tuple[Any, Any]]
"""A stored object and the live one that stands for it, by the `id` of the first."""


def is_fillable(value: Any) -> bool:
    """Return whether a value is an object of the user's whose state is all in its attributes."""
    cls = type(value)
    is_pickled_plainly = (
        cls.__reduce_ex__ is object.__reduce_ex__ and cls.__reduce__ is object.__reduce__
    )
    # A class, a function and a module have attributes too, but Python's own types make them.
    is_instance = cls.__module__ != 'builtins' and not isinstance(value, type)
    return is_pickled_plainly and is_instance and hasattr(value, '__dict__') and not is_ours(cls)


def fill(live: Any, attributes: dict[str, Any], stored: Any, shared: Iterable[Any]) -> None:
    """Give an object stored attributes. Its parts stay the same objects, wherever they can.

    A callback may hold a part, such as a curriculum's level, and its changes must still count.
    An env takes only its plain data, and keeps its simulator.

    Args:
        live: The object to fill.
        attributes: Its stored attributes, by name.
        stored: The unpickled object that had the attributes, which may refer back to it.
        shared: Live objects that the attributes may refer to, and that are not to be copied.
    """
    kept = {id(each): each for each in shared}
    pairs: _Pairs = {id(stored): (attributes, live)}
    _pair_attributes(attributes, live, pairs, kept)
    # Pickling the contents again makes each reference to a stored object point at its live twin.
    twins = kept | {key: twin for key, (_, twin) in pairs.items()}
    data = pickling.dumps([_contents(*pair) for pair in pairs.values()], {k: str(k) for k in twins})
    contents = pickling.loads(data, lambda key: twins[int(key)])
    for (_, twin), content in zip(pairs.values(), contents, strict=True):
        if is_live(twin):
            set_state(twin, content)
        elif isinstance(twin, list | np.ndarray):
            twin[:] = content
        elif isinstance(twin, dict):
            twin.clear()
            twin.update(content)
        else:
            pickling.set_attributes(twin, content)


def _pair_attributes(
    attributes: dict[str, Any], live: Any, pairs: _Pairs, kept: dict[int, Any]
) -> None:
    for name, part in _contents(attributes, live).items():
        _pair(part, vars(live).get(name), pairs, kept)
    if isinstance(live, gymnasium.Wrapper):
        _pair(attributes.get('env'), live.env, pairs, kept)


def _pair(stored: Any, live: Any, pairs: _Pairs, kept: dict[int, Any]) -> None:
    """Add a stored and a live object to `pairs`, if the live one can be filled in place."""
    is_taken = id(stored) in pairs or any(live is twin for _, twin in pairs.values())
    if is_taken or id(stored) in kept or type(stored).__name__ != type(live).__name__:
        return
    if is_live(live):  # It has weights, or names its state.
        pairs[id(stored)] = get_state(stored), live
    elif type(live) in (list, dict):
        pairs[id(stored)] = stored, live
    elif type(live) is np.ndarray:
        is_alike = (live.shape, live.dtype) == (stored.shape, stored.dtype)
        if is_alike and live.ndim and live.flags.writeable:
            pairs[id(stored)] = stored, live
    elif isinstance(live, gymnasium.Env) or is_fillable(live):
        pairs[id(stored)] = vars(stored), live
        _pair_attributes(vars(stored), live, pairs, kept)


def _contents(stored: Any, live: Any) -> Any:
    """Return a shallow copy of what a live object takes from its stored twin."""
    if isinstance(live, gymnasium.Env):
        return {name: value for name, value in stored.items() if _is_plain(value)}
    return copy.copy(stored)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | set):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | numbers.Number | np.generic | np.ndarray)

"""Copies of an env that keep what was set on it, and whose lambdas refer to the copy."""

import contextlib
import copy
import gc
import types
from collections.abc import Iterator
from typing import Any

import gymnasium

from metarl_tf.core.specs import layers
from metarl_tf.saving import pickling


def copy_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return a deep copy. `copy.deepcopy` would leave functions pointing at the original."""
    memo: dict[int, Any] = {}
    twin = _deep_copy(env, memo)
    parts = gc.get_referents(*memo.get(id(memo), ()))
    tied = {f for f in parts if isinstance(f, types.FunctionType) and _is_tied(f, memo)}
    if not tied:
        return twin
    blanks = {function: _blank(function, memo) for function in tied}
    twin = _deep_copy(env, memo := {id(function): blank for function, blank in blanks.items()})
    for function, blank in blanks.items():
        _fill(blank, function, memo)
    return twin


def pickle_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return the copy that a worker or a restored run gets."""
    return pickling.loads(pickling.dumps(env))


def _deep_copy(env: gymnasium.Env, memo: dict[int, Any]) -> gymnasium.Env:
    tasks = (each for layer in layers(env) for each in vars(layer).get('task_envs', ()))
    for core in (each.unwrapped for each in (env, *tasks)):
        if id(core) not in memo and (recipe := pickling.reduce_env(core)):
            build, arguments, attributes = recipe[:3]
            memo[id(core)] = twin = build(*arguments)
            vars(twin).update(copy.deepcopy(attributes, memo))
    return copy.deepcopy(env, memo)


class _Globals(dict[str, Any]):
    """A module's globals as they are at each moment, but for the names that are set here."""

    def __init__(self, module: dict[str, Any]) -> None:
        self._module = module

    def __missing__(self, name: str) -> Any:
        return self._module[name]


def _cells(function: Any) -> Iterator[tuple[int, Any]]:
    for i, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield i, cell.cell_contents


def _named(function: Any) -> dict[str, Any]:
    return {
        k: function.__globals__[k] for k in function.__code__.co_names if k in function.__globals__
    }


def _is_tied(function: Any, memo: dict[int, Any]) -> bool:
    """Return whether a function refers to something that was copied."""
    values = (
        *dict(_cells(function)).values(),
        *_named(function).values(),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    )
    return any(_counterpart(value, memo) is not value for value in values)


def _counterpart(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, types.MethodType) and id(value.__self__) in memo:
        return types.MethodType(value.__func__, memo[id(value.__self__)])
    return memo.get(id(value), value)


def _blank(function: Any, memo: dict[int, Any]) -> Any:
    """Return a twin of a function. It shares the variables that hold nothing which was copied."""
    cells, names = list(function.__closure__ or ()), function.__globals__
    for i, value in _cells(function):
        cells[i] = cells[i] if _counterpart(value, memo) is value else types.CellType()
    if any(_counterpart(value, memo) is not value for value in _named(function).values()):
        names = _Globals(names)
    return types.FunctionType(function.__code__, names, closure=tuple(cells))


def _fill(blank: Any, function: Any, memo: dict[int, Any]) -> None:
    for i, value in _cells(function):
        if blank.__closure__[i] is not function.__closure__[i]:
            blank.__closure__[i].cell_contents = _counterpart(value, memo)
    for name, value in _named(function).items():
        other = _counterpart(value, memo)
        if other is not value and blank.__globals__ is not function.__globals__:
            blank.__globals__[name] = other
    blank.__defaults__ = tuple(_counterpart(x, memo) for x in function.__defaults__ or ())
    defaults = (function.__kwdefaults__ or {}).items()
    blank.__kwdefaults__ = {name: _counterpart(value, memo) for name, value in defaults}

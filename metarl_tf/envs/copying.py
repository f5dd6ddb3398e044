"""Copies of an env that keep what was set on it, and whose lambdas refer to the copy."""

import contextlib
import copy
import gc
import types
from typing import Any

import gymnasium

from metarl_tf.core.specs import layers
from metarl_tf.saving import pickling


def copy_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return a deep copy.

    `copy.deepcopy` shares functions, so a lambda that refers to the env would go on reading the
    original. An env that has one is copied through cloudpickle, which copies the lambda too.
    """
    memo: dict[int, Any] = {}
    twin = _deep_copy(env, memo)
    originals = memo[id(memo)]  # `deepcopy` keeps there each object that it has copied.
    functions = [x for x in gc.get_referents(*originals) if isinstance(x, types.FunctionType)]

    def was_copied(value: Any) -> bool:
        return id(value.__self__ if isinstance(value, types.MethodType) else value) in memo

    tied = [function for function in functions if any(map(was_copied, _used_by(function)))]
    if not tied:
        return twin
    outside = [value for function in tied for value in _used_by(function) if not was_copied(value)]
    outside += [function for function in functions if function not in tied]
    shared = {str(id(value)): value for value in (*outside, *map(type, originals))}
    data = pickling.dumps(env, {id(value): name for name, value in shared.items()})
    return pickling.loads(data, shared.__getitem__)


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


def _used_by(function: Any) -> list[Any]:
    """Return the values of a function's defaults, and of the outer variables that it reads."""
    known = function.__globals__
    values = [known[name] for name in function.__code__.co_names if name in known]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            values.append(cell.cell_contents)
    return [*values, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]

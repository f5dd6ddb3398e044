"""Copies of an env that keep what was set on it, and whose lambdas refer to the copy."""

import contextlib
import copy
import gc
import types
from typing import Any

import gymnasium

from metarl_tf.core.specs import layers
from metarl_tf.saving import pickling


class CopyError(ValueError):
    """An env cannot be copied."""


class UnfaithfulError(CopyError):
    """An env's copy acts otherwise than the env does."""


class UnrepeatableError(CopyError):
    """An env does not repeat an episode from its seed, so a copy cannot be compared with it."""


def copy_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return a deep copy.

    `copy.deepcopy` shares functions, so a lambda that refers to the env would go on reading the
    original. Playing a few steps would not show that if the lambda pays a sparse reward. So an env
    with such a lambda is copied through cloudpickle, which copies the lambda too.
    """
    memo: dict[int, Any] = {}
    twin = _deep_copy(env, memo)
    originals = memo[id(memo)]  # `deepcopy` keeps there each object that it has copied.

    def is_part_of_env(value: Any) -> bool:
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        return id(owner) in memo

    # What the pickle refers to by name, so that the copy shares it, as a deep copy would.
    shared: list[Any] = [type(original) for original in originals]
    has_tied_function = False
    for function in gc.get_referents(*originals):
        if not isinstance(function, types.FunctionType):
            continue
        used = _used_by(function)
        if any(map(is_part_of_env, used)):
            has_tied_function = True
            shared += [value for value in used if not is_part_of_env(value)]
        else:
            shared.append(function)
    if not has_tied_function:
        return twin
    by_name = {str(id(value)): value for value in shared}
    data = pickling.dumps(env, {id(value): name for name, value in by_name.items()})
    return pickling.loads(data, by_name.__getitem__)


def pickle_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return the copy that a worker or a restored run gets."""
    return pickling.loads(pickling.dumps(env))


def _deep_copy(env: gymnasium.Env, memo: dict[int, Any]) -> gymnasium.Env:
    """Like `copy.deepcopy`, but an `EzPickle` env keeps the attributes that were set on it."""
    task_envs = [each for layer in layers(env) for each in vars(layer).get('task_envs', ())]
    for bare in [each.unwrapped for each in (env, *task_envs)]:
        if id(bare) not in memo and (recipe := pickling.reduce_env(bare)):
            build, arguments, attributes = recipe[:3]
            memo[id(bare)] = twin = build(*arguments)
            vars(twin).update(copy.deepcopy(attributes, memo))
    return copy.deepcopy(env, memo)


def _used_by(function: Any) -> list[Any]:
    """Return the values of a function's defaults, and of the outer variables that it reads."""
    known = function.__globals__
    values = [known[name] for name in function.__code__.co_names if name in known]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return [*values, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]

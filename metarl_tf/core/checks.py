"""Checks of users' arguments, and the limits on sizes."""

import difflib
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

MAX_BATCH_STEPS = 50_000_000
"""The most env steps that one batch may hold."""

MAX_OPEN_EPISODE = 10_000
"""The most steps that an episode may have where there is no time limit."""

MAX_TASKS = 1_000_000
"""The most tasks, trials or env slots that one call may ask for."""


def all_finite(values: Any) -> bool:
    """Return whether an array, or a dict or tuple of them, has no NaN and no infinity."""
    if isinstance(values, dict | tuple):
        return all(map(all_finite, values.values() if isinstance(values, dict) else values))
    return math.isfinite(np.vdot(values, values)) or bool(np.isfinite(values).all())


def count(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f'{name} must be an integer, but got {value!r}.')
    if int(value) < minimum:
        raise ValueError(f'{name} must be at least {minimum}, but got {value}.')
    if int(value) > maximum:
        raise ValueError(f'{name} must be at most {maximum:,}, but got {value:,}.')
    return int(value)


def optional_count(name: str, value: Any, maximum: float = math.inf) -> int | None:
    """Return `value` if it is None or a positive whole number."""
    return None if value is None else count(name, value, maximum=maximum)


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is true or false. Text such as 'no' would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f'{name} must be True or False, but got {value!r}.')
    return bool(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` if it is a finite number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f'{name} must be a number, but got {value!r}.')
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f'{name} must be finite and in [{low}, {high}], but got {value}.')
    return float(value)


def positive(name: str, value: Any, high: float = math.inf) -> float:
    """Return `value` if it is a finite number in (0, high]."""
    if number(name, value, 0, high) == 0:
        raise ValueError(f'{name} must be above 0, but got {value}.')
    return float(value)


def interval(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> tuple[float, float]:
    """Return `value` if it is an ordered pair of numbers in [low, high]."""
    if not hasattr(value, '__len__') or len(value) != 2:
        raise TypeError(f'{name} must be a pair (low, high), but got {value!r}.')
    start, end = (number(name, bound, low, high) for bound in value)
    if start > end:
        raise ValueError(f'{name} must be in the order (low, high), but got {value!r}.')
    return start, end


def indices(name: str, given: Any, width: int) -> list[int]:
    """Return some indices of a vector, counted from 0; all of them for None."""
    if given is None:
        return list(range(width))
    if not hasattr(given, '__len__') or not len(given):
        raise TypeError(f'{name} must be a list of integers, but got {given!r}.')
    return [count(f'Each of {name}', i, -width, width - 1) % width for i in given]


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value` if it is one of the options."""
    if isinstance(value, str) and value in options:
        return value
    if len(options) <= 10:
        raise ValueError(f'{name} must be one of {", ".join(map(repr, options))}; got {value!r}.')
    nearest = ', '.join(map(repr, difflib.get_close_matches(str(value), list(options), cutoff=0)))
    raise ValueError(
        f'{name} must be one of {len(options)} names, but got {value!r}. The nearest are {nearest}.'
    )


def keywords(
    name: str, given: Mapping[str, Any] | None, target: Callable[..., Any]
) -> dict[str, Any]:
    """Return `given` as a dict if `target` takes all of its keys."""
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f'{name} must be a dict, but got {given!r}.')
    parameters = inspect.signature(target).parameters.values()
    known = [p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for key in given or {}:
            if key not in known:
                raise TypeError(
                    f'{name} has the unknown key {key!r}. It takes: {", ".join(known)}.'
                )
    return dict(given or {})


@functools.cache
def parameters(target: Any) -> dict[str, Any]:
    """Return the annotation of each parameter, with those that `**kwargs` passes to a parent."""
    functions = [target]
    if isinstance(target, type):
        functions = [vars(cls)['__init__'] for cls in target.__mro__ if '__init__' in vars(cls)]
    found: dict[str, Any] = {}
    for function in functions:
        own = inspect.signature(function).parameters.values()
        found |= {
            p.name: p.annotation
            for p in own
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            and p.name not in ('self', *found)
        }
        if not any(p.kind is p.VAR_KEYWORD for p in own):
            break
    return found

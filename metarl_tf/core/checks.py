"""Checks of users' arguments, the annotations that stand for them, and the limits on sizes."""

import difflib
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

Function = TypeVar('Function', bound=Callable[..., Any])

MAX_BATCH_STEPS = 50_000_000
"""The most env steps that one batch may hold."""

MAX_OPEN_EPISODE = 10_000
"""The most steps that an episode may have where there is no time limit."""

MAX_TASKS = 1_000_000
"""The most tasks, trials or env slots that one call may ask for."""


class ArgumentError(Exception):
    """An argument was refused. Its name is kept apart, so that the command can use its own.

    Args:
        name: The argument, or an expression of arguments such as 'n_envs x max_episode_length'.
        complaint: The rest of the sentence.
    """

    def __init__(self, name: str, complaint: str) -> None:
        super().__init__(name, complaint)
        self.name = name
        self.complaint = complaint

    def __str__(self) -> str:
        return f'{self.name} {self.complaint}'


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument is of the wrong kind."""


class ArgumentValueError(ArgumentError, ValueError):
    """An argument is of the right kind, but has a value that is not allowed."""


def all_finite(values: Any) -> bool:
    """Return whether an array, or a dict or tuple of them, has no NaN and no infinity."""
    if isinstance(values, dict | tuple):
        return all(map(all_finite, values.values() if isinstance(values, dict) else values))
    return math.isfinite(np.vdot(values, values)) or bool(np.isfinite(values).all())


def count(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(name, f'must be an integer, but got {value!r}.')
    if int(value) < minimum:
        raise ArgumentValueError(name, f'must be at least {minimum}, but got {value}.')
    if int(value) > maximum:
        raise ArgumentValueError(name, f'must be at most {maximum:,}, but got {value:,}.')
    return int(value)


def optional_count(name: str, value: Any, maximum: float = math.inf) -> int | None:
    """Return `value` if it is None or a positive whole number."""
    return None if value is None else count(name, value, maximum=maximum)


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is True, False, 1 or 0. Python would take the text 'no' for true."""
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise ArgumentTypeError(name, f'must be True or False, but got {value!r}.')
    return bool(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` if it is a finite number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(name, f'must be a number, but got {value!r}.')
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ArgumentValueError(name, f'must be finite and in [{low}, {high}], but got {value}.')
    return float(value)


def positive(name: str, value: Any, high: float = math.inf) -> float:
    """Return `value` if it is a finite number in (0, high]."""
    if number(name, value, 0, high) == 0:
        raise ArgumentValueError(name, f'must be above 0, but got {value}.')
    return float(value)


def interval(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> tuple[float, float]:
    """Return `value` if it is an ordered pair of numbers in [low, high]."""
    if not hasattr(value, '__len__') or len(value) != 2:
        raise ArgumentTypeError(name, f'must be a pair (low, high), but got {value!r}.')
    start, end = (number(name, bound, low, high) for bound in value)
    if start > end:
        raise ArgumentValueError(name, f'must be in the order (low, high), but got {value!r}.')
    return start, end


def indices(name: str, given: Any, width: int) -> list[int]:
    """Return some indices of a vector, counted from 0; all of them for None."""
    if given is None:
        return list(range(width))
    if not hasattr(given, '__len__') or not len(given):
        raise ArgumentTypeError(name, f'must be a list of integers, but got {given!r}.')
    return [count(f'Each of {name}', i, -width, width - 1) % width for i in given]


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value` if it is one of the options."""
    if isinstance(value, str) and value in options:
        return value
    if len(options) <= 10:
        raise ArgumentValueError(
            name, f'must be one of {", ".join(map(repr, options))}; got {value!r}.'
        )
    nearest = ', '.join(map(repr, difflib.get_close_matches(str(value), list(options), cutoff=0)))
    raise ArgumentValueError(
        name, f'must be one of {len(options)} names, but got {value!r}. The nearest are {nearest}.'
    )


def keywords(
    name: str, given: Mapping[str, Any] | None, target: Callable[..., Any]
) -> dict[str, Any]:
    """Return `given` as a dict if `target` takes all of its keys."""
    if given is not None and not isinstance(given, Mapping):
        raise ArgumentTypeError(name, f'must be a dict, but got {given!r}.')
    accepted = inspect.signature(target).parameters.values()
    known = [p.name for p in accepted if p.kind is not p.POSITIONAL_ONLY and p.name != 'self']
    if not any(p.kind is p.VAR_KEYWORD for p in accepted):
        for key in given or {}:
            if key not in known:
                raise TypeError(
                    f'{name} has the unknown key {key!r}.{suggestion(key, known)} '
                    f'It takes: {", ".join(known)}.'
                )
    return dict(given or {})


def suggestion(name: str, known: Collection[str]) -> str:
    """Return a sentence that names what a misspelt name may have meant, or else ''."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f' Did you mean {nearest[0]!r}?' if nearest else ''


def within(low: float = -math.inf, high: float = math.inf) -> Callable[[str, Any], float]:
    """Return the check of a number in [low, high], for `Annotated[float, ...]`."""
    return functools.partial(number, low=low, high=high)


def whole(minimum: int = 1, maximum: float = math.inf) -> Callable[[str, Any], int]:
    """Return the check of a whole number within bounds, for `Annotated[int, ...]`."""
    return functools.partial(count, minimum=minimum, maximum=maximum)


Count = Annotated[int, count]
CountOrZero = Annotated[int, whole(minimum=0)]
TaskCount = Annotated[int, whole(maximum=MAX_TASKS)]
Positive = Annotated[float, positive]
NonNegative = Annotated[float, within(low=0)]
Fraction = Annotated[float, within(0, 1)]
PositiveFraction = Annotated[float, functools.partial(positive, high=1)]


def as_declared(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` if it is what its annotation declares.

    These are checked: `bool`, `int`, `float`, `Literal[...]`, `type[Class]`, the library's classes,
    `Annotated[type, check]` with a check such as `count`, and the union of one of them with None or
    a `Literal`. Any value passes for any other annotation.
    """
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options = typing.get_args(annotation) if is_union else (annotation,)
    literals: list[Any] = []
    kinds = []
    for option in options:
        if typing.get_origin(option) is Literal:
            literals += typing.get_args(option)
        elif option is not type(None):
            kinds.append(option)
    if value is None and type(None) in options:
        return None
    if any(isinstance(value, type(literal)) and value == literal for literal in literals):
        return value
    if not kinds:
        return choice(name, value, literals)
    return _as_kind(name, value, kinds[0]) if len(kinds) == 1 else value


def _as_kind(name: str, value: Any, kind: Any) -> Any:
    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if origin is Annotated and callable(parts[1]):
        return parts[1](name, value)
    if kind is bool:
        return flag(name, value)
    if kind is int:
        return count(name, value, minimum=-(2**63))
    if kind is float:
        return number(name, value)
    if origin is type and not (isinstance(value, type) and issubclass(value, parts[0])):
        raise ArgumentTypeError(
            name, f'must be the class {parts[0].__name__} or a subclass, but got {value!r}.'
        )
    is_library_class = isinstance(kind, type) and kind.__module__.startswith('metarl_tf.')
    if is_library_class and not isinstance(value, kind):
        article = 'an' if kind.__name__[0] in 'AEIO' else 'a'
        raise ArgumentTypeError(name, f'must be {article} {kind.__name__}, but got {value!r}.')
    return value


def check_flags(target: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Refuse a value that is neither true nor false for any flag of a function or a class.

    A flag is a parameter that is annotated `bool`, or has no annotation and a default of that type.
    """
    for name, parameter in parameters(target).items():
        annotation = parameter.annotation
        if annotation is parameter.empty:
            annotation = type(parameter.default)
        if name in arguments and annotation in (bool, 'bool', bool | None):
            as_declared(name, arguments[name], bool if annotation == 'bool' else annotation)


def with_flags(function: Function) -> Function:
    """Have a function or a constructor refuse a flag that is neither true nor false."""
    every = inspect.signature(function).parameters.values()
    names = [each.name for each in every if each.kind is each.POSITIONAL_OR_KEYWORD]

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_flags(function, dict(zip(names, args, strict=False)) | kwargs)
        return function(*args, **kwargs)

    return typing.cast(Function, checked)


@functools.lru_cache(maxsize=1000)
def parameters(target: Any) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a function or a class.

    For a class, they include the parameters of a parent or of `Settings` that `**kwargs` reaches.
    """
    signatures = []
    if isinstance(target, type):
        inits = (vars(cls)['__init__'] for cls in target.__mro__ if '__init__' in vars(cls))
        signatures = [inspect.signature(init) for init in inits]
        if hasattr(settings := getattr(target, 'Settings', None), 'signature'):
            signatures.append(settings.signature())  # type: ignore[union-attr]
    found: dict[str, inspect.Parameter] = {}
    for signature in signatures or [inspect.signature(target)]:
        own = signature.parameters.values()
        for parameter in own:
            is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if is_named and parameter.name != 'self':
                found.setdefault(parameter.name, parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own):
            break
    return found

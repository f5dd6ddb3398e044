"""Applying the table: from an old call's arguments to the core's."""

import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from metarl_tf import optimizers, sampler
from metarl_tf.compat.keywords import MEANINGLESS, RENAMED
from metarl_tf.compat.notices import ignore, warn_once
from metarl_tf.compat.old_envs import modern_env
from metarl_tf.compat.values import modern_value
from metarl_tf.core import checks

Arguments = dict[str, Any]

_OPTIMIZERS = (optimizers.FirstOrderOptimizer, optimizers.ConjugateGradientOptimizer)
_NESTED: dict[str, tuple[type, ...]] = {
    'optimizer_args': _OPTIMIZERS,
    'inference_optimizer_args': _OPTIMIZERS,
    'sampler_args': (sampler.RaySampler,),
    'worker_args': (sampler.RL2Worker, sampler.FragmentWorker, sampler.PEARLWorker),
}
_ENVS = ('env', 'envs', 'eval_env', 'env_constructor', 'env_constructors')


def translate(arguments: Mapping[str, Any], *targets: Any) -> Arguments:
    """Return old arguments as some classes or functions take them. Unknown ones are kept."""
    taken = {name: kind for target in targets for name, kind in checks.parameters(target).items()}
    given = dict(arguments)
    for holder in ('tf_optimizer_args', 'regressor_args', 'learning_rate'):
        if isinstance(given.get(holder), Mapping):
            given |= given.pop(holder)
    translated: Arguments = {}
    for old, value in given.items():
        name = RENAMED[old] if old not in taken and RENAMED.get(old) in taken else old
        if name not in taken and name in MEANINGLESS:
            ignore(name, MEANINGLESS[name])
            continue
        if name in _NESTED and isinstance(value, Mapping):
            value = translate(value, *_NESTED[name])
        elif name in _ENVS:
            value = modern_env(value)
        elif isinstance(value, float) and value.is_integer() and _is_count(taken.get(name)):
            value = int(value)
        value = modern_value(old, value)
        if _is_given(translated.get(name)) and _is_given(value) and translated[name] != value:
            raise ValueError(f'{name} is given twice, in two spellings. Give it once.')
        if name not in translated or _is_given(value):
            translated[name] = value
    return translated


class Old:
    """Put first among a class's bases, it translates the arguments for the core class after it.

    Attributes:
        positional: The old order of the positional arguments, if it is not the core's.
        passes_on_to: Another class that takes the core class's `**kwargs`.
        meaningless: Keywords that have no meaning for this class alone, and why.
        saved_as: The core class, which a snapshot's manifest names in its place.
    """

    positional: ClassVar[tuple[str, ...]] = ()
    passes_on_to: ClassVar[tuple[type, ...]] = ()
    meaningless: ClassVar[Mapping[str, str]] = {}
    saved_as: ClassVar[type]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(__package__) and len(cls.__bases__) > 1:
            cls.saved_as = cls.__bases__[-1]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = self.positional or tuple(checks.parameters(self.saved_as))
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise TypeError(f'Give the arguments of {type(self).__name__} by keyword, once each.')
        arguments = self.adjust(dict(zip(names, args, strict=False)) | kwargs)
        for name in arguments.keys() & self.meaningless.keys():
            ignore(name, self.meaningless[name])
            del arguments[name]
        super().__init__(**translate(arguments, self.saved_as, *self.passes_on_to))

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        """Make the changes that the table cannot express, before it is applied."""
        return arguments


class Movable(Old):
    """A class that had PyTorch's `to`."""

    def to(self, device: Any = None) -> Self:
        """Do nothing: TensorFlow places its own variables."""
        if device is not None:
            warn_once('The device of to() is ignored: use configure(device=) first.')
        return self


def _is_count(annotation: Any) -> bool:
    return annotation is int or int in typing.get_args(annotation)


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and not value)

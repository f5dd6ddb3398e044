"""Weights' regularisers and constraints. A layer's config lacks any that were set later."""

import contextlib
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from metarl_tf.saving import pickling
from metarl_tf.saving.names import PACKAGE, is_ours

KINDS = ('regularizer', 'constraint')
"""The attributes of a Keras variable that hold a rule."""


@dataclass(frozen=True)
class Rule:
    """A weight's regulariser or constraint, as a state holds it.

    A rule may be the user's own code, which some files cannot hold and some readers may not run.
    The model then still loads and acts, but the weight gets this object, which refuses to train.

    Attributes:
        name: The name of its function or class.
        function: None if it is left to the layer's constructor, or could not be brought along.
    """

    name: str
    function: Callable[[Any], Any] | None = None

    @classmethod
    def of(cls, function: Any, layer_classes: Collection[str]) -> 'Rule':
        """Describe a rule. One that a method of these classes defines is left to that method."""
        if isinstance(function, Rule):
            return function
        name = _name(function)
        is_layers_own = name == PACKAGE or not set(name.split('.')[:-1]).isdisjoint(layer_classes)
        return cls(name, None if is_layers_own else function)

    def in_place_of(self, present: Any) -> Any:
        """Return the rule that a weight is to have, given the one that it has now."""
        # A function that the program has made again refers to the program's own objects.
        is_made_again = present is not None and _name(present) == self.name
        if is_made_again and (self.function is None or inspect.isroutine(present)):
            return present
        return self if self.function is None else self.function

    def __call__(self, weight: Any) -> Any:
        """Refuse to train a weight whose rule was lost."""
        raise ValueError(
            f'{getattr(weight, "path", "A weight")} had a regulariser or a constraint of your own, '
            f"{self.name}, which could not be loaded with it. Set the weight's `regularizer` or "
            '`constraint` again, or to None. A Keras class of yours with a get_config loads if it '
            'is registered, or among the custom_objects.'
        )

    def __reduce__(self) -> tuple[Any, ...]:
        with contextlib.suppress(Exception):  # Users' objects fail with errors of any kind.
            return _unpickled, (self.name, pickling.dumps(self.function))  # It may be a lambda.
        return Rule, (self.name,)


def _unpickled(name: str, data: bytes) -> Rule:
    return Rule(name, pickling.loads(data))


def _name(function: Any) -> str:
    if is_ours(function):
        return PACKAGE
    return getattr(function, '__qualname__', type(function).__qualname__)

"""The public names of the library's classes, which are all that stored files know of them."""

import functools
import importlib
import pkgutil
from typing import Any

PACKAGE = 'metarl_tf'

POSITIONAL = '*'
"""The key under which a user's class keeps its positional arguments."""

INHERITED = '@inherited'
"""The key under which a user's algorithm keeps the settings of the library's that it extends."""

FORMER_DEFAULTS = '@former_defaults'
"""The key under which a migration gives such an algorithm the defaults of its time instead."""


def is_ours(target: Any) -> bool:
    """Return whether a class or function is the library's own."""
    return (getattr(target, '__module__', None) or '').partition('.')[0] == PACKAGE


@functools.cache
def public_name(target: Any) -> str | None:
    """Return the shortest 'module:name' by which the library exports a class or function."""
    parts = target.__module__.split('.')
    for depth in range(1, len(parts) + 1):
        module = importlib.import_module('.'.join(parts[:depth]))
        exported = target.__name__ in getattr(module, '__all__', ())
        if exported and getattr(module, target.__name__) is target:
            return f'{module.__name__}:{target.__name__}'
    return None


def resolve_class(name: str) -> type:
    """Invert `public_name` for a class. Nothing outside the library's exports is ever reached."""
    module, _, attribute = name.partition(':')
    parts = [*module.split('.'), attribute]
    if parts[0] == PACKAGE and all(part.isidentifier() and part[0] != '_' for part in parts):
        try:
            target = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            target = None
        if isinstance(target, type) and is_ours(target):
            return target
    raise ValueError(f'{name!r} is not a class of this version of {PACKAGE}.')

"""Importing packages that are optional, or that take seconds to load."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any


def require(extra: str, user: str, module: str | None = None) -> ModuleType:
    """Import a module of an extra, by default the one of its name, or say how to install it."""
    try:
        return importlib.import_module(module or extra)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f'{user} needs the {extra} extra: run `pip install ".[{extra}]"` in a checkout of '
            'metarl_tf.'
        ) from None


@contextlib.contextmanager
def deferred(name: str) -> Iterator[None]:
    """Within the block, importing a module gives a stand-in, which imports it at its first use."""
    if name in sys.modules:
        yield
        return
    stand_in = sys.modules[name] = ModuleType(name)
    try:
        yield
    finally:
        del sys.modules[name]
        vars(stand_in)['__getattr__'] = lambda key: getattr(importlib.import_module(name), key)


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, which loads each name from a module of the library."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f'module {package!r} has no attribute {name!r}')
        home = f'metarl_tf.{homes[name]}'
        if home == package:
            return importlib.import_module(f'{package}.{name}')
        return getattr(__import__(home, fromlist=[name]), name)

    return load

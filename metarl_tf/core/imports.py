"""Importing packages that are optional, or that take seconds to load."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

_UNUSED_BY_TRAINING = ('matplotlib.pyplot', 'scipy.signal', 'scipy.stats')
"""Keras and dowel import these as they load, which takes over a second."""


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
def deferred(*names: str) -> Iterator[None]:
    """Within the block, importing these modules gives stand-ins, which import them at first use."""
    stand_ins = [_StandIn(name) for name in names if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    try:
        yield
    finally:
        for each in stand_ins:
            each.withdraw()


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """Import what may load TensorFlow, without the libraries that training has no use for."""
    with deferred(*_UNUSED_BY_TRAINING), no_garbage_collection():
        yield


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Pause the collector for a block that makes many lasting objects, which it would rescan."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class _StandIn(ModuleType):
    def __getattr__(self, key: str) -> Any:
        if key.startswith('__') and sys.modules.get(self.__name__) is self:
            raise AttributeError(key)  # The import system is asking, which is no use of it.
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), key)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, which loads each name from a module of the library."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f'module {package!r} has no attribute {name!r}')
        home = f'metarl_tf.{homes[name]}'
        with contextlib.nullcontext() if home in sys.modules else quickly():
            if home == package:
                return importlib.import_module(f'{package}.{name}')
            return getattr(__import__(home, fromlist=[name]), name)

    return load

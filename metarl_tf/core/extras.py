"""Optional dependencies."""

import importlib
from types import ModuleType


def require(extra: str, user: str, module: str | None = None) -> ModuleType:
    """Import a module of an extra, by default the one of its name, or say how to install it."""
    try:
        return importlib.import_module(module or extra)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f'{user} needs the {extra} extra: run `pip install ".[{extra}]"` in a checkout of '
            'metarl_tf.'
        ) from None

"""Optional dependencies."""

import importlib
from types import ModuleType


def require(extra: str, user: str) -> ModuleType:
    """Import the package behind the extra of the same name, or say how to install it."""
    try:
        return importlib.import_module(extra)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f'{user} needs the {extra} extra: run `pip install ".[{extra}]"` in a checkout of '
            'metarl_tf.'
        ) from None

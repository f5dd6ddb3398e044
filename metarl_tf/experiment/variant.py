"""A run's settings, in a form for people to read."""

import dataclasses
import importlib.metadata
import math
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

import metarl_tf
from metarl_tf.saving import Saveable

_PACKAGES = ('tensorflow', 'keras', 'tensorflow-probability', 'numpy', 'gymnasium', 'mujoco')


def describe(value: Any) -> Any:
    """Return a value as strict JSON data. Library objects become their class and arguments."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Saveable):
        return {'class': type(value).__name__, **describe(value.arguments)}
    if isinstance(value, metarl_tf.EnvSpec):
        return {
            field.name: describe(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if hasattr(value, '__qualname__'):
        return value.__qualname__
    has_text = (
        type(value).__str__ is not object.__str__ or type(value).__repr__ is not object.__repr__
    )
    return str(value) if has_text else type(value).__name__


def versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that results depend on."""
    found = {'python': platform.python_version(), 'metarl_tf': metarl_tf.__version__}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found

"""Pickles of users' objects: envs, lambdas and classes defined in a script."""

import contextlib
import copyreg
import functools
import io
import pickle
import pkgutil
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from metarl_tf.saving.migrations import present_name
from metarl_tf.saving.names import is_ours, public_name

_HANDLES = '_metarl_tf_handles'


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Mapping[int, str]) -> None:
        super().__init__(file, protocol=5)
        self._shared = shared

    def persistent_id(self, obj: Any) -> str | None:
        return self._shared.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType) and is_ours(obj) and public_name(obj):
            return pkgutil.resolve_name, (public_name(obj),)
        return reduce_env(obj) or super().reducer_override(obj)


def reduce_env(obj: Any) -> tuple[Any, ...] | None:
    """Return how to pickle an env whose own pickle holds only its constructor's arguments.

    Gymnasium's MuJoCo envs keep every attribute. Any other `EzPickle` env is built anew, and then
    given those of its attributes that can be copied, apart from any that differ between two newly
    built envs, as the number of a connection to a simulator does.
    """
    module = sys.modules.get('gymnasium.envs.mujoco.mujoco_env')
    if module is not None and isinstance(obj, module.MujocoEnv):
        new = copyreg.__newobj__  # type: ignore[attr-defined]
        return new, (type(obj),), vars(obj), None, None, set_attributes
    kind: Any = type(obj)
    if getattr(kind, '__getstate__', None) is not gymnasium.utils.EzPickle.__getstate__:
        return None
    if not hasattr(obj, '_ezpickle_args'):
        return None
    build = functools.partial(kind, *obj._ezpickle_args, **obj._ezpickle_kwargs)
    if _HANDLES not in vars(obj):
        envs = [build(), build()]  # Both are alive at once, so that their handles differ.
        first, second = map(_pickled, envs)
        vars(obj)[_HANDLES] = {name for name in first if first[name] != second.get(name)}
    names = _pickled(obj).keys() - vars(obj)[_HANDLES]
    return build, (), {k: v for k, v in vars(obj).items() if k in names}, None, None, set_attributes


def _pickled(env: Any) -> dict[str, bytes]:
    """Return the pickle of each attribute that has one, and is no view of a simulator's memory."""
    found = {}
    for name, value in vars(env).items():
        memory = value
        while isinstance(memory, np.ndarray):
            memory = memory.base
        if memory is value or memory is None or isinstance(memory, bytes | bytearray):
            with contextlib.suppress(Exception):  # Users' objects fail with errors of any kind.
                found[name] = dumps(value, {id(env): 'env'})
    return found


def set_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    """Fill an object that is being unpickled. Stored pickles call this by name."""
    vars(obj).update(attributes)


def dumps(obj: Any, shared: Mapping[int, str] | None = None) -> bytes:
    """Pickle an object, with the library's classes under their public names.

    Args:
        obj: What to pickle.
        shared: Names, by `id`, of objects to refer to instead of pickling them.
    """
    file = io.BytesIO()
    _Pickler(file, shared or {}).dump(obj)
    return file.getvalue()


def loads(data: bytes, find_shared: Callable[[str], Any] | None = None) -> Any:
    """Invert `dumps`. This runs whatever code the pickle holds."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: str) -> Any:
            return find_shared(pid) if find_shared else super().persistent_load(pid)

        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(*present_name(f'{module}:{name}').split(':'))
            if found is pkgutil.resolve_name or found is cloudpickle.cloudpickle.subimport:
                return lambda stored: found(present_name(stored))
            return found

    return Unpickler(io.BytesIO(data)).load()

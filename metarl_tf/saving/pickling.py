"""Pickles of users' objects: envs, lambdas and classes defined in a script."""

import copyreg
import io
import pickle
import pkgutil
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from metarl_tf.saving.names import is_ours, public_name


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Mapping[int, str]) -> None:
        super().__init__(file, protocol=5)
        self._shared = shared

    def persistent_id(self, obj: Any) -> str | None:
        return self._shared.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType) and is_ours(obj) and public_name(obj):
            return pkgutil.resolve_name, (public_name(obj),)
        if is_mujoco_env(obj):
            new = copyreg.__newobj__  # type: ignore[attr-defined]
            return new, (type(obj),), vars(obj), None, None, set_attributes
        return super().reducer_override(obj)


def is_mujoco_env(obj: Any) -> bool:
    """Return whether it is one of Gymnasium's, whose own pickles lose the task and model edits."""
    module = sys.modules.get('gymnasium.envs.mujoco.mujoco_env')
    return module is not None and isinstance(obj, module.MujocoEnv)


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

    return Unpickler(io.BytesIO(data)).load()

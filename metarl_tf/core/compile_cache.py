"""Keeps the programs that XLA compiles, for the next process with the same networks and shapes.

TensorFlow's own cache runs what it finds unchecked, and fails the update if it cannot write. So it
is given a folder in this process's memory. `load` fills that from the disk with the programs that
are whole, and `save` copies the new ones out.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import platform
import re
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import tensorflow as tf
from tensorflow.python.framework.ops import uid

from metarl_tf.core.imports import no_garbage_collection

VARIABLE = 'METARL_TF_COMPILE_CACHE'
MAX_BYTES = 2**26
"""The most that the cache holds. An algorithm takes one or two megabytes."""

_ROUND_COUNT = 2**17
_MEMORY = 'ram://metarl_tf_xla'
_FLAGS = f'--tf_xla_persistent_cache_directory={_MEMORY} --tf_xla_persistent_cache_device_types=CPU'
_SETTINGS = ('XLA_FLAGS', 'TF_XLA_FLAGS', 'TF_NUM_INTRAOP_THREADS', 'TF_ENABLE_ONEDNN_OPTS')
_on_disk: set[str] = set()


def choose(setting: bool | str | os.PathLike[str] | None = None) -> None:
    """Turn the cache on or off, or move it, for this process and those that it starts.

    TensorFlow reads its flags once, when it first lists its devices. This must come before that.
    """
    if isinstance(setting, bool):
        os.environ[VARIABLE] = str(int(setting))
    elif isinstance(setting, str | os.PathLike):
        os.environ[VARIABLE] = os.fspath(setting)
    elif setting is not None:
        raise TypeError(f'compile_cache must be True, False or a folder, but got {setting!r}.')
    own = _withdraw_flags()
    # The user's flags may ask for a cache of their own, or be the name of a file of flags.
    if _place() and 'persistent_cache' not in own and own[:1] in '-':
        os.environ['TF_XLA_FLAGS'] = f'{_FLAGS} {own}'.strip()


def load() -> None:
    """Offer TensorFlow the stored programs, before it compiles its first."""
    if _FLAGS not in os.environ.get('TF_XLA_FLAGS', ''):
        return
    tf.config.list_physical_devices()  # It reads the flags now, if it has not yet.
    _withdraw_flags()  # A child's older TensorFlow would stop at flags that it does not know.
    key = _key()
    atexit.register(save)
    tf.io.gfile.makedirs(_MEMORY)
    with contextlib.suppress(OSError):
        folder = _folder()
        if folder is not None:
            for path in folder.glob(f'{key}.*.pb'):
                _offer(path)


def named_alike(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that TensorFlow traces under the same names, whatever came before.

    A program is known by the names in it, which end with a count of all the tensors and functions
    so far. So a trace first runs that count up to a round number.
    """

    def traced(*args: Any) -> Any:
        for _ in range(-uid() % _ROUND_COUNT):
            uid()
        with no_garbage_collection():
            return function(*args)

    return traced


def save() -> None:
    """Store the programs that have been compiled since the last call."""
    names = tf.io.gfile.listdir(_MEMORY) if tf.io.gfile.exists(_MEMORY) else []
    new = {name for name in names if name.endswith('.pb')} - _on_disk
    _on_disk.update(new)
    with contextlib.suppress(OSError):
        folder = _folder() if new else None
        if folder is not None:
            for name in new:
                _store(name, folder)
            _trim(folder)


def _offer(path: Path) -> None:
    """Copy a stored program to TensorFlow's folder, if it matches its checksum."""
    try:
        stored = path.read_bytes()
    except OSError:  # Another process may have just removed it.
        return
    checksum, program = stored[:32], stored[32:]
    if checksum == _checksum(path.name, program):
        name = path.name.partition('.')[2]
        with tf.io.gfile.GFile(f'{_MEMORY}/{name}', 'wb') as file:
            file.write(program)
        _on_disk.add(name)


def _store(name: str, folder: Path) -> None:
    """Copy a program from TensorFlow's folder to the disk, after its checksum."""
    program = tf.io.gfile.GFile(f'{_MEMORY}/{name}', 'rb').read()
    path = folder / f'{_key()}.{name}'
    partial = folder / f'{uuid.uuid4().hex}.xla_partial.pb'
    try:
        partial.write_bytes(_checksum(path.name, program) + program)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _withdraw_flags() -> str:
    """Leave only the user's own flags in the environment, and return them."""
    if own := os.environ.pop('TF_XLA_FLAGS', '').replace(_FLAGS, '').strip():
        os.environ['TF_XLA_FLAGS'] = own
    return own


def _place() -> str | None:
    """Return the folder that the environment variable chooses, or None if it says off."""
    setting = os.environ.get(VARIABLE, '')
    if setting.lower() in ('', '1', 'on', 'true'):
        return platformdirs.user_cache_dir('metarl_tf')
    return None if setting.lower() in ('0', 'off', 'false') else os.path.expanduser(setting)  # noqa: PTH111


def _folder() -> Path | None:
    """Return the folder, unless the cache is off or another user could put machine code there."""
    place = _place()
    if place is None or place.startswith('~'):  # There may be no home.
        return None
    folder = Path(place, 'xla')
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == 'posix' and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        warnings.warn(
            f'Compiled programs are not kept, since other users can write to {folder}. Make it '
            f'yours alone, or set {VARIABLE} to another folder or to 0.',
            stacklevel=1,
        )
        return None
    return folder


@functools.cache
def _key() -> str:
    """Return a digest of the processor and the settings that machine code depends on.

    The machines of a cluster may differ, and yet share a home folder.
    """
    processor = [platform.processor(), np._core._multiarray_umath.__cpu_features__]  # type: ignore[attr-defined]
    with contextlib.suppress(OSError):
        first = Path('/proc/cpuinfo').read_text().partition('\n\n')[0]
        processor += re.findall(r'(?m)^(?:model|cpu family|flags|Features|CPU part).*', first)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count()
    facts = (
        (processor, platform.system(), platform.machine(), tf.__version__, tf.__git_version__),
        (cores, tf.config.threading.get_intra_op_parallelism_threads()),
        [os.environ.get(name) for name in _SETTINGS],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _checksum(name: str, program: bytes) -> bytes:
    return hashlib.sha256(name.encode() + program).digest()


def _trim(folder: Path) -> None:
    """Remove the oldest programs, down to the limit."""
    programs = []
    for path in folder.glob(f'{"[0-9a-f]" * 32}.xla_*.pb'):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            programs.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(programs, reverse=True):
        total += size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)

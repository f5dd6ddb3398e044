"""Writes that survive a kill or a power cut, and a file for a process's errors."""

import errno
import os
from pathlib import Path

_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)
"""How network and FUSE file systems say that they have no such operation."""


def write_synced(path: Path, data: bytes, mode: str = 'wb') -> None:
    """Write or append, and wait until the data is on the disk."""
    with path.open(mode) as file:
        file.write(data)
        file.flush()
        _sync(file.fileno())


def replace_synced(path: Path, data: bytes) -> None:
    """Give a file new contents, such that it is never seen with only part of them."""
    partial = path.with_name(f'.{path.name}.partial')
    try:
        write_synced(partial, data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Wait until a folder's list of names is on the disk, where the system allows that."""
    if os.name == 'posix':
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def send_stderr_to(path: Path) -> None:
    """Append all that this process writes to its standard error, from any language, to a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open('a') as file:
        os.dup2(file.fileno(), 2)

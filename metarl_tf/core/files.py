"""The names of a run's files and columns, and ways to write files that lose nobody's data."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

RECORD = 'progress.record'
"""A run's own file of metrics. It is CSV, under a name that no spreadsheet opens."""

PROGRESS = 'progress.csv'
"""The user's copy of `RECORD`. Runs of earlier releases, and garage's, have only this file."""

TEXT_LOG = 'debug.log'
VARIANT = 'variant.json'
EVENTS = 'events.out.tfevents'
META_TEST = 'meta_test'
EARLIER = 'earlier'

VARIED = 'varied'
"""The key in `VARIANT` of the ranges that attributes are varied over."""

STEPS = 'TotalEnvSteps'
SECONDS = 'Time/Total'
RETURN = 'Evaluation/AverageReturn'

_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)
"""How network and FUSE file systems say that they have no such operation."""


def check_folder(name: str, path: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a folder to write to, which need not exist yet."""
    path = Path(path).expanduser().absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        what = 'a file' if nearest.exists() else 'a broken link'
        raise NotADirectoryError(f'{name} must be a folder, but {nearest} is {what}. Name another.')
    return path


def new_earlier_folder(folder: Path) -> Path:
    """Make a subfolder to move things aside to: `earlier/1`, or the next number that is free."""
    paths = (folder / EARLIER / str(number) for number in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    path.mkdir(parents=True)
    return path


def read_variant(folder: Path) -> dict[str, Any]:
    """Return what a run folder's `variant.json` holds: nothing, if it cannot be read."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / VARIANT).read_bytes()))
    return {}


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


def as_text(value: Any) -> Any:
    """Put a quote before a string that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.startswith(('=', '+', '-', '@', '\t', '\r'))
    return f"'{value}" if is_formula else value


def from_text(value: Any) -> Any:
    """Invert `as_text`."""
    is_quoted = isinstance(value, str) and value.startswith("'") and as_text(value[1:]) == value
    return value[1:] if is_quoted else value


def csv_bytes(table: Any) -> bytes:
    """Return the file of a pandas frame, without its index, in which no text is a formula."""
    safe = table.astype(object).map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False).encode(errors='backslashreplace')


class Outputs:
    """Writes the files of a report or a sweep, and writes them again when that is repeated.

    It keeps a checksum of each file, so as to destroy nothing of the user's. It refuses to replace
    a file that it never wrote, and moves aside a file that was edited since it wrote it.

    Args:
        folder: Where the files go.
        kind: What they make up, such as 'report'.
        is_there: Whether the folder already holds outputs of that kind. If their checksums are
            missing, any of them may have been edited, so all are moved aside.
    """

    def __init__(self, folder: Path, kind: str, *, is_there: bool) -> None:
        self._folder = folder
        self._kind = kind
        self._record = folder / f'.metarl_tf_{kind}.json'
        self._checksums: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            self._checksums = dict(json.loads(self._record.read_bytes()))
        self._owns_every_name = is_there and not self._checksums

    def check(self, names: Iterable[str]) -> None:
        """Refuse to write under these names if a file of someone else's has one."""
        taken = [name for name in self._occupied(names) if name not in self._checksums]
        if taken and not self._owns_every_name:
            raise ValueError(
                f'{self._folder} holds {", ".join(taken)}, which no {self._kind} wrote, and this '
                'one would have to replace. Move that away, or write to another folder.'
            )

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write the contents of each file under its name; or none, if `check` refuses."""
        self.check(files)
        self._folder.mkdir(parents=True, exist_ok=True)
        if edited := [name for name in self._occupied(files) if not self._is_as_written(name)]:
            aside = new_earlier_folder(self._folder)
            for name in edited:
                (self._folder / name).rename(aside / name)
            warnings.warn(
                f'{", ".join(edited)} may have been edited, and went to {aside}.', stacklevel=2
            )
        self._checksums |= {name: _checksum(data) for name, data in files.items()}
        # The record comes first, so that a kill leaves no file that it does not name.
        record = {self._record.name: json.dumps(self._checksums, indent=2).encode()}
        for name, data in {**record, **files}.items():
            (self._folder / name).unlink(missing_ok=True)  # A link must not be written through.
            (self._folder / name).write_bytes(data)

    def _occupied(self, names: Iterable[str]) -> list[str]:
        """Return the names under which there is something to lose: anything but an empty file."""
        paths = (self._folder / name for name in names)
        found = (path for path in paths if os.path.lexists(path))
        return [path.name for path in found if not path.is_file() or path.stat().st_size]

    def _is_as_written(self, name: str) -> bool:
        path = self._folder / name
        return path.is_file() and _checksum(path.read_bytes()) == self._checksums.get(name)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

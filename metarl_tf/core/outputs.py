"""The files that a command writes into a folder, and writes again when it is repeated."""

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from metarl_tf.core.run_files import new_earlier_folder


class Outputs:
    """Keeps a checksum of each file that it writes, and destroys no file that has another.

    A file under a name that it never wrote is refused. One that was edited since is moved aside.

    Args:
        folder: Where the files go.
        kind: What they make up, such as 'report'.
        is_there: Whether the folder is seen to hold one of that kind already. If its checksums are
            missing, any of its files may have been edited, so all are moved aside.
    """

    def __init__(self, folder: Path, kind: str, *, is_there: bool) -> None:
        self._folder, self._kind = folder, kind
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

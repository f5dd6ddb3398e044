"""A run folder: its lock, its identity, and the files that are moved aside or copied into it."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from metarl_tf.core.run_files import EARLIER, EVENTS, META_TEST, PROGRESS, TEXT_LOG, VARIANT
from metarl_tf.experiment.files import replace_synced
from metarl_tf.experiment.snapshot import chunk_path, chunks_of
from metarl_tf.experiment.snapshotter import SNAPSHOTS, stored_snapshots


class RunFolder:
    """The files of one run. Other files in the same folder are never touched."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out. The system frees the lock of a process that is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / '.lock')
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise RuntimeError(
                f'{self.path} is locked: another trainer is writing to it. Wait for that one to '
                'stop, or use another snapshot_dir.'
            ) from None
        try:
            yield
        finally:
            lock.release()

    @property
    def run_id(self) -> str | None:
        """What tells the run that is here now from any other that was or will be."""
        try:
            return json.loads((self.path / VARIANT).read_bytes())['run_id']
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def write_variant(self, variant: dict[str, Any]) -> None:
        """Write the run's settings."""
        replace_synced(self.path / VARIANT, json.dumps(variant, indent=2).encode())

    def move_run_aside(self) -> Path | None:
        """Move the run that is here, if any, to a new subfolder, and return that."""
        names = (SNAPSHOTS, PROGRESS, TEXT_LOG, f'{EVENTS}.*', META_TEST, VARIANT)
        paths = [path for name in names for path in self.path.glob(name)]
        if not paths:
            return None
        target = self._new_subfolder()
        for path in paths:
            path.rename(target / path.name)
        return target

    def move_later_aside(self, epoch: int) -> Path | None:
        """Move any snapshots from after `epoch` to a new subfolder, with a copy of the history."""
        later = [s for s in stored_snapshots(self.path, 'epoch', 'last') if s.epoch > epoch]
        if not later:
            return None
        target = self._new_subfolder()
        _copy(self.path, target, (PROGRESS, VARIANT, META_TEST))
        (target / SNAPSHOTS).mkdir()
        digests = {digest for stored in later for digest in chunks_of(stored.folder)}
        _copy(self.path, target, tuple(str(chunk_path(Path(SNAPSHOTS), d)) for d in digests))
        for stored in later + [s for s in stored_snapshots(self.path, 'best') if s.epoch > epoch]:
            stored.folder.rename(target / SNAPSHOTS / stored.folder.name)
        return target

    def copy_history(self, origin: 'RunFolder', epoch: int) -> None:
        """Copy another run's logs, and its results up to `epoch`."""
        results = [
            f'{META_TEST}/{path.name}'
            for path in origin.path.glob(f'{META_TEST}/epoch_*.npz')
            if path.stem <= f'epoch_{epoch:06}'
        ]
        best = stored_snapshots(origin.path, 'best')
        results += [f'{SNAPSHOTS}/{stored.folder.name}' for stored in best if stored.epoch <= epoch]
        _copy(origin.path, self.path, (PROGRESS, TEXT_LOG, f'{EVENTS}.*', *results))

    def _new_subfolder(self) -> Path:
        paths = (self.path / EARLIER / str(number) for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        path.mkdir(parents=True)
        return path


def _copy(source: Path, target: Path, patterns: tuple[str, ...]) -> None:
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        destination = target / path.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, destination)
        else:
            shutil.copyfile(path, destination)

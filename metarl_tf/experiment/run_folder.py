"""A run folder: its lock, its identity, and the files that are moved aside or copied into it."""

import contextlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from metarl_tf.core.run_files import (
    EVENTS,
    META_TEST,
    PROGRESS,
    TEXT_LOG,
    VARIANT,
    new_earlier_folder,
)
from metarl_tf.experiment.files import replace_synced
from metarl_tf.experiment.snapshot import MANIFEST, chunk_path, chunks_of
from metarl_tf.experiment.snapshotter import SNAPSHOTS, stored_snapshots

_EVENTS = f'{EVENTS}.*.{"[0-9]" * 9}'
_OURS_WITHIN = {
    SNAPSHOTS: re.compile(r'(epoch|last|best)_\d{6,}(\.\d+)?|chunks|\.partial'),
    META_TEST: re.compile(r'epoch_\d{6,}(_agent)?\.npz'),
}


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
    def variant(self) -> dict[str, Any]:
        """The record of the run that is here. It is empty if there is none."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / VARIANT).read_bytes()))
        return {}

    @property
    def run_id(self) -> str | None:
        """What tells the run that is here now from any other that was or will be."""
        return self.variant.get('run_id')

    def write_variant(self, variant: dict[str, Any]) -> None:
        """Write the run's settings."""
        replace_synced(self.path / VARIANT, json.dumps(variant, indent=2).encode())

    def move_run_aside(self) -> Path | None:
        """Move the run that is here, if any, to a new subfolder, and return that."""
        if not (paths := self._files()):
            return None
        target = new_earlier_folder(self.path)
        for path in paths:
            destination = target / path.relative_to(self.path)
            destination.parent.mkdir(exist_ok=True)
            shutil.move(path, destination)
        return target

    def move_later_aside(self, epoch: int) -> Path | None:
        """Move any snapshots from after `epoch` to a new subfolder, with a copy of the history."""
        later = [s for s in stored_snapshots(self.path, 'epoch', 'last') if s.epoch > epoch]
        if not later:
            return None
        target = new_earlier_folder(self.path)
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
        _copy(origin.path, self.path, (PROGRESS, TEXT_LOG, _EVENTS, *results))

    def check_no_strangers(self) -> None:
        """Refuse a folder that holds no run, but files under the names that a run's have."""
        if self.run_id or any(self.path.glob(f'{SNAPSHOTS}/*_{"[0-9]" * 6}*/{MANIFEST}')):
            return
        if names := [str(path.relative_to(self.path)) for path in self._files()]:
            raise ValueError(
                f'{self.path} holds {", ".join(names[:5])}, which no run of metarl_tf wrote, and '
                'this run would have to replace. Choose another folder.'
            )

    def _files(self) -> list[Path]:
        """Return what has the name of a run's file, with the one that tells of the run last."""
        paths = []
        for name, pattern in _OURS_WITHIN.items():
            inside = list(self.path.glob(f'{name}/*'))
            ours = [path for path in inside if pattern.fullmatch(path.name)]
            # A folder that is all ours moves in one step, which a kill cannot split.
            paths += [self.path / name] if ours and ours == inside else ours
        names = (PROGRESS, TEXT_LOG, _EVENTS, VARIANT)
        return paths + [path for name in names for path in self.path.glob(name)]


def _copy(source: Path, target: Path, patterns: tuple[str, ...]) -> None:
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        destination = target / path.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, destination)
        else:
            shutil.copyfile(path, destination)

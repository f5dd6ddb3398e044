"""Which of a run's snapshots are written, kept and loaded."""

import os
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from metarl_tf.core import checks
from metarl_tf.core.files import check_folder
from metarl_tf.experiment.snapshot import (
    CHUNKS,
    PARTIAL,
    Contents,
    DamagedSnapshotError,
    Snapshot,
    SnapshotError,
    chunks_of,
)
from metarl_tf.saving.codec import Decoder

StrPath = str | os.PathLike[str]

SNAPSHOTS = 'snapshots'
MODES = ('last', 'all', 'gap', 'gap_and_last', 'none')
_CHUNK = re.compile(r'\.?[0-9a-f]{64}\.npz(\.partial)?')
_NAME = re.compile(r'(epoch|last|best)_(\d{6,})(?:\.(\d+))?')


@dataclass(frozen=True)
class SnapshotConfig:
    """Where a run is written, and which of its snapshots are kept.

    Attributes:
        snapshot_dir: The run folder.
        snapshot_mode: 'last' keeps the newest two snapshots, 'all' one for every epoch, 'gap' one
            for every `snapshot_gap` epochs, and 'gap_and_last' both kinds. All of these keep the
            best policy so far too. 'none' writes no snapshot.
        snapshot_gap: The gap of the two modes that have one.
        resume: Have `train` carry on with the run that is in the folder, if there is one. The same
            script can then be started again and again, until it has finished.
        ignore_edits: With `resume`, carry on although the launcher, the env or their code has
            changed, since the change makes no difference. Other settings must still agree.
    """

    snapshot_dir: StrPath
    snapshot_mode: str = 'last'
    snapshot_gap: int = 1
    resume: bool = field(default=False, kw_only=True)
    ignore_edits: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        checks.check_flags(SnapshotConfig, vars(self))
        if not isinstance(self.snapshot_dir, str | os.PathLike):
            raise TypeError(f'snapshot_dir must be a path, but got {self.snapshot_dir!r}.')
        if self.ignore_edits and not self.resume:
            raise ValueError('ignore_edits has no effect on a fresh run. Add resume=True.')
        checks.choice('snapshot_mode', self.snapshot_mode, MODES)
        if checks.count('snapshot_gap', self.snapshot_gap) != 1 and 'gap' not in self.snapshot_mode:
            raise ValueError(
                f"snapshot_gap has no effect with snapshot_mode='{self.snapshot_mode}'. Choose "
                "'gap' or 'gap_and_last'."
            )


class Stored(NamedTuple):
    """A snapshot's folder, and what its name says. These sort from oldest to newest."""

    epoch: int
    revision: int
    kind: str
    folder: Path


def stored_snapshots(run_dir: Path, *kinds: str) -> list[Stored]:
    """Return a run's snapshots of the given kinds, oldest first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in (run_dir / SNAPSHOTS).glob('*'))
    return sorted(
        Stored(int(match[2]), int(match[3] or 0), match[1], path)
        for match, path in matches
        if match and match[1] in kinds
    )


def open_snapshot(
    run_dir: StrPath,
    epoch: int | str = 'last',
    *,
    check_pickles: bool = False,
    check_chunks: bool = False,
) -> Snapshot:
    """Open the snapshot after `epoch` epochs, the 'last' whole one, or the 'best' policy.

    Damaged snapshots are passed over with a warning, if there is an earlier one to fall back on.
    The flags are those of `Snapshot`.
    """
    run_dir = Path(run_dir).expanduser()
    if isinstance(epoch, str):
        checks.choice('The epoch, if not a number,', epoch, ('last', 'best'))
    if not run_dir.is_dir():
        raise FileNotFoundError(
            f'There is no folder {run_dir}. Give the snapshot_dir of a run: the folder that holds '
            'its progress.csv.'
        )
    kinds = ('best',) if epoch == 'best' else ('epoch', 'last')
    while True:
        listed = stored_snapshots(run_dir, *kinds)
        candidates = [stored for stored in listed if epoch in ('last', 'best', stored.epoch)]
        if not candidates:
            raise SnapshotError(_why_none(run_dir, epoch, listed))
        faults = []
        for stored in reversed(candidates):
            try:
                snapshot = Snapshot(
                    stored.folder, check_pickles=check_pickles, check_chunks=check_chunks
                )
            except DamagedSnapshotError as error:
                faults.append(str(error))
                continue
            if faults:
                warnings.warn(f'{" ".join(faults)} Falling back on {stored.folder}.', stacklevel=3)
            return snapshot
        # A live run may have replaced them all while they were being read.
        if stored_snapshots(run_dir, *kinds) == listed:
            raise SnapshotError(
                f'{" ".join(faults)} There is no whole snapshot to fall back on: copy the run '
                'again from where it came, or start a new one.'
            )


def _why_none(run_dir: Path, epoch: int | str, listed: list[Stored]) -> str:
    if listed:
        epochs = ', '.join(str(stored.epoch) for stored in listed[-20:])
        return f'{run_dir} has no snapshot after {epoch!r} epochs. Its latest are after {epochs}.'
    return (
        f'{run_dir} holds no {"best policy" if epoch == "best" else "snapshot"}. Give the '
        "snapshot_dir of a run that has trained with a snapshot_mode other than 'none'."
    )


class Snapshotter:
    """Writes a run's snapshots, and removes those that its mode does not keep.

    The arguments are those of `SnapshotConfig`. `TFTrainer` has one of its own.
    """

    def __init__(
        self, snapshot_dir: StrPath, snapshot_mode: str = 'last', snapshot_gap: int = 1
    ) -> None:
        SnapshotConfig(snapshot_dir, snapshot_mode, snapshot_gap)  # This checks them.
        self.snapshot_dir = check_folder('snapshot_dir', snapshot_dir)
        self.snapshot_mode = snapshot_mode
        self.snapshot_gap = snapshot_gap
        self._chunks: dict[tuple[Path, int], frozenset[str]] = {}

    def kind(self, itr: int) -> str | None:
        """Return the kind of snapshot that is due after `itr` epochs: 'epoch', 'last' or None."""
        mode = self.snapshot_mode
        if mode == 'all' or ('gap' in mode and itr % self.snapshot_gap == 0):
            return 'epoch'
        return 'last' if 'last' in mode else None

    def save_snapshot(self, itr: int, params: Mapping[str, Any]) -> None:
        """Store named objects as the state after `itr` epochs, if the mode calls for that."""
        if kind := self.kind(itr):
            contents = Contents(params)
            for path, reason in contents.failures.items():
                warnings.warn(f'{path} is left out of the snapshot ({reason}).', stacklevel=2)
            self.write(contents, itr, kind)

    def load(self, load_dir: StrPath | None = None, itr: int | str = 'last') -> Decoder:
        """Return a snapshot's objects by name, such as 'algo' and 'policy'. This unpickles.

        Args:
            load_dir: A run folder that you trust; by default this one.
            itr: A number of epochs, 'last' or 'best'.
        """
        return open_snapshot(load_dir or self.snapshot_dir, itr).entries(trusted=True)

    def write(self, contents: Contents, epoch: int, kind: str, **facts: Any) -> None:
        """Write a snapshot, and only then remove those that it makes needless."""
        kinds = ('best',) if kind == 'best' else ('epoch', 'last')
        older = stored_snapshots(self.snapshot_dir, *kinds)
        revision = max((s.revision + 1 for s in older if s.epoch == epoch), default=0)
        name = f'{kind}_{epoch:06}' + (f'.{revision}' if revision else '')
        folder = self.snapshot_dir / SNAPSHOTS / name
        contents.write(folder, epoch=epoch, **facts)

        others = [stored for stored in older if stored.epoch != epoch]
        for stored in older:
            # The snapshot before this one stays, to fall back on if this one is ever damaged.
            is_surplus = stored.kind == 'last' and stored not in others[-1:]
            if stored.kind == 'best' or stored.epoch == epoch or is_surplus:
                # Renamed first, so that a kill leaves no half-removed snapshot behind.
                shutil.rmtree(stored.folder.rename(stored.folder.with_name(PARTIAL)))
        if kind != 'best' and folder.with_name(CHUNKS).exists():
            self._remove_unused_chunks(folder.with_name(CHUNKS))

    def _remove_unused_chunks(self, store: Path) -> None:
        # Each manifest is read only once, since a run may keep thousands.
        kept = [stored.folder for stored in stored_snapshots(self.snapshot_dir, 'epoch', 'last')]
        keys = [(folder, folder.stat().st_mtime_ns) for folder in kept]
        self._chunks = {key: self._chunks.get(key) or frozenset(chunks_of(key[0])) for key in keys}
        used = frozenset().union(*self._chunks.values())
        for name in os.listdir(store):  # noqa: PTH208
            if _CHUNK.fullmatch(name) and name.removesuffix('.npz') not in used:
                (store / name).unlink()

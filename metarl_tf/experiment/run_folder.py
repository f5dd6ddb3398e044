"""A run folder, and the recorder that keeps its files in step with a run."""

import contextlib
import json
import math
import re
import shutil
import traceback
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dowel
import filelock

from metarl_tf.core.files import (
    EVENTS,
    META_TEST,
    PROGRESS,
    RECORD,
    TEXT_LOG,
    VARIANT,
    new_earlier_folder,
    read_variant,
    replace_synced,
)
from metarl_tf.experiment.logs import RunLogs, attached
from metarl_tf.experiment.run_state import Run, identify, report_failures
from metarl_tf.experiment.snapshot import MANIFEST, Contents, SnapshotError, chunk_path, chunks_of
from metarl_tf.experiment.snapshotter import (
    SNAPSHOTS,
    SnapshotConfig,
    Snapshotter,
    open_snapshot,
    stored_snapshots,
)

_EVENTS = f'{EVENTS}.*.{"[0-9]" * 9}'
_OURS_WITHIN = {
    SNAPSHOTS: re.compile(r'(epoch|last|best)_\d{6,}(\.\d+)?|chunks|\.partial'),
    META_TEST: re.compile(r'epoch_(\d{6,})(_agent)?\.npz'),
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
    def run_id(self) -> str | None:
        """The random id of the run that is in the folder now."""
        return read_variant(self.path).get('run_id')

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
        """Move snapshots and tests from after `epoch` to a new subfolder, with the history."""
        later = [s for s in stored_snapshots(self.path, 'epoch', 'last') if s.epoch > epoch]
        if not later:
            return None
        target = new_earlier_folder(self.path)
        _copy(self.path, target, (RECORD, PROGRESS, VARIANT, META_TEST))
        for path in set(self._tests()) - set(self._tests(epoch)):
            path.unlink()
        (target / SNAPSHOTS).mkdir()
        digests = {digest for stored in later for digest in chunks_of(stored.folder)}
        _copy(self.path, target, tuple(str(chunk_path(Path(SNAPSHOTS), d)) for d in digests))
        for stored in later + [s for s in stored_snapshots(self.path, 'best') if s.epoch > epoch]:
            stored.folder.rename(target / SNAPSHOTS / stored.folder.name)
        return target

    def copy_history(self, origin: 'RunFolder', epoch: int) -> None:
        """Copy another run's logs, and its results up to `epoch`."""
        results = [f'{META_TEST}/{path.name}' for path in origin._tests(epoch)]
        best = stored_snapshots(origin.path, 'best')
        results += [f'{SNAPSHOTS}/{stored.folder.name}' for stored in best if stored.epoch <= epoch]
        _copy(origin.path, self.path, (RECORD, PROGRESS, TEXT_LOG, _EVENTS, *results))

    def check_no_strangers(self) -> None:
        """Refuse a folder that holds no run, but files under the names that a run's have."""
        if self.run_id or any(self.path.glob(f'{SNAPSHOTS}/*_{"[0-9]" * 6}*/{MANIFEST}')):
            return
        if names := [str(path.relative_to(self.path)) for path in self._files()]:
            raise ValueError(
                f'{self.path} holds {", ".join(names[:5])}, which no run of metarl_tf wrote, and '
                'this run would have to replace. Choose another folder.'
            )

    def _tests(self, last_epoch: float = math.inf) -> list[Path]:
        """Return the files of the meta-tests, up to an epoch."""
        return [
            path
            for path in self.path.glob(f'{META_TEST}/*')
            if (name := _OURS_WITHIN[META_TEST].fullmatch(path.name)) and int(name[1]) <= last_epoch
        ]

    def _files(self) -> list[Path]:
        """Return the paths that have the names of a run's files.

        `variant.json` is last, so that it still marks the folder as a run's if moving them is cut
        short.
        """
        paths = []
        for name, pattern in _OURS_WITHIN.items():
            inside = list(self.path.glob(f'{name}/*'))
            ours = [path for path in inside if pattern.fullmatch(path.name)]
            # A folder that holds nothing else moves in one step, which a kill cannot split.
            if ours and ours == inside:
                paths.append(self.path / name)
            else:
                paths += ours
        names = (RECORD, PROGRESS, TEXT_LOG, _EVENTS, VARIANT)
        return paths + [path for name in names for path in self.path.glob(name)]


def _copy(source: Path, target: Path, patterns: tuple[str, ...]) -> None:
    paths = [path for pattern in patterns for path in source.glob(pattern)]
    for path in paths:
        destination = target / path.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, destination)
        else:
            shutil.copyfile(path, destination)


class Recorder:
    """Keeps a folder's logs and snapshots in step with a run.

    Args:
        run: The run.
        config: Where the folder is, and which snapshots to keep.
        origin: The folder that the run was restored from. If it is another, the run forks.

    Attributes:
        saves: Whether snapshots are written without being asked for.
    """

    def __init__(self, run: Run, config: SnapshotConfig, origin: RunFolder | None = None) -> None:
        self._settings = {name: getattr(config, name) for name in ('snapshot_mode', 'snapshot_gap')}
        self._run = run
        self._snapshotter = Snapshotter(config.snapshot_dir, **self._settings)
        self.folder = RunFolder(self._snapshotter.snapshot_dir)
        self.saves = config.snapshot_mode != 'none'
        self._origin = origin
        self._origin_id = None if origin is None else origin.run_id
        self._logs: RunLogs | None = None
        self._best_score = -math.inf
        self._reported: set[str] = set()
        if origin is None:
            launcher = getattr(config, 'launcher', None)
            parameters = getattr(config, 'parameters', None)
            run.identity = identify(run.algo, run.sampler, launcher, parameters)

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Lock the folder, and make it hold this run's history and nothing after it."""
        progress = self._run.progress
        with contextlib.ExitStack() as stack:
            with self._explaining_failure():
                self.folder.check_no_strangers()
                stack.enter_context(self.folder.locked())
                # Encoded first, so that a run which cannot be saved leaves the folder as it is.
                start = self._contents() if self.saves else None
                notice = self._claim(progress.epoch)
                logs = RunLogs(self.folder.path, progress.epoch, progress.total_env_steps)
                self._logs = stack.enter_context(attached(logs))
                stack.callback(setattr, self, '_logs', None)
                dowel.logger.log(f'Writing to {self.folder.path}{notice}')
                self._best_score = self._stored_best_score()
                if start is not None:  # So that the run can be resumed from its very start.
                    self._snapshotter.write(start, progress.epoch, self._kind_at_start())
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError):
                    logs.record(f'Stopped:\n{traceback.format_exc()}')
                raise

    def end_epoch(self, row: Mapping[str, Any], summary: str, sampled: Contents | None) -> None:
        """Write an epoch's row, and then the snapshots that are due, which count on that row.

        Args:
            row: The metrics.
            summary: A line for the text log.
            sampled: The agent that earned the epoch's return, as it was before the update.
        """
        progress = self._run.progress
        evaluator = self._run.declared.meta_evaluator
        score = progress.last_return
        if evaluator is not None:  # It tested the agent as it is now.
            score = row.get(f'{evaluator.prefix}/AverageReturn', math.nan)
            sampled = None
        epoch = progress.epoch if sampled is None else progress.epoch - 1
        with self._explaining_failure():
            assert self._logs is not None
            self._logs.append(row)
            self._logs.record(summary)
            if self.saves and self._best_score < score < math.inf:
                agent = sampled or self._run.agent_contents()
                self._snapshotter.write(agent, epoch, 'best', score=float(score))
                self._best_score = score
            if kind := self._snapshotter.kind(progress.epoch):
                self._snapshotter.write(self._contents(), progress.epoch, kind)

    def keep_snapshot(self) -> None:
        """Write a snapshot that is never removed."""
        opened = self.open() if self._logs is None else contextlib.nullcontext()
        with opened, self._explaining_failure():
            self._snapshotter.write(self._contents(), self._run.progress.epoch, 'epoch')

    def _kind_at_start(self) -> str:
        """Return the kind of the snapshot that a run opens with. One that was kept stays so."""
        epoch = self._run.progress.epoch
        if any(stored.epoch == epoch for stored in stored_snapshots(self.folder.path, 'epoch')):
            return 'epoch'
        return self._snapshotter.kind(epoch) or 'last'

    def _claim(self, epoch: int) -> str:
        """Move aside what is not this run's history, and return a notice of that."""
        origin = self._origin
        folder = self.folder
        if origin is not None and origin.run_id != self._origin_id:
            raise SnapshotError(
                f'Another run has taken over {origin.path}. Restore this one again.'
            )
        forks = origin is not None and not origin.path.samefile(folder.path)
        if origin is not None and not forks:
            moved = folder.move_later_aside(epoch)
            what = f'what came after epoch {epoch}'
            run_id = self._origin_id or uuid.uuid4().hex
        else:
            moved = folder.move_run_aside()
            what = 'the run that was there'
            run_id = uuid.uuid4().hex
        folder.write_variant({'run_id': run_id, **self._run.record(), 'snapshots': self._settings})
        if origin is not None and forks:  # Only now, since the variant marks the files as ours.
            folder.copy_history(origin, epoch)
        self._origin = folder
        self._origin_id = run_id
        return '' if moved is None else f'; moved {what} aside, to {moved}'

    def _contents(self) -> Contents:
        contents = self._run.contents(self._settings)
        if not contents.failures.keys() <= self._reported:
            report_failures(contents)
            self._reported |= contents.failures.keys()
        return contents

    def _stored_best_score(self) -> float:
        try:
            return open_snapshot(self.folder.path, 'best').manifest['score']
        except SnapshotError:
            return -math.inf

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f'Could not write to the run folder {self.folder.path}: {error.strerror or error}. '
                'Snapshots that were already there are intact: once the cause is mended, restore '
                'and resume.',
            ) from error

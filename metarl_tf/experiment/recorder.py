"""Writing a run down as it goes."""

import contextlib
import math
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dowel

from metarl_tf.experiment.logs import RunLogs, attached
from metarl_tf.experiment.run_folder import RunFolder
from metarl_tf.experiment.run_state import Progress, report_failures
from metarl_tf.experiment.snapshot import Contents, SnapshotError
from metarl_tf.experiment.snapshotter import Snapshotter, open_snapshot, stored_snapshots


class Recorder:
    """Keeps one run's folder, logs and snapshots in step with its progress.

    Args:
        snapshotter: Says where the folder is, and which snapshots to keep.
        origin: The folder that the run was restored from. If it is another, the run forks.
    """

    def __init__(self, snapshotter: Snapshotter, origin: RunFolder | None = None) -> None:
        self.snapshotter, self.folder = snapshotter, RunFolder(snapshotter.snapshot_dir)
        self._origin, self._origin_id = origin, origin and origin.run_id
        self._logs: RunLogs | None = None
        self._best_score = -math.inf
        self._reported: set[str] = set()

    @property
    def is_open(self) -> bool:
        """Whether it holds the folder's lock."""
        return self._logs is not None

    @contextlib.contextmanager
    def open(
        self, progress: Progress, variant: Mapping[str, Any], contents: Callable[[], Contents]
    ) -> Iterator[None]:
        """Lock the folder, and make it hold this run's history and nothing after it."""
        with contextlib.ExitStack() as stack:
            with self._explaining_failure():
                stack.enter_context(self.folder.locked())
                # Encoded first, so that a run which cannot be saved leaves the folder as it is.
                first = (
                    None if self.snapshotter.snapshot_mode == 'none' else self._checked(contents())
                )
                notice = self._claim(progress.epoch, variant)
                logs = RunLogs(self.folder.path, progress.epoch, progress.total_env_steps)
                self._logs = stack.enter_context(attached(logs))
                stack.callback(setattr, self, '_logs', None)
                dowel.logger.log(f'Writing to {self.folder.path}{notice}')
                self._best_score = self._stored_best_score()
                # A run can be resumed from its very start.
                if first is not None:
                    stored = stored_snapshots(self.folder.path, 'epoch', 'last')
                    kept = any(s.kind == 'epoch' and s.epoch == progress.epoch for s in stored)
                    kind = 'epoch' if kept else self.snapshotter.kind(progress.epoch)
                    self.snapshotter.write(first, progress.epoch, kind or 'last')
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError):
                    logs.record(f'Stopped:\n{traceback.format_exc()}')
                raise

    def log(self, metrics: Mapping[str, Any], summary: str) -> None:
        """Write one epoch's row."""
        if self._logs is not None:
            with self._explaining_failure():
                self._logs.append(metrics)
                self._logs.record(summary)

    def save(self, contents: Callable[[], Contents], epoch: int, keep: bool = False) -> None:
        """Write a snapshot if the mode calls for one now, or if asked to `keep` one."""
        if kind := 'epoch' if keep else self.snapshotter.kind(epoch):
            with self._explaining_failure():
                self.snapshotter.write(self._checked(contents()), epoch, kind)

    def offer_best(self, contents: Callable[[], Contents], epoch: int, score: float) -> None:
        """Write a policy, that of `epoch` epochs, if its score is the best so far."""
        if self.snapshotter.snapshot_mode != 'none' and self._best_score < score < math.inf:
            with self._explaining_failure():
                self.snapshotter.write(contents(), epoch, 'best', score=score)
            self._best_score = score

    def _claim(self, epoch: int, variant: Mapping[str, Any]) -> str:
        """Move aside what is not this run's history, and return a notice of that."""
        origin, folder = self._origin, self.folder
        if origin is not None and origin.run_id != self._origin_id:
            raise SnapshotError(
                f'Another run has taken over {origin.path}. Restore this one again.'
            )
        if origin is not None and origin.path.samefile(folder.path):
            moved, what = folder.move_later_aside(epoch), f'what came after epoch {epoch}'
            run_id = self._origin_id or uuid.uuid4().hex
        else:
            moved, what = folder.move_run_aside(), 'the run that was there'
            run_id = uuid.uuid4().hex
            if origin is not None:
                folder.copy_history(origin, epoch)
        folder.write_variant({'run_id': run_id, **variant})
        self._origin, self._origin_id = folder, run_id
        return '' if moved is None else f'; moved {what} aside, to {moved}'

    def _checked(self, contents: Contents) -> Contents:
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

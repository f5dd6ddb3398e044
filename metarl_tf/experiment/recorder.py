"""Writing a run down as it goes."""

import contextlib
import math
import traceback
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import dowel

from metarl_tf.experiment.logs import RunLogs, attached
from metarl_tf.experiment.run_folder import RunFolder
from metarl_tf.experiment.run_state import Run, identify, report_failures
from metarl_tf.experiment.snapshot import Contents, SnapshotError
from metarl_tf.experiment.snapshotter import (
    SnapshotConfig,
    Snapshotter,
    open_snapshot,
    stored_snapshots,
)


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
        self._run, self._snapshotter = run, Snapshotter(config.snapshot_dir, **self._settings)
        self.folder = RunFolder(self._snapshotter.snapshot_dir)
        self.saves = config.snapshot_mode != 'none'
        self._origin, self._origin_id = origin, origin and origin.run_id
        self._logs: RunLogs | None = None
        self._best_score = -math.inf
        self._reported: set[str] = set()
        if origin is None:
            launched = getattr(config, 'launcher', None), getattr(config, 'parameters', None)
            run.identity = identify(run.algo, run.sampler, *launched)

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
                    kept = [stored.epoch for stored in stored_snapshots(self.folder.path, 'epoch')]
                    kind = self._snapshotter.kind(progress.epoch) or 'last'
                    kind = 'epoch' if progress.epoch in kept else kind
                    self._snapshotter.write(start, progress.epoch, kind)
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
        progress, evaluator = self._run.progress, self._run.declared.meta_evaluator
        score, epoch = progress.last_return, progress.epoch - (sampled is not None)
        if evaluator is not None:
            score = row.get(f'{evaluator.prefix}/AverageReturn', math.nan)
            epoch, sampled = progress.epoch, None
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

    def _claim(self, epoch: int) -> str:
        """Move aside what is not this run's history, and return a notice of that."""
        origin, folder = self._origin, self.folder
        if origin is not None and origin.run_id != self._origin_id:
            raise SnapshotError(
                f'Another run has taken over {origin.path}. Restore this one again.'
            )
        forks = origin is not None and not origin.path.samefile(folder.path)
        if origin is not None and not forks:
            moved, what = folder.move_later_aside(epoch), f'what came after epoch {epoch}'
            run_id = self._origin_id or uuid.uuid4().hex
        else:
            moved, what = folder.move_run_aside(), 'the run that was there'
            run_id = uuid.uuid4().hex
        folder.write_variant({'run_id': run_id, **self._run.record(), 'snapshots': self._settings})
        if origin is not None and forks:  # Only now, since the variant marks the files as ours.
            folder.copy_history(origin, epoch)
        self._origin, self._origin_id = folder, run_id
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

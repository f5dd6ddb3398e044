"""The scope of a run."""

import contextlib
import dataclasses
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm, as_algorithm
from metarl_tf.core import checks, runtime
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.describing import as_json
from metarl_tf.experiment import pacing
from metarl_tf.experiment.budget import Budget
from metarl_tf.experiment.epoch import Epoch, Screen, clear_table
from metarl_tf.experiment.logs import attached, scalars
from metarl_tf.experiment.restoring import differences_from, fill_run, moved_sampler, open_run
from metarl_tf.experiment.run_folder import Recorder, RunFolder
from metarl_tf.experiment.run_state import Progress, Run
from metarl_tf.experiment.snapshotter import (
    SnapshotConfig,
    StrPath,
    open_snapshot,
    stored_snapshots,
)
from metarl_tf.experiment.warm_start import WarmStart
from metarl_tf.sampler import LocalSampler, Sampler
from metarl_tf.sampler.sampler import check_sampler_cls
from metarl_tf.saving import set_state
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import TaskSampler, check_held_out, peek_task

Callback = Callable[['TFTrainer', dict[str, Any]], Any]


class TFTrainer:
    """Runs an algorithm, and owns its sampler, logs and snapshots.

    All of those are released whenever `train` or `resume` ends, so `with` is optional.

    Args:
        snapshot_config: A launcher's `ctxt`, a `SnapshotConfig`, or a folder. With None nothing is
            written, except that a restored run carries on in the folder that it came from.
        show_progress: Show a progress bar, or a line an epoch when the output is not a terminal.

    Attributes:
        step_itr: The number of the present epoch, from 0.
    """

    @checks.with_flags
    def __init__(
        self, snapshot_config: SnapshotConfig | StrPath | None = None, *, show_progress: bool = True
    ) -> None:
        if isinstance(snapshot_config, str | os.PathLike):
            snapshot_config = SnapshotConfig(snapshot_config)
        if not isinstance(snapshot_config, SnapshotConfig | None):
            raise TypeError(
                'snapshot_config must be the ctxt of @wrap_experiment, a SnapshotConfig, a folder '
                f'or None, but got {snapshot_config!r}.'
            )
        self.step_itr = 0
        self._config, self._show_progress = snapshot_config, show_progress
        self._current: Run | None = None
        self._recorder: Recorder | None = None
        self._epoch: Epoch | None = None
        self._screen: Screen | None = None
        self._callbacks: Sequence[Callback] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release_sampler()

    @property
    def algo(self) -> Any:
        """The algorithm, after `setup` or `restore`."""
        return self._run.algo

    @property
    def sampler(self) -> Sampler:
        """Its sampler."""
        return self._run.sampler

    @property
    def seed(self) -> int:
        """The run seed."""
        return self._run.seed

    @property
    def run_dir(self) -> Path | None:
        """After `setup` or `restore`, the run folder, if there is one."""
        return None if self._recorder is None else self._recorder.folder.path

    @property
    def total_env_steps(self) -> int:
        """The env steps taken for training. Evaluation does not count."""
        return self._run.progress.total_env_steps

    @property
    def training_seconds(self) -> float:
        """The time that the completed epochs have taken, less that of compiling."""
        return self._run.progress.seconds

    @property
    def batch_size(self) -> int | None:
        """The `batch_size` that `train` was given."""
        return self._run.progress.batch_size

    @property
    def epochs_done(self) -> int:
        """The epochs that have been completed."""
        return self._run.progress.epoch

    def setup(
        self,
        algo: Any,
        env: Any = None,
        *,
        sampler_cls: type[Sampler] | None = None,
        sampler_args: Mapping[str, Any] | None = None,
        n_workers: int | None = None,
        worker_class: type | None = None,
        worker_args: Mapping[str, Any] | None = None,
        warm_start: StrPath | None = None,
    ) -> None:
        """Choose the algorithm and the env, and refuse them if they do not fit.

        Args:
            algo: An algorithm: anything with a `policy` and a `train(trainer)` method.
            env: What a sampler takes as `envs`. It may be left out if the algorithm has a
                sampler or a task sampler.
            sampler_cls: `LocalSampler`, the default, `MultiprocessingSampler` or `RaySampler`.
            sampler_args: More arguments for it.
            n_workers: A parallel sampler's processes. It never changes the results.
            worker_class: By default the algorithm's own.
            worker_args: More arguments for the worker.
            warm_start: The folder of another run, whose networks and statistics are loaded into
                the algorithm. All else starts afresh. Nothing is unpickled.
        """
        declared, start = as_algorithm(algo), self._open_warm_start(warm_start)
        if declared.train is Algorithm.train:
            raise TypeError(f'algo must have a policy and a train method, but got {algo!r}.')
        named: dict[str, Any] = {
            'n_workers': n_workers,
            'worker_class': worker_class,
            'worker_args': worker_args,
        }
        named = {name: value for name, value in named.items() if value is not None}
        sampler = declared.sampler
        if sampler is not None and (sampler_cls or sampler_args or named):
            raise ValueError('The algorithm was given sampler=, so give setup no sampler settings.')
        if sampler is None:
            if env is None and declared.task_sampler is None:
                raise ValueError('setup needs an env, since the algorithm has no tasks of its own.')
            env = peek_task(algo.task_sampler) if env is None else env
            env = declared.wrap_tasks(env)
            _warn_of_idle_workers(sampler_cls, n_workers)
            sampler_cls = check_sampler_cls(sampler_cls or LocalSampler)
            arguments = checks.keywords('sampler_args', sampler_args, sampler_cls)
            if not (worker_class or arguments.get('worker_class')):
                arguments['worker_class'] = declared.worker_class
            sampler = sampler_cls(algo.policy, env, **arguments, **named)

        self._release_sampler()
        sampler.adopt(declared)
        try:
            declared.setup(sampler)
            sampler.check(sampler.probe())
            if start is not None:
                start.fill(algo, sampler.probe().wrappers)
        except BaseException:
            sampler.shutdown_worker()
            raise
        parameters = as_json(getattr(self._config, 'parameters', {}))
        run = Run(algo, sampler, seeding.get_seed(), parameters)
        run.warm_start = None if start is None else start.origin
        self._begin(run, self._config)

    def train(
        self,
        n_epochs: int | Budget,
        batch_size: int | None = None,
        *,
        callbacks: Sequence[Callback] = (),
    ) -> float:
        """Start a run. If the run folder holds an earlier one, that is first moved aside.

        Under a `SnapshotConfig` with `resume=True` it is carried on with instead: its state is
        loaded into the very objects that `setup` was given. It must be the same run, by its
        settings, launcher, envs and code, though it may have been shorter.

        Args:
            n_epochs: The number of epochs, or a `Budget` of env steps or minutes.
            batch_size: The env steps of each batch, or of an off-policy cycle. RL2 needs none.
            callbacks: Each is called as `f(trainer, metrics)` after every epoch has been logged and
                saved. A true result stops the run.

        Returns:
            The last epoch's average return.
        """
        fresh = dataclasses.replace(self._run, progress=Progress(budget=self._run.progress.budget))
        self._check_plan(fresh, n_epochs, batch_size, callbacks)
        if self.epochs_done:
            self._begin(fresh, self._config)
        elif self._pick_up(n_epochs, batch_size):
            n_epochs = n_epochs if isinstance(n_epochs, Budget) else max(n_epochs, self.epochs_done)
        return self.resume(n_epochs, batch_size, callbacks=callbacks)

    def resume(
        self,
        n_epochs: int | Budget | None = None,
        batch_size: int | None = None,
        *,
        callbacks: Sequence[Callback] = (),
    ) -> float:
        """Carry on with the run that was restored, or that this trainer has trained so far.

        Args:
            n_epochs: The total to reach, not an addition, in epochs or as a `Budget`. By default,
                the run's own. A learning rate that was to last until the run's end, and would now
                fall to zero before it, is stretched to match.
            batch_size: By default, the run's own.
            callbacks: As for `train`.

        Returns:
            The last epoch's average return.
        """
        progress = self._run.progress
        n_epochs = pacing.length_of(self._run) if n_epochs is None else n_epochs
        batch_size = progress.batch_size if batch_size is None else batch_size
        self._check_plan(self._run, n_epochs, batch_size, callbacks)
        pacing.set_length(self._run, n_epochs)
        progress.batch_size, self._callbacks = batch_size, callbacks
        self._warn_if_interrupted()
        with contextlib.ExitStack() as stack:
            stack.callback(self._release_sampler)
            stack.callback(setattr, self, '_screen', None)
            stack.enter_context(_exit_on_sigterm())
            screen = Screen(progress.epoch, progress.n_epochs, silent=not self._show_progress)
            self._screen = stack.enter_context(attached(screen))
            if self._recorder is not None:
                stack.enter_context(self._recorder.open())
            clear_table()
            self.algo.train(self)
        return progress.last_return

    def restore(
        self,
        from_dir: StrPath,
        from_epoch: int | str = 'last',
        *,
        env: Any = None,
        task_sampler: Any = None,
        meta_evaluator: Any = None,
        eval_env: Any = None,
        trials: Any = None,
        sampler_cls: type[Sampler] | None = None,
        sampler_args: Mapping[str, Any] | None = None,
        n_workers: int | None = None,
    ) -> None:
        """Load a run, ready for `resume`. This runs pickled code: use it only on folders you trust.

        If `from_dir` is this trainer's own folder the run continues there. Otherwise it forks into
        this trainer's folder, history included.

        Args:
            from_dir: A run folder.
            from_epoch: A number of completed epochs, or 'last' for the newest whole snapshot.
            env: Replaces the stored env, which then need not be loadable.
            task_sampler: Replaces the stored task sampler in the same way.
            meta_evaluator: Replaces the stored meta-evaluator in the same way.
            eval_env: Replaces an off-policy algorithm's stored `eval_env` in the same way.
            trials: The logged trials that the run learns from, if their file has moved.
            sampler_cls: Another sampler to carry on under, which changes no result.
            sampler_args: Replace those of its stored arguments that say where it runs.
            n_workers: Replaces the stored number of processes.
        """
        given = {
            'env': env,
            'task_sampler': task_sampler,
            'meta_evaluator': meta_evaluator,
            'eval_env': eval_env,
            'trials': trials,
        }
        given = {name: value for name, value in given.items() if value is not None}
        snapshot = open_snapshot(from_dir, from_epoch, check_pickles=not given, check_chunks=True)
        entries = open_run(snapshot, given)
        algo, stored = entries['algo'], entries['sampler']
        set_state(seeding.root, entries['seeding'])
        if as_algorithm(algo).sampler is not None:
            algo.sampler = None  # The stored sampler is built again below, on the restored env.
        if stored['class'] is LocalSampler:
            _warn_of_idle_workers(sampler_cls, n_workers)
        sampler_cls, arguments = moved_sampler(stored, sampler_cls, sampler_args, n_workers)
        self.setup(algo, entries['env'], sampler_cls=sampler_cls, sampler_args=arguments)
        set_state(self.sampler, stored['state'])

        run = Run(algo, self.sampler, **entries['run'], progress=Progress(**entries['progress']))
        origin = RunFolder(snapshot.run_dir.absolute())
        self._begin(
            run, self._config or SnapshotConfig(origin.path, **entries['snapshots']), origin
        )

    def save(self, epoch: int | None = None) -> None:
        """Write a snapshot that is kept whatever the mode, from a callback or outside `train`.

        Args:
            epoch: If given, it must be the number of completed epochs, which names the snapshot.
        """
        if epoch not in (self.epochs_done, None):
            raise ValueError(f'epoch is {epoch}, but {self.epochs_done} epochs are done.')
        if self._recorder is None:
            raise ValueError('There is nowhere to save: give TFTrainer a run folder.')
        if self._epoch is not None and self._screen is not None:
            raise RuntimeError('A run can be saved only between epochs. Call save from a callback.')
        self._warn_if_interrupted()
        self._recorder.keep_snapshot()

    def step_epochs(self) -> Iterator[int]:
        """Yield each remaining epoch's number. Algorithms loop over this in their `train`.

        When the loop comes round, what was recorded in `dowel.tabular` becomes the epoch's row, and
        the run is saved.
        """
        if self._screen is None:
            raise RuntimeError(
                "step_epochs is for an algorithm's train method. Call trainer.train."
            )
        progress, length = self._run.progress, pacing.length_of(self._run)
        for number in pacing.paced_epochs(self._run):
            self.step_itr = number
            self._epoch = epoch = Epoch()
            yield number
            row, self._epoch = epoch.finish(progress), None
            if isinstance(tasks := self._run.declared.task_sampler, TaskSampler):
                row |= tasks.metrics()
                tasks.end_epoch(scalars(row))
            spent = length.spent(self) if isinstance(length, Budget) else None
            summary = self._screen.show(progress.epoch, scalars(row), spent)
            if self._recorder is not None:
                self._recorder.end_epoch(row, summary, epoch.agent)
            stops = [callback(self, scalars(row)) for callback in self._callbacks]
            if any(stops):
                return

    def obtain_episodes(
        self,
        itr: int,
        batch_size: int | None = None,
        agent_update: Any = None,
        env_update: Any = None,
        *,
        states: Any = None,
    ) -> EpisodeBatch:
        """Sample for training. The arguments are those of `Sampler.obtain_samples`.

        `batch_size` is by default that of `train`.
        """
        steps = batch_size or self.batch_size
        return self._counted(
            lambda: self.sampler.obtain_samples(itr, steps, agent_update, env_update, states=states)
        )

    def obtain_trials(
        self, tasks: Sequence[EnvUpdate] | None = None, stretch: int | np.ndarray | None = None
    ) -> EpisodeBatch:
        """Sample trials for training. The arguments are those of `Sampler.obtain_trials`."""
        return self._counted(lambda: self.sampler.obtain_trials(tasks, stretch))

    def _counted(self, sample: Callable[[], EpisodeBatch]) -> EpisodeBatch:
        """Sample a batch, and add its steps, time and returns to the epoch's."""
        run = self._run
        epoch = self._epoch or Epoch()
        earns_score = epoch.agent is None and not run.declared.evaluates_last
        if earns_score and self._recorder is not None and self._recorder.saves:
            epoch.agent = run.agent_contents()
        pacing.warm_up(run)
        start = runtime.training_clock()
        batch = sample()
        epoch.add(batch, runtime.training_clock() - start)
        run.progress.total_env_steps += len(batch.rewards)
        run.progress.met_masks |= FORBIDDEN in batch.agent_infos
        if run.progress.met_masks and epoch.agent is not None:  # It was stored before they came.
            epoch.agent.amend('agent', needs_mask=True)
        return batch

    @property
    def _run(self) -> Run:
        if self._current is None:
            raise RuntimeError('The trainer has no algorithm yet. Call setup or restore first.')
        return self._current

    def _begin(
        self, run: Run, config: SnapshotConfig | None, origin: RunFolder | None = None
    ) -> None:
        self._current, self._epoch, self.step_itr = run, None, run.progress.epoch
        self._recorder = None if config is None else Recorder(run, config, origin)
        if self._recorder is not None and self._recorder.saves:
            for source in {update.source for update in run.sampler.updates}:
                source.pickle_fault()  # Asked now, since it steps the env.

    def _open_warm_start(self, run_dir: StrPath | None) -> WarmStart | None:
        start = None if run_dir is None else WarmStart(run_dir)
        own = self._config and Path(self._config.snapshot_dir).expanduser()
        if start and own and own.exists() and own.samefile(start.folder):
            raise ValueError(
                f'{start.folder} is the run to start from, so write the new one to another folder. '
                'To go on with that run itself, use restore and resume.'
            )
        return start

    def _pick_up(self, n_epochs: int | Budget, batch_size: int | None) -> bool:
        """Load the state of the run in the folder, and return whether there is one to load."""
        folder, config = self.run_dir, self._config
        if not (config and config.resume and folder and stored_snapshots(folder, 'epoch', 'last')):
            return False
        snapshot = open_snapshot(folder, check_chunks=True)
        asked = Progress(batch_size=batch_size)
        if isinstance(n_epochs, Budget):
            asked.budget = dataclasses.asdict(n_epochs)
        else:
            asked.n_epochs = n_epochs
        run = dataclasses.replace(self._run, progress=asked)
        differences = differences_from(snapshot, run, config.ignore_edits)
        if differences and not snapshot.manifest['epoch'] and not stored_snapshots(folder, 'epoch'):
            return False  # The other run has learned nothing, and nobody has asked to keep it.
        fill_run(self._run, snapshot, differences)
        self._begin(self._run, config, RunFolder(folder))
        return True

    def _warn_if_interrupted(self) -> None:
        if self._epoch is not None and self._epoch.steps:
            warnings.warn(
                'An epoch was interrupted after it had sampled, so from here the run differs from '
                'an unbroken one. To carry on exactly, call restore first.',
                stacklevel=3,
            )

    def _check_plan(
        self,
        run: Run,
        n_epochs: int | Budget,
        batch_size: int | None,
        callbacks: Sequence[Callback],
    ) -> None:
        if self._screen is not None:
            raise RuntimeError('This trainer is already training.')
        done = run.progress.epoch
        if not isinstance(n_epochs, Budget) and checks.count('n_epochs', n_epochs) < done:
            raise checks.ArgumentValueError(
                'n_epochs',
                f'is the total to reach, but it is {n_epochs} and the run has already done {done}.',
            )
        checks.optional_count('batch_size', batch_size, checks.MAX_BATCH_STEPS)
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise TypeError(f'callbacks must be a list of functions, but got {callbacks!r}.')
        # These are not refused by `setup`, since every stored run must get through that.
        run.sampler.probe().refuse_others_statistics()
        if not done and (evaluator := run.declared.meta_evaluator) is not None:
            check_held_out(run.declared.task_sampler, evaluator.task_sampler)
        pacing.check_length(run, n_epochs, batch_size)

    def _release_sampler(self) -> None:
        if self._current is not None:
            self._current.sampler.shutdown_worker()


Trainer = TFTrainer


def _warn_of_idle_workers(sampler_cls: type | None, n_workers: int | None) -> None:
    if sampler_cls is None and n_workers not in (None, 1):
        warnings.warn(
            'n_workers has no effect on LocalSampler. Add sampler_cls=MultiprocessingSampler.',
            stacklevel=3,
        )


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack, as Ctrl-C does, unless the user handles it."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

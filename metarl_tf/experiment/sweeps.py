"""Many runs of one launcher, side by side, each in a process and a folder of its own."""

import collections
import concurrent.futures
import contextlib
import inspect
import json
import math
import traceback
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from metarl_tf import seeding
from metarl_tf.core import checks, identity, runtime
from metarl_tf.core.cluster import RayEngine, check_address
from metarl_tf.core.engines import Engine, LocalEngine, Process
from metarl_tf.core.files import (
    RECORD,
    RETURN,
    SECONDS,
    STEPS,
    Outputs,
    check_folder,
    csv_bytes,
    read_variant,
    replace_synced,
    send_stderr_to,
)
from metarl_tf.describing import Describer, as_json
from metarl_tf.experiment import hangs
from metarl_tf.experiment.grid import grid_points
from metarl_tf.experiment.launcher import wrap_experiment
from metarl_tf.experiment.snapshotter import StrPath, stored_snapshots
from metarl_tf.saving import pickling

if TYPE_CHECKING:
    import pandas as pd

OUTPUT = 'output.log'
TABLE = 'results.csv'
RESULT = 'result.json'
"""The file of a finished run's outcome."""

SWEEP_RESULT = 'sweep_result.json'
"""Takes the place of `RESULT` if the launcher has written a file of that name itself."""

_LAUNCHED_AS = 'launched_as'
"""The key, in a stored outcome, of the record of the launcher and the code that gave it."""

_HEADLINES = (STEPS, RETURN, 'MetaTest/AverageReturn', SECONDS)

Outcome = dict[str, Any]
"""A run's cells in the table: its status, and then its results or its error."""


@checks.with_flags
def sweep(
    launcher: Callable[..., Any],
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]],
    seeds: Sequence[int] = (1,),
    *,
    log_dir: StrPath | None = None,
    n_workers: int | None = None,
    threads: int = 1,
    engine: str | None = None,
    address: str | None = None,
    timeout: float | None = 1800.0,
    start_timeout: float = 60.0,
    ignore_edits: bool = False,
    show_progress: bool = True,
) -> 'pd.DataFrame':
    """Run a launcher on each point of a grid with each seed, and return a table of the results.

    Called again, it skips the runs that finished, and resumes the others from their snapshots. It
    refuses runs that another launcher or other code gave. A run that fails does not stop the rest.
    The table is also written to `results.csv`.

    Args:
        launcher: `f(ctxt, ...)`, with or without `wrap_experiment`. It gets `seed` if it takes
            that; `set_seed` is called in any case. What it returns, a number or a dict, goes in
            the table.
        grid: For each argument, a list of values, to be combined in every way; or a list of dicts.
        seeds: The seeds of each point.
        log_dir: By default `data/local/sweep/<launcher>`. On Ray, every node must see it.
        n_workers: The runs at a time. By default, as many as there are cores for.
        threads: The threads of each run.
        engine: 'processes' or 'ray'. By default the first, unless an address is given.
        address: As for `RaySampler`.
        timeout: The seconds after which one call to an env, such as a step, is taken to hang, and
            its run fails. With None it may take for ever.
        start_timeout: The seconds to wait for a process, while no run is going.
        ignore_edits: Keep and resume the runs although the launcher, the env or their code has
            changed, since the change makes no difference.
        show_progress: Print a line as each run ends.

    Returns:
        One row a run: its arguments, `status` ('finished' or 'failed'), its last logged figures,
        what it returned, any `error`, and its `folder`.
    """
    points = grid_points(grid, seeds)
    jobs = _jobs(launcher, points, ignore_edits)
    checks.optional_count('n_workers', n_workers)
    timeout = math.inf if timeout is None else checks.positive('timeout', timeout)
    checks.positive('start_timeout', start_timeout)
    root = Path('data', 'local', 'sweep', _name(launcher)) if log_dir is None else Path(log_dir)
    root = check_folder('log_dir', root)
    check_table(root)
    outcomes: dict[str, Outcome] = {}
    calls = {}
    for name, job in jobs.items():
        if kept := _kept_outcome(job, root / name):
            outcomes[name] = kept
        else:
            calls[name] = _Call(job, root / name, threads)

    with contextlib.ExitStack() as stack:
        processes = _open_engine(engine, address, checks.count('threads', threads))
        stack.callback(processes.close)
        root.mkdir(parents=True, exist_ok=True)
        stack.callback(lambda: _write_table(root, _table(root, points, outcomes)))
        n_workers = n_workers or processes.capacity
        ending = _run_all(processes, calls, n_workers, timeout, start_timeout)
        for name, outcome in stack.enter_context(contextlib.closing(ending)):
            outcomes[name] = outcome
            if show_progress:
                said = outcome.get('error', 'finished')
                print(f'run {len(outcomes)}/{len(points)}, {name}: {said}', flush=True)
    if failed := [name for name in points if outcomes[name]['status'] == 'failed']:
        warnings.warn(
            f'{len(failed)} of {len(points)} runs failed; see {root / TABLE}, and the {OUTPUT} of '
            'each. Repeat the call or the command to resume them.',
            stacklevel=2,
        )
    return _table(root, points, outcomes)


def _name(launcher: Any) -> str:
    return getattr(launcher, '__name__', 'launcher').strip('<>')


class _Job(NamedTuple):
    """What a run's process is sent: two pickles, and the record to keep with the outcome."""

    launcher: bytes
    arguments: bytes
    seed: int
    record: dict[str, Any]
    ignore_edits: bool


class _Call(NamedTuple):
    """The arguments of `_run`."""

    job: _Job
    folder: Path
    threads: int


def _jobs(
    launcher: Any, points: Mapping[str, dict[str, Any]], ignore_edits: bool
) -> dict[str, _Job]:
    """Refuse arguments that the launcher does not take, and return the job of each run."""
    if not callable(launcher):
        raise TypeError(f'launcher must be a function, f(ctxt, ...), but got {launcher!r}.')
    signature = inspect.signature(launcher)
    jobs = {}
    takes_seed = any(
        p.name == 'seed' or p.kind is p.VAR_KEYWORD for p in signature.parameters.values()
    )
    pickled = pickling.dumps(launcher)
    describer = Describer()
    described = describer.describe(launcher)
    code = describer.code()
    for name, point in points.items():
        arguments = {key: value for key, value in point.items() if takes_seed or key != 'seed'}
        try:
            signature.bind(None, **arguments)
        except TypeError as error:
            raise TypeError(
                f'The grid does not fit {_name(launcher)}{signature}: {error}.'
            ) from None
        describer = Describer()
        record = {'launcher': described, 'parameters': describer.describe(arguments)}
        record['code'] = describer.code() | code
        jobs[name] = _Job(pickled, pickling.dumps(arguments), point['seed'], record, ignore_edits)
    return jobs


def _kept_outcome(job: _Job, folder: Path) -> Outcome | None:
    """Return a finished run's outcome if it still holds, and refuse the folder of another run."""
    outcome = stored_outcome(folder)
    if outcome is None:
        return None
    before = outcome.pop(_LAUNCHED_AS, None)
    if before is None:  # An earlier release kept no record, so this launcher's is adopted.
        _store_outcome(folder, outcome, job.record)
        return outcome
    if all(before.get(key) == value for key, value in job.record.items()):
        return outcome
    edits = list(identity.differences(before, job.record))
    if edits and not job.ignore_edits:
        raise ValueError(f'{folder} holds another run: {identity.explain(edits)}')
    if edits and not stored_snapshots(folder, 'epoch', 'last'):
        _store_outcome(folder, outcome, job.record)
        return outcome
    return None  # The launcher may now ask for more epochs. Only running it can tell.


def _open_engine(engine: str | None, address: str | None, threads: int) -> Engine:
    engine = engine or ('processes' if address is None else 'ray')
    if checks.choice('engine', engine, ('processes', 'ray')) == 'ray':
        return RayEngine(check_address(address), threads)
    if address is not None:
        raise ValueError("address is for Ray, but engine is 'processes'.")
    return LocalEngine(threads)


class _Attempt(NamedTuple):
    """A run in its process. `greeting` is done as soon as the process has started."""

    name: str
    process: Process
    greeting: Future[Any]
    pulse: hangs.Pulse

    def end(self) -> None:
        self.process.kill()
        self.pulse.clear()


def _run_all(
    engine: Engine,
    calls: Mapping[str, _Call],
    n_workers: int,
    timeout: float,
    start_timeout: float,
) -> Generator[tuple[str, Outcome], None, None]:
    """Yield each run's name and outcome as it ends."""
    waiting = collections.deque(calls)
    running: dict[Future[Outcome], _Attempt] = {}
    try:
        while waiting or running:
            while waiting and len(running) < n_workers:
                name = waiting.popleft()
                process = engine.spawn()
                # This goes first, since `_run` imports TensorFlow, whose C++ writes banners.
                greeting = process.submit(send_stderr_to, calls[name].folder / OUTPUT)
                attempt = _Attempt(
                    name, process, greeting, hangs.Pulse(calls[name].folder, timeout)
                )
                running[process.submit(_run, *calls[name])] = attempt
            greetings = [attempt.greeting for attempt in running.values()]
            if not concurrent.futures.wait(greetings, start_timeout, 'FIRST_COMPLETED').done:
                raise TimeoutError(
                    f'No run has started after {start_timeout:g} s. {engine.why_late()}'
                )
            concurrent.futures.wait(running, hangs.LOOK_SECONDS, 'FIRST_COMPLETED')
            for call, attempt in list(running.items()):
                if outcome := _outcome(call, attempt.pulse):
                    running.pop(call).end()
                    yield attempt.name, outcome
    finally:
        for attempt in running.values():
            attempt.end()


def _outcome(call: Future[Outcome], pulse: hangs.Pulse) -> Outcome | None:
    """Return a run's outcome, or None while it goes on."""
    if not call.done():
        hang = pulse.hang()
        return {'status': 'failed', 'error': hang} if hang else None
    if (error := call.exception()) is not None:
        return {'status': 'failed', 'error': f'Its process was lost ({type(error).__name__}).'}
    return call.result()


def _run(job: _Job, folder: Path, threads: int) -> Outcome:
    """Do one run, in a new process."""
    folder.mkdir(parents=True, exist_ok=True)
    with (
        (folder / OUTPUT).open('a', buffering=1, errors='backslashreplace') as output,
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            runtime.configure(threads=threads, device='cpu')
            launcher = pickling.loads(job.launcher)
            arguments = pickling.loads(job.arguments)
            seeding.set_seed(job.seed)
            if not hasattr(launcher, 'is_launcher'):
                launcher = wrap_experiment(launcher)
            options = {'log_dir': folder, 'resume': True, 'ignore_edits': job.ignore_edits}
            with hangs.beating(folder):
                returned = launcher(options, **arguments)
            outcome = {'status': 'finished', **_last_figures(folder), **_as_cells(returned)}
            _store_outcome(folder, outcome, job.record)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            outcome = {'status': 'failed', 'error': f'{type(error).__name__}: {error}'}
    return outcome


def _last_figures(folder: Path) -> Outcome:
    from metarl_tf.analysis.progress import read_progress  # pandas is slow to import.

    if not (folder / RECORD).exists():
        return {}
    rows = read_progress(folder / RECORD)
    return {n: rows[n].dropna().tolist()[-1] for n in _HEADLINES if n in rows and rows[n].count()}


def _as_cells(returned: Any) -> Outcome:
    if not isinstance(returned, Mapping):
        returned = {} if returned is None else {'result': returned}
    cells = {}
    for key, value in returned.items():
        is_taken = key in ('status', 'error', 'folder', _LAUNCHED_AS)
        column = f'result/{key}' if is_taken else str(key)
        cells[column] = value if isinstance(value, float) else as_json(value)
    return cells


def stored_outcome(folder: Path) -> Outcome | None:
    """Return the outcome of the run in a folder, with its record, if it has finished."""
    return _read_outcome(folder / SWEEP_RESULT) or _read_outcome(folder / RESULT)


def _read_outcome(path: Path) -> Outcome | None:
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        outcome = json.loads(path.read_bytes())
        if outcome['status'] == 'finished':
            return outcome
    return None


def _store_outcome(folder: Path, outcome: Outcome, record: identity.Record) -> None:
    path = folder / RESULT
    is_launchers_own = path.exists() and _LAUNCHED_AS not in (_read_outcome(path) or ())
    if is_launchers_own or (folder / SWEEP_RESULT).exists():
        path = folder / SWEEP_RESULT
    length = {k: x for k, x in read_variant(folder).items() if k in ('n_epochs', 'budget')}
    replace_synced(path, json.dumps(outcome | {_LAUNCHED_AS: {**record, **length}}).encode())


def check_table(root: Path) -> None:
    """Refuse a folder in which a sweep's table would replace a user's."""
    _outputs(root).check([TABLE])


def _write_table(root: Path, table: 'pd.DataFrame') -> None:
    _outputs(root).write({TABLE: csv_bytes(table)})


def _outputs(root: Path) -> Outputs:
    return Outputs(root, 'sweep', is_there=any(root.glob(f'*/seed=*/{OUTPUT}')))


def _table(
    root: Path, points: Mapping[str, dict[str, Any]], outcomes: Mapping[str, Outcome]
) -> 'pd.DataFrame':
    import pandas as pd

    rows = []
    for name, point in points.items():
        outcome = outcomes.get(name, {'status': 'unfinished'})
        cells = {f'result/{k}' if k in point else k: value for k, value in outcome.items()}
        rows.append(as_json(point) | cells)
    return pd.DataFrame(rows).assign(folder=[str(root / name) for name in points])

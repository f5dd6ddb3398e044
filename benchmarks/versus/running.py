"""Running the sides in turn, each in a fresh process, and keeping every result as it comes."""

import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.versus.environments import ROOT, InstallError, python_of, source_of
from benchmarks.versus.workloads import SIDES, Workload

BENCHMARK = 'versus'
KINDS = ('speed', 'target', 'curve')
TIMEOUT = 1800
"""The seconds after which a run that has a time limit of its own is taken to hang."""


@dataclass(frozen=True)
class Run:
    """One process.

    Attributes:
        commit: That of the side 'revision'.
        source: Where our package is imported from.
        cache: The folder of our cache of compiled programs. By default there is none.
    """

    name: str
    workload: Workload
    side: str
    seed: int
    threads: int
    commit: str | None = None
    source: Path = ROOT
    cache: Path | None = None

    @property
    def key(self) -> str:
        return f'{self.name}, {self.side}, {self.threads} threads, seed {self.seed}'


def plan(workloads: Mapping[str, Workload], seeds: Sequence[int]) -> Iterator[Run]:
    """Yield the runs so that the sides take turns, and a drift of the machine falls on all."""
    for kind in KINDS:
        for seed in seeds:
            for name, workload in workloads.items():
                for side in ('ours', *workload.peers) if workload.kind == kind else ():
                    for threads in _threads(workload, side):
                        yield Run(name, workload, side, seed, threads)


def _threads(workload: Workload, side: str) -> tuple[int, ...]:
    if workload.cores:
        return (workload.cores,)
    if workload.kind != 'speed' or side == 'one_core':
        return (1,)
    # PyTorch can be faster on one thread when its networks are small.
    small = workload.settings['algo'] not in ('td3', 'pearl')
    return (1, 2) if small and SIDES[side].environment == 'sb3' else (2,)


def against(commit: str, runs: Sequence[Run], peers: Path) -> list[Run]:
    """Return the runs with the revision's source in place."""
    source = source_of(commit, peers)
    for folder in (source, ROOT):  # As installing would, so that the two start alike.
        compileall.compile_dir(folder / 'metarl_tf', quiet=1)
    return [replace(x, commit=commit, source=source) if x.side == 'revision' else x for x in runs]


def complete(runs: Sequence[Run], out: Path, peers: Path, again: bool = False) -> None:
    """Do the runs that have no result yet or have failed; with `again`, all of them."""
    out.mkdir(parents=True, exist_ok=True)
    stored = results.load(BENCHMARK, out)
    waiting = [run for run in runs if again or not _is_done(run, stored.get(run.key))]
    pythons: dict[str | None, Path | InstallError] = {}
    for environment in dict.fromkeys(SIDES[run.side].environment for run in waiting):
        try:
            pythons[environment] = python_of(environment, peers)
        except InstallError as error:
            pythons[environment] = error
    for number, run in enumerate(waiting, 1):
        python = pythons[SIDES[run.side].environment]
        if run.workload.warm and SIDES[run.side].environment is None:
            run = replace(run, cache=peers / 'compiled' / run.side)
            warm_up = replace(run.workload, kind='speed', seconds=0)
            execute(replace(run, workload=warm_up), Path(sys.executable))
        report = execute(run, python) if isinstance(python, Path) else {'failed': str(python)}
        about = {'workload': run.name, 'side': run.side, 'seed': run.seed, 'threads': run.threads}
        about |= {'commit': run.commit} if run.commit else {}
        results.store(BENCHMARK, run.key, about | {'job': run.workload.job} | report, out)
        print(f'[{number}/{len(waiting)}] {run.key}: {_summary(report)}', flush=True)


def execute(run: Run, python: Path) -> dict[str, Any]:
    """Return a side's report, or its last error under `failed`."""
    cores = sorted(os.sched_getaffinity(0))[-run.threads :]
    variables = {
        'PYTHONPATH': os.pathsep.join(map(str, (run.source, ROOT))),
        'METARL_TF_COMPILE_CACHE': str(run.cache or 0),
        'CUDA_VISIBLE_DEVICES': '',
        'TF_XLA_FLAGS': '',  # Importing our package sets some, which garage's TensorFlow refuses.
    }
    job = run.workload.job | {'side': run.side, 'seed': run.seed, 'threads': run.threads}
    program = run.workload.programs.get(run.side, SIDES[run.side].program)
    command = [python, '-m', f'benchmarks.sides.{program}']
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [*command, json.dumps(job | {'started': time.time()})],
                cwd=folder,
                env=os.environ | variables,
                preexec_fn=lambda: os.sched_setaffinity(0, cores),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                timeout=None if run.workload.kind == 'curve' else TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return {'failed': type(error).__name__}
        if done.returncode:
            print(done.stderr[-3000:], file=sys.stderr)
            killed = done.returncode < 0 or not done.stderr.strip()
            return {'failed': f'Exit status {done.returncode}' if killed else _error(done.stderr)}
        return json.loads((Path(folder) / 'report.json').read_text())


def _error(stderr: str) -> str:
    """Return the first line of the last exception, or else the last line."""
    exceptions = re.findall(r'^Traceback .*\n(?: .*\n)+(.+)', stderr, re.MULTILINE)
    return (exceptions or stderr.strip().splitlines())[-1]


def _is_done(run: Run, result: dict[str, Any] | None) -> bool:
    if result is None or 'failed' in result:
        return False
    return (result['job'], result.get('commit')) == (run.workload.job, run.commit)


def _summary(report: dict[str, Any]) -> str:
    if 'failed' in report:
        return f'failed: {report["failed"]}'
    if report['scores']:
        return '{2} after {0:,} steps and {1:.0f} s'.format(*report['scores'][-1])
    return f'{report["steps_per_second"]:,.0f} steps a second'

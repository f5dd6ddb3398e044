"""What the learning benchmarks share: runs that resume, and their command line."""

import argparse
import csv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import results
from metarl_tf import TFTrainer, configure, set_seed
from metarl_tf.experiment import Budget, MetaEvaluator

Rows = list[dict[str, str]]


def train(
    build: Callable[[], tuple[Any, ...]],
    seed: int,
    folder: Path,
    length: int | Budget,
    batch_size: int | None = None,
    callbacks: Sequence[Any] = (),
    warm_start: Path | None = None,
) -> tuple[Any, Rows]:
    """Finish the run in a folder, or start one on what `build` returns for `setup`.

    `length` is a number of epochs, or a budget.
    """
    set_seed(seed)
    with TFTrainer(folder, show_progress=False) as trainer:
        if (folder / 'snapshots').exists():
            trainer.restore(folder)
        else:
            trainer.setup(*build(), warm_start=warm_start)
        trainer.resume(length, batch_size, callbacks=callbacks)
    with (folder / 'progress.csv').open() as file:
        return trainer.algo, list(csv.DictReader(file))


def cost(rows: Rows) -> dict[str, Any]:
    seconds = round(float(rows[-1]['Time/Total']) + sum(float(x['Time/Compiling']) for x in rows))
    return {'env_steps': int(rows[-1]['TotalEnvSteps']), 'training_seconds': seconds}


def by_episode(algo: Any, tasks: Any, n_tasks: int) -> dict[str, Any]:
    """Return the means over a trial on each of some new tasks. Its last episode has no noise."""
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=n_tasks).evaluate(algo)
    figures = {'return_by_episode': result.returns.mean(axis=0).round(2).tolist()}
    if result.successes is not None:
        figures['success_by_episode'] = result.successes.mean(axis=0).round(3).tolist()
    return figures


def main(
    doc: str,
    benchmark: str,
    workloads: Mapping[str, Any],
    run: Callable[[Any, int, Path], dict[str, Any]],
) -> None:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument('workloads', nargs='+', choices=workloads)
    parser.add_argument('--seeds', nargs='+', type=int, default=[11, 12, 13])
    parser.add_argument('--runs', type=Path, default=Path('data/benchmarks'), help='run folders')
    args = parser.parse_args()
    configure(threads=1)
    for name in args.workloads:
        for seed in args.seeds:
            figures = run(workloads[name], seed, args.runs / f'{benchmark}_{name}_{seed}')
            results.store(benchmark, f'{name}, seed {seed}', figures)
            print(name, seed, figures, flush=True)

"""What runs have recorded of single tasks: returns, successes and latents."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metarl_tf.analysis.runs import RunRecord

_SUCCESS = re.compile(r'(?P<test>MetaTest/)?(?P<task>.+)/SuccessRate', re.DOTALL | re.IGNORECASE)
_NOT_A_TASK = re.compile(
    r'(Evaluation|MetaTest|Exploration|Prior)(/.*)?|Average|Episode\d+', re.IGNORECASE
)
_EMBEDDING = re.compile(r'Embedding/Task(\d+)/Mean(\d+)', re.IGNORECASE)


class Latents(NamedTuple):
    """[M, Z] latents of M tasks, and the tasks' numbers by name, each [M]."""

    points: np.ndarray
    values: pd.DataFrame


class TaskReturns(NamedTuple):
    """The [M] returns on M tasks, their numbers by name, and the training ranges of those."""

    returns: np.ndarray
    values: pd.DataFrame
    ranges: dict[str, tuple[float, float]]


def task_table(tasks: Sequence[Any]) -> pd.DataFrame:
    """Return the numbers in which JSON tasks differ. An array of equal entries is one number."""
    table = pd.DataFrame([dict(_numbers(task)) for task in tasks], range(len(tasks)))
    columns: dict[str, pd.Series] = {}
    for stem, names in table.columns.to_series().groupby(_stem, sort=False):
        as_one = len(names) > 1 and table[names].eq(table[names.iloc[0]], axis=0).all(axis=None)
        if as_one:
            columns[stem] = table[names.iloc[0]]
        else:
            columns |= dict(table[names].items())
    return pd.DataFrame({name: x for name, x in columns.items() if x.nunique() > 1}, table.index)


def returns_by_task(
    tasks: Sequence[Any], returns: np.ndarray, varied: Mapping[str, Any]
) -> TaskReturns:
    """Gather [M, K] test returns. `varied` has the [low, high] of attributes in training."""
    values = task_table(tasks)
    lows, highs = (dict(_numbers({k: x[end] for k, x in varied.items()})) for end in (0, 1))

    def bound(found: dict[str, float], name: str) -> float | None:
        """Return the bound of the number itself, or else that of its array."""
        holders = (
            x for k, x in found.items() if name.startswith(f'{k}[') or k.startswith(f'{name}[')
        )
        return found.get(name, next(holders, None))

    ranges = {}
    for name in values:
        low, high = bound(lows, name), bound(highs, name)
        if low is not None and high is not None:
            ranges[name] = low, high
    return TaskReturns(returns.mean(axis=1), values, ranges)


def returns_of(run: RunRecord) -> TaskReturns | None:
    """Return the returns of a run's latest evaluation, if its tasks differ in some number."""
    if run.tests is None:
        return None
    found = returns_by_task(_tasks(run), run.tests['test_returns'], run.varied)
    return None if found.values.empty else found


def last_value(run: RunRecord, column: str) -> float:
    """Return the last number in a column, or NaN if it has none."""
    values = pd.to_numeric(run.progress.get(column, pd.Series([], dtype=float)), errors='coerce')
    return float(values.dropna().iloc[-1]) if values.count() else np.nan


def success_by_task(run: RunRecord) -> dict[str, float]:
    """Return the last success rate of each named task; or else of each test task."""
    named = {}
    for column in run.progress:
        match = _SUCCESS.fullmatch(str(column))
        if match and not _NOT_A_TASK.fullmatch(match['task']):
            label = f'{match["task"]} (test)' if match['test'] else match['task']
            named[label] = last_value(run, match[0])
    if named or run.tests is None or 'test_successes' not in run.tests:
        return named
    rates = pd.Series(run.tests['test_successes'].mean(axis=1), map(label_of, _tasks(run)))
    return rates.groupby(level=0, sort=False).mean().to_dict()


def latents_of(run: RunRecord) -> Latents | None:
    """Return the latents of the test tasks, or else TE-PPO's embeddings, if there are any."""
    points = None if run.tests is None else run.tests.get('latents')
    if (
        points is not None
        and len(points) > 1
        and np.isfinite(points).all()
        and np.ptp(points, axis=0).any()
    ):
        return Latents(points, task_table(_tasks(run)))
    matches = filter(None, map(_EMBEDDING.fullmatch, run.progress.columns))
    means = {(int(match[1]), int(match[2])): last_value(run, match[0]) for match in matches}
    table = pd.Series(means).unstack().dropna() if means else pd.DataFrame()
    return Latents(table.to_numpy(), pd.DataFrame({'task': table.index})) if len(table) else None


def _tasks(run: RunRecord) -> list[Any]:
    assert run.tests is not None
    tasks: list[Any] = [None] * len(run.tests['returns'])
    with contextlib.suppress(KeyError, ValueError, TypeError):
        tasks = [json.loads(text) for text in run.tests['tasks']]
    return [f'task {i}' if task is None else task for i, task in enumerate(tasks)]


def _numbers(task: Any, name: str = '') -> Iterator[tuple[str, float]]:
    if isinstance(task, dict):
        for key, value in task.items():
            yield from _numbers(value, f'{name}.{key}' if name else key)
    elif isinstance(task, list):
        for i, value in enumerate(task):
            yield from _numbers(value, f'{name or "task"}[{i}]')
    elif isinstance(task, int | float):
        yield name or 'task', task


def _stem(name: str) -> str:
    return re.sub(r'(\[\d+\])+$', '', name)


def label_of(task: Any) -> str:
    """Return a JSON task as short text."""
    if isinstance(task, dict):
        return ', '.join(f'{key}={label_of(value)}' for key, value in task.items())
    if isinstance(task, list):
        return f'[{", ".join(map(label_of, task))}]'
    return f'{task:.3g}' if isinstance(task, float) else str(task)

"""The record of a batch of episodes in `dowel.tabular`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from dowel import tabular

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.outcomes import Outcomes, outcomes

_MOST_LOGGED_IDS = 1000


def log_performance(
    itr: int, batch: EpisodeBatch, discount: float, prefix: str = 'Evaluation'
) -> list[float]:
    """Record a batch's returns, lengths, successes and costs under `prefix`.

    Returns:
        The undiscounted return of each finished episode.
    """
    results = outcomes(batch, discount)
    _record(itr, results, np.ones(len(results.index), bool), prefix)
    return results.returns.tolist()


def log_multitask_performance(
    itr: int, batch: EpisodeBatch, discount: float, name_map: Mapping[int, str] | None = None
) -> list[float]:
    """Record performance under each task's name, and over all tasks under `Average`.

    An episode's task is the `task_name` in its first step's info, or else the `task_id`.

    Args:
        itr: The iteration to record.
        batch: The episodes.
        discount: The discount of the discounted return.
        name_map: Names for task ids. Each is recorded, as NaN if it has no episode.

    Returns:
        The undiscounted return of each finished episode.
    """
    results = outcomes(batch, discount)
    name_map = name_map or {}
    firsts = batch.starts[results.index]
    if 'task_name' in batch.env_infos:
        names = [str(name) for name in batch.env_infos['task_name'][firsts]]
    elif 'task_id' in batch.env_infos:
        names = [name_map.get(i, f'Task #{i}') for i in batch.env_infos['task_id'][firsts]]
    else:
        names = ['__unnamed_task__'] * len(firsts)
    for name in dict.fromkeys([*name_map.values(), *names]):
        _record(itr, results, np.array([other == name for other in names], bool), name)
    _record(itr, results, np.ones(len(names), bool), 'Average')
    return results.returns.tolist()


def log_episodes(itr: int, batch: EpisodeBatch, discount: float) -> None:
    """Record a batch under `Evaluation`, and task by task if its env tells them apart."""
    log_performance(itr, batch, discount)
    ids: Any = batch.env_infos.get('task_id')
    is_numbered = isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in 'iu'
    if 'task_name' in batch.env_infos or (is_numbered and ids.max() < _MOST_LOGGED_IDS):
        log_multitask_performance(itr, batch, discount)


def _record(itr: int, results: Outcomes, chosen: np.ndarray, prefix: str) -> None:
    columns = {
        'AverageReturn': (np.mean, results.returns),
        'StdReturn': (np.std, results.returns),
        'MaxReturn': (np.max, results.returns),
        'MinReturn': (np.min, results.returns),
        'AverageDiscountedReturn': (np.mean, results.discounted_returns),
        'AverageLength': (np.mean, results.lengths),
        'TerminationRate': (np.mean, results.terminated),
        'SuccessRate': (np.mean, results.successes),
        'AverageCost': (np.mean, results.costs),
    }
    tabular.record(f'{prefix}/Iteration', itr)
    tabular.record(f'{prefix}/NumEpisodes', int(chosen.sum()))
    for name, (reduce, values) in columns.items():
        if values is not None:
            value = reduce(values[chosen]) if chosen.any() else np.nan  # type: ignore[operator]
            tabular.record(f'{prefix}/{name}', float(value))

"""How well a batch of episodes went, and its record in `dowel.tabular`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from dowel import tabular

from metarl_tf.batches import EpisodeBatch

SUCCESS_KEYS = ('success', 'is_success')
_MOST_LOGGED_IDS = 1000


@dataclass(frozen=True)
class Outcomes:
    """The results of N finished episodes, in raw rewards. Each array is [N].

    Attributes:
        index: Each episode's place in its batch.
        returns: The sums of rewards.
        discounted_returns: The discounted sums.
        lengths: The numbers of steps.
        terminated: Whether the env terminated, as opposed to running out of time.
        successes: Whether any step's info told of success. None if the env never says.
    """

    index: np.ndarray
    returns: np.ndarray
    discounted_returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    successes: np.ndarray | None


def outcomes(batch: EpisodeBatch, discount: float = 1.0) -> Outcomes:
    """Return the results of a batch's episodes.

    An episode that was sampled in fragments counts once, whole, in the batch where it ends.
    """
    starts, lengths = batch.starts, batch.lengths.copy()
    rewards = batch.raw_rewards.astype(np.float64)
    discounts = discount ** (np.arange(len(rewards)) - np.repeat(starts, lengths))
    returns = np.add.reduceat(rewards, starts)
    discounted = np.add.reduceat(rewards * discounts, starts)
    flags = step_successes(batch)
    successes = None if flags is None else np.logical_or.reduceat(flags, starts)

    fragments = batch.episode_infos
    for i, earlier in enumerate(fragments.get('earlier_rewards', ())):
        returns[i] += earlier.sum()
        discounted[i] *= discount ** len(earlier)
        discounted[i] += earlier @ discount ** np.arange(len(earlier))
        lengths[i] += len(earlier)
    if np.any(fragments.get('earlier_success')):
        successes = fragments['earlier_success'] | (False if successes is None else successes)
    index = np.flatnonzero(fragments.get('finished', np.ones(len(lengths))))
    return Outcomes(
        index,
        returns[index],
        discounted[index],
        lengths[index],
        batch.terminals[batch.ends][index],
        None if successes is None else successes[index],
    )


def step_successes(batch: EpisodeBatch) -> np.ndarray | None:
    """Return [S]: which steps' infos tell of success. None if none of them has such a key."""
    for key in SUCCESS_KEYS:
        if key in batch.env_infos:
            flags = np.asarray(batch.env_infos[key]).reshape(len(batch.rewards), -1)
            # A gap is NaN or None, and is no success.
            return (flags.astype(bool) & (flags == flags)).any(axis=1)
    return None


def log_performance(
    itr: int, batch: EpisodeBatch, discount: float, prefix: str = 'Evaluation'
) -> list[float]:
    """Record a batch's returns, lengths and successes under `prefix`.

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
    }
    tabular.record(f'{prefix}/Iteration', itr)
    tabular.record(f'{prefix}/NumEpisodes', int(chosen.sum()))
    for name, (reduce, values) in columns.items():
        if values is not None:
            value = reduce(values[chosen]) if chosen.any() else np.nan  # type: ignore[operator]
            tabular.record(f'{prefix}/{name}', float(value))

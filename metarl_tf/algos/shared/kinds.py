"""Families whose tasks are of several kinds, such as opening a door and pushing a puck.

The kinds that are learned first soon pay many times as much as the others. Their advantages would
then fill the gradient, and the rest would never be learned. So each kind has a scale of its own.
"""

import warnings
from typing import Any

import numpy as np

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.tasks.samplers import check_task_sampler, peek_task

_KEPT = 0.98
"""The weight that a kind's mean square keeps, from one batch that has the kind to the next."""

_MOST_FACTOR = 30
"""A kind that has hardly paid yet is scaled up by no more than this."""


def has_several_kinds(task_sampler: Any) -> bool:
    """Return whether the tasks' env lists more than one kind in its `env_names`."""
    check_task_sampler('task_sampler', task_sampler)
    env = look_at(peek_task(task_sampler)).env
    return env.has_wrapper_attr('env_names') and len(env.get_wrapper_attr('env_names') or ()) > 1


class KindScales:
    """Brings the rewards of all kinds to one size, and keeps their mean square.

    Attributes:
        mean_squares: That of each kind's recent rewards, by its name.
    """

    saved = ('mean_squares',)

    def __init__(self) -> None:
        self.mean_squares: dict[str, float] = {}

    def balanced(self, batch: EpisodeBatch, rewards: np.ndarray) -> np.ndarray:
        """Learn from the [S] rewards of a batch's steps, and return them scaled."""
        if 'task_name' not in batch.env_infos:
            warnings.warn(
                "The env's step gave no info['task_name'], so balance_kinds takes all tasks to be "
                'of one kind. Give that name, or set balance_kinds=False.',
                stacklevel=2,
            )
            return rewards
        names, kinds = np.unique(batch.env_infos['task_name'].astype(str), return_inverse=True)
        found = np.bincount(kinds, np.square(rewards, dtype=np.float64)) / np.bincount(kinds)
        for name, square in zip(names.tolist(), found.tolist(), strict=True):
            earlier = self.mean_squares.get(name, square)
            self.mean_squares[name] = _KEPT * earlier + (1 - _KEPT) * square
        usual = np.mean(list(self.mean_squares.values()))
        if not usual:
            return rewards
        own = np.array([self.mean_squares[name] for name in names.tolist()])
        factors = np.sqrt(usual / np.maximum(own, usual / _MOST_FACTOR**2))
        return (rewards * factors[kinds]).astype(rewards.dtype)

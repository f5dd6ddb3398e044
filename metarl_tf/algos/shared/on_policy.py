"""What the on-policy algorithms add to the rows of their losses: tasks, and users' columns."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from metarl_tf.algos.shared.task_reader import TaskReader
from metarl_tf.core.batches import EpisodeBatch


class OnPolicy(TaskReader):
    """An algorithm whose `loss` reads rows of the steps that the present policy has just taken."""

    def step_columns(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        """Return more columns for the rows of `loss`. Override it to add your own.

        Each is an array of numbers with a row for each step, in the order of `episodes.rewards`.
        """
        return {}

    def _users_columns(self, episodes: EpisodeBatch, taken: Collection[str]) -> dict[str, Any]:
        """Return `step_columns`. Each must have a new name, and numbers for every step."""
        columns, method = self.step_columns(episodes), f'{type(self).__name__}.step_columns'
        if not isinstance(columns, Mapping):
            raise TypeError(f'{method} must return a dict of arrays, but gave {columns!r:.200}.')
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        n_steps = len(episodes.rewards)
        for name, array in arrays.items():
            if name in taken:
                raise ValueError(f'{method} gave {name!r}, which rows has already. Rename it.')
            if array.dtype.kind not in 'biuf' or array.shape[:1] != (n_steps,):
                raise ValueError(
                    f'{method} must give numbers with a row for each of the {n_steps} steps, but '
                    f'{name!r} is {array.dtype} of shape {array.shape}. If it has a row for each '
                    'episode, use np.repeat(values, episodes.lengths, axis=0).'
                )
        return arrays

"""A Gymnasium `VectorEnv` as an `EnvBatch`, though it can step only all of its copies at once.

A copy that is left out of a step is stepped all the same. That does no harm between episodes. In
mid-episode the copy goes *astray*, and its episode is played again before its next real step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from metarl_tf.core import trees
from metarl_tf.core.contracts import BatchStep
from metarl_tf.core.trees import Tree

SetTasks = Callable[[VectorEnv, list[int], Sequence[Any]], None]


class VectorBatch:
    """Implements `EnvBatch` for a vector env.

    Attributes:
        is_lent: Whether a sampler holds it. Its `close` gives it back, and leaves `vector` open.
    """

    def __init__(self, vector: VectorEnv, set_tasks: SetTasks) -> None:
        if vector.metadata.get('autoreset_mode') in (AutoresetMode.SAME_STEP, 'SameStep'):
            raise ValueError(
                f'{vector} resets a copy within its last step, which hides the last observation. '
                'Build it with autoreset_mode=AutoresetMode.NEXT_STEP, or DISABLED.'
            )
        self.vector, self._set_tasks, self.is_lent = vector, set_tasks, False
        n = vector.num_envs
        # Each row's episode so far, and the observation that it has led to.
        self._seeds = np.zeros(n, np.int64)
        self._lengths = np.zeros(n, np.int64)
        self._actions: Tree = None
        self._seen = self._latest = _copied(vector.reset(seed=0)[0])
        self._is_astray = np.zeros(n, bool)
        self._has_ended = np.zeros(n, bool)

    def close(self) -> None:
        """Let another sampler have it."""
        self.is_lent = False

    def set_tasks(self, rows: np.ndarray, tasks: Sequence[Any]) -> None:
        """Switch each row to a task."""
        self._set_tasks(self.vector, rows.tolist(), tasks)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        """Start an episode in each row."""
        self._seeds[rows], self._lengths[rows] = seeds, 0
        self._restart(rows)
        return self._observe(rows)

    def step(self, rows: np.ndarray, actions: Tree) -> BatchStep:
        """Take a step in each row."""
        if self._is_astray[rows].any():
            self._play_again(rows)
        self._record(rows, actions)
        *outcome, info = self._advance(rows, actions)
        rewards, terminated, truncated = (np.asarray(each)[rows] for each in outcome)
        return self._observe(rows), rewards, terminated, truncated, _infos_of(info, rows)

    def _restart(self, rows: np.ndarray) -> None:
        """Reset some copies with their episodes' seeds."""
        mask = np.isin(np.arange(len(self._seeds)), rows)
        pairs = zip(self._seeds.tolist(), mask, strict=True)
        seeds: Any = [seed if is_reset else None for seed, is_reset in pairs]
        others = trees.take(self._latest, ~mask)
        try:
            observations, _ = self.vector.reset(seed=seeds, options={'reset_mask': mask.copy()})
        except Exception as error:
            error.add_note('A VectorEnv must take a list of seeds, and options with a reset_mask.')
            raise
        self._latest = _copied(observations)
        if not trees.are_equal(others, trees.take(self._latest, ~mask)):
            raise ValueError(
                f"{self.vector} ignores options['reset_mask'], so it cannot reset single copies."
            )
        self._is_astray[rows] = self._has_ended[rows] = False

    def _advance(self, rows: np.ndarray, actions: Tree) -> list[Any]:
        """Step every copy. Those that are not among the rows repeat the first row's action."""
        if self._has_ended.any():
            self._restart(np.flatnonzero(self._has_ended))
        places = np.zeros(len(self._seeds), np.int64)
        places[rows] = np.arange(len(rows))
        outcome: list[Any]
        observations, *outcome = self.vector.step(trees.take(actions, places))
        self._latest, self._has_ended = _copied(observations), np.logical_or(*outcome[1:3])
        self._is_astray[:], self._is_astray[rows] = True, False
        return outcome

    def _play_again(self, rows: np.ndarray) -> None:
        """Repeat some rows' episodes so far. Each starts so that all arrive at the same time."""
        lengths = self._lengths[rows]
        for steps_left in range(lengths.max(), -1, -1):
            if len(starting := rows[lengths == steps_left]):
                self._restart(starting)
            if steps_left:
                playing = rows[lengths >= steps_left]
                places = playing, self._lengths[playing] - steps_left
                self._advance(playing, trees.take(self._actions, places))
        if not trees.are_equal(*(trees.take(each, rows) for each in (self._seen, self._latest))):
            raise ValueError(
                f'Some copies of {self.vector} had to wait in mid-episode, but it does not repeat '
                'an episode from its seed and actions. Make batch_size a multiple of n_envs.'
            )

    def _record(self, rows: np.ndarray, actions: Tree) -> None:
        """Keep the actions of a step, in [rows, steps, ...] arrays that double as needed."""
        if self._actions is None:
            n = len(self._seeds)
            self._actions = trees.apply(lambda x: np.zeros((n, 1, *x.shape[1:]), x.dtype), actions)
        steps = self._lengths[rows]

        def with_step(kept: np.ndarray, latest: np.ndarray) -> np.ndarray:
            if steps.max() == kept.shape[1]:
                kept = np.concatenate([kept, kept], 1)
            kept[rows, steps] = latest
            return kept

        self._actions = trees.apply(with_step, self._actions, actions)
        self._lengths[rows] += 1

    def _observe(self, rows: np.ndarray) -> Tree:
        observations = trees.take(self._latest, rows)
        self._seen = trees.put(self._seen, rows, observations)
        return observations


def _copied(observations: Tree) -> Tree:
    return trees.apply(np.array, observations)


def _infos_of(info: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Return some rows of a vector env's info, without the masks that Gymnasium puts beside it."""
    return {
        key: _infos_of(value, rows) if isinstance(value, dict) else np.asarray(value)[rows]
        for key, value in info.items()
        if not (key.startswith('_') and key[1:] in info)
    }

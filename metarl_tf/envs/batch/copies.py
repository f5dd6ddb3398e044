"""A batch of any env, which steps one copy after another."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import infos, spaces, trees
from metarl_tf.core.contracts import BatchStep
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.envs.stability import check_simulation, simulations_of
from metarl_tf.envs.wrapper import find_attribute, suspend


class Copies:
    """Implements `EnvBatch` for a list of separate envs.

    Attributes:
        options: What each row's `reset` is given as its options, if anything.
        before_call: If set, it is called with a row's number before each call of that row's env.
        reset_infos: The infos that the last `reset` brought, one for each of its rows.
        row: The row whose env was called last, and so the one that raised if any did.
    """

    def __init__(self, envs: Sequence[gymnasium.Env], spec: EnvSpec) -> None:
        self.envs = list(envs)
        self._space = spec.observation_space
        self._action_space = spec.action_space
        self.options: list[dict[str, Any] | None] = [None] * len(envs)
        self.before_call: Callable[[int], None] | None = None
        self.reset_infos: list[dict[str, Any]] = []
        self.row = 0
        self._simulations: list[list[Any]] = [[] for _ in envs]
        # An env may return the same arrays each time, and may share them with its copies.
        self._copy: Any = np.array if self._space.shape is not None else copy.deepcopy

    def load(self, rows: np.ndarray, env: gymnasium.Env) -> None:
        """Put another env in one row."""
        (row,) = rows.tolist()
        if env is not self.envs[row]:
            suspend(self.envs[row])
            self.envs[row] = env

    def set_tasks(self, rows: np.ndarray, tasks: Sequence[Any]) -> None:
        """Switch each row to a task."""
        for row, task in zip(rows.tolist(), tasks, strict=True):
            self.row = row
            find_attribute(self.envs[row], 'set_task')(task)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        """Start an episode in each row."""
        observations, self.reset_infos = [], []
        for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
            self.row = row
            if self.before_call is not None:
                self.before_call(row)
            if options := self.options[row]:
                observation, info = self.envs[row].reset(seed=seed, options=options)
            else:
                observation, info = self.envs[row].reset(seed=seed)
            self.reset_infos.append(infos.freeze(info))
            self._simulations[row] = simulations_of(self.envs[row])
            observations.append(self._copy(observation))
        return self._stacked(rows, observations)

    def step(self, rows: np.ndarray, actions: Tree) -> BatchStep:
        """Take a step in each row."""
        observations, rewards, terminated, truncated, step_infos = self.step_each(rows, actions)
        return observations, rewards, terminated, truncated, infos.stack(step_infos)

    def step_each(self, rows: np.ndarray, actions: Tree) -> Any:
        """Like `step`, but leave the infos as a tuple of dicts, to be stacked after the rollout."""
        results = []
        values = spaces.values_of(self._action_space, actions)
        for row, action in zip(rows.tolist(), values, strict=True):
            self.row = row
            if self.before_call is not None:
                self.before_call(row)
            observation, reward, terminated, truncated, info = self.envs[row].step(action)
            for data in self._simulations[row]:
                check_simulation(data, row)
            ends = bool(terminated), bool(truncated)
            results.append((self._copy(observation), float(reward), *ends, infos.freeze(info)))
        observations, *outcome, step_infos = zip(*results, strict=True)
        rewards, terminations, truncations = map(np.array, outcome)
        stacked = self._stacked(rows, observations)
        return stacked, rewards, terminations, truncations, step_infos

    def _stacked(self, rows: np.ndarray, observations: Sequence[Any]) -> Tree:
        try:
            return spaces.rows_of(self._space, observations)
        except ValueError:  # Convert them one at a time, so that `row` names any that is at fault.
            parts = []
            for row, observation in zip(rows.tolist(), observations, strict=True):
                self.row = row
                parts.append(spaces.rows_of(self._space, [observation]))
            return trees.concatenate(parts)

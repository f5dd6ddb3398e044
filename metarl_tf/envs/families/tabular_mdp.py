"""The random MDPs of the RL2 paper (Duan et al. 2016).

Axes: S states, A actions.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy  # It loads `special` at first use.

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch.arrays import TimedArrayEnv, chosen, task_values


class TabularMDPEnv(TimedArrayEnv):
    """A task is `{'transitions': [S, A, S] chances, 'mean_rewards': [S, A]}`.

    Each episode starts in state 0, and the state is observed. Rewards have standard normal noise.
    Until `set_task` is called, every next state is as likely as any other, and every mean is equal.

    Args:
        n_states: S.
        n_actions: A.
        reward_mean: A task's mean rewards are normal about this, with a deviation of 1.
        concentration: Of the Dirichlet distribution of a task's transitions. 1 is flat.
        max_episode_length: The time limit.
    """

    batch_parameters = ('transitions', 'mean_rewards')
    batch_variables = ('state', '_key', '_draws')

    def __init__(
        self,
        n_states: int = 10,
        n_actions: int = 5,
        *,
        reward_mean: float = 1.0,
        concentration: float = 1.0,
        max_episode_length: int | None = 10,
    ) -> None:
        super().__init__(max_episode_length)
        self.n_states = checks.count('n_states', n_states, maximum=100)
        self.n_actions = checks.count('n_actions', n_actions, 2, 100)
        self.reward_mean = checks.number('reward_mean', reward_mean)
        self.concentration = checks.positive('concentration', concentration)
        self.observation_space = spaces.Discrete(n_states)
        self.action_space = spaces.Discrete(n_actions)
        self.transitions = np.full((n_states, n_actions, n_states), 1 / n_states)
        self.mean_rewards = np.full((n_states, n_actions), self.reward_mean)
        self._start(0, ())

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        shape = num_tasks, self.n_states, self.n_actions
        chances = self.np_random.dirichlet(np.full(self.n_states, self.concentration), shape)
        means = self.np_random.normal(self.reward_mean, 1, shape)
        return [{'transitions': chances[i], 'mean_rewards': means[i]} for i in range(num_tasks)]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        shape = self.n_states, self.n_actions
        chances = task_values(tasks, 'transitions', (*shape, self.n_states))
        if chances.min() < 0 or np.abs(chances.sum(axis=-1) - 1).max() > 1e-5:
            raise ValueError('transitions must be chances, which sum to 1 along the last axis.')
        return {'transitions': chances, 'mean_rewards': task_values(tasks, 'mean_rewards', shape)}

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        self._key = self.np_random.integers(2**63) if seeds is None else seeds
        self.state: Any = np.zeros(np.shape(seeds), np.int64)
        self._draws: Any = np.zeros(np.shape(seeds), np.int64)
        return self.state.copy()[()]

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        at = (*np.indices(actions.shape), self.state, chosen(actions, self.n_actions))
        luck = seeding.uniform(self._key, self._draws)
        noise = seeding.uniform(self._key, self._draws + 1)
        self._draws = self._draws + 2
        passed = self.transitions[at].cumsum(axis=-1)[..., :-1] <= luck[..., None]
        self.state = passed.sum(axis=-1)
        rewards = self.mean_rewards[at] + scipy.special.ndtri(np.maximum(noise, 2.0**-54))
        return self.state.copy(), rewards, np.zeros(actions.shape, bool), {}

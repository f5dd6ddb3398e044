"""Multi-armed bandits."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch.arrays import ArrayEnv, task_values


class BanditEnv(ArrayEnv):
    """Bernoulli arms, one pull an episode. A task is `{'odds': each arm's chance of paying 1}`.

    Until `set_task` is called, the odds are spread evenly over their range.

    Args:
        n_arms: The number of arms.
        odds_range: Each arm's odds are drawn uniformly from this range.
    """

    max_episode_length = 1
    batch_parameters = ('odds',)
    batch_variables = ('_pull_key', '_pull_count')
    _pull_key: Any = None
    _pull_count: Any = 0

    def __init__(self, n_arms: int = 5, *, odds_range: tuple[float, float] = (0, 1)) -> None:
        self.n_arms = checks.count('n_arms', n_arms, minimum=2, maximum=10_000)
        self.odds_range = checks.interval('odds_range', odds_range, 0, 1)
        self.observation_space = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Discrete(n_arms)
        self.odds = np.linspace(*self.odds_range, n_arms)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        odds = self.np_random.uniform(*self.odds_range, (num_tasks, self.n_arms))
        return [{'odds': row} for row in odds]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        odds = task_values(tasks, 'odds', (self.n_arms,))
        wrong = ((odds < 0) | (odds > 1)).any(axis=1)
        if wrong.any():
            raise ValueError(f'odds must lie in [0, 1], but got {odds[wrong][0]}.')
        return {'odds': odds}

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        """There is nothing to observe. The seed and a count of the pulls decide each payment."""
        self._pull_key = self.np_random.integers(2**63) if seeds is None else seeds
        self._pull_count = np.zeros(np.shape(seeds), np.int64)
        return np.zeros((*np.shape(seeds), 1), np.float32)

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        pulled = actions[..., None] == np.arange(self.n_arms)
        if np.count_nonzero(pulled) != actions.size:
            raise ValueError(
                f'The action must be an arm from 0 to {self.n_arms - 1}; got {actions}.'
            )
        # There is no key if a subclass's `reset` does not call `ArrayEnv.reset`.
        key = self.np_random.integers(2**63) if self._pull_key is None else self._pull_key
        paid = seeding.uniform(key, self._pull_count) < (self.odds * pulled).sum(axis=-1)
        self._pull_count = self._pull_count + 1
        blank = np.zeros((*paid.shape, 1), np.float32)
        return blank, paid.astype(np.float64), np.ones_like(paid), {}

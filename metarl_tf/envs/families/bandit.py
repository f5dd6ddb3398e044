"""Multi-armed bandits."""

from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, seeding, spaces
from metarl_tf.envs.families.task_dicts import task_value
from metarl_tf.envs.wrapper import Step


class BanditEnv(gymnasium.Env):
    """Bernoulli arms, one pull an episode. A task is `{'odds': each arm's chance of paying 1}`.

    Until `set_task` is called, the odds are spread evenly over their range.

    Args:
        n_arms: The number of arms.
        odds_range: Each arm's odds are drawn uniformly from this range.
    """

    max_episode_length = 1

    def __init__(self, n_arms: int = 5, *, odds_range: tuple[float, float] = (0, 1)) -> None:
        self.n_arms = checks.count('n_arms', n_arms, minimum=2, maximum=10_000)
        self.odds_range = checks.interval('odds_range', odds_range, 0, 1)
        self.observation_space = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Discrete(n_arms)
        self.odds = np.linspace(*self.odds_range, n_arms)
        self._seeded = np.random.default_rng()

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        odds = self.np_random.uniform(*self.odds_range, (num_tasks, self.n_arms))
        return [{'odds': row} for row in odds]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        odds = task_value(task, 'odds', (self.n_arms,))
        if odds.min() < 0 or odds.max() > 1:
            raise ValueError(f'odds must lie in [0, 1], but got {odds}.')
        self.odds = odds

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. There is nothing to observe, so the observation is always zero."""
        if seed is not None:  # Gymnasium's new generator would be the largest cost of a pull.
            seeding.reseed(self._seeded, seed)
            self._np_random, self._np_random_seed = self._seeded, seed
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> Step:
        """Pull an arm."""
        if not 0 <= action < self.n_arms:
            raise ValueError(
                f'The action must be an arm from 0 to {self.n_arms - 1}; got {action}.'
            )
        reward = float(self.np_random.random() < self.odds[action])
        return np.zeros(1, np.float32), reward, True, False, {}

"""A Lagrange multiplier that holds the mean cost of an episode under a limit.

The learner is paid the reward less a price times `info['cost']`. The price rises while the cost is
over the limit, and falls while it is under. It moves by factors, so it suits a cost in any units.
It also follows the present excess, which damps its swings (Stooke et al. 2020).
"""

import math

import numpy as np

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.outcomes import outcomes, step_costs

_KEPT = 0.9
"""The weight that a batch's episodes keep in the mean cost, from one batch to the next."""

_INTEGRAL_GAIN, _PROPORTIONAL_GAIN = 0.05, 1.0
_LOWEST, _FIRST, _HIGHEST = map(math.log, (0.01, 0.3, 300))
"""The level of the price: the log of what a costly step pays, in usual rewards."""


class CostLimit:
    """The price of a unit of cost.

    Attributes:
        total_cost: That of the recent episodes.
        n_episodes: About how many those are.
        unit: The usual reward over the usual cost, in the first batch that had both.
        level: The part of the price's log that integrates the excess.
        price: In the units of the rewards that the learner sees.
    """

    saved = ('total_cost', 'n_episodes', 'unit', 'level', 'price')

    def __init__(self) -> None:
        self.total_cost = 0.0
        self.n_episodes = 0.0
        self.unit = 0.0
        self.level = _FIRST
        self.price = 0.0

    def charge(self, batch: EpisodeBatch, limit: float) -> np.ndarray:
        """Move the price by how a batch's episodes kept to the limit, and return its [S] costs."""
        costs = step_costs(batch)
        if costs is None:
            if not self.n_episodes:
                raise ValueError(
                    "cost_limit needs a number in info['cost'], which the env's step did not give. "
                    'Give 0 for a step that costs nothing.'
                )
            costs = np.zeros(len(batch.rewards))
        if not np.isfinite(costs).all():
            raise ValueError("With cost_limit, info['cost'] must be finite.")
        if not self.unit and costs.any():
            usual_reward = math.sqrt(np.mean(np.square(batch.rewards, dtype=np.float64))) or 1.0
            self.unit = usual_reward / float(np.abs(costs[costs != 0]).mean())
        found = outcomes(batch)
        if len(found.index):
            spent = 0.0 if found.costs is None else float(found.costs.sum())
            self.total_cost = _KEPT * self.total_cost + spent
            self.n_episodes = _KEPT * self.n_episodes + len(found.index)
            self._move(self.total_cost / self.n_episodes, limit)
        return costs

    def _move(self, mean_cost: float, limit: float) -> None:
        excess = (mean_cost - limit) / (max(abs(mean_cost), limit) or 1.0)
        self.level = min(max(self.level + _INTEGRAL_GAIN * excess, _LOWEST), _HIGHEST)
        self.price = self.unit * math.exp(self.level + _PROPORTIONAL_GAIN * excess)

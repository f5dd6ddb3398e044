"""An agent against a controller that met the same tasks and starts.

Axes: N seeds of training, M tasks.
"""

import math
from typing import NamedTuple

import numpy as np

from metarl_tf.core.student import joint_freedom, reach


class Paired(NamedTuple):
    """How much more return an agent gets than a controller.

    Attributes:
        difference: The mean over the tasks.
        low: The lower end of its 95% interval, or NaN if there is only one task and one seed.
        high: The upper end.
        share_won: The share of the tasks on which the agent got more.
        worst_tenth: The agent's mean return on its worst tenth of the tasks.
        controllers_worst_tenth: The controller's, on its own worst tenth.
    """

    difference: float
    low: float
    high: float
    share_won: float
    worst_tenth: float
    controllers_worst_tenth: float

    def describe(self, agent: str, controller: str) -> str:
        """Return a few sentences that say which is the better."""
        verdict = f'neither {agent} nor {controller} is shown to be the better'
        if self.low > 0:
            verdict = f'{agent} beats {controller}'
        elif self.high < 0:
            verdict = f'{controller} beats {agent}'
        difference, low, high, _, worst, theirs = (
            f'{x:,.0f}' if abs(x) >= 1000 else f'{x:.4g}' for x in self
        )
        return (
            f'In return, {verdict}. The difference is {difference} [{low} to {high}], and {agent} '
            f'wins on {self.share_won:.0%} of the tasks. Its worst tenth of them averages {worst}, '
            f'and that of {controller} {theirs}.'
        )


def paired(returns: np.ndarray, controllers_returns: np.ndarray) -> Paired:
    """Compare an agent's [N, M] returns with a controller's [M].

    The interval is Student's. It allows for the draw of the tasks and, with several seeds, for the
    draw of those, with Welch's degrees of freedom.
    """
    gains = returns - controllers_returns
    means = [x for x in (gains.mean(axis=0), gains.mean(axis=1)) if len(x) > 1]
    variances = np.array([x.var(ddof=1) / len(x) for x in means])
    half = 0.0 if means else math.nan
    if variances.any():
        freedom = joint_freedom(variances, np.array([len(x) for x in means]))
        half = reach(freedom) * math.sqrt(variances.sum())
    mean = float(gains.mean())
    return Paired(
        difference=mean,
        low=mean - half,
        high=mean + half,
        share_won=float(np.mean(gains > 0)),
        worst_tenth=_worst_tenth(returns),
        controllers_worst_tenth=_worst_tenth(controllers_returns),
    )


def _worst_tenth(returns: np.ndarray) -> float:
    return float(np.sort(returns)[..., : math.ceil(returns.shape[-1] / 10)].mean())

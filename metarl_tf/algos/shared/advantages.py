"""Advantages from a baseline, and fitting the baseline in return."""

from typing import NamedTuple

import numpy as np

from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.baselines import Baseline
from metarl_tf.baselines.baseline import Path
from metarl_tf.ops.returns import explained_variance, generalized_advantages, trial_advantages

_FITTING_ROUNDS = 2


class Estimates(NamedTuple):
    """Each is [S]. The values are those from before the baseline has seen the batch."""

    advantages: np.ndarray
    returns: np.ndarray
    values: np.ndarray

    def metrics(self, prefix: str) -> dict[str, float]:
        """Return scalars that say how good the baseline is."""
        return {
            f'{prefix}/AverageValue': float(self.values.mean()),
            f'{prefix}/ExplainedVariance': explained_variance(self.values, self.returns),
        }


def estimate(
    baseline: Baseline, path: Path, sequences: Sequences, discount: float, gae_lambda: float
) -> Estimates:
    """Estimate the advantages of the sequences' rewards. `path` has a row for each position."""
    predictions, is_step = baseline.predict(path), sequences.is_step
    values, final_values = predictions[is_step], np.zeros(len(sequences.lengths))
    final_values[sequences.bootstraps] = predictions[~is_step]
    advantages = _advantages(sequences, values, final_values, discount, gae_lambda)
    return Estimates(advantages, advantages + values, values)


def fit(
    baseline: Baseline, path: Path, sequences: Sequences, discount: float, returns: np.ndarray
) -> None:
    """Fit a baseline to `returns`, or, if it fits afresh, to Monte Carlo returns."""
    is_step, lengths, bootstraps = sequences.is_step, sequences.lengths, sequences.bootstraps
    steps = {k: x[is_step] if bootstraps.any() else x for k, x in path.items()}
    steps['lengths'] = lengths
    if not baseline.fits_afresh:
        baseline.fit([steps | {'returns': returns}])
        return
    # A regression that is fed its own values for ever diverges where episodes drift outward. So it
    # starts from the value of the mean reward each time, and takes a few rounds only.
    rewards, finals = sequences.rewards, {name: array[~is_step] for name, array in path.items()}
    tails = bootstraps * (rewards.mean() / (1 - discount) if discount < 1 else 0.0)
    for round_ in range(_FITTING_ROUNDS if bootstraps.any() else 1):
        if round_:
            tails[bootstraps] = baseline.predict(finals)
        sums = _advantages(sequences, 0 * rewards, tails, discount, gae_lambda=1)
        baseline.fit([steps | {'returns': sums}])


def _advantages(
    sequences: Sequences,
    values: np.ndarray,
    final_values: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    rewards, episodes = sequences.rewards, sequences.episode_lengths
    if episodes is not None:
        return trial_advantages(rewards, values, episodes, discount, gae_lambda)
    lengths = sequences.lengths
    return generalized_advantages(rewards, values, final_values, lengths, discount, gae_lambda)

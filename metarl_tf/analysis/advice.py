"""What a learning curve says of its run, and what to try next."""

from collections.abc import Sequence

import numpy as np

from metarl_tf.analysis.curves import curve_of
from metarl_tf.analysis.runs import RunRecord
from metarl_tf.core.files import RETURN, STEPS

_FEWEST_EPOCHS = 10

_LARGE_SHARE = 0.1
"""A run still rises if its last fifth brings this share of all that it has gained."""

_CLEARLY = 2.0
"""A gain counts if it is this many times its standard error."""


def advice_on(name: str, runs: Sequence[RunRecord]) -> str | None:
    """Say if the return in training of some seeds' runs never rose, or was still rising."""
    curves = [curve_of(run.progress, STEPS, RETURN) for run in runs]
    returns = [curve.y for curve in curves if curve and len(curve.y) >= _FEWEST_EPOCHS]
    if not returns:
        return None
    gains, late_gains, variances = np.transpose([*map(_gains, returns)])
    noise = _CLEARLY * np.sqrt(variances.sum()) / len(returns)
    if gains.mean() <= noise:
        return (
            f'The return of {name} did not rise in training. Run metarl-tf check on the env, see '
            'that random actions sometimes earn more than others, and try a larger budget.'
        )
    if late_gains.mean() > max(_LARGE_SHARE * gains.mean(), noise):
        return f'The return of {name} was still rising at the end. Try a larger budget.'
    return None


def _gains(returns: np.ndarray) -> tuple[float, float, float]:
    """Return what a run's last fifth gained on its start and on the fifth before, and a variance.

    That is the variance which the epochs' noise gives to a difference between two fifths.
    """
    first, _, _, before_last, last = np.array_split(returns, 5)
    # Second differences leave out the trend, and have six times the variance of one epoch.
    variance = np.mean(np.diff(returns[len(first) - 1 :], 2) ** 2) / 6
    start = min(first.mean(), returns[:2].mean() + np.sqrt(variance))
    return last.mean() - start, last.mean() - before_last.mean(), 2 * variance / len(last)

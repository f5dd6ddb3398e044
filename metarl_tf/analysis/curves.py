"""Learning curves, and their means over seeds. Nothing is carried past the end of a run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

MOST_POINTS = 200
"""A longer curve is drawn as this many points, each the mean of successive epochs."""

CONFIDENCE = 0.95
INTERVAL = f'{CONFIDENCE:.0%} bootstrap interval'
_RESAMPLES = 2000


class Curve(NamedTuple):
    """Values of y at rising values of x, each [P]."""

    x: np.ndarray
    y: np.ndarray


class Band(NamedTuple):
    """A mean over seeds with its interval, each [P]. With one seed the bounds are NaN."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Estimate(NamedTuple):
    """A mean with its interval, which is over seeds or, if there is only one, over its tasks."""

    mean: float
    low: float
    high: float
    over_tasks: bool = False

    def __str__(self) -> str:
        mean, low, high = (f'{x:.0f}' if abs(x) >= 1000 else f'{x:.4g}' for x in self[:3])
        if np.isnan(self.low):
            return mean
        text = f'{mean} [{low}, {high}]'
        return f'{text} over tasks' if self.over_tasks else text


def estimate(runs: Sequence[np.ndarray]) -> Estimate:
    """Return the mean over runs. Each run has one value, or a row for each of its test tasks."""
    over_tasks = len(runs) == 1 and np.ndim(runs[0]) > 0
    samples = np.array([np.mean(x) for x in (runs[0] if over_tasks else runs)])
    mean, low, high = map(float, mean_and_interval(samples))
    return Estimate(mean, low, high, over_tasks)


def curve_of(progress: pd.DataFrame, x: str, y: str) -> Curve | None:
    """Return the rows that have both columns, or None if there are none."""
    if not all(name in progress and progress[name].dtype.kind in 'biuf' for name in (x, y)):
        return None
    points = np.stack([progress[name].to_numpy(float) for name in (x, y)], axis=1)
    points = points[np.isfinite(points).all(axis=1)]
    points = points[points[:, 0].argsort(kind='stable')]
    if len(points) > MOST_POINTS:
        edges = np.arange(MOST_POINTS + 1) * len(points) // MOST_POINTS
        points = np.add.reduceat(points, edges[:-1]) / np.diff(edges)[:, None]
    return Curve(*points.T) if len(points) else None


def band_of(curves: Sequence[Curve]) -> Band:
    """Return the mean of some curves, over the stretch that all of them cover."""
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    inside = [curve.x[(start <= curve.x) & (curve.x <= end)] for curve in curves]
    x = np.unique([start, end, *max(inside, key=len)]) if start <= end else np.zeros(0)
    return Band(x, *mean_and_interval(np.array([np.interp(x, *curve) for curve in curves])))


def mean_and_interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean of [N, ...] samples, and the bounds of its percentile bootstrap interval."""
    mean = samples.mean(axis=0)
    if len(samples) < 2 or not mean.size:
        return mean, mean * np.nan, mean * np.nan
    interval = scipy.stats.bootstrap(
        (samples,),
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(2**22 // samples.size, 1),
        confidence_level=CONFIDENCE,
        method='percentile',
        rng=0,
    ).confidence_interval
    return mean, interval.low, interval.high

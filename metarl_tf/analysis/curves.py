"""Learning curves, and their means over seeds. Nothing is carried past the end of a run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # It loads `stats` at first use.

from metarl_tf.core.student import CONFIDENCE, joint_freedom, reach

MOST_POINTS = 200
"""A longer curve is drawn as this many points, each the mean of successive epochs."""

INTERVAL = f"{CONFIDENCE:.0%} interval, by Student's t"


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
    """A mean with its interval, which is over seeds or, if there is only one, over its tasks.

    Attributes:
        n: How many of those it is the mean of.
    """

    mean: float
    low: float
    high: float
    over_tasks: bool = False
    n: float = math.inf

    def is_above(self, other: 'Estimate', confidence: float = (1 + CONFIDENCE) / 2) -> bool:
        """Return whether Welch's test finds this mean the higher, with a one-sided confidence."""
        both = self, other
        variances = np.array([((x.high - x.mean) / reach(x.n - 1)) ** 2 for x in both])
        least = 0.0
        if variances.any():
            freedom = joint_freedom(variances, np.array([x.n for x in both]))
            least = scipy.stats.t.ppf(confidence, freedom) * np.sqrt(variances.sum())
        return bool(self.mean - other.mean > least)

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
    return Estimate(mean, low, high, over_tasks, len(samples))


def with_bounds(column: str, values: Sequence[float]) -> dict[str, float]:
    """Return a figure and the two ends of its interval as three columns."""
    return dict(zip((column, f'{column} low', f'{column} high'), values, strict=True))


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


def band_in_time(curves: Sequence[Curve], clocks: Sequence[Curve]) -> Band:
    """Return the mean of curves against env steps, at the mean time that those steps took.

    Runs of equal steps end at different times, so a mean at equal times would stop early, or be
    nowhere. `clocks` has each run's seconds against its steps.
    """
    band = band_of(curves)
    return band._replace(x=np.mean([np.interp(band.x, *clock) for clock in clocks], axis=0))


def mean_and_interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean of [N, ...] samples, and the bounds of its interval by Student's t."""
    mean, n = samples.mean(axis=0), len(samples)
    if n < 2:
        return mean, mean * np.nan, mean * np.nan
    half = reach(n - 1) * samples.std(axis=0, ddof=1) / math.sqrt(n)
    return mean, mean - half, mean + half


def chance_of_beating(own: np.ndarray, others: np.ndarray) -> float:
    """Return the share of pairs of runs in which the first is the higher. A tie counts half."""
    return float(np.mean(1 + np.sign(own[:, None] - others)) / 2)

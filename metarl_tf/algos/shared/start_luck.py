"""A control variate for the luck of where a trial's next episode starts.

An episode's last steps are credited with the value of the next one's start, which is drawn at
random. Where some starts are much better than others, that luck drowns what the actions earned.
No action affects it, so taking it out of the advantages lowers their noise and adds no bias.

Axes: N starts, O the entries of the env's own observation.
"""

from typing import Any

import numpy as np

from metarl_tf.core.moments import Moments

_KEPT = 256
"""The luck is fitted to this many of the latest starts."""

_FEWEST = 32
_FARTHEST = 5
_PENALTIES = np.logspace(-3, 3, 13)


class StartLuck:
    """Predicts how much better than usual a start is, from its observation and the squares of that.

    It reads only the entries that vary between trials' first starts. Any other that varies at a
    later start was carried over from an earlier episode, and so was earned.

    Attributes:
        first_starts: The moments of the observations with which trials began.
        starts: [N, O], those with which later episodes have lately begun.
        surprises: [N], the advantage of the step before each.
    """

    saved = ('first_starts', 'starts', 'surprises')

    def __init__(self) -> None:
        self.first_starts: dict[str, Any] = Moments().to_dict()
        self.starts: np.ndarray | None = None
        self.surprises = np.zeros(0)

    def predict(self, starts: np.ndarray) -> np.ndarray:
        """Return the [N] luck of some later starts. Its mean over all starts is zero."""
        if self.starts is None or len(self.starts) < _FEWEST:
            return np.zeros(len(starts))
        known, new = self._features(self.starts), self._features(starts)
        mean = known.mean(axis=0)
        return (new - mean) @ ridge(known - mean, self.surprises - self.surprises.mean())

    def note(self, first_starts: np.ndarray, starts: np.ndarray, surprises: np.ndarray) -> None:
        """Take in a batch's starts, after `predict` has been asked about them."""
        if len(first_starts):
            moments = Moments(**self.first_starts)
            moments.update(first_starts)
            self.first_starts = moments.to_dict()
        self.starts = (starts if self.starts is None else np.vstack([self.starts, starts]))[-_KEPT:]
        self.surprises = np.append(self.surprises, surprises)[-_KEPT:]

    def _features(self, starts: np.ndarray) -> np.ndarray:
        moments = Moments(**self.first_starts)
        scaled = ((starts - moments.mean) * moments.inverse_std)[:, moments.inverse_std > 0]
        scaled = scaled.clip(-_FARTHEST, _FARTHEST)
        return np.hstack([scaled, scaled**2])


def ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the coefficients of a ridge regression on centred features.

    Generalised cross-validation chooses the penalty, so they are near zero if nothing predicts.
    """
    n = len(targets)
    left, sizes, right = np.linalg.svd(features, full_matrices=False)
    along = left.T @ targets
    penalties = n * _PENALTIES[:, None]
    kept = sizes**2 / (sizes**2 + penalties)
    errors = ((targets - (kept * along) @ left.T) ** 2).sum(axis=1)
    best = np.argmin(errors / (n - 1 - kept.sum(axis=1)) ** 2)
    return right.T @ (sizes / (sizes**2 + penalties[best]) * along)

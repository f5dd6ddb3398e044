"""Running means and variances."""

from typing import Any

import numpy as np


class Moments:
    """The mean and variance of all the values seen so far. Before any, they are 0 and 1."""

    def __init__(self, count: int = 0, mean: Any = 0.0, variance: Any = 1.0) -> None:
        self._set(count, np.asarray(mean, np.float64), np.asarray(variance, np.float64))

    def update(self, values: np.ndarray) -> None:
        """Merge in [N, ...] values, by the pairwise formula of Chan, Golub and LeVeque."""
        values = np.asarray(values, np.float64)
        total = self.count + len(values)
        new, shift = len(values) / total, values.mean(axis=0) - self.mean
        variance = (1 - new) * (self.variance + new * shift**2) + new * values.var(axis=0)
        self._set(total, self.mean + new * shift, variance)

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {'count': self.count, 'mean': self.mean, 'variance': self.variance}

    def _set(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        self.count, self.mean, self.variance = count, mean, variance
        self.inverse_std = 1 / np.sqrt(variance + 1e-8)


class Statistics:
    """What `normalize` has learned while a policy trained: moments, by what they describe.

    The policy owns them, since its weights mean nothing without them.
    """

    saved = ('moments',)

    def __init__(self) -> None:
        self._by_name: dict[str, Moments] = {}

    def __getitem__(self, name: str) -> Moments:
        return self._by_name.setdefault(name, Moments())

    @property
    def moments(self) -> dict[str, dict[str, Any]]:
        """The statistics as plain values."""
        return {name: m.to_dict() for name, m in sorted(self._by_name.items()) if m.count}

    @moments.setter
    def moments(self, values: dict[str, dict[str, Any]]) -> None:
        self._by_name = {name: Moments(**arguments) for name, arguments in values.items()}

"""Running means and variances."""

from typing import Any, Self

import numpy as np

_ROUNDING_OF_SUMS, _ROUNDING_OF_ZERO = 1e-10, 1e-14
"""A deviation under this share of its mean, or under this size, is left by float64's rounding."""


class Moments:
    """The weighted mean and variance of the values seen so far. Before any, they are 0 and 1.

    Args:
        count: The sum of the values' weights.
        mean: The mean of each entry.
        variance: The variance of each entry.
        floor: Is added to the variance in `inverse_std`.

    Attributes:
        inverse_std: The factor that standardises each entry. It is 0 for an entry that has never
            changed, since its scale is unknown and a policy has learned nothing from it.
    """

    def __init__(
        self, count: float = 0, mean: Any = 0.0, variance: Any = 1.0, floor: float = 0.0
    ) -> None:
        self.floor = floor
        self._set(count, np.asarray(mean, np.float64), np.asarray(variance, np.float64))

    def update(self, values: np.ndarray, weight: float = 1) -> None:
        """Merge in [N, ...] values, each of this weight (Chan, Golub and LeVeque's formula)."""
        values = np.asarray(values)
        resolution = np.finfo(values.dtype).eps if values.dtype.kind == 'f' else 0
        values = values.astype(np.float64, copy=False)
        total = self.count + weight * len(values)
        share = weight * len(values) / total
        shift = values.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        mean = self.mean + share * shift
        # A constant that the env computes anew at each step may differ in its last bit.
        self._set(total, mean, np.where(variance > (resolution * mean) ** 2, variance, 0))

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {name: getattr(self, name) for name in ('count', 'mean', 'variance', 'floor')}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_dict`. A file that names no `floor` holds a policy trained under 1e-8."""
        return cls(**{'floor': 1e-8} | stored)

    def _set(self, count: float, mean: np.ndarray, variance: np.ndarray) -> None:
        self.count = count
        self.mean = mean
        self.variance = variance
        rounding = np.maximum(_ROUNDING_OF_SUMS * np.abs(mean), _ROUNDING_OF_ZERO)
        self.inverse_std = np.where(variance > rounding**2, variance + self.floor, np.inf) ** -0.5


class Statistics:
    """What `normalize` has learned while a policy trained: moments, by what they describe.

    The policy owns them, since its weights mean nothing without them.
    """

    saved = ('moments',)

    def __init__(self) -> None:
        self._by_name: dict[str, Moments] = {}

    def __getitem__(self, name: str) -> Moments:
        if name not in self._by_name:
            self._by_name[name] = Moments()
        return self._by_name[name]

    def __setitem__(self, name: str, moments: Moments) -> None:
        self._by_name[name] = moments

    @property
    def moments(self) -> dict[str, dict[str, Any]]:
        """The statistics as plain values, less any that still have their initial values."""
        kept = {name: m for name, m in self._by_name.items() if m.count or not m.variance}
        return {name: kept[name].to_dict() for name in sorted(kept)}

    @moments.setter
    def moments(self, values: dict[str, dict[str, Any]]) -> None:
        self._by_name = {name: Moments.from_dict(stored) for name, stored in values.items()}

"""A least-squares baseline (Duan et al. 2016, "Benchmarking Deep Reinforcement Learning")."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf import checks
from metarl_tf.baselines.baseline import Baseline, Path, clock_of


class LinearFeatureBaseline(Baseline):
    """Ridge regression on the observation, its square and, in RL2, three powers of the clock.

    Observations are standardised by the batch that was last fitted, so their scale is no matter.

    Args:
        env_spec: An `EnvSpec` or an env.
        reg_coeff: The ridge penalty, relative to the mean squared error.
    """

    saved = ('mean', 'std', 'coefficients', 'intercept')

    def __init__(self, env_spec: Any, reg_coeff: float = 1e-5) -> None:
        super().__init__(env_spec)
        self.reg_coeff = checks.positive('reg_coeff', reg_coeff)
        size = self.env_spec.observation_space.flat_dim
        self.mean, self.std = np.zeros(size), np.ones(size)
        self.coefficients: np.ndarray | None = None
        self.intercept = 0.0

    def predict(self, path: Path) -> np.ndarray:
        """Return [S] values: zeros before the first fit."""
        if self.coefficients is None:
            return np.zeros(len(path['observations']))
        return self._features(path) @ self.coefficients + self.intercept

    def fit(self, paths: Sequence[Path]) -> None:
        """Solve for the best fit to these paths alone."""
        observations = np.concatenate([self.flat_observations(path) for path in paths], dtype=float)
        self.mean, std = observations.mean(axis=0), observations.std(axis=0)
        self.std = np.where(std > 1e-8, std, 1.0)
        features = np.concatenate([self._features(path) for path in paths])
        returns = np.concatenate([path['returns'] for path in paths], dtype=float)
        center = features.mean(axis=0)
        features -= center
        gram = features.T @ features + self.reg_coeff * len(returns) * np.eye(len(center))
        self.coefficients = np.linalg.solve(gram, features.T @ (returns - returns.mean()))
        self.intercept = float(returns.mean() - center @ self.coefficients)

    def _features(self, path: Path) -> np.ndarray:
        scaled = np.clip((self.flat_observations(path) - self.mean) / self.std, -10, 10)
        clock = clock_of(path, len(scaled))
        return np.concatenate([scaled, scaled**2, clock, clock**2, clock**2 * clock], axis=1)

"""A least-squares baseline (Duan et al. 2016, "Benchmarking Deep Reinforcement Learning")."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from metarl_tf.baselines.baseline import Baseline, Path, clock_of
from metarl_tf.core import checks
from metarl_tf.ops.returns import ROUNDING

_TASK_PENALTY = 1e-2
"""The least ridge penalty of one task's regression, which may have only an episode to go on."""


class LinearFeatureBaseline(Baseline):
    """Ridge regression on the observation, its square and, in RL2, three powers of the clock.

    Observations are standardised by the batch that was last fitted, so their scale is no matter.

    Args:
        env_spec: An `EnvSpec` or an env.
        reg_coeff: The ridge penalty, relative to the mean squared error.
    """

    saved: ClassVar[tuple[str, ...]] = ('mean', 'std', 'coefficients', 'intercept')
    fits_afresh = True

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
            return np.zeros(len(self._inputs(path)))
        return self._features(path) @ self.coefficients + self.intercept

    def fit(self, paths: Sequence[Path]) -> None:
        """Solve for the best fit to these paths alone."""
        inputs = _by_column(np.concatenate([self._inputs(path) for path in paths]))
        self.mean, std = inputs.mean(axis=0), inputs.std(axis=0)
        self.std = np.where(std > ROUNDING * np.abs(self.mean), std, 1.0)
        features = np.concatenate([self._features(path) for path in paths])
        returns = np.concatenate([path['returns'] for path in paths], dtype=float)
        self.coefficients, self.intercept = _ridge(features, returns, self.reg_coeff)

    def _inputs(self, path: Path) -> np.ndarray:
        return self.flat_observations(path)

    def _features(self, path: Path) -> np.ndarray:
        scaled = np.clip((_by_column(self._inputs(path)) - self.mean) / self.std, -10, 10)
        clock = _by_column(clock_of(path, len(scaled)))
        return np.concatenate([scaled, scaled**2, clock, clock**2, clock**2 * clock], axis=1)


class LinearMultiFeatureBaseline(LinearFeatureBaseline):
    """The same regression on several of a path's entries, side by side.

    With one-hot 'tasks' among them, a second regression for each task corrects the first. A sum
    of a task's term and an observation's could not say that a place is good for one task only.

    Args:
        env_spec: An `EnvSpec` or an env.
        features: Their names. `TEPPO` has 'observations', 'tasks' and 'latents'. By default, the
            first alone.
        reg_coeff: The ridge penalty, relative to the mean squared error.
    """

    saved = (*LinearFeatureBaseline.saved, 'corrections')

    def __init__(
        self, env_spec: Any, features: Sequence[str] | None = None, reg_coeff: float = 1e-5
    ) -> None:
        super().__init__(env_spec, reg_coeff)
        if not isinstance(features, list | tuple | None):
            raise TypeError(f"features must be a list, such as ['observations']; got {features!r}.")
        self.inputs = tuple(features or ['observations'])
        self.corrections: np.ndarray | None = None

    def predict(self, path: Path) -> np.ndarray:
        """Return [S] values: zeros before the first fit."""
        values = super().predict(path)
        if self.corrections is None:
            return values
        chosen = self.corrections[np.argmax(path['tasks'], axis=1)]
        return values + np.einsum('sf,sf->s', self._features(path), chosen[:, :-1]) + chosen[:, -1]

    def fit(self, paths: Sequence[Path]) -> None:
        """Solve for the best fit to these paths alone."""
        super().fit(paths)
        self.corrections = None
        if 'tasks' not in self.inputs or not all(_is_one_hot(path['tasks']) for path in paths):
            return
        features = np.concatenate([self._features(path) for path in paths])
        returns, codes = (np.concatenate([p[name] for p in paths]) for name in ('returns', 'tasks'))
        errors, tasks = (
            returns - features @ self.coefficients - self.intercept,
            codes.argmax(axis=1),
        )
        self.corrections = np.zeros((codes.shape[1], features.shape[1] + 1))
        for task in np.unique(tasks):
            steps = tasks == task
            fitted = _ridge(features[steps], errors[steps], max(self.reg_coeff, _TASK_PENALTY))
            self.corrections[task] = np.append(*fitted)

    def _inputs(self, path: Path) -> np.ndarray:
        parts = [
            self.flat_observations(path) if name == 'observations' else np.asarray(path[name])
            for name in self.inputs
        ]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def _is_one_hot(codes: np.ndarray) -> bool:
    return bool(np.isin(codes, (0, 1)).all() and (np.sum(codes, axis=1) == 1).all())


def _by_column(table: np.ndarray) -> np.ndarray:
    """NumPy is several times as fast along a long column as along many short rows."""
    return np.asfortranarray(table, float)


def _ridge(features: np.ndarray, targets: np.ndarray, penalty: float) -> tuple[np.ndarray, float]:
    """Return the coefficients and the intercept."""
    center = features.mean(axis=0)
    features = features - center
    gram = features.T @ features + penalty * len(targets) * np.eye(len(center))
    coefficients = np.linalg.solve(gram, features.T @ (targets - targets.mean()))
    return coefficients, float(targets.mean() - center @ coefficients)

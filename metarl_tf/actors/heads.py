"""The twins of the built-in heads. Each maps features and noise to actions."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It loads `special` at first use.

from metarl_tf.actors.layers import NumpyMLP
from metarl_tf.core import spaces
from metarl_tf.core.trees import Tree

Parameters = dict[str, Any]


@dataclass(frozen=True)
class NumpyGaussianHead:
    """The twin of `GaussianHead`."""

    hidden: NumpyMLP
    mean_layer: NumpyMLP
    std_layer: NumpyMLP | None
    log_std: np.ndarray
    log_bounds: tuple[float, float]
    center: np.ndarray
    scale: np.ndarray
    shape: tuple[int, ...]

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """Return actions in the space's shape, not clipped, and their parameters."""
        hidden = self.hidden(features)
        mean = self.mean_layer(hidden) * self.scale + self.center
        if self.std_layer is None:
            log_std, std = self._constant_deviation
            log_std = log_std.repeat(len(mean) // len(log_std), axis=0)  # It may differ by row.
        else:
            log_std, std = self._deviation(self.std_layer(hidden))
        actions = mean + std * noise
        return actions.reshape(-1, *self.shape), {'mean': mean, 'log_std': log_std}

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return [steps, A] of standard normal noise."""
        return rng.standard_normal((steps, len(self.center)), np.float32)

    def _deviation(self, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_std = np.clip(self.log_std + shift, *self.log_bounds) + np.log(self.scale)
        return log_std, np.exp(log_std)

    @functools.cached_property
    def _constant_deviation(self) -> tuple[np.ndarray, np.ndarray]:
        return self._deviation(np.zeros((1, 1), np.float32))


@dataclass(frozen=True)
class NumpyCategoricalHead:
    """The twin of `CategoricalHead`."""

    hidden: NumpyMLP
    logit_layer: NumpyMLP
    start: int

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """Return actions and their parameters."""
        logits = self.logit_layer(self.hidden(features))
        return (logits + noise).argmax(axis=1) + self.start, {'logits': logits}

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return [steps, A] of Gumbel noise."""
        return rng.gumbel(size=(steps, self.logit_layer.biases[0].shape[-1])).astype(np.float32)


@dataclass(frozen=True)
class NumpyChoicesHead:
    """The twin of `ChoicesHead`."""

    hidden: NumpyMLP
    logit_layer: NumpyMLP
    shifts: np.ndarray
    start: np.ndarray

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """Return actions in the space's shape and dtype, and their parameters."""
        shape = (-1, *self.shifts.shape)
        logits = self.logit_layer(self.hidden(features)).reshape(shape) + self.shifts
        chosen = (logits + noise.reshape(shape)).argmax(axis=2).reshape(-1, *self.start.shape)
        return (chosen + self.start).astype(self.start.dtype), {'logits': logits}

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return [steps, K M] of Gumbel noise."""
        return rng.gumbel(size=(steps, self.shifts.size)).astype(np.float32)


@dataclass(frozen=True)
class NumpyJointHead:
    """The twin of `JointHead`. Each part's noise stops at its entry of `ends`."""

    hidden: NumpyMLP
    parts: list[Any]
    space: spaces.Space
    ends: np.ndarray
    is_normal: np.ndarray

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[Tree, Parameters]:
        """Return a dict or a tuple of actions, not clipped, and each part's parameters."""
        hidden, noises = self.hidden(features), np.split(noise, self.ends[:-1], -1)
        results = (part(hidden, x) for part, x in zip(self.parts, noises, strict=True))
        actions, parameters = zip(*results, strict=True)
        by_path = dict(zip(spaces.leaves(self.space), parameters, strict=True))
        return spaces.from_leaves(self.space, iter(actions)), by_path

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return noise that is standard normal for the Boxes, and Gumbel for the rest."""
        normal = rng.standard_normal((steps, len(self.is_normal)))
        gumbel = -np.log(-scipy.special.log_ndtr(normal))
        return np.where(self.is_normal, normal, gumbel).astype(np.float32)


@dataclass(frozen=True)
class NumpyDeterministicHead:
    """The twin of `DeterministicHead`."""

    layer: NumpyMLP
    center: np.ndarray
    scale: np.ndarray
    shape: tuple[int, ...]

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """Return actions in the space's shape, and the same flat."""
        mean = self.layer(features) * self.scale + self.center
        return mean.reshape(-1, *self.shape), {'mean': mean}

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return [steps, 0]."""
        return np.zeros((steps, 0), np.float32)


@dataclass(frozen=True)
class NumpySquashedHead:
    """The twin of `SquashedHead`."""

    gaussian: NumpyGaussianHead
    center: np.ndarray
    scale: np.ndarray

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """Return actions in the space's shape, and their parameters."""
        unbounded, parameters = self.gaussian(features, noise)
        return np.tanh(unbounded) * self.scale + self.center, parameters

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return [steps, A] of standard normal noise."""
        return self.gaussian.draw_noise(rng, steps)


@dataclass(frozen=True)
class NumpyUniformHead:
    """The twin of `UniformHead`."""

    finite: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    shape: tuple[int, ...]

    def __call__(self, features: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """Return actions in the space's shape, and their mean."""
        unit = np.where(self.finite, scipy.special.erf(noise / math.sqrt(2)), noise)
        mean = np.tile(self.center, (len(features), 1))
        return (mean + unit * self.scale).reshape(-1, *self.shape), {'mean': mean}

    def draw_noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Return [steps, A] of standard normal noise."""
        return rng.standard_normal((steps, len(self.center)), np.float32)

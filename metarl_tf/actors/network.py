"""The actor of a body and a head, and one that adds noise to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.actors.layers import BodyStep
from metarl_tf.core import seeding, spaces
from metarl_tf.core.contracts import Actor


@dataclass(frozen=True)
class NetworkActor:
    """Implements `metarl_tf.protocols.Actor` with the twins of a policy's layers."""

    body: BodyStep
    head: Any
    state_size: int
    noise_size: int

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, zeros."""
        return seeding.noise_stream(seed, self.noise_size, self.head.draw_noise)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return actions, not clipped, with the next state and the distribution's parameters."""
        features, state = self.body(observations, state)
        actions, parameters = self.head(features, noise)
        return actions, state, parameters


@dataclass(frozen=True)
class NoisyActor:
    """Implements `metarl_tf.protocols.Actor` for `AddGaussianNoise`."""

    inner: Actor
    space: spaces.Box
    deviation: np.ndarray

    @property
    def state_size(self) -> int:
        """H."""
        return self.inner.state_size

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, zeros."""
        return seeding.noise_stream(seed, self.deviation.size)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Add the noise to what the inner actor does with none, and clip."""
        none = next(self.inner.noise(None))[None]
        actions, state, info = self.inner.step(observations, state, none)
        noisy = actions + self.deviation * noise.reshape(actions.shape)
        return spaces.clip(self.space, noisy), state, info

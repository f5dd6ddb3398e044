"""The actor of a policy that is a body and a head."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.networks.body import BodyStep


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

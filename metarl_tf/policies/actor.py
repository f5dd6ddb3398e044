"""The actor of a policy that is a body and a head."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.networks.body import BodyStep

_NOISE_BLOCK = 32


@dataclass(frozen=True)
class NetworkActor:
    """Implements `metarl_tf.protocols.Actor` with the twins of a policy's layers."""

    body: BodyStep
    head: Any
    state_size: int
    noise_size: int

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, zeros."""
        if seed is None:
            return itertools.repeat(np.zeros(self.noise_size, np.float32))
        rng = np.random.default_rng(seed)
        blocks = (self.head.draw_noise(rng, _NOISE_BLOCK) for _ in itertools.count())
        return itertools.chain.from_iterable(blocks)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return actions, not clipped, with the next state and the distribution's parameters."""
        features, state = self.body(observations, state)
        actions, parameters = self.head(features, noise)
        return actions, state, parameters

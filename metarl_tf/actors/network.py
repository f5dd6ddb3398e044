"""The actor of a body and a head, and one that adds noise to another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.actors import heads
from metarl_tf.actors.arrays import namespace_of
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.core import spaces
from metarl_tf.core.contracts import Actor
from metarl_tf.core.infos import Infos


@dataclass(frozen=True)
class NetworkActor(Actor):
    """Acts with frozen copies of a policy's body and head.

    Attributes:
        records_state: Whether a batch keeps the state at each step. A whole cache is too large.
        memory_start: Where the memory starts in the state. With `use_changes`, the state begins
            with the last step's inputs.
        estimator: If given, each step's info has what it makes of the memory, as `task_estimate`.
    """

    body: Any
    head: Any
    state_size: int
    noise_size: int
    records_state: bool = True
    memory_start: int = 0
    estimator: TaskEstimator | None = None
    takes_masks = True

    def recorded(self, state: np.ndarray) -> Infos:
        """Return the state, or nothing."""
        return {'state': state} if self.records_state else {}

    def latent(self, state: np.ndarray) -> np.ndarray:
        """Return the memory."""
        return state[:, self.memory_start :]

    def draw_noise(self, source: Any, steps: int) -> np.ndarray:
        """Return the next [steps, noise_size] of the kind of noise that the head takes."""
        return heads.draw_noise(self.head, source, steps)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return actions, not clipped, with the next state and the distribution's parameters."""
        xp = namespace_of(observations)
        features, memory, state = self.body.forward(observations, state, xp)
        parameters = info = self.head.forward(features, xp)
        if self.estimator is not None:
            info = parameters | {'task_estimate': self.estimator(memory, xp)}
        return heads.actions_of(self.head, parameters, noise), state, info


@dataclass(frozen=True)
class NoisyActor(Actor):
    """The actor of `AddGaussianNoise`."""

    inner: Actor
    space: spaces.Box
    deviation: np.ndarray
    state_size: int
    noise_size: int

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Add the noise to the inner actor's noise-free actions, and clip."""
        no_noise = np.zeros((len(noise), self.inner.noise_size), np.float32)
        actions, state, info = self.inner.step(observations, state, no_noise)
        noisy = actions + self.deviation * noise.reshape(actions.shape)
        return spaces.clip(self.space, noisy), state, info

"""The actors that hold a skill or a task's latent for an episode."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.core import checks, seeding
from metarl_tf.core.contracts import Actor


@dataclass(frozen=True)
class SkillActor:
    """Implements `metarl_tf.protocols.Actor` for a `SkillPolicy`."""

    inner: Actor
    state_size: int
    noise_size: int

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, zeros."""
        return seeding.noise_stream(seed, self.noise_size)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Draw a skill where there is none, and act on it."""
        size = self.state_size
        skills = np.where(state.any(axis=1), state.argmax(axis=1), noise[:, -size:].argmax(axis=1))
        state = (np.arange(size) == skills[:, None]).astype(np.float32)
        inputs = np.concatenate([observations, state], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise[:, :-size])
        return actions, state, info | {'skill': skills}


@dataclass(frozen=True)
class EmbeddingActor:
    """Implements `metarl_tf.protocols.TaskActor` for a `GaussianMLPTaskEmbeddingPolicy`."""

    inner: Actor
    task_states: np.ndarray
    noise_size: int

    @property
    def state_size(self) -> int:
        """H."""
        return self.task_states.shape[1]

    def state_for(self, task: int) -> np.ndarray:
        """Return the state that an episode of a task starts from."""
        return self.task_states[checks.count('The task', task, 0, len(self.task_states) - 1)]

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, zeros."""
        return seeding.noise_stream(seed, self.noise_size)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Draw a latent at an episode's first step, and act on it."""
        size = self.state_size // 2
        state = with_drawn_latent(state, noise[:, -size:], np)
        inputs = np.concatenate([observations, state[:, :size]], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise[:, :-size])
        return actions, state, info | {'latent': state[:, :size]}


def with_drawn_latent(state: Any, noise: Any, xp: Any) -> Any:
    """Return [B, H] states with their latents drawn, and so with no deviation left."""
    size = state.shape[1] // 2
    deviations = state[:, size:]
    return xp.concatenate([state[:, :size] + deviations * noise, 0 * deviations], 1)

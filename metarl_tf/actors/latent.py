"""The actors that hold a skill or a task's latent for an episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.contracts import Actor


@dataclass(frozen=True)
class SkillActor(Actor):
    """The actor of a `SkillPolicy`."""

    inner: Actor
    state_size: int
    noise_size: int

    @property
    def num_tasks(self) -> int:
        """The number of skills."""
        return self.state_size

    def state_of(self, task: int) -> np.ndarray:
        """Return the skill, one-hot."""
        skill = checks.count('The skill', task, 0, self.num_tasks - 1)
        return (np.arange(self.num_tasks) == skill).astype(np.float32)[None]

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
class EmbeddingActor(Actor):
    """The actor of a `GaussianMLPTaskEmbeddingPolicy`."""

    inner: Actor
    task_states: np.ndarray
    state_size: int
    noise_size: int
    needs_task = True

    @property
    def num_tasks(self) -> int:
        """The number of tasks that it embeds."""
        return len(self.task_states)

    def state_of(self, task: int) -> np.ndarray:
        """Return the mean and deviation of the task's latent."""
        return self.task_states[[checks.count('The task', task, 0, self.num_tasks - 1)]]

    def state_at(self, latent: Any) -> np.ndarray:
        """Return the latent, with no deviation."""
        latent, size = np.asarray(latent, np.float32), self.state_size // 2
        if latent.shape != (size,) or not np.isfinite(latent).all():
            raise ValueError(f'A latent must be {size} finite numbers; got {latent!r}.')
        return np.concatenate([latent, 0 * latent])[None]

    def initial_state(self, n: int, tasks: np.ndarray | None = None) -> np.ndarray:
        """Return the mean and deviation of each task's latent; zeros if the tasks are not told."""
        return super().initial_state(n) if tasks is None else self.task_states[tasks]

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

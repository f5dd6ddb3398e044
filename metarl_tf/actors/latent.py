"""The actors that act on a latent: a skill, a task's embedding, or VariBAD's belief."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.actors.arrays import NUMPY, Frozen
from metarl_tf.core import checks
from metarl_tf.core.contracts import Actor
from metarl_tf.core.infos import Infos

LOG_STD_BOUNDS = -7.0, 2.0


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
        latent = np.asarray(latent, np.float32)
        size = self.state_size // 2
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
        latents = state[:, :size] + state[:, size:] * noise[:, -size:]
        inputs = np.concatenate([observations, latents], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise[:, :-size])
        # With no deviation left, later steps keep the same latent.
        state = np.concatenate([latents, 0 * state[:, size:]], 1)
        return actions, state, info | {'latent': latents}


def mean_and_log_std(outputs: Any, xp: Any) -> tuple[Any, Any]:
    """Return the belief that [..., 2Z] outputs stand for. Zeros are the prior."""
    size = outputs.shape[-1] // 2
    return outputs[..., :size], xp.clip(outputs[..., size:], *LOG_STD_BOUNDS)


@dataclass(frozen=True)
class VariBADActor(Actor):
    """The actor of a `VariBADPolicy`. Its state is [the belief's 2Z outputs, the encoder's]."""

    inner: Actor
    encoder: Any
    belief_layer: Frozen
    n_observed: int
    latent_dim: int
    state_size: int
    noise_size: int
    takes_masks = True

    def draw_noise(self, source: Any, steps: int) -> np.ndarray:
        """Return the next [steps, noise_size] of the kind of noise that the head takes."""
        return self.inner.draw_noise(source, steps)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Infos]:
        """Take the last step's outcome into the belief, and act on that."""
        features, _, memory = self.encoder(observations, state[:, 2 * self.latent_dim :])
        outputs = self.belief_layer(features)
        mean, log_std = mean_and_log_std(outputs, NUMPY)
        inputs = np.concatenate([observations[:, : self.n_observed], mean, np.exp(log_std)], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise)
        belief = {'latent': mean, 'latent_log_std': log_std}
        return actions, np.concatenate([outputs, memory], 1), info | belief

    def recorded(self, state: np.ndarray) -> Infos:
        """Return nothing: a batch has each step's belief, and needs no more."""
        return {}

    def latent(self, state: np.ndarray) -> np.ndarray:
        """Return the means of the beliefs that the last actions were taken on."""
        return state[:, : self.latent_dim]

"""PEARL's actor, and the layout of the transitions that it learns from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.actors.layers import NumpyEncoder
from metarl_tf.core import seeding, spaces
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.core.specs import EnvSpec
from metarl_tf.ops import beliefs


class ContextLayout:
    """[observation, action, reward], and optionally [next observation] and [reward's change].

    Its methods take an array library, `xp`: `keras.ops` or NumPy.
    """

    def __init__(self, spec: EnvSpec, use_next_obs: bool, use_reward_change: bool) -> None:
        self.center, self.scale = spaces.center_and_scale(spec.action_space)
        self._used = (True, True, True, use_next_obs, use_reward_change)
        self._observed = spec.observation_space.flat_dim
        self.width = self._observed * (1 + use_next_obs) + len(self.center) + 1 + use_reward_change

    def join(self, steps: Transitions, xp: Any) -> Any:
        """Return steps as [..., width]."""
        before, actions, rewards, after, changes = steps
        parts = [before, actions, rewards[..., None], after, changes[..., None]]
        return xp.concatenate([x for x, used in zip(parts, self._used, strict=True) if used], -1)

    def inputs(self, context: Any, xp: Any) -> Any:
        """Return the encoder's inputs: actions in [-1, 1], and next observations as changes."""
        observed, acted = self._observed, self._observed + len(self.center)
        before, actions = context[..., :observed], context[..., observed:acted]
        parts = [before, (actions - self.center) / self.scale, context[..., acted : acted + 1]]
        rest = context[..., acted + 1 :]
        if self._used[3]:
            parts, rest = [*parts, rest[..., :observed] - before], rest[..., observed:]
        return xp.concatenate([*parts, rest] if self._used[4] else parts, -1)


@dataclass(frozen=True)
class BeliefActor:
    """Implements `metarl_tf.protocols.ObservingActor` for a `ContextConditionedPolicy`."""

    inner: Actor
    encoder: NumpyEncoder
    layout: ContextLayout
    latent_dim: int
    probabilistic: bool

    @property
    def state_size(self) -> int:
        """H."""
        return 3 * self.latent_dim + 1

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, zeros."""
        return seeding.noise_stream(seed, len(self.layout.center) + self.latent_dim)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Draw a latent at an episode's first step, and act on it."""
        size = self.latent_dim
        if not state[:, size].all():
            state = with_latent(state, noise[:, -size:], self.probabilistic, np)
        inputs = np.concatenate([observations, state[:, :size]], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise[:, :-size])
        return actions, state, info | {'latent': state[:, :size]}

    def observe(self, state: np.ndarray, steps: Transitions) -> np.ndarray:
        """Add the evidence of some steps to one state."""
        return self.absorb(state, self.layout.join(steps, np))

    def absorb(self, state: np.ndarray, transitions: np.ndarray) -> np.ndarray:
        """Add the evidence of [T, C] to one state."""
        encodings = self.encoder(self.layout.inputs(transitions, np))
        latent, drawn, summed = split_state(state[None])
        # Summed in order, so that it makes no difference how many come at a time.
        terms = np.concatenate([summed, beliefs.evidence(encodings, self.probabilistic, np)])
        return np.concatenate([latent[0], drawn[0], terms.cumsum(axis=0)[-1]])

    def end_episode(self, state: np.ndarray) -> np.ndarray:
        """Have the next step draw a new latent."""
        return np.where(np.arange(len(state)) == self.latent_dim, np.float32(0), state)


def split_state(state: Any) -> tuple[Any, Any, Any]:
    """Return the latents, whether they are drawn, and the summed evidence of [B, H] states."""
    size = state.shape[1] // 3
    return state[:, :size], state[:, size : size + 1], state[:, size + 1 :]


def with_latent(state: Any, noise: Any, probabilistic: bool, xp: Any) -> Any:
    """Return [B, H] states, with a latent drawn from the belief in those that had none."""
    latents, drawn, summed = split_state(state)
    means, variances = beliefs.posterior(summed, probabilistic, xp)
    latents = xp.where(drawn > 0, latents, means + xp.sqrt(variances) * noise)
    return xp.concatenate([latents, xp.ones_like(drawn), summed], 1)

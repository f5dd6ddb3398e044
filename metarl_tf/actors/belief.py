"""PEARL's actor, and the format of the transitions that it learns from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.actors.arrays import Frozen
from metarl_tf.core import spaces
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.core.pictures import Picture
from metarl_tf.core.specs import EnvSpec
from metarl_tf.ops import beliefs


@dataclass
class ContextFormat:
    """[observation, action], and optionally [reward], [next observation] and [reward's change].

    Its methods take an array library, `xp`: `keras.ops` or NumPy.
    """

    spec: EnvSpec
    use_next_obs: bool
    use_reward_change: bool
    use_zero_rewards: bool = True
    use_reward: bool = True

    def __post_init__(self) -> None:
        spec, use_next_obs, use_reward_change = self.spec, self.use_next_obs, self.use_reward_change
        if not self.use_reward and (use_reward_change or not self.use_zero_rewards):
            raise ValueError('use_reward_change and use_zero_rewards=False need use_reward.')
        self.center, self.scale = spaces.center_and_scale(spec.action_space)
        self._used = (True, True, self.use_reward, use_next_obs, use_reward_change)
        self._observed = spec.observation_space.flat_dim
        self._next = self._observed + len(self.center) + self.use_reward
        self.width = self._next + self._observed * use_next_obs + use_reward_change

    def pictures(self, found: list[Picture]) -> list[Picture]:
        """Return where these pictures of the observation lie, and then those of the next one."""
        shifts = [0] + [self._next] * self.use_next_obs
        return [Picture(start + shift, shape) for shift in shifts for start, shape in found]

    def join(self, steps: Transitions, xp: Any) -> Any:
        """Return steps as [..., width]."""
        before, actions, rewards, after, changes = steps
        parts = [before, actions, rewards[..., None], after, changes[..., None]]
        return xp.concatenate([x for x, used in zip(parts, self._used, strict=True) if used], -1)

    def inputs(self, context: Any, xp: Any) -> Any:
        """Return the encoder's inputs: actions in [-1, 1], and next observations as changes."""
        observed, acted = self._observed, self._observed + len(self.center)
        before, actions = context[..., :observed], context[..., observed:acted]
        parts = [before, (actions - self.center) / self.scale]
        parts += [context[..., acted : self._next]] if self.use_reward else []
        rest = context[..., self._next :]
        if self.use_next_obs:
            parts, rest = [*parts, rest[..., :observed] - before], rest[..., observed:]
        return xp.concatenate([*parts, rest] if self.use_reward_change else parts, -1)

    def evidence(self, encoder: Any, context: Any, probabilistic: bool, xp: Any) -> Any:
        """Return each transition's evidence, or zeros for one that is to have no effect."""
        evidence = beliefs.evidence(encoder(self.inputs(context, xp)), probabilistic, xp)
        if self.use_zero_rewards:
            return evidence
        rewards = context[..., self._observed + len(self.center), None]
        return xp.where(xp.not_equal(rewards, 0), evidence, xp.zeros_like(evidence))


@dataclass(frozen=True)
class BeliefActor(Actor):
    """The actor of a `ContextConditionedPolicy`."""

    inner: Actor
    encoder: Frozen
    format: ContextFormat
    probabilistic: bool
    state_size: int
    noise_size: int
    observes = True

    @property
    def needs_reward(self) -> bool:
        """Whether its context holds the reward."""
        return self.format.use_reward

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Draw a latent at an episode's first step, and act on it."""
        size = self.state_size // 3
        # Skipping the draw only saves time. An export's traced state has no values to skip by.
        if not (isinstance(state, np.ndarray) and state[:, size].all()):
            state = with_latent(state, noise[:, -size:], self.probabilistic)
        inputs = np.concatenate([observations, state[:, :size]], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise[:, :-size])
        return actions, state, info | {'latent': state[:, :size]}

    def observe(self, state: np.ndarray, steps: Transitions) -> np.ndarray:
        """Add the evidence of one step in each row."""
        latents, drawn, summed = split_state(state)
        evidence = self._evidence(self.format.join(steps, np))
        return np.concatenate([latents, drawn, summed + evidence], 1)

    def absorb(self, state: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Add the evidence of [B, N, C] transitions."""
        evidence = self._evidence(context.reshape(-1, context.shape[2]))
        latents, drawn, summed = split_state(state)
        # Summed in order, so that it makes no difference how many come at a time.
        terms = np.concatenate(
            [summed[:, None], evidence.reshape(len(state), -1, summed.shape[1])], 1
        )
        return np.concatenate([latents, drawn, terms.cumsum(axis=1)[:, -1]], 1)

    def end_episode(self, state: np.ndarray) -> np.ndarray:
        """Have the next step draw a new latent."""
        return np.where(np.arange(self.state_size) == self.state_size // 3, np.float32(0), state)

    def latent(self, state: np.ndarray) -> np.ndarray:
        """Return the means of the beliefs."""
        return beliefs.posterior(split_state(state)[2], self.probabilistic, np)[0]

    def _evidence(self, transitions: np.ndarray) -> np.ndarray:
        return self.format.evidence(self.encoder, transitions, self.probabilistic, np)


def split_state(state: Any) -> tuple[Any, Any, Any]:
    """Return the latents, whether they are drawn, and the summed evidence of [B, H] states."""
    size = state.shape[1] // 3
    return state[:, :size], state[:, size : size + 1], state[:, size + 1 :]


def with_latent(state: np.ndarray, noise: np.ndarray, probabilistic: bool) -> np.ndarray:
    """Return [B, H] states, with a latent drawn from the belief in those that had none."""
    latents, drawn, summed = split_state(state)
    means, variances = beliefs.posterior(summed, probabilistic, np)
    latents = np.where(drawn > 0, latents, means + np.sqrt(variances) * noise)
    return np.concatenate([latents, np.ones_like(drawn), summed], 1)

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
    """How a transition is laid out in a context.

    It is [observation, action, reward, next observation, change in the reward], of which the last
    three are optional. The methods take an array namespace, `xp`: `keras.ops` or NumPy.
    """

    spec: EnvSpec
    use_next_obs: bool
    use_reward_change: bool
    use_zero_rewards: bool = True
    use_reward: bool = True

    def __post_init__(self) -> None:
        if not self.use_reward and (self.use_reward_change or not self.use_zero_rewards):
            raise ValueError('use_reward_change and use_zero_rewards=False need use_reward.')
        self.center, self.scale = spaces.center_and_scale(self.spec.action_space)
        self._used = (True, True, self.use_reward, self.use_next_obs, self.use_reward_change)
        self._observed = self.spec.observation_space.flat_dim
        self._next = self._observed + len(self.center) + int(self.use_reward)
        self.width = self._next + int(self.use_reward_change)
        if self.use_next_obs:
            self.width += self._observed

    def pictures(self, found: list[Picture]) -> list[Picture]:
        """Return where an observation's pictures lie in a transition, the next one's included."""
        shifts = [0, self._next] if self.use_next_obs else [0]
        return [Picture(start + shift, shape) for shift in shifts for start, shape in found]

    def join(self, steps: Transitions, xp: Any) -> Any:
        """Return steps as [..., width]."""
        before, actions, rewards, after, changes = steps
        parts = [before, actions, rewards[..., None], after, changes[..., None]]
        return xp.concatenate([x for x, used in zip(parts, self._used, strict=True) if used], -1)

    def inputs(self, context: Any, xp: Any) -> Any:
        """Return the encoder's inputs: actions in [-1, 1], and next observations as changes."""
        actions_end = self._observed + len(self.center)
        observations = context[..., : self._observed]
        actions = context[..., self._observed : actions_end]
        parts = [observations, (actions - self.center) / self.scale]
        if self.use_reward:
            parts.append(context[..., actions_end : self._next])
        if self.use_next_obs:
            parts.append(context[..., self._next : self._next + self._observed] - observations)
        if self.use_reward_change:
            parts.append(context[..., self.width - 1 :])
        return xp.concatenate(parts, -1)

    def evidence(self, encoder: Any, context: Any, probabilistic: bool, xp: Any) -> Any:
        """Return each transition's evidence, or zeros for one that is to have no effect."""
        evidence = beliefs.evidence(encoder(self.inputs(context, xp)), probabilistic, xp)
        if self.use_zero_rewards:
            return evidence
        rewards = context[..., self._observed + len(self.center), None]
        return xp.where(xp.not_equal(rewards, 0), evidence, xp.zeros_like(evidence))


@dataclass(frozen=True)
class BeliefActor(Actor):
    """The actor of a `ContextConditionedPolicy`. `split_state` describes its state."""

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
        is_drawn_flag = np.arange(self.state_size) == self.state_size // 3
        return np.where(is_drawn_flag, np.float32(0), state)

    def latent(self, state: np.ndarray) -> np.ndarray:
        """Return the means of the beliefs."""
        _, _, summed = split_state(state)
        means, _ = beliefs.posterior(summed, self.probabilistic, np)
        return means

    def _evidence(self, transitions: np.ndarray) -> np.ndarray:
        return self.format.evidence(self.encoder, transitions, self.probabilistic, np)


def split_state(state: Any) -> tuple[Any, Any, Any]:
    """Split states into [B, Z] latents, [B, 1] flags that they are drawn, and [B, 2Z] evidence."""
    size = state.shape[1] // 3
    return state[:, :size], state[:, size : size + 1], state[:, size + 1 :]


def with_latent(state: np.ndarray, noise: np.ndarray, probabilistic: bool) -> np.ndarray:
    """Return [B, H] states, with a latent drawn from the belief in those that had none."""
    latents, drawn, summed = split_state(state)
    means, variances = beliefs.posterior(summed, probabilistic, np)
    latents = np.where(drawn > 0, latents, means + np.sqrt(variances) * noise)
    return np.concatenate([latents, np.ones_like(drawn), summed], 1)

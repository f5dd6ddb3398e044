"""Where the parts of a transition lie in PEARL's context."""

from typing import Any

from metarl_tf import spaces
from metarl_tf.protocols import Transitions
from metarl_tf.specs import EnvSpec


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

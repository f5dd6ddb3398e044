"""RL2's inputs: the observation, with the previous action, reward and end flag after it."""

import warnings
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.specs import EnvSpec
from metarl_tf.envs.transform import Transform, TransformedEnv, transforms_of
from metarl_tf.envs.wrapper import find_attribute, spec_of


class RL2Inputs(Transform):
    """The transform of `RL2Env`. Its memory is (flat action, (reward, end flag)), or None."""

    saved = ('memory',)

    def __init__(self, inner: EnvSpec) -> None:
        super().__init__(inner)
        observations, actions = inner.observation_space, inner.action_space
        self._dtype = spaces.flat_dtype(observations)
        self._is_box = isinstance(observations, spaces.Box)
        self._blank = (np.zeros(actions.flat_dim, np.float32), (0.0, 0.0))
        width = observations.flat_dim + actions.flat_dim + 2
        outer = spaces.Box(-np.inf, np.inf, (width,), self._dtype)
        self.outer = EnvSpec(outer, actions, inner.max_episode_length)

    def observation(self, observation: Any) -> np.ndarray:
        """Return [flat observation, previous flat action, previous reward, previous end flag]."""
        if not self._is_box:
            observation = self.inner.observation_space.flatten(observation)
        action, outcome = self.memory or self._blank
        return np.concatenate((observation, action, outcome), axis=None, dtype=self._dtype)

    def action(self, action: Any) -> Any:
        """Remember a copy of the action, one-hot if it is discrete."""
        self.memory = (self.inner.action_space.flatten(action), self._blank[1])
        return action

    def outcome(self, reward: float, done: bool) -> float:
        """Remember the reward and the end flag."""
        self.memory = (self.memory[0], (reward, float(done)))
        return reward

    def new_episode(self) -> None:
        """Raise the end flag, in case it was a layer above that ended the last episode."""
        if self.memory is not None:
            self.outcome(self.memory[1][0], True)

    def new_trial(self) -> None:
        """Clear the previous action, reward and end flag."""
        self.memory = None

    def encode(self, flat: Any, previous: Any, xp: Any = np) -> Any:
        """Append the previous step to a flat observation."""
        return xp.concatenate([flat, *previous])


class RL2Env(TransformedEnv):
    """Adds the previous action, reward and end flag to each observation (Duan et al. 2016).

    They carry over from one episode to the next, which is how an agent learns what an episode's
    last step paid. Only `set_task` and `reset(options={'new_trial': True})` clear them.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        spec = spec_of(env)
        twice = has_rl2_inputs(env)
        if twice:
            warnings.warn('This env has an RL2Env already; the second adds nothing.', stacklevel=2)
        super().__init__(env, Transform(spec) if twice else RL2Inputs(spec))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and a trial too if `options['new_trial']` is true."""
        if options and isinstance(self.transform, RL2Inputs):
            options = dict(options)
            if options.pop('new_trial', False):
                self.transform.new_trial()
        return super().reset(seed=seed, options=options or None)

    def set_task(self, task: Any) -> None:
        """Switch to another task, and clear what the last one paid."""
        find_attribute(self.env, 'set_task')(task)
        self.transform.new_trial()


def has_rl2_inputs(env: Any) -> bool:
    """Return whether one of an env's layers is an `RL2Env`."""
    return any(isinstance(transform, RL2Inputs) for transform in transforms_of(env))

"""The wrapper that shows a policy its previous step."""

import warnings
from typing import Any

import gymnasium

from metarl_tf.envs.transformed import TransformedEnv, pipeline_of
from metarl_tf.envs.wrapper import find_attribute, spec_of
from metarl_tf.transforms import RL2Inputs, Transform


class RL2Env(TransformedEnv):
    """Adds the previous action, reward and end flag to each observation (Duan et al. 2016).

    They carry over from one episode to the next, which is how an agent learns what an episode's
    last step paid. Only `set_task` and `reset(options={'new_trial': True})` clear them.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        spec = spec_of(env)
        twice = pipeline_of(env).has_rl2_inputs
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
                self.memory = None
        return super().reset(seed=seed, options=options or None)

    def set_task(self, task: Any) -> None:
        """Switch to another task, and clear what the last one paid."""
        find_attribute(self.env, 'set_task')(task)
        self.memory = None

"""The wrapper that shows a policy its previous step."""

import copy
import warnings
from typing import Any

import gymnasium

from metarl_tf.core import checks
from metarl_tf.envs.multi_env import MultiEnvWrapper
from metarl_tf.envs.transformed import TransformedEnv, pipeline_of
from metarl_tf.envs.wrapper import find_attribute, spec_of
from metarl_tf.transforms import RL2Inputs, Transform


class RL2Env(TransformedEnv):
    """Adds the previous action, reward and end flag to each observation (Duan et al. 2016).

    They carry over from one episode to the next, which is how an agent learns what an episode's
    last step paid. Only `set_task` and `reset(options={'new_trial': True})` clear them.

    Args:
        env: The env to wrap.
        observe_reward: If false, 0 stands in the reward's place, so the agent needs none.
    """

    @checks.with_flags
    def __init__(self, env: gymnasium.Env, *, observe_reward: bool = True) -> None:
        spec = spec_of(env)
        is_second = pipeline_of(env).has_rl2_inputs
        if not observe_reward:
            env = without_reward(env)
        elif is_second:
            warnings.warn('This env has an RL2Env already; the second adds nothing.', stacklevel=2)
        transform = Transform(spec) if is_second else RL2Inputs(spec, bool(observe_reward))
        super().__init__(env, transform)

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


def without_reward(env: Any) -> Any:
    """Return an env in which no `RL2Env` shows the reward. The given wrappers stay as they are."""
    if not pipeline_of(env).shows_reward:
        return env
    env = copy.copy(env)
    if isinstance(env, MultiEnvWrapper):
        raise ValueError('Wrap each env of a MultiEnvWrapper in RL2Env(env, observe_reward=False).')
    if isinstance(env, RL2Env) and isinstance(env.transform, RL2Inputs):
        env.transform = RL2Inputs(env.transform.inner, observe_reward=False)
        env.memory = None
    env.env = without_reward(env.env)
    return env

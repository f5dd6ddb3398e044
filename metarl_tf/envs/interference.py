"""Finding others' wrappers whose work a stored run or a deployed agent cannot repeat."""

import copy
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import seeding, spaces
from metarl_tf.core.specs import as_env_spec, layers
from metarl_tf.envs.multi_env import every_layer
from metarl_tf.envs.transformed import transformed_layers
from metarl_tf.envs.wrapper import Step
from metarl_tf.saving.names import is_ours

_TRIAL_STEPS = 8
# These change nothing, and would write files or open windows if they were tried.
_RECORDERS = (gymnasium.wrappers.RecordVideo, gymnasium.wrappers.HumanRendering)


def interfering_wrapper(env: gymnasium.Env) -> str | None:
    """Name a user's wrapper that changes observations or actions above one of our transforms."""
    for layer in layers(env):
        if not any(transformed_layers(layer)):
            break
        if not (is_ours(type(layer)) or isinstance(layer, _RECORDERS) or _is_transparent(layer)):
            return type(layer).__name__
    return None


def wrappers_with_statistics(env: gymnasium.Env) -> list[str]:
    """Name the wrappers that keep a running mean, as Gymnasium's normalisers and their like do."""
    names = (
        type(layer).__name__
        for layer in every_layer(env)
        if isinstance(layer, gymnasium.Wrapper) and not is_ours(type(layer))
        if vars(layer).get('_update_running_mean', True)
        if any(
            map(_is_running_mean, (layer, *(x for x in vars(layer).values() if x is not layer.env)))
        )
    )
    return list(dict.fromkeys(names))


def statistics_warning(wrapper: str) -> str:
    """Return what to tell the user of such a wrapper."""
    return (
        f'{wrapper} keeps running statistics, which each copy of the env learns by itself, '
        'evaluation moves, and neither a snapshot nor load_agent holds. Use normalize(env, '
        'normalize_obs=True, normalize_reward=True) in its place.'
    )


def _is_running_mean(value: Any) -> bool:
    words = {word for name in getattr(value, '__dict__', ()) for word in str(name).split('_')}
    return 'mean' in words and not words.isdisjoint(('count', 'n', 'alpha', 'momentum', 'decay'))


def _is_transparent(wrapper: gymnasium.Wrapper) -> bool:
    """Try a copy of a wrapper over a stand-in, so that the real env, a robot say, does not move."""
    stand_in = _StandIn(wrapper.env)
    observations, actions = stand_in.spaces
    try:
        with seeding.seeded_globals(0):
            twin = copy.deepcopy(wrapper, {id(wrapper.env): stand_in})
            same = [_equal(observations, twin.reset(seed=0)[0], stand_in.observation)]
            for step in range(1, _TRIAL_STEPS + 1):
                action = actions.sample()
                observation = twin.step(copy.deepcopy(action))[0]
                same += [
                    len(stand_in.actions) == step and _equal(actions, stand_in.actions[-1], action)
                ]
                same += [_equal(observations, observation, stand_in.observation)]
    except Exception:  # What cannot be tried cannot be trusted, unless it has no code to try.
        kind = type(wrapper)
        plain = kind.step in (gymnasium.Wrapper.step, gymnasium.RewardWrapper.step)
        return plain and kind.reset is gymnasium.Wrapper.reset
    return all(same)


def _equal(space: spaces.Space, first: Any, second: Any) -> bool:
    return np.array_equal(space.flatten(first), space.flatten(second))


class _StandIn(gymnasium.Wrapper):
    """Looks like an env, but only makes up observations and takes note of actions."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        spec = as_env_spec(env)
        self.spaces = copy.deepcopy((spec.observation_space, spec.action_space))
        for space in self.spaces:
            space.seed(0)
        self.actions: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.observation = self.spaces[0].sample()
        return copy.deepcopy(self.observation), {}

    def step(self, action: Any) -> Step:
        self.actions.append(copy.deepcopy(action))
        return self.reset()[0], 0.0, False, False, {}

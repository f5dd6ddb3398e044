"""Finding others' wrappers whose work a stored run or a deployed agent cannot repeat."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from metarl_tf import seeding
from metarl_tf.core import spaces
from metarl_tf.core.specs import as_env_spec, layers
from metarl_tf.envs.multi_env import every_layer
from metarl_tf.envs.transformed import transformed_layers
from metarl_tf.envs.wrapper import Step
from metarl_tf.saving.names import is_ours

_TRIAL_STEPS, _STATISTICS_STEPS = 8, 64
_STATISTICS = {'mean', 'mu', 'average', 'avg', 'var', 'variance', 'std', 'sigma', 'rms'}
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
    """Name others' wrappers that change what they pass on by statistics which they learn."""
    names = (
        type(layer).__name__
        for layer in every_layer(env)
        if isinstance(layer, gymnasium.Wrapper) and not is_ours(type(layer))
        if _statistics(layer) and _learns_statistics(layer)
    )
    return list(dict.fromkeys(names))


def statistics_fault(wrapper: str) -> str:
    """Return what to tell the user of such a wrapper."""
    return (
        f'{wrapper} keeps running statistics, which each copy of the env learns by itself, '
        'evaluation moves, and neither a snapshot nor load_agent holds. Use normalize(env, '
        'normalize_obs=True, normalize_reward=True) in its place.'
    )


def _statistics(wrapper: gymnasium.Wrapper) -> list[list[float]]:
    """Return the numbers that are named as statistics are, in a wrapper or an object of its own."""
    parts = (part for part in vars(wrapper).values() if not isinstance(part, gymnasium.Env))
    return [
        np.asarray(value).ravel().tolist()
        for owner in (wrapper, *parts)
        for name, value in getattr(owner, '__dict__', {}).items()
        if isinstance(value, float | int | np.number | np.ndarray | None)
        if _STATISTICS.intersection(str(name).lower().split('_'))
    ]


def _learns_statistics(wrapper: gymnasium.Wrapper) -> bool:
    """Play one episode twice in a copy, over a stand-in. Its statistics and results must both move.

    So a frozen normaliser does not count, nor a wrapper that only logs a mean or adds noise.
    """
    stand_in, episodes = _StandIn(wrapper.env), []
    try:
        twin = copy.deepcopy(wrapper, {id(wrapper.env): stand_in})
        for _ in range(2):
            stand_in.restart()
            with seeding.seeded_globals(0):
                results = [twin.reset(seed=0)[0]]
                (actions := copy.deepcopy(wrapper.action_space)).seed(0)
                for _ in range(_STATISTICS_STEPS):
                    results += copy.deepcopy(twin.step(actions.sample())[:2])
            episodes.append((results, stand_in.actions))
        repeats = data_equivalence(episodes[0], episodes[1], exact=True)
    except Exception:  # It cannot be tried, and its names alone are too little to refuse it on.
        return False
    return _statistics(twin) != _statistics(wrapper) and not repeats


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
    """Looks like an env, but only makes up observations and rewards, and takes note of actions."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        spec = as_env_spec(env)
        self.spaces = copy.deepcopy((spec.observation_space, spec.action_space))
        self.restart()

    def restart(self) -> None:
        """Make up the same observations and rewards again, from the first."""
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
        return self.reset()[0], float(len(self.actions) % 3), False, False, {}

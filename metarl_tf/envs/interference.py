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

STATISTICS_PROBLEM = (
    'keeps running statistics, which each copy of the env learns by itself, evaluation moves, and '
    'neither a snapshot nor load_agent holds.'
)
STATISTICS_REMEDY = 'Use normalize(env, normalize_obs=True, normalize_reward=True) in its place.'

_TRANSPARENCY_STEPS = 8
_STATISTICS_STEPS = 64
_STATISTICS_WORDS = {'mean', 'mu', 'average', 'avg', 'var', 'variance', 'std', 'sigma', 'rms'}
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
    """Name others' wrappers that change observations or rewards by running statistics.

    Only those with attributes that are named like statistics are tried. A curriculum or a count
    bonus also changes a repeated episode, and must not be refused for it.
    """
    names = (
        type(layer).__name__
        for layer in every_layer(env)
        if isinstance(layer, gymnasium.Wrapper) and not is_ours(type(layer))
        if _statistics(layer) and _learns_statistics(layer)
    )
    return list(dict.fromkeys(names))


def _statistics(wrapper: gymnasium.Wrapper) -> list[list[float]]:
    """Return the numbers that are named as statistics are, in a wrapper or an object of its own."""
    parts = (part for part in vars(wrapper).values() if not isinstance(part, gymnasium.Env))
    return [
        np.asarray(value).ravel().tolist()
        for owner in (wrapper, *parts)
        for name, value in getattr(owner, '__dict__', {}).items()
        if isinstance(value, float | int | np.number | np.ndarray | None)
        if _STATISTICS_WORDS.intersection(str(name).lower().split('_'))
    ]


def _learns_statistics(wrapper: gymnasium.Wrapper) -> bool:
    """Return whether a wrapper's statistics move, and change the results of a repeated episode.

    So a frozen normaliser does not count, nor a wrapper that only logs a mean or adds noise.
    """
    stand_in = _StandIn(wrapper.env)

    def play(twin: gymnasium.Wrapper) -> tuple[list[Any], list[Any]]:
        """Return what the wrapper passes up to the policy, and what it passes down to the env."""
        stand_in.restart()
        with seeding.seeded_globals(0):
            results = [twin.reset(seed=0)[0]]
            action_space = copy.deepcopy(wrapper.action_space)
            action_space.seed(0)
            for _ in range(_STATISTICS_STEPS):
                observation, reward, *_ = twin.step(action_space.sample())
                results += [copy.deepcopy(observation), reward]
        return results, stand_in.actions

    try:
        twin = stand_in.beneath_a_copy_of(wrapper)
        repeats = data_equivalence(play(twin), play(twin), exact=True)
    except Exception:  # The names of its attributes alone are too little to refuse a wrapper on.
        return False
    return _statistics(twin) != _statistics(wrapper) and not repeats


def _is_transparent(wrapper: gymnasium.Wrapper) -> bool:
    """Return whether a wrapper passes on observations and actions as they are."""
    stand_in = _StandIn(wrapper.env)
    observations, actions = stand_in.spaces
    try:
        with seeding.seeded_globals(0):
            twin = stand_in.beneath_a_copy_of(wrapper)
            same = [_equal(observations, twin.reset(seed=0)[0], stand_in.observation)]
            for step in range(1, _TRANSPARENCY_STEPS + 1):
                action = actions.sample()
                observation = twin.step(copy.deepcopy(action))[0]
                stepped_once = len(stand_in.actions) == step
                same.append(stepped_once and _equal(actions, stand_in.actions[-1], action))
                same.append(_equal(observations, observation, stand_in.observation))
    except Exception:  # A wrapper that cannot be tried passes only if it overrides neither method.
        cls = type(wrapper)
        has_plain_step = cls.step in (gymnasium.Wrapper.step, gymnasium.RewardWrapper.step)
        return has_plain_step and cls.reset is gymnasium.Wrapper.reset
    return all(same)


def _equal(space: spaces.Space, first: Any, second: Any) -> bool:
    return np.array_equal(space.flatten(first), space.flatten(second))


class _StandIn(gymnasium.Wrapper):
    """Looks like an env, but makes up its observations and rewards, and records the actions.

    Wrappers are tried over it, so that the real env, which may be a robot, does not move.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        spec = as_env_spec(env)
        self.spaces = copy.deepcopy((spec.observation_space, spec.action_space))
        self.restart()

    def beneath_a_copy_of(self, wrapper: gymnasium.Wrapper) -> gymnasium.Wrapper:
        """Return a copy of a wrapper, with this stand-in in the place of its env."""
        return copy.deepcopy(wrapper, {id(wrapper.env): self})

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

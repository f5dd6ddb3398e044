"""Envs with the interfaces of the old gym and of garage, and the ids that they were made by."""

import functools
import inspect
import types
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs import registration

from metarl_tf.compat.notices import warn_once
from metarl_tf.core import spaces
from metarl_tf.core.batches import StepType
from metarl_tf.core.specs import as_env_spec, smallest_limit
from metarl_tf.envs.wrapper import Step, find_attribute

_TIMED_OUT = 'TimeLimit.truncated'


class Environment:
    """The base of an env whose `reset` gives (observation, info), and whose `step` an `EnvStep`."""

    def close(self) -> None:
        """Release what it holds."""


@dataclass(frozen=True)
class EnvStep:
    """What an `Environment`'s step returns."""

    env_spec: Any
    action: Any
    reward: float
    observation: Any
    env_info: dict[str, Any]
    step_type: StepType

    first = property(lambda self: self.step_type == StepType.FIRST)
    mid = property(lambda self: self.step_type == StepType.MID)
    terminal = property(lambda self: self.step_type == StepType.TERMINAL)
    timeout = property(lambda self: self.step_type == StepType.TIMEOUT)
    last = property(lambda self: self.terminal or self.timeout)


class OldEnvAdapter(gymnasium.Env):
    """A user's env from gym or garage, as a Gymnasium env. It has the env's other attributes."""

    def __init__(self, old: Any) -> None:
        self.old = old
        self.observation_space = spaces.to_gymnasium(spaces.to_akro(old.observation_space))
        self.action_space = spaces.to_gymnasium(spaces.to_akro(old.action_space))
        spec = getattr(old, 'spec', None)
        self.max_episode_length = smallest_limit(
            *(getattr(spec, name, None) for name in ('max_episode_length', 'max_episode_steps')),
            *(getattr(old, name, None) for name in ('max_episode_length', 'max_path_length')),
            vars(old).get('_max_episode_steps'),
        )
        self.reset_takes_seed = 'seed' in inspect.signature(_innermost(old).reset).parameters

    def __getattr__(self, name: str) -> Any:
        if name.startswith('_') or name in ('old', 'saved'):
            raise AttributeError(name)
        found = getattr(self.old, name)
        return functools.partial(self._seeded, found) if name == 'sample_tasks' else found

    def __str__(self) -> str:
        return f'<{type(self.old).__name__}>'

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        if self.reset_takes_seed:
            result = self.old.reset(seed=seed)
        else:
            result = self.old.reset() if seed is None else self._seeded(self.old.reset)
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        return result if has_info else (result, {})

    def step(self, action: Any) -> Step:
        """Take a step."""
        result = self.old.step(action)
        if hasattr(result, 'step_type'):
            ends = (result.step_type == kind for kind in (StepType.TERMINAL, StepType.TIMEOUT))
            result = (result.observation, result.reward, *ends, result.env_info)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        timed_out = bool(done and (info or {}).get(_TIMED_OUT))
        return observation, reward, bool(done) and not timed_out, timed_out, info or {}

    def render(self) -> Any:
        """Draw the env in its default way."""
        return self.old.render()

    def close(self) -> None:
        """Close the env."""
        getattr(self.old, 'close', lambda: None)()

    def _seeded(self, method: Any, *args: Any) -> Any:
        seed = int(self.np_random.integers(2**31))
        if callable(getattr(self.old, 'seed', None)):
            self.old.seed(seed)
        elif hasattr(_innermost(self.old), '_np_random'):
            _innermost(self.old).np_random = gymnasium.utils.seeding.np_random(seed)[0]
        return method(*args)


class OldGymView(spaces.gym.Env):
    """What `gym.make` gives: a Gymnasium env, whose `step` gives four values."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.modern, self.next_seed = env, None
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_length = as_env_spec(env).max_episode_length

    def __getattr__(self, name: str) -> Any:
        if name.startswith('_') or name == 'modern':
            raise AttributeError(name)
        return find_attribute(self.modern, name)

    def seed(self, seed: Any = None) -> None:
        """Seed the next reset."""
        self.next_seed = seed

    def reset(self) -> Any:
        """Start an episode, and return its observation."""
        seed, self.next_seed = self.next_seed, None
        return self.modern.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, Any, bool, dict[str, Any]]:
        """Take a step."""
        observation, reward, terminated, truncated, info = self.modern.step(action)
        info = info | {_TIMED_OUT: not terminated} if truncated else info
        return observation, reward, terminated or truncated, info

    def render(self, mode: str | None = None) -> Any:
        """Draw the env, in the `render_mode` that `make` was given."""
        return self.modern.render()

    def close(self) -> None:
        """Close the env."""
        self.modern.close()


def modern_id(env_id: str) -> str:
    """Return today's version of an id that is gone."""
    namespace, name, version = registration.parse_env_id(env_id)
    latest = registration.find_highest_version(namespace, name)
    if version is None or latest is None or version >= latest:
        return env_id
    new_id = registration.get_env_id(namespace, name, latest)
    needs_mujoco_py = version <= 3 and 'mujoco' in str(gymnasium.registry[new_id].entry_point)
    if env_id in gymnasium.registry and not needs_mujoco_py:
        return env_id
    warn_once(f'{env_id} is gone, so this is {new_id}. Scores differ between the two.')
    return new_id


def make(env_id: str, **kwargs: Any) -> OldGymView:
    """Stand in for the old `gym.make`."""
    return OldGymView(gymnasium.make(modern_id(env_id), **{'disable_env_checker': True} | kwargs))


gym = types.SimpleNamespace(
    make=make, Env=spaces.gym.Env, Wrapper=spaces.gym.Wrapper, spaces=spaces.gym.spaces
)


def modern_env(env: Any) -> Any:
    """Return an id, an env, a function that builds one, or a list of those, for today's API."""
    if isinstance(env, list | tuple):
        return [modern_env(each) for each in env]
    if isinstance(env, str):
        return modern_id(env) if env else None
    if isinstance(env, OldGymView):
        return env.modern
    if isinstance(env, type | types.FunctionType | types.MethodType | functools.partial):
        is_done = getattr(env, 'func', None) is build_modern_env
        return env if is_done else functools.partial(build_modern_env, env)
    if not (hasattr(env, 'step') and hasattr(env, 'reset')):
        return env
    if isinstance(env, gymnasium.Env):
        parameters = inspect.signature(env.reset).parameters
        if 'seed' in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return env
    # One adapter for one env, so that a sampler can tell when it is given the same env twice.
    if '_adapter' not in vars(env):
        vars(env)['_adapter'] = OldEnvAdapter(env)
    return vars(env)['_adapter']


def build_modern_env(constructor: Any) -> Any:
    """Call an old constructor. Stored pickles call this by name."""
    return modern_env(constructor())


def _innermost(env: Any) -> Any:
    return getattr(env, 'unwrapped', env)

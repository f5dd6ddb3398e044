"""Envs with the interfaces of the old gym, garage and Meta-World, and their old ids."""

import functools
import inspect
import re
import types
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs import registration

from metarl_tf.compat.notices import warn_once
from metarl_tf.core import checks, imports, spaces
from metarl_tf.core.batches import StepType
from metarl_tf.core.specs import as_env_spec, smallest_limit
from metarl_tf.envs import MetaWorldSetTaskEnv
from metarl_tf.envs.wrapper import Step, find_attribute

_TIMED_OUT = 'TimeLimit.truncated'
_RENAMED_TASKS = {'door': 'door-open', 'ped-insert-side': 'peg-insert-side'}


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
            terminated = result.step_type == StepType.TERMINAL
            truncated = result.step_type == StepType.TIMEOUT
            return result.observation, result.reward, terminated, truncated, result.env_info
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
        if hasattr(self.old, 'close'):
            self.old.close()

    def _seeded(self, method: Any, *args: Any) -> Any:
        """Seed the old env from this one's generator, and then call one of its methods."""
        seed = int(self.np_random.integers(2**31))
        if callable(getattr(self.old, 'seed', None)):
            self.old.seed(seed)
        elif hasattr(_innermost(self.old), '_np_random'):
            _innermost(self.old).np_random = gymnasium.utils.seeding.np_random(seed)[0]
        return method(*args)


class OldGymView(spaces.gym.Env):
    """What `gym.make` gives: a Gymnasium env, whose `step` gives four values."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.modern = env
        self.next_seed = None
        self.observation_space = env.observation_space
        self.action_space = env.action_space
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
        if truncated:
            info = info | {_TIMED_OUT: not terminated}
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


class OldMetaWorldEnv(MetaWorldSetTaskEnv):
    """A benchmark as one env. As it used to, it counts each kind of env as one task."""

    @property
    def num_tasks(self) -> int:
        """The kinds of env; or the goals, if there is one kind."""
        return len(self.env_names) if len(self.env_names) > 1 else super().num_tasks


class _Benchmark:
    """Calling the class gives Meta-World's own benchmark. Its two methods give it as one env."""

    def __new__(cls, env_name: str | None = None, seed: int | None = None) -> Any:
        names = [] if env_name is None else [_modern_task(env_name)]
        return getattr(imports.require('metaworld', cls.__name__), cls.__name__)(*names, seed=seed)

    @classmethod
    def get_train_tasks(cls, task_name: str | None = None) -> OldMetaWorldEnv:
        """Return an env of the training tasks."""
        return OldMetaWorldEnv(cls.__name__, 'train', task=task_name and _modern_task(task_name))

    @classmethod
    def get_test_tasks(cls, task_name: str | None = None) -> OldMetaWorldEnv:
        """Return an env of the test tasks."""
        return OldMetaWorldEnv(cls.__name__, 'test', task=task_name and _modern_task(task_name))


BENCHMARKS = {
    name: type(name, (_Benchmark,), {'__module__': __package__})
    for name in ('ML1', 'ML10', 'ML45', 'MT1', 'MT10', 'MT50')
}
metaworld = types.SimpleNamespace(**BENCHMARKS, benchmarks=types.SimpleNamespace(**BENCHMARKS))


def _modern_task(name: str) -> str:
    """Return today's name of a Meta-World task."""
    known = imports.require('metaworld', name).ALL_V3_ENVIRONMENTS
    old = re.fullmatch(r'(.*)-v[12]', name)
    if not old:
        return checks.choice('The task', name, known)
    new = checks.choice('The task', f'{_RENAMED_TASKS.get(old[1], old[1])}-v3', known)
    warn_once(f'{name} is gone, so this is {new}. Scores differ between the two.')
    return new

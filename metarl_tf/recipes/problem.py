"""The env that a command line describes, and its tasks."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from metarl_tf import envs
from metarl_tf.core import checks, spaces
from metarl_tf.envs.wrapper import has_tasks, make, sample_tasks, task_key
from metarl_tf.recipes.syntax import parse_settings, parse_variations

__all__ = ['EnvRecipe']  # Snapshots refer to it by this name.

N_DEFAULT_TASKS = 1000
N_TEST_TASKS = 50

# Every run of a family has the same tasks, whatever its algorithm and seed.
_TRAINING_SEED, _TEST_SEED = 1, 2

_PACKAGES = {'popgym': 'popgym', 'MiniGrid': 'minigrid', 'BabyAI': 'minigrid'}
"""What to import for the ids that start with these words to be registered."""


@dataclass(frozen=True)
class EnvRecipe:
    """Builds an env when it is called.

    Attributes:
        name: A Gymnasium id, `module:Class`, the name of a built-in env, or a constructor.
        vary: The items of `--vary`.
        reveal: Whether observations end with the task.
        arguments: For the constructor.
        max_episode_length: A time limit.
        rl2: Whether to add `RL2Env`.
        normalize: The arguments of `normalize`, if that is added.
        random_tasks: If given, each reset draws one of these.
    """

    name: Any
    vary: Sequence[str] = ()
    reveal: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)
    max_episode_length: int | None = None
    rl2: bool = False
    normalize: dict[str, Any] | None = None
    random_tasks: Sequence[Any] | None = None

    @classmethod
    def take(
        cls, name: Any, vary: Sequence[str], reveal: bool, settings: dict[str, Any]
    ) -> 'EnvRecipe':
        """Return the recipe of a bare env, and remove what it uses from the settings."""
        arguments = settings.pop('env', {})
        if not isinstance(arguments, dict):
            raise ValueError("Set an argument of the env's constructor as env.NAME=VALUE.")
        return cls(name, tuple(vary), reveal, arguments, settings.pop('max_episode_length', None))

    @property
    def label(self) -> str:
        """What to call the env."""
        if isinstance(self.name, str):
            return self.name
        return getattr(self.name, '__name__', 'the env')

    def but(self, **changes: Any) -> 'EnvRecipe':
        """Return a recipe with some changes."""
        return dataclasses.replace(self, **changes)

    def takes(self, argument: str) -> bool:
        """Return whether the env's constructor may take an argument, by name or by `**kwargs`."""
        constructor = _constructor_behind(_maker(self.name))
        own = inspect.signature(constructor).parameters.values()
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)
        return takes_any or any(parameter.name == argument for parameter in own)

    def __call__(self) -> gymnasium.Env:
        """Return a new env."""
        attributes, factors, then, arguments = parse_variations(self.vary)
        build = functools.partial(_construct, self.name)
        env = (
            envs.VaryArguments(build, arguments, **self.arguments)
            if arguments
            else build(**self.arguments)
        )
        if self.max_episode_length is not None:
            env = envs.GymEnv(env, max_episode_length=self.max_episode_length)
        if attributes or factors:
            env = envs.VaryAttributes(env, attributes, factors=factors, then=then)
        if self.reveal:
            require_tasks(env, '--reveal')
            env = envs.RevealTask(env)
        if self.random_tasks is not None:
            env = envs.RandomTasks(env, self.random_tasks)
        if self.rl2:
            env = envs.RL2Env(env)
        if self.normalize is not None:
            env = envs.normalize(env, **self.normalize)
        return env


def env_settings(items: Sequence[str]) -> dict[str, Any]:
    """Return `--set` items, all of which must be about the env."""
    settings = parse_settings(items)
    others = settings.keys() - {'env', 'max_episode_length'}
    if others:
        raise ValueError(
            f'Here --set takes env.NAME and max_episode_length, but got {min(others)}.'
        )
    return settings


def require_tasks(env: gymnasium.Env, user: str) -> None:
    """Refuse an env that is not a task family."""
    if not has_tasks(env):
        raise ValueError(
            f'{user} needs a family of tasks. Make one with --vary NAME=LOW:HIGH, or give '
            f'{type(env.unwrapped).__name__} the methods sample_tasks and set_task.'
        )


def held_out_tasks(env: gymnasium.Env, n_tasks: int = N_TEST_TASKS) -> list[Any]:
    """Return a family's test tasks."""
    return sample_tasks(env, n_tasks, _TEST_SEED)


def training_tasks(
    env: gymnasium.Env, n_tasks: int, n_tests: int = N_TEST_TASKS
) -> tuple[list[Any], bool]:
    """Return training tasks, and whether the family is large enough to keep its test tasks out."""
    tests = {task_key(task) for task in held_out_tasks(env, n_tests)}
    drawn = sample_tasks(env, max(2 * n_tasks, 100), _TRAINING_SEED, singly=True)
    others = [task for task in drawn if task_key(task) not in tests]
    disjoint = 2 * len(others) >= len(drawn)
    return (others if disjoint else drawn)[:n_tasks], disjoint


def unseen_tasks(env: gymnasium.Env, n_tasks: int, n_trained: int) -> list[Any]:
    """Return any number of test tasks. None is a training task, if the family is large enough."""
    drawn = held_out_tasks(env, max(n_tasks, N_TEST_TASKS))
    if n_tasks <= N_TEST_TASKS:
        return drawn[:n_tasks]
    trained, disjoint = training_tasks(env, n_trained)
    seen = set(map(task_key, trained)) if disjoint else set()
    unseen = [task for task in drawn if task_key(task) not in seen] or held_out_tasks(env)
    return [unseen[i % len(unseen)] for i in range(n_tasks)]


def _readable(env: gymnasium.Env) -> gymnasium.Env:
    """Return an env without the parts of its observations that no network can read."""
    space = getattr(env, 'observation_space', None)
    parts = space.spaces if isinstance(space, gymnasium.spaces.Dict) else {}
    unread = spaces.unreadable_keys(parts)
    if not 0 < len(unread) < len(parts):
        return env
    warnings.warn(
        f'No network can read the part {unread[0]!r} of the observations, so it is left out. If '
        'the agent needs it, make numbers of it with a gymnasium.ObservationWrapper.',
        stacklevel=1,
    )
    return gymnasium.wrappers.FilterObservation(env, [key for key in parts if key not in unread])


def _construct(name: str | Callable[..., Any], /, **arguments: Any) -> gymnasium.Env:
    maker = _maker(name)
    if any(isinstance(value, str) for value in arguments.values()):
        checks.check_flags(_constructor_behind(maker), arguments)
    env = maker(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f'{name} must build a gymnasium.Env, but gave {env!r}.')
    return _readable(env)


def _constructor_behind(maker: Callable[..., Any]) -> Callable[..., Any]:
    """Return what takes the env's arguments: for a Gymnasium id, what it is registered with."""
    if not (isinstance(maker, functools.partial) and maker.func is make):
        return maker
    found = getattr(gymnasium.registry.get(maker.args[0]), 'entry_point', None) or maker
    return pkgutil.resolve_name(found) if isinstance(found, str) else found


def _maker(name: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return the function or class that an env's name stands for."""
    if callable(name):
        return name
    if not isinstance(name, str):
        raise TypeError(f'env must be a name, or a function that builds an env, but got {name!r}.')
    module, _, attribute = name.rpartition(':')
    if not module and attribute in envs.__all__ and attribute.endswith('Env'):
        module = envs.__name__
    if module.endswith('.py') or re.search(r'[/\\]', module):
        raise ValueError(f'Name the env as module:Class, with no path or .py, but got {name!r}.')
    module = module or _PACKAGES.get(attribute.partition('-')[0], '')
    home = importlib.import_module(module) if module else None
    if home is None or not attribute.isidentifier() or attribute in gymnasium.registry:
        return functools.partial(make, attribute)
    return getattr(home, attribute)

"""A task family from an env whose parameters can be given only to its constructor."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.envs.vary.variation import call_source, is_numeric
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.envs.wrapper import GymEnv, Wrapper, spec_of, task_key


class VaryArguments(VaryAttributes):
    """Makes each task a setting of some of a constructor's arguments, and builds a new env for it.

    A task is such as `{'arguments.gravity': -7.3}`. Each env must have the same spaces, but for the
    bounds of its observations.

    Args:
        constructor: A Gymnasium id, a class, or a function that builds an env.
        arguments: What each one is drawn from, as in `VaryAttributes`. A name with dots is an entry
            of an argument that is a dict: 'motor.motor_parameter.r_a'.
        **fixed: Other arguments.
    """

    def __init__(
        self,
        constructor: str | Callable[..., gymnasium.Env],
        arguments: Mapping[str, Any],
        /,
        **fixed: Any,
    ) -> None:
        if isinstance(constructor, str):
            constructor = functools.partial(GymEnv, constructor)
        if not callable(constructor):
            raise TypeError(
                f'VaryArguments needs an id or what builds an env, but got {constructor!r}. To '
                'change an env that is built already, use VaryAttributes.'
            )
        if not (isinstance(arguments, Mapping) and arguments):
            raise TypeError(f"arguments must be such as {{'g': (5, 15)}}, but got {arguments!r}.")
        first = copy.deepcopy(fixed)
        for path, source in arguments.items():
            holder, (*way, name) = first, str(path).split('.')
            for key in way:
                holder = holder.setdefault(key, {})
            if name in holder:
                raise ValueError(f'The argument {path} is both varied and fixed. Give it once.')
            holder[name] = _first_value(path, source)
        varied = {f'arguments.{path}': source for path, source in arguments.items()}
        super().__init__(Rebuilt(constructor, first), varied, then='rebuild')

    def set_task(self, task: Mapping[str, Any]) -> None:
        """Build the env of a task. If that env is a family too, set it to the rest of the task."""
        super().set_task(task)
        self._set_inner_task(task, self._values)


class Rebuilt(Wrapper):
    """Holds an env that is built again when its constructor's `arguments` have changed."""

    def __init__(
        self, constructor: Callable[..., gymnasium.Env], arguments: dict[str, Any]
    ) -> None:
        env = constructor(**copy.deepcopy(arguments))
        super().__init__(env, spec_of(env))
        self.arguments = arguments
        self._constructor = constructor
        self._built_with = task_key(arguments)

    def rebuild(self) -> None:
        """Replace the env, unless it has these arguments already."""
        if task_key(self.arguments) == self._built_with:
            return
        env = self._constructor(**copy.deepcopy(self.arguments))
        new, old = spec_of(env), self.env_spec
        sees_alike = new.observation_space.flat_dim == old.observation_space.flat_dim
        limits = new.max_episode_length, old.max_episode_length
        if not (sees_alike and new.action_space == old.action_space and len(set(limits)) == 1):
            env.close()
            raise ValueError(
                f'Every task must have the same spaces and time limit, but the arguments '
                f'{self.arguments!r:.200} give {new}, and the first gave {old}.'
            )
        env.unwrapped.np_random = self.unwrapped.np_random  # So that it draws no task twice.
        self.env.close()
        self.env, self._built_with = env, task_key(self.arguments)


def _first_value(path: str, source: Any) -> Any:
    """Return what the first env is built with: the middle of a range, or else one draw."""
    if callable(source):
        return call_source(source, np.random.default_rng(0))
    if isinstance(source, tuple) and len(source) == 2 and is_numeric(source):
        middle = np.add(*source) / 2
        return middle if middle.ndim else middle.item()
    if isinstance(source, list | range | np.ndarray) and len(source):
        return source[0]
    raise TypeError(f'{path} needs a range (low, high), a list or a function, but got {source!r}.')

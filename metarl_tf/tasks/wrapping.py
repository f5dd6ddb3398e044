"""The transforms that a meta-learner adds to a user's bare tasks."""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from metarl_tf.core import checks
from metarl_tf.envs.normalized import normalize
from metarl_tf.envs.rl2_env import RL2Env, without_reward
from metarl_tf.envs.transformed import pipeline_of
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate, as_updates

SCALED = {'normalize_obs': 'vectors', 'normalize_reward': True}


class TaskWrapper:
    """Puts tasks in `RL2Env`, if `rl2` is true, and then in `normalize`, unless they are already.

    Tasks that shared a source and a wrapper still do, so that their envs are used again.

    Attributes:
        normalize_args: For `normalize`. By default they scale observations and rewards.
            With None, `normalize` is not added.
    """

    def __init__(
        self, normalize_args: Mapping[str, Any] | None, rl2: bool, observe_reward: bool = True
    ) -> None:
        given = checks.keywords('normalize_args', normalize_args, normalize)
        self.normalize_args = None if normalize_args is None else SCALED | given
        self._wrap = functools.partial(_wrap, rl2, observe_reward, self.normalize_args)
        self._sources: Any = weakref.WeakKeyDictionary()
        self._wrappers: Any = weakref.WeakValueDictionary()

    def __call__(self, tasks: Any) -> Any:
        """Return an env, a constructor or a task as a wrapped task, or a list as a list."""
        updates = [self._update(update) for update in as_updates(tasks)]
        return updates if isinstance(tasks, list | tuple) else updates[0]

    def _update(self, update: EnvUpdate) -> EnvUpdate:
        source, wrapper = update.source, update.wrapper
        if wrapper is not None:  # Ours go outside the user's, where a deployed agent replays them.
            outer = functools.partial(_wrap_result, self._wrap, wrapper)
            return EnvUpdate(source, update.task, self._wrappers.setdefault(id(wrapper), outer))
        if source not in self._sources:
            origin = source.origin
            self._sources[source] = EnvSource(
                self._wrap(origin)
                if isinstance(origin, gymnasium.Env)
                else functools.partial(_wrap_result, self._wrap, origin)
            )
        return EnvUpdate(self._sources[source], update.task)


def _wrap(
    rl2: bool, observe_reward: bool, normalize_args: dict[str, Any] | None, env: gymnasium.Env
) -> gymnasium.Env:
    if rl2 and not pipeline_of(env).has_rl2_inputs:
        env = RL2Env(env)
    if not observe_reward:
        env = without_reward(env)
    if normalize_args is None:
        return env
    asked = normalize_args | {'normalize_obs': bool(normalize_args['normalize_obs'])}
    for normalizer in pipeline_of(env).normalizers:
        if all(item in normalizer.arguments.items() for item in asked.items()):
            return env
    return normalize(env, **normalize_args)


def _wrap_result(wrap: Callable[[Any], Any], function: Callable[..., Any], *args: Any) -> Any:
    return wrap(function(*args))

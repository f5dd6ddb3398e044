"""The envs of a restored run in which stacks of frames are vectors. See `saving.migrations`."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium

from metarl_tf.envs.wrapper import GymEnv, Wrapper, spec_of
from metarl_tf.saving.migrations import as_read, stacks_as_vectors
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate, as_updates


class StacksAsVectors:
    """Wraps an algorithm's `wrap_tasks`, so that its envs show stacks as vectors in any process.

    Tasks that shared a source and a wrapper still do, so that their envs are used again.
    """

    def __init__(self, wrap_tasks: Callable[[Any], Any] = as_updates) -> None:
        self._wrap_tasks = wrap_tasks
        self._sources: Any = weakref.WeakKeyDictionary()
        self._wrappers: Any = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._wrap_tasks,)

    def __call__(self, tasks: Any) -> Any:
        """Return an env, a constructor or a task as a task, or a list as a list."""
        with stacks_as_vectors():
            updates = [self._update(update) for update in as_updates(self._wrap_tasks(tasks))]
        return updates if isinstance(tasks, list | tuple) else updates[0]

    def _update(self, update: EnvUpdate) -> EnvUpdate:
        source, wrapper = update.source, update.wrapper
        if source not in self._sources:
            origin = source.origin
            self._sources[source] = EnvSource(
                _showing_vectors(origin)
                if isinstance(origin, gymnasium.Env)
                else functools.partial(_build, origin)
            )
        if wrapper is not None:
            wrapper = self._wrappers.setdefault(id(wrapper), functools.partial(_build, wrapper))
        return EnvUpdate(self._sources[source], update.task, wrapper)


def _build(function: Callable[..., gymnasium.Env], *args: Any) -> gymnasium.Env:
    with stacks_as_vectors():
        return _showing_vectors(function(*args))


def _showing_vectors(env: gymnasium.Env) -> gymnasium.Env:
    """Wrap an env whose own spec still has a stack, which batches and buffers would pack."""
    spec = spec_of(env)
    return env if as_read(spec) is spec else _ShowingVectors(env)


class _ShowingVectors(GymEnv):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        Wrapper.__init__(self, env, as_read(self.env_spec))

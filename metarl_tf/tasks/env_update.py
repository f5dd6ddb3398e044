"""Recipes for an env that is set to a task. They are light, and pickle without an env."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

from metarl_tf.core.specs import layers
from metarl_tf.envs.wrapper import find_attribute, spec_of

_TAG = '_metarl_tf_source'


class EnvSource:
    """Where envs of one kind come from: a constructor, or one existing env.

    Attributes:
        shared: Whether it gives the same env each time. That env is the user's, and is not closed.
    """

    def __init__(self, origin: gymnasium.Env | Callable[[], gymnasium.Env]) -> None:
        if not callable(origin):
            spec_of(origin)
        self.origin, self.token = origin, uuid.uuid4().hex
        self.shared = isinstance(origin, gymnasium.Env)
        self._first: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_first': None}

    def build(self) -> gymnasium.Env:
        """Return an env."""
        if isinstance(self.origin, gymnasium.Env):
            return self.origin
        env = self.origin()
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f'An env constructor must return a gymnasium.Env, but got {env!r}.')
        self.shared = self.shared or env.unwrapped is self._first
        self._first = env.unwrapped if self._first is None else self._first
        return env


@dataclass(frozen=True, eq=False)
class EnvUpdate:
    """One task. Call it to get an env that is set to that task.

    Attributes:
        source: Where the env comes from.
        task: What `set_task` is given, or None if the env is a task by itself.
        wrapper: Maps (env, task) to the env to use.
    """

    source: EnvSource
    task: Any = None
    wrapper: Callable[[gymnasium.Env, Any], gymnasium.Env] | None = None

    def __call__(self, old_env: gymnasium.Env | None = None) -> gymnasium.Env:
        """Return the env. `old_env` is used again if it has the same source, or else closed."""
        for layer in () if old_env is None else layers(old_env):
            if layer is self.source.origin or vars(layer).get(_TAG) == self.source.token:
                return self.apply(layer)
        if old_env is not None:
            old_env.close()
        env = self.source.build()
        setattr(env, _TAG, self.source.token)
        return self.apply(env)

    def apply(self, env: gymnasium.Env) -> gymnasium.Env:
        """Set an env of this source to the task, and wrap it."""
        if self.task is not None:
            try:
                find_attribute(env, 'set_task')(self.task)
            except Exception as error:
                error.add_note(f'set_task of {env} raised this on the task {self.task!r:.300}.')
                raise
        return env if self.wrapper is None else self.wrapper(env, self.task)


def as_updates(envs: Any) -> list[EnvUpdate]:
    """Return an env, a constructor, an update, or a list of those, as a list of updates."""
    items = list(envs) if isinstance(envs, list | tuple) else [envs]
    if not items:
        raise ValueError('Expected at least one env, but the list is empty.')
    return [item if isinstance(item, EnvUpdate) else EnvUpdate(EnvSource(item)) for item in items]

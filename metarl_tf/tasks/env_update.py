"""Recipes for an env that is set to a task. They are light, and pickle without an env."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

from metarl_tf.core.specs import layers
from metarl_tf.envs.checking.copies import try_a_copy
from metarl_tf.envs.copying import CopyError, UnfaithfulError, copy_env, pickle_env
from metarl_tf.envs.wrapper import find_attribute, spec_of

_TAG = '_metarl_tf_source'


class EnvSource:
    """Where envs of one kind come from: a constructor, or one existing env.

    Attributes:
        origin: The constructor, or the env.
        token: Identifies the source and its pickles, in any process.
        shared: Whether it gives the same env each time. That env is the user's, and is not closed.
        last_task: The last task that one of its envs was set to.
    """

    last_task: Any = None
    _faults: dict[Any, CopyError | None] = {}  # noqa: RUF012

    def __init__(self, origin: gymnasium.Env | Callable[[], gymnasium.Env]) -> None:
        if not callable(origin):
            spec_of(origin)
        self.origin = origin
        self.token = uuid.uuid4().hex
        self.shared = isinstance(origin, gymnasium.Env)
        self._first: Any = None

    def __getstate__(self) -> dict[str, Any]:
        if self.refuses_pickling:
            raise UnfaithfulError(f'{self._faults[pickle_env]}; pass a function that builds it')
        return vars(self) | {'_first': None, '_faults': {}, 'last_task': None}

    @property
    def refuses_pickling(self) -> bool:
        """Whether `pickle_fault` has found that a pickle of its env acts otherwise."""
        return isinstance(self._faults.get(pickle_env), UnfaithfulError)

    def build_apart(self, in_use: set[int]) -> gymnasium.Env:
        """Return an env that nobody else steps, given the identities of bare envs that are."""
        env = self.build()
        return self.copy(env) if self.shared or id(env.unwrapped) in in_use else env

    def copy(self, env: gymnasium.Env, unchecked: bool = False) -> gymnasium.Env:
        """Return a copy of one of its envs, or raise the `copy_fault`."""
        if not unchecked and (fault := self.copy_fault(env)):
            raise fault
        return copy_env(env)

    def copy_fault(self, env: gymnasium.Env) -> CopyError | None:
        """Return why copies cannot stand for its envs. The first call resets and steps `env`."""
        return self._fault(env, copy_env)

    def pickle_fault(self) -> CopyError | None:
        """Like `copy_fault`, for pickles of a shared env. A constructor has no such fault."""
        return self._fault(self.build(), pickle_env) if self.shared else None

    def _fault(self, env: Any, duplicate: Callable[..., Any]) -> CopyError | None:
        if duplicate not in self._faults:
            self._faults = self._faults | {duplicate: try_a_copy(env, duplicate, self.last_task)}
        return self._faults[duplicate]

    def build(self) -> gymnasium.Env:
        """Return an env."""
        if isinstance(self.origin, gymnasium.Env):
            return self.origin
        env = self.origin()
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f'An env constructor must return a gymnasium.Env, but got {env!r}.')
        if self._first is None:
            self._first = env.unwrapped
        elif env.unwrapped is self._first:  # The function returns one env each time.
            self.shared = True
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
        if old_env is not None:
            for layer in layers(old_env):
                if layer is self.source.origin or vars(layer).get(_TAG) == self.source.token:
                    return self.apply(layer)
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
            self.source.last_task = self.task
        return env if self.wrapper is None else self.wrapper(env, self.task)


def as_updates(envs: Any) -> list[EnvUpdate]:
    """Return an env, a constructor, an update, or a list of those, as a list of updates."""
    items = list(envs) if isinstance(envs, list | tuple) else [envs]
    if not items:
        raise ValueError('Expected at least one env, but the list is empty.')
    return [item if isinstance(item, EnvUpdate) else EnvUpdate(EnvSource(item)) for item in items]

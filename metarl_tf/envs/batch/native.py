"""The batches that envs supply themselves, through a method `batched(n)`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import infos, spaces, trees
from metarl_tf.core.contracts import BatchStep, EnvBatch
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.envs.batch.arrays import ArrayEnv
from metarl_tf.saving.names import is_ours

_DYNAMICS = frozenset({'step', 'reset', 'set_task'})
_NOT_DYNAMICS = frozenset({'sample_tasks', 'render', 'close'})


def has_native_batch(env: Any) -> bool:
    """Return whether an env has a method `batched` that can stand for it.

    It cannot if the env draws to a window, or if its dynamics were overridden after `batched` was
    written, in a subclass or on the instance.
    """
    cls: type = type(env)
    return (
        _defines_batched_last(cls)
        and getattr(env, 'render_mode', None) != 'human'
        and _DYNAMICS.isdisjoint(vars(env))
    )


@functools.cache
def _defines_batched_last(env_class: type) -> bool:
    """Return whether a class has `batched`, and no later subclass overrides any other method."""
    if not callable(getattr(env_class, 'batched', None)):
        return False
    for i, cls in enumerate(env_class.__mro__):
        if 'batched' in vars(cls) or is_ours(cls):
            break
        inherited = {name for parent in env_class.__mro__[i + 1 :] for name in vars(parent)}
        if issubclass(env_class, ArrayEnv):  # A property may take the place of a parameter.
            inherited.update(env_class.batch_parameters)
        methods = (name for name, member in vars(cls).items() if hasattr(member, '__get__'))
        own = {name for name in methods if not name.startswith('__')} - _NOT_DYNAMICS
        if own & (inherited | _DYNAMICS):
            return False
    return True


class NativeBatches:
    """Implements `EnvBatch` over the batches of one or more envs, and checks what they return.

    Each row belongs to the first env until `load` gives it to another.
    """

    def __init__(self, envs: Sequence[gymnasium.Env], spec: EnvSpec, n: int) -> None:
        self._space = spec.observation_space
        self._numbers = {id(env): i for i, env in enumerate(envs)}
        self._batches: list[EnvBatch] = [env.batched(n) for env in envs]  # type: ignore[attr-defined]
        self._owners = np.zeros(n, np.int64)

    def load(self, rows: Any, env: gymnasium.Env) -> None:
        """Give some rows to one of the envs."""
        self._owners[rows] = self._numbers[id(env)]

    def close(self) -> None:
        """Close the batches that have a `close`."""
        for batch in self._batches:
            if hasattr(batch, 'close'):
                batch.close()

    def set_tasks(self, rows: np.ndarray, tasks: Sequence[Any]) -> None:
        """Switch each row to a task."""
        for batch, places in self._split(rows):
            batch.set_tasks(rows[places], list(infos.objects(tasks)[places]))

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        """Start an episode in each row."""
        parts = [
            spaces.checked_rows(self._space, batch.reset(rows[at], seeds[at]), len(rows[at]))
            for batch, at in self._split(rows)
        ]
        return self._in_order(rows, trees.concatenate(parts))

    def step(self, rows: np.ndarray, actions: Tree) -> BatchStep:
        """Take a step in each row."""
        parts = [self._step(x, rows[at], trees.take(actions, at)) for x, at in self._split(rows)]
        if len(parts) == 1:
            return parts[0]
        arrays = trees.concatenate([part[:-1] for part in parts])
        sizes = [len(rewards) for _, rewards, *_ in parts]
        info = infos.concatenate([part[-1] for part in parts], sizes)
        return self._in_order(rows, (*arrays, info))

    def _step(self, batch: EnvBatch, rows: np.ndarray, actions: Tree) -> BatchStep:
        observations, rewards, terminated, truncated, info = batch.step(rows, actions)
        outcome = (
            np.array(rewards, np.float64),
            np.array(terminated, bool),
            np.array(truncated, bool),
        )
        info = trees.apply(
            np.array, {k: v if isinstance(v, dict) else np.asarray(v) for k, v in info.items()}
        )
        shapes = [x.shape for x in outcome]
        shapes += [x.shape[:1] for x in info.values() if not isinstance(x, dict)]
        if set(shapes) != {rows.shape}:
            raise ValueError(
                f'The rewards, terminated, truncated and infos of {type(batch).__name__}.step must '
                f'have an entry for each of {len(rows)} rows, but have the shapes {shapes}.'
            )
        return spaces.checked_rows(self._space, observations, len(rows)), *outcome, info

    def _split(self, rows: np.ndarray) -> Iterator[tuple[EnvBatch, Any]]:
        """Yield each batch that has some of the rows, with their places among them."""
        if len(self._batches) == 1:
            yield self._batches[0], slice(None)
            return
        owners = self._owners[rows]
        for number in np.unique(owners):
            yield self._batches[number], owners == number

    def _in_order(self, rows: np.ndarray, joined: Tree) -> Tree:
        """Put results that were joined batch by batch back in the order of the rows."""
        if len(self._batches) == 1:
            return joined
        return trees.take(joined, self._owners[rows].argsort(kind='stable').argsort())

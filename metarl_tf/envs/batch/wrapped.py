"""Envs with all of their wrappers, as one batch: transforms on arrays, over an `EnvBatch`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import action_masks, checks, infos, spaces, trees
from metarl_tf.core.infos import Infos
from metarl_tf.core.trees import Tree
from metarl_tf.envs.batch.anatomy import Anatomy, Route
from metarl_tf.envs.batch.arrays import ArrayBatch, ArrayEnv
from metarl_tf.envs.batch.copies import Copies
from metarl_tf.envs.batch.gaps import Gaps
from metarl_tf.envs.batch.masks import Masks
from metarl_tf.envs.batch.mujoco import MujocoBatch
from metarl_tf.envs.batch.native import NativeBatches, has_native_batch
from metarl_tf.envs.task_wrappers import RevealTask
from metarl_tf.saving.names import is_ours
from metarl_tf.transforms import Pipeline, Transform


class Seen(NamedTuple):
    """Observations as the policy sees them, and as they were before `normalize`, or else None."""

    observations: Tree
    raw: Tree


class Outcome(NamedTuple):
    """What a step brought each row. `ended` covers both termination and a time limit."""

    seen: Seen
    rewards: np.ndarray
    raw_rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    infos: Infos | tuple[dict[str, Any], ...]


class NotFiniteError(FloatingPointError):
    """An env has returned a NaN or an infinity. Its arguments say what, and in which row."""


class WrappedBatch:
    """Envs whose routes have one form, a row each. Rows are always given in ascending order.

    Args:
        envs: The env of each row.
        native: Whether `envs` repeats one env that `is_native`, instead of separate copies.

    Attributes:
        base: The `EnvBatch` beneath the transforms.
        copies: `base` if that steps copies, and otherwise None.
        tasks: With `native`, what `set_task` is given in each row, or None.
        limits: The time limit that each row's wrappers set.
        labels: What each row's wrappers add to the info of its steps.
    """

    def __init__(self, envs: Sequence[Anatomy], native: bool) -> None:
        n = len(envs)
        self.envs = envs
        self._native = native
        routes = envs[0].routes if native else [route for env in envs for route in env.routes]
        first = routes[0]

        self.base = _base_batch(routes, n, native)
        self.copies = self.base if isinstance(self.base, Copies) else None
        self._step = self.base.step if self.copies is None else self.copies.step_each
        self._space = first.base_spec.observation_space

        # What `choose` sets for each row.
        self.tasks: Sequence[Any] = ()
        self.limits = np.zeros(n)
        self.labels = infos.objects([{}] * n)
        self._routes = infos.objects([first] * n)

        # The transforms that are applied here, with their state now, on a new task and at `mark`.
        self._pipeline = first.lifted
        self._state = self._blank = self._marked = self._pipeline.initial_state(n)
        # The transforms that stepped wrappers apply, with each row's memories at `mark`.
        self._stepped = Pipeline(layer.transform for layer in first.stepped)
        self._marked_memories: dict[int, list[Tree]] = {}

        self._gaps = Gaps(first.base_spec, n) if first.gaps else None
        actions = first.base_spec.action_space
        self._masks = Masks(actions, n) if action_masks.fits(actions) else None
        self._reveal = first.reveal
        self._codes = np.zeros((n, first.reveal.width if first.reveal else 0))
        self._simulations: Any = [None] * n
        if isinstance(self.base, MujocoBatch):
            self._simulations = self.base.simulations

    @property
    def is_current(self) -> bool:
        """Whether the envs still fit the batch that was made of them."""
        bases = (route.base for env in dict.fromkeys(self.envs) for route in env.routes)
        return not isinstance(self.base, ArrayBatch) or all(map(self.base.fits, bases))

    def forbidden(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the options that some rows may not take next, if the envs have given masks."""
        known = self._masks.forbidden if self._masks else None
        return None if known is None else known[rows]

    def close(self) -> None:
        """Close the batches that a user's envs have supplied."""
        if isinstance(self.base, NativeBatches):
            self.base.close()

    def choose(self, rows: np.ndarray, choices: np.ndarray) -> None:
        """Put rows on their tasks for a trial. `choices` are those of a `MultiEnvWrapper`, or 0."""
        if self._native:
            groups = [(rows[choices == choice], choice) for choice in set(choices.tolist())]
        else:
            groups = list(zip(rows[:, None], choices.tolist(), strict=True))
        for group, choice in groups:
            route = self.envs[group[0]].routes[choice]
            self.base.load(group, route.base)
            if self._gaps and route.gaps:
                self._gaps.load(group, route.gaps.gaps)
            if route.reveal:
                self._codes[group] = [self._code(route.reveal, row) for row in group.tolist()]
            self._routes[group], self.labels[group] = route, route.labels(choice)
            self.limits[group] = route.limit or math.inf
            self._blank = trees.put(self._blank, group, route.lifted.initial_state(len(group)))
        if self.tasks:
            with_task = [row for row in rows.tolist() if self.tasks[row] is not None]
            if with_task:
                self.base.set_tasks(np.array(with_task), [self.tasks[row] for row in with_task])

    def forget(self, rows: np.ndarray) -> None:
        """Clear what the transforms remember of the task."""
        self._state = self._with(self._state, rows, self._blank)
        if self._stepped.transforms:
            for route in self._routes[rows]:
                for layer in route.stepped:
                    layer.memory = None

    def mark(self, rows: np.ndarray) -> None:
        """Keep what the transforms remember, for `rewind`."""
        self._marked = self._with(self._marked, rows, self._state)
        for row in rows.tolist():
            self._marked_memories[row] = [layer.memory for layer in self._routes[row].stepped]

    def rewind(self, rows: np.ndarray) -> None:
        """Go back to what the transforms remembered at `mark`."""
        self._state = self._with(self._state, rows, self._marked)
        for row in rows.tolist():
            memories = self._marked_memories[row]
            for layer, memory in zip(self._routes[row].stepped, memories, strict=True):
                layer.memory = memory

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Seen:
        """Start an episode in each row."""
        if self.copies:
            observations = self._reset_copies(self.copies, rows, seeds)
        else:
            observations = self.base.reset(rows, seeds)
        if self._masks:
            self._masks.note(rows, observations, self.copies.reset_infos if self.copies else ())
        if self._gaps:
            self._gaps.start(rows, seeds)
        return self._see(rows, observations, trees.take(self._state, self._index(rows)))

    def step(self, rows: np.ndarray, actions: Tree, last: np.ndarray) -> Outcome:
        """Take a step in each row. `last` says where a time limit ends the episode with it."""
        index = self._index(rows)
        levels = self._pipeline.actions(actions)
        sent = trees.copy(levels[-1])  # An env may edit its action in place.
        if self._gaps:
            sent = self._gaps.actions(rows, sent, self._simulations)
        observations, raw, terminated, truncated, info = self._step(rows, sent)
        _check_finite('reward', rows, raw)
        if self._masks:
            self._masks.note(rows, observations, info)
        ended = terminated | truncated | last
        state, rewards = self._pipeline.outcome(trees.take(self._state, index), levels, raw, ended)
        self._state = trees.put(self._state, index, state)
        if self._stepped.reward_normalizer is not None:
            normalizers = self._in_each_row(rows, self._stepped.reward_normalizer)
            raw = np.concatenate([each.raw_rewards for each in normalizers])
        return Outcome(self._see(rows, observations, state), rewards, raw, terminated, ended, info)

    def _code(self, reveal: RevealTask, row: int) -> np.ndarray:
        task = self.tasks[row] if self.tasks else None
        return reveal.known_code() if task is None else reveal.code_of(task)

    def _reset_copies(self, copies: Copies, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        for row in rows.tolist():
            copies.options[row] = self._routes[row].options
        observations = copies.reset(rows, seeds)
        for row in rows.tolist():
            anatomy, options = self.envs[row], copies.options[row]
            if options and anatomy.multi and anatomy.multi.active_task_index != options['task']:
                raise ValueError(f'A wrapper of {anatomy.env} must pass the options of reset on.')
            if self._gaps:
                self._simulations[row] = getattr(copies.envs[row].unwrapped, 'data', None)
        return observations

    def _see(self, rows: np.ndarray, observations: Tree, state: Tree) -> Seen:
        if self._space.dtype is None or self._space.dtype.kind == 'f':
            _check_observations(self._space, rows, observations)
        if self._gaps:
            observations = self._gaps.observations(rows, observations)
        if self._reveal:
            observations = self._reveal.with_codes(observations, self._codes[rows])
        observations, raw = self._pipeline.observations(observations, state)
        if (normalizer := self._stepped.observation_normalizer) is not None:
            normalizers = self._in_each_row(rows, normalizer)
            raw = trees.concatenate([each.raw_observations for each in normalizers])
            # The normaliser's clipping would hide an infinite value.
            _check_observations(normalizer.inner.observation_space, rows, raw)
        return Seen(observations, raw)

    def _in_each_row(self, rows: np.ndarray, transform: Transform) -> list[Any]:
        """Return each row's own instance of one of the stepped transforms."""
        place = self._stepped.transforms.index(transform)
        return [route.stepped[place].transform for route in self._routes[rows]]

    def _index(self, rows: np.ndarray) -> np.ndarray | None:
        return None if len(rows) == len(self.envs) else rows

    def _with(self, state: Tree, rows: np.ndarray, other: Tree) -> Tree:
        """Return a state with some of its rows taken from another."""
        index = self._index(rows)
        return trees.put(state, index, trees.take(other, index))


def _base_batch(routes: Sequence[Route], n: int, native: bool) -> Any:
    """Return the fastest `EnvBatch` that is sure to act as the routes' envs do."""
    bases: list[Any] = list({id(route.base): route.base for route in routes}.values())
    # A built-in family's batch gives just what its copies would, and can differ from row to row.
    if all(isinstance(x, ArrayEnv) and has_native_batch(x) and is_ours(x.batched) for x in bases):
        batch = bases[0].batched(n)
        if all(map(batch.fits, bases)):
            return batch
    if native:
        return NativeBatches(bases, routes[0].base_spec, n)
    first_of_each_row = routes[:: len(routes) // n]
    return Copies([route.base for route in first_of_each_row], routes[0].base_spec)


def _check_observations(space: spaces.Space, rows: np.ndarray, observations: Tree) -> None:
    if not checks.all_finite(observations):
        _check_finite('observation', rows, spaces.flat_rows(space, observations))


def _check_finite(what: str, rows: np.ndarray, values: np.ndarray) -> None:
    if not checks.all_finite(values):
        place = np.isfinite(values).reshape(len(rows), -1).all(axis=1).argmin()
        raise NotFiniteError(f'returned the {what} {values[place]}', int(rows[place]))

"""What happened step by step in an evaluation, in the env's own units.

Axes: M tasks, S steps laid end to end, T time, O observation, A action, K the numbers of a task.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from metarl_tf.core import pictures, spaces
from metarl_tf.core.trees import Tree

MOST_OBSERVED = 12
"""Only the first so many entries of an observation are kept."""

MOST_ESTIMATED = 32
"""The same, for the numbers of a task."""

_NEAR_BOUND = 0.01
"""An action is at a bound if it is within this share of its range from it."""

_KNOWN, _PARTLY_KNOWN = 0.8, 0.3


class _Stored:
    """A dataclass of arrays, which an `.npz` file holds under its `prefix`."""

    prefix: str

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a file."""
        return {f'{self.prefix}/{name}': np.asarray(x) for name, x in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self | None:
        """Invert `arrays`, or return None if they are not there."""
        start = f'{cls.prefix}/'
        own = {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}
        return cls(**own) if own else None


@dataclasses.dataclass(frozen=True, eq=False)
class Traces(_Stored):
    """The last episode on each task.

    Attributes:
        lengths: [M].
        observations: [S, O], flat. There are none if the env shows pictures.
        observation_names: [O].
        actions: [S, A], as the env got them.
        action_names: [A].
        bounds: [2, A], the least and the most of each entry; NaN for one that is not continuous.
    """

    prefix = 'traces'

    lengths: np.ndarray
    observations: np.ndarray
    observation_names: np.ndarray
    actions: np.ndarray
    action_names: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, spec: Any, lengths: Any, observations: np.ndarray, actions: Tree) -> Self:
        """Gather the rows of `kept_observations`, and those of the actions."""
        space = spec.action_space
        columns = [x.reshape(len(x), -1) for x in spaces.leaf_rows(space, actions)]
        sizes = [x.shape[1] for x in columns]
        bounds = [
            [leaf.low.ravel(), leaf.high.ravel()]
            if spaces.is_float_box(leaf)
            else np.full((2, size), np.nan)
            for leaf, size in zip(spaces.leaves(space).values(), sizes, strict=True)
        ]
        seen = spaces.leaves(spec.observation_space)
        width = observations.shape[1]
        seen_sizes = [min(leaf.flat_dim, MOST_OBSERVED) for leaf in seen.values()]
        return cls(
            lengths=np.asarray(lengths),
            observations=observations,
            observation_names=_names('observation', [*seen], seen_sizes)[:width],
            actions=np.hstack(columns, dtype=np.float32),
            action_names=_names('action', [*spaces.leaves(space)], sizes),
            bounds=np.hstack(bounds, dtype=np.float64),
        )

    @property
    def is_continuous(self) -> np.ndarray:
        """[A]."""
        return ~np.isnan(self.bounds[0])

    @property
    def starts(self) -> np.ndarray:
        """[M]: the place of each episode's first step."""
        return self.lengths.cumsum() - self.lengths

    @property
    def action_changes(self) -> np.ndarray:
        """[A]: the mean size of a change from one step of an episode to the next."""
        changes = np.delete(np.diff(self.actions, axis=0), self.starts[1:] - 1, axis=0)
        return np.abs(changes).sum(axis=0, dtype=np.float64) / max(len(changes), 1)

    @property
    def shares_at_bounds(self) -> np.ndarray:
        """[A]: the share of the steps at which an entry is within 1% of its range from a bound."""
        low, high = self.bounds
        has_range = np.abs(self.bounds).max(axis=0) < np.finfo(np.float32).max
        margin = np.where(has_range, _NEAR_BOUND * (high - low), 0)
        return ((self.actions <= low + margin) | (self.actions >= high - margin)).mean(axis=0)

    def episode(self, task: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the [T, O] observations and the [T, A] actions on one task."""
        steps = slice(self.starts[task], self.starts[task] + self.lengths[task])
        return self.observations[steps], self.actions[steps]


@dataclasses.dataclass(frozen=True, eq=False)
class TaskEstimates(_Stored):
    """What an agent took each task to be, at each step of its trial there.

    Attributes:
        names: [K].
        truths: [M, K].
        values: [M, T, K]. A trial that ended sooner repeats its last estimate.
    """

    prefix = 'estimates'

    names: np.ndarray
    truths: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, estimator: Any, tasks: Sequence[Any], trials: Sequence[np.ndarray]) -> Self | None:
        """Gather each trial's [T, K] estimates. Numbers that all the tasks share are left out."""
        truths = np.array([estimator.numbers_of(task) for task in tasks])
        varies = np.ptp(truths, axis=0) > 0
        if not varies.any():
            return None
        times = np.arange(max(map(len, trials)))
        values = np.array([trial[np.minimum(times, len(trial) - 1)] for trial in trials])
        return cls(np.array(estimator.names)[varies], truths[:, varies], values[..., varies])

    def r_squared(self, step: int = -1) -> np.ndarray:
        """Return [K]: the share of each number's variance over the tasks that a step explains."""
        errors = np.square(self.values[:, step] - self.truths).mean(axis=0)
        return 1 - errors / self.truths.var(axis=0)


def how_well_known(r_squared: float) -> str:
    """Put an R squared into words."""
    if r_squared >= _KNOWN:
        return 'works out'
    return 'partly works out' if r_squared >= _PARTLY_KNOWN else 'cannot work out'


def kept_observations(own: spaces.Space, space: spaces.Space, values: Any) -> np.ndarray:
    """Return [S, O] of some values of a `space`, which begin with the env's `own` observation."""
    if pictures.pictures_in(own):
        return np.zeros((len(values), 0), np.float32)
    return spaces.network_input(space, values)[:, : min(own.flat_dim, MOST_OBSERVED)].copy()


def _names(kind: str, paths: Sequence[str], sizes: Sequence[int]) -> np.ndarray:
    return np.array(
        [
            f'{path or kind}[{i}]' if size > 1 else path or kind
            for path, size in zip(paths, sizes, strict=True)
            for i in range(size)
        ]
    )

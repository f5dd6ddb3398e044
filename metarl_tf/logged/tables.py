"""Trials from a CSV file of a plant's log, which has a row for each step.

Axes: R rows, N episodes.
"""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metarl_tf.analysis.tables import Form, read_table
from metarl_tf.core import action_masks, checks, spaces, trees
from metarl_tf.core.specs import EnvSpec
from metarl_tf.logged.columns import Columns, as_column, flat_masks, outside_bounds

_LONGEST_GAP = 1.5
"""Rows are missing where a step takes this many times as long as usual."""

_FLAGS = {'true': 1, 'false': 0}


class Names(NamedTuple):
    """A log's columns, as `load_trials` describes them."""

    observation: Sequence[str]
    action: Sequence[str]
    reward: str
    episode: str | None
    trial: str | None
    step: str | None
    task: Sequence[str]
    action_mask: Sequence[str]


def read_log(path: Path, names: Names, spec: EnvSpec) -> Columns:
    """Read a log, and name the first row that has a fault."""
    log = _Log(path, names)
    starts, trials = log.episodes(names)
    log.check_order(names.step or 'step', starts)
    ends = np.append(starts[1:], len(log.frame)) - 1
    # A last row with no action and no reward holds what followed the episode's last action.
    is_step = np.ones(len(log.frame), bool)
    is_step[ends] = log.frame.iloc[ends][[*names.action, names.reward]].notna().any(axis=1)
    lengths = np.add.reduceat(is_step, starts, dtype=np.int64)
    log.refuse(starts[lengths == 0], 'begins an episode that has no action')
    log.complete(~is_step, names)

    seen = log.values(spec.observation_space, names.observation, 'observation')
    observations = as_column(spec.observation_space, seen)
    actions = log.values(spec.action_space, names.action, 'action', is_step)
    outside = np.flatnonzero(is_step)[outside_bounds(spec.action_space, actions)]
    log.refuse(outside, f'has an action outside {spec.action_space}', names.action)
    illegal = log.illegal(spec.action_space, names.action_mask, seen)
    return Columns(
        spec=spec,
        observations=observations[is_step],
        last_observations=observations[ends],
        actions=as_column(spec.action_space, actions),
        rewards=log.numbers(names.reward, is_step).astype(np.float32),
        costs=log.numbers('cost', is_step).astype(np.float32) if 'cost' in log.frame else None,
        lengths=lengths,
        terminated=log.terminated(starts, lengths, is_step),
        trials=trials,
        tasks=log.tasks(names.task, starts[np.diff(trials, prepend=-1) > 0]),
        illegal=None if illegal is None else illegal[is_step],
        last_illegal=None if illegal is None else illegal[ends],
    )


class _Log:
    """A table whose faults are reported by their rows, as a spreadsheet numbers those."""

    def __init__(self, path: Path, names: Names) -> None:
        numbers = [*names.observation, *names.action, *names.action_mask, *names.task]
        numbers += [names.reward, 'cost']
        labels = [name for name in (names.episode, names.trial, names.step) if name is not None]
        needed = [*numbers[:-1], *labels]
        form = Form(
            names=[*needed, 'step', 'cost', 'terminated'],
            in_header=needed,
            numbers=re.compile('|'.join(map(re.escape, numbers))),
        )
        self.path = path
        self.frame = read_table(path, form)
        if self.frame.empty:
            raise ValueError(f'{path} has no rows.')
        for name in needed:
            if name not in self.frame:
                raise ValueError(
                    f'{path} has no column {name!r}, but {", ".join(map(repr, self.frame))}.'
                    f'{checks.suggestion(name, self.frame.columns)}'
                )

    def refuse(self, rows: np.ndarray, fault: str, shown: Sequence[str] = ()) -> None:
        """Raise if there are any of these rows, with what the first has in some columns."""
        if not len(rows):
            return
        cells = ', '.join(f'{name} is {self.frame[name].iloc[rows[0]]!s:.40}' for name in shown)
        others = f' So do {len(rows) - 1:,} more rows.' if len(rows) > 1 else ''
        raise ValueError(
            f'Row {self.frame.index[rows[0]]} of {self.path} {fault}'
            f'{f": {cells}" if cells else ""}.{others}'
        )

    def complete(self, is_closing: np.ndarray, names: Names) -> None:
        """Fill the blanks in the rows that close an episode, which need only an observation."""
        frame = self.frame
        for name in names.task:
            frame[name] = frame[name].mask(is_closing, frame[name].ffill())
        for name in names.action_mask:
            frame[name] = frame[name].astype(object).mask(is_closing & frame[name].isna(), 1)

    def numbers(self, name: str, chosen: Any = slice(None)) -> np.ndarray:
        """Return a column's numbers in the chosen rows, none of which may lack one."""
        cells, rows = self.frame[name][chosen], np.arange(len(self.frame))[chosen]
        self.refuse(rows[cells.isna()], f'has no {name}')
        if cells.dtype.kind not in 'biuf':
            cells = cells.astype(str).str.strip().str.lower().astype(object)
            cells = cells.map(_FLAGS).fillna(pd.to_numeric(cells, errors='coerce'))
        values = cells.to_numpy(np.float64)
        is_sound = np.abs(values) <= np.finfo(np.float32).max
        self.refuse(rows[~is_sound], 'needs a finite number', [name])
        return values

    def values(
        self, space: spaces.Space, names: Sequence[str], kind: str, chosen: Any = slice(None)
    ) -> trees.Tree:
        """Return rows of a space, from one column for each of its entries."""
        leaves = spaces.leaves(space).values()
        sizes = [math.prod(leaf.shape) for leaf in leaves]
        if sum(sizes) != len(names):
            raise ValueError(f'{kind} names {len(names)} columns, but {space} has {sum(sizes)}.')
        rows, columns, parts = np.arange(len(self.frame))[chosen], iter(names), []
        for leaf, size in zip(leaves, sizes, strict=True):
            own = [*itertools.islice(columns, size)]
            values = np.stack([self.numbers(name, chosen) for name in own], axis=1)
            if not spaces.is_float_box(leaf):
                low, high = (np.ravel(bound) for bound in spaces.integer_range(leaf))
                wrong = ((values % 1 != 0) | (values < low) | (values >= high)).any(axis=1)
                self.refuse(rows[wrong], f'has an {kind} outside {leaf}', own)
            parts.append(values.reshape(len(values), *leaf.shape).astype(leaf.dtype))
        return spaces.from_leaves(space, iter(parts))

    def illegal(
        self, space: spaces.Space, names: Sequence[str], seen: trees.Tree
    ) -> np.ndarray | None:
        """Return what each row's action mask rules out. It is in some columns, or is `seen`."""
        if not action_masks.fits(space):
            if names:
                raise ValueError(f'action_mask is for Discrete and MultiDiscrete, not {space}.')
            return None
        if names:
            return self.values(spaces.MultiBinary(space.flat_dim), names, action_masks.KEY) == 0
        masks = action_masks.given_with(seen, None)
        return None if masks is None else flat_masks(masks) == 0

    def episodes(self, names: Names) -> tuple[np.ndarray, np.ndarray]:
        """Return [N]: the row at which each episode starts, and the number of its trial."""
        keys = [name for name in (names.trial, names.episode) if name is not None]
        starts = self._runs(keys)
        if names.trial is None:
            return starts, np.arange(len(starts))
        return starts, self._runs([names.trial]).searchsorted(starts, 'right') - 1

    def terminated(
        self, starts: np.ndarray, lengths: np.ndarray, is_step: np.ndarray
    ) -> np.ndarray:
        """Return [N]: whether each episode's last step is marked, or the row that closes it."""
        flags = np.zeros(len(self.frame), bool)
        if 'terminated' in self.frame:
            is_read = is_step | self.frame['terminated'].notna().to_numpy()
            flags[is_read] = self.numbers('terminated', is_read) != 0
        early = np.setdiff1d(np.flatnonzero(flags & is_step), starts + lengths - 1)
        self.refuse(early, 'is terminated, but its episode goes on')
        return np.logical_or.reduceat(flags, starts)

    def check_order(self, name: str, starts: np.ndarray) -> None:
        """Refuse steps that do not follow each other evenly, if there is a column to tell by."""
        if name not in self.frame:
            return
        changes = np.diff(self.numbers(name))
        rows = np.setdiff1d(np.arange(1, len(self.frame)), starts, assume_unique=True)
        changes = changes[rows - 1]
        self.refuse(rows[changes <= 0], 'is out of order', [name])
        if len(rows):
            is_late = changes > _LONGEST_GAP * np.quantile(changes, 0.5, method='lower')
            self.refuse(rows[is_late], 'follows a gap, so a new episode should begin there', [name])

    def tasks(self, names: Sequence[str], firsts: np.ndarray) -> list[dict[str, float]] | None:
        """Return the task of each trial, given the rows at which the trials start."""
        columns = {name: self.numbers(name) for name in names}
        for name, values in columns.items():
            changed = np.setdiff1d(np.flatnonzero(np.diff(values)) + 1, firsts)
            self.refuse(changed, 'has another task than the rest of its trial', [name])
        return [{k: x[row].item() for k, x in columns.items()} for row in firsts] if names else None

    def _runs(self, keys: list[str]) -> np.ndarray:
        """Return the rows at which some columns' values change. No values may come back later."""
        if not keys:
            return np.zeros(1, np.int64)
        labels = self.frame[keys].copy()
        for key in keys:
            self.refuse(np.flatnonzero(labels[key].isna()), f'has no {key}')
            if labels[key].dtype.kind not in 'biuf':
                labels[key] = labels[key].astype(str).str.strip()
        groups = labels.groupby(keys, sort=False).ngroup().to_numpy()
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        again = starts[groups[starts] != np.arange(len(starts))]
        self.refuse(again[:1], f'is out of order, since its {keys[-1]} has ended already', keys)
        return starts

"""The replay buffer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metarl_tf.core import checks, seeding
from metarl_tf.core.batches import EpisodeBatch, StepType
from metarl_tf.replay_buffer.ring import Ring
from metarl_tf.replay_buffer.transitions import narrow, transitions_of
from metarl_tf.saving import Saveable
from metarl_tf.saving.chunks import Arrays

_EPISODE, _LAST = '_episode', '_last'
"""Two more columns: the number of the first row of each row's episode, and whether it ends it."""

BOOKKEEPING_BYTES = 9
_BY_HAND = -1


class PathBuffer(Saveable):
    """Holds the newest transitions, each a few named arrays, and knows their episodes.

    Floats are kept as float32; integers and booleans keep their dtype. Memory is taken as the
    buffer fills, so a large capacity costs nothing by itself.

    Args:
        capacity_in_transitions: Beyond this many, the oldest transitions are dropped.
    """

    saved = ('contents', 'unfinished')

    def __init__(self, capacity_in_transitions: int) -> None:
        self.capacity = checks.count('capacity_in_transitions', capacity_in_transitions, 1, 2**62)
        self.clear()

    def __len__(self) -> int:
        return len(self._ring)

    def __bool__(self) -> bool:
        return True  # So that `buffer or default` does not drop a buffer that is still empty.

    @property
    def n_transitions_stored(self) -> int:
        """The number of transitions that it holds."""
        return len(self)

    @property
    def contents(self) -> dict[str, Any]:
        """The transitions, as chunks that a snapshot writes only once."""
        return self._ring.chunks()

    @contents.setter
    def contents(self, contents: dict[str, Any]) -> None:
        self._ring = Ring.from_chunks(self.capacity, **contents)

    def clear(self) -> None:
        """Drop everything."""
        self._ring = Ring(self.capacity)
        self.unfinished: dict[int, int] = {}

    def add_episode_batch(self, episodes: EpisodeBatch, **more: np.ndarray) -> None:
        """Add episodes or fragments, as `transitions_of` describes, with any more columns."""
        infos, first_rows = episodes.episode_infos, self._ring.stop + episodes.starts
        unfinished, last = dict(self.unfinished), np.zeros(len(episodes.rewards), bool)
        last[episodes.ends] = infos.get('finished', True)
        if 'finished' in infos:
            continues = [len(earlier) > 0 for earlier in infos['earlier_rewards']]
            for i, slot in enumerate(infos['slot'].tolist()):
                first_row = unfinished.pop(slot, -1)  # -1 if its start was never seen.
                first_rows[i] = first_row if continues[i] else first_rows[i]
                if episodes.step_types[episodes.ends[i]] < StepType.TERMINAL:
                    unfinished[slot] = int(first_rows[i])
        held = self._ring.columns.get('observations')  # Format 1 has pictures in a Dict as floats.
        self._append(
            _as_columns(transitions_of(episodes, held is None or held.dtype == np.uint8) | more),
            np.repeat(first_rows, episodes.lengths),
            last,
        )
        self.unfinished = unfinished

    def add_path(self, path: Mapping[str, Any]) -> None:
        """Add one whole episode: arrays of the same length, under any names."""
        columns = _as_columns(path)
        size = len(next(iter(columns.values())))
        if size > self.capacity:
            raise ValueError(f'The path has {size} steps, but the capacity is {self.capacity}.')
        self._append(columns, np.full(size, self._ring.stop), np.arange(size) == size - 1)

    def add_transition(self, transition: Mapping[str, Any], *, last: bool = False) -> None:
        """Add one transition. It continues the previous one's episode, unless that was `last`."""
        first_row = self.unfinished.get(_BY_HAND, self._ring.stop)
        columns = _as_columns({name: [value] for name, value in transition.items()})
        self._append(columns, np.array([first_row]), np.array([bool(last)]))
        self.unfinished[_BY_HAND] = first_row
        if last:
            del self.unfinished[_BY_HAND]

    def sample_transitions(
        self, batch_size: int, rng: np.random.Generator | None = None, *, by: str | None = None
    ) -> dict[str, np.ndarray]:
        """Return [B, ...] for each name, drawn uniformly with replacement.

        Args:
            batch_size: B.
            rng: By default, one that follows the run seed.
            by: A column of small whole numbers, such as tasks'. Its values take turns, so that
                each has an equal share of any run of the rows, however rare it is in the buffer.
        """
        checks.count('batch_size', batch_size, maximum=checks.MAX_BATCH_STEPS)
        if not len(self):
            raise ValueError('The buffer is empty, so there is nothing to sample.')
        ring, rng = self._ring, _or_next(rng)
        if by is None:
            return ring.take(rng.integers(ring.start, ring.stop, batch_size), self._names())
        checks.choice('by', by, self._names())
        groups = ring.take(np.arange(ring.start, ring.stop), [by])[by]
        counts = np.bincount(groups)
        turns = np.resize(rng.permutation(np.flatnonzero(counts)), batch_size)
        places = counts.cumsum()[turns] - 1 - rng.integers(counts[turns])
        return ring.take(ring.start + groups.argsort(kind='stable')[places], self._names())

    def sample_path(self, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """Return [T, ...] for each name: one of the episodes that it holds from start to end."""
        ring, whole = self._ring, np.zeros(0, int)
        numbers = np.arange(ring.start, ring.stop)
        if len(ring):
            episodes, last = ring.take(numbers, (_EPISODE, _LAST)).values()
            whole = episodes[last & (episodes >= ring.start)]
        if not len(whole):
            raise ValueError('The buffer holds no whole episode.')
        return ring.take(numbers[episodes == _or_next(rng).choice(whole)], self._names())

    def sample_windows(
        self,
        batch_size: int,
        length: int,
        rng: np.random.Generator | None = None,
        reward_focus: float = 0.0,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return runs of consecutive steps, each from one episode whose start is still held.

        An episode that fits in a window comes whole. A longer one comes as much more often as it
        is longer, so that steps are about equally likely.

        Args:
            batch_size: B.
            length: T.
            rng: By default, one that follows the run seed.
            reward_focus: The chance that a run is around a step whose `rewards` is not zero.

        Returns:
            [B, T, ...] for each name, and [B, T] places in the episodes, from 0. Past an episode's
            end its last step is repeated, and the place is -1.
        """
        size = checks.count('batch_size', batch_size) * checks.count('length', length)
        checks.count('batch_size x length', size, maximum=checks.MAX_BATCH_STEPS)
        ring, rng = self._ring, _or_next(rng)
        numbers = np.arange(ring.start, ring.stop)
        episodes = ring.take(numbers, [_EPISODE])[_EPISODE] if len(ring) else numbers
        numbers, episodes = numbers[episodes >= ring.start], episodes[episodes >= ring.start]
        if not len(numbers):
            raise ValueError('The buffer holds no episode from its start.')
        order = episodes.argsort(kind='stable')  # The fragments of several envs lie mixed.
        firsts = np.flatnonzero(np.diff(episodes[order], prepend=-1))
        lengths = np.diff(firsts, append=len(order))
        weights = np.maximum(lengths, length)
        drawn = rng.choice(len(firsts), (batch_size, 1), p=weights / weights.sum())
        centres = firsts[drawn] + rng.integers(lengths[drawn])
        paid = (
            np.flatnonzero(ring.take(numbers, ['rewards'])['rewards'][order])
            if reward_focus
            else ()
        )
        if len(paid):
            focused = rng.random(centres.shape) < reward_focus
            centres = np.where(focused, rng.choice(paid, centres.shape), centres)
            drawn = firsts.searchsorted(centres, 'right') - 1
        firsts, lengths = firsts[drawn], lengths[drawn]
        # A window is centred on a step, and then moved inside its episode.
        starts = (centres - firsts - length // 2).clip(0, np.maximum(lengths - length, 0))
        places = starts + np.arange(length)
        rows = numbers[order[firsts + np.minimum(places, lengths - 1)]]
        return ring.take(rows, self._names()), np.where(places < lengths, places, -1)

    def _names(self) -> list[str]:
        return [name for name in self._ring.columns if name not in (_EPISODE, _LAST)]

    def _append(self, columns: Arrays, first_rows: np.ndarray, last: np.ndarray) -> None:
        held = self._ring.columns
        if held and set(self._names()) != columns.keys():
            raise ValueError(f'The buffer holds {self._names()}, but was given {list(columns)}.')
        for name, new in columns.items() if held else ():
            old = held[name]
            fits = old.dtype.kind == 'f' or np.array_equal(new, new.astype(old.dtype))
            if new.shape[1:] != old.shape[1:] or not fits:
                raise ValueError(
                    f'The buffer holds {name} as {old.dtype} of shape {old.shape[1:]}, but was '
                    f'given {new.dtype} of shape {new.shape[1:]}.'
                )
        self._ring.append(columns | {_EPISODE: first_rows.astype(np.int64), _LAST: last})


def _as_columns(path: Mapping[str, Any]) -> Arrays:
    columns = {}
    for name, values in path.items():
        array = np.asarray(values)
        if not isinstance(name, str) or name in (_EPISODE, _LAST):
            raise ValueError(f'{name!r} cannot be the name of a column.')
        if array.dtype.kind not in 'biuf' or not array.ndim:
            raise TypeError(f'{name} must be an array of numbers, but got {values!r}.')
        columns[name] = narrow(array)
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f'A path needs arrays of one length, above 0, but got {lengths}.')
    return columns


def _or_next(rng: np.random.Generator | None) -> np.random.Generator:
    return rng or np.random.default_rng(seeding.next_seed('replay'))

"""The replay buffer."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch, StepType
from metarl_tf.core.specs import EnvSpec
from metarl_tf.replay_buffer.ring import Ring
from metarl_tf.replay_buffer.transitions import narrow, transitions_of
from metarl_tf.replay_buffer.units import Units
from metarl_tf.saving import Saveable
from metarl_tf.saving.chunks import Arrays
from metarl_tf.transforms import Pipeline

_EPISODE, _LAST = '_episode', '_last'
"""Two more columns: the number of the first row of each row's episode, and whether it ends it."""

BOOKKEEPING_BYTES = 9
"""What those two columns add to each row."""

_BY_HAND = -1
"""The key, in `unfinished`, of the episode that `add_transition` is adding."""


class PathBuffer(Saveable):
    """Holds the newest transitions, each a few named arrays, and knows their episodes.

    Floats are kept as float32; integers and booleans keep their dtype. Memory is taken as the
    buffer fills, so a large capacity costs nothing by itself. All of its batches are held in the
    same spaces: those of the env that it is told to `serve`, or else of the first.

    Args:
        capacity_in_transitions: Beyond this many, the oldest transitions are dropped.

    Attributes:
        units: The spaces of its rows, if they are known.
        awaits_env: Whether it belongs to an algorithm that will call `serve` later. Until then it
            holds bounded actions in [-1, 1], so batches may be in those units or in the env's own.
        unfinished: For each env slot whose episode goes on, the number of the episode's first row.
    """

    saved = ('contents', 'unfinished')
    is_saved_unlisted = True

    def __init__(self, capacity_in_transitions: int) -> None:
        self.capacity = checks.count('capacity_in_transitions', capacity_in_transitions, 1, 2**62)
        self.units: Units | None = None
        self.awaits_env = False
        self._serves = False
        self._checked: tuple[Any, ...] = (None,)  # The last batch's spaces, and the units then.
        self._by_hand: list[list[int]] = []  # The runs of rows that came with no spaces.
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
    def names(self) -> list[str]:
        """The names of each transition's arrays, which the first transitions set."""
        return [name for name in self._ring.columns if name not in (_EPISODE, _LAST)]

    @property
    def contents(self) -> dict[str, Any]:
        """The transitions, as chunks that a snapshot writes only once, and their units."""
        if self.units is None:
            return self._ring.chunks()
        units = vars(self.units) | {'serves': self._serves, 'by_hand': self._by_hand}
        return self._ring.chunks() | {'units': units}

    @contents.setter
    def contents(self, contents: dict[str, Any]) -> None:
        self._ring = Ring.from_chunks(self.capacity, contents['start'], contents['chunks'])
        units = dict(contents.get('units', {}))
        if units:
            self._serves = units.pop('serves')
            self._by_hand = units.pop('by_hand')
            self.units = Units(**units)

    @property
    def packs_pictures(self) -> bool:
        """Whether new rows may hold pictures as bytes. A stored buffer may have them as floats."""
        held = self._ring.columns.get('observations')
        return held is None or held.dtype == np.uint8

    def clear(self) -> None:
        """Drop everything."""
        self._ring = Ring(self.capacity)
        self.unfinished: dict[int, int] = {}
        self._by_hand = []
        if not self._serves:
            self.units = None

    def serve(self, spec: EnvSpec, pipeline: Pipeline) -> None:
        """Hold rows as they are sampled from an env, and convert or refuse the rows it has now.

        Args:
            spec: The env's spec, above its transforms.
            pipeline: Those transforms.
        """
        units = Units.of_env(spec, pipeline)
        if len(self) and self.units is not None:
            what = "The buffer's transitions are not of this env"
            units.check(self.units, what)
            if self._serves:  # Its bounds are another env's own, even if they are [-1, 1].
                units.bare().check(self.units, what)
        if 'actions' in self._ring.columns:
            self._convert_actions(units)
        self.units = units
        self._serves = True
        self._by_hand = []

    def add_episode_batch(self, episodes: EpisodeBatch, **more: np.ndarray) -> None:
        """Add episodes or fragments, as `transitions_of` describes, with any more columns.

        Actions in the env's own units are converted to the policy's. Other spaces are refused.
        """
        given = episodes.raw_observation_space, episodes.env_spec.action_space
        is_checked = all(map(operator.is_, self._checked, (*given, self.units)))
        units = self.units if is_checked else self._units_with(episodes)
        self._add_episodes(episodes, more, units)
        self.units = units
        self._checked = *given, units

    def add_own_batch(self, episodes: EpisodeBatch, **more: np.ndarray) -> None:
        """Add episodes with no check of their spaces, to a buffer that only its algorithm fills."""
        self._add_episodes(episodes, more, None)

    def add_path(self, path: Mapping[str, Any]) -> None:
        """Add one whole episode: arrays of the same length, under any names."""
        columns = _as_columns(path)
        size = len(next(iter(columns.values())))
        if size > self.capacity:
            raise ValueError(f'The path has {size} steps, but the capacity is {self.capacity}.')
        self._add_by_hand(columns, np.full(size, self._ring.stop), np.arange(size) == size - 1)

    def add_transition(self, transition: Mapping[str, Any], *, last: bool = False) -> None:
        """Add one transition. It continues the previous one's episode, unless that was `last`."""
        first_row = self.unfinished.get(_BY_HAND, self._ring.stop)
        columns = _as_columns({name: [value] for name, value in transition.items()})
        self._add_by_hand(columns, np.array([first_row]), np.array([bool(last)]))
        if last:
            self.unfinished.pop(_BY_HAND, None)
        else:
            self.unfinished[_BY_HAND] = first_row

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
        ring = self._ring
        rng = _given_or_seeded(rng)
        if by is None:
            return ring.take(rng.integers(ring.start, ring.stop, batch_size), self.names)
        checks.choice('by', by, self.names)
        groups = ring.column(by, np.arange(ring.start, ring.stop))
        counts = np.bincount(groups)
        turns = np.resize(rng.permutation(np.flatnonzero(counts)), batch_size)
        # A place among the rows when they are sorted by group.
        places = counts.cumsum()[turns] - 1 - rng.integers(counts[turns])
        return ring.take(ring.start + groups.argsort(kind='stable')[places], self.names)

    def sample_path(self, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """Return [T, ...] for each name: one of the episodes that it holds from start to end."""
        ring = self._ring
        whole = np.zeros(0, int)
        numbers = np.arange(ring.start, ring.stop)
        if len(ring):
            episodes, last = ring.take(numbers, (_EPISODE, _LAST)).values()
            whole = episodes[last & (episodes >= ring.start)]
        if not len(whole):
            raise ValueError('The buffer holds no whole episode.')
        return ring.take(numbers[episodes == _given_or_seeded(rng).choice(whole)], self.names)

    def sample_windows(
        self,
        batch_size: int,
        length: int,
        rng: np.random.Generator | None = None,
        reward_focus: float = 0.0,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return runs of consecutive steps, each from one episode whose start is still held.

        An episode that fits in a window comes whole. A longer one is drawn in proportion to its
        length, so that steps are about equally likely.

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
        ring = self._ring
        rng = _given_or_seeded(rng)
        numbers = np.arange(ring.start, ring.stop)
        episodes = ring.column(_EPISODE, numbers) if len(ring) else numbers
        has_start = episodes >= ring.start
        numbers, episodes = numbers[has_start], episodes[has_start]
        if not len(numbers):
            raise ValueError('The buffer holds no episode from its start.')
        # The fragments of several envs lie mixed. From here on, rows are in order of episode.
        order = episodes.argsort(kind='stable')
        firsts = np.flatnonzero(np.diff(episodes[order], prepend=-1))
        lengths = np.diff(firsts, append=len(order))
        weights = np.maximum(lengths, length)
        drawn = rng.choice(len(firsts), (batch_size, 1), p=weights / weights.sum())
        centres = firsts[drawn] + rng.integers(lengths[drawn])
        if reward_focus:
            rewarded = np.flatnonzero(ring.column('rewards', numbers)[order])
            if len(rewarded):
                focused = rng.random(centres.shape) < reward_focus
                centres = np.where(focused, rng.choice(rewarded, centres.shape), centres)
                drawn = firsts.searchsorted(centres, 'right') - 1
        firsts, lengths = firsts[drawn], lengths[drawn]
        # A window is centred on a step, and then moved inside its episode.
        starts = (centres - firsts - length // 2).clip(0, np.maximum(lengths - length, 0))
        places = starts + np.arange(length)
        rows = numbers[order[firsts + np.minimum(places, lengths - 1)]]
        return ring.take(rows, self.names), np.where(places < lengths, places, -1)

    def _convert_actions(self, units: Units) -> None:
        """Bring the actions into new units. Those that came with no space must be in them."""
        ring = self._ring
        by_hand = np.zeros(len(ring), bool)
        for start, stop in self._by_hand:
            by_hand[max(start - ring.start, 0) : max(stop - ring.start, 0)] = True
        numbers = np.arange(ring.start, ring.stop)
        units.check_bounds(ring.column('actions', numbers[by_hand]))
        if self.units is not None and not by_hand.all():
            held = ring.column('actions', numbers[~by_hand])
            converted = units.convert(held, self.units.action_space)
            if converted is not held:
                ring.put(numbers[~by_hand], 'actions', converted)

    def _units_with(self, episodes: EpisodeBatch) -> Units:
        """Return the units that it has once it holds a batch, or refuse the batch."""
        actions = episodes.env_spec.action_space
        given = Units(episodes.raw_observation_space, actions, actions)
        held = self.units
        if held is None:
            return given.normalized() if self.awaits_env else given
        # If all actions so far were in [-1, 1], the env's own bounds are still unknown.
        bounds_unknown = (
            held.bare_action_space == held.action_space == given.normalized().action_space
        )
        if self.awaits_env and not self._serves and bounds_unknown:
            held = dataclasses.replace(held, bare_action_space=actions)
        held.check(given, 'The batch does not fit the buffer')
        return held

    def _add_episodes(self, episodes: EpisodeBatch, more: Arrays, units: Units | None) -> None:
        infos = episodes.episode_infos
        first_rows = self._ring.stop + episodes.starts
        unfinished = dict(self.unfinished)
        last = np.zeros(len(episodes.rewards), bool)
        last[episodes.ends] = infos.get('finished', True)
        if 'finished' in infos:  # These are fragments, which may continue their slots' episodes.
            continues = [len(earlier) > 0 for earlier in infos['earlier_rewards']]
            for i, slot in enumerate(infos['slot'].tolist()):
                first_row = unfinished.pop(slot, -1)  # -1 if its start was never seen.
                if continues[i]:
                    first_rows[i] = first_row
                if episodes.step_types[episodes.ends[i]] < StepType.TERMINAL:
                    unfinished[slot] = int(first_rows[i])
        columns = transitions_of(episodes, self.packs_pictures)
        if units is not None:
            columns['actions'] = units.convert(columns['actions'], episodes.env_spec.action_space)
        self._append(_as_columns(columns | more), np.repeat(first_rows, episodes.lengths), last)
        self.unfinished = unfinished

    def _add_by_hand(self, columns: Arrays, first_rows: np.ndarray, last: np.ndarray) -> None:
        if self._serves and self.units is not None and 'actions' in columns:
            self.units.check_bounds(columns['actions'])
        start = self._ring.stop
        self._append(columns, first_rows, last)
        if not self._serves:
            if self._by_hand and self._by_hand[-1][1] == start:
                start = self._by_hand.pop()[0]
            self._by_hand.append([start, self._ring.stop])

    def _append(self, columns: Arrays, first_rows: np.ndarray, last: np.ndarray) -> None:
        if self._ring.columns:
            self._check_like_held(columns)
        self._ring.append(columns | {_EPISODE: first_rows.astype(np.int64), _LAST: last})

    def _check_like_held(self, columns: Arrays) -> None:
        if set(self.names) != columns.keys():
            raise ValueError(f'The buffer holds {self.names}, but was given {list(columns)}.')
        for name, new in columns.items():
            old = self._ring.columns[name]
            fits = old.dtype.kind == 'f' or np.array_equal(new, new.astype(old.dtype))
            if new.shape[1:] != old.shape[1:] or not fits:
                raise ValueError(
                    f'The buffer holds {name} as {old.dtype} of shape {old.shape[1:]}, but was '
                    f'given {new.dtype} of shape {new.shape[1:]}.'
                )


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


def _given_or_seeded(rng: np.random.Generator | None) -> np.random.Generator:
    return rng or np.random.default_rng(seeding.next_seed('replay'))

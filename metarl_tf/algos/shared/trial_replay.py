"""Trials as the paths of a replay buffer, and as sequences that a memory can learn from.

Axes: S steps, N sequences, T time, O flat observation, A flat action.
"""

import copy
import itertools
from typing import Self

import numpy as np

from metarl_tf.algos.shared import task_prediction
from metarl_tf.algos.shared.rare_rewards import Guide
from metarl_tf.algos.shared.replay import Feed
from metarl_tf.algos.shared.sequences import trial_clock
from metarl_tf.core import spaces
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import CLOCK_SIZE, EpisodeBatch
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.replay_buffer.transitions import transitions_of
from metarl_tf.saving.chunks import Arrays
from metarl_tf.transforms import Normalize, RL2Inputs

_CLOCK_BYTES = 2 * 4 * CLOCK_SIZE
_TARGET_UNIT = np.float32(1 / 24)
"""A task's targets are stored at each step, so each takes one byte: a whole number of these."""


class TrialReplay:
    """Stores trials in a buffer, and samples sequences of them. It has no state of its own.

    Args:
        buffer: Where the trials are kept.
        feed: What normalises them.
        episodes: The episodes of a trial.
        limit: The most steps of an episode.
        window: The steps of a sequence that are learned from; None for a whole trial.
        burn_in: Steps before the window, which only fill the memory.
        reward_focus: The share of sequences that are drawn around a reward.
        join_values: Whether a value runs on into the trial's next episode.

    Attributes:
        episodes: Those of a trial.
        length: T, the steps of a sequence.
    """

    def __init__(
        self,
        buffer: PathBuffer,
        feed: Feed,
        episodes: int,
        limit: int | None,
        *,
        window: int | None = None,
        burn_in: int = 0,
        reward_focus: float = 0.0,
        join_values: bool = True,
    ) -> None:
        if limit is None:
            raise ValueError('Trials are replayed at one length, so give max_episode_length.')
        self._buffer = buffer
        self._feed = feed
        self.episodes = episodes
        self._limit = limit
        self._burn_in = burn_in
        self._reward_focus = reward_focus
        self._join_values = join_values
        self._longest = episodes * limit
        self.length = min(self._longest, burn_in + (window or self._longest))
        if buffer.capacity < self._longest:
            raise ValueError(
                f'A trial has up to {self._longest:,} steps, but the buffer holds only '
                f'{buffer.capacity:,}. Raise its capacity_in_transitions.'
            )

    @property
    def sequence_bytes(self) -> int:
        """About the memory that sampling one sequence takes."""
        spec = self._feed.spec
        width = 3 * spec.observation_space.flat_dim + 2 * spec.action_space.flat_dim + 9
        width += task_prediction.WIDTH
        return 4 * width * self.length

    def with_buffer(self, buffer: PathBuffer) -> Self:
        """Return a replay of another buffer, with the same settings."""
        other = copy.copy(self)
        other._buffer = buffer
        return other

    def check_room(self, n_trials: int) -> None:
        """Refuse to add this many more trials if they would not fit in memory."""
        self.check_steps(n_trials * self._longest)

    def check_steps(self, n_steps: int) -> None:
        """Refuse to add this many more steps if they would not fit in memory."""
        self._feed.check_room(self._buffer, n_steps, _CLOCK_BYTES + task_prediction.WIDTH)

    def add(
        self,
        batch: EpisodeBatch,
        task_targets: np.ndarray | None = None,
        chained: bool = True,
        costs: np.ndarray | None = None,
    ) -> None:
        """Store each trial as one path.

        Args:
            batch: Whole trials.
            task_targets: A row for each of them. They are kept if the buffer began with such.
            chained: Whether each episode leads on to the next.
            costs: [S], to be kept as a column of that name.
        """
        columns = transitions_of(batch, self._buffer.packs_pictures)
        columns['actions'] = spaces.network_input(batch.env_spec.action_space, columns['actions'])
        trial_ends = batch.ends[self.episodes - 1 :: self.episodes]
        clock = np.zeros((len(batch.rewards), CLOCK_SIZE), np.float32)
        if chained and self.episodes > 1:
            inner_ends = np.setdiff1d(batch.ends, trial_ends)
            columns['next_observations'][inner_ends] = columns['observations'][inner_ends + 1]
            if self._join_values:
                columns['terminals'] = np.isin(np.arange(len(clock)), trial_ends)
            clock = trial_clock(batch, self.episodes, self._limit)
        # What follows a trial's last step has no value, so its clock does not matter.
        columns |= {'clock': clock, 'next_clock': np.roll(clock, -1, axis=0)}
        if 'task_targets' in self._buffer.names or not (len(self._buffer) or task_targets is None):
            if task_targets is None:
                task_targets = np.zeros((len(trial_ends), task_prediction.WIDTH))
            units = np.rint(task_targets / _TARGET_UNIT).clip(-127, 127).astype(np.int8)
            columns['task_targets'] = np.repeat(units, np.diff(trial_ends, prepend=-1), axis=0)
        is_discrete = isinstance(batch.env_spec.action_space, spaces.Discrete)
        if FORBIDDEN in self._buffer.names or (chained and is_discrete and not len(self._buffer)):
            columns |= _masks(batch, trial_ends)
        if costs is not None:
            columns['costs'] = costs.astype(np.float32)
        for start, stop in itertools.pairwise([0, *(trial_ends + 1)]):
            self._buffer.add_path({name: column[start:stop] for name, column in columns.items()})

    def steps(self, n: int, rng: np.random.Generator, guide: Guide | None = None) -> Arrays:
        """Return N runs of transitions, each [N, T, ...], as the policy would see them now.

        `mask` is 0 on padding, and on the burn-in of a run that starts in mid-trial. With a
        `guide`, the rewards include its bonus.
        """
        stored, places = self._buffer.sample_windows(n, self.length, rng, self._reward_focus)
        stored = {name: x.reshape(-1, *x.shape[2:]) for name, x in stored.items()}
        flat = self._feed(stored)
        if guide is not None:
            bonus = guide.nearness(stored['next_observations'])
            # Centred, so that it is no reason to end an episode, or to put off its end.
            flat['rewards'] += guide.weight * (bonus - bonus.mean())
        rows = {name: x.reshape(n, self.length, *x.shape[1:]) for name, x in flat.items()}
        if 'task_targets' in rows:
            rows['task_targets'] = rows['task_targets'] * _TARGET_UNIT
        is_warm = (places[:, :1] == 0) | (np.arange(self.length) >= self._burn_in)
        return rows | {'mask': (is_warm & (places >= 0)).astype(np.float32)}

    def sample(self, n: int, rng: np.random.Generator, guide: Guide | None = None) -> Arrays:
        """Return N sequences of chained trials, each with the observation after its last step.

        Returns:
            `observations`, [N, T + 1, O], and `clock`, [N, T + 1, 2]; `actions`, [N, T, A]; and
            `rewards`, `terminals` and `mask`, [N, T]. Any `task_targets` are [N, T, `WIDTH`]. For
            Discrete actions, `forbidden` is [N, T + 1, A]. If values are joined, `next_start` and
            `steps_left` are as `ops.losses.trial_targets` takes them. If not, `before_reset` marks
            the steps whose next observation is another episode's.
        """
        rows = self.steps(n, rng, guide)
        rows |= self._episode_ends(rows)
        for name in rows.keys() & {'observations', 'clock', FORBIDDEN}:
            both = [rows[name][:, :1], rows.pop(f'next_{name}')]
            rows[name] = np.concatenate(both, axis=1, dtype=np.float32)
        if self.episodes == 1:
            # A value goes on past the time limit, so RL2's end flag, the last input, stays down.
            rows['observations'][:, 1:, -1] = rows['observations'][:, :1, -1]
        return rows

    def _episode_ends(self, rows: Arrays) -> Arrays:
        """Return what says where the episodes end."""
        starts_another = (rows['next_clock'][..., 1] == 0) & (rows['terminals'] == 0)
        starts_another &= self.episodes > 1
        if not self._join_values:
            return {'before_reset': starts_another.astype(np.float32)}
        elapsed = np.rint(rows['clock'][..., 1] * self._limit)
        places = np.where(starts_another, np.arange(1, self.length + 1), np.inf)
        next_start = np.minimum.accumulate(places[:, ::-1], axis=1)[:, ::-1]
        if self.length == self._longest:
            usual = (rows['mask'] > 0).sum(axis=1).mean() / self.episodes
        else:
            # A step past the usual length needs the next episode's start, which a window may lack.
            usual = elapsed.max() + 1
        return {
            'next_start': np.where(next_start < np.inf, next_start, 0).astype(np.float32),
            'steps_left': (usual - elapsed).astype(np.float32),
        }


def _masks(batch: EpisodeBatch, trial_ends: np.ndarray) -> Arrays:
    """Return the options that are forbidden at each step, and at the next one of its trial."""
    blank = np.zeros((len(batch.rewards), batch.env_spec.action_space.flat_dim), bool)
    now = batch.agent_infos.get(FORBIDDEN, blank)
    following = np.roll(now, -1, axis=0)
    lasts = batch.episode_infos.get(FORBIDDEN, blank[batch.ends])
    following[trial_ends] = lasts[np.isin(batch.ends, trial_ends)]
    return {FORBIDDEN: now, f'next_{FORBIDDEN}': following}


def check_inputs_last(env: Anatomy, when: str) -> None:
    """Refuse an env whose observations may not end with RL2's inputs."""
    outermost = next(t for t in env.pipeline.transforms if not isinstance(t, Normalize))
    if env.interfering_wrapper or not isinstance(outermost, RL2Inputs):
        raise ValueError(
            f'{when}, only normalize may change observations or actions outside '
            f'RL2Env, but got {env.env}. Put the other wrappers inside it.'
        )

"""A batch as the sequences that returns run along: episodes, fragments or whole RL2 trials.

Axes: N sequences, S steps, P positions. The positions are the steps, laid end to end, with the
final observation after each sequence that bootstraps from it.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.core import infos, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.ops.padding import Capacities

_ALIGNMENT = 64
"""TensorFlow takes an array with no copy only if its address is a multiple of this."""


@dataclass(frozen=True)
class Sequences:
    """What a policy gradient needs from a batch.

    Attributes:
        inputs: [P, O], flat observations; or with `pictures_of`, [P] objects, which are the batch's
            own values and take no more memory.
        is_step: [P], false at final observations.
        clock: [P, 2], as `Baseline` defines it; None unless the sequences are trials.
        actions: [S, ...].
        rewards: [S].
        lengths: [N], in steps.
        bootstraps: [N], whether the return goes on after the last step.
        initial_states: [N, H], the actor's state at the first step. H is 0 if there is no memory,
            or if it is a cache that is blank in every row.
        has_memory: Whether the policy has.
        pictures_of: The space of the observations, if their pictures are to stay `uint8`.
        max_length: The most steps that a sequence could have.
        episode_lengths: [N, E], those of each trial's episodes; None unless they are trials.
        extras: More inputs of the loss and the baseline, each [P, ...].
        step_extras: More inputs of the loss alone, each [S, ...].
    """

    inputs: np.ndarray
    is_step: np.ndarray
    clock: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    bootstraps: np.ndarray
    initial_states: np.ndarray
    max_length: int
    has_memory: bool
    pictures_of: spaces.Space = None
    episode_lengths: np.ndarray | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    step_extras: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of_episodes(cls, batch: EpisodeBatch, state_size: int, packs: bool = False) -> 'Sequences':
        """Make each episode or fragment a sequence, which bootstraps unless the env terminated."""
        space = batch.env_spec.observation_space
        packs = packs and bool(pictures.pictures_in(space))
        bootstraps = ~batch.terminals[batch.ends]
        after = batch.ends[bootstraps] + 1
        inputs = _inputs(space, batch.observations, packs)
        finals = _inputs(space, batch.last_observations, packs)[bootstraps]
        return cls(
            inputs=np.insert(inputs, after, finals, axis=0),
            is_step=np.insert(np.ones(len(inputs), bool), after, False),
            clock=None,
            actions=batch.actions,
            rewards=batch.rewards,
            lengths=batch.lengths,
            bootstraps=bootstraps,
            initial_states=_states(batch, 1, state_size),
            max_length=max(batch.env_spec.max_episode_length or 0, batch.lengths.max()),
            has_memory=state_size > 0,
            pictures_of=space if packs else None,
        )

    @classmethod
    def of_trials(
        cls, batch: EpisodeBatch, state_size: int, episodes: int, packs: bool = False
    ) -> 'Sequences':
        """Make each run of `episodes` episodes one sequence, after which nothing follows."""
        space = batch.env_spec.observation_space
        packs = packs and bool(pictures.pictures_in(space))
        limit = max(batch.env_spec.max_episode_length or 0, batch.lengths.max())
        lengths = batch.lengths.reshape(-1, episodes).sum(axis=1)
        return cls(
            inputs=_inputs(space, batch.observations, packs),
            is_step=np.ones(len(batch.rewards), bool),
            clock=trial_clock(batch, episodes, limit),
            actions=batch.actions,
            rewards=batch.rewards,
            lengths=lengths,
            bootstraps=np.zeros(len(lengths), bool),
            initial_states=_states(batch, episodes, state_size),
            max_length=limit * episodes,
            has_memory=state_size > 0,
            pictures_of=space if packs else None,
            episode_lengths=batch.lengths.reshape(-1, episodes),
        )


def trial_clock(batch: EpisodeBatch, episodes: int, limit: int) -> np.ndarray:
    """Return [S, 2]: the shares of its trial and of its episode that lie before each step."""
    in_episode = (np.arange(len(batch.rewards)) - np.repeat(batch.starts, batch.lengths)) / limit
    episode = np.repeat(np.arange(len(batch.lengths)) % episodes, batch.lengths)
    return np.stack([(episode + in_episode) / episodes, in_episode], 1).astype(np.float32)


def _inputs(space: spaces.Space, values: np.ndarray, packs: bool) -> np.ndarray:
    return infos.objects(list(values)) if packs else spaces.network_input(space, values)


def _states(batch: EpisodeBatch, episodes: int, size: int) -> np.ndarray:
    """Return the state at the start of each run of so many episodes."""
    starts, known = batch.starts[::episodes], batch.episode_infos
    # An actor's state is no memory if the body has none: it is a latent, say.
    if size and 'state' in batch.agent_infos:
        return batch.agent_infos['state'][starts]
    if size and known.get('episode', np.zeros(1))[::episodes].any():
        raise ValueError(
            'This memory is too large for a batch to record, so it must start each sequence blank. '
            'To keep it from one episode to the next, use RL2PPO or RL2TRPO.'
        )
    if size and 'earlier_state' in known:
        blank = np.zeros(size, np.float32)
        return np.array([blank if state is None else state for state in known['earlier_state']])
    return np.zeros((len(starts), 0), np.float32)


class PaddedRows:
    """Arranges positions into the padded rows that a compiled update takes.

    With memory a row is a sequence, and arrays are [rows, T, ...]. Without, a row is one position.

    Args:
        sequences: The batch.
        capacities: The sizes of earlier batches.
        gathered: Whether an update reads only the rows that hold steps. Spare ones then cost
            little, and save compiling again when episodes begin to end early.

    Attributes:
        states: [rows, H], the state before each row.
        trained: The indices of the rows that hold steps.
        owners: The sequence of each of those.
        most_trained: How many of those there could be.
    """

    def __init__(
        self, sequences: Sequences, capacities: Capacities, gathered: bool = False
    ) -> None:
        lengths, longest = sequences.lengths, sequences.max_length
        spans, n = lengths + sequences.bootstraps, len(lengths)
        owners, positions = np.repeat(np.arange(n), spans), np.arange(spans.sum())
        is_trial = sequences.clock is not None
        max_span = longest if is_trial else longest + 1
        fixed_count = is_trial or (lengths == longest).all()
        if sequences.has_memory:
            rows = capacities.fit('rows', n, n if fixed_count else np.inf)
            # The longest sequence varies a lot, so the time limit is used unless it is far off.
            span = max_span if 4 * spans.max() >= max_span else spans.max()
            self._shape: tuple[int, ...] = (rows, capacities.fit('time', span, max_span))
            self._index = owners * self._shape[1] + positions - (np.cumsum(spans) - spans)[owners]
            self.trained = self.owners = np.arange(n)
            self.most_trained = rows
        else:
            tight = is_trial or (fixed_count and not gathered)
            rows = capacities.fit('rows', len(positions), n * max_span if tight else np.inf)
            self._shape, self._index = (rows,), positions
            self.trained, self.owners = positions[sequences.is_step], owners[sequences.is_step]
            self.most_trained = min(rows, n * longest) if fixed_count else rows
        self._step_index = self._index[sequences.is_step]
        self.states = np.zeros((rows, sequences.initial_states.shape[1]), np.float32)
        self.states[:n] = sequences.initial_states

    def place(self, values: np.ndarray) -> np.ndarray:
        """Return values for each position, or for each step, as rows with zeros elsewhere."""
        dtype = np.float32 if values.dtype.kind == 'f' else values.dtype
        rows = np.zeros((math.prod(self._shape), *values.shape[1:]), dtype)
        rows[self._index if len(values) == len(self._index) else self._step_index] = values
        return rows.reshape(self._shape + values.shape[1:])

    def observations(self, sequences: Sequences) -> Any:
        """Return the inputs as rows. Pictures are packed straight into a tensor's memory."""
        space, values = sequences.pictures_of, sequences.inputs
        if space is None:
            return self.place(values)
        found = pictures.pictures_in(space)
        width = pictures.pack(found, np.zeros((1, space.flat_dim))).shape[1]
        block = np.zeros(math.prod(self._shape) * width + _ALIGNMENT, np.uint8)
        rows = block[-block.ctypes.data % _ALIGNMENT :][: -_ALIGNMENT + len(block)].reshape(
            -1, width
        )
        for part, flat in pictures.in_parts(space, values):
            rows[self._index[part]] = pictures.pack(found, flat)
        return tf.experimental.dlpack.from_dlpack(rows.reshape(*self._shape, width).__dlpack__())

    def take(self, rows: Any) -> np.ndarray:
        """Return rows as values for each position."""
        return np.asarray(rows).reshape(-1, *rows.shape[len(self._shape) :]).take(self._index, 0)

"""Where a batch's sequences go in the table that a compiled update reads, and in which chunks.

Axes: N sequences, S steps, P positions, as in `sequences`; and T, a chunk's steps in time.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.core import pictures
from metarl_tf.ops import chunks
from metarl_tf.ops.chunks import SHORTEST_CHUNK, Capacities, Minibatches, Spans, Table
from metarl_tf.ops.loops import Rows
from metarl_tf.optimizers.first_order import FirstOrderOptimizer, Plan

FEW_SEQUENCES = 16
"""A memory takes about as long over this many sequences as over one."""

_FEW_STEPS = 400
"""In chunks of fewer steps, the cost of starting each one would show."""

_SHORTEST_HALF = 50
"""Halving a chunk to fewer steps than this would save too little to pay for a second pass."""


class Layout:
    """Puts sequences in a `Table`, whose shapes are those that the run's first batch set.

    With memory a row of a chunk is a stretch of one sequence, and without, it is one step. The
    shapes decide only the speed. They suit the first batch, and hold any later one.

    Args:
        sequences: The batch.
        capacities: The sizes that the first batch set.
        whole_sequences: Make a chunk long enough for any sequence, however short these are.

    Attributes:
        rows: The rows that an update trains on.
        owners: The sequence of each, or None if the rows are sequences.
        most_rows: How many rows there could be.
        usual_rows: How many a chunk would hold if the batch were a single minibatch.
        most_steps: How many steps there could be.
    """

    def __init__(
        self, sequences: Sequences, capacities: Capacities, whole_sequences: bool = False
    ) -> None:
        self._sequences, self._capacities = sequences, capacities
        lengths = sequences.lengths
        longest = int(lengths.max())
        self._spans = (lengths + sequences.bootstraps).astype(np.int32)
        self._owners = np.repeat(np.arange(len(lengths), dtype=np.int32), self._spans)
        self._are_trials = sequences.most_trials is not None
        has_finals = not self._are_trials or sequences.cuts is not None

        limit = chunks.room_for(longest, sequences.max_length, capacities)
        if whole_sequences:  # Every row is padded to this, so it has no room to spare.
            limit = sequences.max_length or capacities.keep('whole', 2 * longest, low=longest)
        self._reserve(limit, has_finals)

        self.owners: np.ndarray | None = None
        if sequences.state_size:
            self._most_span = limit + has_finals
            self._chunk_length = self._most_span if whole_sequences else self._choose_length()
            self.most_rows = self._most_sequences
            self.rows = np.arange(len(lengths))
            if has_finals or self._chunk_length < self._most_span:
                self.rows = np.argsort(-self._spans, kind='stable')  # Like lengths pad least.
            usual = self._usual_sequences(limit)
        else:
            self.rows = np.flatnonzero(sequences.is_step)
            self.owners = self._owners[self.rows]
            self.most_rows = self.most_steps
            usual = chunks.usual_steps(lengths)
        # The name holds `most_rows`, so that batches of another size get chunks to suit them.
        self.usual_rows = capacities.keep(f'rows of {self.most_rows}', min(usual, self.most_rows))

    def table(
        self, columns: Rows, shared: Rows, state_names: tuple[str, ...], **carried: int
    ) -> Table:
        """Return the observations, with `columns` by step or position and `shared` by sequence.

        `state_names` and the widths of what else is `carried` are as in `Spans`.
        """
        sequences, n = self._sequences, self._most_sequences
        states, spans = chunks.padded(sequences.initial_states, n), None
        shared = {name: chunks.padded(values, n) for name, values in shared.items()}
        if sequences.state_size:
            spans = Spans(
                starts=chunks.padded(self._spans.cumsum(dtype=np.int32) - self._spans, n),
                lengths=chunks.padded(sequences.lengths.astype(np.int32), n),
                states=states,
                state_size=sequences.state_size,
                state_names=state_names,
                chunk_length=self._chunk_length,
                most_chunks=math.ceil(self._most_span / self._chunk_length),
                carried=tuple(carried.items()),
            )
        else:
            shared |= dict.fromkeys(state_names, states)
        columns = self.columns(columns | {'mask': sequences.is_step.astype(np.float32)})
        owners = chunks.padded(self._owners, self._most_positions)
        return Table(columns | {'observations': self._observations()}, shared, owners, spans)

    def columns(self, values: Rows) -> Rows:
        """Return arrays with a row for each step, or for each position, as a table's columns."""
        return tf.nest.map_structure(
            lambda x: chunks.padded(self._sequences.at_positions(x), self._most_positions), values
        )

    def at_positions(self, by_sequence: np.ndarray) -> np.ndarray:
        """Return [N, ...] values as [P, ...]."""
        return by_sequence[self._owners]

    def plan(self, optimizer: FirstOrderOptimizer, rng: np.random.Generator) -> Plan:
        """Return an optimiser's minibatches of the rows."""
        return optimizer.plan(self.rows, self.owners, rng, self.most_rows, self.usual_rows)

    def whole_batch(self) -> Minibatches:
        """Return all the rows as one minibatch."""
        rows = chunks.padded(self.rows.astype(np.int32), self.most_rows)
        bounds = np.array([0, len(self.rows)], np.int32)
        width = self.usual_rows
        if self.owners is not None:
            width = math.ceil(chunks.chunk_width(width, self.most_rows))
        elif self._chunk_length < self._most_span:
            # In smaller groups, short sequences are not padded to the longest of all.
            width = min(width, max(math.ceil(width / 4), FEW_SEQUENCES // 2))
        return Minibatches(rows, bounds, width, width >= self.most_rows)

    def collect(self, function: Callable[..., Any], table: Table, most_steps: float) -> Rows:
        """Return what a function gives for each position, as [P, ...] arrays.

        Args:
            function: Takes a table and the arguments of its `chunk`, and returns values for that
                chunk's steps, and the states after it.
            table: From `table`.
            most_steps: The most steps to give it at a time.
        """
        if table.spans is None:
            n = len(self._owners)
            with_finals = self.usual_rows * n / len(self.rows)
            width = self._capacities.keep(f'positions of {self.most_rows}', with_finals)
            groups = _in_groups(np.arange(n), int(max(min(width, most_steps), 1)))
            parts = [function(table, rows, 0, {})[0] for rows in groups]
            return tf.nest.map_structure(lambda *values: _joined(values)[:n], *parts)

        length, spans, parts = self._chunk_length, self._spans, []
        with_finals = chunks.padded(spans, self._most_sequences)
        table = table._replace(spans=table.spans._replace(lengths=with_finals))
        width = int(max(min(self.usual_rows, most_steps / length), 1))
        # Where each sequence starts among all the chunks' steps.
        firsts = np.zeros(len(spans), np.int64)
        for rows in _in_groups(self.rows, width):
            real, states = rows[rows >= 0], table.first_states(rows) if table.cuts_sequences else {}
            firsts[real] = (len(parts) * width + np.arange(len(real))) * length
            for number in np.arange(math.ceil(spans[real].max() / length), dtype=np.int32):
                values, after = function(table, rows, np.asarray(number), states)
                parts.append(values)
                states = after if table.cuts_sequences else states
        times = np.arange(len(self._owners)) - (spans.cumsum() - spans)[self._owners]
        places = firsts[self._owners] + times // length * width * length + times % length
        is_in_order = np.array_equal(places, np.arange(len(places)))

        def by_position(*values: tf.Tensor) -> np.ndarray:
            joined = _joined(values)
            steps = joined.reshape(len(joined) * length, *joined.shape[2:])
            return steps[: len(places)] if is_in_order else steps.take(places, 0)

        return tf.nest.map_structure(by_position, *parts)

    def _reserve(self, limit: int, has_finals: bool) -> None:
        """Set the most steps, positions and sequences. They change only with the batch size."""
        sequences, keep = self._sequences, self._capacities.keep
        if sequences.most_trials is not None:
            most = sequences.most_trials * limit
            self.most_steps = keep('most steps', most, low=most, high=4 * most)
            self._most_sequences = sequences.most_trials
            n_finals = sequences.most_trials if has_finals else 0
        else:
            n_steps = int(sequences.lengths.sum())
            most = n_steps + sequences.n_open * limit
            self.most_steps = keep('most steps', most, low=n_steps, high=4 * most)
            self._most_sequences = self.most_steps
            n_finals = self.most_steps // limit + len(sequences.lengths) + sequences.n_open
        most = self.most_steps + n_finals
        self._most_positions = keep('most positions', most, low=len(self._owners), high=4 * most)

    def _usual_sequences(self, limit: int) -> float:
        """Return how many sequences a chunk is to suit.

        A batch of short ones has many. But it will have few once the agent has learned to last,
        and each would then be padded with empty rows along its whole length.
        """
        lengths, full_trials = self._sequences.lengths, self._sequences.full_trials
        if full_trials is None:
            return max(lengths.sum() / limit, min(len(lengths), FEW_SEQUENCES))
        return min(len(lengths), max(full_trials, _FEW_STEPS / self._chunk_length))

    def _choose_length(self) -> int:
        """Return T: enough for any sequence, unless the first ones are far from that long."""
        mean, longest = self._spans.mean(), self._spans.max()
        typical = longest if self._are_trials else mean
        has_states = self._sequences.initial_states.shape[1]
        length: float
        if 4 * typical >= self._most_span:
            # If some trials end early, many may once the agent has learned, so halves pad less.
            ends_early = self._are_trials and has_states and np.ptp(self._spans) > 1
            is_halved = ends_early and self._most_span >= 2 * _SHORTEST_HALF
            length = self._most_span / (2 if is_halved else 1)
        elif has_states:
            length = max(mean, SHORTEST_CHUNK)
        else:  # A transformer with a blank cache, which is fastest in one chunk.
            length = chunks.HEADROOM * longest
        length = min(length, self._most_span)
        highest: float = self._most_span
        if not self._are_trials:
            # Shorter episodes are more episodes, so their padding would make updates ever slower.
            highest = min(max(8 * mean, length), self._most_span)
        return self._capacities.keep('chunk length', length, high=math.ceil(highest))

    def _observations(self) -> tf.Tensor:
        """Return the inputs as a column. Pictures are packed straight into its memory."""
        space, values = self._sequences.pictures_of, self._sequences.inputs
        if space is None:
            return chunks.padded(values, self._most_positions)
        found = pictures.pictures_in(space)
        width = pictures.pack(found, np.zeros((1, space.flat_dim))).shape[1]
        column = chunks.blank_column((self._most_positions, width), np.uint8)
        for part, flat in pictures.in_parts(space, values):
            column[: len(values)][part] = pictures.pack(found, flat)
        return chunks.as_tensor(column)


def _in_groups(rows: np.ndarray, width: int) -> np.ndarray:
    """Return [groups, width] row numbers, with -1 after the last."""
    return np.int32(np.pad(rows, (0, -len(rows) % width), constant_values=-1)).reshape(-1, width)


def _joined(values: Any) -> np.ndarray:
    return np.asarray(values[0]) if len(values) == 1 else np.concatenate(values)

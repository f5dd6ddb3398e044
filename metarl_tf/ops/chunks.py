"""Batches of any size as chunks of one shape, since each new shape costs seconds of compiling.

A batch goes to an update as a `Table`, whose columns have room for the largest batch that there
could be. The update reads it a chunk at a time, in a loop whose length is data. So its cost follows
the steps that there are, and its results are those of one pass over them all.

Axes: P the steps of a table, N sequences, B the rows of a chunk, T its steps in time, H state.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import nest

from metarl_tf.core.runtime import compile_function
from metarl_tf.ops.linear import or_zeros
from metarl_tf.ops.loops import Rows, Scalars

Objective = Callable[[Rows], tuple[Any, ...]]
"""Maps a chunk to (loss, metrics), and for sequences to (loss, metrics, the states after it)."""

HEADROOM = 1.5
"""How much larger than the first a batch of ragged episodes is expected to be, at most."""

SHORTEST_CHUNK = 8
"""In a chunk of fewer steps in time, the cost of starting it would outweigh that of its steps."""

_NARROWEST_CHUNK = 128
_ALIGNMENT = 64
"""TensorFlow takes an array with no copy only if its address is a multiple of this."""


class Spans(NamedTuple):
    """Where a table's sequences lie, if a model with memory has to read each in order.

    Attributes:
        starts: [N], the place of each one's first step.
        lengths: [N].
        states: [N, H], the state before that step. With no width, all are blank.
        state_size: H.
        state_names: The entries of a chunk that hold a state. All start from `states`.
        chunk_length: T.
        most_chunks: How many chunks the longest possible sequence takes.
        carried: The name and the width of each other entry that a chunk hands to the next. These
            start from zeros.
    """

    starts: Any
    lengths: Any
    states: Any
    state_size: int
    state_names: tuple[str, ...]
    chunk_length: int
    most_chunks: int
    carried: tuple[tuple[str, int], ...] = ()


class Table(NamedTuple):
    """A batch's steps, laid end to end. A row of a chunk is a step, or with `spans` a sequence.

    Attributes:
        columns: Each is [P, ...]. One is the `mask`.
        shared: Each is [N, ...], with a value that all the steps of a sequence share.
        owners: [P], the sequence of each step.
        spans: The sequences, for a model with memory.
        advance: Maps a chunk to the states after it. Set it inside the compiled function.
    """

    columns: Rows
    shared: Rows | None = None
    owners: Any = None
    spans: Spans | None = None
    advance: Any = None

    def chunk(self, rows: tf.Tensor, number: Any = 0, states: Rows | None = None) -> Rows:
        """Return the columns of [B] rows, of which -1 is padding.

        Sequences give their chunk of this `number`, with the `states` that it starts from.
        """
        if self.spans is None:
            chunk = self._at(tf.maximum(rows, 0))
            return chunk | {'mask': _zeroed(chunk['mask'], rows >= 0)}
        times = number * self.spans.chunk_length + tf.range(self.spans.chunk_length)
        is_real = times < self.lengths(rows)[:, None]
        places = tf.gather(self.spans.starts, tf.maximum(rows, 0))[:, None] + times
        chunk = self._at(tf.where(is_real, places, 0))
        chunk = nest.map_structure(lambda column: _zeroed(column, is_real), chunk)
        first = tf.gather(self.spans.states, tf.maximum(rows, 0))
        return chunk | (states or self._starting_from(first))

    def lengths(self, rows: tf.Tensor) -> tf.Tensor:
        """Return the lengths of [B] sequences, with 0 for padding."""
        assert self.spans is not None
        return tf.where(rows >= 0, tf.gather(self.spans.lengths, tf.maximum(rows, 0)), 0)

    def n_chunks(self, rows: tf.Tensor) -> tf.Tensor:
        """Return how many chunks the longest of [B] sequences takes."""
        if self.spans is None:
            return tf.constant(1)
        return _ceil_div(tf.reduce_max(self.lengths(rows)), self.spans.chunk_length)

    def first_states(self, rows: tf.Tensor) -> Rows:
        """Return the states that [B] sequences start from, in the shape of later ones."""
        assert self.spans is not None
        if self.spans.states.shape[1]:
            states = tf.gather(self.spans.states, tf.maximum(rows, 0))
        else:
            states = tf.zeros((rows.shape[0], self.spans.state_size))
        return self._starting_from(states)

    def either(self, is_alone: Any, alone: Callable[[], Any], in_turn: Callable[[], Any]) -> Any:
        """Return `in_turn()`, which passes states between chunks, or `alone()`, which takes none.

        `in_turn` is always correct. But a transformer is several times as fast with no state as
        with a blank one, so where states have no width, both are compiled and `is_alone` chooses.
        """
        if self.spans is None or not self.cuts_sequences:
            return alone()
        return in_turn() if self.spans.states.shape[1] else tf.cond(is_alone, alone, in_turn)

    @property
    def cuts_sequences(self) -> bool:
        """Whether a sequence could take more than one chunk."""
        return self.spans is not None and self.spans.most_chunks > 1

    def _starting_from(self, states: tf.Tensor) -> Rows:
        assert self.spans is not None
        blanks = {name: tf.zeros((states.shape[0], width)) for name, width in self.spans.carried}
        return blanks | {name: tf.identity(states) for name in self.spans.state_names}

    def _at(self, places: tf.Tensor) -> Rows:
        chunk = nest.map_structure(lambda column: tf.gather(column, places), self.columns)
        for name, values in (self.shared or {}).items():
            chunk[name] = tf.gather(values, tf.gather(self.owners, places))
        return chunk


class Minibatches(NamedTuple):
    """The rows of some minibatches, laid end to end.

    Attributes:
        rows: Their numbers. Sequences of like lengths waste least if they are neighbours.
        bounds: Minibatch i is `rows[bounds[i]:bounds[i + 1]]`.
        width: B.
        is_wide_enough: Whether no minibatch could have more than B rows.
    """

    rows: Any
    bounds: Any
    width: int
    is_wide_enough: bool

    def of(self, table: Table | Rows, number: Any = 0) -> 'Minibatch':
        """Return one of them. A dict of columns serves as a table."""
        table = table if isinstance(table, Table) else Table(table)
        start, stop = tf.gather(self.bounds, number), tf.gather(self.bounds, number + 1)
        return Minibatch(table, self, start, stop)


@dataclasses.dataclass(frozen=True)
class Minibatch:
    """Some rows of a table, over which a function of one chunk can be averaged.

    Each chunk is weighted by its real steps, so a `masked_mean` comes out as that of all the rows.
    A chunk of sequences starts from the states that the one before it left.
    """

    table: Table
    among: Minibatches
    start: tf.Tensor
    stop: tf.Tensor

    @property
    def only_chunk(self) -> Rows | None:
        """All of its steps, if every minibatch is sure to fit one chunk."""
        fits = self.among.is_wide_enough and not self.table.cuts_sequences
        return self.table.chunk(self._rows(0)) if fits else None

    def mean(self, function: Callable[[Rows], tuple[Any, Rows]]) -> Any:
        """Return the mean values of a function from a chunk to (values, the states after it)."""
        if (chunk := self.only_chunk) is not None:
            return function(chunk)[0]

        def of_rows(rows: tf.Tensor) -> Any:
            def step(number: Any, states: Rows) -> tuple[Any, Rows]:
                chunk = self.table.chunk(rows, number, states)
                values, after = function(chunk)
                steps = tf.reduce_sum(chunk['mask'])
                return (_scaled(values, steps), steps), {name: after[name] for name in states}

            n = self.table.n_chunks(rows)
            return self.table.either(
                n == 1,
                lambda: step(0, {})[0],
                lambda: summed(step, n, self.table.first_states(rows))[0],
            )

        return self._averaged(of_rows)

    def gradients(
        self, objective: Objective, variables: Sequence[Any], n_losses: int = 1
    ) -> tuple[tuple[Any, Scalars], Any]:
        """Return ((loss, metrics), gradients). A tuple of `n_losses` gets as many gradients.

        The gradients flow back through the states, from a sequence's last chunk to its first.
        """
        if (chunk := self.only_chunk) is not None:
            return _differentiated(objective, chunk, variables)[0]

        def alone(rows: tf.Tensor) -> Any:
            chunk = self.table.chunk(rows)
            steps = tf.reduce_sum(chunk['mask'])
            return _differentiated(objective, chunk, variables, steps)[0], steps

        return self._averaged(
            lambda rows: self.table.either(
                self.table.n_chunks(rows) == 1,
                lambda: alone(rows),
                lambda: self._backpropagated(objective, variables, n_losses, rows),
            )
        )

    def _averaged(self, of_rows: Callable[[tf.Tensor], tuple[Any, tf.Tensor]]) -> Any:
        """Return the mean over all steps, given a function from B rows to (sums, their steps)."""
        if self.among.is_wide_enough:
            sums, steps = of_rows(self._rows(0))
        else:
            n = _ceil_div(self.stop - self.start, self.among.width)
            (sums, steps), _ = summed(lambda i, nothing: (of_rows(self._rows(i)), nothing), n, ())
        return _scaled(sums, 1 / steps)

    def _backpropagated(
        self, objective: Objective, variables: Sequence[Any], n_losses: int, rows: tf.Tensor
    ) -> Any:
        """Run some sequences forward to keep each chunk's first states, and then go back."""
        table = self.table
        last = self.table.n_chunks(rows) - 1
        assert table.spans is not None

        def keep(kept: Rows, number: Any, states: Rows) -> Rows:
            place = tf.reshape(number, (1, 1))
            return {k: tf.tensor_scatter_nd_update(kept[k], place, states[k][None]) for k in kept}

        def chunk_at(number: tf.Tensor, kept: Rows) -> Rows:
            return table.chunk(rows, number, {k: tf.gather(x, number) for k, x in kept.items()})

        def forward(number: tf.Tensor, kept: Rows) -> tuple[tf.Tensor, Rows]:
            return number + 1, keep(kept, number + 1, table.advance(chunk_at(number, kept)))

        first = table.first_states(rows)
        room = {name: tf.zeros((table.spans.most_chunks, *x.shape)) for name, x in first.items()}
        _, kept = tf.while_loop(
            lambda number, _: number < last, forward, (tf.constant(0), keep(room, 0, first))
        )

        def backward(done: tf.Tensor, slopes: list[Rows]) -> Any:
            chunk = chunk_at(last - done, kept)
            steps = tf.reduce_sum(chunk['mask'])
            sums, slopes = _differentiated(objective, chunk, variables, steps, slopes)
            return (sums, steps), slopes

        zeros = [nest.map_structure(tf.zeros_like, first)] * n_losses
        return summed(backward, last + 1, zeros)[0]

    def _rows(self, number: Any) -> tf.Tensor:
        places = self.start + number * self.among.width + tf.range(self.among.width)
        rows = tf.gather(self.among.rows, tf.minimum(places, self.stop - 1))
        return tf.where(places < self.stop, rows, -1)


class Capacities:
    """The sizes that a run's first batch set, by name.

    They are part of a run's state, because shapes change the order in which floats are summed.
    """

    saved = ('sizes',)

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}

    def keep(self, name: str, size: float, low: float = 1, high: float = math.inf) -> int:
        """Return the size kept under a name. If none is kept from `low` to `high`, keep `size`."""
        if not low <= self.sizes.get(name, 0) <= high:
            self.sizes[name] = math.ceil(size)
        return self.sizes[name]


def room_for(longest: int, limit: int | None, capacities: Capacities) -> int:
    """Return how many steps a table allows each sequence, given the longest in a batch.

    That is the limit, unless it is over 4,096 steps and over 64 times the first batch's longest.
    """
    highest = limit or math.inf
    return capacities.keep('longest', min(max(64 * longest, 4096), highest), longest, highest)


def usual_steps(lengths: np.ndarray) -> float:
    """Return a number of steps that later batches seldom exceed, given the first's [N] lengths."""
    return lengths.sum() * (HEADROOM if np.ptp(lengths) else 1)


def chunk_width(usual: float, most: int) -> float:
    """Return B for minibatches of single steps, given their `usual` size and their largest.

    A few chunks to a minibatch cost no more than one, and a larger minibatch then has less padding.
    """
    return most if usual >= most else usual / min(math.ceil(usual / _NARROWEST_CHUNK), 4)


def blank_column(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros for `as_tensor`. The system gives a large one memory only as it is written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def as_tensor(column: np.ndarray) -> tf.Tensor:
    """Return a `blank_column` as a tensor, which on a CPU shares its memory."""
    if not column.size:
        return tf.constant(column)
    return tf.identity(tf.experimental.dlpack.from_dlpack(column.__dlpack__()))


def padded(values: np.ndarray, size: int) -> tf.Tensor:
    """Return values with zeros after them, as a tensor of `size` rows. Floats become float32."""
    dtype = np.float32 if values.dtype.kind == 'f' else values.dtype
    column = blank_column((size, *values.shape[1:]), dtype)
    column[: len(values)] = values
    return as_tensor(column)


def summed(step: Callable[[Any, Any], tuple[Any, Any]], n: Any, carried: Any) -> tuple[Any, Any]:
    """Call `values, carried = step(i, carried)` for each i below n, and sum the values."""
    first = tf.constant(0)
    if tf.executing_eagerly():
        start = first + 1, *step(first, carried)
    else:  # Traced once, both to learn the form of its values and as the loop's body.
        specs = nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), (first, carried))
        traced = step = compile_function(step, xla=False).get_concrete_function(*specs)
        values = traced.structured_outputs[0]
        start = first, nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), values), carried

    def body(i: tf.Tensor, sums: Any, before: Any) -> tuple[Any, ...]:
        values, after = step(i, before)
        after = nest.map_structure(lambda x, like: tf.ensure_shape(x, like.shape), after, before)
        return i + 1, nest.map_structure(tf.add, sums, values), after

    return tf.while_loop(lambda i, *_: i < n, body, start)[1:]


def differentiable_sum(term: Callable[..., Any], n: Any, *operands: tf.Tensor) -> Any:
    """Sum `term(i, *operands)` over i below n. Its derivatives, of any order, are such sums too.

    TensorFlow's own gradient of a loop would keep room for every term that there could be.
    """

    @tf.custom_gradient
    def run(*inputs: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
        def gradient(*slopes: tf.Tensor, variables: Sequence[Any] = ()) -> Any:
            def pulled_back(i: tf.Tensor, *both: tf.Tensor) -> list[tf.Tensor]:
                sources = [*both[: len(inputs)], *variables]
                with tf.GradientTape() as tape:
                    tape.watch(sources)
                    values = nest.flatten(term(i, *both[: len(inputs)]))
                return or_zeros(tape.gradient(values, sources, list(both[len(inputs) :])), sources)

            found = differentiable_sum(pulled_back, n, *inputs, *slopes)
            return (found[: len(inputs)], found[len(inputs) :]) if variables else found

        # A loop that a tape can see records its intermediate values.
        constants = [tf.stop_gradient(x) for x in inputs]
        return summed(lambda i, nothing: (term(i, *constants), nothing), n, ())[0], gradient

    return run(*operands)


def _differentiated(
    objective: Objective,
    chunk: Rows,
    variables: Sequence[Any],
    weight: Any = 1.0,
    later: Sequence[Rows] = (),
) -> tuple[Any, list[Rows]]:
    """Return one chunk's ((loss, metrics), gradients), times a weight, and its states' gradients.

    `later` has, for each loss, the later chunks' gradients with respect to the states after this
    chunk. The states' gradients that are returned serve as `later` for the chunk before.
    """
    names = list(later[0]) if later else []
    variables = list(variables)
    before = [chunk[name] for name in names]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(before)
        loss, metrics, *after = objective(chunk)
    sources = variables + before
    gradients = []
    slopes = []
    for i, each in enumerate(nest.flatten(loss)):
        targets = [each, *(after[0][name] for name in names)]
        weights = [tf.cast(weight, each.dtype), *(later[i][name] for name in names)]
        found = or_zeros(tape.gradient(targets, sources, weights), sources)
        gradients.append(found[: len(variables)])
        slopes.append(dict(zip(names, found[len(variables) :], strict=True)))
    values = _scaled((loss, metrics), weight)
    return (values, tuple(gradients) if isinstance(loss, tuple) else gradients[0]), slopes


def _scaled(values: Any, factor: Any) -> Any:
    return nest.map_structure(lambda x: tf.cast(x, tf.float32) * factor, values)


def _zeroed(values: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """Return values that are zero wherever a mask over their leading axes is false."""
    shape = (*is_real.shape, *[1] * (len(values.shape) - len(is_real.shape)))
    return tf.where(tf.reshape(is_real, shape), values, tf.zeros((), values.dtype))


def _ceil_div(size: tf.Tensor, part: int) -> tf.Tensor:
    return (size + part - 1) // part

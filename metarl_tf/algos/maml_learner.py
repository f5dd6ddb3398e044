"""MAML's inner steps over batches of any size, in a form that the outer update can differentiate.

Each task's steps are one sequence of a `Table`. Where a sequence could take several chunks, a step
or a mean is a sum over the chunks, each weighted by its share of the real steps.

Axes: M tasks, P the flat trainable weights.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.actors.heads import Parameters
from metarl_tf.core.runtime import operand
from metarl_tf.ops import chunks
from metarl_tf.ops.chunks import Capacities, Spans, Table
from metarl_tf.ops.linear import flatten
from metarl_tf.ops.loops import Rows
from metarl_tf.ops.losses import masked_mean
from metarl_tf.optimizers.conjugate_gradient import Constraint
from metarl_tf.policies import MAMLPolicy
from metarl_tf.saving import trainable_variables


def table_by_task(
    columns: Rows, shared: Rows, steps: np.ndarray, limit: int | None, capacities: Capacities
) -> Table:
    """Return a batch as a table whose shapes do not depend on how long its episodes were.

    Args:
        columns: Arrays with a row for each step, task after task.
        shared: Arrays with a row for each task.
        steps: [M], how many steps each task has.
        limit: The most steps that a task could have, if there is a time limit.
        capacities: The sizes that the run's first batch set.
    """
    n_tasks = len(steps)
    longest = int(steps.max())
    room = limit or chunks.room_for(longest, None, capacities)
    if chunks.HEADROOM * longest >= room:
        wanted: float = room
    else:
        wanted = min(max(longest / 4, 4 * chunks.SHORTEST_CHUNK), room)
    chunk_length = capacities.keep(f'chunk length of {room}', wanted)
    spans = Spans(
        starts=(steps.cumsum() - steps).astype(np.int32),
        lengths=steps.astype(np.int32),
        states=np.zeros((n_tasks, 0), np.float32),
        state_size=0,
        state_names=(),
        chunk_length=chunk_length,
        most_chunks=math.ceil(room / chunk_length),
    )
    owners = np.arange(n_tasks, dtype=np.int32).repeat(steps)
    columns, owners = tf.nest.map_structure(
        lambda column: chunks.padded(column, n_tasks * room), (columns, owners)
    )
    return Table(columns, shared, owners, spans)


def mean_over_steps(
    function: Callable[[Rows], Any], table: Table, tasks: tf.Tensor, weights: tf.Tensor
) -> Any:
    """Average a function of a chunk over some tasks' steps. It gets their [M, P] `weights` too."""
    if not table.cuts_sequences:
        return function(table.chunk(tasks) | {'weights': weights})

    def share(number: tf.Tensor, weights: tf.Tensor) -> Any:
        rows = table.chunk(tasks, number) | {'weights': weights}
        steps = tf.cast(tf.reduce_sum(table.lengths(tasks)), weights.dtype)
        return tf.nest.map_structure(
            lambda x: tf.reduce_sum(rows['mask']) / steps * x, function(rows)
        )

    return chunks.differentiable_sum(share, table.n_chunks(tasks), weights)


@dataclass(frozen=True)
class Adaptation:
    """The way from the meta-learned weights to each task's own.

    In its methods, `tables` has the batch before each inner step and then the batch after the last.
    `tasks` is [M] task numbers, of which -1 is padding.
    """

    policy: MAMLPolicy
    first_order: bool

    def step(self, weights: tf.Tensor, table: Table, tasks: tf.Tensor, rate: float) -> tf.Tensor:
        """Return the tasks' [M, P] weights after one gradient step on their episodes."""
        if not table.cuts_sequences:
            return self.policy.inner_step(weights, table.chunk(tasks), rate, self.first_order)

        def share(number: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
            rows = table.chunk(tasks, number)
            steps = tf.cast(tf.maximum(table.lengths(tasks), 1), weights.dtype)
            stepped = self.policy.inner_step(weights, rows, rate, self.first_order)
            return (tf.reduce_sum(rows['mask'], 1) / steps)[:, None] * stepped

        return chunks.differentiable_sum(share, table.n_chunks(tasks), weights)

    def adapted_weights(self, tables: list[Table], tasks: tf.Tensor) -> tf.Tensor:
        """Take the inner steps again, so that the [M, P] weights after them have a gradient."""
        start = flatten(trainable_variables(self.policy))
        weights = tf.tile(start[None], (tasks.shape[0], 1))
        for number, explored in enumerate(tables[:-1]):
            weights = self.step(weights, explored, tasks, operand(self.policy.rate(number)))
        return weights

    def divergence(self, rows: Rows, parameters: Parameters) -> tf.Tensor:
        """Return the mean KL divergence from the distributions that sampled a chunk to new ones."""
        old = self.policy.head.density_in(rows, rows['old_parameters'])
        new = self.policy.head.density_in(rows, parameters)
        return masked_mean(old.kl_divergence(new), rows['mask'])

    def constraint(self, tables: list[Table], tasks: tf.Tensor) -> Constraint:
        """Return TRPO's constraint: the adapted policies' `divergence` on the last batch.

        Its Hessian is cheapest to apply through the distributions' parameters, but those must all
        be in one chunk. Otherwise it is applied through the adapted weights.
        """
        table = tables[-1]
        if table.cuts_sequences:

            def of_chunk(rows: Rows) -> tf.Tensor:
                parameters = self.policy.parameters(rows['weights'], rows['observations'])
                return self.divergence(rows, parameters)

            return Constraint(
                lambda: [self.adapted_weights(tables, tasks)],
                lambda weights: mean_over_steps(of_chunk, table, tasks, weights[0]),
            )

        rows = table.chunk(tasks)

        def flat_parameters() -> list[tf.Tensor]:
            weights = self.adapted_weights(tables, tasks)
            return tf.nest.flatten(self.policy.parameters(weights, rows['observations']))

        def of_parameters(flat: Any) -> tf.Tensor:
            return self.divergence(rows, tf.nest.pack_sequence_as(rows['old_parameters'], flat))

        return Constraint(flat_parameters, of_parameters)

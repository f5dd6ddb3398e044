"""Passes of minibatch gradient descent over a batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metarl_tf.core import checks
from metarl_tf.ops.chunks import (
    Capacities,
    Minibatch,
    Minibatches,
    Objective,
    Table,
    chunk_width,
    padded,
)
from metarl_tf.ops.loops import Rows, Scalars, summed_steps
from metarl_tf.optimizers.descent import Descent, check_rate, penalized
from metarl_tf.saving import Saveable

_SIZES = ('batch_size', 'minibatch_steps', 'n_minibatches')


class Plan(NamedTuple):
    """One update: a gradient step on each of the first `n_steps` minibatches.

    `optimizer` is a new object once layers are frozen, which makes a function trace again.
    """

    minibatches: Minibatches
    n_steps: np.ndarray
    optimizer: Any = None


class FirstOrderOptimizer(Saveable):
    """Shuffles a batch into minibatches, several times over, and takes a step on each.

    Give at most one of `batch_size`, `minibatch_steps` and `n_minibatches`. With none, each step
    sees the whole batch. Minibatches are as even as they can be.

    Args:
        optimizer: A Keras optimiser's class or name, or a function from `learning_rate=` to one.
        learning_rate: A number, or a Keras schedule, which counts gradient steps.
        max_optimization_epochs: The number of passes over the batch.
        batch_size: The most whole episodes, or RL2 trials, in a minibatch.
        minibatch_steps: The most steps in a minibatch. Only for models with no memory.
        n_minibatches: The number of minibatches in a pass.
        max_grad_norm: Clip the global norm of the gradient to this.
        decay_epochs: Lower the learning rate linearly, to zero after this many epochs. If the run
            is resumed past that, the trainer stretches the decay to match.

    Attributes:
        updates: How many updates it has planned.
        epoch: The number of the present epoch, which the trainer sets. With no trainer, each update
            counts as an epoch.
        brake: What an algorithm has lowered the rate by, as a factor, or None if it never has.
        halving_updates: The setting of `PPO`, if it has one.
    """

    saved = ('keras_optimizer', 'updates', 'capacities', 'stretch', 'brake')
    epoch: int | None = None
    brake: float | None = None
    halving_updates: int | None = None

    def __init__(
        self,
        *,
        optimizer: Any = 'adam',
        learning_rate: Any = 1e-3,
        max_optimization_epochs: int = 10,
        batch_size: int | None = None,
        minibatch_steps: int | None = None,
        n_minibatches: int | None = None,
        max_grad_norm: float | None = None,
        decay_epochs: int | None = None,
    ) -> None:
        self.passes = checks.count('max_optimization_epochs', max_optimization_epochs, 1, 10_000)
        self.batch_size = checks.optional_count('batch_size', batch_size)
        self.minibatch_steps = checks.optional_count('minibatch_steps', minibatch_steps)
        self.n_minibatches = checks.optional_count('n_minibatches', n_minibatches)
        if len([name for name in _SIZES if getattr(self, name)]) > 1:
            raise ValueError(f'Give at most one of {", ".join(_SIZES)}.')
        if max_grad_norm is not None:
            checks.positive('max_grad_norm', max_grad_norm)
        self.max_grad_norm = max_grad_norm
        self.decay_epochs = checks.optional_count('decay_epochs', decay_epochs)
        learning_rate = check_rate('learning_rate', learning_rate)
        if decay_epochs and not isinstance(learning_rate, float):
            raise ValueError('learning_rate is a schedule already, so leave out decay_epochs.')
        self._descent = Descent('', (), optimizer, learning_rate, None, 'optimizer')
        self.updates = 0
        self.capacities = Capacities()
        self._budget_share: float | None = None

    @property
    def keras_optimizer(self) -> Any:
        """The Keras optimiser that takes the steps."""
        return self._descent.keras_optimizer

    @property
    def variables(self) -> list[Any]:
        """What it moves."""
        return self._descent.variables

    @property
    def stretch(self) -> float | None:
        """How many times as long its schedule or decay now takes, if the run was made longer."""
        return self._descent.stretch

    @stretch.setter
    def stretch(self, factor: float | None) -> None:
        self._descent.stretch = factor

    @property
    def rate(self) -> float:
        """The next update's learning rate."""
        self._set_rate()
        return self._descent.rate

    @property
    def has_plan(self) -> bool:
        """Whether `planned_share` is to fall."""
        return bool(self.decay_epochs or self.halving_updates) or self._budget_share is not None

    @property
    def planned_share(self) -> float:
        """The share of the first rate left by `decay_epochs`, a `Budget` or `halving_updates`."""
        if self.decay_epochs:
            return max(0.0, 1 - self._epochs_done() / self._horizon())
        if self._budget_share is not None:
            return self._budget_share
        return (1 + 3 * self.updates / (self.halving_updates or math.inf)) ** -0.5

    @property
    def first_rate(self) -> float:
        """That of the first update."""
        return self._descent.first_rate

    def lifetime(self) -> float:
        """Return when its rate reaches zero, as a multiple of the time so far; or infinity."""
        if self.decay_epochs and self._epochs_done():
            return self._horizon() / self._epochs_done()
        return self._descent.lifetime()

    def follow_budget(self, share: float | None) -> None:
        """Take note of the share of a `Budget` that is left, or that there is none any more."""
        self._budget_share = share
        self._descent.scale_rate(self.planned_share, self.brake or 1.0)

    def warm_up(self, share: float) -> None:
        """Go on at a share of the rate, which rises to `share` as the first steps are taken."""
        self._descent.warm_up(share, self.updates)

    @classmethod
    def settings(
        cls, given: Mapping[str, Any] | None, defaults: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Complete a user's `optimizer_args`. A minibatch size in them replaces the default one."""
        given = checks.keywords('optimizer_args', given, cls)
        dropped = _SIZES if given.keys() & set(_SIZES) else ()
        return {k: v for k, v in defaults.items() if k not in dropped} | given

    def build(self, variables: Sequence[Any] | Callable[[], Sequence[Any]]) -> None:
        """Choose what to optimise: variables or models, or a function that returns them."""
        self._descent.parts = variables

    def plan(
        self,
        rows: np.ndarray,
        sequences: np.ndarray | None,
        rng: np.random.Generator,
        most_rows: int,
        usual_rows: float | None = None,
    ) -> Plan:
        """Lay out the next update. Its shapes stay the same for as long as `most_rows` does.

        Args:
            rows: [R], the indices of the rows to train on. Each minibatch keeps their order.
            sequences: [R], the episode or trial of each, counted from 0; or None if each row is a
                whole one.
            rng: Shuffles them.
            most_rows: How many rows there could be.
            usual_rows: How many the shapes are to suit. By default, R.
        """
        # A unit is what stays together in a minibatch: an episode or trial, or else one step.
        if sequences is None:
            units = rows
        else:
            units = sequences if self.batch_size else np.arange(len(rows))
        n_units = int(units.max()) + 1
        size = self.batch_size or self.minibatch_steps
        n_minibatches = math.ceil(n_units / size) if size else min(self.n_minibatches or 1, n_units)
        owners = [(rng.permutation(n_units) % n_minibatches)[units] for _ in range(self.passes)]
        counts = np.concatenate([np.bincount(owner) for owner in owners])
        order = np.concatenate([rows[np.argsort(owner, kind='stable')] for owner in owners])

        # `widest` is the most rows that a minibatch could have, and `width` the usual number.
        usual = usual_rows or len(rows)
        if size is None:
            most_minibatches = min(self.n_minibatches or 1, most_rows)
            widest = math.ceil(most_rows / most_minibatches)
            width = usual / most_minibatches
        elif units is sequences:  # So many episodes could hold any number of steps.
            most_minibatches = math.ceil(most_rows / size)
            widest = most_rows
            width = usual * min(size / n_units, 1)
        else:
            most_minibatches = math.ceil(most_rows / size)
            widest = min(size, most_rows)
            width = usual
        width = min(width, widest) if sequences is None else chunk_width(width, widest)
        width = self.capacities.keep(f'width of {most_rows}', width)
        bounds = np.cumsum([0, *counts], dtype=np.int32)
        minibatches = Minibatches(
            rows=padded(order.astype(np.int32), self.passes * most_rows),
            bounds=padded(bounds, self.passes * most_minibatches + 1),
            width=width,
            is_wide_enough=width >= widest,
        )
        self._set_rate()
        self.updates += 1
        return Plan(minibatches, np.array(len(counts), np.int32), self.keras_optimizer)

    def minimize(self, loss: Objective, rows: Table | Rows, plan: Plan) -> Scalars:
        """Take the steps of a plan. Call this inside a `tf.function`.

        It stops at a loss or gradient that is not finite, which does not reach the weights.

        Returns:
            The mean over the steps of `Loss`, `GradientNorm` and the loss's own metrics, with
            `LearningRate` and the number of `GradientSteps` taken.
        """
        objective = penalized(loss, self.variables)
        return self.follow(lambda batch: batch.gradients(objective, self.variables), rows, plan)

    def follow(
        self, direction: Callable[[Minibatch], Any], rows: Table | Rows, plan: Plan
    ) -> Scalars:
        """Like `minimize`, given a function from a minibatch to ((loss, metrics), gradients)."""
        optimizer = self.keras_optimizer

        def take_step(step: tf.Tensor) -> Scalars:
            (value, metrics), gradients = direction(plan.minibatches.of(rows, step))
            norm = tf.linalg.global_norm(gradients)
            factor = tf.minimum(1.0, self.max_grad_norm / norm) if self.max_grad_norm else 1.0
            finite = tf.math.is_finite(value + norm)
            self._descent.apply([tf.where(finite, g * factor, 0.0) for g in gradients])
            return metrics | {'Loss': value, 'GradientNorm': norm}

        def is_sound(totals: Scalars) -> tf.Tensor:
            return tf.math.is_finite(totals['Loss'] + totals['GradientNorm'])

        steps, totals = summed_steps(take_step, plan.n_steps, is_sound)
        means = {name: total / tf.cast(steps, tf.float32) for name, total in totals.items()}
        rate = tf.convert_to_tensor(optimizer.learning_rate)
        return means | {'LearningRate': rate, 'GradientSteps': steps}

    def _epochs_done(self) -> int:
        return self.updates if self.epoch is None else self.epoch

    def _set_rate(self) -> None:
        if self.decay_epochs or self.halving_updates or self.brake is not None:
            self._descent.scale_rate(self.planned_share, self.brake or 1.0)

    def _horizon(self) -> float:
        return round(self.decay_epochs * (self.stretch or 1)) if self.decay_epochs else math.inf


def read_metrics(metrics: Scalars, subject: str) -> dict[str, float]:
    """Return an update's metrics as numbers, or stop the run if its loss was not finite."""
    values = {name: np.asarray(value).item() for name, value in sorted(metrics.items())}
    if not math.isfinite(values['Loss'] + values['GradientNorm']):
        raise FloatingPointError(
            f'The {subject} loss is {values["Loss"]} and the norm of its gradient is '
            f'{values["GradientNorm"]}, at gradient step {values.get("GradientSteps", 1)} of this '
            'update. Try a lower learning rate, or normalize() for large observations or rewards.'
        )
    return values

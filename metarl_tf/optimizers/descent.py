"""Single gradient steps."""

import bisect
import copy
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import checks
from metarl_tf.core.room import check_weights
from metarl_tf.core.runtime import operand
from metarl_tf.ops.linear import value_and_gradients
from metarl_tf.ops.losses import weight_penalty
from metarl_tf.optimizers.muon import MuonAdam
from metarl_tf.saving import trainable_variables

_MOST_STEPS = 2**30

_FIRST_WARMTH = 0.03
"""The share of its rate at which a warm-up begins."""

_WARMING_STEPS, _WARMING_BATCHES = 500, 30
"""A warm-up lasts for so many gradient steps, or so many on-policy batches if that is sooner."""


class _Adjusted(keras.optimizers.schedules.LearningRateSchedule):
    """A schedule that takes `stretch` times as many steps, at `scale` times the rate.

    Both are variables, so that traced functions see them change.
    """

    def __init__(self, schedule: Any) -> None:
        self.schedule = schedule
        self.stretch = tf.Variable(1.0, trainable=False, dtype=tf.float64)
        self.scale = tf.Variable(1.0, trainable=False)

    def __call__(self, step: Any) -> Any:
        step = tf.convert_to_tensor(step)
        schedule = self.schedule
        if type(schedule) is keras.optimizers.schedules.PolynomialDecay:
            # The command makes these. Runs that differ only in the first rate then compile alike.
            schedule = copy.copy(schedule)
            schedule.initial_learning_rate = operand(schedule.initial_learning_rate)
        rate = schedule(tf.cast(tf.cast(step, tf.float64) / self.stretch, step.dtype))
        return tf.cast(rate, tf.float32) * self.scale


class Descent:
    """A Keras optimiser, with the variables that it moves: those that are not frozen at the time.

    Args:
        prefix: What the names of the user's arguments start with, for errors.
        parts: Models or variables, or a function that returns them.
        optimizer: A Keras optimiser's class or name, or a function from `learning_rate=` to one.
        learning_rate: A number or a Keras schedule.
        weight_decay: Each step shrinks the kernels by this times the learning rate, apart from the
            gradient (Loshchilov and Hutter 2019). With None, or 0 beside a function, the
            optimiser's own applies.
        argument: The user's name for `optimizer`, if it is not the prefix's.
    """

    saved = ('keras_optimizer', 'stretch')

    def __init__(
        self,
        prefix: str,
        parts: Sequence[Any] | Callable[[], Sequence[Any]],
        optimizer: Any,
        learning_rate: Any,
        weight_decay: float | None = 0.0,
        argument: str = '',
    ) -> None:
        self.parts, self.learning_rate = parts, check_rate(f'{prefix}_lr', learning_rate)
        is_number = isinstance(self.learning_rate, float)
        self._schedule = None if is_number else _Adjusted(self.learning_rate)
        self._stretch: float | None = None
        rate = self._schedule or self.learning_rate
        self._new = _builder(argument or f'{prefix}_optimizer', optimizer, rate)
        self._decay = weight_decay
        if weight_decay is not None:
            checks.number(f'{prefix}_weight_decay', weight_decay, low=0)
            if not (weight_decay or isinstance(optimizer, str | type)):
                self._decay = None
        self._budget_share = self._factor = self._brake = self._warmth = 1.0
        self._built: Any = None
        self._built_for: list[int] | None = None

    @property
    def variables(self) -> list[Any]:
        """What it moves."""
        return trainable_variables(*self.parts() if callable(self.parts) else self.parts)

    @property
    def keras_optimizer(self) -> Any:
        """The optimiser, built for `variables`. When those change, it keeps the slots it can."""
        variables = self.variables
        if self._built_for != (ids := [id(v) for v in variables]):
            check_weights('The networks', sum(math.prod(v.shape) for v in variables))
            old = {(v.name, v.shape): v for v in self._built.variables} if self._built else {}
            with tf.init_scope():
                optimizer = self._new()
                optimizer.name = 'optimizer'  # Keras numbers it, which the compile cache would see.
                if self._decay is not None:  # Even zero, since AdamW has a decay by default.
                    inner = getattr(optimizer, 'inner_optimizer', optimizer)
                    inner.weight_decay = self._decay or None
                    inner.exclude_from_weight_decay([v for v in variables if v.ndim < 2])
                optimizer.build(variables)
                for slot in optimizer.variables if old else ():
                    slot.assign(old.get((slot.name, slot.shape), slot))
            self._built, self._built_for = optimizer, ids
        return self._built

    @property
    def stretch(self) -> float | None:
        """How many times as long its schedule now takes, if the run has been made longer."""
        return self._stretch

    @stretch.setter
    def stretch(self, factor: float | None) -> None:
        self._stretch = factor
        if self._schedule is not None:
            self._schedule.stretch.assign(factor or 1.0)

    @property
    def rate(self) -> float:
        """The next step's learning rate."""
        return np.float32(self.keras_optimizer.learning_rate).item()

    @property
    def first_rate(self) -> float:
        """That of the first step."""
        if self._schedule is None:
            return np.float32(self.learning_rate).item()
        return np.float32(self.learning_rate(tf.constant(0))).item()

    def lifetime(self) -> float:
        """Return when its schedule reaches zero, as a multiple of the steps so far; or infinity."""
        schedule, taken = self._schedule, int(self.keras_optimizer.iterations.numpy())
        if schedule is None or not taken or schedule(_MOST_STEPS) > 0:
            return math.inf
        steps = range(_MOST_STEPS)  # The first is left out, since a warm-up may start from zero.
        return bisect.bisect(steps, False, lo=1, key=lambda i: bool(schedule(i) <= 0)) / taken

    def follow_budget(self, share: float | None) -> None:
        """Go on at this share of the first rate, or with None at all of it."""
        self._budget_share = 1.0 if share is None else share
        self.scale_rate(self._budget_share)

    def slow_down(self, factor: float) -> None:
        """Go on at `factor` times the rate that any budget leaves. A schedule is left as it is."""
        self.scale_rate(self._budget_share * factor)

    def scale_rate(self, factor: float, brake: float = 1.0) -> None:
        """Go on at `factor` times the first rate, or else by the schedule; and times `brake`."""
        self._factor, self._brake = factor, brake
        self._set_rate()

    def warm_up(self, share: float, n_batches: int = 0) -> None:
        """Go on at a share of the rate, which rises to `share` as the first steps are taken."""
        n_steps = int(self.keras_optimizer.iterations.numpy())
        done = max(n_steps / _WARMING_STEPS, n_batches / _WARMING_BATCHES)
        self._warmth = share * min(_FIRST_WARMTH + done, 1)
        self._set_rate()

    def minimize(self, loss: Callable[[], tuple[tf.Tensor, dict[str, Any]]]) -> dict[str, Any]:
        """Take a step down a loss, and return the loss's own scalars with the `Loss`."""
        (value, scalars), gradients = penalized_gradients(loss, self.variables)
        self.apply(gradients)
        return scalars | {'Loss': value}

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Take a step, given a gradient for each variable."""
        optimizer = self.keras_optimizer  # One that scales losses divides its gradients again.
        optimizer.apply([optimizer.scale_loss(g) for g in gradients], self.variables)

    def _set_rate(self) -> None:
        scale = self._brake * self._warmth
        if self._schedule is None:
            self.keras_optimizer.learning_rate = self.learning_rate * self._factor * scale
        else:
            self._schedule.scale.assign(scale)


def penalized_gradients(
    loss: Callable[[], tuple[Any, ...]], variables: Sequence[Any]
) -> tuple[Any, list[tf.Tensor]]:
    """Like `value_and_gradients`, with the variables' regularisers added to the loss."""
    return value_and_gradients(penalized(loss, variables), variables)


def penalized(loss: Callable[..., tuple[Any, ...]], variables: Sequence[Any]) -> Callable[..., Any]:
    """Return a loss that adds the variables' regularisers to the first of its results."""

    def with_penalty(*inputs: Any) -> tuple[Any, ...]:
        value, *rest = loss(*inputs)
        return value + weight_penalty(variables), *rest

    return with_penalty


def check_rate(name: str, rate: Any) -> Any:
    """Return `rate` if it is a Keras schedule or a number that is not negative."""
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return rate
    return checks.number(name, rate, low=0)


def _builder(name: str, optimizer: Any, learning_rate: Any) -> Callable[[], Any]:
    """Return a function that makes the Keras optimiser which an argument stands for."""
    if isinstance(optimizer, str):
        optimizer = MuonAdam if optimizer == 'muon_adam' else type(keras.optimizers.get(optimizer))
    is_class = isinstance(optimizer, type)
    if issubclass(optimizer, keras.optimizers.Optimizer) if is_class else callable(optimizer):
        built = optimizer(learning_rate=learning_rate)
        if isinstance(built, keras.optimizers.Optimizer):
            inner = getattr(built, 'inner_optimizer', built)
            if inner.use_ema and not inner.ema_overwrite_frequency:
                warnings.warn(
                    f'use_ema has no effect on {name} without ema_overwrite_frequency, since '
                    'nothing else reads the averages.',
                    stacklevel=4,
                )
            return functools.partial(optimizer, learning_rate=learning_rate)
    raise TypeError(
        f"{name} must be a Keras optimiser's name or class, such as keras.optimizers.Adam, "
        f'or a function from learning_rate= to one, but got {optimizer!r}.'
    )

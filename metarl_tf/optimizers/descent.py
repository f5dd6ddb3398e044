"""Single gradient steps."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from metarl_tf.core import checks
from metarl_tf.ops.linear import value_and_gradients


class Descent:
    """A Keras optimiser, with the variables that it moves.

    Args:
        prefix: What the names of the user's arguments start with, for errors.
        variables: The variables.
        optimizer: A Keras optimiser's class or name, or a function from `learning_rate=` to one.
        learning_rate: A number or a Keras schedule.
        weight_decay: Each step shrinks the kernels by this times the learning rate, apart from the
            gradient (Loshchilov and Hutter 2019).
    """

    saved = ('keras_optimizer',)

    def __init__(
        self,
        prefix: str,
        variables: Sequence[Any],
        optimizer: Any,
        learning_rate: Any,
        weight_decay: float = 0.0,
    ) -> None:
        self.variables = list(variables)
        self.learning_rate = check_rate(f'{prefix}_lr', learning_rate)
        self.keras_optimizer = keras_optimizer(f'{prefix}_optimizer', optimizer, self.learning_rate)
        # Set even when it is zero, since AdamW has a decay of its own by default.
        decay = checks.number(f'{prefix}_weight_decay', weight_decay, low=0)
        self.keras_optimizer.weight_decay = decay or None
        self.keras_optimizer.exclude_from_weight_decay([v for v in variables if v.ndim < 2])
        self.keras_optimizer.build(self.variables)

    def minimize(self, loss: Callable[[], tuple[tf.Tensor, dict[str, Any]]]) -> dict[str, Any]:
        """Take a step down a loss, and return the loss's own scalars with the `Loss`."""
        (value, scalars), gradients = value_and_gradients(loss, self.variables)
        self.apply(gradients)
        return scalars | {'Loss': value}

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Take a step, given a gradient for each variable."""
        self.keras_optimizer.apply(gradients, self.variables)


def check_rate(name: str, rate: Any) -> Any:
    """Return `rate` if it is a Keras schedule or a number that is not negative."""
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return rate
    return checks.number(name, rate, low=0)


def keras_optimizer(name: str, optimizer: Any, learning_rate: Any) -> Any:
    """Build the Keras optimiser that an argument stands for."""
    if isinstance(optimizer, str):
        optimizer = type(keras.optimizers.get(optimizer))
    is_class = isinstance(optimizer, type)
    if issubclass(optimizer, keras.optimizers.Optimizer) if is_class else callable(optimizer):
        built = optimizer(learning_rate=learning_rate)
        if isinstance(built, keras.optimizers.Optimizer):
            return built
    raise TypeError(
        f"{name} must be a Keras optimiser's name or class, such as keras.optimizers.Adam, "
        f'but got {optimizer!r}.'
    )

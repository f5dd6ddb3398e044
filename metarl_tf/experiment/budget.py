"""Training for so many env steps or minutes, whatever an epoch holds."""

from typing import Any

from metarl_tf.core import checks
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.descent import Descent
from metarl_tf.saving.state import named_parts

_MOST_EPOCHS = 999_999


class Budget:
    """The length of a run, over which its learning rates fall in a straight line to zero.

    A rate that has a schedule or a `decay_epochs` of its own keeps that. The run ends with the
    epoch in which the budget is spent.

    Args:
        steps: The env steps of training.
        minutes: Or else its minutes. Such a run does not repeat itself.
    """

    def __init__(self, *, steps: int | None = None, minutes: float | None = None) -> None:
        if (steps is None) == (minutes is None):
            raise ValueError('A budget is either steps or minutes, so give one of them.')
        self.steps = checks.optional_count('steps', steps)
        self.minutes = None if minutes is None else checks.positive('minutes', minutes)

    def spent(self, trainer: Any) -> float:
        """Return the share of it that a trainer's run has used."""
        if self.minutes is None:
            return trainer.total_env_steps / self.steps
        return trainer.training_seconds / (60 * self.minutes)

    def train(self, trainer: Any, batch_size: int | None = None, *, callbacks: Any = ()) -> None:
        """Spend what is left, after `setup` or `restore`. The arguments are those of `train`."""
        parts = (part for _, part in named_parts(trainer.algo))
        optimizers = [x for x in parts if isinstance(x, Descent | FirstOrderOptimizer)]

        def is_spent(*_: Any) -> bool:
            left = max(1 - self.spent(trainer), 0)
            for optimizer in optimizers:
                optimizer.scale_rate(left)
            return not left

        if not is_spent():
            trainer.resume(_MOST_EPOCHS, batch_size, callbacks=[*callbacks, is_spent])

"""The length of a run in env steps or in minutes, whatever an epoch holds."""

from dataclasses import dataclass
from typing import Any

from metarl_tf.core import checks
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.descent import Descent
from metarl_tf.saving.state import named_parts


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What `train` takes in place of `n_epochs`. The run ends with the epoch that spends it.

    Learning rates fall in a straight line as it is spent, to zero. One that has a schedule or a
    `decay_epochs` of its own keeps that.

    Attributes:
        steps: The env steps of training.
        minutes: Or else its minutes. Such a run does not repeat itself.
    """

    steps: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.minutes is None):
            raise ValueError('A budget is either steps or minutes, so give one of them.')
        checks.optional_count('steps', self.steps)
        if self.minutes is not None:
            checks.positive('minutes', self.minutes)

    def spent(self, trainer: Any) -> float:
        """Return the share of it that a trainer's run has used."""
        if self.minutes is None:
            return trainer.total_env_steps / self.steps
        return trainer.training_seconds / (60 * self.minutes)


def optimizers_of(algo: Any) -> list[Descent | FirstOrderOptimizer]:
    """Return the library's optimisers in an algorithm's state, whose rates a budget lowers."""
    return [x for _, x in named_parts(algo) if isinstance(x, Descent | FirstOrderOptimizer)]

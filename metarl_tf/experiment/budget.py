"""The length of a run in env steps or in minutes, whatever an epoch holds."""

from dataclasses import dataclass
from typing import Any, cast

from metarl_tf.core import checks


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What `train` takes in place of `n_epochs`. The run ends with the epoch that spends it.

    Learning rates fall in a straight line as it is spent, to zero. One that has a schedule or a
    `decay_epochs` of its own keeps that.

    Attributes:
        steps: The env steps of training.
        minutes: Or else its minutes, less those of compiling. Such a run does not repeat itself.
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
        return self.share(trainer.total_env_steps, trainer.training_seconds)

    def share(self, steps: int, seconds: float) -> float:
        """Return the share of it that so many env steps and seconds of training use."""
        return steps / self.steps if self.steps else seconds / (60 * cast(float, self.minutes))

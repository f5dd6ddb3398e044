"""The learning rates of a whole algorithm, which the trainer lowers, reads and stretches."""

from typing import Any

import keras
import numpy as np

from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.descent import Descent
from metarl_tf.saving import Saveable, trainable_variables
from metarl_tf.saving.state import named_parts

_FULL_RATE = float(np.float32(5e-4))
"""A policy at this rate follows its statistics. One that starts faster is measured by its start."""

_ABOUT = 0.99
"""A schedule such as a cosine is zero in float32 a little before its end."""


class Rates:
    """The optimisers in an algorithm's state, and in that of its arguments."""

    def __init__(self, algo: Any) -> None:
        self._policy = algo.policy
        given = algo.arguments.values() if isinstance(algo, Saveable) else ()
        owners = [algo, *(x for x in given if isinstance(x, Saveable))]
        parts = {id(x): x for owner in owners for _, x in named_parts(owner)}.values()
        self._ours = [x for x in parts if isinstance(x, Descent | FirstOrderOptimizer)]
        wrapped = {id(x.keras_optimizer) for x in self._ours}
        self._users = [x for x in parts if isinstance(x, keras.Optimizer) and id(x) not in wrapped]

    def scale(self, factor: float) -> None:
        """Go on at this share of each first rate, but for those with a schedule of their own."""
        for optimizer in self._ours:
            optimizer.scale_rate(factor)

    def pace(self) -> float:
        """Return how fast the policy's slowest part learns now, from 0 to 1."""
        if getattr(self._policy, 'weights', ()) and not trainable_variables(self._policy):
            return 0.0
        shares = [x.rate / max(x.first_rate, _FULL_RATE) for x in self._of_policy()]
        shares += [float(x.learning_rate) / _FULL_RATE for x in self._users]
        return min([*shares, 1.0])

    def extend(self, done: int, planned: int, n_epochs: int) -> None:
        """Stretch each schedule that lasts for the `planned` epochs, but not for `n_epochs`."""
        for optimizer in self._ours if done else ():
            last_epoch = done * optimizer.lifetime()
            if _ABOUT * planned <= last_epoch < n_epochs and planned < n_epochs:
                optimizer.stretch = (optimizer.stretch or 1) * n_epochs / last_epoch

    def have_run_out(self) -> bool:
        """Return whether the schedule of one of the policy's rates has fallen to zero."""
        return any(optimizer.lifetime() <= 1 for optimizer in self._of_policy())

    def _of_policy(self) -> list[Descent | FirstOrderOptimizer]:
        trained = set(map(id, trainable_variables(self._policy)))
        return [x for x in self._ours if not trained.isdisjoint(map(id, x.variables))]

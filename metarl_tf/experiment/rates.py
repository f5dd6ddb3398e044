"""The learning rates of a whole algorithm, which the trainer lowers, reads and stretches."""

from typing import Any

import keras

from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.descent import Descent
from metarl_tf.saving import Saveable, trainable_variables
from metarl_tf.saving.state import named_parts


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
        """Return how fast the policy learns now, as a share of how fast it did at first."""
        if getattr(self._policy, 'weights', ()) and not trainable_variables(self._policy):
            return 0.0
        shares = [optimizer.rate_share for optimizer in self._of_policy()]
        shares += [1.0 if optimizer.learning_rate > 0 else 0.0 for optimizer in self._users]
        return max(shares, default=1.0)

    def extend(self, done: int, planned: int, n_epochs: int) -> None:
        """Stretch each schedule that lasts for the `planned` epochs, but not for `n_epochs`."""
        for optimizer in self._ours if done else ():
            if optimizer.lasts(planned / done) and not optimizer.lasts(n_epochs / done):
                optimizer.stretch = (optimizer.stretch or 1) * n_epochs / planned

    def have_run_out(self) -> bool:
        """Return whether the schedules of the policy's rates have all fallen to zero."""
        optimizers = self._of_policy()
        return bool(optimizers) and all(optimizer.has_run_out for optimizer in optimizers)

    def _of_policy(self) -> list[Descent | FirstOrderOptimizer]:
        trained = set(map(id, trainable_variables(self._policy)))
        return [x for x in self._ours if not trained.isdisjoint(map(id, x.variables))]

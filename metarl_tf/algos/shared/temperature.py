"""The weight of the entropy in the soft actor-critics."""

import math
from typing import Any

import keras
import tensorflow as tf

from metarl_tf.core import checks, spaces
from metarl_tf.optimizers.descent import Descent

_DISCRETE_SHARE = 0.2
"""The share of a uniform choice's entropy that Discrete actions keep by default."""


class Tempered:
    """Gives an algorithm a temperature that is fixed, or learned at the rate of its policy.

    The algorithm lists `log_alpha` and `alpha_descent` in its `saved`.
    """

    policy_descent: Descent
    target_entropy: float
    fixed_alpha: float | None

    @property
    def alpha(self) -> tf.Tensor:
        """The temperature."""
        return tf.exp(self.log_alpha) if self.fixed_alpha is None else tf.constant(self.fixed_alpha)

    def _set_temperature(self, space: spaces.Space, target: Any, initial: Any, fixed: Any) -> None:
        if fixed is not None and (target is not None or initial):
            raise ValueError(
                'target_entropy and initial_log_entropy have no effect with fixed_alpha.'
            )
        size = space.flat_dim
        usual, least, most = -float(size), -math.inf, size * math.log(2)
        if isinstance(space, spaces.Discrete):
            usual, least, most = _DISCRETE_SHARE * math.log(size), 0, math.log(size)
        target = usual if target is None else target
        self.target_entropy = checks.number('target_entropy', target, least, most)
        self.fixed_alpha = None if fixed is None else checks.number('fixed_alpha', fixed, low=0)
        self._start_alpha(checks.number('initial_log_entropy', initial, -80, 80))

    def _start_alpha(self, log_alpha: Any) -> None:
        learned, rate = self.fixed_alpha is None, self.policy_descent.learning_rate
        self.log_alpha = keras.Variable(log_alpha, trainable=learned, name='log_alpha')
        self.alpha_descent = Descent('policy', [self.log_alpha], 'adam', rate) if learned else None

    def _tune_alpha(self, entropy: tf.Tensor) -> None:
        """Lower each temperature whose entropy is above the target, and raise the others."""
        if self.alpha_descent is not None:
            surplus = entropy - self.target_entropy
            self.alpha_descent.minimize(lambda: (tf.reduce_sum(self.log_alpha * surplus), {}))

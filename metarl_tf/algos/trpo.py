"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from metarl_tf.algos.shared.policy_gradient import PolicyGradient
from metarl_tf.algos.shared.settings import optimizer_arguments
from metarl_tf.core.checks import Positive
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import weight_penalty
from metarl_tf.optimizers import ConjugateGradientOptimizer
from metarl_tf.optimizers.conjugate_gradient import Constraint


class TRPO(PolicyGradient):
    """One natural-gradient step on each batch, within a bound on the mean KL divergence.

    Args:
        max_kl_step: The bound.
        optimizer: `ConjugateGradientOptimizer` or a subclass.
        optimizer_args: Its arguments.
        **kwargs: The arguments of `PolicyGradient`.
    """

    @dataclass(kw_only=True)
    class Settings(PolicyGradient.Settings):
        """Its settings and their defaults."""

        max_kl_step: Positive = 0.01
        optimizer: type[ConjugateGradientOptimizer] | None = None
        optimizer_args: Mapping[str, Any] | None = None

        def resolve(self) -> None:
            """Complete the optimiser's arguments."""
            super().resolve()
            self.optimizer = self.optimizer or ConjugateGradientOptimizer
            self.optimizer_args = optimizer_arguments(
                'optimizer_args', self.optimizer, self.optimizer_args
            )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.optimizer = self.optimizer(**self.optimizer_args)

    def _suits_xla(self) -> bool:
        # XLA cannot take the second derivative of a loop that TensorFlow differentiates by itself.
        return not hasattr(self.body.memory, 'example') and super()._suits_xla()

    def _update(self, rows: Rows, plan: None) -> Scalars:
        def loss_and_divergence() -> tuple[tf.Tensor, tf.Tensor]:
            loss, metrics = self._objective(rows)
            return loss + weight_penalty(self.variables), metrics['KL']

        head, old = self.policy.head, rows['old_parameters']

        def parameters() -> list[tf.Tensor]:
            return tf.nest.flatten(head(self.policy.body(rows['observations'], rows['states'])[0]))

        def divergence(outputs: list[tf.Tensor]) -> tf.Tensor:
            return self._divergence(rows, head.density(tf.nest.pack_sequence_as(old, outputs)))

        constraint = Constraint(parameters, divergence, has_loops=not self.policy.body.is_builtin)
        step = self.optimizer.minimize(
            loss_and_divergence, constraint, self.max_kl_step, self.variables
        )
        return self.loss(rows)[1] | step

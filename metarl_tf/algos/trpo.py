"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from metarl_tf.algos.shared.layout import Layout
from metarl_tf.algos.shared.policy_gradient import PolicyGradient
from metarl_tf.algos.shared.settings import optimizer_arguments
from metarl_tf.core.checks import Positive
from metarl_tf.ops.chunks import Minibatches, Table
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.optimizers import ConjugateGradientOptimizer
from metarl_tf.optimizers.conjugate_gradient import Constraint
from metarl_tf.optimizers.descent import penalized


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

    def _plan(self, layout: Layout) -> Minibatches:
        return layout.whole_batch()

    def _update(self, table: Table, plan: Minibatches) -> Scalars:
        batch, variables = plan.of(table), self.variables
        objective = penalized(self._objective, variables)

        def measured(rows: Rows) -> tuple[tuple[tf.Tensor, Scalars], Rows]:
            loss, metrics, states = objective(rows)
            return (loss, metrics), states

        def loss_and_divergence() -> tuple[tf.Tensor, tf.Tensor]:
            loss, metrics = batch.mean(measured)
            return loss, metrics['KL']

        def product(vector: tf.Tensor) -> tf.Tensor:
            """Take each chunk's first states as given. The line search has the true divergence."""

            def of_chunk(rows: Rows) -> tuple[tf.Tensor, Rows]:
                found = self.optimizer.hessian_product(self._constraint(rows), variables)(vector)
                return found, self._states_after(rows)

            return batch.mean(of_chunk)

        (loss, _), gradients = batch.gradients(objective, variables)
        # With a single chunk, all the products share one pass of the policy.
        constraint = product if (rows := batch.only_chunk) is None else self._constraint(rows)
        step = self.optimizer.minimize(
            loss_and_divergence, constraint, self.max_kl_step, variables, (loss, gradients)
        )
        return batch.mean(measured)[1] | step

    def _constraint(self, rows: Rows) -> Constraint:
        head, old = self.policy.head, rows['old_parameters']

        def divergence(outputs: list[tf.Tensor]) -> tf.Tensor:
            new = tf.nest.pack_sequence_as(old, outputs)
            return self._divergence(rows, head.density_in(rows, new))

        def parameters() -> list[tf.Tensor]:
            return tf.nest.flatten(head(self.step_features(rows)))

        return Constraint(parameters, divergence, has_loops=not self.body.is_builtin)

"""The constrained step of TRPO (Schulman et al. 2015, appendix C)."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from metarl_tf.core import checks
from metarl_tf.core.runtime import operand
from metarl_tf.ops.linear import (
    assign_flat,
    conjugate_gradients,
    flatten,
    or_zeros,
    value_and_gradients,
)
from metarl_tf.ops.loops import Scalars
from metarl_tf.saving import Saveable

Product = Callable[[tf.Tensor], tf.Tensor]


class Constraint(NamedTuple):
    """A divergence of a model's outputs from what they are now, which is thus at its minimum.

    Attributes:
        outputs: Returns a list of tensors, from the variables' present values.
        divergence: Maps those to a scalar.
        has_loops: Whether the model has loops that TensorFlow differentiates by itself. Those
            cannot be differentiated from inside another loop, so each product runs them anew.
    """

    outputs: Callable[[], list[tf.Tensor]]
    divergence: Callable[[list[tf.Tensor]], tf.Tensor]
    has_loops: bool = False


def exact_hvp(constraint: Constraint, variables: Sequence[Any]) -> Product:
    """Return the product of a constraint's Hessian with a vector.

    At the minimum the Hessian is J' M J, where J is the Jacobian of the outputs and M the Hessian
    of the divergence. J v is found as the derivative of J' u, which is linear in u.
    """
    with tf.GradientTape(persistent=True) as backward:
        outputs = constraint.outputs()

    def pull_back(weights: list[tf.Tensor]) -> tf.Tensor:
        return flatten(or_zeros(backward.gradient(outputs, variables, weights), variables))

    probes = [tf.zeros_like(output) for output in outputs]
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as forward:
        forward.watch(probes)
        pulled = pull_back(probes)
    with tf.GradientTape(persistent=True) as curvature:
        curvature.watch(outputs)
        with tf.GradientTape() as slope:
            slope.watch(outputs)
            divergence = constraint.divergence(outputs)
        slopes = slope.gradient(divergence, outputs)

    def product(vector: tf.Tensor) -> tf.Tensor:
        moves = or_zeros(forward.gradient(pulled, probes, vector), probes)
        return pull_back(curvature.gradient(slopes, outputs, moves))

    return product


class FiniteDifferenceHVP(Saveable):
    """A Hessian-vector product from the difference of two gradients.

    Use it for a `cell=` or `trunk=` that has no second derivative.

    Args:
        base_eps: How far the weights move, as a Euclidean distance. Below 1e-3 the difference is
            lost in float32's rounding, so a smaller value is raised to that, with a warning.
        symmetric: Move both ways, which is more accurate.
    """

    SMALLEST_STEP = 1e-3

    def __init__(self, base_eps: float = 3e-3, symmetric: bool = True) -> None:
        self.base_eps = max(checks.positive('base_eps', base_eps), self.SMALLEST_STEP)
        self.symmetric = symmetric
        if self.base_eps != base_eps:
            warnings.warn(
                f'base_eps={base_eps} is too small for float32 to resolve; using {self.base_eps}.',
                stacklevel=3,
            )
            self.record(base_eps=self.base_eps)

    def __call__(self, constraint: Constraint, variables: Sequence[Any]) -> Product:
        """Return the product, which leaves the variables as they were."""
        start = flatten(variables)

        def gradient_at(point: tf.Tensor) -> tf.Tensor:
            assign_flat(variables, point)
            _, gradients = value_and_gradients(
                lambda: constraint.divergence(constraint.outputs()), variables
            )
            assign_flat(variables, start)
            return flatten(gradients)

        def product(vector: tf.Tensor) -> tf.Tensor:
            step = self.base_eps / (tf.norm(vector) + 1e-30)
            ahead = gradient_at(start + step * vector)
            if self.symmetric:
                return (ahead - gradient_at(start - step * vector)) / (2 * step)
            return ahead / step  # The gradient at the minimum is zero.

        return product


class ConjugateGradientOptimizer(Saveable):
    """Takes the natural-gradient step that a constraint allows, then backtracks until it holds.

    Args:
        cg_iters: The most iterations of conjugate gradients.
        reg_coeff: Damping, added to the diagonal of the constraint's Hessian.
        backtrack_ratio: Each backtrack shortens the step by this factor.
        max_backtracks: The most step lengths to try. If all fail, the weights are restored.
        accept_violation: Keep the last, shortest step even if it fails.
        hvp_approach: A `FiniteDifferenceHVP`. By default the Hessian product is exact.
    """

    def __init__(
        self,
        *,
        cg_iters: int = 10,
        reg_coeff: float = 1e-2,
        backtrack_ratio: float = 0.8,
        max_backtracks: int = 15,
        accept_violation: bool = False,
        hvp_approach: FiniteDifferenceHVP | None = None,
    ) -> None:
        self.cg_iters = checks.count('cg_iters', cg_iters, maximum=10_000)
        self.reg_coeff = checks.number('reg_coeff', reg_coeff, low=0)
        self.backtrack_ratio = checks.positive('backtrack_ratio', backtrack_ratio, high=1)
        self.max_backtracks = checks.count('max_backtracks', max_backtracks, maximum=10_000)
        self.accept_violation = bool(accept_violation)
        if not (hvp_approach is None or isinstance(hvp_approach, FiniteDifferenceHVP)):
            raise TypeError(
                f'hvp_approach must be None or FiniteDifferenceHVP(), but got {hvp_approach!r}.'
            )
        self._hvp = hvp_approach or exact_hvp

    def hessian_product(self, constraint: Constraint, variables: Sequence[Any]) -> Product:
        """Return the product of a constraint's Hessian with a flat vector."""
        if constraint.has_loops:
            return lambda vector: self._hvp(constraint, variables)(vector)
        return self._hvp(constraint, variables)

    def minimize(
        self,
        loss_and_constraint: Callable[[], tuple[tf.Tensor, tf.Tensor]],
        constraint: Constraint | Product,
        limit: float,
        variables: Sequence[Any],
        slope: tuple[tf.Tensor, Sequence[tf.Tensor]] | None = None,
    ) -> Scalars:
        """Lower a loss while a constraint stays within a limit. Call this inside a `tf.function`.

        Args:
            loss_and_constraint: Returns both values, in one pass over the model.
            constraint: The same constraint, in the form that `hessian_product` takes or gives.
            limit: The most that it may be.
            variables: What to change.
            slope: The loss and its gradients, where a tape could not follow the first function.

        Returns:
            `Loss` and `GradientNorm` before the step, `LossAfter` it, the number of `Backtracks`,
            and whether the step was `Accepted`.
        """
        start, limit = flatten(variables), operand(limit)
        loss, gradients = slope or value_and_gradients(lambda: loss_and_constraint()[0], variables)
        gradient = flatten(gradients)
        if isinstance(constraint, Constraint):
            product = self.hessian_product(constraint, variables)
        else:
            product = constraint

        def damped_product(vector: tf.Tensor) -> tf.Tensor:
            return product(vector) + self.reg_coeff * vector

        direction, curvature = conjugate_gradients(damped_product, gradient, self.cg_iters)
        step = tf.where(curvature > 0, tf.sqrt(2 * limit / curvature) * direction, 0.0)

        def succeeded(new_loss: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
            return (new_loss < loss) & (value <= limit)

        def searching(tries: tf.Tensor, *result: tf.Tensor) -> tf.Tensor:
            return (tries < self.max_backtracks) & ~succeeded(*result)

        def try_step(tries: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            assign_flat(
                variables, start - self.backtrack_ratio ** tf.cast(tries, tf.float32) * step
            )
            for variable in variables:
                if variable.constraint is not None:
                    variable.assign(variable.constraint(variable))
            return tries + 1, *loss_and_constraint()

        tries, new_loss, value = tf.while_loop(
            searching, try_step, (tf.constant(0), loss, tf.constant(0.0))
        )
        accepted = succeeded(new_loss, value)
        if self.accept_violation:
            accepted = tf.math.is_finite(new_loss + value)
        assign_flat(variables, tf.where(accepted, flatten(variables), start))
        return {
            'Loss': loss,
            'GradientNorm': tf.norm(gradient),
            'LossAfter': tf.where(accepted, new_loss, loss),
            'Backtracks': tries - 1,
            'Accepted': tf.cast(accepted, tf.int32),
        }

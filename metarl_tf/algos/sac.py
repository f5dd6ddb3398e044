"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018).

Entropies are in units where the action space is [-1, 1], so that they mean the same on every env.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.algorithm import Algorithm
from metarl_tf.algos.shared.off_policy import OffPolicy, check_actor
from metarl_tf.algos.shared.replay import named
from metarl_tf.algos.shared.settings import PolicySettings
from metarl_tf.core import checks, spaces
from metarl_tf.core.checks import NonNegative
from metarl_tf.core.runtime import operand
from metarl_tf.networks.body import activity_penalty
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.optimizers.descent import Descent
from metarl_tf.policies import TanhGaussianMLPPolicy
from metarl_tf.saving.chunks import Arrays

_DISCRETE_SHARE = 0.2
"""The share of a uniform choice's entropy that Discrete actions keep by default."""


@dataclass(kw_only=True)
class TemperatureSettings(PolicySettings):
    """The settings of alpha, the weight of the entropy. `SAC` describes them."""

    default_log_alpha: ClassVar[float] = 0.0

    target_entropy: float | None = None
    initial_log_entropy: Annotated[float, checks.within(-80, 80)] | None = None
    fixed_alpha: NonNegative | None = None

    def resolve(self) -> None:
        """Fit the entropy's target to the action space, if alpha is learned."""
        super().resolve()
        if self.fixed_alpha is not None:
            if self.target_entropy is not None or self.initial_log_entropy:
                raise ValueError(
                    'target_entropy and initial_log_entropy have no effect with fixed_alpha.'
                )
            self.initial_log_entropy = 0.0
            return
        space = self.env_spec.action_space
        size = space.flat_dim
        if isinstance(space, spaces.Discrete):
            least: float = 0
            most = math.log(size)
            usual = _DISCRETE_SHARE * most
        else:
            least = -math.inf
            most = size * math.log(2)
            usual = -float(size)
        target = usual if self.target_entropy is None else self.target_entropy
        self.target_entropy = checks.number('target_entropy', target, least, most)
        if self.initial_log_entropy is None:
            self.initial_log_entropy = self.default_log_alpha


class Tempered(Algorithm):
    """An algorithm whose temperature is fixed, or learned at the rate of its policy.

    It has `TemperatureSettings`, and lists `log_alpha` and `alpha_descent` in its `saved`.
    """

    @property
    def alpha(self) -> tf.Tensor:
        """The temperature."""
        return tf.exp(self.log_alpha) if self.fixed_alpha is None else tf.constant(self.fixed_alpha)

    def _start_alpha(self, log_alpha: Any) -> None:
        """Make the temperature's variable, which has one entry or one for each task."""
        is_learned = self.fixed_alpha is None
        self.log_alpha = keras.Variable(log_alpha, trainable=is_learned, name='log_alpha')
        self.alpha_descent: Descent | None = None
        if is_learned:
            rate = self.policy_descent.learning_rate
            self.alpha_descent = Descent('policy', [self.log_alpha], 'adam', rate)

    def _tune_alpha(self, entropy: tf.Tensor) -> None:
        """Lower each temperature whose entropy is above the target, and raise the others."""
        if self.alpha_descent is not None:
            surplus = entropy - operand(self.target_entropy)
            self.alpha_descent.minimize(lambda: (tf.reduce_sum(self.log_alpha * surplus), {}))


class SAC(Tempered, OffPolicy):
    """A stochastic actor that earns the lesser critic's value, and alpha times its own entropy.

    Args:
        policy: A `TanhGaussianMLPPolicy`.
        target_entropy: Alpha is learned, at `policy_lr`, so that the entropy tends to this. By
            default it is minus the number of action dimensions.
        initial_log_entropy: The log of alpha at the start; 0 by default.
        fixed_alpha: Hold alpha at this instead.
        **kwargs: The arguments of `OffPolicy`.
    """

    saved: ClassVar[tuple[str, ...]] = (*OffPolicy.saved, 'log_alpha', 'alpha_descent')

    @dataclass(kw_only=True)
    class Settings(TemperatureSettings, OffPolicy.Settings):
        """Its settings and their defaults."""

        def default_policy(self) -> Any:
            """Return a `TanhGaussianMLPPolicy`."""
            return self.build_policy(TanhGaussianMLPPolicy, self.env_spec)

        def check_policy(self) -> None:
            """Refuse an actor whose samples are not squashed into the action space."""
            check_actor('SAC', self.network(), TanhGaussianMLPPolicy)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._start_alpha(self.initial_log_entropy)

    def policy_loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return minus the soft value of the actor's actions, and scalars to log."""
        values, entropies = self._soft_values(
            (self.qf, self.qf2), rows['observations'], rows['noise'], rows
        )
        penalty = activity_penalty(self._network().body.trunk, rows['observations'])
        return penalty - tf.reduce_mean(values), self._entropy_scalars(rows, entropies)

    def _alphas(self, rows: Rows) -> tf.Tensor:
        """Return the temperature of the rows: one for all, or [B]."""
        return self.alpha

    def _entropy_scalars(self, rows: Rows, entropies: tf.Tensor) -> Scalars:
        """Return what is logged of the [B] entropies and of the temperature."""
        return {'Entropy': tf.reduce_mean(entropies), 'Alpha': self.alpha}

    def _entropy(self, scalars: Scalars) -> tf.Tensor:
        """Return the entropy by which each temperature is tuned, from the actor's scalars."""
        return scalars['Entropy']

    def _soft_values(
        self, critics: Sequence[Any], observations: tf.Tensor, noise: tf.Tensor, rows: Rows
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return [B] estimates of min Q - alpha log pi and of the entropy, with the rows' alpha."""
        policy = self._network()
        parameters, _ = policy(observations)
        actions = policy.head.sample(parameters, noise)
        log_probs = policy.head.log_prob(parameters, noise)
        values = tf.minimum(*(critic(observations, actions) for critic in critics))
        return values - self._alphas(rows) * log_probs, -log_probs

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        return {name: rng.standard_normal(shape, np.float32) for name in ('noise', 'next_noise')}

    def _update(self, rows: Rows) -> Scalars:
        next_values, _ = self._soft_values(
            self.target_qfs, rows['next_observations'], rows['next_noise'], rows
        )
        critics = self.qf_descent.minimize(lambda: self.qf_loss(rows, next_values))
        actor = self.policy_descent.minimize(lambda: self.policy_loss(rows))
        self._tune_alpha(self._entropy(actor))
        for target in self.target_qfs:
            target.follow(self.target_update_tau)
        return named('QFunction', critics) | named('Policy', actor)

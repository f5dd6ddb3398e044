"""Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018).

As in the paper, but an update need not follow each env step, and a time limit is no termination.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf.algos.shared.off_policy import OffPolicy, check_actor
from metarl_tf.algos.shared.replay import named
from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, NonNegative
from metarl_tf.core.runtime import operand
from metarl_tf.exploration_policies import AddGaussianNoise
from metarl_tf.networks.body import activity_penalty
from metarl_tf.networks.target import Target
from metarl_tf.ops.loops import Rows, Scalars, only_if
from metarl_tf.policies import ContinuousMLPPolicy
from metarl_tf.saving.chunks import Arrays


class TD3(OffPolicy):
    """A deterministic actor that climbs one critic, while both learn the lesser of their targets.

    Deviations are fractions of half the width of the action space.

    Args:
        policy: A `ContinuousMLPPolicy`.
        exploration_policy: An `AddGaussianNoise` around `policy`. By default its deviation is 0.1.
        policy_noise: The deviation of the noise that smooths the target actions.
        policy_noise_clip: That noise is clipped to plus or minus this.
        actor_update_period: The actor and all targets move on every this many updates.
        **kwargs: The arguments of `OffPolicy`.
    """

    saved = (*OffPolicy.saved, 'target_policy')

    @dataclass(kw_only=True)
    class Settings(OffPolicy.Settings):
        """Its settings and their defaults."""

        exploration_policy: AddGaussianNoise | None = None
        policy_noise: NonNegative = 0.2
        policy_noise_clip: NonNegative = 0.5
        actor_update_period: Count = 2

        def resolve(self) -> None:
            """Build the default exploration policy."""
            super().resolve()
            if self.exploration_policy is None:
                self.exploration_policy = AddGaussianNoise(
                    self.env_spec, self.policy, max_sigma=0.1
                )
            if self.exploration_policy.policy is not self.policy:
                raise ValueError('exploration_policy must be built around the same policy object.')

        def default_policy(self) -> ContinuousMLPPolicy:
            """Return a `ContinuousMLPPolicy`."""
            return self.build_policy(ContinuousMLPPolicy, self.env_spec)

        def check_policy(self) -> None:
            """Refuse an actor that is not deterministic."""
            check_actor('TD3', self.policy, ContinuousMLPPolicy)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.target_policy = Target(self.policy)
        space = self.env_spec.action_space
        self._bounds = [bound.ravel().astype(np.float32) for bound in (space.low, space.high)]
        self._scale = spaces.center_and_scale(space)[1]

    def target_actions(self, observations: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Return the target actor's actions, smoothed by standard normal noise, within bounds."""
        clip = operand(self.policy_noise_clip)
        smoothing = tf.clip_by_value(operand(self.policy_noise) * noise, -clip, clip) * self._scale
        actions = self.target_policy(observations)[0]['mean'] + smoothing
        return tf.clip_by_value(actions, *self._bounds)

    def policy_loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return minus the first critic's value of the actor's actions, and scalars to log."""
        actions = self.policy(rows['observations'])[0]['mean']
        bounded = tf.clip_by_value(actions, *self._bounds)
        # Only an actor with no tanh can pass a bound, where the critic has no gradient to give.
        excess = tf.reduce_sum(((actions - bounded) / self._scale) ** 2, -1)
        loss = tf.reduce_mean(excess - self.qf(rows['observations'], bounded))
        return loss + activity_penalty(self.policy.body.trunk, rows['observations']), {}

    def _explorer(self) -> AddGaussianNoise:
        return self.exploration_policy

    def _store(self, batch: EpisodeBatch) -> None:
        super()._store(batch)
        self.exploration_policy.update(batch)
        tabular.record('Exploration/Sigma', self.exploration_policy.sigma)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        numbers = self.n_updates + 1 + np.arange(shape[0])
        return {
            'noise': rng.standard_normal(shape, np.float32),
            'moves_actor': numbers % self.actor_update_period == 0,
        }

    def _update(self, rows: Rows) -> Scalars:
        following = rows['next_observations']
        actions = self.target_actions(following, rows['noise'])
        next_values = tf.minimum(*(target(following, actions) for target in self.target_qfs))
        critics = self.qf_descent.minimize(lambda: self.qf_loss(rows, next_values))

        def move_actor() -> Scalars:
            scalars = self.policy_descent.minimize(lambda: self.policy_loss(rows))
            for target in (self.target_policy, *self.target_qfs):
                target.follow(self.target_update_tau)
            return named('Policy', scalars)

        return named('QFunction', critics) | only_if(rows['moves_actor'] > 0, move_actor)

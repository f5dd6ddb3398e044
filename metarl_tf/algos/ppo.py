"""Proximal policy optimisation (Schulman et al. 2017), with the clipped objective."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.algos.shared.layout import Layout
from metarl_tf.algos.shared.mirror import MirrorSymmetry
from metarl_tf.algos.shared.policy_gradient import PolicyGradient
from metarl_tf.algos.shared.settings import optimizer_arguments
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, NonNegative, Positive
from metarl_tf.core.runtime import operand
from metarl_tf.ops.chunks import Table
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import clipped_surrogate, masked_mean
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.first_order import Plan
from metarl_tf.replay_buffer.transitions import Renormalizer, raw_inputs
from metarl_tf.sampler import Sampler
from metarl_tf.transforms import Pipeline

FEEDFORWARD_STEPS = {'learning_rate': 5e-4, 'max_optimization_epochs': 10, 'n_minibatches': 16}
RECURRENT_STEPS = {'learning_rate': 1.5e-3, 'max_optimization_epochs': 4, 'n_minibatches': 2}
_MOST_RATIO, _BRAKING, _LEAST_BRAKE = 3, 0.1, 0.01
"""One update changes the rate by at most 3^0.1, or 12%, and all of them by at most 100 times."""

_SIDES = ('unmirrored', 'mirrored')


class PPO(PolicyGradient):
    """Several passes of minibatch gradient steps on each batch, with the ratio clipped.

    Args:
        lr_clip_range: The likelihood ratio gains nothing beyond 1 plus or minus this.
        optimizer: `FirstOrderOptimizer` or a subclass.
        optimizer_args: Its arguments. By default the gradient's norm is clipped to 0.5, and there
            are 10 passes of 16 minibatches at a rate of 5e-4; for a policy with memory, 4 passes
            of 2 at 1.5e-3.
        braking_kl: Lower the learning rate for as long as updates move the policy by more than this
            mean KL divergence. It comes back when they move it less, but never past its own value.
        halving_updates: With no `Budget` or `decay_epochs`, lower the rate as the inverse square
            root of the updates, to half after this many. That needs no end, so the run can always
            go on. `braking_kl` falls in step. A Keras schedule replaces this for the rate alone.
        bound_penalty: The weight of a loss on a continuous action's mean that lies past its bounds.
            There all the noise is clipped to the same action, so no reward can bring it back.
        mirror: A symmetry that the policy is to respect.
        **kwargs: The arguments of `PolicyGradient`.
    """

    trains_value_head = True

    @dataclass(kw_only=True)
    class Settings(PolicyGradient.Settings):
        """Its settings and their defaults."""

        lr_clip_range: Positive = 0.2
        optimizer: type[FirstOrderOptimizer] | None = None
        optimizer_args: Mapping[str, Any] | None = None
        braking_kl: Positive | None = None
        halving_updates: Count | None = None
        bound_penalty: NonNegative = 0.0
        mirror: MirrorSymmetry | None = None

        def resolve(self) -> None:
            """Complete the optimiser's arguments."""
            super().resolve()
            self.optimizer = self.optimizer or FirstOrderOptimizer
            defaults = {'max_grad_norm': 0.5} | self.optimizer_defaults()
            self.optimizer_args = optimizer_arguments(
                'optimizer_args', self.optimizer, self.optimizer_args, defaults
            )
            if self.mirror is not None:
                self.mirror.check(self.env_spec)

        def optimizer_defaults(self) -> dict[str, Any]:
            """Return the default rate, passes and minibatches."""
            return RECURRENT_STEPS if self.policy.body.state_size else FEEDFORWARD_STEPS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.optimizer = self.optimizer(**self.optimizer_args)
        self.optimizer.halving_updates = self.halving_updates
        if self.body.state_size and self.optimizer.minibatch_steps:
            raise ValueError(
                'minibatch_steps would cut up the sequences that a policy with memory learns from. '
                'Use batch_size, which counts whole episodes or trials, or n_minibatches.'
            )
        self.optimizer.build(lambda: self.variables)  # A subclass has yet to add its layers.
        self._renormalizer = Renormalizer(self.env_spec, Pipeline())

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and learn how its env normalises observations."""
        if self.mirror and self.body.state_size and sampler.worker.unit.fragments:
            raise ValueError(
                'A memory cannot be mirrored in mid-episode: leave out FragmentWorker.'
            )
        super().setup(sampler)
        self._renormalizer = Renormalizer(self.env_spec, sampler.probe().pipeline)

    def train_once(self, itr: int, episodes: EpisodeBatch) -> dict[str, float]:
        """Log a batch and update on it. Then fit the next update's rate to `braking_kl`."""
        metrics = super().train_once(itr, episodes)
        target = (self.braking_kl or 0) * self.optimizer.planned_share
        if target:
            moved = metrics.get('Policy/KL', 0)  # A subclass's own loss may not report it.
            ratio = np.clip(moved / target, 1 / _MOST_RATIO, _MOST_RATIO)
            brake = (self.optimizer.brake or 1.0) / ratio**_BRAKING
            self.optimizer.brake = float(np.clip(brake, _LEAST_BRAKE, 1))
        return metrics

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return the loss of a minibatch, with the bounds' and the mirror's terms, and scalars."""
        loss, metrics = super().loss(rows)
        head = self.policy.head
        if self.bound_penalty:
            overshoot = head.overshoot(head(self.step_features(rows)))
            loss += operand(self.bound_penalty) * masked_mean(overshoot, rows['mask'])
        if self.mirror is None:
            return loss, metrics
        answers = [head(self.step_features(_side(rows, side))) for side in _SIDES]
        error = masked_mean(self.mirror.errors(head, *answers), rows['mask'])
        return loss + operand(self.mirror.weight) * error, metrics | {'MirrorError': error}

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """Return each step's clipped objective."""
        return clipped_surrogate(ratio, advantages, self.lr_clip_range)

    def _state_names(self) -> tuple[str, ...]:
        return ('states', *(f'{side}_states' for side in _SIDES if self.mirror))

    def _states_after(self, rows: Rows) -> Rows:
        sides = {
            f'{side}_states': self._run(_side(rows, side))[2] for side in _SIDES if self.mirror
        }
        return super()._states_after(rows) | sides

    def _columns(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        if self.mirror is None:
            return {}
        # The statistics have moved since the batch was sampled, so both sides are normalised anew.
        raw, _ = raw_inputs(episodes)
        sides = raw, self.mirror.mirror_observations(raw)
        return dict(zip(_SIDES, map(self._renormalizer.normalize, sides), strict=True))

    def _plan(self, layout: Layout) -> Plan:
        rng = seeding.generator(self.seed, 'minibatches', self.optimizer.updates)
        return layout.plan(self.optimizer, rng)

    def _update(self, table: Table, plan: Plan) -> Scalars:
        return self.optimizer.minimize(self._objective, table, plan)


def _side(rows: Rows, side: str) -> Rows:
    """Return rows whose observations, and the memory of them, are one side of the mirror."""
    return rows | {'observations': rows[side], 'states': rows[f'{side}_states']}

"""PPO for "Learning Novel Policies for Tasks" (Zhang, Yu and Turk 2019).

A second reward is low wherever an earlier policy's autoencoder can reconstruct the latest window of
states. Each reward has its own baseline and advantages, and so its own gradient. Unlike in the
paper's code, the env knows nothing of this: the reward is computed after sampling.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from metarl_tf.algorithm import Preset
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.shared.sequences import Sequences, estimate_advantages, fit_baseline
from metarl_tf.baselines import RecurrentBaseline
from metarl_tf.baselines.baseline import Path
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import NonNegative, Positive
from metarl_tf.embeddings import TrajectoryAutoencoder
from metarl_tf.ops.chunks import Minibatch, Table
from metarl_tf.ops.linear import bisect_gradients, flatten, unflatten
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean, weight_penalty
from metarl_tf.optimizers.first_order import Plan
from metarl_tf.sampler import FragmentWorker, Sampler

_SHARPNESS = 70
"""The default `novelty_scale`, for windows whose variance is 1."""


class NoveltyPPO(PPO):
    """PPO that also seeks states unlike those of earlier policies. With none, it is `PPO`.

    The novelty reward is -exp(-novelty_scale e), where e is the least of the autoencoders' errors.

    Args:
        autoencoders: A fitted `TrajectoryAutoencoder` for each earlier policy.
        combine: 'bisector' follows the bisector of the task's gradient and novelty's where they
            agree, and otherwise the part of the task's that does not lower novelty.
            'sum' adds them.
        novelty_weight: With 'sum', the weight of novelty's gradient; 1 by default.
        novelty_scale: Errors well above its inverse count as wholly new. By default it is 70 over
            the variance of the windows that the autoencoders were fitted to, whatever their units.
        novelty_baseline: The baseline of the novelty reward. By default, one like PPO's.
        **kwargs: The arguments of `PPO`.
    """

    preset = Preset(epochs=40, normalizes=True)

    @dataclasses.dataclass(kw_only=True)
    class Settings(PPO.Settings):
        """Its settings and their defaults."""

        autoencoders: Sequence[TrajectoryAutoencoder] = ()
        combine: Literal['bisector', 'sum'] = 'bisector'
        novelty_weight: NonNegative | None = None
        novelty_scale: Positive | None = None
        novelty_baseline: Any = None

        def resolve(self) -> None:
            """Fit the novelty reward's scale to the autoencoders, and build its baseline."""
            super().resolve()
            if not isinstance(self.autoencoders, list | tuple):
                raise TypeError(f'autoencoders must be a list, but got {self.autoencoders!r}.')
            self.autoencoders = [self._fitted(each) for each in self.autoencoders]
            if self.novelty_weight is not None and self.combine != 'sum':
                raise ValueError("novelty_weight has no effect unless combine='sum'.")
            if self.novelty_weight is None and self.combine == 'sum':
                self.novelty_weight = 1.0
            if self.novelty_scale is None:
                variances = [each.variance for each in self.autoencoders] or [1.0]
                self.novelty_scale = _SHARPNESS / float(np.mean(variances))
            if self.novelty_baseline is self.baseline:
                raise ValueError('novelty_baseline must be another object than baseline.')
            if self.novelty_baseline is None and self.autoencoders:
                self.novelty_baseline = self.default_baseline()

        def _fitted(self, autoencoder: Any) -> TrajectoryAutoencoder:
            if not isinstance(autoencoder, TrajectoryAutoencoder):
                raise TypeError(f'Expected a TrajectoryAutoencoder, but got {autoencoder!r}.')
            autoencoder.check(self.env_spec)
            if not autoencoder.variance:
                raise ValueError(
                    "An autoencoder has not been fitted. Call its fit on a policy's batch."
                )
            return autoencoder

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.autoencoders:
            baseline = self._check_baseline(self.novelty_baseline)
            if isinstance(baseline, RecurrentBaseline):
                baseline.attach(self.body.output_size, joint=False)

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and refuse fragments, which would cut the windows short."""
        if self.autoencoders and isinstance(sampler.worker, FragmentWorker):
            raise ValueError('Windows of states need whole episodes, so leave out FragmentWorker.')
        super().setup(sampler)

    def novelty_rewards(self, episodes: EpisodeBatch) -> np.ndarray:
        """Return [S] rewards: -1 on an earlier policy's paths, and near 0 far from them all."""
        errors = np.min([each.errors(episodes) for each in self.autoencoders], axis=0)
        return -np.exp(-self.novelty_scale * errors.astype(np.float64))

    def _columns(self, episodes: EpisodeBatch) -> dict[str, np.ndarray]:
        columns = super()._columns(episodes)
        if self.autoencoders:
            return columns | {'novelty': self.novelty_rewards(episodes)}
        return columns

    def _estimate(
        self, episodes: EpisodeBatch, path: Path, sequences: Sequences, columns: Rows
    ) -> tuple[Rows, dict[str, float]]:
        estimates, metrics = super()._estimate(episodes, path, sequences, columns)
        if not self.autoencoders:
            return estimates, metrics
        novel = dataclasses.replace(sequences, rewards=columns['novelty'])
        found = estimate_advantages(
            self.novelty_baseline, path, novel, self.discount, self.gae_lambda
        )
        fit_baseline(self.novelty_baseline, path, novel, self.discount, found.returns)
        metrics |= {
            'Novelty/AverageReward': float(novel.rewards.mean()),
            **found.metrics('Novelty'),
        }
        return estimates | {'novelty_advantages': self._scaled(found)}, metrics

    def _update(self, table: Table, plan: Plan) -> Scalars:
        if not self.autoencoders:
            return super()._update(table, plan)
        return self.optimizer.follow(self._direction, table, plan)

    def _both_losses(self, rows: Rows) -> tuple[tuple[tf.Tensor, tf.Tensor], Scalars, Rows]:
        """Return the losses of the task and of novelty, with the metrics and the next states."""
        loss, metrics, states = self._objective(rows)
        # The compiler merges this pass through the policy with that of `loss`.
        ratio = self._ratio(rows, self.step_features(rows))[0]
        gain = masked_mean(self.surrogate(ratio, rows['novelty_advantages']), rows['mask'])
        return (loss + weight_penalty(self.variables), -gain), metrics, states

    def _direction(self, batch: Minibatch) -> tuple[tuple[tf.Tensor, Scalars], list[tf.Tensor]]:
        """Return the task's loss and metrics, and the combination of the two gradients."""
        ((loss, _), metrics), both = batch.gradients(self._both_losses, self.variables, n_losses=2)
        task, novelty = map(flatten, both)
        cosine = tf.reduce_sum(tf.nn.l2_normalize(task) * tf.nn.l2_normalize(novelty))
        if self.combine == 'sum':
            combined = task + self.novelty_weight * novelty
        else:
            combined = bisect_gradients(task, novelty)
        return (loss, metrics | {'GradientCosine': cosine}), unflatten(combined, self.variables)

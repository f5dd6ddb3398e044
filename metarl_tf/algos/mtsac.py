"""Multi-task SAC (Yu et al. 2019): one actor and twin critics for a fixed set of tasks.

Each task has its own temperature, and an equal share of every minibatch. Axes: M tasks.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from metarl_tf.algos.sac import SAC
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.runtime import operand
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.policies import TanhGaussianMLPPolicy
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.workers import MAX_LIVE_ENVS
from metarl_tf.saving.chunks import Arrays


class MTSAC(SAC):
    """SAC on a `MultiEnvWrapper`, whose default mode tells the networks the task.

    Args:
        policy: A `TanhGaussianMLPPolicy`. By default it has two layers of 256.
        num_tasks: M. By default, as many as the env has.
        **kwargs: The arguments of `SAC`. `buffer_batch_size` counts the transitions of all tasks
            together, and `n_envs` is M by default.
    """

    preset = None

    @dataclass(kw_only=True)
    class Settings(SAC.Settings):
        """Its settings and their defaults."""

        num_tasks: Annotated[int, checks.whole(maximum=np.iinfo(np.int16).max)] | None = None

        def default_policy(self) -> TanhGaussianMLPPolicy:
            """Return a wider policy than SAC's."""
            return self.build_policy(TanhGaussianMLPPolicy, self.env_spec, hidden_sizes=(256, 256))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.num_tasks:
            self._start_alpha(np.full(self.num_tasks, self.initial_log_entropy, np.float32))

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and give each task of its env a temperature."""
        multi = sampler.probe().multi
        if multi is None:
            raise TypeError('MTSAC needs a MultiEnvWrapper for its env. For one task, use SAC.')
        if not self.num_tasks:
            # A spec does not say how many tasks there are, so this one setting waits for the env.
            self.num_tasks: int = multi.num_tasks
            self.record(num_tasks=self.num_tasks)
            self._start_alpha(np.full(self.num_tasks, self.log_alpha.numpy()))
        if multi.num_tasks != self.num_tasks:
            raise ValueError(f'num_tasks is {self.num_tasks}, but the env has {multi.num_tasks}.')
        self._names = multi.env_names or [f'Task #{i}' for i in range(self.num_tasks)]
        sampler.n_envs = sampler.n_envs or min(self.num_tasks, MAX_LIVE_ENVS)
        super().setup(sampler)

    def _store(self, batch: EpisodeBatch) -> None:
        tasks = np.repeat(batch.episode_infos['task'], batch.lengths).astype(np.int16)
        self.replay_buffer.add_episode_batch(batch, tasks=tasks)

    def _sample(self, size: int, rng: np.random.Generator) -> Arrays:
        return self.replay_buffer.sample_transitions(size, rng, by='tasks')

    def _members(self, rows: Rows) -> tf.Tensor:
        """Return [B, M]: each row's task, one-hot."""
        return tf.one_hot(tf.cast(rows['tasks'], tf.int32), self.num_tasks)

    def _alphas(self, rows: Rows) -> tf.Tensor:
        return tf.reduce_sum(self._members(rows) * self.alpha, -1)

    def _entropy_scalars(self, rows: Rows, entropies: tf.Tensor) -> Scalars:
        members = self._members(rows)
        counts = tf.reduce_sum(members, 0)
        totals = tf.reduce_sum(members * entropies[:, None], 0)
        # A task with no rows counts as on target, so that nothing pulls at its temperature.
        target = operand(self.target_entropy or 0.0)
        by_task = {
            'Entropy': tf.where(counts > 0, totals / tf.maximum(counts, 1), target),
            'Alpha': self.alpha * tf.ones(self.num_tasks),
        }
        scalars = {'Entropy': tf.reduce_mean(entropies), 'Alpha': tf.reduce_mean(self.alpha)}
        for kind, values in by_task.items():
            names = (f'{name}/{kind}' for name in self._names)
            scalars |= zip(names, tf.unstack(values), strict=True)
        return scalars

    def _entropy(self, scalars: Scalars) -> tf.Tensor:
        return tf.stack([scalars[f'{name}/Entropy'] for name in self._names])

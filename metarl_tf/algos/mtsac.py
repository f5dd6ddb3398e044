"""Multi-task SAC (Yu et al. 2019): one actor and twin critics for all of some tasks.

Each task has its own temperature, and an equal share of every minibatch. Axes: M tasks.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.algos.sac import SAC
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.specs import as_env_spec
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.policies import Policy, TanhGaussianMLPPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.workers import MAX_LIVE_ENVS
from metarl_tf.saving.chunks import Arrays


class MTSAC(SAC):
    """SAC on a `MultiEnvWrapper`, whose default mode tells the networks the task.

    Args:
        policy: A `TanhGaussianMLPPolicy`. By default it has two layers of 256.
        num_tasks: M. By default, that of the env.
        **kwargs: These and the first six are the arguments of `SAC`. `buffer_batch_size` counts
            the transitions of all tasks together, and `n_envs` is M by default.
    """

    def __init__(
        self,
        env_spec: Any,
        policy: Policy | None = None,
        qf: ContinuousMLPQFunction | None = None,
        qf2: ContinuousMLPQFunction | None = None,
        replay_buffer: PathBuffer | None = None,
        sampler: Sampler | None = None,
        *,
        num_tasks: int | None = None,
        **kwargs: Any,
    ) -> None:
        if policy is None:
            policy = TanhGaussianMLPPolicy(as_env_spec(env_spec), hidden_sizes=(256, 256))
        super().__init__(env_spec, policy, qf, qf2, replay_buffer, sampler, **kwargs)
        self.record(policy=policy)
        self.num_tasks = 0
        if num_tasks is not None:
            self._count(num_tasks)

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and give each task of its env a temperature."""
        multi = sampler.probe().multi
        if multi is None:
            raise TypeError('MTSAC needs a MultiEnvWrapper for its env. For one task, use SAC.')
        if not self.num_tasks:
            if 'num_tasks' not in self.arguments:  # A restore could not size the temperatures.
                raise TypeError(f'{type(self).__name__} must pass num_tasks on to MTSAC.')
            self._count(multi.num_tasks)
        if multi.num_tasks != self.num_tasks:
            raise ValueError(f'num_tasks is {self.num_tasks}, but the env has {multi.num_tasks}.')
        self._names = multi.env_names or [f'Task #{i}' for i in range(self.num_tasks)]
        sampler.n_envs = sampler.n_envs or min(self.num_tasks, MAX_LIVE_ENVS)
        super().setup(sampler)

    def _count(self, num_tasks: int) -> None:
        self.num_tasks = checks.count('num_tasks', num_tasks, maximum=np.iinfo(np.int16).max)
        self.record(num_tasks=num_tasks)
        self._start_alpha(np.full(num_tasks, self.log_alpha.numpy()))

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
        counts, totals = tf.reduce_sum(members, 0), tf.reduce_sum(members * entropies[:, None], 0)
        # A task with no rows counts as on target, so that nothing pulls at its temperature.
        by_task = {
            'Entropy': tf.where(counts > 0, totals / tf.maximum(counts, 1), self.target_entropy),
            'Alpha': self.alpha * tf.ones(self.num_tasks),
        }
        scalars = {'Entropy': tf.reduce_mean(entropies), 'Alpha': tf.reduce_mean(self.alpha)}
        for kind, values in by_task.items():
            names = (f'{name}/{kind}' for name in self._names)
            scalars |= zip(names, tf.unstack(values), strict=True)
        return scalars

    def _entropy(self, scalars: Scalars) -> tf.Tensor:
        return tf.stack([scalars[f'{name}/Entropy'] for name in self._names])

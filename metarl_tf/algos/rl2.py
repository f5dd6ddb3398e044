"""RL2 (Duan et al. 2016; Wang et al. 2016): a recurrent policy that adapts through its memory.

A trial is several episodes on one task. It is treated as a single finite-horizon problem: the
memory and the returns run across its episodes, and stop at its end. Unlike in the paper, the
default baseline shares the policy's memory instead of having its own.
"""

import warnings
from typing import Any

from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.shared.policy_gradient import PolicyGradient
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.trpo import TRPO
from metarl_tf.core import checks, seeding
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.outcomes import outcomes
from metarl_tf.envs.transform import check_same_transforms
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.evaluation.meta_evaluator import check_meta_evaluator, log_by_episode
from metarl_tf.sampler import RL2Worker, Sampler
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.tasks.samplers import check_task_sampler, draw_tasks, peek_task


class _RL2(PolicyGradient):
    """Trials in place of episodes, for whichever algorithm follows it among a class's bases."""

    worker_class = RL2Worker

    def __init__(
        self,
        *,
        env_spec: Any,
        policy: Any,
        task_sampler: Any,
        meta_batch_size: int,
        episodes_per_trial: int,
        meta_evaluator: MetaEvaluator | None = None,
        n_epochs_per_eval: int = 10,
        **kwargs: Any,
    ) -> None:
        self.task_sampler = check_task_sampler('task_sampler', task_sampler)
        trials = checks.count('meta_batch_size', meta_batch_size, maximum=checks.MAX_TASKS)
        self.episodes_per_trial = checks.count('episodes_per_trial', episodes_per_trial)
        self.meta_evaluator = check_meta_evaluator(meta_evaluator)
        self.n_epochs_per_eval = checks.count('n_epochs_per_eval', n_epochs_per_eval)
        if kwargs.get('n_envs') is not None:
            raise ValueError('RL2 has one env for each trial, so give meta_batch_size, not n_envs.')
        super().__init__(env_spec, policy, **kwargs)
        if not policy.state_size:
            warnings.warn(
                f'{type(policy).__name__} has no memory, so it sees only the previous step. '
                'RL2 is meant for GaussianGRUPolicy or CategoricalGRUPolicy.',
                stacklevel=3,
            )
        self.n_envs = self.meta_batch_size = trials
        self.worker_args = {'n_episodes_per_trial': self.episodes_per_trial}
        product = 'meta_batch_size x episodes_per_trial x max_episode_length'
        checks.count(product, self._batch_steps(), maximum=checks.MAX_BATCH_STEPS)

    def setup(self, sampler: Sampler) -> None:
        """Refuse tasks that lack RL2's inputs."""
        given, task = sampler.probe(), look_at(peek_task(self.task_sampler))
        for live in (given, task):
            if not live.has_rl2_inputs:
                raise ValueError(
                    f'{type(self).__name__} needs its tasks wrapped in RL2Env, which shows the '
                    f'policy its last action and reward, but got {live.env}.'
                )
            sampler.worker.admit(live)
        check_same_transforms("setup's env", given.wrappers, "task_sampler's", task.wrappers)
        super().setup(sampler)

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a `batch_size` other than the one that the trials amount to."""
        if batch_size not in (None, self._batch_steps()):
            raise ValueError(
                f'batch_size is {batch_size}, but an epoch of RL2 is meta_batch_size x '
                f'episodes_per_trial x the time limit = {self._batch_steps()} steps. Leave it out.'
            )

    def train(self, trainer: TrainerServices) -> None:
        """Sample one trial on each of some new tasks and update on them, once an epoch."""
        for epoch in trainer.step_epochs():
            seed = seeding.derive(trainer.seed, 'training tasks', epoch)
            tasks = draw_tasks(self.task_sampler, self.meta_batch_size, seed)
            # A quota of one step makes each slot do exactly one trial.
            episodes = trainer.obtain_episodes(epoch, self.meta_batch_size, env_update=tasks)
            self.train_once(epoch, episodes)
            self._log_adaptation(episodes)
            self.meta_test(trainer, epoch)

    def _sequences(self, episodes: EpisodeBatch) -> Sequences:
        return Sequences.of_trials(episodes, self.body.state_size, self.episodes_per_trial)

    def _log_adaptation(self, episodes: EpisodeBatch) -> None:
        found, shape = outcomes(episodes), (-1, self.episodes_per_trial)
        successes = None if found.successes is None else found.successes.reshape(shape)
        log_by_episode(found.returns.reshape(shape), successes, 'Evaluation')

    def _batch_steps(self) -> int:
        return self.meta_batch_size * self.episodes_per_trial * (self.max_episode_length or 1)


class RL2PPO(_RL2, PPO):
    """RL2, optimised by PPO. It takes the arguments of `PPO`, all by keyword, and these.

    Args:
        task_sampler: The training tasks. Their envs must be wrapped in `RL2Env`.
        meta_batch_size: The trials of an epoch, each on a newly drawn task.
        episodes_per_trial: The episodes of a trial.
        meta_evaluator: Measures adaptation to test tasks while training.
        n_epochs_per_eval: It does so after every this many epochs.
    """


class RL2TRPO(_RL2, TRPO):
    """RL2, optimised by TRPO. It takes the arguments of `TRPO`, and those that `RL2PPO` adds."""

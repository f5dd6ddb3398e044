"""PEARL's fixed set of training tasks, and the transitions that it keeps of each.

Axes: K updates, M tasks of a meta-batch, B transitions to learn from, N transitions of context,
C the width of a transition in a context.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.algos.shared.replay import Feed
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import Transitions
from metarl_tf.policies import ContextConditionedPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.saving.chunks import Arrays
from metarl_tf.tasks import FixedTaskSampler
from metarl_tf.tasks.samplers import TaskSampler, check_task_sampler, draw_tasks, is_stateless

N_TRAIN_TASKS = 100
"""How many tasks of an endless family are trained on, by default."""


def tasks_of_family(family: Any, n_tasks: int | None) -> Any:
    """Return a task sampler that gives the same training tasks after a resume."""
    _refuse_curriculum(family)
    if is_stateless(check_task_sampler('task_sampler', family)):
        return family
    drawn = draw_tasks(family, count_tasks(family, n_tasks), seeding.next_seed('tasks'))
    return tasks_of_list(drawn, n_tasks, 'task_sampler')


def tasks_of_list(given: Any, n_tasks: int | None, name: str = 'env') -> FixedTaskSampler:
    """Return the first `n_tasks` of a list or of a `FixedTaskSampler`. By default, all of them."""
    _refuse_curriculum(given)
    if not isinstance(given, FixedTaskSampler | list | tuple):
        raise TypeError(
            'env must be a list of tasks, such as task_sampler.sample(num_train_tasks), but got '
            f'{given!r}. Or give the family itself, as task_sampler=.'
        )
    tasks = given if isinstance(given, FixedTaskSampler) else FixedTaskSampler(given)
    n_tasks = count_tasks(tasks, n_tasks, name)
    return tasks if n_tasks == tasks.n_tasks else FixedTaskSampler(tasks.updates[:n_tasks])


def count_tasks(tasks: Any, n_tasks: int | None, name: str = 'task_sampler') -> int:
    """Return `num_train_tasks`: the number that was given, or else the default for these tasks."""
    available = getattr(tasks, 'n_tasks', None)
    if n_tasks and available and n_tasks > available:
        raise ValueError(f'num_train_tasks is {n_tasks}, but {name} has only {available} tasks.')
    return n_tasks or available or N_TRAIN_TASKS


def _refuse_curriculum(tasks: Any) -> None:
    if getattr(type(tasks), 'end_epoch', TaskSampler.end_epoch) is not TaskSampler.end_epoch:
        raise ValueError(
            'PEARL draws its tasks once, so a task sampler with an end_epoch would have no effect. '
            'For a curriculum, use an RL2 method, VariBAD or MAML.'
        )


@dataclass(frozen=True, kw_only=True)
class TaskReplay:
    """Fills and samples PEARL's two buffers for each task. The algorithm saves the buffers.

    Attributes:
        feed: Normalises stored transitions.
        context_size: N.
        task_targets: What the latent is to predict of each task, if anything.
    """

    replay_buffers: Sequence[PathBuffer]
    context_buffers: Sequence[PathBuffer]
    feed: Feed
    policy: ContextConditionedPolicy
    context_size: int
    critic_reward_key: str | None
    task_targets: np.ndarray | None

    def add(self, task: int, episodes: EpisodeBatch, *, as_context: bool) -> None:
        """Store a task's episodes for replay, and `as_context` too if that is asked for."""
        self.replay_buffers[task].add_own_batch(episodes, **self._critic_columns(episodes))
        if as_context:
            changes = np.diff(episodes.raw_rewards, prepend=0)
            changes[episodes.starts] = 0
            self.context_buffers[task].add_own_batch(episodes, reward_changes=changes)

    def context(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return [..., N, C]: a context for each of [...] task numbers."""
        rows = sample_by_task(self.context_buffers, tasks, self.context_size, rng, self.feed)
        rows['reward_changes'] *= self.feed.reward_scale
        steps = Transitions(**{name: rows[name] for name in Transitions._fields})
        return self.policy.transitions(steps, np)

    def tasks_with_evidence(self, rng: np.random.Generator) -> np.ndarray:
        """Return the tasks whose context changes the belief, or all tasks if no context does.

        The other tasks' latents would come from the prior, and teach the policy to ignore latents.
        """
        tasks = np.arange(len(self.replay_buffers))
        if self.policy.use_zero_rewards:
            return tasks
        rows = sample_by_task(self.context_buffers, tasks, self.context_size, rng, self.feed)
        is_rewarded = rows['rewards'].any(axis=1)
        return tasks[is_rewarded] if is_rewarded.any() else tasks

    def minibatches(self, tasks: np.ndarray, batch_size: int, rng: np.random.Generator) -> Arrays:
        """Return the rows of `Learner.step` for K updates, given their [K, M] task numbers."""
        rows = sample_by_task(self.replay_buffers, tasks, batch_size, rng, self.feed)
        rows = {name: x.reshape(len(tasks), -1, *x.shape[3:]) for name, x in rows.items()}
        rows['rewards'] = rows.pop('critic_rewards', rows['rewards'])
        if self.task_targets is not None:
            rows['task_targets'] = self.task_targets[tasks]
        return rows | {
            'context': self.context(tasks, rng),
            'noise': rng.standard_normal(rows['actions'].shape, np.float32),
            'latent_noise': rng.standard_normal((*tasks.shape, self.policy.latent_dim), np.float32),
        }

    def _critic_columns(self, episodes: EpisodeBatch) -> Arrays:
        """Return the rewards that only the critics see, if there is a `critic_reward_key`."""
        key = self.critic_reward_key
        if key is None:
            return {}
        rewards = np.asarray(episodes.env_infos.get(key))
        if rewards.ndim != 1 or rewards.dtype.kind not in 'biuf' or not checks.all_finite(rewards):
            raise ValueError(
                f"critic_reward_key is {key!r}, so every step's info needs a finite number under "
                f'that key. The keys are {sorted(episodes.env_infos)}.'
            )
        return {'critic_rewards': rewards.astype(np.float32)}


def sample_by_task(
    buffers: Sequence[PathBuffer],
    tasks: np.ndarray,
    size: int,
    rng: np.random.Generator,
    prepare: Callable[[Arrays], Arrays],
) -> Arrays:
    """Return [..., size, ...]: `size` prepared transitions for each of [...] task numbers."""
    # Each buffer is sampled once, however often its task occurs.
    distinct, counts = np.unique(tasks, return_counts=True)
    parts = [
        buffers[task].sample_transitions(count * size, rng)
        for task, count in zip(distinct, counts, strict=True)
    ]
    rows = prepare({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    places = np.argsort(np.argsort(tasks, axis=None, kind='stable')).reshape(tasks.shape)
    return {name: x.reshape(tasks.size, size, *x.shape[1:])[places] for name, x in rows.items()}

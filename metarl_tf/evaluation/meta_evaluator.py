"""Measuring how a trained agent adapts to tasks."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm, as_algorithm
from metarl_tf.core import checks, trees
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import actor_of, exploration_episodes
from metarl_tf.core.metrics import log_multitask_performance, log_performance
from metarl_tf.core.specs import smallest_limit
from metarl_tf.evaluation.meta_test_result import MetaTestResult
from metarl_tf.outcomes import outcomes
from metarl_tf.sampler.sampler import LocalSampler, Sampler, check_sampler_cls
from metarl_tf.sampler.workers import RL2Worker
from metarl_tf.saving import Saveable
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import check_held_out, check_task_sampler, draw_tasks, peek_task
from metarl_tf.transforms.pipeline import check_same_transforms

_SET_BY_EVALUATOR = ('max_episode_length', 'seed', 'n_envs', 'worker_class', 'worker_args')


class MetaEvaluator(Saveable):
    """Lets an agent explore each task from a blank state, and then tests it on that task.

    Every evaluation uses the same tasks and seeds, so the figures of different epochs or agents
    differ only by the agent. Evaluating changes nothing in the policy or in training.

    Args:
        test_task_sampler: The tasks.
        n_test_tasks: How many to draw. By default, all of a finite set, or else 50.
        n_exploration_eps: Episodes, with the policy's noise, before the test. By default, one
            fewer than in the algorithm's trials.
        n_test_episodes: Episodes with no noise, each of which starts from the adapted state.
        deterministic_exploration: Explore with no noise either.
        max_episode_length: The time limit, which may be longer than in training. One that the env's
            own limit would cut short is refused. By default, the algorithm's.
        prefix: What the logged columns start with.
        seed: By default, the run seed.
        sampler_cls: Where the episodes run, which changes no result. By default they run where the
            algorithm samples, in the same processes.
        sampler_args: More arguments for it.
        n_workers: Its number of processes.
    """

    def __init__(
        self,
        *,
        test_task_sampler: Any,
        n_test_tasks: int | None = None,
        n_exploration_eps: int | None = None,
        n_test_episodes: int = 1,
        deterministic_exploration: bool = False,
        max_episode_length: int | None = None,
        prefix: str = 'MetaTest',
        seed: int | None = None,
        sampler_cls: type[Sampler] | None = None,
        sampler_args: Mapping[str, Any] | None = None,
        n_workers: int | None = None,
    ) -> None:
        self.task_sampler = check_task_sampler('test_task_sampler', test_task_sampler)
        if n_test_tasks is None:
            n_test_tasks = getattr(test_task_sampler, 'n_tasks', None) or 50
        self.n_test_tasks = checks.count('n_test_tasks', n_test_tasks, maximum=checks.MAX_TASKS)
        if n_exploration_eps is not None:
            checks.count('n_exploration_eps', n_exploration_eps, minimum=0)
        self.n_exploration_eps = n_exploration_eps
        self.n_test_episodes = checks.count('n_test_episodes', n_test_episodes)
        self.deterministic_exploration = deterministic_exploration
        self.prefix = prefix
        self.max_episode_length = smallest_limit(max_episode_length)
        self.seed = seeding.get_seed() if seed is None else checks.count('seed', seed, minimum=0)
        self.record(seed=self.seed)
        self._test_seed = seeding.derive(self.seed, 'meta-test')
        self._new_sampler: Any = None
        if sampler_cls is not None:
            arguments = checks.keywords(
                'sampler_args', sampler_args, check_sampler_cls(sampler_cls)
            )
            _check_sampler_args(arguments, n_workers)
            if n_workers is not None:
                arguments['n_workers'] = n_workers
            self._new_sampler = functools.partial(sampler_cls, **arguments)
        elif sampler_args or n_workers is not None:
            raise ValueError('sampler_args and n_workers have no effect without sampler_cls.')

    def check(self, algo: Any) -> None:
        """Refuse test tasks that the algorithm's policy cannot be evaluated on."""
        self._sampler(as_algorithm(algo), [peek_task(self.task_sampler)]).shutdown_worker()

    def evaluate(self, algo: Any, itr: int = 0) -> MetaTestResult:
        """Evaluate an algorithm's policy, and record the means in `dowel.tabular`.

        An agent that was trained with no memory from one episode to the next is given none.

        Args:
            algo: The algorithm.
            itr: The value of the `Iteration` column.
        """
        algo = as_algorithm(algo)
        if algo.meta_evaluator is not self:  # The trainer has checked a run's own.
            check_held_out(algo.task_sampler, self.task_sampler)
        sampler = self._sampler(
            algo, draw_tasks(self.task_sampler, self.n_test_tasks, self._test_seed)
        )
        try:
            episodes = sampler.obtain_samples()
        finally:
            sampler.shutdown_worker()
        found = outcomes(episodes)
        shape = self.n_test_tasks, -1
        explored = sampler.worker.unit.episodes
        result = MetaTestResult(
            tasks=[update.task for update in sampler.envs],
            returns=found.returns.reshape(shape),
            successes=None if found.successes is None else found.successes.reshape(shape),
            n_exploration_eps=explored,
            latents=_latents(algo.policy, episodes, explored),
            episodes=episodes,
        )

        tests = episodes.select(episodes.episode_infos['episode'] >= result.n_exploration_eps)
        log_performance(itr, tests, algo.discount, self.prefix)
        log_by_episode(result.returns, result.successes, self.prefix)
        if 'task_name' in tests.env_infos:
            with tabular.prefix(f'{self.prefix}/'):
                log_multitask_performance(itr, tests, algo.discount)
        return result

    def _sampler(self, algo: Algorithm, tasks: list[EnvUpdate]) -> Sampler:
        unused = (self.n_exploration_eps or 0) % algo.episodes_per_step
        if unused:
            warnings.warn(
                f'The agent adapts after every {algo.episodes_per_step} episodes, so it learns '
                f'nothing from the last {unused} of n_exploration_eps={self.n_exploration_eps}.',
                stacklevel=3,
            )
        new_sampler = self._new_sampler
        if new_sampler is None:
            training = algo.training_sampler
            new_sampler = LocalSampler if training is None else training.sibling
        trial = algo.episodes_per_trial
        sampler = new_sampler(
            algo.policy,
            algo.wrap_tasks(tasks),
            max_episode_length=self.max_episode_length or algo.max_episode_length,
            seed=self._test_seed,
            worker_class=RL2Worker,
            worker_args={
                'n_episodes_per_trial': exploration_episodes(trial, self.n_exploration_eps),
                'n_test_episodes': self.n_test_episodes,
                'keep_memory': trial > 1,
                'deterministic': self.deterministic_exploration,
            },
        )
        live = sampler.probe()
        limit = sampler.check(live)
        if self.max_episode_length not in (None, limit):
            sampler.shutdown_worker()
            raise ValueError(
                f"The evaluator's max_episode_length is {self.max_episode_length}, but the test "
                f"tasks' env ends its episodes after {limit} steps. Build that env with a longer "
                'time limit, or leave out max_episode_length.'
            )
        if algo.wrappers is not None:
            check_same_transforms('A test task', live.wrappers, 'the training env', algo.wrappers)
        return sampler


def _check_sampler_args(arguments: Mapping[str, Any], n_workers: int | None) -> None:
    for name in _SET_BY_EVALUATOR:
        if name in arguments:
            raise ValueError(
                f'sampler_args may say only where the episodes run, but has {name}, which the '
                'evaluator sets from its own arguments. Leave it out of sampler_args.'
            )
    if n_workers is not None and 'n_workers' in arguments:
        raise ValueError('n_workers is given twice, by itself and in sampler_args. Give it once.')


def _latents(policy: Any, episodes: EpisodeBatch, n_explored: int) -> np.ndarray:
    """Return [M, Z]: what the actor made of each task as its first test began, where recorded."""
    steps = episodes.starts[episodes.episode_infos['episode'] == n_explored]
    infos = episodes.agent_infos
    if 'latent' in infos:
        return infos['latent'][steps]
    if 'state' in infos:
        return actor_of(policy).latent(trees.take(infos['state'], steps))
    return np.zeros((len(steps), 0))


def check_meta_evaluator(evaluator: Any) -> MetaEvaluator | None:
    """Return `evaluator` if it is None or a `MetaEvaluator`."""
    if not isinstance(evaluator, MetaEvaluator | None):
        raise TypeError(f'meta_evaluator must be a MetaEvaluator, but got {evaluator!r}.')
    return evaluator


def log_by_episode(returns: np.ndarray, successes: np.ndarray | None, prefix: str) -> None:
    """Record the means of [trials, episodes] results, for each place in the trial from 1."""
    for i, mean in enumerate(returns.mean(axis=0).tolist()):
        tabular.record(f'{prefix}/Episode{i + 1}/AverageReturn', mean)
        if successes is not None:
            tabular.record(f'{prefix}/Episode{i + 1}/SuccessRate', float(successes[:, i].mean()))

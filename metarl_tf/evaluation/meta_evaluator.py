"""Measuring how a trained agent adapts to tasks."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.algorithm import Algorithm, as_algorithm
from metarl_tf.core import checks, spaces, trees
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import actor_of, exploration_episodes
from metarl_tf.core.metrics import log_multitask_performance, log_performance
from metarl_tf.core.specs import check_same_spaces, smallest_limit
from metarl_tf.core.traces import MOST_ESTIMATED, TaskEstimates, Traces, kept_observations
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.evaluation.controllers import (
    checked_controllers,
    controller_policy,
    on_plant,
    plant_of,
)
from metarl_tf.evaluation.meta_test_result import MetaTestResult
from metarl_tf.outcomes import outcomes
from metarl_tf.sampler.env_pool import look_at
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
        self.seed = seeding.or_run_seed(seed)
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

    def evaluate(
        self, algo: Any, itr: int = 0, *, controllers: Mapping[str, Any] | None = None
    ) -> MetaTestResult:
        """Evaluate an algorithm's policy, and record the means in `dowel.tabular`.

        An agent that was trained with no memory from one episode to the next is given none.

        Args:
            algo: The algorithm.
            itr: The value of the `Iteration` column.
            controllers: By a label, the class of each of your own controllers, or a function that
                builds it. They meet the same tasks and starts, as in `evaluate_controllers`.
        """
        algo = as_algorithm(algo)
        if algo.meta_evaluator is not self:  # The trainer has checked a run's own.
            check_held_out(algo.task_sampler, self.task_sampler)
        tasks = self._tasks()  # Once, since a sampler with state would draw others next time.
        theirs = self._run_controllers(controllers, tasks, algo.max_episode_length)
        estimator = algo.task_estimator()
        estimator = estimator and estimator.first(MOST_ESTIMATED)
        result = _run(self._sampler(algo, tasks, estimator), estimator)
        result = dataclasses.replace(result, cost_limit=algo.cost_limit, controllers=theirs)

        episodes: Any = result.episodes
        tests = episodes.select(episodes.episode_infos['episode'] >= result.n_exploration_eps)
        log_performance(itr, tests, algo.discount, self.prefix)
        log_by_episode(result.returns, result.successes, self.prefix)
        _log_actions(result.traces, self.prefix)
        if 'task_name' in tests.env_infos:
            with tabular.prefix(f'{self.prefix}/'):
                log_multitask_performance(itr, tests, algo.discount)
        return result

    def evaluate_controllers(
        self, controllers: Mapping[str, Any] | None, max_episode_length: int | None = None
    ) -> dict[str, MetaTestResult]:
        """Run some controllers in this process, from the starts of an agent's test episodes.

        A controller has `act(observation)`, and perhaps `reset()`. It is built anew for each
        episode, works in the env's own units, and has no exploring episode.

        Args:
            controllers: By a label, the class of each, or a function that builds it.
            max_episode_length: The time limit, if the evaluator has none.
        """
        return self._run_controllers(controllers, self._tasks(), max_episode_length)

    def _run_controllers(
        self, controllers: Mapping[str, Any] | None, drawn: list[EnvUpdate], limit: int | None
    ) -> dict[str, MetaTestResult]:
        results = {}
        for label, build in checked_controllers(controllers).items():
            tasks = [*map(on_plant, drawn)]
            sampler = LocalSampler(
                controller_policy(label, build, look_at(tasks[0]).spec),
                tasks,
                max_episode_length=self.max_episode_length or limit,
                seed=self._test_seed,
                worker_class=RL2Worker,
                worker_args={'n_episodes_per_trial': 0, 'n_test_episodes': self.n_test_episodes},
            )
            results[label] = _run(sampler)
        return results

    def _tasks(self) -> list[EnvUpdate]:
        return draw_tasks(self.task_sampler, self.n_test_tasks, self._test_seed)

    def _sampler(
        self, algo: Algorithm, tasks: list[EnvUpdate], estimator: TaskEstimator | None = None
    ) -> Sampler:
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
            algo.policy if estimator is None else FrozenPolicy.of(algo.policy, estimator),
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
        if algo.logged_trials is not None:  # Beneath normalize, the bounds could differ unseen.
            plant = live.pipeline.beneath(live.spec)
            check_same_spaces('the trials', algo.logged_trials.env_spec, 'a test task', plant)
        if algo.wrappers is not None:
            check_same_transforms('A test task', live.wrappers, 'the training env', algo.wrappers)
        return sampler


def _run(sampler: Sampler, estimator: TaskEstimator | None = None) -> MetaTestResult:
    """Sample one trial on each of a sampler's tasks, and shut it down."""
    try:
        episodes = sampler.obtain_samples()
        found = outcomes(episodes)
        tasks = [update.task for update in sampler.envs]
        returns = found.returns.reshape(len(tasks), -1)
        is_last = episodes.episode_infos['episode'] == returns.shape[1] - 1
        traces = _traces(episodes.select(is_last), sampler.probe())
    finally:
        sampler.shutdown_worker()
    estimates = None
    if (values := episodes.agent_infos.get('task_estimate')) is not None and estimator is not None:
        trials = np.split(values, episodes.ends[is_last][:-1] + 1)
        estimates = TaskEstimates.of(estimator, tasks, trials)
    explored = sampler.worker.unit.episodes
    return MetaTestResult(
        tasks=tasks,
        returns=returns,
        successes=None if found.successes is None else found.successes.reshape(returns.shape),
        n_exploration_eps=explored,
        latents=_latents(sampler.worker.agent, episodes, explored),
        episodes=episodes,
        costs=None if found.costs is None else found.costs.reshape(returns.shape),
        traces=traces,
        estimates=estimates,
    )


def _traces(episodes: EpisodeBatch, env: Anatomy) -> Traces:
    """Return some episodes as the plant beneath an env's transforms saw them."""
    plant, space = spec_of(plant_of(env.env)), episodes.env_spec.action_space
    actions = spaces.clip(space, spaces.rows_of(space, episodes.actions, keep_floats=True))
    observations = kept_observations(
        plant.observation_space, episodes.raw_observation_space, episodes.raw_observations
    )
    return Traces.of(plant, episodes.lengths, observations, env.pipeline.actions(actions)[-1])


def _log_actions(traces: Traces | None, prefix: str) -> None:
    """Record how smooth the continuous entries of the actions were, as a mean over them."""
    if traces is not None and (chosen := traces.is_continuous).any():
        tabular.record(f'{prefix}/ActionChange', float(traces.action_changes[chosen].mean()))
        tabular.record(f'{prefix}/ActionsAtBounds', float(traces.shares_at_bounds[chosen].mean()))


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

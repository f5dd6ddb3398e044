"""Running a saved agent on its bare env, for `evaluate` and `render`.

It puts the agent of `load_agent` on a `Bench`, and uses no sampler.
So it tests what is deployed, and needs none of the run's pickles.
"""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from metarl_tf import load_agent, seeding
from metarl_tf.cli.bench import Bench, Trial, Watcher
from metarl_tf.core import checks
from metarl_tf.core.engines import ONE_CORE, LocalEngine
from metarl_tf.core.files import VARIANT, VARIED, read_variant
from metarl_tf.core.specs import check_same_spaces, smallest_limit
from metarl_tf.deploy.episodes import controller_agent
from metarl_tf.describing import as_json
from metarl_tf.envs.wrapper import has_tasks, spec_of
from metarl_tf.evaluation import MetaTestResult
from metarl_tf.evaluation.controllers import checked_controllers, for_controllers
from metarl_tf.recipes.problem import (
    N_DEFAULT_TASKS,
    N_TEST_TASKS,
    EnvRecipe,
    env_settings,
    training_tasks,
    unseen_tasks,
)
from metarl_tf.recipes.syntax import merged, parse_settings, parse_variations

_LIMITS = {'max_episode_length', 'max_episode_steps'}
"""The arguments by which a built-in env and a Gymnasium id take their own time limit."""


class Player:
    """A run's agent, with the env that it was trained on or another.

    It builds the env that the run names, so a run of someone else's goes through `cli.trust` first.

    Args:
        run: The run folder.
        env: Replaces the run's env.
        vary: Replaces its `--vary`.
        settings: `--set` items for the env, over the run's own.
        epoch: As for `load_agent`.
        render_mode: For the env's constructor, if the env is to be drawn.

    Attributes:
        limit: The most steps of an episode, or None.
        on_test_tasks: Whether the env is a family whose tasks the agent is not told by number.
    """

    def __init__(
        self,
        run: Path,
        env: str | None = None,
        vary: Sequence[str] = (),
        settings: Sequence[str] = (),
        epoch: int | str = 'last',
        render_mode: str | None = None,
    ) -> None:
        self.agent = load_agent(run, epoch=epoch)
        self._name = run.name
        self._arguments = run, env, vary, settings, epoch
        variant = read_variant(run)
        self._varied = variant.get(VARIED, {})
        self._cost_limit = variant.get('algo', {}).get('cost_limit')
        stored = train_parameters(run)
        if not (env or stored):
            raise ValueError(
                f'{run} was not started by `train` on an env, so name its bare env with --env.'
            )
        # The stored --set and --vary apply only to the env that they were given for.
        own = stored if env in (None, stored.get('env')) else {}
        given = env_settings(settings)
        given_arguments = given.get('env', {})
        chosen = merged(parse_settings(own.get('set', ())), given)
        recipe = EnvRecipe.take(
            env or own['env'], vary or own.get('vary', ()), stored.get('reveal', False), chosen
        )
        limit = given.get('max_episode_length')
        sets_limit = 'max_episode_length' in given or not _LIMITS.isdisjoint(given_arguments)
        if sets_limit:
            recipe = recipe.but(max_episode_length=limit)
        if render_mode is not None:
            if 'render_mode' in given_arguments:
                raise ValueError('This command sets env.render_mode itself. Leave it out of --set.')
            if not recipe.takes('render_mode'):
                raise ValueError(f'The env cannot be drawn: it takes no {render_mode=}.')
            recipe = recipe.but(arguments=recipe.arguments | {'render_mode': render_mode})

        with seeding.seeded_globals(0):
            self.env = recipe()
        spec = spec_of(self.env)
        check_same_spaces('the agent', self.agent.env_spec, recipe.name, spec)
        trained_limit = None if sets_limit else self.agent.max_episode_length
        self.limit = smallest_limit(spec.max_episode_length, trained_limit)
        if smallest_limit(limit) not in (None, self.limit):
            raise ValueError(
                f'max_episode_length is {limit}, but {recipe.label} ends its episodes after '
                f'{self.limit} steps. Raise its own limit instead: --set env.max_episode_steps='
                f'{limit} for a Gymnasium id, or --set env.max_episode_length={limit}.'
            )
        self._bench = Bench(self.agent, self.env, self.limit)

        # MAML adapts after a fixed number of episodes, and learns nothing from any left over.
        explored = self.agent.n_exploration_eps
        self._trial_length = explored - explored % self.agent.episodes_per_step + 1
        n_trained = chosen.get('n_train_tasks', N_DEFAULT_TASKS)
        self._n_trained = checks.count('n_train_tasks', n_trained, maximum=checks.MAX_TASKS)
        self._is_task_embedding = bool(stored) and self.agent.embeds_tasks
        self.on_test_tasks = has_tasks(self.env) and not self.agent.num_tasks
        self._check_not_in_tasks(
            given_arguments.keys() - parse_variations(recipe.vary).factors.keys()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.env.close()

    def tasks(self, n_tasks: int) -> list[Any]:
        """Return what `set_task` is given in each trial; None where the env has no tasks."""
        if self._is_task_embedding:
            known, _ = training_tasks(self.env, self.agent.num_tasks)
            return [known[i % len(known)] for i in range(n_tasks)]
        if not has_tasks(self.env):
            return [None] * n_tasks
        return unseen_tasks(self.env, n_tasks, self._n_trained)

    def evaluate(
        self,
        n_tasks: int = N_TEST_TASKS,
        n_episodes: int | None = None,
        seed: int = 0,
        controllers: Mapping[str, Any] | None = None,
    ) -> MetaTestResult:
        """Play a trial on each of some tasks, and one episode there with each controller."""
        n_episodes = n_episodes or self._trial_length
        checks.count('--tasks', n_tasks, maximum=checks.MAX_TASKS)
        checks.count(
            '--tasks x --episodes x max_episode_length',
            n_tasks * n_episodes * (self.limit or 1),
            maximum=checks.MAX_BATCH_STEPS,
        )
        tasks = self.tasks(n_tasks)
        theirs = {}
        for label, build in checked_controllers(controllers).items():
            plant = for_controllers(self.env, has_task=tasks[0] is not None)
            agent = controller_agent(label, build, spec_of(plant))
            theirs[label] = Bench(agent, plant, self.limit).evaluate(tasks, 1, seed)
        result = self._bench.evaluate(tasks, n_episodes, seed)
        return dataclasses.replace(result, cost_limit=self._cost_limit, controllers=theirs)

    def evaluate_in_workers(self, n_workers: int) -> MetaTestResult:
        """Return what `evaluate()` does, with the trials shared between some new processes.

        A share that a worker fails at is played here. That worker may lack a layer or an id that
        only this process has registered, and a true fault will show here again.
        """
        engine = LocalEngine(variables=ONE_CORE)
        shares = np.array_split(range(N_TEST_TASKS), min(n_workers, N_TEST_TASKS))
        calls = []
        trials: list[Trial] = []
        with contextlib.ExitStack() as workers:
            for share in shares:
                worker = engine.spawn()
                workers.callback(worker.kill)
                calls.append(worker.submit(self._open_and_play, self._arguments, share.tolist()))
            for share, call in zip(shares, calls, strict=True):
                trials += self._play(share.tolist()) if call.exception() else call.result()
        result = self._bench.result(self.tasks(N_TEST_TASKS), trials)
        return dataclasses.replace(result, cost_limit=self._cost_limit)

    @classmethod
    def _open_and_play(cls, arguments: tuple[Any, ...], numbers: list[int]) -> list[Trial]:
        with cls(*arguments) as player:
            return player._play(numbers)

    def _play(self, numbers: list[int]) -> list[Trial]:
        tasks = self.tasks(N_TEST_TASKS)
        return [self._bench.trial(i, tasks[i], self._trial_length, 0) for i in numbers]

    def check_plot(self, path: Path, n_tasks: int) -> None:
        """Refuse a plot that could not be drawn, before any episode is played for it."""
        from metarl_tf.analysis.tasks import task_table  # pandas is slow to import.

        checks.choice("The suffix of --plot's file", path.suffix.lower(), ('.png', '.pdf', '.svg'))
        if task_table(as_json(self.tasks(min(n_tasks, N_TEST_TASKS)))).empty:
            raise ValueError(
                '--plot needs several tasks that differ in some number, as --vary makes.'
            )

    def plot(self, result: MetaTestResult, path: Path) -> None:
        """Draw the test return against each number of the tasks."""
        from metarl_tf.analysis import figures, page, tasks

        found = tasks.returns_by_task(as_json(result.tasks), result.test_returns, self._varied)
        path.parent.mkdir(parents=True, exist_ok=True)
        with figures.styled():
            figures.returns_by_number({self._name: [found]}, {self._name: 'C0'}).savefig(
                path, dpi=page.DPI
            )

    def trial(
        self, number: int, task: Any, n_episodes: int | None, seed: int, watch: Watcher
    ) -> list[float]:
        """Play one of the trials of `evaluate`, and return each episode's return."""
        return self._bench.trial(
            number, task, n_episodes or self._trial_length, seed, watch
        ).returns

    def _check_not_in_tasks(self, arguments: set[str]) -> None:
        """Refuse an argument of the env's constructor that each task would then replace."""
        task = self.tasks(1)[0] if arguments else None
        if isinstance(task, Mapping) and (replaced := sorted(arguments & task.keys())):
            raise ValueError(
                f'--set env.{replaced[0]} would have no effect, since each task sets '
                f'{replaced[0]}. Give the value to --vary instead.'
            )


def describe_result(result: MetaTestResult) -> str:
    """Return a result as text for people."""
    has_family = any(task is not None for task in result.tasks)
    return str(result) if has_family else str(result).replace(' tasks', ' trials', 1)


def result_as_json(result: MetaTestResult) -> str:
    """Return a result as one JSON object. The averages are of the episodes that have no noise."""
    figures = _figures(result) | {'n_exploration_eps': result.n_exploration_eps}
    figures |= {'tasks': result.tasks, 'cost_limit': result.cost_limit}
    figures |= {'limit_held': result.limit_held}
    if (estimates := result.estimates) is not None:
        figures['r_squared'] = dict(
            zip(estimates.names.tolist(), estimates.r_squared(), strict=True)
        )
    figures['controllers'] = {
        label: _figures(theirs) | result.against(label)._asdict()
        for label, theirs in result.controllers.items()
    }
    return json.dumps(as_json(figures))


def _figures(result: MetaTestResult) -> dict[str, Any]:
    """Return what is reported of an agent and of a controller alike."""
    told, costs, traces = result.test_successes, result.test_costs, result.traces
    assert traces is not None
    return {
        'average_return': result.test_returns.mean(),
        'success_rate': None if told is None else told.mean(),
        'average_cost': None if costs is None else costs.mean(),
        'action_changes': traces.action_changes[traces.is_continuous],
        'shares_at_bounds': traces.shares_at_bounds[traces.is_continuous],
        'return_by_episode': result.returns.mean(axis=0),
        'returns': result.returns,
        'successes': result.successes,
    }


def train_parameters(run: Path) -> dict[str, Any]:
    """Return the options of the `train` command that started a run: none, if a script did."""
    parameters = read_variant(run).get('parameters', {})
    if not (isinstance(parameters, dict) and parameters.get('command') == 'train'):
        return {}
    if parameters.get('env') is None and 'trials' in parameters:  # It names no env to build.
        return {}
    lists = [parameters.get('set', []), parameters.get('vary', []), [parameters.get('env')]]
    if not all(isinstance(x, list) and all(isinstance(item, str) for item in x) for x in lists):
        raise ValueError(
            f'{run / VARIANT} is damaged: its env must be text, and its set and vary lists of '
            'text. Copy it again from where it came.'
        )
    return parameters

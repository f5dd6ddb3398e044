"""Evaluating a deployed agent on one env."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import spaces
from metarl_tf.core.engines import one_blas_thread
from metarl_tf.core.traces import MOST_ESTIMATED, TaskEstimates, Traces, kept_observations
from metarl_tf.deploy.agent import Agent
from metarl_tf.deploy.episodes import play
from metarl_tf.envs.wrapper import find_attribute, spec_of
from metarl_tf.evaluation import MetaTestResult
from metarl_tf.evaluation.controllers import plant_of
from metarl_tf.outcomes import cost_in, successes_in

Watcher = Callable[[int], None]
"""Is called with an episode's number, from 0, after its reset and after each step."""


@dataclass
class Trial:
    """What happened on one task.

    Attributes:
        returns: That of each episode.
        successes: The same, or NaN where the env reports none.
        costs: The same.
        estimates: The agent's estimate of the task at each step, if it has one.
        latent: What the last episode started with.
        observations: Those of the last episode, as `Traces` keeps them.
        actions: Those of the last episode.
    """

    returns: list[float] = field(default_factory=list)
    successes: list[float] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    estimates: list[np.ndarray] = field(default_factory=list)
    latent: Any = None
    observations: list[np.ndarray] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)


class Bench:
    """An agent on its bare env, with a time limit or None."""

    def __init__(self, agent: Agent, env: gymnasium.Env, limit: int | None) -> None:
        self._agent = agent
        self._env = env
        self._limit = limit
        self._plant = spec_of(plant_of(env))
        self._estimator = agent.estimator and agent.estimator.first(MOST_ESTIMATED)

    def evaluate(self, tasks: Sequence[Any], n_episodes: int, seed: int) -> MetaTestResult:
        """Play a trial on each task."""
        trials = [self.trial(i, task, n_episodes, seed) for i, task in enumerate(tasks)]
        return self.result(tasks, trials)

    def result(self, tasks: Sequence[Any], trials: Sequence[Trial]) -> MetaTestResult:
        """Sum up a trial on each task, wherever they were played."""
        flags = np.array([trial.successes for trial in trials])
        costs = np.array([trial.costs for trial in trials])
        actions = [action for trial in trials for action in trial.actions]
        traces = Traces.of(
            self._plant,
            [len(trial.actions) for trial in trials],
            np.concatenate([row for trial in trials for row in trial.observations]),
            spaces.rows_of(self._plant.action_space, actions),
        )
        estimates = None
        if self._estimator is not None:
            by_trial = [np.array(trial.estimates) for trial in trials]
            estimates = TaskEstimates.of(self._estimator, tasks, by_trial)
        return MetaTestResult(
            tasks=[*tasks],
            returns=np.array([trial.returns for trial in trials]),
            successes=None if np.isnan(flags).all() else flags == 1,
            n_exploration_eps=self._n_explored(len(trials[0].returns)),
            latents=np.array([trial.latent for trial in trials]),
            costs=None if np.isnan(costs).all() else np.where(np.isnan(costs), 0, costs),
            traces=traces,
            estimates=estimates,
        )

    def trial(
        self,
        number: int,
        task: Any,
        n_episodes: int,
        seed: int,
        watch: Watcher = lambda episode: None,
    ) -> Trial:
        """Play on one task. An agent that adapts explores in all episodes but the last."""
        agent = self._agent
        per_step = agent.episodes_per_step
        if (n_episodes - 1) % per_step:
            raise ValueError(
                f'--episodes must be one more than a multiple of {per_step}, since this agent '
                f'adapts after every {per_step} episodes, but got {n_episodes}.'
            )
        agent.n_exploration_eps = self._n_explored(n_episodes)
        if task is not None:
            with seeding.seeded_globals(seeding.derive(seed, 'evaluation task', number)):
                find_attribute(self._env, 'set_task')(task)
        told = number % agent.num_tasks if agent.num_tasks else None
        agent.new_task(told, seed=seeding.derive(seed, 'evaluation noise', number))
        trial = Trial()
        for episode in range(n_episodes):
            trial.latent, trial.observations, trial.actions = agent.latent, [], []
            # Counted from the end, so that every agent's last episode starts in the same state.
            start = seeding.derive(seed, 'evaluation', number, n_episodes - 1 - episode)
            with seeding.seeded_globals(start), one_blas_thread():
                self._episode(start, trial, functools.partial(watch, episode))
        return trial

    def _n_explored(self, n_episodes: int) -> int:
        return n_episodes - 1 if self._agent.adapts else 0

    def _episode(self, seed: int, trial: Trial, watch: Callable[..., None]) -> None:
        """Play an episode, and add it to a trial."""
        agent, own = self._agent, self._plant.observation_space
        total = 0.0
        flags: list[bool] = []
        costs: list[float] = []
        for step in play(agent, self._env, seed, self._limit, after_reset=watch):
            total += step.reward
            if (success := successes_in(step.info, 1)) is not None:
                flags.append(success.item())
            if (cost := cost_in(step.info)) is not None:
                costs.append(cost)
            seen = kept_observations(own, agent.env_spec.observation_space, [step.observation])
            trial.observations.append(seen)
            trial.actions.append(step.action)
            if self._estimator is not None:
                trial.estimates.append(self._estimator.numbers_of(agent.task_estimate))
            watch()
        trial.returns.append(total)
        trial.successes.append(any(flags) if flags else np.nan)
        trial.costs.append(sum(costs) if costs else np.nan)

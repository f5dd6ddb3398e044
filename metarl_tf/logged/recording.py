"""Logging the trials of an agent, of a controller, or of a run's successive snapshots."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import EnvSpec, check_same_spaces, smallest_limit
from metarl_tf.deploy import load_agent
from metarl_tf.deploy.episodes import controller_agent, play
from metarl_tf.envs.transformed import transformed_layers
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.evaluation.controllers import checked_controllers
from metarl_tf.experiment.snapshotter import stored_snapshots
from metarl_tf.logged.columns import MAX_STEPS
from metarl_tf.logged.datasets import Episode, write_dataset
from metarl_tf.logged.trials import Trials
from metarl_tf.tasks.samplers import check_task_sampler, draw_tasks

SNAPSHOTS = ('last', 'mixed', 'history')


def record_trials(
    actor: Any,
    task_sampler: Any,
    path: str | os.PathLike[str],
    n_trials: int = 100,
    episodes_per_trial: int | None = None,
    *,
    snapshots: str = 'last',
    noise: float = 0.0,
    seed: int | None = None,
) -> Trials:
    """Play a trial on each of some tasks, write them as a Minari data set, and return them.

    Args:
        actor: A run folder, whose agent plays with its noise on; an agent, which is anything with
            the `new_task`, `act` and `observe` of `load_agent`'s; or a controller's class.
        task_sampler: The tasks, with no `normalize` or `RL2Env`.
        path: A new folder.
        n_trials: How many.
        episodes_per_trial: By default, as many as an agent was trained on, or else 1.
        snapshots: Which of a run's snapshots play. With 'mixed', each kept one plays an equal share
            of the trials. With 'history', they take turns within each trial, from the oldest.
        noise: For a controller, the deviation of noise on its actions, as a share of their range.
        seed: Seeds the tasks, the starts and the noise. By default, the run seed.
    """
    checks.count('n_trials', n_trials, maximum=checks.MAX_TASKS)
    checks.choice('snapshots', snapshots, SNAPSHOTS)
    seed = seeding.or_run_seed(seed)
    check_task_sampler('task_sampler', task_sampler)
    tasks = draw_tasks(task_sampler, n_trials, seeding.derive(seed, 'logged tasks'))
    env = tasks[0]()
    if any(transformed_layers(env)):
        raise ValueError(f"Logs are in the plant's units, so give bare tasks, and not {env}.")
    spec = spec_of(env)
    agents = _agents(actor, spec, snapshots, checks.number('noise', noise, 0), seed)
    trained_limit = getattr(agents[0], 'max_episode_length', None)
    limit = smallest_limit(spec.max_episode_length, trained_limit)
    if episodes_per_trial is None:
        usual = getattr(agents[0], 'n_exploration_eps', 0) + 1
        episodes_per_trial = len(agents) if snapshots == 'history' else usual
    n_episodes = checks.count('episodes_per_trial', episodes_per_trial)
    product = 'n_trials x episodes_per_trial x max_episode_length'
    checks.count(product, n_trials * n_episodes * (limit or 1), maximum=MAX_STEPS)

    def episodes(env: gymnasium.Env) -> Iterator[Episode]:
        for trial, update in enumerate(tasks):
            env, agent = update(env), None
            own_limit = smallest_limit(spec_of(env).max_episode_length, trained_limit)
            for episode in range(n_episodes):
                turn, turns = (episode, n_episodes) if snapshots == 'history' else (trial, n_trials)
                if (due := agents[turn * len(agents) // turns]) is not agent:
                    agent = due
                    agent.new_task()
                start = seeding.derive(seed, 'logged episode', trial, episode)
                with seeding.seeded_globals(start):
                    steps = [*play(agent, env, start, own_limit)]
                yield Episode(trial, update.task, start, steps)
        if not tasks[-1].source.shared:
            env.close()

    folder = Path(path).expanduser()
    write_dataset(folder, EnvSpec(spec.observation_space, spec.action_space, limit), episodes(env))
    return Trials(folder)


def _agents(actor: Any, spec: EnvSpec, snapshots: str, noise: float, seed: int) -> list[Any]:
    """Return the agents that an `actor` stands for."""
    is_run = isinstance(actor, os.PathLike) or (isinstance(actor, str) and Path(actor).is_dir())
    is_agent = hasattr(actor, 'new_task') and not isinstance(actor, type)
    if snapshots != 'last' and not is_run:
        raise ValueError(f'snapshots={snapshots!r} needs a run folder, but got {actor!r}.')
    if not (is_run or is_agent):
        if isinstance(actor, str) and ':' not in actor:
            raise FileNotFoundError(f'{actor} is neither a run folder nor module:Class.')
        (build,) = checked_controllers({'to record': actor}).values()
        if noise:
            build = _with_noise(build, spec.action_space, noise, seeding.generator(seed, 'noise'))
        return [controller_agent('to record', build, spec)]
    if noise:
        raise ValueError('noise is for a controller. An agent has its own.')
    agents = [actor]
    if is_run:
        epochs: list[Any] = ['last'] if snapshots == 'last' else _kept_epochs(Path(actor))
        agents = [load_agent(actor, deterministic=False, epoch=x, seed=seed) for x in epochs]
    if getattr(agents[0], 'num_tasks', 0):
        raise ValueError('An agent that must be told its task or its skill cannot be recorded.')
    if hasattr(agents[0], 'env_spec'):
        check_same_spaces('the agent', agents[0].env_spec, 'the tasks', spec)
    return agents


def _kept_epochs(run: Path) -> list[int]:
    if not (kept := stored_snapshots(run, 'epoch')):
        raise ValueError(
            f"{run} has kept only its last snapshot. Train with snapshot_mode='gap', or take a "
            'run of compare.'
        )
    return sorted({each.epoch for each in (*kept, *stored_snapshots(run, 'last')[-1:])})


def _with_noise(
    build: Callable[[], Any], space: spaces.Space, share: float, rng: np.random.Generator
) -> Callable[[], Any]:
    if not (spaces.is_float_box(space) and spaces.is_finite(space).all()):
        raise ValueError(f'noise needs a Box of actions with bounds, but they are {space}.')

    class Noisy:
        def __init__(self) -> None:
            self.controller = build()
            self.reset = getattr(self.controller, 'reset', lambda: None)

        def act(self, observation: Any) -> np.ndarray:
            action = np.reshape(self.controller.act(observation), space.shape)
            return rng.normal(action.clip(space.low, space.high), share * (space.high - space.low))

    return Noisy

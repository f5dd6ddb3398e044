"""Learning from logged trials, with the defaults.

python -m benchmarks.logs tank_bc tank_offline --seeds 11 12 13

Each seed has logs of its own. A figure is the final policy's, with no noise, on new tasks.
"""

import functools
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import minari
import numpy as np
import pandas as pd

from benchmarks import defaults, runs, tank
from metarl_tf import TFTrainer, envs, load_trials, record_trials, set_seed
from metarl_tf.algos import RL2BC, RL2PPO, RL2SAC
from metarl_tf.deploy.episodes import controller_agent, play
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.experiment import Budget, MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.logged import Trials
from metarl_tf.logged.datasets import Episode, write_dataset

EPOCHS = {RL2BC: 20, RL2SAC: 10}
HISTORY = 40
"""The episodes that the tabular learner has on each goal."""

CHEETAH = defaults.Workload('', defaults.cut(envs.HalfCheetahVelEnv, 100), 1_000_000, n_tests=200)


def sluggish() -> tank.PIController:
    """Return a PI controller with a quarter of the best one's gain."""
    return tank.PIController(gain=150, integral_time=200)


def tank_log(seed: int, folder: Path) -> Trials:
    """Return 300 episodes of the sluggish controller with 500 W of noise, by way of a CSV file."""
    path = folder.with_name(f'tank_log_{seed}.csv')
    if not path.exists():
        tasks = SetTaskSampler(envs.TankEnv)
        write_csv(record_trials(sluggish, tasks, folder / 'log', 300, noise=0.05, seed=seed), path)
    return read_csv(path)


def write_csv(trials: Trials, path: Path) -> None:
    logged = trials.columns
    table = pd.DataFrame(logged.observations, columns=['temperature', 'set_point'])
    table = table.assign(watts=logged.actions[:, 0], reward=logged.rewards)
    table.assign(episode=np.arange(len(trials)).repeat(logged.lengths)).to_csv(path, index=False)


def read_csv(path: Path) -> Trials:
    columns = {'observation': ['temperature', 'set_point'], 'action': 'watts'}
    return load_trials(path, envs.TankEnv(), **columns)


def tank_returns(algo: Any, n_tasks: int, **controllers: Any) -> dict[str, float]:
    evaluator = MetaEvaluator(test_task_sampler=SetTaskSampler(envs.TankEnv), n_test_tasks=n_tasks)
    result = evaluator.evaluate(algo, controllers=controllers)
    found = {'return': result, **result.controllers}
    return {name: round(float(each.test_returns.mean()), 1) for name, each in found.items()}


def tank_offline(cls: Any, seed: int, folder: Path) -> dict[str, Any]:
    trials = tank_log(seed, folder)
    algo, rows = runs.train(
        lambda: (cls(trials=trials, observe_reward=False),), seed, folder, EPOCHS[cls]
    )
    return runs.cost(rows) | tank_returns(algo, 300, sluggish=sluggish)


def tank_online(with_logs: bool, seed: int, folder: Path) -> dict[str, Any]:
    """Train until a test after an epoch is as good as the best PI's, for at most 90,000 steps."""
    settings = {'episodes_per_trial': 1, 'observe_reward': False, 'steps_per_epoch': 5}
    settings['trials'] = tank_log(seed, folder) if with_logs else None
    set_seed(seed)
    algo = RL2SAC(task_sampler=SetTaskSampler(envs.TankEnv), **settings)
    with TFTrainer(folder, show_progress=False) as trainer:
        trainer.setup(algo)
        best = tank_returns(algo, 100, pi=tank.PIController)['pi']
        tests: list[float] = []

        def is_as_good(*_: Any) -> bool:
            tests.append(tank_returns(algo, 100)['return'])
            return tests[-1] >= best

        trainer.train(30, callbacks=[is_as_good])
    return {'env_steps': trainer.total_env_steps, 'tests': tests, 'pi': best}


class QLearner:
    """Tabular Q-learning from optimistic values, with ties broken at random."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def new_task(self) -> None:
        self.values = np.ones((5, 5, 5))

    def act(self, observation: np.ndarray) -> int:
        cell = tuple(observation.astype(int))
        best = np.flatnonzero(self.values[cell] == self.values[cell].max())
        self.choice = (*cell, int(self.rng.choice(best)))
        return self.choice[-1]

    def observe(self, observation: np.ndarray, reward: float, *_: bool) -> None:
        self.values[self.choice] = reward + 0.9 * self.values[tuple(observation.astype(int))].max()


def grid(seed: int, folder: Path) -> dict[str, Any]:
    set_seed(seed)
    training, tests = SetTaskSampler(envs.GridGoalEnv).split(16, 5)
    teacher = QLearner(seed)
    trials = record_trials(teacher, training, folder / 'histories', 320, HISTORY)
    own = record_trials(teacher, tests, folder / 'tests', 50, HISTORY).returns.reshape(50, -1)
    algo, rows = runs.train(lambda: (RL2BC(trials=trials),), seed, folder / 'run', EPOCHS[RL2BC])
    figures = runs.cost(rows) | {'teacher_by_episode': own.mean(axis=0).round(2).tolist()}
    for name, tasks in (('return_by_episode', tests), ('on_training_goals', training)):
        result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=240).evaluate(algo)
        figures[name] = result.returns.mean(axis=0).round(2).tolist()
    return figures


def mixed(family: Callable[[], Any], steps: int, seed: int, folder: Path) -> dict[str, Any]:
    """Learn offline from 200,000 steps of the snapshots of one RL2-PPO run, which seeds share."""
    tasks, source = SetTaskSampler(family), folder.with_name(f'teacher_{steps}')
    set_seed(1)
    config = SnapshotConfig(source, 'gap', snapshot_gap=steps // 12_800 // 8, resume=True)
    with TFTrainer(config, show_progress=False) as trainer:
        trainer.setup(RL2PPO(task_sampler=tasks))
        trainer.train(Budget(steps=steps))
    teacher = runs.by_episode(trainer.algo, tasks, 200)['return_by_episode']
    n_trials = 100_000 // trainer.algo.max_episode_length
    trials = record_trials(source, tasks, folder / 'log', n_trials, snapshots='mixed', seed=seed)
    algo, rows = runs.train(lambda: (RL2SAC(trials=trials),), seed, folder / 'run', EPOCHS[RL2SAC])
    logged = trials.returns.reshape(n_trials, -1).mean(axis=0).round(2).tolist()
    return (
        runs.cost(rows) | runs.by_episode(algo, tasks, 200) | {'logged': logged, 'teacher': teacher}
    )


def loading(seed: int, folder: Path) -> dict[str, Any]:
    """Read a million steps of the tank from each format, beside that format's own library."""
    env = envs.TankEnv()
    spec = spec_of(env)
    steps = [*play(controller_agent('pi', sluggish, spec), env, seed, 300)]
    write_dataset(folder / 'log', spec, (Episode(i, None, seed, steps) for i in range(3334)))
    trials = load_trials(folder / 'log')
    path, logged = folder / 'log.csv', trials.columns
    write_csv(trials, path)
    readers = {
        'minari': lambda: load_trials(folder / 'log'),
        'minari_peer': lambda: [*minari.MinariDataset(folder.absolute() / 'log' / 'data')],
        'csv': lambda: read_csv(path),
        'csv_peer': lambda: pd.read_csv(path),
    }
    own = sum(x.nbytes for x in (logged.observations, logged.actions, logged.rewards))
    figures: dict[str, Any] = {'megabytes': own / 1e6, 'csv_megabytes': path.stat().st_size / 1e6}
    for name, read in readers.items():
        seconds = min(timeit.repeat(read, repeat=2, number=1))
        tracemalloc.start()
        read()
        figures[name] = {'seconds': seconds, 'megabytes': tracemalloc.get_traced_memory()[1] / 1e6}
        tracemalloc.stop()
    return figures


WORKLOADS = {
    'loading': loading,
    'tank_bc': functools.partial(tank_offline, RL2BC),
    'tank_offline': functools.partial(tank_offline, RL2SAC),
    'tank_online': functools.partial(tank_online, True),
    'tank_no_logs': functools.partial(tank_online, False),
    'grid': grid,
    'motors': functools.partial(mixed, envs.MotorsEnv, 400_000),
    'cheetah': functools.partial(mixed, CHEETAH.env, CHEETAH.steps),
    'cheetah_blind': functools.partial(defaults.run, CHEETAH.blind()),
    'cheetah_told': functools.partial(defaults.run, CHEETAH.told()),
}

if __name__ == '__main__':
    runs.main(__doc__, 'logs', WORKLOADS, lambda run, seed, folder: run(seed, folder))

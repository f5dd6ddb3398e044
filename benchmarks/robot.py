"""Train agents that are given no reward and their controls, and fine-tune one; test on new tasks.

    python -m benchmarks.robot pendulum pendulum_blind pendulum_oracle --seeds 1 2 3
    python -m benchmarks.robot heavy_fresh heavy_tuned --seeds 1 2 3

`heavy_tuned` starts from the `pendulum` of its seed. Each run uses one thread, and carries on from
its folder if it was stopped.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runs
from metarl_tf import TFTrainer, envs
from metarl_tf.algos import SAC
from metarl_tf.experiment import Budget, SetTaskSampler


def pendulum(**more: Any) -> Any:
    """Return a pendulum whose motor is wired either way round, and is 0.7 to 1.3 as strong."""

    def gain(rng: np.random.Generator) -> float:
        return rng.choice([-1, 1]) * rng.uniform(0.7, 1.3)

    return envs.VaryAttributes(envs.GymEnv('Pendulum-v1'), {'action_gain': gain} | more)


@dataclasses.dataclass(frozen=True)
class Workload:
    """`start` is the workload that it fine-tunes."""

    env: Callable[[], Any]
    steps: int
    settings: dict[str, Any]
    algo: Any
    start: str | None = None


def told(family: Callable[[], Any]) -> Any:
    return envs.RevealTask(family())


SWING = {'discount': 0.97, 'steps_per_epoch': 5, 'n_train_steps': 100, 'target_update_tau': 0.02}
SWING |= {'policy_lr': 2e-3, 'qf_lr': 3e-3, 'initial_log_entropy': -2, 'min_buffer_size': 1000}
SWING_SAC = SWING | {'buffer_batch_size': 256, 'policy_args': {'hidden_sizes': (64, 64)}}
SWING_RL2 = SWING | {'window': 12, 'burn_in': 4, 'buffer_batch_size': 32, 'memory_lr': 1e-3}
SWING_RL2 |= {'observe_reward': False, 'meta_batch_size': 3, 'episodes_per_trial': 1}
N_TESTS = 500
HEAVY = functools.partial(pendulum, m=(1.3, 1.7))
WORKLOADS = {
    'pendulum': Workload(pendulum, 60_000, SWING_RL2, runs.plain_rl2_sac),
    'pendulum_blind': Workload(pendulum, 60_000, SWING_SAC, SAC),
    'pendulum_oracle': Workload(functools.partial(told, pendulum), 60_000, SWING_SAC, SAC),
    'heavy_fresh': Workload(HEAVY, 120_000, SWING_RL2, runs.plain_rl2_sac),
    'heavy_tuned': Workload(HEAVY, 24_000, SWING_RL2, runs.plain_rl2_sac, start='pendulum'),
}


def memoryless(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    """Train SAC on a new task each episode, and test it on others."""

    def wrapped() -> Any:
        env = envs.RandomTasks(workload.env())
        return envs.normalize(env, normalize_obs=True, normalize_reward=True)

    def build() -> tuple[Any, ...]:
        env = wrapped()
        return SAC(env, **workload.settings), env

    algo, rows = runs.train(build, seed, folder, Budget(steps=workload.steps), batch_size=600)
    return runs.cost(rows) | runs.by_episode(algo, SetTaskSampler(wrapped), N_TESTS)


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    if workload.algo is SAC:
        return memoryless(workload, seed, folder)
    tasks = SetTaskSampler(workload.env)
    start = workload.start and folder.with_name(f'robot_{workload.start}_{seed}')

    def build() -> tuple[Any, ...]:
        return (workload.algo(task_sampler=tasks, **workload.settings),)

    algo, rows = runs.train(
        build, seed, folder, Budget(steps=workload.steps), warm_start=start or None
    )
    figures = runs.cost(rows) | runs.by_episode(algo, tasks, N_TESTS)
    if start:
        TFTrainer().setup(untuned := build()[0], warm_start=start)
        figures['before'] = runs.by_episode(untuned, tasks, N_TESTS)['return_by_episode']
    return figures


if __name__ == '__main__':
    runs.main(__doc__, 'robot', WORKLOADS, run)

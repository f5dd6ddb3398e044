"""Train VariBAD, and RL2 on as many steps, then measure the final policy on tasks that are new.

    python -m benchmarks.varibad grid grid_rl2 --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import runs
from benchmarks.rl2_sac import cheetah
from metarl_tf.algos import VariBAD
from metarl_tf.envs import GridGoalEnv
from metarl_tf.experiment import SetTaskSampler


@dataclasses.dataclass(frozen=True)
class Workload:
    """The policy's learning rate falls to zero."""

    env: Callable[[], Any]
    n_epochs: int
    settings: dict[str, Any]
    n_tests: int = 1000
    optimizer_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    algo: Any = VariBAD


ENCODER = {'encoder_lr': 2e-3, 'n_train_steps': 20, 'buffer_batch_size': 16, 'n_decoded': 32}
GRID = {'episodes_per_trial': 4, 'meta_batch_size': 64}
BELIEF = ENCODER | {'reward_inputs': ['next_observations'], 'n_train_steps': 30, 'discount': 0.97}
BELIEF |= {'entropy_method': 'regularized', 'policy_ent_coeff': 0.07}
WORKLOADS = {
    'grid': Workload(GridGoalEnv, 260, GRID | BELIEF, optimizer_args={'learning_rate': 3e-3}),
    'grid_rl2': Workload(GridGoalEnv, 260, GRID, algo=runs.plain_rl2_ppo),
    'cheetah': Workload(cheetah, 150, ENCODER | {'policy_args': {'init_std': 0.3}}, 100),
    'cheetah_noisy': Workload(cheetah, 150, ENCODER | {'policy_args': {'init_std': 0.6}}, 100),
}


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    tasks = SetTaskSampler(workload.env)

    def build() -> tuple[Any, ...]:
        rates = {'decay_epochs': workload.n_epochs} | workload.optimizer_args
        return (workload.algo(task_sampler=tasks, optimizer_args=rates, **workload.settings),)

    algo, rows = runs.train(build, seed, folder, workload.n_epochs)
    return runs.cost(rows) | runs.by_episode(algo, tasks, workload.n_tests)


if __name__ == '__main__':
    runs.main(__doc__, 'varibad', WORKLOADS, run)

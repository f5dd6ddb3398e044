"""Train MAML and its control, then measure the final policy on new tasks after each gradient step.

    python -m benchmarks.maml navigation navigation_pretrained

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import runs
from metarl_tf.algos import MAMLPPO
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, NavigationEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler


@dataclasses.dataclass(frozen=True)
class Workload:
    """`steps` are the numbers of gradient steps after which it is tested.

    With `pretrained`, the inner rate is zero in training, which is PPO on the mix of tasks.
    """

    env: Callable[[], Any]
    n_epochs: int
    settings: dict[str, Any]
    steps: tuple[int, ...]
    n_tests: int
    optimizer_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    pretrained: bool = False


WORKLOADS = {
    'navigation': Workload(
        NavigationEnv, 130, {'inner_lr': (0.1, 0.03, 0.015), 'discount': 0.99}, (0, 1, 3), 100
    ),
    'cheetah': Workload(
        lambda: GymEnv(HalfCheetahVelEnv(), max_episode_length=200),
        160,
        {'meta_batch_size': 20, 'episodes_per_step': 5, 'inner_lr': 0.3, 'discount': 0.9},
        (0, 1),
        100,
        {'learning_rate': 3e-3, 'max_optimization_epochs': 4},
    ),
}
WORKLOADS['navigation_pretrained'] = dataclasses.replace(WORKLOADS['navigation'], pretrained=True)


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    tasks = SetTaskSampler(workload.env)

    def build(**changes: Any) -> MAMLPPO:
        rates = {'decay_epochs': workload.n_epochs} | workload.optimizer_args
        return MAMLPPO(task_sampler=tasks, optimizer_args=rates, **workload.settings | changes)

    changes = {'inner_lr': 0.0} if workload.pretrained else {}
    algo, rows = runs.train(lambda: (build(**changes),), seed, folder, workload.n_epochs)
    tested = build(
        policy=algo.policy, policy_args=None, normalize_args=algo.wrap_tasks.normalize_args
    )
    returns = {}
    for steps in workload.steps:
        evaluator = MetaEvaluator(
            test_task_sampler=tasks,
            n_test_tasks=workload.n_tests,
            n_exploration_eps=steps * algo.episodes_per_step,
        )
        returns[str(steps)] = round(float(evaluator.evaluate(tested).test_returns.mean()), 2)
    return runs.cost(rows) | {'return_by_steps': returns}


if __name__ == '__main__':
    runs.main(__doc__, 'maml', WORKLOADS, run)

"""Meta-train on a task family, then measure the final policy on tasks that it has not seen.

    python -m benchmarks.learning left_right point_trpo --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runs
from benchmarks.left_right import LeftRightEnv
from metarl_tf.algos import RL2TRPO
from metarl_tf.envs import (
    BanditEnv,
    GymEnv,
    HalfCheetahDirEnv,
    HalfCheetahVelEnv,
    PointEnv,
    RL2Env,
    SparsePointEnv,
    normalize,
)
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.policies import CategoricalGRUPolicy, GaussianGRUPolicy


@dataclasses.dataclass(frozen=True)
class Workload:
    """`episodes` is the length of a trial; the last episode of a test trial has no noise."""

    env: Callable[[], Any]
    episodes: int
    trials: int
    n_epochs: int
    n_test_tasks: int
    algo: Callable[..., Any] = runs.plain_rl2_ppo
    policy: type = GaussianGRUPolicy
    policy_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    algo_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    optimizer_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    forgetful: bool = False
    """The control: as many episodes, with the memory cleared before each."""


def standardized(env: Any) -> Any:
    return normalize(RL2Env(GymEnv(env, max_episode_length=100)), normalize_obs=True)


def entropy_bonus(coefficient: float) -> dict[str, Any]:
    return {'entropy_method': 'regularized', 'policy_ent_coeff': coefficient}


WORKLOADS = {
    'bandit': Workload(
        lambda: RL2Env(BanditEnv(5)),
        episodes=10,
        trials=1000,
        n_epochs=150,
        n_test_tasks=100_000,
        policy=CategoricalGRUPolicy,
        algo_args={'discount': 1.0, 'gae_lambda': 0.3, **entropy_bonus(0.01)},
        optimizer_args={'learning_rate': 3e-3, 'max_optimization_epochs': 3, 'n_minibatches': 4},
    ),
    'point_ppo': Workload(
        lambda: standardized(PointEnv()),
        episodes=2,
        trials=50,
        n_epochs=300,
        n_test_tasks=1000,
        algo_args={'discount': 0.95, 'gae_lambda': 0.9},
        optimizer_args={'learning_rate': 2e-3, 'n_minibatches': 4},
    ),
    'point_trpo': Workload(
        lambda: standardized(PointEnv()),
        episodes=2,
        trials=50,
        n_epochs=300,
        n_test_tasks=1000,
        algo=RL2TRPO,
        policy_args={'init_std': 1.0, 'learn_std': False},
        algo_args={'discount': 0.97, 'gae_lambda': 0.7, 'max_kl_step': 0.03},
        optimizer_args={'reg_coeff': 1e-5, 'cg_iters': 25},
    ),
    'left_right': Workload(
        lambda: RL2Env(LeftRightEnv()),
        episodes=2,
        trials=100,
        n_epochs=60,
        n_test_tasks=2000,
        policy=CategoricalGRUPolicy,
    ),
    'sparse_point': Workload(
        lambda: RL2Env(normalize(SparsePointEnv())),
        episodes=4,
        trials=100,
        n_epochs=500,
        n_test_tasks=1000,
        policy_args={'init_std': 1.0},
        optimizer_args={'learning_rate': 2e-3, 'n_minibatches': 4},
    ),
    'cheetah_vel': Workload(
        lambda: standardized(HalfCheetahVelEnv()),
        episodes=4,
        trials=20,
        n_epochs=500,
        n_test_tasks=200,
        algo_args={'discount': 0.95, 'gae_lambda': 0.9},
    ),
    'cheetah_dir': Workload(
        lambda: standardized(HalfCheetahDirEnv()),
        episodes=2,
        trials=40,
        n_epochs=150,
        n_test_tasks=200,
        algo=RL2TRPO,
        algo_args={'discount': 0.97, 'gae_lambda': 0.9, 'max_kl_step': 0.02},
    ),
}
for name in ('left_right', 'sparse_point'):
    WORKLOADS[f'{name}_control'] = dataclasses.replace(WORKLOADS[name], forgetful=True)


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    # Training and testing draw from separate streams, so no continuous task is in both.
    tasks = SetTaskSampler(workload.env)
    algo, rows = runs.train(lambda: (build(workload, tasks),), seed, folder, workload.n_epochs)
    result = MetaEvaluator(
        test_task_sampler=tasks,
        n_test_tasks=workload.n_test_tasks,
        n_exploration_eps=workload.episodes - 1,
    ).evaluate(algo)

    totals = result.returns.sum(axis=1)
    figures = runs.cost(rows) | {
        'test_tasks': len(totals),
        'return_by_episode': result.returns.mean(axis=0).round(3).tolist(),
        'trial_return': round(totals.mean(), 3),
        'trial_return_error': round(totals.std() / len(totals) ** 0.5, 3),
    }
    if result.successes is not None:
        figures['success_by_episode'] = result.successes.mean(axis=0).round(3).tolist()
    if 'direction' in result.tasks[0]:
        directions = np.array([task['direction'] for task in result.tasks])
        figures['last_return_by_direction'] = {
            f'{d:+}': round(result.test_returns[directions == d].mean(), 1) for d in (-1, 1)
        }
    return figures


def build(workload: Workload, tasks: SetTaskSampler, **more: Any) -> Any:
    spec = tasks.sample(1)[0]().spec
    episodes = 1 if workload.forgetful else workload.episodes
    steps = {'learning_rate': 1.5e-3, 'n_minibatches': 2, 'decay_epochs': workload.n_epochs}
    return workload.algo(
        env_spec=spec,
        policy=workload.policy(spec, **workload.policy_args),
        task_sampler=tasks,
        meta_batch_size=workload.trials * workload.episodes // episodes,
        episodes_per_trial=episodes,
        optimizer_args=({} if workload.algo is RL2TRPO else steps) | workload.optimizer_args,
        normalize_args=False,
        steps_per_update='epoch',
        **{'discount': 0.99, 'gae_lambda': 0.95} | workload.algo_args | more,
    )


if __name__ == '__main__':
    runs.main(__doc__, 'learning', WORKLOADS, run)

"""Train TD3 or SAC, then measure the final policy on 100 episodes with new seeds.

    python -m benchmarks.off_policy pendulum_td3 pendulum_sac

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runs
from metarl_tf.algos import SAC, TD3
from metarl_tf.envs import GymEnv
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import ContinuousMLPPolicy, TanhGaussianMLPPolicy
from metarl_tf.sampler import LocalSampler


@dataclasses.dataclass(frozen=True)
class Workload:
    """An epoch is 20 cycles of `batch_size` env steps."""

    env: str
    algo: Callable[[GymEnv], Any]
    n_epochs: int
    batch_size: int | None = None
    max_episode_length: int | None = None


def td3(env: GymEnv, sizes: tuple[int, ...], **settings: Any) -> TD3:
    return TD3(env, ContinuousMLPPolicy(env, hidden_sizes=sizes), **settings)


def garage_test(env: GymEnv) -> TD3:
    decay = {'policy_weight_decay': 0.001, 'qf_weight_decay': 0.001}
    return td3(env, (400, 300), n_train_steps=50, min_buffer_size=10_000, **decay)


WORKLOADS = {
    'pendulum_td3': Workload('Pendulum-v1', lambda env: TD3(env, ContinuousMLPPolicy(env)), 20),
    'pendulum_sac': Workload('Pendulum-v1', lambda env: SAC(env, TanhGaussianMLPPolicy(env)), 20),
    'double_pendulum_short': Workload('InvertedDoublePendulum-v5', garage_test, 10, 250, 100),
    'half_cheetah': Workload(
        'HalfCheetah-v5',
        lambda env: td3(env, (400, 300), start_steps=10_000, num_evaluation_episodes=2),
        n_epochs=200,
        batch_size=250,
    ),
}


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    env = GymEnv(workload.env, max_episode_length=workload.max_episode_length)
    algo, rows = runs.train(
        lambda: (workload.algo(env), env), seed, folder, workload.n_epochs, workload.batch_size
    )
    tester = LocalSampler(algo.policy, env, n_envs=100, worker_args={'deterministic': True}, seed=0)
    returns = outcomes(tester.obtain_samples()).returns
    curve = [round(float(row['Evaluation/AverageReturn'])) for row in rows]
    return runs.cost(rows) | {
        'return': round(returns.mean(), 1),
        'return_error': round(returns.std() / np.sqrt(len(returns)), 1),
        'last_epoch_return': curve[-1],
        'return_by_tenth': curve[len(curve) // 10 - 1 :: len(curve) // 10],
    }


if __name__ == '__main__':
    runs.main(__doc__, 'off_policy', WORKLOADS, run)

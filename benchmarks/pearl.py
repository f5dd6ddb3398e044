"""Train PEARL and what it is compared with, then measure the final policy on unseen tasks.

    python -m benchmarks.pearl point rotated --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from benchmarks import learning, runs
from benchmarks.rotated_point import RotatedPointEnv
from metarl_tf import set_seed
from metarl_tf.algos import DIAYN, PEARL, SAC
from metarl_tf.envs import DiaynEnvWrapper, GymEnv, HalfCheetahVelEnv, PointEnv, normalize
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from metarl_tf.metrics import outcomes
from metarl_tf.policies import TanhGaussianMLPPolicy, UniformRandomPolicy
from metarl_tf.sampler import LocalSampler
from metarl_tf.spaces import network_input

TEST_TASKS = 1000


def decaying(updates: int, rate: float = 1e-3) -> dict[str, Any]:
    """Return PEARL's learning rates, falling linearly to zero."""
    schedule = keras.optimizers.schedules.PolynomialDecay(rate, updates, 0.0)
    return dict.fromkeys(('policy_lr', 'qf_lr', 'vf_lr', 'context_lr'), schedule)


def watcher(tasks: Any) -> MetaEvaluator:
    """Follow the success rate in training, on other tasks than those of the final test."""
    return MetaEvaluator(test_task_sampler=tasks, n_test_tasks=100, seed=0)


def steps_to_90(rows: runs.Rows) -> int | None:
    reached = (row for row in rows if float(row.get('MetaTest/SuccessRate') or 0) >= 0.9)
    return next((int(row['TotalEnvSteps']) for row in reached), None)


def measure(algo: Any, tasks: Any, n_tasks: int = TEST_TASKS) -> dict[str, Any]:
    """Measure an episode with no noise: after two exploration episodes, and after none."""
    figures = {}
    for name, explored in (('adapted', 2), ('prior', 0)):
        result = MetaEvaluator(
            test_task_sampler=tasks, n_test_tasks=n_tasks, n_exploration_eps=explored
        ).evaluate(algo)
        figures[f'{name}_return'] = round(float(result.test_returns.mean()), 1)
        if result.successes is not None:
            figures[f'{name}_success'] = round(float(result.test_successes.mean()), 3)
    return figures


def point(
    seed: int, folder: Path, n_epochs: int = 30, n_tasks: int = 100, **more: Any
) -> dict[str, Any]:
    tasks = SetTaskSampler(PointEnv)
    settings = {'num_tasks_sample': 5, 'meta_evaluator': watcher(tasks)} | more
    algo, rows = runs.train(
        lambda: (PEARL(tasks.sample(n_tasks), **settings),), seed, folder, n_epochs
    )
    return runs.cost(rows) | measure(algo, tasks) | {'steps_to_90': steps_to_90(rows)}


def point_rl2(seed: int, folder: Path) -> dict[str, Any]:
    """Run RL2-PPO's own benchmark, only until it first reaches 90%."""
    workload = learning.WORKLOADS['point_ppo']
    tasks = SetTaskSampler(workload.env)
    _, rows = runs.train(
        lambda: (
            learning.build(workload, tasks, meta_evaluator=watcher(tasks), n_epochs_per_eval=3),
        ),
        seed,
        folder,
        workload.n_epochs,
        callbacks=[lambda _, metrics: metrics.get('MetaTest/SuccessRate', 0) >= 0.9],
    )
    return runs.cost(rows) | {'steps_to_90': steps_to_90(rows)}


def rotated(seed: int, folder: Path, n_epochs: int = 30, **more: Any) -> dict[str, Any]:
    tasks = SetTaskSampler(RotatedPointEnv)
    settings = {'num_tasks_sample': 5, 'use_next_obs_in_context': True} | more
    algo, rows = runs.train(lambda: (PEARL(tasks.sample(100), **settings),), seed, folder, n_epochs)
    return runs.cost(rows) | measure(algo, tasks)


def rotated_sac(seed: int, folder: Path) -> dict[str, Any]:
    """Train on the same tasks side by side, with PEARL's sizes and as many steps and updates."""
    tasks, spec = SetTaskSampler(RotatedPointEnv), RotatedPointEnv()

    def build() -> tuple[Any, ...]:
        policy = TanhGaussianMLPPolicy(spec, hidden_sizes=(128, 128))
        settings = {'steps_per_epoch': 50, 'n_train_steps': 38, 'buffer_batch_size': 256}
        return SAC(spec, policy, discount=0.95, **settings), tasks.sample(100)

    algo, rows = runs.train(build, seed, folder, n_epochs=8, batch_size=100)
    return runs.cost(rows) | measure(algo, tasks)


def cheetah_vel(seed: int, folder: Path, n_epochs: int = 60, **more: Any) -> dict[str, Any]:
    set_seed(seed)
    train_tasks, test_tasks = SetTaskSampler(
        lambda: normalize(GymEnv(HalfCheetahVelEnv(), max_episode_length=200), normalize_obs=True)
    ).split(n_train=100, n_test=30)
    settings = {
        'num_initial_steps': 200,
        'num_steps_prior': 200,
        'num_extra_rl_steps_posterior': 400,
        'num_steps_per_epoch': 1000,
        'reward_scale': 20.0,
        **decaying(1000 * n_epochs),
    } | more
    algo, rows = runs.train(lambda: (PEARL(train_tasks, **settings),), seed, folder, n_epochs)
    return runs.cost(rows) | measure(algo, test_tasks, 30)


def endless_point() -> PointEnv:
    """With no end at a goal, so that nothing of the real tasks is seen."""
    return PointEnv(never_done=True, max_episode_length=25)


def skills(seed: int, folder: Path, n_skills: int = 8, n_epochs: int = 10, **more: Any) -> Any:
    env = PointEnv(never_done=True)
    return runs.train(lambda: (DIAYN(env, n_skills, **more), env), seed, folder, n_epochs)


def diayn(seed: int, folder: Path, **more: Any) -> dict[str, Any]:
    algo, rows = skills(seed, folder, **more)
    env, figures = PointEnv(never_done=True), {}
    for name, deterministic in (('accuracy', False), ('accuracy_with_no_noise', True)):
        sampler = LocalSampler(
            algo.policy, env, n_envs=800, worker_args={'deterministic': deterministic}, seed=0
        )
        ends = sampler.obtain_samples(states=np.eye(8, dtype=np.float32)).last_observations
        guesses = np.argmax(algo.policy.logits(network_input(env.observation_space, ends)), 1)
        figures[name] = float(np.mean(guesses == np.arange(800) % 8))
    return runs.cost(rows) | figures | {'ends': ends[:8].astype(float).round(1).tolist()}


def diayn_pearl(seed: int, folder: Path, n_epochs: int = 20, **more: Any) -> dict[str, Any]:
    proposer, first = skills(seed, folder.with_name(f'pearl_diayn_{seed}'))
    envs = [DiaynEnvWrapper(proposer, 8, skill, PointEnv(never_done=True)) for skill in range(8)]
    settings = {'num_tasks_sample': 4} | more
    algo, rows = runs.train(
        lambda: (PEARL(EnvPoolSampler(envs), **settings),), seed, folder, n_epochs
    )
    tasks = SetTaskSampler(PointEnv)
    evaluator = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=TEST_TASKS)
    random = LocalSampler(
        UniformRandomPolicy(PointEnv()), tasks.fixed(evaluator.evaluate(algo).tasks).updates
    )
    found = outcomes(random.obtain_samples())
    return (
        runs.cost(rows)
        | measure(algo, tasks)
        | {
            'diayn': runs.cost(first),
            'random_return': round(float(found.returns.mean()), 1),
            'random_success': round(float(found.successes.mean()), 3),
        }
    )


WORKLOADS = {
    run.__name__: run
    for run in (point, point_rl2, rotated, rotated_sac, cheetah_vel, diayn, diayn_pearl)
}

if __name__ == '__main__':
    runs.main(__doc__, 'pearl', WORKLOADS, lambda run, seed, folder: run(seed, folder))

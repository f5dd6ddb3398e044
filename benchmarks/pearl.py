"""Train PEARL and what it is compared with, then measure the final policy on unseen tasks.

    python -m benchmarks.pearl point rotated --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from gymnasium.wrappers import TransformReward

from benchmarks import learning, runs
from benchmarks.rotated_point import RotatedPointEnv
from metarl_tf import set_seed
from metarl_tf.algos import DIAYN, PEARL, SAC
from metarl_tf.core.outcomes import outcomes
from metarl_tf.core.spaces import network_input
from metarl_tf.envs import DiaynEnvWrapper, GymEnv, HalfCheetahVelEnv, PointEnv, normalize
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from metarl_tf.policies import TanhGaussianMLPPolicy, UniformRandomPolicy
from metarl_tf.sampler import LocalSampler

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


def point(seed: int, folder: Path, reward_change: bool = True) -> dict[str, Any]:
    tasks = SetTaskSampler(PointEnv)
    settings = {
        'use_reward_change_in_context': reward_change,
        'num_steps_prior': 1,  # One episode of each kind.
        'num_steps_posterior': 1,
        'num_extra_rl_steps_posterior': 1,
        'num_steps_per_epoch': 800,
        'embedding_batch_size': 128,
        'discount': 0.8,
        'reward_scale': 12.0,
        'kl_lambda': 0.005,
        'soft_target_tau': 0.02,
        'meta_evaluator': watcher(tasks),
        'n_epochs_per_eval': 2,
        **decaying(46 * 800, 3e-3),
    }
    algo, rows = runs.train(lambda: (PEARL(tasks.sample(100), **settings),), seed, folder, 46)
    return runs.cost(rows) | measure(algo, tasks) | {'steps_to_90': steps_to_90(rows)}


def point_plain(seed: int, folder: Path) -> dict[str, Any]:
    """Do the same with the paper's context."""
    return point(seed, folder, reward_change=False)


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


def rotated(seed: int, folder: Path) -> dict[str, Any]:
    tasks = SetTaskSampler(RotatedPointEnv)
    settings = {'use_next_obs_in_context': True, 'num_tasks_sample': 5, 'discount': 0.9}
    settings |= {'soft_target_tau': 0.02, **decaying(24 * 500, 3e-3)}
    algo, rows = runs.train(lambda: (PEARL(tasks.sample(100), **settings),), seed, folder, 24)
    return runs.cost(rows) | measure(algo, tasks)


def rotated_sac(seed: int, folder: Path) -> dict[str, Any]:
    """Train on the same tasks side by side, with PEARL's sizes and about its steps and updates."""
    tasks, spec = SetTaskSampler(RotatedPointEnv), RotatedPointEnv()

    def build() -> tuple[Any, ...]:
        policy = TanhGaussianMLPPolicy(spec, hidden_sizes=(128, 128))
        settings = {'steps_per_epoch': 50, 'n_train_steps': 34, 'buffer_batch_size': 256}
        return SAC(spec, policy, discount=0.9, **settings), tasks.sample(100)

    algo, rows = runs.train(build, seed, folder, n_epochs=7, batch_size=100)
    return runs.cost(rows) | measure(algo, tasks)


def cheetah_vel(seed: int, folder: Path) -> dict[str, Any]:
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
        **decaying(50 * 1000, 2e-3),
    }
    algo, rows = runs.train(lambda: (PEARL(train_tasks, **settings),), seed, folder, 50)
    return runs.cost(rows) | measure(algo, test_tasks, 30)


def diayn(seed: int, folder: Path) -> dict[str, Any]:
    env, figures = PointEnv(never_done=True), {}
    algo, rows = runs.train(lambda: (DIAYN(env, 8), env), seed, folder, n_epochs=10)
    for name, deterministic in (('accuracy', False), ('accuracy_with_no_noise', True)):
        sampler = LocalSampler(
            algo.policy, env, n_envs=800, worker_args={'deterministic': deterministic}, seed=0
        )
        ends = sampler.obtain_samples(states=np.eye(8, dtype=np.float32)).last_observations
        guesses = np.argmax(algo.policy.logits(network_input(env.observation_space, ends)), 1)
        figures[name] = float(np.mean(guesses == np.arange(800) % 8))
    return runs.cost(rows) | figures


def diayn_pearl(seed: int, folder: Path) -> dict[str, Any]:
    # Short episodes keep the skills about as near as the real goals. None ends at a goal.
    env, n_skills = PointEnv(never_done=True, max_episode_length=20), 48
    proposer, first = runs.train(
        lambda: (DIAYN(env, n_skills, discount=0.9, fixed_alpha=0.03), env),
        seed,
        folder / 'skills',
        n_epochs=16,
    )
    set_seed(seed)
    envs = [
        TransformReward(  # To about the range of the real rewards, which are never positive.
            DiaynEnvWrapper(proposer, n_skills, skill, PointEnv(never_done=True)),
            lambda reward: 0.15 * (reward - math.log(n_skills)),
        )
        for skill in range(n_skills)
    ]
    settings = {'use_reward_change_in_context': True, 'discount': 0.8, 'soft_target_tau': 0.02}
    algo, rows = runs.train(
        lambda: (PEARL(EnvPoolSampler(envs), **settings),), seed, folder / 'pearl', 12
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
    for run in (
        point,
        point_plain,
        point_rl2,
        rotated,
        rotated_sac,
        cheetah_vel,
        diayn,
        diayn_pearl,
    )
}

if __name__ == '__main__':
    runs.main(__doc__, 'pearl', WORKLOADS, lambda run, seed, folder: run(seed, folder))

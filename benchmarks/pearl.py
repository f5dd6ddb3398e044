"""Train PEARL and what it is compared with, then measure the final policy on unseen tasks.

    python -m benchmarks.pearl point rotated --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np

import examples.diayn_pearl
import examples.pearl
from benchmarks import learning, runs
from benchmarks.rotated_point import RotatedPointEnv
from metarl_tf import set_seed
from metarl_tf.algos import DIAYN, PEARL, SAC
from metarl_tf.algos.pearl import RATES
from metarl_tf.core.spaces import network_input
from metarl_tf.envs import (
    DiaynEnvWrapper,
    GymEnv,
    HalfCheetahDirEnv,
    PointEnv,
    SparsePointEnv,
)
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from metarl_tf.policies import TanhGaussianMLPPolicy
from metarl_tf.sampler import LocalSampler

TEST_TASKS = 1000


def decaying(updates: int, rate: float = 1e-3) -> dict[str, Any]:
    """Return PEARL's learning rates, falling linearly to zero."""
    schedule = keras.optimizers.schedules.PolynomialDecay(rate, updates, 0.0)
    return dict.fromkeys(RATES, schedule)


def watcher(tasks: Any, episodes: int | None = None) -> MetaEvaluator:
    """Follow the success rate in training, on other tasks than those of the final test."""
    return MetaEvaluator(
        test_task_sampler=tasks, n_test_tasks=100, n_exploration_eps=episodes, seed=0
    )


def steps_to_90(rows: runs.Rows) -> int | None:
    reached = (row for row in rows if float(row.get('MetaTest/SuccessRate') or 0) >= 0.9)
    return next((int(row['TotalEnvSteps']) for row in reached), None)


def measure(algo: Any, tasks: Any, n_tasks: int = TEST_TASKS, episodes: int = 2) -> dict[str, Any]:
    """Measure an episode with no noise: after some exploration episodes, and after none."""
    figures = {}
    for name, explored in (('adapted', episodes), ('prior', 0)):
        result = MetaEvaluator(
            test_task_sampler=tasks, n_test_tasks=n_tasks, n_exploration_eps=explored
        ).evaluate(algo)
        figures[f'{name}_return'] = round(float(result.test_returns.mean()), 1)
        if result.successes is not None:
            figures[f'{name}_success'] = round(float(result.test_successes.mean()), 3)
    return figures


def defaults(make: Any, seed: int, folder: Path, n_epochs: int, **changes: Any) -> dict[str, Any]:
    """Build PEARL from its tasks alone. Watching it has no effect on training."""
    tasks = SetTaskSampler(make)
    algo, rows = runs.train(
        lambda: (PEARL(task_sampler=tasks, meta_evaluator=watcher(tasks, 2), **changes),),
        seed,
        folder,
        n_epochs,
        callbacks=[lambda _, metrics: metrics['TotalEnvSteps'] > 116_000],
    )
    figures = {'steps_to_90': steps_to_90(rows), 'after_one': measure(algo, tasks, episodes=1)}
    return runs.cost(rows) | measure(algo, tasks) | figures


def point(seed: int, folder: Path) -> dict[str, Any]:
    return defaults(PointEnv, seed, folder, 60)


def point_plain(seed: int, folder: Path) -> dict[str, Any]:
    """Do the same with the paper's context."""
    context = ('use_next_obs_in_context', 'use_reward_change_in_context', 'scale_context')
    return defaults(PointEnv, seed, folder, 60, **dict.fromkeys(context, False))


def rotated(seed: int, folder: Path) -> dict[str, Any]:
    return defaults(RotatedPointEnv, seed, folder, 15)


def sparse_point(seed: int, folder: Path) -> dict[str, Any]:
    """Do what the example does, and draw its picture in the run's folder."""
    tasks, example = SetTaskSampler(SparsePointEnv), examples.pearl
    algo, rows = runs.train(
        lambda: (example.sparse_point(tasks.sample(100)),), seed, folder, example.EPOCHS
    )
    shown = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=6, n_exploration_eps=10)
    example.plot_paths(shown.evaluate(algo), folder / 'paths.png')
    return runs.cost(rows) | measure(algo, tasks, episodes=10)


def point_robot(seed: int, folder: Path) -> dict[str, Any]:
    """Train on the paper's task, with the paper's context, and explore for ten episodes."""
    square = {'goal_range': (-1, 1), 'start_range': (-1, 1)}
    tasks = SetTaskSampler(lambda: PointEnv(never_done=True, max_episode_length=20, **square))
    settings = {
        'use_next_obs_in_context': False,
        'use_reward_change_in_context': False,
        'scale_context': False,
        'latent_dim': 8,
        'embedding_batch_size': 160,
        'kl_lambda': 0.003,
        'num_tasks_sample': 100,
        'num_steps_prior': 60,
        'num_steps_posterior': 140,
        'num_extra_rl_steps_posterior': 0,
        'num_steps_per_epoch': 300,
        'discount': 0.8,
        'reward_scale': 15.0,
        'soft_target_tau': 0.03,
        **decaying(40 * 300, 3e-3),
    }
    algo, rows = runs.train(lambda: (PEARL(task_sampler=tasks, **settings),), seed, folder, 40)
    return runs.cost(rows) | measure(algo, tasks, episodes=10)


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
    """Do what the example does."""
    set_seed(seed)
    example = examples.pearl
    train, test = SetTaskSampler(example.ENVS['half_cheetah_vel']).split(n_train=100, n_test=30)
    algo, rows = runs.train(
        lambda: (example.half_cheetah_vel(train),), seed, folder, example.EPOCHS
    )
    return runs.cost(rows) | measure(algo, test, 30)


def cheetah_dir(seed: int, folder: Path) -> dict[str, Any]:
    """Train on both directions, which are all that there are, and test on 20 trials of each."""
    tasks = SetTaskSampler(lambda: GymEnv(HalfCheetahDirEnv(), max_episode_length=200))
    both = [{'direction': -1}, {'direction': 1}]
    settings = {
        'policy_args': {'hidden_sizes': (192, 192)},
        'latent_dim': 2,
        'use_next_obs_in_context': True,
        'use_reward_change_in_context': False,
        'num_tasks_sample': 8,
        'num_initial_steps': 1000,
        'num_steps_prior': 200,
        'num_steps_posterior': 200,
        'num_extra_rl_steps_posterior': 200,
        'num_steps_per_epoch': 1200,
        'meta_batch_size': 4,
        'batch_size': 48,
        'embedding_batch_size': 16,
        'kl_lambda': 2.0,
        'discount': 0.98,
        'reward_scale': 20.0,
        'soft_target_tau': 0.01,
        **decaying(100 * 1200, 1.5e-3),
    }
    algo, rows = runs.train(
        lambda: (PEARL(task_sampler=tasks.fixed(both), **settings),), seed, folder, 100
    )
    returns = [measure(algo, tasks.fixed([task] * 20), 20)['adapted_return'] for task in both]
    return runs.cost(rows) | {'backward_and_forward': returns}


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


def diayn_pearl(
    seed: int, folder: Path, env: str = 'point', discriminator: bool = False
) -> dict[str, Any]:
    """Do what the example does. The control is paid by the discriminator, not for nearness."""
    example = examples.diayn_pearl
    make, n_epochs = example.ENVS[env], example.EPOCHS if env == 'point' else 40
    skills, first = runs.train(
        lambda: (DIAYN(make(), **example.SKILLS[env]), make),
        seed,
        folder / 'skills',
        n_epochs,
    )

    def build() -> tuple[Any, ...]:
        n = skills.skills_num
        if discriminator:
            tasks = EnvPoolSampler([DiaynEnvWrapper(skills, n, i, make()) for i in range(n)])
        else:
            tasks = skills.skill_tasks(make(), reflect=env == 'half_cheetah')
        return (PEARL(task_sampler=tasks, **example.LEARNER),)

    algo, rows = runs.train(build, seed, folder / 'pearl', n_epochs)
    real, n_tasks = (PointEnv, TEST_TASKS) if env == 'point' else (make, 30)
    figures = measure(algo, SetTaskSampler(real), n_tasks)
    return runs.cost(rows) | figures | {'diayn': runs.cost(first)}


def diayn_pearl_control(seed: int, folder: Path) -> dict[str, Any]:
    return diayn_pearl(seed, folder, discriminator=True)


def diayn_pearl_cheetah(seed: int, folder: Path) -> dict[str, Any]:
    return diayn_pearl(seed, folder, 'half_cheetah')


WORKLOADS = {
    run.__name__: run
    for run in (
        point,
        point_plain,
        point_robot,
        point_rl2,
        sparse_point,
        rotated,
        rotated_sac,
        cheetah_vel,
        cheetah_dir,
        diayn,
        diayn_pearl,
        diayn_pearl_control,
        diayn_pearl_cheetah,
    )
}

if __name__ == '__main__':
    runs.main(__doc__, 'pearl', WORKLOADS, lambda run, seed, folder: run(seed, folder))

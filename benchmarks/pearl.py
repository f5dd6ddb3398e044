"""Train PEARL and DIAYN, then measure the final policy on unseen tasks.

    python -m benchmarks.pearl point sparse_point

Each run uses one thread, and carries on from its folder if it was stopped.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np

import examples.diayn_pearl
import examples.pearl
from benchmarks import runs
from metarl_tf import set_seed
from metarl_tf.algos import DIAYN, PEARL
from metarl_tf.algos.pearl import RATES
from metarl_tf.core.spaces import network_input
from metarl_tf.envs import (
    DiaynEnvWrapper,
    PointEnv,
    SparsePointEnv,
)
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, SetTaskSampler
from metarl_tf.sampler import LocalSampler

TEST_TASKS = 1000


def decaying(updates: int, rate: float = 1e-3) -> dict[str, Any]:
    """Return PEARL's learning rates, falling linearly to zero."""
    schedule = keras.optimizers.schedules.PolynomialDecay(rate, updates, 0.0)
    return dict.fromkeys(RATES, schedule)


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
    """Build PEARL from its tasks alone."""
    tasks = SetTaskSampler(make)
    algo, rows = runs.train(
        lambda: (PEARL(task_sampler=tasks, **changes),),
        seed,
        folder,
        n_epochs,
        callbacks=[lambda _, metrics: metrics['TotalEnvSteps'] > 116_000],
    )
    return runs.cost(rows) | measure(algo, tasks)


def point(seed: int, folder: Path) -> dict[str, Any]:
    return defaults(PointEnv, seed, folder, 60)


def point_plain(seed: int, folder: Path) -> dict[str, Any]:
    """Do the same with the paper's context."""
    context = ('use_next_obs_in_context', 'use_reward_change_in_context', 'scale_context')
    return defaults(PointEnv, seed, folder, 60, **dict.fromkeys(context, False))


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


def cheetah_vel(seed: int, folder: Path) -> dict[str, Any]:
    """Do what the example does."""
    set_seed(seed)
    example = examples.pearl
    train, test = SetTaskSampler(example.ENVS['half_cheetah_vel']).split(n_train=100, n_test=30)
    algo, rows = runs.train(
        lambda: (example.half_cheetah_vel(train),), seed, folder, example.EPOCHS
    )
    return runs.cost(rows) | measure(algo, test, 30)


def diayn(seed: int, folder: Path) -> dict[str, Any]:
    env, figures = PointEnv(never_done=True), {}
    algo, rows = runs.train(lambda: (DIAYN(env, 8), env), seed, folder, 10)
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
        sparse_point,
        cheetah_vel,
        diayn,
        diayn_pearl,
        diayn_pearl_control,
        diayn_pearl_cheetah,
    )
}

if __name__ == '__main__':
    runs.main(__doc__, 'pearl', WORKLOADS, lambda run, seed, folder: run(seed, folder))

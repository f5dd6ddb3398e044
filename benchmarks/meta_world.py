"""Train on Meta-World, then measure the final policy on episodes of the usual 500 steps.

    python -m benchmarks.meta_world ml1_rl2_hand ml1_rl2 ml1_pearl ml1_ppo ml1_random --seeds 1
    python -m benchmarks.meta_world ml10_rl2 mt10_sac mt10_te_ppo mt10_random --seeds 1
    python -m benchmarks.meta_world ml45 --seeds 1  # Or ml10 or mt50, one to a process.

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import csv
import functools
import resource
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import keras
import numpy as np

from benchmarks import runs
from benchmarks.pearl import decaying
from metarl_tf import load_policy, seeding, set_seed
from metarl_tf.algos import MTSAC, PEARL, PPO, RL2PPO, TEPPO
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs import MultiEnvWrapper, RL2Env, normalize, round_robin_strategy
from metarl_tf.experiment import MetaEvaluator, MetaWorldTaskSampler
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import (
    GaussianGRUPolicy,
    GaussianMLPPolicy,
    GaussianMLPTaskEmbeddingPolicy,
    TanhGaussianMLPPolicy,
    UniformRandomPolicy,
)
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import LocalSampler

FORK = """
import sys
from metarl_tf import TFTrainer
trainer = TFTrainer(sys.argv[2], show_progress=False)
trainer.restore(sys.argv[1], from_epoch=1)
trainer.resume()
"""


def tasks_of(name: str, kind: str, wrapper: Any, **kwargs: Any) -> MetaWorldTaskSampler:
    """Give each run seed goals of its own."""
    goal_seed = seeding.derive(seeding.get_seed(), 'Meta-World') % 2**31
    return MetaWorldTaskSampler(name, kind, wrapper, goal_seed=goal_seed, **kwargs)


def standardized(env: Any, task: Any) -> Any:
    return normalize(env, normalize_obs=True)


def for_rl2(env: Any, task: Any) -> Any:
    return normalize(RL2Env(env), normalize_obs=True)


def reach(seed: int, wrapper: Any) -> tuple[Any, Any]:
    """Return ML1's 50 training goals and 50 test goals."""
    set_seed(seed)
    train, test = (tasks_of('ML1', k, wrapper, task='reach-v3') for k in ('train', 'test'))
    return train, test


def by_episode(algo: Any, tasks: Any) -> dict[str, Any]:
    """Give each goal two episodes with the policy's noise, and then one without."""
    result = MetaEvaluator(test_task_sampler=tasks, n_exploration_eps=2).evaluate(algo)
    return {
        'success_by_episode': result.successes.mean(axis=0).round(3).tolist(),
        'return_by_episode': result.returns.mean(axis=0).round().tolist(),
    }


def ml1_rl2(seed: int, folder: Path) -> dict[str, Any]:
    train, test = reach(seed, for_rl2)
    env, n_epochs = train.sample(1)[0](), 250
    algo = runs.plain_rl2_ppo(
        env_spec=env,
        policy=GaussianGRUPolicy(env),
        task_sampler=train,
        normalize_args=False,
        meta_batch_size=8,
        episodes_per_trial=3,
        discount=0.95,
        gae_lambda=0.9,
        optimizer_args={'max_optimization_epochs': 8, 'n_minibatches': 4, 'learning_rate': 1e-3}
        | {'decay_epochs': n_epochs},
    )
    algo, rows = runs.train(lambda: (algo,), seed, folder, n_epochs)
    return runs.cost(rows) | by_episode(algo, test)


def hand_alone(env: Any, task: Any) -> Any:
    """Hide the puck, whose place has no bearing on reaching but tells the training goals apart."""
    hand = np.r_[0:4, 18:22]  # Now, and a step ago.
    space = gymnasium.spaces.Box(-np.inf, np.inf, hand.shape, np.float64)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[hand], space)


def ml1_rl2_hand(seed: int, folder: Path) -> dict[str, Any]:
    """Train on short episodes, with too much noise for a path to be learned by heart."""
    (train, test), n_epochs = reach(seed, hand_alone), 300
    algo = runs.plain_rl2_ppo(
        task_sampler=train,
        policy_args={'init_std': 0.8, 'learn_std': False, 'use_changes': False},
        meta_batch_size=24,
        episodes_per_trial=1,
        max_episode_length=150,
        discount=0.9,
        gae_lambda=0.8,
        optimizer_args={'max_optimization_epochs': 5, 'learning_rate': 2e-3}
        | {'decay_epochs': n_epochs},
    )
    algo, rows = runs.train(lambda: (algo,), seed, folder, n_epochs)
    algo.max_episode_length = None
    return runs.cost(rows) | by_episode(algo, test)


def ml10_rl2(seed: int, folder: Path, n_epochs: int = 700, n_goals: int = 5) -> dict[str, Any]:
    """Train on short trials. Test as the benchmark does: ten episodes to adapt, and three more."""
    set_seed(seed)
    tasks = {kind: tasks_of('ML10', kind, None) for kind in ('train', 'test')}
    sizes = {'hidden_dim': 128, 'encoder_sizes': (128,), 'head_sizes': (128,)}
    algo = runs.plain_rl2_ppo(
        task_sampler=tasks['train'],
        policy_args=sizes | {'init_std': 0.6, 'learn_std': False, 'use_changes': False},
        meta_batch_size=20,
        max_episode_length=200,
        discount=0.98,
        optimizer_args={'max_optimization_epochs': 6, 'learning_rate': 1e-3}
        | {'decay_epochs': n_epochs},
    )
    algo, rows = runs.train(lambda: (algo,), seed, folder, n_epochs)
    algo.max_episode_length, figures = None, runs.cost(rows) | {'goals': n_goals}
    for kind, each in tasks.items():
        result = MetaEvaluator(
            test_task_sampler=each,
            n_test_tasks=n_goals * len(each.env_names),
            n_exploration_eps=10,
            n_test_episodes=3,
        ).evaluate(algo)
        names, rates = np.array([task.env_name for task in result.tasks]), result.test_successes
        figures[kind] = {name: round(rates[names == name].mean(), 3) for name in each.env_names}
        figures[f'{kind}_by_episode'] = result.successes.mean(axis=0).round(3).tolist()
    return figures


def ml1_pearl(seed: int, folder: Path) -> dict[str, Any]:
    train, test = reach(seed, standardized)
    n_epochs = 55
    algo = PEARL(
        train,
        num_initial_steps=500,
        num_tasks_sample=5,
        num_steps_prior=500,
        num_extra_rl_steps_posterior=500,
        num_steps_per_epoch=1000,
        embedding_batch_size=64,
        reward_scale=8.0,
        normalize_args=False,
        use_next_obs_in_context=False,
        use_reward_change_in_context=False,
        scale_context=False,
        num_steps_posterior=0,
        kl_lambda=0.1,
        discount=0.95,
        soft_target_tau=0.01,
        **decaying(n_epochs * 1000),
    )
    algo, rows = runs.train(lambda: (algo,), seed, folder, n_epochs)
    return runs.cost(rows) | by_episode(algo, test)


def ml1_ppo(seed: int, folder: Path) -> dict[str, Any]:
    """Train on the same goals, which it cannot see. Each episode draws one."""
    train, test = reach(seed, standardized)
    (env,), n_epochs = train.envs(), 250
    settings = {'discount': 0.95, 'gae_lambda': 0.9, 'optimizer_args': {'decay_epochs': n_epochs}}
    algo = PPO(env, GaussianMLPPolicy(env), **settings)
    algo, rows = runs.train(lambda: (algo, env), seed, folder, n_epochs, 12_000)
    return runs.cost(rows) | by_episode(algo, test)


def ml1_random(seed: int, folder: Path) -> dict[str, Any]:
    """Its last episode, which has no noise, stands still."""
    _, test = reach(seed, None)
    return by_episode(SimpleNamespace(policy=UniformRandomPolicy(test.sample(1)[0]())), test)


def multi_task(name: str, mode: str = 'vanilla') -> MultiEnvWrapper:
    tasks = tasks_of(name, 'train', standardized)
    return MultiEnvWrapper(tasks.envs(), round_robin_strategy, mode, tasks.env_names)


def te_ppo(env: MultiEnvWrapper, n_epochs: int) -> TEPPO:
    spec = TEPPO.get_encoder_spec(env.task_space, latent_dim=8)
    policy = GaussianMLPTaskEmbeddingPolicy(
        env, GaussianMLPEmbedding(spec), hidden_sizes=(128, 128)
    )
    return TEPPO(env, policy, discount=0.98, optimizer_args={'decay_epochs': n_epochs})


def by_task(
    policy: Any, name: str, n_goals: int, deterministic: bool, mode: str = 'vanilla'
) -> dict[str, Any]:
    """Give one episode to each of the first goals of each kind of env."""
    tasks = tasks_of(name, 'train', standardized)
    successes = []
    for goal in range(n_goals):
        env = MultiEnvWrapper([u() for u in tasks.updates[goal::50]], round_robin_strategy, mode)
        arguments = {'n_envs': env.num_tasks, 'worker_args': {'deterministic': deterministic}}
        successes.append(
            outcomes(LocalSampler(policy, env, seed=goal, **arguments).obtain_samples()).successes
        )
        env.close()
    rates = np.mean(successes, axis=0).round(3).tolist()
    return {
        'success': round(float(np.mean(successes)), 3),
        'by_task': dict(zip(tasks.env_names, rates, strict=True)),
    }


def mt10_te_ppo(seed: int, folder: Path) -> dict[str, Any]:
    def build() -> tuple[Any, ...]:
        env = multi_task('MT10')
        return te_ppo(env, 100), env

    algo, rows = runs.train(build, seed, folder, 100, 10_000)
    return runs.cost(rows) | by_task(algo.policy, 'MT10', 50, deterministic=True)


def mt10_sac(seed: int, folder: Path) -> dict[str, Any]:
    """Make one update for every ten env steps, as Meta-World's baselines do, but a smaller one."""
    n_epochs, cycles, updates = 30, 50, 100

    def build() -> tuple[Any, ...]:
        env, sizes = multi_task('MT10', 'add-onehot'), (256, 256)
        rate = keras.optimizers.schedules.PolynomialDecay(1e-3, n_epochs * cycles * updates, 1e-4)
        algo = MTSAC(
            env,
            TanhGaussianMLPPolicy(env, hidden_sizes=sizes),
            ContinuousMLPQFunction(env, hidden_sizes=sizes, layer_normalization=True),
            replay_buffer=PathBuffer(1_000_000),
            steps_per_epoch=cycles,
            n_train_steps=updates,
            buffer_batch_size=250,
            start_steps=10_000,
            min_buffer_size=10_000,
            discount=0.98,
            reward_scale=0.1,
            target_update_tau=0.01,
            initial_log_entropy=-2.0,
            policy_lr=rate,
            qf_lr=rate,
        )
        return algo, env

    algo, rows = runs.train(build, seed, folder, n_epochs, 10 * updates)
    return runs.cost(rows) | by_task(algo.policy, 'MT10', 50, True, 'add-onehot')


def mt10_random(seed: int, folder: Path) -> dict[str, Any]:
    set_seed(seed)
    return by_task(UniformRandomPolicy(multi_task('MT10')), 'MT10', 50, deterministic=False)


def two_epochs(name: str, seed: int, folder: Path) -> dict[str, Any]:
    """Train, evaluate, and repeat the second epoch from the first's snapshot. Run it alone."""
    set_seed(seed)
    if name == 'MT50':
        env = multi_task(name)
        algo, rows = runs.train(lambda: (te_ppo(env, 2), env), seed, folder / 'whole', 2, 25_000)
        success = by_task(algo.policy, name, 1, deterministic=True)['success']
    else:
        train, test = (tasks_of(name, kind, for_rl2) for kind in ('train', 'test'))
        spec = train.sample(1)[0]().spec
        sizes = {'meta_batch_size': len(train.env_names), 'episodes_per_trial': 2}
        algo = RL2PPO(env_spec=spec, policy=GaussianGRUPolicy(spec), task_sampler=train, **sizes)
        algo, rows = runs.train(lambda: (algo,), seed, folder / 'whole', 2)
        evaluator = MetaEvaluator(test_task_sampler=test, n_test_tasks=50)
        success = float(evaluator.evaluate(algo).test_successes.mean())
    subprocess.run([sys.executable, '-c', FORK, folder / 'whole', folder / 'resumed'], check=True)
    whole, resumed = (load_policy(folder / run).get_weights() for run in ('whole', 'resumed'))
    with (folder / 'resumed/progress.csv').open() as file:
        tables = [
            [{k: v for k, v in row.items() if 'Time' not in k} for row in table]
            for table in (rows, csv.DictReader(file))
        ]
    peaks = (
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return runs.cost(rows) | {
        'success': success,
        'resumes_exactly': tables[0] == tables[1] and all(map(np.array_equal, whole, resumed)),
        'peak_gb': round(max(peaks) * 1024 / 1e9, 2),
    }


WORKLOADS = {
    run.__name__: run
    for run in (
        *(ml1_rl2_hand, ml1_rl2, ml1_pearl, ml1_ppo, ml1_random, ml10_rl2),
        *(mt10_sac, mt10_te_ppo, mt10_random),
    )
} | {name.lower(): functools.partial(two_epochs, name) for name in ('ML10', 'ML45', 'MT50')}

if __name__ == '__main__':
    runs.main(__doc__, 'meta_world', WORKLOADS, lambda run, seed, folder: run(seed, folder))

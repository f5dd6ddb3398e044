"""Train on Meta-World, then measure the final policy on episodes of the usual 500 steps.

    python -m benchmarks.meta_world reach push ml10 reach_random push_random ml10_random --seeds 11
    python -m benchmarks.meta_world mt10_sac mt10_te_ppo mt10_random --seeds 11
    python -m benchmarks.meta_world resume_ml45 --seeds 11  # Or resume_mt50, by itself.

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import csv
import functools
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

from benchmarks import runs
from metarl_tf import load_policy, seeding, set_seed
from metarl_tf.algos import MTSAC, RL2PPO, TEPPO
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs import MultiEnvWrapper, RL2Env, normalize, round_robin_strategy
from metarl_tf.experiment import Budget, MetaEvaluator, MetaWorldTaskSampler
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import (
    GaussianGRUPolicy,
    GaussianMLPTaskEmbeddingPolicy,
    TanhGaussianMLPPolicy,
    UniformRandomPolicy,
)
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import LocalSampler
from metarl_tf.tasks.samplers import FixedTaskSampler

META_LEARNING = {
    'reach': ('ML1', 'reach-v3', 2_000_000),
    'push': ('ML1', 'push-v3', 5_000_000),
    'ml10': ('ML10', None, 10_000_000),
}
"""The benchmark, its kind of task, and the env steps of training."""

N_ADAPTING, N_TESTED = 10, 3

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


def both_sets(name: str, seed: int) -> dict[str, MetaWorldTaskSampler]:
    """Return a meta-learning benchmark's training tasks and its test tasks."""
    set_seed(seed)
    benchmark, task, _ = META_LEARNING[name]
    return {kind: tasks_of(benchmark, kind, None, task=task) for kind in ('train', 'test')}


def by_kind(algo: Any, tasks: MetaWorldTaskSampler, **protocol: int) -> dict[str, Any]:
    """Return each kind's success in each episode of a trial, as a mean over all its goals."""
    rates = {}
    for name in tasks.env_names:
        goals = FixedTaskSampler([each for each in tasks.updates if each.task.env_name == name])
        result = MetaEvaluator(test_task_sampler=goals, **protocol).evaluate(algo)
        rates[name] = result.successes.mean(axis=0).round(3).tolist()
    return rates


def rl2_ppo(name: str, seed: int, folder: Path) -> dict[str, Any]:
    """Train with the defaults, and test as the benchmark prescribes."""
    sets, budget = both_sets(name, seed), Budget(steps=META_LEARNING[name][2])
    algo = RL2PPO(task_sampler=sets['train'], episodes_per_trial=N_ADAPTING + 1)
    algo, rows = runs.train(lambda: (algo,), seed, folder, budget)
    protocol = {'n_exploration_eps': N_ADAPTING, 'n_test_episodes': N_TESTED}
    return runs.cost(rows) | {kind: by_kind(algo, sets[kind], **protocol) for kind in sets}


def random(name: str, seed: int, folder: Path) -> dict[str, Any]:
    """Give each goal one episode of uniformly random actions."""
    figures = {}
    for kind, tasks in both_sets(name, seed).items():
        sampler = LocalSampler(UniformRandomPolicy(tasks.updates[0]()), tasks.updates, seed=seed)
        rates = outcomes(sampler.obtain_samples()).successes.reshape(-1, 50).mean(axis=1)
        figures[kind] = dict(zip(tasks.env_names, rates.round(3).tolist(), strict=True))
    return figures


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
    **{name: functools.partial(rl2_ppo, name) for name in META_LEARNING},
    **{f'{name}_random': functools.partial(random, name) for name in META_LEARNING},
    **{run.__name__: run for run in (mt10_sac, mt10_te_ppo, mt10_random)},
    **{f'resume_{name.lower()}': functools.partial(two_epochs, name) for name in ('ML45', 'MT50')},
}

if __name__ == '__main__':
    runs.main(__doc__, 'meta_world', WORKLOADS, lambda run, seed, folder: run(seed, folder))

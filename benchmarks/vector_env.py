"""Sampling through `FromVectorEnv`, beside the sampler's own copies of the same env.

python -m benchmarks.vector_env
"""

import statistics
import time
from typing import Any

import gymnasium

from benchmarks import results
from metarl_tf import configure, envs
from metarl_tf.algos import RL2PPO
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.sampler import LocalSampler, RL2Worker


def vector(mode: str) -> Any:
    return lambda: envs.FromVectorEnv(
        lambda n: gymnasium.make_vec('Pendulum-v1', n, mode), lambda rng: {'g': rng.uniform(5, 15)}
    )


SIDES = {
    'copies': lambda: envs.VaryAttributes(gymnasium.make('Pendulum-v1'), {'g': (5, 15)}),
    'sync': vector('sync'),
    'async': vector('async'),
}


def sampler_of(family: Any) -> LocalSampler:
    tasks = SetTaskSampler(family)
    algo = RL2PPO(task_sampler=tasks)
    return LocalSampler(algo.policy, algo.wrap_tasks(tasks.sample(8)), worker_class=RL2Worker)


def main() -> None:
    configure(threads=1)
    samplers = {name: sampler_of(family) for name, family in SIDES.items()}
    rates: dict[str, list[float]] = {name: [] for name in SIDES}
    for _ in range(6):
        for name, sampler in samplers.items():
            start = time.perf_counter()
            steps = len(sampler.obtain_samples(0).rewards)
            rates[name].append(steps / (time.perf_counter() - start))
    for name, sampler in samplers.items():
        sampler.shutdown_worker()
        rate = round(statistics.median(rates[name][1:]))  # The first builds the envs.
        results.store('vector_env', name, {'steps_a_second': rate})
        print(name, rate)


if __name__ == '__main__':
    main()

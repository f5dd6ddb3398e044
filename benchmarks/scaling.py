"""Sampling in several processes, beside `LocalSampler` in the same run.

python -m benchmarks.scaling meta_world waiting overhead
"""

import argparse
import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import psutil

from benchmarks import loopback, results
from metarl_tf import set_seed
from metarl_tf.envs import PointEnv, RL2Env
from metarl_tf.policies import GaussianGRUPolicy
from metarl_tf.sampler import (
    LocalSampler,
    MetaWorldTaskSampler,
    MultiprocessingSampler,
    RaySampler,
    Sampler,
)

REPEATS = 7


class Waiting(PointEnv):
    """Stands for a simulator in another program: each step waits 5 ms."""

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        observation, *rest, _ = super().step(action)
        return observation, *rest, {'pid': os.getpid()}


@contextlib.contextmanager
def samplers(policy: Any, envs: Any, n_workers: int) -> Iterator[dict[str, Sampler]]:
    with loopback.ray_cluster(n_workers) as cluster, contextlib.ExitStack() as stack:
        found = {
            'local': LocalSampler(policy, envs),
            'processes': MultiprocessingSampler(policy, envs, n_workers=n_workers),
            'ray': RaySampler(policy, envs, n_workers=n_workers, address=cluster.address),
        }
        for sampler in found.values():
            stack.callback(sampler.shutdown_worker)
        yield found


def race(found: Mapping[str, Sampler]) -> dict[str, Any]:
    """Time the samplers in turn, after a first batch each, and check that all sample the same."""
    seconds: dict[str, list[float]] = {name: [] for name in found}
    for _ in range(1 + REPEATS):
        batches = {}
        for name, sampler in found.items():
            start = time.perf_counter()
            batches[name] = sampler.obtain_samples()
            seconds[name].append(time.perf_counter() - start)
        assert all(np.array_equal(b.actions, batches['local'].actions) for b in batches.values())
    figures: dict[str, Any] = {'steps': len(batches['local'].rewards)}
    for name, (first, *rest) in seconds.items():
        ratios = np.array(seconds['local'][1:]) / rest
        figures[name] = {
            'first_batch_seconds': round(first, 2),
            'median_seconds': round(statistics.median(rest), 4),
            'speedup_min_median_max': np.quantile(ratios, [0, 0.5, 1]).round(2).tolist(),
        }
        if name != 'local' and 'pid' in batches[name].env_infos:
            memory = psutil.Process(int(batches[name].env_infos['pid'][0])).memory_full_info()
            figures[name] |= {'rss_mb': memory.rss >> 20, 'private_mb': memory.uss >> 20}
    return figures


def meta_world() -> dict[str, Any]:
    """Ten goals of ML1 reach, an episode of 500 steps on each, with 2 workers."""
    tasks = MetaWorldTaskSampler('ML1', 'train', lambda env, _: RL2Env(env), task='reach-v3')
    envs = tasks.sample(10)
    with samplers(GaussianGRUPolicy(envs[0]()), envs, 2) as found:
        return race(found)


def waiting() -> dict[str, Any]:
    """Sixteen episodes of 100 steps that wait 5 ms each, with 16 workers."""
    envs = [lambda: Waiting(never_done=True)] * 16
    with samplers(GaussianGRUPolicy(envs[0]()), envs, 16) as found:
        return race(found)


def overhead() -> dict[str, Any]:
    """One step for each worker, so that nearly all of the time is that of the messages."""
    figures: dict[str, Any] = {}
    for n_workers in (2, 8, 32):
        envs = [lambda: PointEnv(max_episode_length=1)] * n_workers
        with samplers(GaussianGRUPolicy(envs[0]()), envs, n_workers) as found:
            for name in ('processes', 'ray'):
                for _ in range(5):
                    found[name].obtain_samples()
                start = time.perf_counter(), time.process_time()
                for _ in range(100):
                    found[name].obtain_samples()
                figures[f'{name}, {n_workers} workers'] = {
                    'wall_ms': round(10 * (time.perf_counter() - start[0]), 2),
                    'trainer_cpu_ms': round(10 * (time.process_time() - start[1]), 2),
                }
    return figures


WORKLOADS: dict[str, Callable[[], dict[str, Any]]] = {
    workload.__name__: workload for workload in (meta_world, waiting, overhead)
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('workloads', nargs='+', choices=WORKLOADS)
    os.environ.update(loopback.RAY_VARIABLES)
    for name in parser.parse_args().workloads:
        set_seed(1)
        figures = WORKLOADS[name]()
        results.store('scaling', name, figures)
        print(name, figures, flush=True)

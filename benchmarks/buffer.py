"""The memory of a million HalfCheetah transitions, and what a snapshot costs as they pile up.

python -m benchmarks.buffer
"""

import dataclasses
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.sides.stopwatch import peak_megabytes, reset_peak
from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import TD3
from metarl_tf.envs import GymEnv
from metarl_tf.experiment import Snapshotter
from metarl_tf.policies import ContinuousMLPPolicy, UniformRandomPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import LocalSampler

EPOCH = 5000
RAW_BYTES = 4 * (17 + 6 + 1 + 17 + 1)
"""Observation, action, reward, next observation and end flag, as float32."""


def fill(buffer: PathBuffer, batch: Any, size: int) -> None:
    while len(buffer) < size:  # With other rewards each time, so that no two chunks are the same.
        buffer.add_episode_batch(
            dataclasses.replace(batch, raw_rewards=batch.rewards + len(buffer))
        )


def memory_ratio(batch: Any, capacity: int) -> dict[str, float]:
    before, buffer = reset_peak(), PathBuffer(capacity)
    fill(buffer, batch, 1_000_000)
    used = {'peak': peak_megabytes(), 'held': reset_peak()}
    return {name: round((mb - before) * 2**20 / (RAW_BYTES * 1e6), 3) for name, mb in used.items()}


def snapshot_costs(env: GymEnv, batch: Any, scratch: Path) -> dict[str, Any]:
    """Save TD3 after each 5,000 new transitions, at the two sizes in turn."""
    runs = {}
    for size in (100_000, 1_000_000):
        policy = ContinuousMLPPolicy(env, hidden_sizes=(400, 300))
        algo = TD3(env, policy, replay_buffer=PathBuffer(size))
        TFTrainer().setup(algo, env)
        fill(algo.replay_buffer, batch, size)
        runs[size] = algo, Snapshotter(scratch / str(size)), [], []
    for epoch in range(22):
        for algo, snapshotter, seconds, written in runs.values():
            new = dataclasses.replace(batch, raw_rewards=batch.rewards - epoch)
            algo.replay_buffer.add_episode_batch(new)
            before, start = set(snapshotter.snapshot_dir.rglob('*.*')), time.perf_counter()
            snapshotter.save_snapshot(epoch, {'policy': algo.policy, 'algo': algo})
            seconds.append(time.perf_counter() - start)
            files = set(snapshotter.snapshot_dir.rglob('*.*')) - before
            written.append(sum(path.stat().st_size for path in files))
    return {
        f'snapshot_at_{size}': {
            'ms': round(1000 * statistics.median(seconds[2:]), 1),
            'written_mb': round(statistics.mean(written[2:]) / 1e6, 2),
        }
        for size, (_, _, seconds, written) in runs.items()
    }


def main() -> None:
    set_seed(1)
    env = GymEnv('HalfCheetah-v5')
    batch = LocalSampler(UniformRandomPolicy(env), env).obtain_samples(0, EPOCH)
    figures: dict[str, Any] = {
        f'memory_ratio_at_capacity_{size}': memory_ratio(batch, size) for size in (10**6, 10**9)
    }
    Path('data').mkdir(exist_ok=True)  # The system's scratch folder may be in memory.
    with tempfile.TemporaryDirectory(dir='data') as scratch:
        figures |= snapshot_costs(env, batch, Path(scratch))
    results.store('durability', 'buffer', figures)
    print(figures)


if __name__ == '__main__':
    main()

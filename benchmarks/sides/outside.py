"""The sides that import none of our code: a bare env, and our command in a process of its own."""

import subprocess
import sys

import numpy as np

from benchmarks.sides import stopwatch, tasks

EPOCH_STEPS = 1000


def step_alone(job, watch):
    """Step an env with noise like a new policy's, which was drawn beforehand."""
    env, steps = tasks.make(job.env), 0
    noise = np.random.default_rng(job.seed).normal(0, 0.6, (EPOCH_STEPS, *env.action_space.shape))
    actions = noise.clip(-1, 1).astype(np.float32)
    env.reset(seed=job.seed)
    while not (steps and watch.lap(steps)):
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        steps += EPOCH_STEPS


def command(job, watch):
    """Run the whole command, from its start to its final test, as one epoch."""
    watch.lap(0)
    options = ['--vary', 'action_gain=-1,1', '--steps', job.total, '--seed', job.seed]
    arguments = ['-m', 'metarl_tf', 'train', 'rl2-ppo', job.env, *options, '--out', 'run']
    subprocess.run([sys.executable, *map(str, arguments)], check=True)
    watch.lap(job.total)


if __name__ == '__main__':
    stopwatch.main({'sampling': step_alone, 'command': command})

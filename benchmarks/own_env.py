"""Pendulum with its mass and gravity varied, trained from the command line alone.

python -m benchmarks.own_env rl2 pearl blind oracle
metarl-tf report data/benchmarks/own_env_*
"""

import math
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runs
from metarl_tf.analysis import load_runs
from metarl_tf.cli.playing import Player

FAMILY = ['Pendulum-v1', '--vary', 'g=5:15', '--vary', 'm=0.5:1.5']
WORKLOADS = {
    'rl2': ['rl2-ppo', *FAMILY, '--set', 'policy.use_changes=False'],
    'pearl': ['pearl', *FAMILY, '--set', 'episodes_per_trial=3'],
    'blind': ['sac', *FAMILY],
    'oracle': ['sac', *FAMILY, '--reveal'],
}
UPRIGHT, HELD_STEPS = 0.3, 20
"""It is swung up if it stays within this many radians of upright for an episode's last steps."""


def run(arguments: list[str], seed: int, folder: Path) -> dict[str, Any]:
    command = ['train', *arguments, '--seed', seed, '--threads', 1, '--out', folder]
    command = ['resume', folder] if (folder / 'snapshots').exists() else command
    subprocess.run([sys.executable, '-m', 'metarl_tf', *map(str, command)], check=True)
    with Player(folder) as player:
        pendulum, angles, returns, swung = player.env.unwrapped, [], [], []
        for number, task in enumerate(player.tasks(50)):
            trial = player.trial(number, task, None, 0, lambda _: angles.append(pendulum.state[0]))
            returns.append(trial)
            swung.append(np.cos(angles[-HELD_STEPS:]).min() > math.cos(UPRIGHT))
    return {
        'return_by_episode': np.mean(returns, axis=0).round(1).tolist(),
        'swung_up': float(np.mean(swung)),
        **runs.cost(load_runs(folder).to_dict('records')),
    }


if __name__ == '__main__':
    runs.main(__doc__, 'own_env', WORKLOADS, run)

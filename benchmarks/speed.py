"""Seconds an epoch against the peers, and how our own time and memory grow.

    benchmarks/peers/install ~/peers
    python -m benchmarks.speed --peers ~/peers

Run it on an idle machine. The two sides take turns, each in a fresh process. A figure is the median
over the repeats of a run's mean epoch, leaving out the first epoch, which compiles.
"""

import argparse
import importlib.resources
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import results

HERE = Path(__file__).parent
OURS = [sys.executable, HERE / 'timed.py']
COMPARISONS = ('rl2_ppo_cheetah', 'rl2_ppo_point', 'rl2_trpo_cheetah', 'ppo_cheetah')


def measure(sides: dict[str, list[Any]], repeats: int) -> dict[str, dict[str, Any]]:
    """Run each side's command in turn, and return each side's figures."""
    outputs: dict[str, list[list[str]]] = {side: [] for side in sides}
    for _ in range(repeats):
        for side, command in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                done = subprocess.run(
                    list(map(str, command)), capture_output=True, text=True, cwd=folder
                )
            if done.returncode:
                sys.exit(f'{side} failed:\n{done.stderr}')
            outputs[side].append(done.stdout.splitlines())
    figures = {}
    for side, runs in outputs.items():
        epochs = [json.loads(lines[-1]) for lines in runs]
        means = [round(statistics.mean(seconds[1:]), 4) for seconds in epochs]
        figures[side] = {
            'seconds': statistics.median(means),
            'repeats': means,
            'first_epoch': round(statistics.median(seconds[0] for seconds in epochs), 2),
        }
        if sides[side][:2] == OURS:
            figures[side]['added_mb'] = round(statistics.median(float(run[-2]) for run in runs))
    return figures


def compare(name: str, peers: Path, repeats: int) -> dict[str, Any]:
    algo, _, env = name.rpartition('_')
    if algo == 'ppo':
        sb3 = [peers / 'sb3/bin/python', HERE / 'peers/sb3_ppo.py', 2]
        sides = {
            'ours': [*OURS, algo, env, 4],
            'sb3, 1 thread': [*sb3, 1],
            'sb3, 2 threads': [*sb3, 2],
        }
    else:
        model = importlib.resources.files('gymnasium') / 'envs/mujoco/assets/half_cheetah.xml'
        garage = [peers / 'garage/bin/python', HERE / 'peers/garage_rl2.py']
        sides = {
            'ours': [*OURS, algo, env, 25],
            'garage': [*garage, algo.removeprefix('rl2_'), env, 3, model],
        }
    figures = measure(sides, repeats)
    fastest_peer = min(figures[side]['seconds'] for side in sides if side != 'ours')
    return figures | {'speedup': round(fastest_peer / figures['ours']['seconds'], 1)}


def scaling(repeats: int) -> dict[str, Any]:
    """Ten times the trials, and ten times the trial's length. PointEnv costs least by itself."""
    base = [*OURS, 'rl2_ppo', 'point']
    sides = {
        'base': [*base, 30],
        'trials': [*base, 4, '--trials', 100],
        'length': [*base, 4, '--steps', 1000],
    }
    figures = measure(sides, repeats)
    return figures | {
        f'{side}_{figure}_ratio': round(figures[side][figure] / figures['base'][figure], 1)
        for side in ('trials', 'length')
        for figure in ('seconds', 'added_mb')
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--only', nargs='+', choices=[*COMPARISONS, 'scaling'])
    parser.add_argument('--peers', type=Path, default=Path('~/peers'))
    parser.add_argument('--repeats', type=int, default=3)
    args = parser.parse_args()
    peers = args.peers.expanduser().absolute()
    for name in args.only or [*COMPARISONS, 'scaling']:
        figures = scaling(args.repeats) if name == 'scaling' else compare(name, peers, args.repeats)
        results.store('speed', name, figures)
        print(name, figures, flush=True)


if __name__ == '__main__':
    main()

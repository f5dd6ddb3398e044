"""Seconds an epoch against the peers, and how our own time and memory grow.

    benchmarks/peers/install ~/peers
    python -m benchmarks.speed --peers ~/peers

Run it on an idle machine. The two sides take turns, each in a fresh process. A figure is the median
over the repeats of a run's mean epoch, leaving out the first epoch, which compiles.
"""

import argparse
import importlib.resources
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import results

HERE = Path(__file__).parent
OURS = [sys.executable, HERE / 'timed.py']
MODEL = importlib.resources.files('gymnasium') / 'envs/mujoco/assets/half_cheetah.xml'
COMPARISONS = (
    'rl2_ppo_cheetah',
    'rl2_ppo_point',
    'rl2_trpo_cheetah',
    'ppo_cheetah',
    'te_ppo_point',
)
TD3 = {'td3_250_50': (6, 250, 50), 'td3_250_250': (2, 250, 250), 'td3_1_1': (400, 1, 1)}
"""The cycles of an epoch, and the env steps and updates of a cycle."""

PEARL = {'pearl_300': (300, 20), 'pearl_64': (64, 100)}
"""The networks' width, and the updates of an epoch."""

NAMES = (*COMPARISONS, *TD3, *PEARL, 'novelty', 'scaling')


def measure(sides: dict[str, list[Any]], repeats: int) -> dict[str, dict[str, Any]]:
    """Run each side's command in turn, and return each side's figures."""
    outputs: dict[str, list[list[str]]] = {side: [] for side in sides}
    for _ in range(repeats):
        for side, command in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                done = subprocess.run(
                    list(map(str, command)),
                    capture_output=True,
                    text=True,
                    cwd=folder,
                    env=os.environ | {'PYTHONPATH': str(HERE.parent)},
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
        if 'pearl' in sides[side]:
            updates = [statistics.mean(json.loads(lines[-2])[1:]) for lines in runs]
            figures[side]['update_ms'] = round(
                1e3 * statistics.median(updates) / sides[side][-1], 1
            )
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
    elif algo == 'te_ppo':
        garage = [peers / 'garage/bin/python', HERE / 'peers/garage_te_ppo.py']
        sides = {'ours': [*OURS, algo, env, 100], 'garage': [*garage, 15]}
    else:
        garage = [peers / 'garage/bin/python', HERE / 'peers/garage_rl2.py']
        sides = {
            'ours': [*OURS, algo, env, 25],
            'garage': [*garage, algo.removeprefix('rl2_'), env, 3, MODEL],
        }
    if algo == 'rl2_ppo':
        torch = [peers / 'sb3/bin/python', HERE / 'peers/torch_rl2.py', env, 10]
        sides |= {'pytorch, 1 thread': [*torch, 1, MODEL], 'pytorch, 2 threads': [*torch, 2, MODEL]}
    figures = measure(sides, repeats)
    for side in list(sides)[1:]:
        figures[side]['speedup'] = round(figures[side]['seconds'] / figures['ours']['seconds'], 1)
    return figures


def compare_replay(name: str, peers: Path, repeats: int) -> dict[str, Any]:
    """Every side has two threads."""
    algo, sizes = name.partition('_')[0], (TD3 | PEARL)[name]
    sides = {'ours': [sys.executable, HERE / 'timed_replay.py', algo, 4, *sizes]}
    if name in TD3:
        for peer in ('sb3', 'sbx'):
            script = [peers / peer / 'bin/python', HERE / 'peers/sb3_td3.py']
            sides[peer] = [*script, peer, 4 if peer == 'sbx' else 2, *sizes, 2]
    if name == 'td3_250_50' or name in PEARL:
        garage = [peers / 'garage/bin/python', HERE / 'peers/garage_torch.py']
        sides['garage'] = [*garage, algo, 2, 2, MODEL, *sizes]
    figures = measure(sides, repeats)
    ours = figures['ours']
    for side in list(sides)[1:]:
        figures[side]['speedup'] = round(figures[side]['seconds'] / ours['seconds'], 2)
        if name in PEARL:
            figures[side]['update_speedup'] = round(
                figures[side]['update_ms'] / ours['update_ms'], 2
            )
    return figures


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


def novelty(repeats: int) -> dict[str, Any]:
    """Three autoencoders against none, which is PPO."""
    base = [*OURS, 'novelty_ppo', 'maze', 20, '--threads', 1, '--autoencoders']
    figures = measure({'ppo': [*base, 0], 'novelty': [*base, 3]}, repeats)
    return figures | {'ratio': round(figures['novelty']['seconds'] / figures['ppo']['seconds'], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--only', nargs='+', choices=NAMES)
    parser.add_argument('--peers', type=Path, default=Path('~/peers'))
    parser.add_argument('--repeats', type=int, default=3)
    args = parser.parse_args()
    peers = args.peers.expanduser().absolute()
    for name in args.only or NAMES:
        side_by_side = compare if name in COMPARISONS else compare_replay
        alone = {'scaling': scaling, 'novelty': novelty}.get(name)
        figures = alone(args.repeats) if alone else side_by_side(name, peers, args.repeats)
        results.store('speed', name, figures)
        print(name, figures, flush=True)


if __name__ == '__main__':
    main()

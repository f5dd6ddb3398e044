"""Run `compare` on the built-in families, with each method's defaults, and keep its results.

    python -m benchmarks.methods point grid

Started again, it does what is left. Nothing else should run meanwhile, since the budget is time.
"""

import argparse
import collections
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

import metarl_tf
from benchmarks import results
from metarl_tf.analysis.curves import estimate
from metarl_tf.analysis.scores import BLIND, ORACLE, places_of, scale_of


class Family(NamedTuple):
    """The settings belong to the problem, and not to a method: the length of a trial, say."""

    env: str
    settings: tuple[str, ...] = ()
    minutes: float = 1.0


FAMILIES = {
    'bandit': Family('BanditEnv', ('episodes_per_trial=10',)),
    'mdp': Family('TabularMDPEnv', ('episodes_per_trial=10',)),
    'grid': Family('GridGoalEnv', ('episodes_per_trial=4',)),
    'key_door': Family('KeyDoorEnv', ('episodes_per_trial=4',)),
    'point': Family('PointEnv'),
    'navigation': Family('NavigationEnv'),
    'sparse_point': Family('SparsePointEnv', ('episodes_per_trial=4',)),
    'wind': Family('WindEnv'),
    'cheetah': Family('HalfCheetahVelEnv', ('max_episode_length=200',), minutes=3.0),
}
METHODS = {
    'rl2-ppo': 'RL2-PPO',
    'rl2-trpo': 'RL2-TRPO',
    'varibad': 'VariBAD',
    'rl2-sac': 'RL2-SAC',
    'pearl': 'PEARL',
    'maml-ppo': 'MAML-PPO',
    'maml-trpo': 'MAML-TRPO',
}


def measured() -> list[str]:
    """Return the families that have stored results."""
    stored = {key.split()[0] for key in results.load('methods')}
    return [name for name in FAMILIES if name in stored]


def table() -> str:
    """Return the stored results in Markdown, with a row for each family."""
    runs = collections.defaultdict(lambda: collections.defaultdict(list))
    for key, run in results.load('methods').items():
        name, method = key.partition(',')[0].split()
        runs[name][method].append(run)
    rows = [['Family', *METHODS.values(), 'Return, blind', 'Return, told']]
    rows += [['---'] * len(rows[0])]
    rows += [[f'`{FAMILIES[x].env}`', *_cells(runs[x])] for x in measured()]
    steps = ([x['env_steps'] / x['minutes'] for f in runs.values() for x in f[m]] for m in METHODS)
    rows += [
        ['Steps a minute, median', *(f'{round(np.median(x), -3):,.0f}' for x in steps), '', '']
    ]
    return '\n'.join(f'| {" | ".join(row)} |' for row in rows)


def _cells(runs: dict[str, list[dict]]) -> list[str]:
    """Return each method's score, or its return if there are no scores, and then the baselines'."""
    returns = {method: np.array([run['return'] for run in runs[method]]) for method in runs}
    estimates = {method: estimate(list(values)) for method, values in returns.items()}
    scale, _ = scale_of(estimates)
    ranked = {method: estimates[method] for method in METHODS if method in estimates}

    def cell(method: str) -> str:
        if method not in ranked:
            return ''
        values, form = returns[method], '.3g'
        if scale is not None:
            values, form = 100 * (values - scale[0]) / (scale[1] - scale[0]), 'z.0f'
        mark = '**' * (places_of(ranked[method], ranked.values())[0] == 1) + '_' * (scale is None)
        mean, low, high = (format(x, form) for x in (values.mean(), values.min(), values.max()))
        elsewhere = '†' * (runs[method][0]['machine'] != runs[BLIND][0]['machine'])
        return f'{mark}{mean}{mark[::-1]} ({low} to {high}){elsewhere}'

    return [*map(cell, METHODS), *(f'{estimates[method].mean:.3g}' for method in (BLIND, ORACLE))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('families', nargs='+', choices=FAMILIES)
    parser.add_argument('--methods', nargs='+', help='by default, all that fit')
    parser.add_argument('--runs', type=Path, default=Path('data/benchmarks'), help='run folders')
    args = parser.parse_args()
    for name in args.families:
        env, settings, minutes = FAMILIES[name]
        out = args.runs / f'methods_{name}'
        scores = metarl_tf.compare(
            env, settings=settings, methods=args.methods, minutes=minutes, out=out
        )
        for row in json.loads(scores.drop(columns='score').round(4).to_json(orient='records')):
            key = f'{name} {row.pop("method")}, seed {row.pop("seed")}'
            results.store('methods', key, row | {'minutes': minutes})


if __name__ == '__main__':
    main()

"""Run `compare` on many families, with each method's defaults, and keep its results.

    python -m benchmarks.methods point grid --seeds 11 12 13

Started again, it does what is left.
"""

import argparse
import collections
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import metarl_tf
from benchmarks import results
from metarl_tf.analysis.scores import BLIND, ORACLE
from metarl_tf.core.files import META_TEST

ON_POLICY_STEPS, OFF_POLICY_STEPS = 300_000, 30_000
ON_POLICY = {
    'rl2-ppo': 'RL2-PPO',
    'rl2-trpo': 'RL2-TRPO',
    'varibad': 'VariBAD',
    'maml-ppo': 'MAML-PPO',
    'maml-trpo': 'MAML-TRPO',
}
OFF_POLICY = {'rl2-sac': 'RL2-SAC', 'pearl': 'PEARL'}
METHODS = ON_POLICY | OFF_POLICY


class Family(NamedTuple):
    """The settings belong to the problem, and not to a method: the length of a trial, say."""

    env: str
    settings: tuple[str, ...] = ()
    vary: tuple[str, ...] = ()
    misfits: tuple[str, ...] = ()


TEN, FOUR = ('episodes_per_trial=10',), ('episodes_per_trial=4',)
NO_REWARD, REVERSED = ('observe_reward=False',), ('action_gain=-1,1',)
NEED_A_BOX, NEED_REWARDS = ('pearl',), ('maml-ppo', 'maml-trpo')
FAMILIES = {
    'bandit': Family('BanditEnv', TEN, misfits=NEED_A_BOX),
    'mdp': Family('TabularMDPEnv', TEN, misfits=NEED_A_BOX),
    'grid': Family('GridGoalEnv', FOUR, misfits=NEED_A_BOX),
    'key_door': Family('KeyDoorEnv', FOUR, misfits=NEED_A_BOX),
    'point': Family('PointEnv'),
    'navigation': Family('NavigationEnv'),
    'sparse_point': Family('SparsePointEnv', FOUR),
    'wind': Family('WindEnv'),
    'motors': Family('MotorsEnv'),
    'tank': Family('TankEnv', NO_REWARD, misfits=NEED_REWARDS),
    'reacher': Family('Reacher-v5', NO_REWARD, REVERSED, NEED_REWARDS),
    'hopper': Family('Hopper-v5', (*NO_REWARD, 'max_episode_length=300'), REVERSED, NEED_REWARDS),
    'cheetah': Family('HalfCheetahVelEnv', ('max_episode_length=200',)),
}

Runs = dict[str, list[dict[str, Any]]]


def stored() -> dict[str, Runs]:
    """Return the stored runs, by family and by method."""
    runs: dict[str, Runs] = collections.defaultdict(lambda: collections.defaultdict(list))
    for key, run in results.load('methods').items():
        name, method = key.partition(',')[0].split()
        runs[name][method].append(run)
    return {name: runs[name] for name in FAMILIES if name in runs}


def title(name: str) -> str:
    family = FAMILIES[name]
    return f'`{family.env}`' + '†' * (NO_REWARD[0] in family.settings)


def table() -> str:
    """Return the stored results in Markdown, with a row for each family."""
    rows = [['Family', *METHODS.values(), 'Blind', 'Told']]
    rows += [['---'] * len(rows[0])]
    rows += [[title(name), *_cells(runs)] for name, runs in stored().items()]
    return '\n'.join(f'| {" | ".join(row)} |' for row in rows)


def _cells(runs: Runs) -> list[str]:
    """Return each method's return and seconds. The best is bold, and any below blind in italics."""
    returns = {method: np.array([run['return'] for run in runs[method]]) for method in runs}
    blind = returns[BLIND].mean()
    best = max(returns.keys() & METHODS, key=lambda method: returns[method].mean())
    form = ',.0f' if abs(blind) > 99 else '.1f' if abs(blind) > 3 else '.2f'

    def cell(method: str) -> str:
        if method not in returns:
            return ''
        values = returns[method]
        mark = '_' if values.mean() < blind else '**' * (method == best)
        ends = f' ({values.min():{form}} to {values.max():{form}})' * (len(values) > 1)
        seconds = np.mean([run['seconds'] for run in runs[method]])
        return f'{mark}{values.mean():{form}}{mark}{ends}, {seconds:.0f} s'

    return [*map(cell, (*METHODS, BLIND, ORACLE))]


def falls() -> list[str]:
    """Describe the runs that ended over a tenth below their peak, and over two standard errors."""
    found = []
    for name, runs in stored().items():
        for method, label in METHODS.items():
            shares = [
                f'{run["fall"]:.0%}'
                for run in runs.get(method, ())
                if run['fall'] > max(0.1, 2 * run['fall_error'])
            ]
            if shares:
                found.append(f'{label} on {title(name)} ({", ".join(shares)})')
    return found


def _fall(folder: Path) -> dict[str, float]:
    """Return how far a run's last checkpoint is below its best, as a share of that.

    The checkpoints are tested on the same tasks, so the error is that of their differences.
    """
    paths = sorted((folder / META_TEST).glob('epoch_*[0-9].npz'))
    tests = [np.load(path)['test_returns'].ravel() for path in paths]
    best = max(tests, key=np.mean)
    falls = (best - tests[-1]) / (abs(best.mean()) or 1)
    return {'fall': falls.mean(), 'fall_error': falls.std(ddof=1) / len(falls) ** 0.5}


def run(name: str, methods: list[str], steps: int, args: argparse.Namespace) -> None:
    env, settings, vary, misfits = FAMILIES[name]
    methods = [x for x in methods if x not in misfits and x in (args.methods or methods)]
    if not methods:
        return
    out = args.runs / f'methods_{name}_{steps}'
    scores = metarl_tf.compare(
        env, vary=vary, settings=settings, methods=methods, seeds=args.seeds, steps=steps, out=out
    )
    for row in scores.drop(columns='score').to_dict('records'):
        method, seed = row.pop('method'), row.pop('seed')
        row |= _fall(out / f'method={method}/seed={seed}')
        figures = {key: round(x, 4) for key, x in row.items()}
        results.store('methods', f'{name} {method}, seed {seed}', figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('families', nargs='+', choices=FAMILIES)
    parser.add_argument('--methods', nargs='+', choices=[*METHODS, BLIND, ORACLE])
    parser.add_argument('--seeds', nargs='+', type=int, default=[11, 12, 13])
    parser.add_argument('--runs', type=Path, default=Path('data/benchmarks'), help='run folders')
    args = parser.parse_args()
    for name in args.families:
        run(name, [*ON_POLICY, BLIND, ORACLE], ON_POLICY_STEPS, args)
        run(name, [*OFF_POLICY], OFF_POLICY_STEPS, args)


if __name__ == '__main__':
    main()

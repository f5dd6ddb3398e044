"""Find several different solutions to a maze, and plot each policy's paths."""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from metarl_tf import set_seed, wrap_experiment
from metarl_tf.algos import NoveltyPPO, train_novel_policies
from metarl_tf.envs import DeceptiveMazeEnv, FourWayMazeEnv
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import GaussianMLPPolicy
from metarl_tf.sampler import LocalSampler

MAZES = {'four_way': FourWayMazeEnv, 'deceptive': DeceptiveMazeEnv}
# The last arms pay less than the first, and only a sum gives up reward for novelty.
SETTINGS: dict[str, dict[str, Any]] = {
    'four_way': {'combine': 'sum', 'novelty_weight': 2, 'novelty_scale': 10},
    'deceptive': {'combine': 'bisector'},
}


@wrap_experiment
def novel_policies(
    ctxt: SnapshotConfig, maze: str, seed: int, n_policies: int, n_epochs: int
) -> None:
    """Train the policies in turn, and save `paths.png` beside their run folders."""
    set_seed(seed)
    env = MAZES[maze]()
    found = train_novel_policies(
        ctxt,
        env,
        lambda autoencoders: NoveltyPPO(
            env, GaussianMLPPolicy(env), autoencoders=autoencoders, **SETTINGS[maze]
        ),
        n_policies=n_policies,
        n_epochs=n_epochs,
        batch_size=4000,
    )
    batches = [LocalSampler(each.policy, env, n_envs=20).obtain_samples() for each in found]
    for number, result in enumerate(map(outcomes, batches)):
        average, success = result.returns.mean(), result.successes.mean()
        print(f'Policy {number}: return {average:.0f}, success {success:.0%}')
    plot(env, batches, Path(ctxt.snapshot_dir, 'paths.png'))


def plot(env: Any, batches: list[Any], path: Path) -> None:
    """Draw the walls, and each policy's episodes in a colour of its own."""
    figure = Figure(figsize=(5.6, 4.4), dpi=150, layout='constrained')
    limits = (-env.size, env.size)
    axes = figure.subplots(subplot_kw={'aspect': 'equal', 'xlim': limits, 'ylim': limits})
    for left, bottom, right, top in env.walls:
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, color='0.8'))
    for number, batch in enumerate(batches):
        for episode in batch.split():
            (line,) = axes.plot(*episode.observations.T, color=f'C{number}', lw=0.8, alpha=0.6)
        line.set_label(f'Policy {number}')
    if hasattr(env, 'goal'):
        axes.plot(*env.goal, 'k*', markersize=14, label='Goal')
    figure.legend(loc='outside right upper')
    figure.savefig(path)
    print(f'The plot is {path}.')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--maze', choices=MAZES, default='four_way')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_policies', type=int, default=4)
    parser.add_argument('--n_epochs', type=int, default=40)
    novel_policies(**vars(parser.parse_args()))

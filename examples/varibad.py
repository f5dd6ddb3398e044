"""Train VariBAD on the grid, and draw what it believes of the rewards as it searches.

python examples/varibad.py
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import VariBAD
from metarl_tf.envs import GridGoalEnv
from metarl_tf.evaluation import MetaTestResult
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig

SIZE, STEPS = 5, 15


@wrap_experiment
def varibad(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train on trials of four episodes."""
    set_seed(seed)
    tasks = SetTaskSampler(GridGoalEnv)
    algo = VariBAD(
        task_sampler=tasks,
        episodes_per_trial=4,
        reward_inputs=['next_observations'],
        optimizer_args={'decay_epochs': n_epochs},
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    result = MetaEvaluator(test_task_sampler=tasks).evaluate(algo)
    print(result)
    draw_beliefs(algo, result, Path(ctxt.snapshot_dir, 'beliefs.png'))


def draw_beliefs(algo: VariBAD, result: MetaTestResult, path: Path) -> None:
    """Draw each cell's expected reward at each step of the first episode, on a few tasks."""
    cells, rng = np.argwhere(np.ones((SIZE, SIZE))), np.random.default_rng(0)
    figure = Figure(figsize=(STEPS, 4.4), layout='constrained')
    for task, row in enumerate(figure.subplots(4, STEPS)):
        for step, axes in enumerate(row):
            i = task * result.returns.shape[1] * STEPS + step
            mean, std = result.belief_means[i], result.belief_stds[i]
            latents = rng.normal(mean, std, (100, len(mean)))
            rewards = algo.decode_rewards(latents, cells, [0] * len(cells), cells).mean(axis=0)
            axes.imshow(
                rewards.reshape(SIZE, SIZE).T, 'Greens', vmin=-0.1, vmax=0.3, origin='lower'
            )
            # An observation starts with a one-hot code of each coordinate.
            axes.plot(
                *result.episodes.raw_observations[i, : 2 * SIZE].reshape(2, -1).argmax(1), 'o'
            )
            axes.plot(*result.tasks[task]['goal'], 'rx')
            axes.set(xticks=[], yticks=[], title=f'Step {step}' if task == 0 else '')
    figure.suptitle('Expected reward in green, the agent in blue, and its hidden goal in red')
    figure.savefig(path)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=250)
    varibad(**vars(parser.parse_args()))

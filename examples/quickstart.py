"""Meta-train an agent that finds out how its motors are wired, and watch it on new wirings.

Four motors move a plant along four axes, in a hidden order and sense. The agent must bring it
to the origin, and has two episodes on each wiring. This takes about a minute, and needs no MuJoCo.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import MotorsEnv
from metarl_tf.evaluation import MetaTestResult
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig


@wrap_experiment
def quickstart(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train, then print and plot the return by episode on unseen wirings."""
    set_seed(seed)
    train_tasks, test_tasks = SetTaskSampler(MotorsEnv).split(n_train=300, n_test=60)
    algo = RL2PPO(task_sampler=train_tasks)
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)

    result = MetaEvaluator(test_task_sampler=test_tasks).evaluate(algo)
    result.plot(Path(ctxt.snapshot_dir, 'adaptation.png'))
    plot_distances(result, Path(ctxt.snapshot_dir, 'motors.png'))
    print(f'\nOn unseen wirings. {result}\nThe plots are in {ctxt.snapshot_dir}')


def plot_distances(result: MetaTestResult, path: Path) -> None:
    """Draw the distance from the origin at each step, for each wiring and for their mean."""
    distances = -result.episodes.raw_rewards.reshape(*result.returns.shape, -1)
    steps = 1 + np.arange(distances.shape[2])
    figure = Figure(figsize=(8.4, 3.2), dpi=130, layout='constrained')
    panels = figure.subplots(1, 2, sharey=True, subplot_kw={'xlabel': 'Step'})
    titles = 'Episode 1: it tries its motors', 'Episode 2: it knows them'
    for panel, title, curves in zip(panels, titles, distances.swapaxes(0, 1), strict=True):
        panel.plot(steps, curves.T, color='C0', alpha=0.15)
        panel.plot(steps, curves.mean(axis=0), color='C0', linewidth=3)
        panel.set(title=title, ylim=(0, 1.8))
    panels[0].set_ylabel('Distance from the origin')
    figure.savefig(path)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=60)
    quickstart(**vars(parser.parse_args()))

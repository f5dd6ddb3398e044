"""Meta-train RL2 to find hidden goals, and watch it adapt to goals that it has never seen.

A point must reach a goal that it cannot observe. It has only its rewards to go by, and four
episodes on each task. This takes about a minute on two cores, and needs no MuJoCo.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import PointEnv, RL2Env, normalize
from metarl_tf.evaluation import MetaTestResult
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.policies import GaussianGRUPolicy


@wrap_experiment
def quickstart(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train, then print and plot the return by episode on unseen goals."""
    set_seed(seed)
    tasks = SetTaskSampler(
        lambda: normalize(
            RL2Env(PointEnv(goal_range=(-1, 1), max_episode_length=20)), normalize_obs=True
        )
    )
    train_tasks, test_tasks = tasks.split(n_train=2000, n_test=200)
    spec = tasks.sample(1)[0]().spec
    algo = RL2PPO(
        env_spec=spec,
        policy=GaussianGRUPolicy(env_spec=spec),
        task_sampler=train_tasks,
        normalize_args=False,  # The tasks are wrapped already.
        meta_batch_size=80,
        episodes_per_trial=4,
        discount=0.95,
        gae_lambda=0.7,
        optimizer_args={'learning_rate': 3e-3, 'n_minibatches': 4, 'decay_epochs': n_epochs},
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)

    result = MetaEvaluator(test_task_sampler=test_tasks).evaluate(algo)
    result.plot(Path(ctxt.snapshot_dir, 'adaptation.png'))
    plot_paths(result, Path(ctxt.snapshot_dir, 'paths.png'))
    print(f'\nOn unseen goals. {result}\nThe plots are in {ctxt.snapshot_dir}')


def plot_paths(result: MetaTestResult, path: Path) -> None:
    """Draw the first three episodes on each of the first eight goals."""
    figure = Figure(figsize=(8.4, 3.2), dpi=130, layout='constrained')
    panels = figure.subplots(1, 3, subplot_kw={'aspect': 'equal', 'xticks': [], 'yticks': []})
    for episode in result.episodes.split():
        task, number = (episode.episode_infos[key].item() for key in ('slot', 'episode'))
        if task < 8 and number < 3:
            positions = np.concatenate([episode.raw_observations, episode.raw_last_observations])
            panels[number].plot(*positions[:, :2].T, '.-', color=f'C{task}', markersize=4)
            panels[number].plot(*result.tasks[task]['goal'], '*', color=f'C{task}', markersize=13)
            panels[number].set(title=f'Episode {number + 1}', xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
    figure.savefig(path)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=120)
    quickstart(**vars(parser.parse_args()))

"""Meta-train PEARL on a task family, then show how it adapts to tasks that it has not seen."""

import argparse
from pathlib import Path
from typing import Any

import keras
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import PEARL
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, PointEnv, SparsePointEnv, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig

EPOCHS = 50
PAPERS_CONTEXT = {
    'normalize_args': False,
    'use_next_obs_in_context': False,
    'use_reward_change_in_context': False,
    'scale_context': False,
}
"""As in the paper, the encoder sees an observation, an action and a reward, all as they come."""


def falling_rates(updates: int) -> dict[str, Any]:
    """Return learning rates that fall to zero over so many updates an epoch."""
    rate = keras.optimizers.schedules.PolynomialDecay(2e-3, EPOCHS * updates, 0.0)
    rates = dict.fromkeys(('policy_lr', 'qf_lr', 'vf_lr', 'context_lr'), rate)
    return rates | {'num_steps_per_epoch': updates}


def point(tasks: Any) -> PEARL:
    """The defaults are enough."""
    return PEARL(task_sampler=tasks)


def sparse_point(tasks: Any) -> PEARL:
    """The critics learn from the distance to the goal, which the agent never sees."""
    return PEARL(
        tasks,
        critic_reward_key='dense_reward',
        use_zero_rewards_in_context=False,
        latent_dim=1,  # So that every latent from the prior stands for some goal.
        kl_lambda=0.06,
        encoder_hidden_sizes=(32, 32),
        num_tasks_sample=100,
        num_initial_steps=400,
        num_steps_prior=500,
        num_steps_posterior=100,
        num_extra_rl_steps_posterior=0,
        replay_buffer_size=2000,
        meta_batch_size=12,
        batch_size=24,
        embedding_batch_size=128,
        discount=0.8,
        reward_scale=7.0,  # Low enough that it wanders about where it arrives.
        soft_target_tau=0.03,
        **PAPERS_CONTEXT,
        **falling_rates(350),
    )


def half_cheetah_vel(tasks: Any) -> PEARL:
    """This one needs MuJoCo."""
    return PEARL(
        tasks,
        num_initial_steps=200,
        num_steps_prior=200,
        num_steps_posterior=0,
        num_extra_rl_steps_posterior=400,
        embedding_batch_size=32,
        kl_lambda=0.1,
        discount=0.95,
        reward_scale=20.0,
        soft_target_tau=0.01,
        **PAPERS_CONTEXT,
        **falling_rates(1000),
    )


ENVS = {
    'point': PointEnv,
    'sparse_point': SparsePointEnv,
    'half_cheetah_vel': lambda: normalize(
        GymEnv(HalfCheetahVelEnv(), max_episode_length=200), normalize_obs=True
    ),
}
ALGOS = {'point': point, 'sparse_point': sparse_point, 'half_cheetah_vel': half_cheetah_vel}


@wrap_experiment
def pearl(ctxt: SnapshotConfig, env: str, seed: int, n_epochs: int) -> None:
    """Train on 100 tasks, and test on 30 others."""
    set_seed(seed)
    train_tasks, test_tasks = SetTaskSampler(ENVS[env]).split(n_train=100, n_test=30)
    algo = ALGOS[env](train_tasks)
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    explored = 10 if env == 'sparse_point' else 2
    result = MetaEvaluator(test_task_sampler=test_tasks, n_exploration_eps=explored).evaluate(algo)
    print(result)
    if env == 'sparse_point':
        plot_paths(result, Path(ctxt.snapshot_dir, 'paths.png'))


def plot_paths(result: Any, path: Path) -> None:
    """Draw every episode on each of the first six tasks."""
    figure = Figure(figsize=(9, 4), dpi=110, layout='constrained')
    frame = {
        'aspect': 'equal',
        'xlim': (-1.4, 1.4),
        'ylim': (-0.3, 1.4),
        'xticks': [],
        'yticks': [],
    }
    panels, episodes = figure.subplots(2, 3, subplot_kw=frame).flat, result.episodes
    for slot, (axes, task) in enumerate(zip(panels, result.tasks, strict=False)):
        axes.add_patch(Arc((0, 0), 2, 2, theta2=180, color='0.7', linestyle=':'))
        axes.add_patch(Circle(task['goal'], 0.2, color='gold', alpha=0.6))
        *explored, last = episodes.select(episodes.episode_infos['slot'] == slot).split()
        for number, episode in enumerate(explored):
            color = colormaps['Blues'](0.3 + 0.7 * number / len(explored))
            axes.plot(*episode.observations.T, color=color, lw=1)
        axes.plot(*last.observations.T, color='crimson', lw=2)
    figure.suptitle('Exploration, from light to dark blue, and then the test in red', fontsize=11)
    figure.savefig(path)
    print(f'The plot is {path}.')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--env', choices=ENVS, default='point')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=EPOCHS)
    pearl(**vars(parser.parse_args()))

"""Meta-train PEARL on a task family, then show how it adapts to tasks that it has not seen."""

import argparse
import math
from typing import Any

import gymnasium
import keras

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import PEARL
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, PointEnv, SparsePointEnv, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig

EPOCHS = 50


class OutToTheCircle(gymnasium.Wrapper):
    """Pays for nearness to the circle that the goals lie on, which tells nothing of the goal.

    Random steps almost never get that far, and PEARL has no other way to explore at first.
    """

    def step(self, action: Any) -> Any:
        """Take a step."""
        position, reward, *rest = self.env.step(action)
        return position, float(reward) - 0.2 * abs(math.hypot(*position) - 1), *rest


ENVS = {
    'point': PointEnv,
    'sparse_point': lambda: OutToTheCircle(SparsePointEnv()),
    'half_cheetah_vel': lambda: normalize(  # This one needs MuJoCo.
        GymEnv(HalfCheetahVelEnv(), max_episode_length=200), normalize_obs=True
    ),
}
SETTINGS: dict[str, dict[str, Any]] = {
    'point': {
        'use_reward_change_in_context': True,
        'num_steps_prior': 1,  # Rounded up to one episode.
        'num_steps_posterior': 1,
        'num_extra_rl_steps_posterior': 1,
        'num_steps_per_epoch': 800,
        'embedding_batch_size': 128,
        'discount': 0.8,
        'reward_scale': 12.0,
        'kl_lambda': 0.005,
        'soft_target_tau': 0.02,
    },
    'sparse_point': {
        'latent_dim': 2,
        'num_tasks_sample': 20,
        'num_steps_prior': 100,
        'num_extra_rl_steps_posterior': 40,
        'kl_lambda': 1.0,
        'num_steps_per_epoch': 300,
        'embedding_batch_size': 128,
        'discount': 0.9,
        'reward_scale': 20.0,
        'soft_target_tau': 0.02,
    },
    'half_cheetah_vel': {
        'num_initial_steps': 200,
        'num_steps_prior': 200,
        'num_extra_rl_steps_posterior': 400,
        'num_steps_per_epoch': 1000,
        'reward_scale': 20.0,
    },
}


@wrap_experiment
def pearl(ctxt: SnapshotConfig, env: str, seed: int, n_epochs: int) -> None:
    """Train on 100 tasks, with learning rates that fall to zero, and test on 30 others."""
    set_seed(seed)
    train_tasks, test_tasks = SetTaskSampler(ENVS[env]).split(n_train=100, n_test=30)
    settings = SETTINGS[env]
    updates = EPOCHS * settings['num_steps_per_epoch']
    rate = keras.optimizers.schedules.PolynomialDecay(2e-3, updates, 0.0)
    algo = PEARL(train_tasks, policy_lr=rate, qf_lr=rate, vf_lr=rate, context_lr=rate, **settings)
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    explored = 10 if env == 'sparse_point' else 2
    print(MetaEvaluator(test_task_sampler=test_tasks, n_exploration_eps=explored).evaluate(algo))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--env', choices=ENVS, default='point')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=EPOCHS)
    pearl(**vars(parser.parse_args()))

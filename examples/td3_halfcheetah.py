"""Train TD3 with the settings of its paper, for a million steps. It needs MuJoCo."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import TD3
from metarl_tf.envs import GymEnv
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.exploration_policies import AddGaussianNoise
from metarl_tf.policies import ContinuousMLPPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer


@wrap_experiment
def td3_halfcheetah(ctxt: SnapshotConfig, env: str, seed: int, n_epochs: int) -> None:
    """Train on 1,000 env steps an epoch, with an update for each."""
    set_seed(seed)
    wrapped = GymEnv(env)
    spec = wrapped.spec
    policy = ContinuousMLPPolicy(spec, hidden_sizes=(400, 300))
    algo = TD3(
        env_spec=spec,
        policy=policy,
        qf=ContinuousMLPQFunction(spec, hidden_sizes=(400, 300)),
        qf2=ContinuousMLPQFunction(spec, hidden_sizes=(400, 300)),
        replay_buffer=PathBuffer(capacity_in_transitions=1_000_000),
        exploration_policy=AddGaussianNoise(spec, policy, max_sigma=0.1, min_sigma=0.1),
        start_steps=10_000,
        steps_per_epoch=4,
        num_evaluation_episodes=2,
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo, wrapped)
        print(f'Return with no noise: {trainer.train(n_epochs, batch_size=250):.0f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--env', default='HalfCheetah-v5', help='a Gymnasium id')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=1000)
    td3_halfcheetah(**vars(parser.parse_args()))

"""Balance a double pendulum with TD3, as its learning rates fall to zero. It needs MuJoCo."""

import argparse

import keras

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import TD3
from metarl_tf.envs import GymEnv
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.policies import ContinuousMLPPolicy

STEPS = 100_000


@wrap_experiment
def td3_double_pendulum(ctxt: SnapshotConfig, env: str, seed: int, n_epochs: int) -> None:
    """Train on 5,000 env steps an epoch, with an update for each."""
    set_seed(seed)
    wrapped = GymEnv(env)
    falling = keras.optimizers.schedules.PolynomialDecay
    algo = TD3(
        env_spec=wrapped.spec,
        policy=ContinuousMLPPolicy(wrapped.spec, hidden_sizes=(128, 128)),
        qf_lr=falling(1e-3, STEPS, 0.0),
        policy_lr=falling(1e-3, STEPS // 2, 0.0),  # The actor moves on every second update.
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo, wrapped)
        print(f'Return with no noise: {trainer.train(n_epochs, batch_size=250):.0f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--env', default='InvertedDoublePendulum-v5', help='a Gymnasium id')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=STEPS // 5000)
    td3_double_pendulum(**vars(parser.parse_args()))

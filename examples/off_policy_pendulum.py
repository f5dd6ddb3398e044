"""Train TD3 or SAC with its defaults, then run the saved agent on the bare env."""

import argparse

import gymnasium

from metarl_tf import TFTrainer, load_agent, set_seed, wrap_experiment
from metarl_tf.algos import SAC, TD3
from metarl_tf.envs import GymEnv
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.policies import ContinuousMLPPolicy, TanhGaussianMLPPolicy

ALGORITHMS = {'td3': (TD3, ContinuousMLPPolicy), 'sac': (SAC, TanhGaussianMLPPolicy)}


@wrap_experiment
def off_policy(ctxt: SnapshotConfig, algo: str, env: str, seed: int, n_epochs: int) -> None:
    """Train on 1,000 env steps an epoch, and print the return of one episode with no noise."""
    set_seed(seed)
    wrapped = GymEnv(env)
    algo_class, policy_class = ALGORITHMS[algo]
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo_class(wrapped.spec, policy_class(wrapped.spec)), wrapped)
        trainer.train(n_epochs)

    agent, bare = load_agent(ctxt.snapshot_dir), gymnasium.make(env)
    observation, _ = bare.reset(seed=seed)
    total, terminated, truncated = 0.0, False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = bare.step(agent.act(observation))
        total += float(reward)
    print(f'Return of the saved agent: {total:.1f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--algo', choices=ALGORITHMS, default='td3')
    parser.add_argument('--env', default='Pendulum-v1', help='a Gymnasium id')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=20)
    off_policy(**vars(parser.parse_args()))

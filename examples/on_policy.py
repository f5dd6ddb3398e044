"""Train PPO or TRPO on any Gymnasium env, then run the saved agent on the bare env."""

import argparse

import gymnasium

from metarl_tf import TFTrainer, load_agent, set_seed, wrap_experiment
from metarl_tf.algos import PPO, TRPO
from metarl_tf.envs import GymEnv, normalize
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.policies import CategoricalMLPPolicy, GaussianMLPPolicy

ALGORITHMS = {'ppo': PPO, 'trpo': TRPO}


@wrap_experiment
def on_policy(ctxt: SnapshotConfig, algo: str, env: str, seed: int, n_epochs: int) -> None:
    """Train on 4,000 env steps an epoch, and print the return of one episode with no noise."""
    set_seed(seed)
    wrapped = normalize(GymEnv(env), normalize_obs=True)
    discrete = isinstance(wrapped.action_space, gymnasium.spaces.Discrete)
    policy = (CategoricalMLPPolicy if discrete else GaussianMLPPolicy)(env_spec=wrapped.spec)
    with TFTrainer(ctxt) as trainer:
        trainer.setup(ALGORITHMS[algo](env_spec=wrapped.spec, policy=policy), wrapped)
        trainer.train(n_epochs, batch_size=4000)

    agent, bare = load_agent(ctxt.snapshot_dir), gymnasium.make(env)
    observation, _ = bare.reset(seed=seed)
    total, terminated, truncated = 0.0, False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = bare.step(agent.act(observation))
        agent.observe(observation, reward, terminated, truncated)
        total += float(reward)
    print(f'Return of the saved agent: {total:.1f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--algo', choices=ALGORITHMS, default='ppo')
    parser.add_argument('--env', default='CartPole-v1', help='a Gymnasium id')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=30)
    on_policy(**vars(parser.parse_args()))

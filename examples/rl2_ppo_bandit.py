"""Meta-train RL2-PPO to play ten pulls of a five-armed bandit. The optimum earns 6.66."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import BanditEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig


@wrap_experiment
def rl2_ppo_bandit(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train, and print the reward of each pull on new bandits."""
    set_seed(seed)
    tasks = SetTaskSampler(lambda: BanditEnv(n_arms=5))
    algo = RL2PPO(
        task_sampler=tasks, episodes_per_trial=10, optimizer_args={'decay_epochs': n_epochs}
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=5000).evaluate(algo)
    print(f'{result}\nTotal reward: {result.returns.sum(axis=1).mean():.2f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=150)
    rl2_ppo_bandit(**vars(parser.parse_args()))

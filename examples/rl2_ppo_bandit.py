"""Meta-train RL2-PPO to play ten pulls of a five-armed bandit. The optimum earns 6.66."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import BanditEnv, RL2Env
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.policies import CategoricalGRUPolicy


@wrap_experiment
def rl2_ppo_bandit(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train, and print the reward of each pull on new bandits."""
    set_seed(seed)
    tasks = SetTaskSampler(lambda: RL2Env(BanditEnv(n_arms=5)))
    spec = tasks.sample(1)[0]().spec
    algo = RL2PPO(
        env_spec=spec,
        policy=CategoricalGRUPolicy(env_spec=spec),
        task_sampler=tasks,
        meta_batch_size=1000,
        episodes_per_trial=10,
        discount=1.0,
        gae_lambda=0.3,
        entropy_method='regularized',
        policy_ent_coeff=0.01,
        optimizer_args={
            'learning_rate': 3e-3,
            'max_optimization_epochs': 3,
            'n_minibatches': 4,
            'decay_epochs': n_epochs,
        },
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

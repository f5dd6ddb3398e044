"""Meta-train RL2-PPO to run at a hidden speed, then test it on unseen speeds. Needs MuJoCo."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, RL2Env, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.policies import GaussianGRUPolicy


@wrap_experiment
def rl2_ppo_halfcheetah(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train on 8,000 env steps an epoch, and print the return by episode."""
    set_seed(seed)
    tasks = SetTaskSampler(
        lambda: normalize(
            RL2Env(GymEnv(HalfCheetahVelEnv(), max_episode_length=100)), normalize_obs=True
        )
    )
    train_tasks, test_tasks = tasks.split(n_train=500, n_test=50)
    spec = tasks.sample(1)[0]().spec
    evaluator = MetaEvaluator(test_task_sampler=test_tasks, n_exploration_eps=3)
    algo = RL2PPO(
        env_spec=spec,
        policy=GaussianGRUPolicy(env_spec=spec, hidden_dim=64),
        task_sampler=train_tasks,
        normalize_args=False,  # The tasks are wrapped already.
        meta_batch_size=20,
        episodes_per_trial=4,
        discount=0.95,
        gae_lambda=0.9,
        optimizer_args={'learning_rate': 1.5e-3, 'n_minibatches': 2, 'decay_epochs': n_epochs},
        meta_evaluator=evaluator,
        n_epochs_per_eval=50,
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    print(evaluator.evaluate(algo))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=500)
    rl2_ppo_halfcheetah(**vars(parser.parse_args()))

"""Meta-train RL2-PPO to run at a hidden speed, then test it on unseen speeds. Needs MuJoCo."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig


@wrap_experiment
def rl2_ppo_halfcheetah(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train on 12,800 env steps an epoch, and print the return by episode."""
    set_seed(seed)
    tasks = SetTaskSampler(lambda: GymEnv(HalfCheetahVelEnv(), max_episode_length=100))
    train_tasks, test_tasks = tasks.split(n_train=500, n_test=50)
    evaluator = MetaEvaluator(test_task_sampler=test_tasks)
    algo = RL2PPO(
        task_sampler=train_tasks,
        episodes_per_trial=4,
        optimizer_args={'decay_epochs': n_epochs},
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
    parser.add_argument('--n_epochs', type=int, default=160)
    rl2_ppo_halfcheetah(**vars(parser.parse_args()))

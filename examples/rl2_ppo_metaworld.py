"""Meta-train RL2-PPO on Meta-World, then test it on unseen tasks. Needs the metaworld extra."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.experiment import MetaEvaluator, MetaWorldTaskSampler, SnapshotConfig


@wrap_experiment
def rl2_ppo_metaworld(
    ctxt: SnapshotConfig, benchmark: str, task: str | None, seed: int, n_epochs: int, steps: int
) -> None:
    """Train on trials as long as the benchmark's test, and print the success by episode."""
    set_seed(seed)
    task = task or ('reach-v3' if benchmark == 'ML1' else None)
    train_tasks = MetaWorldTaskSampler(benchmark, 'train', task=task)
    test_tasks = MetaWorldTaskSampler(benchmark, 'test', task=task)
    algo = RL2PPO(
        task_sampler=train_tasks,
        meta_batch_size=max(32, len(train_tasks.env_names)),
        episodes_per_trial=11,
        max_episode_length=steps,
        optimizer_args={'decay_epochs': n_epochs},
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    print(MetaEvaluator(test_task_sampler=test_tasks).evaluate(algo))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        '--benchmark', choices=['ML1', 'ML10', 'ML25', 'ML45'], type=str.upper, default='ML1'
    )
    parser.add_argument('--task', help='for ML1; reach-v3 by default')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=30)
    parser.add_argument('--steps', type=int, default=500, help='of an episode')
    rl2_ppo_metaworld(**vars(parser.parse_args()))

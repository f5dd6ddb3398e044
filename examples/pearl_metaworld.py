"""Meta-train PEARL on Meta-World, then test it on unseen tasks. Needs the metaworld extra."""

import argparse
from typing import Any

import keras

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import PEARL
from metarl_tf.envs import normalize
from metarl_tf.experiment import MetaEvaluator, MetaWorldTaskSampler, SnapshotConfig


@wrap_experiment
def pearl_metaworld(
    ctxt: SnapshotConfig, benchmark: str, task: str | None, seed: int, n_epochs: int, steps: int
) -> None:
    """Collect ten episodes an epoch, and print the success by episode."""
    set_seed(seed)

    def wrapper(env: Any, _: Any) -> Any:
        return normalize(env, normalize_obs=True)

    task = task or ('reach-v3' if benchmark == 'ML1' else None)
    train_tasks = MetaWorldTaskSampler(benchmark, 'train', wrapper, task=task)
    test_tasks = MetaWorldTaskSampler(benchmark, 'test', wrapper, task=task)
    rate = keras.optimizers.schedules.PolynomialDecay(1e-3, n_epochs * 2 * steps, 0.0)
    algo = PEARL(
        train_tasks,
        num_initial_steps=steps,
        num_tasks_sample=5,
        num_steps_prior=steps,
        num_extra_rl_steps_posterior=steps,
        num_steps_per_epoch=2 * steps,
        max_episode_length=steps,
        embedding_batch_size=64,
        reward_scale=8.0,
        normalize_args=False,  # The tasks are wrapped already.
        # The rest is as in the paper.
        use_next_obs_in_context=False,
        use_reward_change_in_context=False,
        scale_context=False,
        num_steps_posterior=0,
        kl_lambda=0.1,
        discount=0.95,
        soft_target_tau=0.01,
        **dict.fromkeys(('policy_lr', 'qf_lr', 'vf_lr', 'context_lr'), rate),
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
    parser.add_argument('--n_epochs', type=int, default=55)
    parser.add_argument('--steps', type=int, default=500, help='of an episode')
    pearl_metaworld(**vars(parser.parse_args()))

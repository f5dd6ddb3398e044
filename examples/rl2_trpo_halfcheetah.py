"""Meta-train RL2-TRPO to run in a hidden direction, then test it both ways. Needs MuJoCo."""

import argparse

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2TRPO
from metarl_tf.envs import GymEnv, HalfCheetahDirEnv, RL2Env, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.policies import GaussianGRUPolicy


@wrap_experiment
def rl2_trpo_halfcheetah(ctxt: SnapshotConfig, seed: int, n_epochs: int) -> None:
    """Train on 8,000 env steps an epoch, and print the return by episode in each direction."""
    set_seed(seed)
    tasks = SetTaskSampler(
        lambda: normalize(
            RL2Env(GymEnv(HalfCheetahDirEnv(), max_episode_length=100)), normalize_obs=True
        )
    )
    spec = tasks.sample(1)[0]().spec
    algo = RL2TRPO(
        env_spec=spec,
        policy=GaussianGRUPolicy(env_spec=spec),
        task_sampler=tasks,
        normalize_args=False,  # The tasks are wrapped already.
        meta_batch_size=40,
        episodes_per_trial=2,
        discount=0.97,
        gae_lambda=0.9,
        max_kl_step=0.02,
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo)
        trainer.train(n_epochs)
    for direction in (-1.0, 1.0):
        one_way = tasks.fixed([{'direction': direction}])
        result = MetaEvaluator(test_task_sampler=one_way, n_test_tasks=20).evaluate(algo)
        print(f'Direction {direction:+}. {result}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=150)
    rl2_trpo_halfcheetah(**vars(parser.parse_args()))

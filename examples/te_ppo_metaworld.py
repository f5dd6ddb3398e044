"""Train TE-PPO on a multi-task benchmark of Meta-World. Needs the metaworld extra."""

import argparse
from typing import Any

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import TEPPO
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs import MultiEnvWrapper, normalize, round_robin_strategy
from metarl_tf.experiment import MetaWorldTaskSampler, SnapshotConfig
from metarl_tf.policies import GaussianMLPTaskEmbeddingPolicy


@wrap_experiment
def te_ppo_metaworld(
    ctxt: SnapshotConfig, benchmark: str, task: str | None, seed: int, n_epochs: int, steps: int
) -> None:
    """Embed each kind of env, and print how the last epoch went on each."""
    set_seed(seed)
    task = task or ('reach-v3' if benchmark == 'MT1' else None)
    tasks = MetaWorldTaskSampler(benchmark, 'train', task=task)
    env = MultiEnvWrapper(tasks.envs(), round_robin_strategy, 'vanilla', tasks.env_names)
    env = normalize(env, normalize_obs=True)
    encoder = GaussianMLPEmbedding(TEPPO.get_encoder_spec(env.task_space, latent_dim=8))
    algo = TEPPO(
        env.spec,
        GaussianMLPTaskEmbeddingPolicy(env.spec, encoder, hidden_sizes=(128, 128)),
        max_episode_length=steps,
        discount=0.98,
        optimizer_args={'decay_epochs': n_epochs},
    )
    last: dict[str, Any] = {}
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo, env)
        batch_size = max(20, env.num_tasks) * steps
        trainer.train(n_epochs, batch_size, callbacks=[lambda _, metrics: last.update(metrics)])
    for name in (*tasks.env_names, 'Average'):
        average, success = last[f'{name}/AverageReturn'], last[f'{name}/SuccessRate']
        print(f'{name:<30} return {average:6.0f}  success {success:4.0%}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        '--benchmark', choices=['MT1', 'MT10', 'MT50'], type=str.upper, default='MT10'
    )
    parser.add_argument('--task', help='for MT1; reach-v3 by default')
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=100)
    parser.add_argument('--steps', type=int, default=500, help='of an episode')
    te_ppo_metaworld(**vars(parser.parse_args()))

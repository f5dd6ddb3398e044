"""Learn skills for four goals, then find a latent for a new goal by search, and plot them all."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from metarl_tf import TFTrainer, load_agent, set_seed, wrap_experiment
from metarl_tf.algos import TEPPO
from metarl_tf.baselines import LinearMultiFeatureBaseline
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs import MultiEnvWrapper, PointEnv, round_robin_strategy
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.policies import GaussianMLPTaskEmbeddingPolicy

GOALS = {'north': (0, 3), 'east': (3, 0), 'south': (0, -3), 'west': (-3, 0)}


@wrap_experiment
def te_ppo_point(ctxt: SnapshotConfig, seed: int, n_epochs: int, new_goal: list[float]) -> None:
    """Train, search, and save `skills.png` in the run folder."""
    set_seed(seed)
    envs = [PointEnv(goal, done_bonus=10) for goal in GOALS.values()]
    env = MultiEnvWrapper(envs, round_robin_strategy, mode='vanilla', env_names=list(GOALS))
    shape: dict[str, Any] = {'hidden_sizes': (20, 20), 'output_nonlinearity': 'tanh'}
    shape |= {'std_share_network': True, 'init_std': 0.1}
    encoder = GaussianMLPEmbedding(TEPPO.get_encoder_spec(env.task_space, 2), max_std=0.2, **shape)
    passes = {'batch_size': 32, 'max_optimization_epochs': 10, 'learning_rate': 1e-3}
    algo = TEPPO(
        env.spec,
        GaussianMLPTaskEmbeddingPolicy(
            env.spec, encoder, hidden_sizes=(32, 16), std_share_network=True, init_std=1.0
        ),
        LinearMultiFeatureBaseline(env.spec, features=['observations', 'tasks', 'latents']),
        inference=GaussianMLPEmbedding(TEPPO.get_infer_spec(env.spec, 2, 6), **shape),
        inference_ce_coeff=0.05,
        use_softplus_entropy=True,
        stop_ce_gradient=True,
        optimizer_args=passes,
        inference_optimizer_args=passes,
    )
    with TFTrainer(ctxt) as trainer:
        trainer.setup(algo, env)
        trainer.train(n_epochs, batch_size=4096)

    agent = load_agent(trainer.run_dir)
    found = scipy.optimize.direct(lambda z: -play(agent, z, new_goal)[0], [(-2, 2)] * 2, maxfun=200)
    trained = max(play(agent, z, new_goal)[0] for z in agent.policy.embeddings()[0])
    print(f"On the goal {new_goal}, the best trained task's latent has a return of {trained:.0f}.")
    print(f'After {found.nfev} episodes of search, the latent {found.x} has {-found.fun:.0f}.')
    plot(agent, found.x, new_goal, Path(trainer.run_dir, 'skills.png'))


def play(agent: Any, latent: np.ndarray, goal: Any) -> tuple[float, np.ndarray]:
    """Return the return and the path of one episode on a latent."""
    env = PointEnv(goal, done_bonus=10)
    agent.new_task(latent=latent)
    total, path, done = 0.0, [env.reset()[0]], False
    while not done:
        position, reward, terminated, truncated, _ = env.step(agent.act(path[-1]))
        agent.observe(position, reward, terminated, truncated)
        total, path, done = total + reward, [*path, position], terminated or truncated
    return total, np.array(path)


def plot(agent: Any, found: np.ndarray, new_goal: Any, path: Path) -> None:
    """Draw each task's embedding, to two deviations, beside the path that it takes."""
    figure = Figure(figsize=(9, 4.2), dpi=150, layout='constrained')
    latents, paths = figure.subplots(1, 2, subplot_kw={'aspect': 'equal'})
    skills = zip(GOALS.items(), *agent.policy.embeddings(), strict=True)
    for i, ((name, goal), mean, std) in enumerate([*skills, (('new', new_goal), found, (0, 0))]):
        latents.add_patch(Ellipse(mean, 4 * std[0], 4 * std[1], color=f'C{i}', alpha=0.25))
        latents.plot(*mean, 'o', color=f'C{i}', label=name)
        paths.plot(*play(agent, mean, goal)[1].T, color=f'C{i}')
        paths.plot(*goal, '*', color=f'C{i}', markersize=12)
    latents.set(title='Embeddings', xlabel='Latent 0', ylabel='Latent 1')
    paths.set(title='Paths and goals', xlabel='x', ylabel='y')
    figure.legend(loc='outside right upper')
    figure.savefig(path)
    print(f'The plot is {path}.')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=100)
    parser.add_argument('--new_goal', type=float, nargs=2, default=[2.1, 2.1])
    te_ppo_point(**vars(parser.parse_args()))

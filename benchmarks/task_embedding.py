"""Train TE-PPO on four point goals, then use its skills.

    python -m benchmarks.task_embedding in_turn uniform

Each run uses one thread, and carries on from its folder if it was stopped.
"""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize

from benchmarks import runs
from metarl_tf import load_agent
from metarl_tf.algos import TEPPO
from metarl_tf.baselines import LinearMultiFeatureBaseline
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs import MultiEnvWrapper, PointEnv, round_robin_strategy, uniform_random_strategy
from metarl_tf.policies import GaussianMLPTaskEmbeddingPolicy

GOALS = 3 * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
BETWEEN = (GOALS + np.roll(GOALS, 1, axis=0)) / np.sqrt(2)
"""On the same circle, half way between two trained goals."""

EPOCHS, BATCH = 100, 4096


def four_goals(strategy: Any) -> MultiEnvWrapper:
    return MultiEnvWrapper([PointEnv(goal, done_bonus=10) for goal in GOALS], strategy, 'vanilla')


def garages_settings(strategy: Any) -> tuple[Any, ...]:
    """Use the sizes and coefficients of garage's `te_ppo_point` example."""
    env = four_goals(strategy)
    shape: dict[str, Any] = {'hidden_sizes': (20, 20), 'output_nonlinearity': 'tanh'}
    shape |= {'std_share_network': True, 'init_std': 0.1}
    encoder = GaussianMLPEmbedding(TEPPO.get_encoder_spec(env.task_space, 2), max_std=0.2, **shape)
    policy = GaussianMLPTaskEmbeddingPolicy(
        env, encoder, hidden_sizes=(32, 16), std_share_network=True, init_std=1.0, max_std=2.0
    )
    passes = {'batch_size': 32, 'max_optimization_epochs': 10, 'learning_rate': 1e-3}
    algo = TEPPO(
        env,
        policy,
        LinearMultiFeatureBaseline(env, ['observations', 'tasks', 'latents']),
        inference=GaussianMLPEmbedding(TEPPO.get_infer_spec(env, 2, 6), **shape),
        gae_lambda=0.98,
        inference_ce_coeff=0.05,
        use_softplus_entropy=True,
        stop_ce_gradient=True,
        stop_entropy_gradient=True,
        optimizer_args=passes,
        inference_optimizer_args=passes,
    )
    return algo, env


def play(agent: Any, goal: np.ndarray) -> tuple[float, np.ndarray]:
    """Return an episode's return, and its distance from the goal after each step."""
    env, done, total, distances = PointEnv(goal, done_bonus=10), False, 0.0, []
    position, _ = env.reset()
    while not done:
        position, reward, terminated, truncated, _ = env.step(agent.act(position))
        agent.observe(position, reward, terminated, truncated)
        done, total = terminated or truncated, total + reward
        distances.append(np.linalg.norm(position - goal))
    return total, np.array(distances)


def successes(agent: Any, task: int, goal: np.ndarray, n_episodes: int) -> float:
    agent.new_task(task)
    return float(np.mean([play(agent, goal)[1][-1] < 0.1 * 2**0.5 for _ in range(n_episodes)]))


def search(agent: Any, goal: np.ndarray) -> list[float]:
    """Return how near the trained latents end and ever come, and how near a searched one ends."""

    def episode(latent: np.ndarray) -> tuple[float, np.ndarray]:
        agent.new_task(latent=latent)
        return play(agent, goal)

    means, _ = agent.policy.embeddings()
    bounds = [(-reach, reach) for reach in 2 * np.abs(means).max(axis=0)]
    found = scipy.optimize.direct(lambda latent: -episode(latent)[0], bounds, maxfun=200)
    trained = [episode(latent)[1] for latent in means]
    distances = min(d[-1] for d in trained), min(map(min, trained)), episode(found.x)[1][-1]
    return np.round(distances, 2).tolist()


def run(strategy: Any, seed: int, folder: Path) -> dict[str, Any]:
    _, rows = runs.train(lambda: garages_settings(strategy), seed, folder, EPOCHS, BATCH)
    noisy, agent = load_agent(folder, deterministic=False), load_agent(folder)
    trained, nearest, searched = zip(*(search(agent, goal) for goal in BETWEEN), strict=True)
    return runs.cost(rows) | {
        'last_epoch_success': round(float(rows[-1]['Evaluation/SuccessRate']), 3),
        'success_with_noise': [successes(noisy, i, goal, 100) for i, goal in enumerate(GOALS)],
        'success_by_latent_and_goal': [
            [successes(agent, i, g, 1) for g in GOALS] for i in range(4)
        ],
        'best_trained_distance': trained,
        'best_trained_nearest': nearest,
        'searched_distance': searched,
    }


WORKLOADS = {'in_turn': round_robin_strategy, 'uniform': uniform_random_strategy}

if __name__ == '__main__':
    runs.main(__doc__, 'task_embedding', WORKLOADS, run)

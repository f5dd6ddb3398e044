"""Find several solutions to each maze, and teach Walker2d to be symmetric.

    python -m benchmarks.novelty four_way four_way_plain deceptive deceptive_plain --seeds 13 14 15
    python -m benchmarks.novelty sparse sparse_plain --seeds 13 14 15
    python -m benchmarks.novelty four_way_sum --seeds 13 14 15
    python -m benchmarks.novelty walker_mirror walker_plain

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import functools
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runs
from metarl_tf import load_agent, set_seed
from metarl_tf.algos import PPO, MirrorSymmetry, NoveltyPPO, train_novel_policies
from metarl_tf.envs import DeceptiveMazeEnv, FourWayMazeEnv, GymEnv, normalize
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import GaussianMLPPolicy
from metarl_tf.sampler import FragmentWorker, LocalSampler

BATCH = 4000
LEGS = ([0, 1, 5, 6, 7, 2, 3, 4, 8, 9, 10, 14, 15, 16, 11, 12, 13], [3, 4, 5, 0, 1, 2])


def maze_algo(env: Any, autoencoders: list[Any], **settings: Any) -> NoveltyPPO:
    return NoveltyPPO(env, GaussianMLPPolicy(env), autoencoders=autoencoders, **settings)


def maze(
    make: Any, novel: bool, seed: int, folder: Path, n_epochs: int = 40, **settings: Any
) -> dict[str, Any]:
    """Train four policies. Each gets 100 episodes with its noise. The control has no novelty."""
    env, start = make(), time.perf_counter()
    if novel:
        set_seed(seed)
        sizes = {'n_policies': 4, 'n_epochs': n_epochs, 'batch_size': BATCH, 'show_progress': False}
        found = train_novel_policies(
            folder, env, functools.partial(maze_algo, env, **settings), **sizes
        )
        policies = [each.policy for each in found]
    else:
        policies = [
            runs.train(
                lambda: (maze_algo(env, []), env), 4 * seed + i, folder / str(i), n_epochs, BATCH
            )[0].policy
            for i in range(4)
        ]
    figures: dict[str, Any] = {'seconds': round(time.perf_counter() - start)}
    batches = [
        LocalSampler(policy, env, n_envs=100, seed=0).obtain_samples() for policy in policies
    ]
    figures['success'] = [float(outcomes(batch).successes.mean()) for batch in batches]
    if isinstance(env, FourWayMazeEnv):
        ends = [batch.env_infos['arm'][batch.ends] for batch in batches]
        figures['episodes_by_arm'] = [np.bincount(e + 1, minlength=5)[1:].tolist() for e in ends]
    return figures


def walker(weight: float, seed: int, folder: Path) -> dict[str, Any]:
    """Measure the deployed agent, with no noise, on 20 episodes of its own."""

    def build() -> tuple[Any, ...]:
        env = normalize(GymEnv('Walker2d-v5'), normalize_obs=True)
        mirror = MirrorSymmetry(*LEGS, weight) if weight else None
        settings = {'n_envs': 8, 'optimizer_args': {'decay_epochs': 200}, 'mirror': mirror}
        algo = PPO(env, GaussianMLPPolicy(env), **settings)
        algo.sampler = LocalSampler(algo.policy, env, worker_class=FragmentWorker)
        return (algo,)

    _, rows = runs.train(build, seed, folder, 200, 5000)
    agent, env, returns, errors = load_agent(folder), GymEnv('Walker2d-v5'), np.zeros(20), []
    for episode in range(len(returns)):
        (observation, _), done = env.reset(seed=1000 + episode), False
        while not done:
            action = agent.act(observation)
            errors.append(((action - agent.act(observation[LEGS[0]])[LEGS[1]]) ** 2).sum())
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[episode], done = returns[episode] + reward, terminated or truncated
    figures = {'return': round(returns.mean()), 'mirror_error': round(float(np.mean(errors)), 4)}
    return runs.cost(rows) | figures


SPARSE = functools.partial(FourWayMazeEnv, sparse=True)
WORKLOADS = {
    'sparse': functools.partial(maze, SPARSE, True, n_epochs=25, novelty_scale=10),
    'sparse_plain': functools.partial(maze, SPARSE, False, n_epochs=25),
    'four_way': functools.partial(maze, FourWayMazeEnv, True),
    'four_way_sum': functools.partial(
        maze, FourWayMazeEnv, True, combine='sum', novelty_weight=2, novelty_scale=10
    ),
    'four_way_plain': functools.partial(maze, FourWayMazeEnv, False),
    'deceptive': functools.partial(maze, DeceptiveMazeEnv, True),
    'deceptive_plain': functools.partial(maze, DeceptiveMazeEnv, False),
    'walker_mirror': functools.partial(walker, 1.0),
    'walker_plain': functools.partial(walker, 0.0),
}

if __name__ == '__main__':
    runs.main(__doc__, 'novelty', WORKLOADS, lambda run, seed, folder: run(seed, folder))

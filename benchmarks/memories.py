"""Train each kind of memory, then measure the final policy on episodes that are new.

    python -m benchmarks.memories cue_gru cue_transformer

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks import runs
from benchmarks.cue import CueEnv
from metarl_tf.algos import PPO
from metarl_tf.envs import GymEnv
from metarl_tf.memories.choosing import BUILT_IN, read_memory
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.sampler import LocalSampler

EPISODES: dict[str, tuple[Callable[[], Any], int, int, dict[str, Any]]] = {
    'cue': (CueEnv, 64, 40, {'discount': 0.5}),
    'repeat_previous': (
        lambda: GymEnv(
            gymnasium.make('popgym:popgym-RepeatPreviousEasy-v0'), max_episode_length=52
        ),
        64,
        150,
        {'discount': 0.5},
    ),
}
"""What builds each env, the episodes of an epoch, the epochs, and PPO's own."""


def run(name: str, memory: str, seed: int, folder: Path) -> dict[str, Any]:
    """Train PPO, and test on 1,000 episodes with no noise. A transformer's window is an episode."""
    make, episodes, n_epochs, settings = EPISODES[name]
    steps = GymEnv(make()).spec.max_episode_length

    def build() -> tuple[Any, ...]:
        policy = RecurrentPolicy(make(), memory=read_memory(memory, steps))
        rate = {'learning_rate': 3e-3, 'n_minibatches': 4, 'decay_epochs': n_epochs}
        return PPO(make(), policy, n_envs=episodes, optimizer_args=rate, **settings), make

    algo, rows = runs.train(build, seed, folder, n_epochs, episodes * (steps - 1))
    tester = LocalSampler(algo.policy, make, n_envs=1000, worker_args={'deterministic': True})
    returns = outcomes(tester.obtain_samples()).returns
    return runs.cost(rows) | {'return': round(float(returns.mean()), 3)}


WORKLOADS = {
    f'{name}_{memory}': functools.partial(run, name, memory)
    for name in EPISODES
    for memory in BUILT_IN
}

if __name__ == '__main__':
    runs.main(__doc__, 'memories', WORKLOADS, lambda each, seed, folder: each(seed, folder))

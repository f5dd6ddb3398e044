"""Train each kind of memory, then measure the final policy on tasks and episodes that are new.

    python -m benchmarks.memories bandit_gru cue_transformer --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks import learning, runs
from benchmarks.cue import CueEnv
from metarl_tf.algos import PPO
from metarl_tf.envs import BanditEnv, GymEnv, RL2Env, TabularMDPEnv, normalize
from metarl_tf.memories.choosing import BUILT_IN, read_memory
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.sampler import LocalSampler

BANDIT = dataclasses.replace(learning.WORKLOADS['bandit'], policy=RecurrentPolicy, n_epochs=100)
SMALL_TRANSFORMER = 'Transformer(width=48, n_layers=1, n_heads=2)'
"""What stands for the transformer on long trials, for speed."""


def long_trials(
    family: Callable[[], Any], sizes: tuple[int, ...], rate: float, steps: int, **settings: Any
) -> learning.Workload:
    """Return RL2-PPO that makes one pass of so many gradient steps over each batch."""
    passes = {'learning_rate': rate, 'max_optimization_epochs': 1, 'n_minibatches': steps}
    return learning.Workload(
        lambda: normalize(RL2Env(family()), normalize_obs=True),
        *sizes,
        policy=RecurrentPolicy,
        algo_args=learning.entropy_bonus(settings.pop('entropy')) | settings,
        optimizer_args=passes,
    )


FAMILIES = {
    'bandit': BANDIT,
    'long_bandit': long_trials(
        BanditEnv, (100, 128, 450, 20_000), 3e-3, 8, discount=0.9, gae_lambda=0.5, entropy=0.08
    ),
    'mdp': long_trials(TabularMDPEnv, (10, 128, 1500, 5000), 1e-3, 4, discount=0, entropy=0.05),
}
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
"""For an env with no tasks: what builds it, the episodes of an epoch, the epochs, and PPO's own."""


def meta(family: str, memory: str, seed: int, folder: Path) -> dict[str, Any]:
    """Train RL2-PPO. A transformer's window is a whole trial."""
    workload = FAMILIES[family]
    steps = workload.episodes * workload.env().spec.max_episode_length
    memory = SMALL_TRANSFORMER if memory == 'transformer' and family != 'bandit' else memory
    policy_args = {'memory': read_memory(memory, steps)}
    return learning.run(dataclasses.replace(workload, policy_args=policy_args), seed, folder)


def plain(name: str, memory: str, seed: int, folder: Path) -> dict[str, Any]:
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
    for run, names in ((meta, FAMILIES), (plain, EPISODES))
    for name in names
    for memory in BUILT_IN
}

if __name__ == '__main__':
    runs.main(__doc__, 'memories', WORKLOADS, lambda run, seed, folder: run(seed, folder))

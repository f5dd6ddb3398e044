"""Train RL2-SAC and its controls, then measure the final policy on tasks that are new.

    python -m benchmarks.rl2_sac point pendulum pendulum_sac --seeds 1 2 3

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import keras

from benchmarks import runs
from metarl_tf import envs
from metarl_tf.algos import SAC
from metarl_tf.envs.wrapper import has_tasks
from metarl_tf.experiment import ConstructEnvsSampler, SetTaskSampler
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import TanhGaussianMLPPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import LocalSampler


@dataclasses.dataclass(frozen=True)
class Workload:
    """`rates` are those of the policy, the critics and the memories.

    They fall linearly, and would reach zero if every cycle made its updates.
    """

    env: Callable[[], Any]
    n_epochs: int
    settings: dict[str, Any]
    n_tests: int = 1000
    rates: tuple[float, float, float] = (2e-3, 3e-3, 1e-3)


def cheetah() -> gymnasium.Env:
    return envs.GymEnv(envs.HalfCheetahVelEnv(), max_episode_length=200)


def pendulum() -> gymnasium.Env:
    """Return a pendulum that shows its angle, and not its velocity."""
    space = gymnasium.spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make('Pendulum-v1'), lambda observation: observation[:2], space
    )


DEFAULTS = {'steps_per_epoch': 5, 'n_train_steps': 100, 'discount': 0.95, 'reward_scale': 1.0}
DEFAULTS |= {'target_update_tau': 0.02}
WINDOWS = {'window': 12, 'burn_in': 4, 'buffer_batch_size': 32}
WIDE = {
    'encoder_sizes': (128,),
    'head_sizes': (128, 128),
    'memory': 'GRU(32)',
    'use_changes': False,
}
ONE = {'episodes_per_trial': 1}
FAMILIES = {
    'point': Workload(
        envs.PointEnv,
        30,
        WINDOWS | {'meta_batch_size': 5, 'discount': 0.8},
        rates=(3e-3, 3e-3, 2e-3),
    ),
    'cheetah': Workload(
        cheetah,
        40,
        {'window': 12, 'burn_in': 2, 'buffer_batch_size': 24, 'policy_args': WIDE}
        | {'meta_batch_size': 4, 'n_train_steps': 250, 'min_buffer_size': 24_000},
        n_tests=100,
        rates=(1e-3, 1.5e-3, 7e-4),
    ),
    'wind': Workload(
        envs.WindEnv,
        33,
        WINDOWS
        | ONE
        | {'meta_batch_size': 50, 'n_train_steps': 150, 'min_buffer_size': 225_000}
        | {'target_update_tau': 0.05}
        | {'reward_focus': 0.25, 'reward_scale': 10, 'normalize_args': {'normalize_reward': False}},
        rates=(2e-3, 3e-3, 2e-3),
    ),
    'grid': Workload(
        envs.GridGoalEnv,
        33,
        {'episodes_per_trial': 4, 'meta_batch_size': 50, 'buffer_batch_size': 12}
        | {'n_train_steps': 125, 'target_entropy': 0.3, 'policy_args': {'use_changes': False}},
    ),
    'pendulum': Workload(pendulum, 16, WINDOWS | ONE | {'meta_batch_size': 3, 'discount': 0.97}),
}
FAMILIES['point_no_changes'] = dataclasses.replace(
    FAMILIES['point'], settings=FAMILIES['point'].settings | {'policy_args': {'use_changes': False}}
)


def settings_of(workload: Workload) -> dict[str, Any]:
    settings = DEFAULTS | workload.settings
    updates = workload.n_epochs * settings['steps_per_epoch'] * settings['n_train_steps']
    for name, rate in zip(('policy_lr', 'qf_lr', 'memory_lr'), workload.rates, strict=True):
        settings[name] = keras.optimizers.schedules.PolynomialDecay(rate, updates, 0.0)
    return settings


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    is_family = has_tasks(workload.env())
    tasks = SetTaskSampler(workload.env) if is_family else ConstructEnvsSampler([workload.env])

    def build() -> tuple[Any, ...]:
        return (runs.plain_rl2_sac(task_sampler=tasks, **settings_of(workload)),)

    algo, rows = runs.train(build, seed, folder, workload.n_epochs)
    return runs.cost(rows) | runs.by_episode(algo, tasks, workload.n_tests)


class FocusedBuffer(PathBuffer):
    """Gives SAC the share of rewarded steps that RL2-SAC gets of rewarded windows."""

    def __init__(self, reward_focus: float) -> None:
        super().__init__(1_000_000)
        self.reward_focus = reward_focus

    def sample_transitions(self, batch_size: int, rng: Any = None, **_: Any) -> dict[str, Any]:
        rows = self.sample_windows(batch_size, 1, rng, self.reward_focus)[0]
        return {name: column[:, 0] for name, column in rows.items()}


def control(make: Callable[[], Any], like: Workload, seed: int, folder: Path) -> dict[str, Any]:
    """Train SAC with no memory, on as many tasks and updates, and with the same settings."""
    given = {'reward_focus': 0, 'normalize_args': {}, 'policy_args': {}} | settings_of(like)
    scaling = {'normalize_obs': True, 'normalize_reward': True} | given['normalize_args']
    env = envs.normalize(make(), **scaling)
    cycle = given['meta_batch_size'] * env.spec.max_episode_length

    def build() -> tuple[Any, ...]:
        shared = {name: given[name] for name in (*DEFAULTS, 'policy_lr', 'qf_lr')}
        sizes = {
            'min_buffer_size': given.get('min_buffer_size'),
            'buffer_batch_size': 256,
            'initial_log_entropy': -2,
        }
        policy = TanhGaussianMLPPolicy(
            env, hidden_sizes=given['policy_args'].get('head_sizes', (64, 64))
        )
        buffer = FocusedBuffer(given['reward_focus'])
        return SAC(env, policy, replay_buffer=buffer, **shared, **sizes), env

    algo, rows = runs.train(build, seed, folder, like.n_epochs, cycle)
    quiet = {'n_envs': like.n_tests, 'worker_args': {'deterministic': True}, 'seed': 0}
    returns = outcomes(LocalSampler(algo.policy, env, **quiet).obtain_samples()).returns
    return runs.cost(rows) | {'return_by_episode': [round(float(returns.mean()), 2)]}


CONTROLS = {
    'wind_blind': (lambda: envs.RandomTasks(envs.WindEnv()), FAMILIES['wind']),
    'wind_told': (lambda: envs.RandomTasks(envs.RevealTask(envs.WindEnv())), FAMILIES['wind']),
    'cheetah_told': (lambda: envs.RandomTasks(envs.RevealTask(cheetah())), FAMILIES['cheetah']),
    'pendulum_sac': (pendulum, FAMILIES['pendulum']),
}
WORKLOADS = {name: functools.partial(run, workload) for name, workload in FAMILIES.items()}
WORKLOADS |= {name: functools.partial(control, *given) for name, given in CONTROLS.items()}

if __name__ == '__main__':
    runs.main(__doc__, 'rl2_sac', WORKLOADS, lambda run, seed, folder: run(seed, folder))

"""RL2-PPO and RL2-SAC with their defaults, and then with one part of them left out at a time.

    python -m benchmarks.defaults motors tank tank_blind motors_short_no_readout --seeds 11 12 13

A run is given its family, the episodes of a trial, a budget, and whether rewards are hidden.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks import runs, tank
from metarl_tf import envs
from metarl_tf.algos import RL2PPO, RL2SAC
from metarl_tf.comparison.blind import BlindPPO
from metarl_tf.experiment import Budget, MetaEvaluator, SetTaskSampler


@dataclasses.dataclass(frozen=True)
class Workload:
    """A family and its budget. With `in_epochs`, the run is not told when it will end."""

    title: str
    env: Callable[[], Any]
    steps: int
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    n_tests: int = 500
    in_epochs: bool = False
    algo: Any = RL2PPO
    is_told: bool = False

    def but(self, **settings: Any) -> 'Workload':
        return dataclasses.replace(self, settings=self.settings | settings)

    def blind(self) -> 'Workload':
        """Return the run of `compare`'s blind learner."""
        return dataclasses.replace(self, algo=BlindPPO, settings={})

    def told(self) -> 'Workload':
        """Return the run of `compare`'s oracle."""
        return dataclasses.replace(self, is_told=True)

    def build_env(self) -> Any:
        return envs.RevealTask(self.env()) if self.is_told else self.env()


def cut(family: Callable[[], Any], limit: int) -> Callable[[], Any]:
    """Return what builds a family with a shorter time limit."""
    return lambda: envs.GymEnv(family(), max_episode_length=limit)


def reversed_motors(env_id: str, limit: int, **arguments: Any) -> Callable[[], Any]:
    """Return what builds a Gymnasium env each of whose motors may be reversed."""
    plant = cut(lambda: gymnasium.make(env_id, **arguments), limit)
    return lambda: envs.VaryAttributes(plant(), {'action_gain': [-1, 1]})


FOUR, NO_REWARD = {'episodes_per_trial': 4}, {'observe_reward': False}
FAMILIES = {
    'point': Workload('`PointEnv`', envs.PointEnv, 300_000),
    'sparse_point': Workload('`SparsePointEnv`, 4 episodes', envs.SparsePointEnv, 1_300_000, FOUR),
    'wind': Workload('`WindEnv`', envs.WindEnv, 1_300_000),
    'key_door': Workload('`KeyDoorEnv`, 4 episodes', envs.KeyDoorEnv, 1_300_000, FOUR),
    'motors': Workload('`MotorsEnv`', envs.MotorsEnv, 1_300_000),
    'reacher': Workload('`Reacher-v5`†', reversed_motors('Reacher-v5', 50), 500_000, NO_REWARD),
    'hopper': Workload(
        '`Hopper-v5`†, 300 steps', reversed_motors('Hopper-v5', 300), 1_000_000, NO_REWARD, 100
    ),
    'tank': Workload('`TankEnv`†', envs.TankEnv, 1_000_000, NO_REWARD),
    'key_door_lstm': Workload(
        '`KeyDoorEnv`, 4 episodes, an LSTM', envs.KeyDoorEnv, 1_300_000, FOUR | {'memory': 'lstm'}
    ),
    'key_door_transformer': Workload(
        '`KeyDoorEnv`, 4 episodes, a transformer',
        envs.KeyDoorEnv,
        1_300_000,
        FOUR | {'memory': 'transformer'},
    ),
    'bandit': Workload(
        '`BanditEnv`, 10 pulls', envs.BanditEnv, 1_500_000, {'episodes_per_trial': 10}, 100_000
    ),
    'grid': Workload('`GridGoalEnv`, 4 episodes', envs.GridGoalEnv, 1_000_000, FOUR, 1000),
    'cheetah_vel': Workload(
        '`HalfCheetahVelEnv`, 4 x 100 steps',
        cut(envs.HalfCheetahVelEnv, 100),
        4_000_000,
        FOUR,
        200,
    ),
}

HELD_OUT = {
    'cheetah': Workload(
        '`HalfCheetah-v5`†, 200 steps',
        reversed_motors('HalfCheetah-v5', 200),
        2_000_000,
        NO_REWARD,
        100,
    ),
    'ant': Workload('`AntDirEnv`, 200 steps', cut(envs.AntDirEnv, 200), 2_000_000, n_tests=100),
    'walker': Workload(
        '`WalkerParamsEnv`, 200 steps', cut(envs.WalkerParamsEnv, 200), 2_000_000, n_tests=100
    ),
    'maze': Workload(
        "gymnasium-robotics' `PointMaze_OpenDense-v3`†, 100 steps",
        reversed_motors('gymnasium_robotics:PointMaze_OpenDense-v3', 100),
        300_000,
        NO_REWARD,
        200,
    ),
    'dc_motor': Workload(
        "gym-electric-motor's `Cont-CC-PermExDc-v0`†, 100 steps",
        reversed_motors('gym_electric_motor:Cont-CC-PermExDc-v0', 100, visualization=()),
        300_000,
        NO_REWARD,
        200,
    ),
}
"""No default was tuned on these."""

ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    'all': ('None left out', {}),
    'no_task': ('No prediction of the task', {'task_loss_weight': 0}),
    'no_readout': ('No product readout', {'policy_args': {'readout': None, 'head_sizes': (64,)}}),
    'one_update': (
        'One update an epoch, of 4 passes of 4',
        {
            'steps_per_update': 'epoch',
            'optimizer_args': {'max_optimization_epochs': 4, 'n_minibatches': 4},
        },
    ),
    'adam': ('Adam alone', {'optimizer_args': {'optimizer': 'adam'}}),
    'no_luck': ('Credit for luck', {'remove_luck': False}),
    'no_bounds': ('No penalty past the bounds', {'bound_penalty': 0}),
    'no_bonus': ('No exploration bonus', {'exploration_bonus': 0}),
    'no_entropy': ('No early entropy', {'early_entropy': 0}),
    'epochs': ('`n_epochs` in place of a `Budget`', {}),
    'epochs_constant': (
        'The same, at a constant rate',
        {'braking_kl': None, 'halving_updates': None},
    ),
}
ABLATED = ('motors', 'wind', 'key_door')
SHORT = 400_000


def ablated(family: str, part: str) -> Workload:
    changed = FAMILIES[family].but(**ABLATIONS[part][1])
    return dataclasses.replace(changed, steps=SHORT, in_epochs='epochs' in part)


LIMITED = dataclasses.replace(FAMILIES['tank'], env=tank.hot_tank).but(cost_limit=tank.COST_LIMIT)
PENDULUM = Workload('`Pendulum-v1`†', reversed_motors('Pendulum-v1', 200), 400_000, NO_REWARD, 300)
OFF_POLICY = {
    f'{family}_sac': dataclasses.replace(FAMILIES[family], steps=steps, algo=RL2SAC)
    for family, steps in {'motors': 10**5, 'reacher': 10**5, 'tank': 10**5, 'wind': 150_000}.items()
}
WORKLOADS = {
    **FAMILIES,
    **HELD_OUT,
    **{f'{name}_blind': whole.blind() for name, whole in (FAMILIES | HELD_OUT).items()},
    **{f'{name}_told': whole.told() for name, whole in (FAMILIES | HELD_OUT).items()},
    **OFF_POLICY,
    'reacher_sac_joined': OFF_POLICY['reacher_sac'].but(join_values=True),
    'tank_limited': LIMITED,
    'tank_rough': FAMILIES['tank'].but(smoothness=0),
    'pendulum': PENDULUM,
    'pendulum_rough': PENDULUM.but(smoothness=0),
    **{f'{name}_short_{part}': ablated(name, part) for name in ABLATED for part in ABLATIONS},
}


def run(workload: Workload, seed: int, folder: Path) -> dict[str, Any]:
    # Training and testing draw from separate streams, so no continuous task is in both.
    tasks = SetTaskSampler(workload.build_env)

    def build() -> tuple[Any, ...]:
        return (workload.algo(task_sampler=tasks, **workload.settings),)

    def is_spent(trainer: Any, _: Any) -> bool:
        return trainer.total_env_steps >= workload.steps

    length = 10**6 if workload.in_epochs else Budget(steps=workload.steps)
    algo, rows = runs.train(build, seed, folder, length, callbacks=[is_spent])
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=workload.n_tests).evaluate(algo)
    figures = runs.cost(rows) | {'return_by_episode': result.returns.mean(0).round(3).tolist()}
    figures['smoothness'] = algo.smoothness
    if result.successes is not None:
        figures['success_by_episode'] = result.successes.mean(axis=0).round(3).tolist()
    if workload.env in (envs.TankEnv, tank.hot_tank) and not workload.is_told:
        figures |= tank.figures(algo, workload.n_tests)
    return figures


if __name__ == '__main__':
    runs.main(__doc__, 'defaults', WORKLOADS, run)

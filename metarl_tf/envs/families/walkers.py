"""A walker and a hopper whose tasks are their own physics (Rothfuss et al. 2019), on MuJoCo."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch import mujoco as physics
from metarl_tf.envs.batch.arrays import task_values
from metarl_tf.envs.families.mujoco_env import MujocoEnv
from metarl_tf.envs.vary import mujoco_edits

BASES = {'body_mass': 1.5, 'body_inertia': 1.5, 'dof_damping': 1.3, 'geom_friction': 1.5}
"""The model's arrays that a task scales, and the base of each one's factors."""

CONTROL_COST = 1e-3
_START_NOISE = 5e-3
_MOST_OBSERVED_SPEED = 10


class _Walker(MujocoEnv):
    """The reward is 1 + the forward speed - 0.001 a·a, and a fall ends the episode."""

    batch_parameters = ('model',)

    def __init__(
        self,
        task: dict[str, Any] | None = None,
        *,
        exponent_range: tuple[float, float] = (-3, 3),
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.exponent_range = checks.interval('exponent_range', exponent_range)
        self.nominal = {name: getattr(self.model, name).copy() for name in BASES}
        if task is not None:
            self.set_task(task)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        return [
            {
                name: BASES[name] ** self.np_random.uniform(*self.exponent_range, values.shape)
                for name, values in self.nominal.items()
            }
            for _ in range(num_tasks)
        ]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task. Its factors apply to the body as it was built, and never compound."""
        self.scale(self.model, task)

    def batched(self, n: int) -> physics.MujocoBatch:
        """Return n copies of the env, as an `EnvBatch`. Each task gets a model of its own."""
        return _Bodies(self, n)

    def scale(self, model: Any, task: dict[str, Any]) -> None:
        """Give a model of this body a task's physics. A bad task changes nothing."""
        factors = {k: task_values([task], k, x.shape)[0] for k, x in self.nominal.items()}
        for name, given in factors.items():
            if (given <= 0).any():
                raise ValueError(f'The factors of {name} must be positive, but got {given}.')
        for name, values in self.nominal.items():
            getattr(model, name)[:] = values * factors[name]
        mujoco_edits.refresh(model, ())

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        for data, rng in physics.restart(self, generators):
            data.qpos += rng.uniform(-_START_NOISE, _START_NOISE, len(data.qpos))
            data.qvel += rng.uniform(-_START_NOISE, _START_NOISE, len(data.qvel))
        return self._observe(physics.read(self, 'qpos'), physics.read(self, 'qvel'))

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        controls = actions.astype(np.float64)
        start = physics.read(self, 'qpos')[..., 0]
        seconds = physics.simulate(self, controls, self.frame_skip)
        position, speeds = physics.read(self, 'qpos'), physics.read(self, 'qvel')
        velocity = (position[..., 0] - start) / seconds
        reward = 1 + velocity - CONTROL_COST * np.vecdot(controls, controls)
        fallen = ~self._is_upright(position, speeds)
        return self._observe(position, speeds), reward, fallen, {'x_velocity': velocity}

    def _observe(self, position: np.ndarray, speeds: np.ndarray) -> np.ndarray:
        speeds = speeds.clip(-_MOST_OBSERVED_SPEED, _MOST_OBSERVED_SPEED)
        return np.concatenate([position[..., 1:], speeds], -1)

    def _is_upright(self, position: np.ndarray, speeds: np.ndarray) -> Any:
        raise NotImplementedError


class _Bodies(physics.MujocoBatch):
    """A batch of walkers, in which each row has the model of its own task."""

    def set_tasks(self, rows: np.ndarray, tasks: Sequence[Any]) -> None:
        for row, task in zip(rows, tasks, strict=True):
            model = copy.copy(self._twin.model[row])
            self._single.scale(model, task)
            self._twin.model[row] = model


class WalkerParamsEnv(_Walker):
    """Walk forward with hidden masses, inertias, damping and friction. It is Walker2d-v4's body.

    The reward is 1 + the forward speed - 0.001 a·a, and a fall ends the episode. A task has a
    factor for each entry of the model's `body_mass`, `body_inertia`, `geom_friction` and
    `dof_damping`: 1.5 to the power of an exponent, or 1.3 for the last.

    Args:
        task: The task until `set_task` is called. By default every factor is 1.
        exponent_range: Each exponent is drawn uniformly from this range.
        render_mode: 'human', 'rgb_array' or None.
    """

    asset = 'walker2d.xml'
    frame_skip = 5
    n_observed = 17

    def _is_upright(self, position: np.ndarray, speeds: np.ndarray) -> Any:
        height, angle = position[..., 1], position[..., 2]
        return (height > 0.8) & (height < 2) & (abs(angle) < 1)


class HopperParamsEnv(_Walker):
    """The same as `WalkerParamsEnv`, and with its arguments, on the body of Hopper-v5."""

    asset = 'hopper.xml'
    frame_skip = 4
    n_observed = 11

    def _is_upright(self, position: np.ndarray, speeds: np.ndarray) -> Any:
        is_sane = (abs(np.concatenate([position[..., 2:], speeds], -1)) < 100).all(axis=-1)
        return is_sane & (position[..., 1] > 0.7) & (abs(position[..., 2]) < 0.2)

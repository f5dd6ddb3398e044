"""The HalfCheetah task families of Finn et al. (2017), on MuJoCo."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch import mujoco as physics
from metarl_tf.envs.batch.arrays import task_values
from metarl_tf.envs.families.mujoco_env import MujocoEnv

CONTROL_COST = 0.05


class _HalfCheetah(MujocoEnv):
    """The body, start states and observations of Gymnasium's HalfCheetah-v5.

    A step is 0.05 s, and `info['x_velocity']` is the mean forward speed in it.
    """

    asset = 'half_cheetah.xml'
    frame_skip = 5
    n_observed = 17

    def _compile(self, mujoco: Any, xml: str) -> Any:
        # MuJoCo 4 prints a warning for each model that has this attribute, so it is applied here.
        total_mass = 'settotalmass="14"'
        model = super()._compile(mujoco, xml.replace(total_mass, ''))
        if total_mass in xml:
            mujoco.mj_setTotalmass(model, 14)
            mujoco.mj_setConst(model, mujoco.MjData(model))
        return model

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        physics.restart_near_rest(self, generators)
        return self._observe(physics.read(self, 'qpos'))

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        controls = actions.astype(np.float64)
        start = physics.read(self, 'qpos')[..., 0]
        seconds = physics.simulate(self, controls, self.frame_skip)
        position = physics.read(self, 'qpos')
        velocity = (position[..., 0] - start) / seconds
        reward = self._task_reward(velocity) - CONTROL_COST * np.vecdot(controls, controls)
        ended = np.zeros(np.shape(reward), bool)
        return self._observe(position), reward, ended, {'x_velocity': velocity}

    def _observe(self, position: np.ndarray) -> np.ndarray:
        return np.concatenate([position[..., 1:], physics.read(self, 'qvel')], axis=-1)

    def _task_reward(self, velocity: Any) -> Any:
        raise NotImplementedError


class HalfCheetahVelEnv(_HalfCheetah):
    """Run at a hidden speed. The reward is -|v - target| - 0.05 a·a.

    Args:
        task: `{'velocity': target}`, until `set_task` is called. By default the target is 0.
        velocity_range: A task's target is drawn uniformly from this range.
        render_mode: 'human', 'rgb_array' or None.
    """

    batch_parameters = ('model', 'velocity')
    velocity: Any

    def __init__(
        self,
        task: dict[str, float] | None = None,
        *,
        velocity_range: tuple[float, float] = (0, 2),
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.velocity_range = checks.interval('velocity_range', velocity_range)
        self.set_task({'velocity': 0.0} if task is None else task)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, float]]:
        """Draw tasks."""
        targets = self.np_random.uniform(*self.velocity_range, num_tasks)
        return [{'velocity': target} for target in targets.tolist()]

    def set_task(self, task: dict[str, float]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'velocity': task_values(tasks, 'velocity', ())}

    def _task_reward(self, velocity: Any) -> Any:
        return -abs(velocity - self.velocity)


class HalfCheetahDirEnv(_HalfCheetah):
    """Run in a hidden direction. The reward is direction * v - 0.05 a·a.

    Args:
        task: `{'direction': 1 or -1}`, until `set_task` is called. By default it is 1.
        directions: A task's direction is drawn uniformly from these.
        render_mode: 'human', 'rgb_array' or None.
    """

    batch_parameters = ('model', 'direction')
    direction: Any

    def __init__(
        self,
        task: dict[str, float] | None = None,
        *,
        directions: Sequence[float] = (-1.0, 1.0),
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.directions = [checks.number('directions', value) for value in directions]
        checks.count('The number of directions', len(self.directions))
        self.set_task({'direction': 1.0} if task is None else task)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, float]]:
        """Draw tasks."""
        directions = self.np_random.choice(self.directions, num_tasks)
        return [{'direction': direction} for direction in directions.tolist()]

    def set_task(self, task: dict[str, float]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'direction': task_values(tasks, 'direction', ())}

    def _task_reward(self, velocity: Any) -> Any:
        return self.direction * velocity

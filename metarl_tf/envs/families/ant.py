"""The Ant task families of Rakelly et al. (2019), on MuJoCo."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch import mujoco as physics
from metarl_tf.envs.batch.arrays import task_values
from metarl_tf.envs.families.mujoco_env import MujocoEnv

CONTACT_COST = 5e-4
_UPRIGHT = 0.2, 1.0
"""The heights of the torso outside which `AntDirEnv` ends an episode."""


class _Ant(MujocoEnv):
    """The body and start states of Gymnasium's Ant-v5."""

    asset = 'ant.xml'
    frame_skip = 5

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        physics.restart_near_rest(self, generators)
        return self._observe(physics.contact_forces(self).clip(-1, 1))

    def _move(self, actions: np.ndarray, control_cost: float) -> tuple[np.ndarray, Any, Any]:
        """Step the physics, and return the observations, the costs and the seconds taken."""
        controls = actions.astype(np.float64)
        seconds = physics.simulate(self, controls, self.frame_skip)
        forces = physics.contact_forces(self).clip(-1, 1)
        costs = control_cost * np.vecdot(controls, controls)
        return self._observe(forces), costs + CONTACT_COST * np.vecdot(forces, forces), seconds

    def _observe(self, forces: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class AntDirEnv(_Ant):
    """Walk in a hidden direction, and stay upright. It does not observe where it is.

    The reward is 1 + the speed in that direction - 0.5 a·a - a small cost of contacts. An episode
    ends if the torso's height leaves [0.2, 1].

    Args:
        task: `{'direction': angle}`, until `set_task` is called. By default the angle is 0.
        angle_range: A task's angle, from the x axis, is drawn uniformly from this range.
        directions: Or else from these angles. The paper's forward and backward are `(0, math.pi)`.
        render_mode: 'human', 'rgb_array' or None.
    """

    n_observed = 27
    batch_parameters = ('model', 'direction')
    direction: Any

    def __init__(
        self,
        task: dict[str, float] | None = None,
        *,
        angle_range: tuple[float, float] | None = None,
        directions: Sequence[float] | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        if angle_range is not None and directions is not None:
            raise ValueError('Give angle_range or directions, not both.')
        angle_range = (0, math.tau) if angle_range is None else angle_range
        self.angle_range = checks.interval('angle_range', angle_range)
        self.directions = None
        if directions is not None:
            self.directions = [checks.number('directions', angle) for angle in directions]
            checks.count('The number of directions', len(self.directions))
        self.set_task({'direction': 0.0} if task is None else task)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, float]]:
        """Draw tasks."""
        if self.directions is None:
            angles = self.np_random.uniform(*self.angle_range, num_tasks)
        else:
            angles = self.np_random.choice(self.directions, num_tasks)
        return [{'direction': angle} for angle in angles.tolist()]

    def set_task(self, task: dict[str, float]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'direction': task_values(tasks, 'direction', ())}

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        start = physics.read(self, 'qpos')
        observations, costs, seconds = self._move(actions, control_cost=0.5)
        x, y = (physics.read(self, 'qpos') - start)[..., :2].T / seconds
        speed = x * np.cos(self.direction) + y * np.sin(self.direction)
        upright = (observations[..., 0] >= _UPRIGHT[0]) & (observations[..., 0] <= _UPRIGHT[1])
        return observations, 1 + speed - costs, ~upright, {'x_velocity': x, 'y_velocity': y}

    def _observe(self, forces: np.ndarray) -> np.ndarray:
        return np.concatenate([physics.read(self, 'qpos')[..., 2:], physics.read(self, 'qvel')], -1)


class AntGoalEnv(_Ant):
    """Walk to a hidden goal. It observes where it is, and its contact forces too.

    The reward is -|x - goal x| - |y - goal y| - 0.1 a·a - a small cost of contacts.

    Args:
        task: `{'goal': (x, y)}`, until `set_task` is called. By default it is (1, 1).
        radius_range: A task's goal is uniform over the ring between these distances.
        angle_range: And between these angles.
        render_mode: 'human', 'rgb_array' or None.
    """

    n_observed = 113
    batch_parameters = ('model', 'goal')
    goal: Any

    def __init__(
        self,
        task: dict[str, Any] | None = None,
        *,
        radius_range: tuple[float, float] = (0, 3),
        angle_range: tuple[float, float] = (0, math.tau),
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.radius_range = checks.interval('radius_range', radius_range)
        checks.number('The low end of radius_range', self.radius_range[0], low=0)
        self.angle_range = checks.interval('angle_range', angle_range)
        self.set_task({'goal': (1.0, 1.0)} if task is None else task)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        low, high = np.transpose([self.angle_range, np.square(self.radius_range)])
        angles, squares = self.np_random.uniform(low, high, (num_tasks, 2)).T
        goals = np.sqrt(squares)[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
        return [{'goal': goal} for goal in goals]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'goal': task_values(tasks, 'goal', (2,))}

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        observations, costs, _ = self._move(actions, control_cost=0.1)
        distance = np.abs(observations[..., :2] - self.goal).sum(axis=-1)
        ended = np.zeros(np.shape(distance), bool)
        return observations, -distance - costs, ended, {'distance': distance}

    def _observe(self, forces: np.ndarray) -> np.ndarray:
        return np.concatenate([physics.read(self, 'qpos'), physics.read(self, 'qvel'), forces], -1)

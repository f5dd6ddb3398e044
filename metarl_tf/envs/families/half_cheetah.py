"""The HalfCheetah task families of Finn et al. (2017), on MuJoCo."""

import importlib.resources
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.extras import require
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch import mujoco as physics
from metarl_tf.envs.batch.arrays import ArrayEnv
from metarl_tf.envs.families.task_dicts import task_values
from metarl_tf.envs.wrapper import Step

FRAME_SKIP = 5
CONTROL_COST = 0.05


def _load_model(mujoco: Any) -> Any:
    path = importlib.resources.files('gymnasium') / 'envs/mujoco/assets/half_cheetah.xml'
    # MuJoCo 4 prints a warning for each model that has this attribute, so it is applied here.
    xml, total_mass = path.read_text(), 'settotalmass="14"'
    model = mujoco.MjModel.from_xml_string(xml.replace(total_mass, ''))
    if total_mass in xml:
        mujoco.mj_setTotalmass(model, 14)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


class _HalfCheetah(ArrayEnv):
    """The body, start states and 17 observations of Gymnasium's HalfCheetah-v5.

    It steps MuJoCo directly, and has no time limit of its own. A copy or a pickle keeps the task,
    the physics state and any edits to `model`.
    """

    metadata = {'render_modes': ['human', 'rgb_array'], 'render_fps': 20}  # noqa: RUF012
    batch_variables = ('data',)

    def __init__(self, render_mode: str | None) -> None:
        mujoco = require('mujoco', type(self).__name__)
        if render_mode is not None:
            self.render_mode = checks.choice('render_mode', render_mode, ('human', 'rgb_array'))
        self.model = _load_model(mujoco)
        self.data = mujoco.MjData(self.model)
        self.observation_space = spaces.Box(-np.inf, np.inf, (17,), np.float64)
        self.action_space = spaces.Box(-1, 1, (6,))
        self._renderer: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_renderer': None}

    def batched(self, n: int) -> physics.MujocoBatch:
        """Return n copies of the env, as an `EnvBatch`. They share its model."""
        return physics.MujocoBatch(self, n)

    def step(self, action: Any) -> Step:
        """Apply six torques for 0.05 s. `info['x_velocity']` is the mean forward speed."""
        result = super().step(action if np.size(action) > 1 else np.full(6, action))
        if self.render_mode == 'human':
            self.render()
        return result

    def render(self) -> Any:
        """Draw the cheetah. With no screen, set `MUJOCO_GL` to `egl` or `osmesa`."""
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        if self.render_mode is None:
            raise ValueError("Build the env with render_mode='human' or 'rgb_array' to render it.")
        renderer = self._renderer or MujocoRenderer(
            self.model, self.data, {'distance': 4}, 480, 480
        )
        self._renderer = renderer
        return renderer.render(self.render_mode)

    def close(self) -> None:
        """Release the renderer."""
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        for data, rng in physics.restart(self, generators):
            data.qpos += rng.uniform(-0.1, 0.1, len(data.qpos))
            data.qvel += 0.1 * rng.standard_normal(len(data.qvel))
        return self._observe(physics.read(self, 'qpos'))

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        controls, start = actions.astype(np.float64), physics.read(self, 'qpos')[..., 0]
        seconds = physics.simulate(self, controls, FRAME_SKIP)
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

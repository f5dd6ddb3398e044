"""The base of the families that run on MuJoCo."""

import importlib.resources
from typing import Any, ClassVar

import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.imports import require
from metarl_tf.envs.batch.arrays import ArrayEnv
from metarl_tf.envs.batch.mujoco import MujocoBatch
from metarl_tf.envs.wrapper import Step


class MujocoEnv(ArrayEnv):
    """One of Gymnasium's bodies, whose actions are torques in [-1, 1].

    It steps MuJoCo directly, and has no time limit of its own. A copy or a pickle keeps the task,
    the physics state and any edits to `model`.

    Attributes:
        asset: The name of Gymnasium's XML file.
        frame_skip: The steps of the physics in one of the env.
        n_observed: The width of an observation.
        camera: The settings of the default camera.
    """

    asset: ClassVar[str]
    frame_skip: ClassVar[int]
    n_observed: ClassVar[int]
    camera: ClassVar[dict[str, float]] = {'distance': 4}
    metadata = {'render_modes': ['human', 'rgb_array'], 'render_fps': 20}  # noqa: RUF012
    batch_variables = ('data',)

    def __init__(self, render_mode: str | None) -> None:
        mujoco = require('mujoco', type(self).__name__)
        if render_mode is not None:
            self.render_mode = checks.choice('render_mode', render_mode, ('human', 'rgb_array'))
        path = importlib.resources.files('gymnasium') / 'envs/mujoco/assets' / self.asset
        self.model = self._compile(mujoco, path.read_text())
        self.data = mujoco.MjData(self.model)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.n_observed,), np.float64)
        self.action_space = spaces.Box(-1, 1, (self.model.nu,))
        rate = round(1 / (self.frame_skip * self.model.opt.timestep))
        self.metadata = self.metadata | {'render_fps': rate}
        self._renderer: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_renderer': None}

    def batched(self, n: int) -> MujocoBatch:
        """Return n copies of the env, as an `EnvBatch`. They share its model."""
        return MujocoBatch(self, n)

    def step(self, action: Any) -> Step:
        """Apply a torque to each joint."""
        if np.size(action) <= 1:  # One number drives every joint.
            action = np.full(self.model.nu, action)
        result = super().step(action)
        if self.render_mode == 'human':
            self.render()
        return result

    def render(self) -> Any:
        """Draw the body. With no screen, set `MUJOCO_GL` to `egl` or `osmesa`."""
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        if self.render_mode is None:
            raise ValueError("Build the env with render_mode='human' or 'rgb_array' to render it.")
        if self._renderer is None:
            self._renderer = MujocoRenderer(self.model, self.data, self.camera, 480, 480)
        return self._renderer.render(self.render_mode)

    def close(self) -> None:
        """Release the renderer."""
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _compile(self, mujoco: Any, xml: str) -> Any:
        return mujoco.MjModel.from_xml_string(xml)

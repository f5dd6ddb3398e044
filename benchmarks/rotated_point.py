"""Tasks that differ in their dynamics alone."""

import math
from typing import Any

import numpy as np

from metarl_tf.envs import PointEnv


class RotatedPointEnv(PointEnv):
    """`PointEnv` with its goal at (1, 1), and its actions turned by a hidden angle."""

    angle = 0.0

    def sample_tasks(self, num_tasks: int) -> list[dict[str, Any]]:
        return [{'angle': angle} for angle in self.np_random.uniform(-math.pi, math.pi, num_tasks)]

    def set_task(self, task: dict[str, Any]) -> None:
        self.goal, self.angle = np.ones(2), task.get('angle', 0.0)

    def step(self, action: Any) -> Any:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return super().step([cos * action[0] - sin * action[1], sin * action[0] + cos * action[1]])

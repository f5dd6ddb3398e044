"""A task that only memory across episodes can solve."""

from typing import Any

import gymnasium
import numpy as np


class LeftRightEnv(gymnasium.Env):
    """Five steps left or right. Only the last pays: 1 on the hidden goal's side, and else -1."""

    max_episode_length = 5
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    side = 1

    def sample_tasks(self, num_tasks: int) -> list[dict[str, int]]:
        return [{'side': int(side)} for side in self.np_random.choice([-1, 1], num_tasks)]

    def set_task(self, task: dict[str, int]) -> None:
        self.side = task['side']

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position += 2 * int(action) - 1
        self.steps += 1
        observation = np.array([self.position / self.max_episode_length], np.float32)
        if self.steps < self.max_episode_length:
            return observation, 0.0, False, False, {}
        success = self.position * self.side > 0
        return observation, 1.0 if success else -1.0, True, False, {'success': success}

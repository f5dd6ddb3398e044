"""Two mazes for a point, after those of Zhang, Yu and Turk (2019)."""

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np

from metarl_tf import spaces
from metarl_tf.envs.point import MAX_STEP
from metarl_tf.envs.wrapper import Step
from metarl_tf.specs import smallest_limit

Rectangle = tuple[float, float, float, float]
"""Left, bottom, right and top."""


class _Maze(gymnasium.Env):
    """A point that starts at the origin, sees its position, and slides along walls.

    Attributes:
        size: The maze is the square from -size to size.
        walls: What the point cannot enter. Each is thicker than a step.
    """

    size: ClassVar[float]
    walls: ClassVar[tuple[Rectangle, ...]]

    def __init__(self, max_episode_length: int | None = 100) -> None:
        self.max_episode_length = smallest_limit(max_episode_length)
        self.observation_space = spaces.Box(-self.size, self.size, (2,))
        self.action_space = spaces.Box(-MAX_STEP, MAX_STEP, (2,))
        self.position, self.elapsed_steps = (0.0, 0.0), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        self.position, self.elapsed_steps = (0.0, 0.0), 0
        return np.zeros(2, np.float32), {}

    def step(self, action: Any) -> Step:
        """Move along each axis in turn, unless a wall is in the way."""
        dx, dy = (min(max(d, -MAX_STEP), MAX_STEP) for d in np.asarray(action).tolist())
        x, y = self.position
        x += dx if self._is_free(x + dx, y) else 0
        y += dy if self._is_free(x, y + dy) else 0
        self.position, self.elapsed_steps = (x, y), self.elapsed_steps + 1
        reward, terminated, info = self._score(x, y)
        truncated = self.elapsed_steps >= (self.max_episode_length or math.inf) and not terminated
        return np.array(self.position, np.float32), reward, terminated, truncated, info

    def _is_free(self, x: float, y: float) -> bool:
        return max(abs(x), abs(y)) <= self.size and not any(
            left < x < right and bottom < y < top for left, bottom, right, top in self.walls
        )

    def _score(self, x: float, y: float) -> tuple[float, bool, dict[str, Any]]:
        raise NotImplementedError


class FourWayMazeEnv(_Maze):
    """A cross whose arms pay 1, 0.8, 0.6 and 0.4 a step at their ends: east, north, west, south.

    The reward rises from nothing at an arm's mouth. In the last quarter of one, `info['success']`
    is true and `info['arm']` is its number; elsewhere that is -1. No episode ends early.

    Args:
        max_episode_length: The time limit.
    """

    size, mouth = 2.0, 0.4
    walls = ((0.4, 0.4, 3, 3), (-3, 0.4, -0.4, 3), (-3, -3, -0.4, -0.4), (0.4, -3, 3, -0.4))
    arm_rewards = (1.0, 0.8, 0.6, 0.4)

    def _score(self, x: float, y: float) -> tuple[float, bool, dict[str, Any]]:
        reach, arm = max((x, 0), (y, 1), (-x, 2), (-y, 3))
        depth = max(reach - self.mouth, 0) / (self.size - self.mouth)
        at_end = depth >= 0.75
        return (
            self.arm_rewards[arm] * depth,
            False,
            {'success': at_end, 'arm': arm if at_end else -1},
        )


class DeceptiveMazeEnv(_Maze):
    """The goal lies behind a cup that opens toward the start, and the reward is minus the distance.

    Within 0.3 of the goal the episode ends, and `info['success']` is true.

    Args:
        max_episode_length: The time limit.
    """

    size, goal = 2.5, (0.0, 2.0)
    walls = ((-0.7, 1.2, 0.7, 1.4), (-0.7, 0.7, -0.5, 1.4), (0.5, 0.7, 0.7, 1.4))

    def _score(self, x: float, y: float) -> tuple[float, bool, dict[str, Any]]:
        distance = math.dist((x, y), self.goal)
        return -distance, distance < 0.3, {'success': distance < 0.3}

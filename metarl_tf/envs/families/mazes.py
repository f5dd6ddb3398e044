"""Two mazes for a point, after those of Zhang, Yu and Turk (2019)."""

import math
from typing import ClassVar

from metarl_tf.envs.families.point import Point, Score

Rectangle = tuple[float, float, float, float]
"""Left, bottom, right and top."""


class _Maze(Point):
    """A point that slides along walls.

    Attributes:
        walls: What it cannot enter. Each is thicker than a step.
    """

    walls: ClassVar[tuple[Rectangle, ...]]

    def _move(self, dx: float, dy: float) -> None:
        x, y = self.position
        x += dx if self._is_free(x + dx, y) else 0
        y += dy if self._is_free(x, y + dy) else 0
        self.position = x, y

    def _is_free(self, x: float, y: float) -> bool:
        return max(abs(x), abs(y)) <= self.size and not any(
            left < x < right and bottom < y < top for left, bottom, right, top in self.walls
        )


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

    def _score(self) -> Score:
        x, y = self.position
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

    def _score(self) -> Score:
        distance = math.dist(self.position, self.goal)
        return -distance, distance < 0.3, {'success': distance < 0.3}

"""Two mazes for a point, after those of Zhang, Yu and Turk (2019)."""

from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.envs.families.point import Point, Score


class _Maze(Point):
    """A point that slides along walls.

    Attributes:
        walls: Rectangles that the point cannot enter, as (left, bottom, right, top). Each must be
            thicker than a step.
    """

    walls: Any

    def _move(self, steps: np.ndarray) -> None:
        walls = np.asarray(self.walls).reshape(*steps.shape[:-1], -1, 4)
        for axis in np.eye(2):
            moved = self.position + axis * steps
            at = moved[..., None, :]
            blocked = ((walls[..., :2] < at) & (at < walls[..., 2:])).all(axis=-1).any(axis=-1)
            blocked |= np.abs(moved).max(axis=-1) > self.size
            self.position = np.where(blocked[..., None], self.position, moved)


class FourWayMazeEnv(_Maze):
    """A cross whose arms pay 1, 0.8, 0.6 and 0.4 a step at their ends: east, north, west, south.

    The reward rises from nothing at an arm's mouth. In the last quarter of one, `info['success']`
    is true and `info['arm']` is its number; elsewhere that is -1. No episode ends early.

    Args:
        max_episode_length: The time limit.
        sparse: Pay nothing before an arm's last quarter. Like the paper's maze, this does not draw
            a policy toward the best arm from the start.
    """

    batch_parameters = ('size', 'mouth', 'walls', 'arm_rewards', 'sparse')
    size = 2.0
    mouth = 0.4
    sparse: Any = False
    walls = ((0.4, 0.4, 3, 3), (-3, 0.4, -0.4, 3), (-3, -3, -0.4, -0.4), (0.4, -3, 3, -0.4))
    arm_rewards = (1.0, 0.8, 0.6, 0.4)

    @checks.with_flags
    def __init__(self, max_episode_length: int | None = 100, *, sparse: bool = False) -> None:
        super().__init__(max_episode_length)
        self.sparse = bool(sparse)

    def _score(self) -> Score:
        reaches = np.concatenate([self.position, -self.position], axis=-1)
        arm = 3 - reaches[..., ::-1].argmax(axis=-1)  # The later arm wins a tie.
        depth = np.maximum(reaches.max(axis=-1) - self.mouth, 0) / (self.size - self.mouth)
        rate = ((arm[..., None] == np.arange(4)) * self.arm_rewards).sum(axis=-1)
        at_end = depth >= 0.75
        info = {'success': at_end, 'arm': np.where(at_end, arm, -1)}
        return rate * np.where(self.sparse, at_end, depth), np.zeros_like(at_end), info


class DeceptiveMazeEnv(_Maze):
    """The goal lies behind a cup that opens toward the start, and the reward is minus the distance.

    Within 0.3 of the goal the episode ends, and `info['success']` is true.

    Args:
        max_episode_length: The time limit.
    """

    batch_parameters = ('size', 'goal', 'walls')
    size = 2.5
    goal = (0.0, 2.0)
    walls = ((-0.7, 1.2, 0.7, 1.4), (-0.7, 0.7, -0.5, 1.4), (0.5, 0.7, 0.7, 1.4))

    def _score(self) -> Score:
        distance = self._distance()
        return -distance, distance < 0.3, {'success': distance < 0.3}

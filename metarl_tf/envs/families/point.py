"""A point on a plane that must reach a goal which it cannot see."""

import math
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.specs import smallest_limit
from metarl_tf.envs.families.task_dicts import task_value
from metarl_tf.envs.wrapper import Step

MAX_STEP = 0.1
_SUCCESS_RADIUS = math.sqrt(2) * MAX_STEP

Score = tuple[float, bool, dict[str, Any]]
"""A step's reward, whether the episode terminates, and the info."""


class Point(gymnasium.Env):
    """The motion: it starts at the origin, observes its position, and moves up to 0.1 an axis.

    Attributes:
        size: Positions lie in the square from -size to size.
    """

    size = math.inf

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
        """Move. `info['success']` says whether the point is at the goal."""
        dx, dy = np.asarray(action).tolist()
        self._move(
            MAX_STEP if dx > MAX_STEP else -MAX_STEP if dx < -MAX_STEP else dx,
            MAX_STEP if dy > MAX_STEP else -MAX_STEP if dy < -MAX_STEP else dy,
        )
        self.elapsed_steps += 1
        reward, terminated, info = self._score()
        truncated = self.elapsed_steps >= (self.max_episode_length or math.inf) and not terminated
        return np.array(self.position, np.float32), reward, terminated, truncated, info

    def _move(self, dx: float, dy: float) -> None:
        self.position = self.position[0] + dx, self.position[1] + dy

    def _score(self) -> Score:
        raise NotImplementedError


class _Seeker(Point):
    """A point whose task is a goal."""

    def __init__(self, goal: Any, max_episode_length: int | None) -> None:
        super().__init__(max_episode_length)
        self.set_task({'goal': goal})

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task, `{'goal': (x, y)}`."""
        self.goal = task_value(task, 'goal', (2,))


class PointEnv(_Seeker):
    """The reward is minus the distance to the goal. Success is being within 0.141 of it.

    Args:
        goal: The goal until `set_task` is called.
        done_bonus: Added to the reward of a successful step.
        never_done: Do not end the episode on success.
        goal_range: Each coordinate of a task's goal is drawn uniformly from this range.
        max_episode_length: The time limit.
    """

    def __init__(
        self,
        goal: Any = (1.0, 1.0),
        done_bonus: float = 0.0,
        never_done: bool = False,
        *,
        goal_range: tuple[float, float] = (-2, 2),
        max_episode_length: int | None = 100,
    ) -> None:
        super().__init__(goal, max_episode_length)
        self.done_bonus = checks.number('done_bonus', done_bonus)
        self.never_done = never_done
        self.goal_range = checks.interval('goal_range', goal_range)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        return [{'goal': goal} for goal in self.np_random.uniform(*self.goal_range, (num_tasks, 2))]

    def _score(self) -> Score:
        distance = math.dist(self.position, self.goal.tolist())
        success = distance < _SUCCESS_RADIUS
        reward = self.done_bonus * success - distance
        return reward, success and not self.never_done, {'success': success}


class SparsePointEnv(_Seeker):
    """The goal lies on a half-circle, and the reward is 1 near it and 0 elsewhere.

    Args:
        goal: The goal until `set_task` is called.
        goal_radius: The reward is paid within this distance of the goal.
        angle_range: A task's goal is at distance 1, at an angle drawn uniformly from this range.
        max_episode_length: The time limit.
    """

    def __init__(
        self,
        goal: Any = (0.0, 1.0),
        *,
        goal_radius: float = 0.2,
        angle_range: tuple[float, float] = (0, math.pi),
        max_episode_length: int | None = 20,
    ) -> None:
        super().__init__(goal, max_episode_length)
        self.goal_radius = checks.positive('goal_radius', goal_radius)
        self.angle_range = checks.interval('angle_range', angle_range)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        angles = self.np_random.uniform(*self.angle_range, num_tasks)
        return [{'goal': np.array([math.cos(angle), math.sin(angle)])} for angle in angles]

    def _score(self) -> Score:
        success = math.dist(self.position, self.goal.tolist()) < self.goal_radius
        return float(success), False, {'success': success}

"""A point on a plane that must reach a goal, while the goal or a wind is hidden from it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.infos import Infos
from metarl_tf.envs.batch.arrays import TimedArrayEnv, task_values

MAX_STEP = 0.1
_SUCCESS_RADIUS = math.sqrt(2) * MAX_STEP

Score = tuple[Any, Any, Infos]
"""A step's reward, whether the episode terminates, and the info."""


class Point(TimedArrayEnv):
    """A point that starts at the origin, observes its position, and moves up to 0.1 an axis.

    Attributes:
        size: Positions lie in the square from -size to size.
    """

    size: Any = math.inf
    goal: Any
    batch_variables = ('position',)

    def __init__(self, max_episode_length: int | None = 100) -> None:
        super().__init__(max_episode_length)
        self.observation_space = spaces.Box(-self.size, self.size, (2,))
        self.action_space = spaces.Box(-MAX_STEP, MAX_STEP, (2,))
        self.position = np.zeros(2)

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        self.position = np.zeros((*np.shape(seeds), 2))
        return self.position.astype(np.float32)

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, Any, Any, Infos]:
        self._move(np.minimum(np.maximum(actions, -MAX_STEP, dtype=np.float64), MAX_STEP))
        return self.position.astype(np.float32), *self._score()

    def _move(self, steps: np.ndarray) -> None:
        self.position = self.position + steps

    def _distance(self) -> Any:
        offset = self.position - self.goal
        return np.hypot(offset[..., 0], offset[..., 1])

    def _score(self) -> Score:
        raise NotImplementedError


class _Seeker(Point):
    """A point whose task is a goal."""

    def __init__(self, goal: Any, max_episode_length: int | None) -> None:
        super().__init__(max_episode_length)
        self.set_task({'goal': goal})

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task, `{'goal': (x, y)}`."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'goal': task_values(tasks, 'goal', (2,))}


class PointEnv(_Seeker):
    """The reward is minus the distance to the goal. Success is being within 0.141 of it.

    Args:
        goal: The goal until `set_task` is called.
        done_bonus: Added to the reward of a successful step.
        never_done: Do not end the episode on success.
        goal_range: Each coordinate of a task's goal is drawn uniformly from this range.
        start_range: The same for each episode's start. By default that is the origin.
        max_episode_length: The time limit.
    """

    batch_parameters = ('goal', 'done_bonus', 'never_done', 'start_range')
    start_range: Any = (0.0, 0.0)

    @checks.with_flags
    def __init__(
        self,
        goal: Any = (1.0, 1.0),
        done_bonus: float = 0.0,
        never_done: bool = False,
        *,
        goal_range: tuple[float, float] = (-2, 2),
        start_range: tuple[float, float] = (0, 0),
        max_episode_length: int | None = 100,
    ) -> None:
        super().__init__(goal, max_episode_length)
        self.done_bonus = checks.number('done_bonus', done_bonus)
        self.never_done = bool(never_done)
        self.goal_range = checks.interval('goal_range', goal_range)
        self.start_range = checks.interval('start_range', start_range)

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        return [{'goal': goal} for goal in self.np_random.uniform(*self.goal_range, (num_tasks, 2))]

    def _start(self, seeds: Any, generators: Iterable[np.random.Generator]) -> np.ndarray:
        super()._start(seeds, generators)
        bounds = np.asarray(self.start_range)
        if bounds.any():
            shares = np.reshape([rng.random(2) for rng in generators], self.position.shape)
            self.position = bounds[..., :1] + shares * np.diff(bounds)
        return self.position.astype(np.float32)

    def _score(self) -> Score:
        distance = self._distance()
        success = distance < _SUCCESS_RADIUS
        reward = self.done_bonus * success - distance
        return reward, success & (self.never_done == 0), {'success': success}


class NavigationEnv(_Seeker):
    """MAML's task (Finn et al. 2017). The reward is minus the distance to the goal.

    An episode ends in success within 0.01 of the goal.

    Args:
        goal: The goal until `set_task` is called.
        goal_range: Each coordinate of a task's goal is drawn uniformly from this range.
        max_episode_length: The time limit.
        render_mode: 'rgb_array' or None.
    """

    metadata = {'render_modes': ['rgb_array'], 'render_fps': 20}  # noqa: RUF012
    batch_parameters = ('goal',)

    def __init__(
        self,
        goal: Any = (0.5, 0.5),
        *,
        goal_range: tuple[float, float] = (-0.5, 0.5),
        max_episode_length: int | None = 100,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(goal, max_episode_length)
        self.goal_range = checks.interval('goal_range', goal_range)
        if render_mode is not None:
            self.render_mode = checks.choice('render_mode', render_mode, ('rgb_array',))

    def render(self) -> Any:
        """Draw the start in grey, the goal in green and the point in blue."""
        if self.render_mode is None:
            raise ValueError("Build the env with render_mode='rgb_array' to render it.")
        reach = 1.5 * np.abs([*self.goal_range, *self.goal, MAX_STEP]).max()
        y, x = np.ogrid[reach:-reach:256j, -reach:reach:256j]
        image = np.full((256, 256, 3), 255, np.uint8)
        for place, radius, colour in (
            ((0, 0), 0.02, (170, 170, 170)),
            (self.goal, 0.06, (44, 160, 44)),
            (self.position, 0.04, (31, 119, 180)),
        ):
            image[np.hypot(x - place[0], y - place[1]) < radius * reach] = colour
        return image

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        return [{'goal': goal} for goal in self.np_random.uniform(*self.goal_range, (num_tasks, 2))]

    def _score(self) -> Score:
        distance = self._distance()
        success = distance < 0.01
        return -distance, success, {'success': success}


class SparsePointEnv(_Seeker):
    """The goal lies on a half-circle, and the reward is 1 near it and 0 elsewhere.

    `info['dense_reward']` is minus the distance to it, for PEARL's `critic_reward_key`.

    Args:
        goal: The goal until `set_task` is called.
        goal_radius: The reward is paid within this distance of the goal.
        angle_range: A task's goal is at distance 1, at an angle drawn uniformly from this range.
        max_episode_length: The time limit.
    """

    batch_parameters = ('goal', 'goal_radius')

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
        distance = self._distance()
        success = distance < self.goal_radius
        info = {'success': success, 'dense_reward': -distance}
        return success.astype(np.float64), np.zeros_like(success), info


class WindEnv(Point):
    """A hidden wind moves the point too (Ni et al. 2022). The reward is 1 near (0, 1), else 0.

    A task is `{'wind': (x, y)}`, which is added to each step's move.

    Args:
        wind: The wind until `set_task` is called.
        wind_range: Each coordinate of a task's wind is drawn uniformly from this range.
        goal_radius: The reward is paid within this distance of the goal.
        max_episode_length: The time limit.
    """

    batch_parameters = ('wind', 'goal', 'goal_radius')
    wind: Any

    def __init__(
        self,
        wind: Any = (0.0, 0.0),
        *,
        wind_range: tuple[float, float] = (-0.08, 0.08),
        goal_radius: float = 0.03,
        max_episode_length: int | None = 75,
    ) -> None:
        super().__init__(max_episode_length)
        self.goal = np.array([0.0, 1.0])
        self.goal_radius = checks.positive('goal_radius', goal_radius)
        self.wind_range = checks.interval('wind_range', wind_range)
        self.set_task({'wind': wind})

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        return [{'wind': wind} for wind in self.np_random.uniform(*self.wind_range, (num_tasks, 2))]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task."""
        self._set_task(task)

    def _read_tasks(self, tasks: Sequence[Any]) -> dict[str, np.ndarray]:
        return {'wind': task_values(tasks, 'wind', (2,))}

    def _move(self, steps: np.ndarray) -> None:
        super()._move(steps + self.wind)

    def _score(self) -> Score:
        success = self._distance() <= self.goal_radius
        return success.astype(np.float64), np.zeros_like(success), {'success': success}

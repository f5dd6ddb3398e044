"""A light env in front of Meta-World's simulators (Yu et al. 2019; McLean et al. 2025).

A simulator takes 20 MB and 0.2 s to build, and loses its physics when it is pickled. So an env
holds only its task, and borrows a simulator from one reset until it needs another kind.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metarl_tf.core import imports, spaces
from metarl_tf.envs.stability import check_simulation
from metarl_tf.envs.wrapper import Step

MAX_IDLE_SIMULATORS = 64
"""How many a process keeps for later use, of all kinds together."""


class _Simulator(NamedTuple):
    """One of Meta-World's own envs, with what it was built for."""

    env_name: str
    render_mode: str | None
    env: Any


_idle: list[_Simulator] = []


class MetaWorldEnv(gymnasium.Env):
    """Any Meta-World task. `info` holds `success` and `task_name`. Episodes last 500 steps.

    Args:
        task: One of a benchmark's tasks; or a list, from which each reset draws by its seed.
        render_mode: As for Gymnasium's MuJoCo envs.
    """

    metadata = {'render_modes': ['human', 'rgb_array'], 'render_fps': 80}  # noqa: RUF012
    max_episode_length = 500
    max_live_copies = 32

    def __init__(self, task: Any = None, *, render_mode: str | None = None) -> None:
        imports.require('metaworld', type(self).__name__)
        # The envs' own spaces differ in their bounds, and leave out the goal even when it is shown.
        self.observation_space = spaces.Box(-np.inf, np.inf, (39,), np.float64)
        self.action_space = spaces.Box(-1, 1, (4,))
        self.render_mode = render_mode
        self.choices: list[Any] = []
        self.borrowed: _Simulator | None = None
        if task is not None:
            self.set_task(task)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'borrowed': None}

    @property
    def simulator(self) -> Any:
        """Meta-World's own env, for the present episode."""
        if self.borrowed is None:
            raise gymnasium.error.ResetNeeded('No episode has started. Call reset first.')
        return self.borrowed.env

    def set_task(self, task: Any) -> None:
        """Switch to a task, or a list of them, at the next reset."""
        metaworld = imports.require('metaworld', type(self).__name__)
        is_list = isinstance(task, Sequence) and not isinstance(task, metaworld.Task)
        choices = list(task) if is_list else [task]
        if not choices or not all(isinstance(choice, metaworld.Task) for choice in choices):
            raise TypeError(
                f"The task must be a metaworld.Task, from sample_tasks or a benchmark's "
                f'train_tasks, but got {task!r:.200}.'
            )
        self.choices = choices

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        if not self.choices:
            raise RuntimeError('This env has no task yet. Call set_task first.')
        task = self.choices[self.np_random.integers(len(self.choices))]
        self.suspend()
        self.borrowed = _borrow(task.env_name, self.render_mode)
        # To show or hide the goal, set_task deletes this cached space, which must then exist.
        _ = self.simulator.sawyer_observation_space
        self.simulator.set_task(task)
        self.simulator.seed(int(self.np_random.integers(2**31)))  # Its reset ignores a seed.
        return self.simulator.reset()[0], {}

    def step(self, action: Any) -> Step:
        """Take a step."""
        observation, reward, terminated, truncated, info = self.simulator.step(action)
        check_simulation(self.simulator.data)
        info['task_name'] = self.borrowed and self.borrowed.env_name
        return observation, float(reward), terminated, truncated, info

    def render(self) -> Any:
        """Draw the scene."""
        return self.simulator.render()

    def suspend(self) -> None:
        """End the episode, and let other envs use its simulator."""
        if self.borrowed is not None:
            _idle.append(self.borrowed)
            self.borrowed = None
        if len(_idle) > MAX_IDLE_SIMULATORS:
            _idle.pop(0).env.close()

    def close(self) -> None:
        """Give the simulator back, and close its window. The env can be reset again."""
        if self.borrowed is not None and self.render_mode is not None:
            self.simulator.close()
            self.borrowed = None
        self.suspend()


def _borrow(env_name: str, render_mode: str | None) -> _Simulator:
    """Return the idle simulator of this kind that was used last, or else a new one."""
    for i in reversed(range(len(_idle))):
        if _idle[i].env_name == env_name and _idle[i].render_mode == render_mode:
            return _idle.pop(i)
    classes = imports.require('metaworld', 'MetaWorldEnv').ALL_V3_ENVIRONMENTS
    return _Simulator(env_name, render_mode, classes[env_name](render_mode=render_mode))

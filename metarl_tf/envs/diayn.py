"""Tasks made from the skills that DIAYN has learned."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.actors.arrays import NUMPY
from metarl_tf.actors.layers import mlp
from metarl_tf.core import checks, spaces
from metarl_tf.core.moments import Moments
from metarl_tf.envs.batch.arrays import task_values
from metarl_tf.envs.transformed import pipeline_of, transformed_layers
from metarl_tf.envs.wrapper import Step, Wrapper, spec_of
from metarl_tf.outcomes import SUCCESS_KEYS
from metarl_tf.transforms.normalize import standardize


class DiaynEnvWrapper(Wrapper):
    """Replaces the reward by the discriminator's: log q(skill | next observation) - log p(skill).

    It keeps a copy of the discriminator as it is now. The env's own reports of success are dropped.

    Args:
        task_proposer: A trained `DIAYN`, or its policy, which `load_policy` returns.
        skills_num: Its number of skills.
        skill: The one to reward, counted from 0.
        env: An env with the observations that it was trained on.
    """

    def __init__(self, task_proposer: Any, skills_num: int, skill: int, env: gymnasium.Env) -> None:
        policy = getattr(task_proposer, 'policy', task_proposer)
        if not hasattr(policy, 'frozen_discriminator'):
            raise TypeError(f'task_proposer must be a DIAYN or its policy; got {task_proposer!r}.')
        if checks.count('skills_num', skills_num) != policy.skills_num:
            raise ValueError(
                f'skills_num is {skills_num}, but task_proposer has {policy.skills_num} skills.'
            )
        super().__init__(env, spec_of(env))
        self.skills_num = skills_num
        self.skill = checks.count('skill', skill, 0, skills_num - 1)
        self.discriminator = policy.frozen_discriminator()
        width = self.env_spec.observation_space.flat_dim
        if width != self.discriminator['width']:
            raise ValueError(
                f'The discriminator takes observations of {self.discriminator["width"]} numbers, '
                f'but the env gives {width}. RL2Env goes outside DiaynEnvWrapper.'
            )
        if pipeline_of(env).reward_normalizer:
            raise ValueError('To scale the rewards, put normalize outside DiaynEnvWrapper.')
        self.normalizer = pipeline_of(env).observation_normalizer

    def step(self, action: Any) -> Step:
        """Take a step."""
        observation, _, terminated, truncated, info = self.env.step(action)
        if self.normalizer is None:
            space = self.env_spec.observation_space
            raw = spaces.rows_of(space, [observation])
        else:
            space = self.normalizer.inner.observation_space
            raw = self.normalizer.raw_observations
        reward = self._reward(spaces.flat_rows(space, raw).astype(np.float32))
        return observation, reward, terminated, truncated, _without_success(info)

    def _reward(self, x: np.ndarray) -> float:
        if moments := self.discriminator['moments']:
            x = standardize(x, Moments(**moments)).astype(np.float32)
        x = x[:, self.discriminator['indices']]
        if (sizes := self.discriminator.get('input_sizes')) is not None:
            x = x / sizes
        for layers in self.discriminator['layers']:
            x = mlp(SimpleNamespace(**layers), x, NUMPY)
        return float(x[0, self.skill] - np.logaddexp.reduce(x[0])) + math.log(self.skills_num)


class ReachGoal(Wrapper):
    """A task family whose reward is minus the distance from the next observation to a goal.

    Up to a constant, the reward is log p(observation | goal) under a density that falls
    exponentially with the distance. Unlike a discriminator's reward it is nowhere flat. The env's
    own reports of success are dropped.

    Args:
        env: A bare env.
        goals: [M, I]: what `sample_tasks` draws from. The first applies until `set_task`.
        observation_indices: The I entries of the flat observation that count. By default, all.
    """

    def __init__(
        self, env: gymnasium.Env, goals: Any, observation_indices: Sequence[int] | None = None
    ) -> None:
        super().__init__(env, spec_of(env))
        if any(transformed_layers(env)):
            raise ValueError('ReachGoal goes inside normalize and RL2Env: its goals are raw.')
        width = self.env_spec.observation_space.flat_dim
        self.indices = checks.indices('observation_indices', observation_indices, width)
        checks.count('The number of goals', len(goals))
        self.goals = self._goals_of([{'goal': goal} for goal in goals])
        self.goal = self.goals[0]

    def sample_tasks(self, num_tasks: int) -> list[dict[str, np.ndarray]]:
        """Draw tasks."""
        return [{'goal': goal} for goal in self.np_random.choice(self.goals, num_tasks)]

    def set_task(self, task: dict[str, Any]) -> None:
        """Switch to a task, `{'goal': [I]}`. The env beneath is not told."""
        (self.goal,) = self._goals_of([task])

    def step(self, action: Any) -> Step:
        """Take a step."""
        observation, _, terminated, truncated, info = self.env.step(action)
        reached = self.env_spec.observation_space.flatten(observation)[self.indices]
        reward = -math.dist(reached, self.goal)
        return observation, reward, terminated, truncated, _without_success(info)

    def _goals_of(self, tasks: Sequence[Any]) -> np.ndarray:
        return task_values(tasks, 'goal', (len(self.indices),))


def _without_success(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if key not in SUCCESS_KEYS}

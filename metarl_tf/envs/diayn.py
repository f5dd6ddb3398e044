"""A task made from a skill that DIAYN has learned."""

import math
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.actors.layers import NumpyMLP
from metarl_tf.core import checks, spaces
from metarl_tf.core.moments import Moments
from metarl_tf.core.outcomes import SUCCESS_KEYS
from metarl_tf.envs.transformed import pipeline_of
from metarl_tf.envs.wrapper import Step, Wrapper, spec_of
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
        self.skills_num, self.skill = skills_num, checks.count('skill', skill, 0, skills_num - 1)
        self.discriminator = policy.frozen_discriminator()
        if (width := self.env_spec.observation_space.flat_dim) != self.discriminator['width']:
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
        if (normalizer := self.normalizer) is None:
            space = self.env_spec.observation_space
            raw = spaces.rows_of(space, [observation])
        else:
            space, raw = normalizer.inner.observation_space, normalizer.raw_observations
        reward = self._reward(spaces.flat_rows(space, raw).astype(np.float32))
        info = {key: value for key, value in info.items() if key not in SUCCESS_KEYS}
        return observation, reward, terminated, truncated, info

    def _reward(self, x: np.ndarray) -> float:
        if moments := self.discriminator['moments']:
            x = standardize(x, Moments(**moments)).astype(np.float32)
        x = x[:, self.discriminator['indices']]
        for layers in self.discriminator['layers']:
            x = NumpyMLP(**layers)(x)
        return float(x[0, self.skill] - np.logaddexp.reduce(x[0])) + math.log(self.skills_num)

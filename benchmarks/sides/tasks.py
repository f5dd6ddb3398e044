"""The peers' copies of our task families, as light as they can be. Actions are in [-1, 1]."""

import math
from pathlib import Path

import gymnasium
import numpy as np


class Bandit:
    observed, acted, discrete, limit = 1, 5, True, 1

    def __init__(self, rng):
        self.rng = rng

    def draw(self):
        return self.rng.uniform(0, 1, self.acted)

    def reset(self):
        return np.zeros(1)

    def step(self, action):
        return np.zeros(1), float(self.rng.random() < self.task[action]), True


class Point:
    observed, acted, discrete, limit = 2, 2, False, 100
    stride, radius = 0.1, math.sqrt(0.02)

    def __init__(self, rng):
        self.rng = rng

    def draw(self):
        return self.rng.uniform(-2, 2, 2).tolist()

    def reset(self):
        self.position = np.zeros(2)
        return self.position

    def step(self, action):
        self.position = self.position + self.stride * action
        distance = math.dist(self.position.tolist(), self.task)
        return self.position, -distance, distance < self.radius


class EndlessPoint(Point):
    radius = 0.0


class Cheetah:
    observed, acted, discrete, limit = 17, 6, False, 100

    def __init__(self, rng):
        import mujoco

        path = Path(gymnasium.__file__).parent / 'envs/mujoco/assets/half_cheetah.xml'
        self.rng, self.mujoco, self.model = rng, mujoco, mujoco.MjModel.from_xml_path(str(path))
        self.data = mujoco.MjData(self.model)

    def draw(self):
        return self.rng.uniform(0, 2)

    def reset(self):
        self.mujoco.mj_resetData(self.model, self.data)
        self.data.qpos += self.rng.uniform(-0.1, 0.1, 9)
        self.data.qvel += self.rng.normal(0, 0.1, 9)
        self.mujoco.mj_forward(self.model, self.data)
        return np.concatenate([self.data.qpos[1:], self.data.qvel])

    def step(self, action):
        data, before = self.data, self.data.qpos.item(0)
        data.ctrl[:] = action
        self.mujoco.mj_step(self.model, data, 5)
        velocity = (data.qpos.item(0) - before) / 0.05
        reward = -abs(velocity - self.task) - 0.05 * float(action @ action)
        return np.concatenate([data.qpos[1:], data.qvel]), reward, False


FAMILIES = {'bandit': Bandit, 'point': Point, 'endless_point': EndlessPoint, 'cheetah': Cheetah}


class Trial(gymnasium.Env):
    """A whole trial on a new task as one episode, seen as our `RL2Env` shows it."""

    def __init__(self, job, number=0):
        self.family = family = FAMILIES[job.env](np.random.default_rng([job.seed, number]))
        self.episodes, self.codes = job.episodes, np.eye(family.acted)
        width = family.observed + family.acted + 2
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (width,))
        self.action_space = (
            gymnasium.spaces.Discrete(family.acted)
            if family.discrete
            else gymnasium.spaces.Box(-1.0, 1.0, (family.acted,))
        )

    def reset(self, *, seed=None, options=None):
        family, self.episode, self.elapsed = self.family, 0, 0
        family.task = family.draw()
        return np.append(family.reset(), np.zeros(family.acted + 2)).astype(np.float32), {}

    def step(self, action):
        family = self.family
        observation, reward, done = family.step(action)
        self.elapsed += 1
        done = done or self.elapsed == family.limit
        if done:
            observation, self.episode, self.elapsed = family.reset(), self.episode + 1, 0
        parts = [observation, self.codes[action] if family.discrete else action, (reward, done)]
        over = self.episode == self.episodes
        return np.concatenate(parts).astype(np.float32), reward, over, False, {}


def make(env_id):
    """Return a Gymnasium env. garage's environment is too old for MuJoCo's v5, and gets v4."""
    if env_id.endswith('-v5') and env_id not in gymnasium.envs.registry:
        env_id = env_id[:-1] + '4'
    return gymnasium.make(env_id, disable_env_checker=True)

"""`MotorsEnv` as a user would write it with a batch, so that a revision without it can learn it."""

import gymnasium
import numpy as np

N_MOTORS = 4


class Batch:
    def __init__(self, n, wiring):
        self.positions, self.wirings = np.zeros((n, N_MOTORS)), np.tile(wiring, (n, 1, 1))

    def set_tasks(self, rows, tasks):
        self.wirings[rows] = tasks

    def reset(self, rows, seeds):
        self.positions[rows] = [np.random.default_rng(x).uniform(-1, 1, N_MOTORS) for x in seeds]
        return self.positions[rows].astype(np.float32)

    def step(self, rows, actions):
        self.positions[rows] += 0.1 * np.einsum('nam,nm->na', self.wirings[rows], actions)
        positions, ended = self.positions[rows], np.zeros(len(rows), bool)
        return positions.astype(np.float32), -np.linalg.norm(positions, axis=1), ended, ended, {}


class Motors(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (N_MOTORS,))
    action_space = gymnasium.spaces.Box(-1, 1, (N_MOTORS,))
    max_episode_length = 30

    def __init__(self):
        self.plant = Batch(1, np.eye(N_MOTORS))

    def batched(self, n):
        return Batch(n, self.plant.wirings[0])

    def sample_tasks(self, n):
        senses = self.np_random.choice([-1.0, 1.0], (n, N_MOTORS))
        return [self.np_random.permutation(np.diag(row)) for row in senses]

    def set_task(self, task):
        self.plant.set_tasks([0], [task])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.plant.reset([0], [self.np_random])[0], {}

    def step(self, action):
        positions, rewards, *_ = self.plant.step([0], action[None])
        return positions[0], rewards[0], False, False, {}

"""Time a plain PyTorch RL2-PPO that is batched as ours is. Runs in Stable-Baselines3's environment.

It shows what is owed to the design and what to the framework. It has no wrappers, checks or logs,
and takes every episode to be of full length.

Usage: torch_rl2.py {cheetah,point} EPOCHS THREADS MODEL_XML
The last line of output is a JSON list of the seconds that each epoch took. The line before it gives
each epoch's mean return.
"""

import json
import math
import sys
import time

import mujoco
import numpy as np
import scipy.signal
import torch
from torch import nn

TASKS, EPISODES, STEPS, HIDDEN, PASSES = 10, 4, 100, 64, 10
DISCOUNT, LAMBDA, CLIP = 0.99, 0.95, 0.2
rng = np.random.default_rng(1)


class Point:
    observed, acted, bound = 2, 2, 0.1

    def new_task(self):
        self.goal = rng.uniform(-2, 2, 2).tolist()

    def reset(self):
        self.position = np.zeros(2)
        return self.position

    def step(self, action):
        self.position = self.position + action
        return self.position, -math.dist(self.position.tolist(), self.goal)


class Cheetah:
    observed, acted, bound = 17, 6, 1.0

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_path(sys.argv[4])
        self.data = mujoco.MjData(self.model)

    def new_task(self):
        self.target = rng.uniform(0, 2)

    def reset(self):
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos += rng.uniform(-0.1, 0.1, 9)
        self.data.qvel += rng.normal(0, 0.1, 9)
        mujoco.mj_forward(self.model, self.data)
        return np.concatenate([self.data.qpos[1:], self.data.qvel])

    def step(self, action):
        data, before = self.data, self.data.qpos.item(0)
        data.ctrl[:] = action
        mujoco.mj_step(self.model, data, 5)
        velocity = (data.qpos.item(0) - before) / 0.05
        reward = -abs(velocity - self.target) - 0.05 * float(action @ action)
        return np.concatenate([data.qpos[1:], data.qvel]), reward


class Policy(nn.Module):
    def __init__(self, width, acted):
        super().__init__()
        self.memory, self.mean = nn.GRU(width, HIDDEN), nn.Linear(HIDDEN, acted)
        self.log_std = nn.Parameter(torch.full((acted,), math.log(0.6)))

    def forward(self, inputs):
        means = self.mean(self.memory(inputs)[0])
        return torch.distributions.Normal(means, self.log_std.exp(), validate_args=False)


@torch.no_grad()
def sample(policy, envs):
    """Return inputs, actions and rewards, each [T, tasks, ...]."""
    observed, acted, bound = envs[0].observed, envs[0].acted, envs[0].bound
    length, weights = EPISODES * STEPS, policy.memory.all_weights[0]
    inputs = np.zeros((length + 1, TASKS, observed + acted + 2), np.float32)
    rewards, state = np.zeros((length, TASKS)), torch.zeros(TASKS, HIDDEN)
    actions = torch.randn(length, TASKS, acted) * policy.log_std.exp()
    for env in envs:
        env.new_task()
    for t in range(length):
        if t % STEPS == 0:
            inputs[t, :, :observed], inputs[t, :, -1] = [env.reset() for env in envs], t > 0
        state = torch.gru_cell(torch.from_numpy(inputs[t]), state, *weights)
        actions[t] += policy.mean(state)
        taken = bound * actions[t].numpy().clip(-1, 1)
        seen, rewards[t] = zip(*map(type(envs[0]).step, envs, taken), strict=True)
        following = inputs[t + 1]
        following[:, :observed], following[:, observed:-2] = seen, taken
        following[:, -2] = rewards[t]
    return inputs[:-1], actions, rewards


def discounted(values, factor):
    return scipy.signal.lfilter([1], [1, -factor], values[::-1], axis=0)[::-1]


def features(inputs):
    clock = np.broadcast_to(np.linspace(0, 1, len(inputs))[:, None, None], (len(inputs), TASKS, 1))
    x = inputs.clip(-10, 10)
    return np.concatenate([x, x**2, clock, clock**2, clock**3, clock**0], -1)


def main(family, n_epochs, threads):
    torch.manual_seed(1)
    torch.set_num_threads(threads)
    envs = [{'point': Point, 'cheetah': Cheetah}[family]() for _ in range(TASKS)]
    policy = Policy(envs[0].observed + envs[0].acted + 2, envs[0].acted)
    optimizer = torch.optim.Adam(policy.parameters(), 1.5e-3, fused=True)
    coefficients, seconds, returns = None, [], []
    for _ in range(n_epochs):
        start = time.perf_counter()
        inputs, actions, rewards = sample(policy, envs)
        table = features(inputs)
        values = 0 * rewards if coefficients is None else table @ coefficients
        errors = rewards + DISCOUNT * np.roll(values, -1, 0) - values
        errors[-1] = rewards[-1] - values[-1]
        advantages = discounted(errors, DISCOUNT * LAMBDA)
        advantages = torch.tensor((advantages - advantages.mean()) / advantages.std()).float()
        flat = table.reshape(-1, table.shape[-1])
        gram = flat.T @ flat + 1e-5 * len(flat) * np.eye(flat.shape[1])
        coefficients = np.linalg.solve(gram, flat.T @ discounted(rewards, DISCOUNT).ravel())

        inputs, old = torch.from_numpy(inputs), None
        for _ in range(PASSES):
            log_probs = policy(inputs).log_prob(actions).sum(-1)
            old = log_probs.detach() if old is None else old
            ratio = (log_probs - old).exp()
            gains = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            optimizer.zero_grad()
            (-gains.mean()).backward()
            nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
            optimizer.step()
        seconds.append(time.perf_counter() - start)
        returns.append(round(rewards.mean() * STEPS, 1))
    print(json.dumps(returns))
    print(json.dumps(seconds))


if __name__ == '__main__':
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))

"""A plain PyTorch RL2-PPO with the recipe of our defaults, and no checks or logs.

It has what acts on the point task: standardised inputs and their changes, the product readout, the
loss on the task, small batches, Muon, and the falling rate. Arrays are [T, N, ...].
"""

import math

import numpy as np
import torch
from torch import distributions, nn

from benchmarks.sides import recipe, stopwatch, tasks
from benchmarks.sides.torch_rl2 import CLIP, WIDTH, ValueHead, discounted, hidden, sample

TASK = tasks.Point
INPUTS = TASK.observed + TASK.acted + 2
MOST_TRIALS = 64


class Policy(nn.Module):
    discrete = False

    def __init__(self):
        super().__init__()
        self.encoder, self.memory = hidden(2 * INPUTS), nn.GRU(WIDTH, WIDTH)
        self.mixed = hidden(2 * WIDTH)
        self.gains, self.values = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.last, self.goal = nn.Linear(2 * WIDTH, TASK.acted), nn.Linear(WIDTH, 2)
        self.log_std = nn.Parameter(torch.full((TASK.acted,), math.log(recipe.STD)))
        for name, weights in self.named_parameters():
            if 'bias' in name or 'goal' in name:
                nn.init.zeros_(weights)
            elif 'weight' in name:
                (nn.init.orthogonal_ if '_hh' in name else nn.init.xavier_uniform_)(weights)
        nn.init.normal_(self.last.weight, std=0.01 / math.sqrt(2 * WIDTH))
        self.count, self.mean, self.square = 0, torch.zeros(INPUTS), torch.ones(INPUTS)

    def measure(self, inputs):
        """Add [S, I] inputs to the statistics."""
        self.count += len(inputs)
        self.mean += len(inputs) / self.count * (inputs.mean(0) - self.mean)
        self.square += len(inputs) / self.count * ((inputs**2).mean(0) - self.square)

    def encode(self, inputs, before):
        scale = (self.square - self.mean**2).clamp(min=1e-8).rsqrt()
        changes = (inputs - before) * scale
        changes = changes.sign() * (changes.abs() / recipe.SMALL_CHANGE).log1p() / 2
        return self.encoder(torch.cat([(inputs - self.mean) * scale, changes], -1))

    def read(self, states, encoded):
        mixed = self.mixed(torch.cat([states, encoded], -1))
        return torch.cat([mixed, self.gains(states) * self.values(encoded)], -1)

    def forward(self, inputs):
        """Return the actions' distribution, the features and the memory's states."""
        encoded = self.encode(inputs, torch.cat([inputs[:1], inputs[:-1]]))
        states = self.memory(encoded)[0]
        features = self.read(states, encoded)
        normal = distributions.Normal(self.last(features), self.log_std.exp(), validate_args=False)
        return distributions.Independent(normal, 1, validate_args=False), features, states

    def new_agent(self, n):
        state, before = torch.zeros(n, WIDTH), None
        weights, std = self.memory.all_weights[0], self.log_std.exp()

        @torch.no_grad()
        def act(observations):
            nonlocal state, before
            inputs = torch.tensor(observations)
            encoded = self.encode(inputs, inputs if before is None else before)
            state, before = torch.gru_cell(encoded, state, *weights), inputs
            means = self.last(self.read(state, encoded))
            return means.numpy(), (means + std * torch.randn_like(means)).numpy()

        return act


def prepare(policy, value, envs):
    """Sample a trial in each env, and return the loss's arrays."""
    inputs, actions, rewards, mask = sample(policy, envs)
    inputs, actions = torch.from_numpy(inputs), torch.from_numpy(actions)
    policy.measure(inputs[mask])
    clock = torch.linspace(0, 1, 2 * TASK.limit)[: len(inputs), None, None].expand(-1, len(envs), 1)
    with torch.no_grad():
        distribution, features, _ = policy(inputs)
    values = value.predict(inputs, features, clock) * mask
    errors = rewards + recipe.DISCOUNT * np.concatenate([values[1:], 0 * values[:1]]) - values
    advantages = discounted(errors, recipe.DISCOUNT * recipe.GAE_LAMBDA)
    returns = advantages + values
    value.fit(returns, mask)
    advantages = (advantages - advantages[mask].mean()) / advantages[mask].std()
    goals = np.array([[env.family.task for env in envs]]) / recipe.GOAL_STD
    floats = (torch.tensor(x, dtype=torch.float32) for x in (goals, advantages, returns, mask))
    return inputs, actions, distribution.log_prob(actions), clock, *floats


def loss(policy, value, share, inputs, actions, old, clock, goals, advantages, returns, mask):
    """Return the loss, and an estimate of the divergence from the policy that sampled."""
    distribution, features, states = policy(inputs)
    log_ratio = (distribution.log_prob(actions) - old) * mask
    ratio = log_ratio.exp()
    losses = -torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    losses += 0.5 * value.errors(features, clock, returns)
    losses += recipe.TASK_WEIGHT * ((policy.goal(states) - goals) ** 2).sum(-1)
    losses += recipe.BOUND_WEIGHT * ((distribution.mean.abs() - 1).relu() ** 2).sum(-1)
    losses -= share * recipe.ENTROPY * distribution.entropy()
    return (losses * mask).sum() / mask.sum(), float(
        (log_ratio.detach() ** 2).sum() / mask.sum()
    ) / 2


def optimizers_of(parameters):
    wide = [x for x in parameters if x.ndim == 2 and min(x.shape) >= recipe.NARROWEST]
    rest = [x for x in parameters if not any(x is each for each in wide)]
    muon = {'weight_decay': recipe.MUON_DECAY, 'momentum': recipe.MOMENTUM}
    return (
        torch.optim.Muon(wide, recipe.MUON_RATE, adjust_lr_fn='match_rms_adamw', **muon),
        torch.optim.Adam(rest, recipe.RATE, fused=True),
    )


def train(job, watch):
    torch.manual_seed(job.seed)
    torch.set_num_threads(job.threads)
    envs = [tasks.Trial(job, i) for i in range(MOST_TRIALS)]
    policy, value = Policy(), ValueHead()
    parameters = [*policy.parameters(), *value.parameters()]
    optimizers, watch.new_agent = optimizers_of(parameters), policy.new_agent
    steps, updates, brake, n_trials = 0, 0, 1.0, recipe.TRIALS
    while not (steps and watch.lap(steps)):
        arrays, share = prepare(policy, value, envs[:n_trials]), recipe.share_after(updates)
        for optimizer in optimizers:
            optimizer.param_groups[0]['lr'] = optimizer.defaults['lr'] * share * brake
        divergences = []
        for _ in range(recipe.PASSES):
            for trials in torch.randperm(n_trials).tensor_split(recipe.MINIBATCHES):
                total, divergence = loss(policy, value, share, *(x[:, trials] for x in arrays))
                divergences.append(divergence)
                total.backward()
                nn.utils.clip_grad_norm_(parameters, 0.5)
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
        excess = np.clip(np.mean(divergences) / (recipe.BRAKING_KL * share), 1 / 3, 3)
        brake = float(np.clip(brake / excess**0.1, 0.01, 1))
        taken = int(arrays[-1].sum())
        steps, updates = steps + taken, updates + 1
        n_trials = min(round(n_trials * recipe.STEPS_PER_UPDATE / taken), MOST_TRIALS)


if __name__ == '__main__':
    stopwatch.main({'default_rl2_ppo': train})

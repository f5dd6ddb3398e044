"""A plain PyTorch RL2-PPO with our networks, batched as ours is, and with no checks or logs.

It shows what is owed to the design and what to the framework. Arrays are [T, N, ...].
"""

import math

import numpy as np
import scipy.signal
import torch
from torch import distributions, nn

from benchmarks.sides import stopwatch, tasks

WIDTH, CLIP = 64, 0.2


def hidden(size):
    return nn.Sequential(nn.Linear(size, WIDTH), nn.ReLU())


class Policy(nn.Module):
    def __init__(self, family, bare):
        super().__init__()
        inputs, self.bare, self.discrete = family.observed + family.acted + 2, bare, family.discrete
        self.encoder = nn.Identity() if bare else hidden(inputs)
        self.memory = nn.GRU(inputs if bare else WIDTH, WIDTH)
        self.hidden = nn.Identity() if bare else hidden(2 * WIDTH)
        self.last = nn.Linear(WIDTH, family.acted)
        self.log_std = nn.Parameter(torch.full((family.acted,), math.log(0.6)))
        for name, weights in self.named_parameters():
            if 'bias' in name:
                nn.init.zeros_(weights)
            elif 'weight' in name:
                (nn.init.orthogonal_ if '_hh' in name else nn.init.xavier_uniform_)(weights)
        nn.init.normal_(self.last.weight, std=0.01 / math.sqrt(WIDTH))

    def features(self, inputs):
        encoded = self.encoder(inputs)
        return self.joined(self.memory(encoded)[0], encoded)

    def joined(self, state, encoded):
        return state if self.bare else torch.cat([state, encoded], -1)

    def distribution(self, features):
        outputs = self.last(self.hidden(features))
        if self.discrete:
            return distributions.Categorical(logits=outputs, validate_args=False)
        normal = distributions.Normal(outputs, self.log_std.exp(), validate_args=False)
        return distributions.Independent(normal, 1, validate_args=False)

    def new_agent(self, n):
        state, weights, std = torch.zeros(n, WIDTH), self.memory.all_weights[0], self.log_std.exp()

        @torch.no_grad()
        def act(observations):
            nonlocal state
            encoded = self.encoder(torch.from_numpy(observations))
            state = torch.gru_cell(encoded, state, *weights)
            outputs = self.last(self.hidden(self.joined(state, encoded)))
            if self.discrete:
                return None, torch.multinomial(outputs.softmax(-1), 1)[:, 0].numpy()
            return outputs.numpy(), (outputs + std * torch.randn_like(outputs)).numpy()

        return act


def sample(policy, envs):
    """Return the inputs, actions, rewards and mask of one trial in each env."""
    act, running, ticks = policy.new_agent(len(envs)), np.ones(len(envs), bool), []
    inputs = np.array([env.reset()[0] for env in envs])
    while running.any():
        actions, rewards = act(inputs)[1], np.zeros(len(envs))
        ticks.append((inputs.copy(), actions, rewards, running.copy()))
        taken = actions if policy.discrete else actions.clip(-1, 1)
        for i in np.flatnonzero(running).tolist():
            inputs[i], rewards[i], over, _, _ = envs[i].step(taken[i])
            running[i] = not over
    return map(np.array, zip(*ticks, strict=True))


def discounted(values, factor):
    return scipy.signal.lfilter([1], [1, -factor], values[::-1], axis=0)[::-1].copy()


class LinearValue:
    """Least squares on the inputs, their squares and the clock."""

    coefficients = None

    def predict(self, inputs, features, clock):
        x, clock = inputs.clip(-10, 10), clock.numpy()
        self.table = np.concatenate([x, x**2, clock, clock**2, clock**3, clock**0], -1)
        return 0 * x[..., 0] if self.coefficients is None else self.table @ self.coefficients

    def fit(self, returns, mask):
        table = self.table[mask].astype(float)
        gram = table.T @ table + 1e-5 * len(table) * np.eye(table.shape[1])
        self.coefficients = np.linalg.solve(gram, table.T @ returns[mask])

    def parameters(self):
        return []

    def errors(self, features, clock, returns):
        return 0.0


class ValueHead(nn.Module):
    """Learns standardised returns, and keeps its predictions as the standardisation moves."""

    def __init__(self):
        super().__init__()
        self.hidden, self.last = hidden(2 * WIDTH + 1), nn.Linear(WIDTH, 1)
        self.batches, self.mean, self.std = 0, 0.0, 1.0
        for weights in self.last.parameters():
            nn.init.zeros_(weights)

    def forward(self, features, clock):
        return self.last(self.hidden(torch.cat([features, clock], -1)))[..., 0]

    @torch.no_grad()
    def predict(self, inputs, features, clock):
        return self(features, clock).numpy() * self.std + self.mean

    @torch.no_grad()
    def fit(self, returns, mask):
        share = 1 / (min(self.batches, 10) + 1)
        mean = self.mean + share * (returns[mask].mean() - self.mean)
        squares = (1 - share) * (self.std**2 + self.mean**2) + share * (returns[mask] ** 2).mean()
        std = math.sqrt(max(squares - mean**2, 1e-8))
        if self.batches:
            self.last.weight *= self.std / std
            self.last.bias.copy_((self.last.bias * self.std + self.mean - mean) / std)
        self.batches, self.mean, self.std = self.batches + 1, float(mean), std

    def errors(self, features, clock, returns):
        return (self(features, clock) - (returns - self.mean) / self.std) ** 2


def prepare(job, policy, value, inputs, actions, rewards, mask):
    """Estimate the advantages, fit the baseline, and return the loss's arrays."""
    clock = torch.linspace(0, 1, job.episodes * tasks.FAMILIES[job.env].limit)[: len(inputs)]
    clock = clock[:, None, None].expand(-1, job.trials, 1)
    with torch.no_grad():
        features = policy.features(torch.from_numpy(inputs))
        old = policy.distribution(features).log_prob(torch.from_numpy(actions))
    values = value.predict(inputs, features, clock) * mask
    errors = rewards + job.discount * np.concatenate([values[1:], 0 * values[:1]]) - values
    advantages = discounted(errors, job.discount * job.gae_lambda)
    returns = discounted(rewards, job.discount) if job.bare else advantages + values
    value.fit(returns, mask)
    advantages = (advantages - advantages[mask].mean()) / advantages[mask].std()
    floats = (torch.tensor(x, dtype=torch.float32) for x in (advantages, returns, mask))
    return torch.from_numpy(inputs), torch.from_numpy(actions), old, clock, *floats


def loss(job, policy, value, inputs, actions, old, clock, advantages, returns, mask):
    features = policy.features(inputs)
    distribution = policy.distribution(features)
    ratio = ((distribution.log_prob(actions) - old) * mask).exp()
    gains = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    if job.entropy:
        gains = gains + job.entropy * distribution.entropy()
    return ((0.5 * value.errors(features, clock, returns) - gains) * mask).sum() / mask.sum()


def rl2_ppo(job, watch):
    torch.manual_seed(job.seed)
    torch.set_num_threads(job.threads)
    envs = [tasks.Trial(job, i) for i in range(job.trials)]
    policy, value = Policy(envs[0].family, job.bare), LinearValue() if job.bare else ValueHead()
    parameters = [*policy.parameters(), *value.parameters()]
    optimizer = torch.optim.Adam(parameters, job.rate, fused=True)
    watch.new_agent, steps = policy.new_agent, 0
    while not (steps and watch.lap(steps)):
        arrays = prepare(job, policy, value, *sample(policy, envs))
        steps += int(arrays[-1].sum())
        for _ in range(job.passes):
            for trials in torch.randperm(job.trials).tensor_split(job.minibatches):
                optimizer.zero_grad()
                loss(job, policy, value, *(array[:, trials] for array in arrays)).backward()
                nn.utils.clip_grad_norm_(parameters, 0.5)
                optimizer.step()


if __name__ == '__main__':
    stopwatch.main({'rl2_ppo': rl2_ppo})

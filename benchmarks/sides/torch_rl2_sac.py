"""A plain PyTorch RL2-SAC with our networks and our passes through them, and no checks or logs.

Arrays are [T, N, ...]. Every trial is of full length.
"""

import copy
import math

import numpy as np
import torch
from torch import nn

from benchmarks.sides import stopwatch, tasks

MEMORY, HIDDEN, DISCOUNT, TAU = 64, 64, 0.95, 0.02


class Body(nn.Module):
    def __init__(self, family):
        super().__init__()
        self.sizes = 2 * family.observed, 2 * family.acted, 4
        self.embeddings = nn.ModuleList(map(nn.Linear, self.sizes, (32, 16, 16)))
        self.memory = nn.GRU(64, MEMORY)

    def forward(self, inputs, state=None):
        last, state = state or (inputs[:1], None)
        changes = inputs.diff(dim=0, prepend=last)
        both = torch.stack([inputs, changes.sign() * (changes.abs() / 0.03).log1p() / 2], -1)
        pairs = zip(self.embeddings, both.flatten(-2).split(self.sizes, -1), strict=True)
        encoded = torch.cat([layer(part) for layer, part in pairs], -1).relu()
        remembered, state = self.memory(encoded, state)
        return torch.cat([remembered, encoded], -1), (inputs[-1:], state)


def rest(outputs):
    hidden = nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(HIDDEN, outputs))


class Actor(nn.Module):
    def __init__(self, family):
        super().__init__()
        self.body = Body(family)
        self.head = nn.Sequential(nn.Linear(MEMORY + 64, HIDDEN), rest(2 * family.acted))

    def forward(self, inputs, state=None):
        features, state = self.body(inputs, state)
        mean, log_std = self.head(features).chunk(2, -1)
        log_std, noise = log_std.clamp(-14, 2), torch.randn_like(mean)
        u = mean + log_std.exp() * noise
        log_slope = 2 * (math.log(2) - u - nn.functional.softplus(-2 * u))
        entropy = 0.5 * (noise**2 + math.log(2 * math.pi)) + log_std + log_slope
        return u.tanh(), entropy.sum(-1), state


class Critics(nn.Module):
    def __init__(self, family):
        super().__init__()
        self.body = Body(family)
        self.firsts = nn.ModuleList(nn.Linear(MEMORY + 64 + 2, HIDDEN) for _ in range(2))
        self.acted = nn.ModuleList(nn.Linear(family.acted, HIDDEN) for _ in range(2))
        self.rests = nn.ModuleList(rest(1) for _ in range(2))

    def situations(self, inputs, clock):
        features = torch.cat([self.body(inputs)[0], clock], -1)
        return [first(features) for first in self.firsts]

    def values(self, situations, actions):
        parts = zip(situations, self.acted, self.rests, strict=True)
        return torch.stack([rest(x + acted(actions))[..., 0] for x, acted, rest in parts])


@torch.no_grad()
def sample(actor, envs, steps):
    """Return the inputs, actions and rewards of one trial in each env, padded to steps + 1."""
    inputs, state, ticks = np.array([env.reset()[0] for env in envs]), None, []
    for _ in range(steps):
        actions, _, state = actor(torch.from_numpy(inputs)[None], state)
        outcomes = [env.step(a) for env, a in zip(envs, actions[0].numpy(), strict=True)]
        ticks.append((inputs, actions[0].numpy(), [outcome[1] for outcome in outcomes]))
        inputs = np.array([outcome[0] for outcome in outcomes])
    ticks.append((inputs, *ticks[-1][1:]))
    return [torch.tensor(np.array(x), dtype=torch.float32) for x in zip(*ticks, strict=True)]


def rl2_sac(job, watch):
    torch.manual_seed(job.seed)
    torch.set_num_threads(job.threads)
    envs, span = [tasks.Trial(job, i) for i in range(job.trials)], job.episodes * job.limit
    actor, critics = Actor(envs[0].family), Critics(envs[0].family)
    target, log_alpha = copy.deepcopy(critics), torch.tensor(-2.0, requires_grad=True)
    own, theirs = [*actor.parameters(), log_alpha], [*critics.parameters()]
    optimizer = torch.optim.Adam(own + theirs, 1e-3, fused=True)
    ticks, length = torch.arange(span + 1), job.window
    clocks = torch.stack([ticks / span, ticks % job.limit / job.limit], -1)
    steps, stored = 0, [[], [], []]
    while not (steps and watch.lap(steps)):
        for column, new in zip(stored, sample(actor, envs, span), strict=True):
            column.append(new)
        columns, steps = [torch.cat(column, 1) for column in stored], steps + job.trials * span
        for _ in range(job.updates):
            times = torch.randint(span - length + 1, (job.sequences,)) + ticks[: length + 1, None]
            trials = torch.randint(columns[0].shape[1], (job.sequences,))
            (inputs, taken, rewards), clock = (x[times, trials] for x in columns), clocks[times]
            actions, entropies, _ = actor(inputs)
            bonuses = log_alpha.exp().detach() * entropies
            with torch.no_grad():
                later = target.values(target.situations(inputs, clock), actions).amin(0) + bonuses
                targets = rewards[:-1] + DISCOUNT * (times[1:] < span) * later[1:]
            situations = critics.situations(inputs[:-1], clock[:-1])
            errors = critics.values(situations, taken[:-1]) - targets
            earned = critics.values([x.detach() for x in situations], actions[:-1]).amin(0)
            surplus = entropies.mean().detach() + actions.shape[-1]
            optimizer.zero_grad()
            (errors**2).sum(0).mean().backward(inputs=theirs)
            (log_alpha * surplus - (earned + bonuses[:-1]).mean()).backward(inputs=own)
            optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_([*target.parameters()], theirs, TAU)


if __name__ == '__main__':
    stopwatch.main({'rl2_sac': rl2_sac})

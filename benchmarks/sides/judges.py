"""One test for every side's policy, on tasks and starts that no run trains on.

A judge calls `new_agent(n)` for a function from [n, O] observations to a pair of [n, ...] actions:
those with no noise, and those as sampled. The function keeps the memory of its n envs.
"""

import numpy as np

from benchmarks.sides import tasks

SEED = 2**31


def score(job, new_agent):
    return {'bandit': bandit, 'point': point}.get(job.env, plain)(job, new_agent)


def plain(job, new_agent):
    """Return the mean return of some episodes with no noise."""
    envs = [tasks.make(job.env) for _ in range(job.n_tests)]
    observations = np.array([env.reset(seed=SEED + i)[0] for i, env in enumerate(envs)])
    act, total, running = new_agent(len(envs)), 0.0, set(range(len(envs)))
    while running:
        actions = act(observations.astype(np.float32))[0]
        for i in sorted(running):
            observations[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            total += float(reward)
            if terminated or truncated:
                running.remove(i)
    return total / len(envs)


def bandit(job, new_agent):
    """Return a trial's expected reward: the summed odds of the arms that are sampled."""
    rng, n, arms = np.random.default_rng(SEED), job.n_tests, tasks.Bandit.acted
    odds, inputs = rng.uniform(0, 1, (n, arms)), np.zeros((n, 1 + arms + 2))
    act, total = new_agent(n), 0.0
    for _ in range(job.episodes):
        pulled = act(inputs.astype(np.float32))[1]
        chances = odds[np.arange(n), pulled]
        total += chances.mean()
        paid = rng.random(n) < chances
        inputs = np.column_stack([np.zeros(n), np.eye(arms)[pulled], paid, np.ones(n)])
    return float(total)


def point(job, new_agent):
    """Return the share of goals that a trial's last episode, which has no noise, reaches."""
    n, family = job.n_tests, tasks.Point
    goals, inputs = np.random.default_rng(SEED).uniform(-2, 2, (n, 2)), np.zeros((n, 6))
    act, left, elapsed, succeeded = new_agent(n), np.full(n, job.episodes), np.zeros(n), np.zeros(n)
    while (left > 0).any():
        modes, samples = act(inputs.astype(np.float32))
        actions = np.where((left > 1)[:, None], samples, modes).clip(-1, 1)
        positions = inputs[:, :2] + family.stride * actions
        distances = np.linalg.norm(positions - goals, axis=1)
        reached = distances < family.radius
        done = reached | (elapsed + 1 == family.limit)
        succeeded += reached & (left == 1)
        left, elapsed = left - done, (elapsed + 1) * ~done
        inputs = np.column_stack([positions * ~done[:, None], actions, -distances, done])
    return float(succeeded.mean())

"""A plain JAX RL2-PPO on the endless point task: env, rollout and update in one jitted call.

It has our bare GRU and linear baseline, and no checks or logs. Arrays are [T, N, ...].
"""

import functools

import jax
import jax.numpy as jnp
import optax
from jax.nn import initializers

from benchmarks.sides import stopwatch, tasks

WIDTH, CLIP = 64, 0.2
TASK = tasks.EndlessPoint
INPUTS = TASK.observed + TASK.acted + 2


def new_policy(key):
    keys = jax.random.split(key, 3)
    return {
        'inputs': initializers.glorot_uniform()(keys[0], (INPUTS, 3 * WIDTH)),
        'recurrent': initializers.orthogonal()(keys[1], (WIDTH, 3 * WIDTH)),
        'biases': jnp.zeros((2, 3 * WIDTH)),
        'last': 0.01 / WIDTH**0.5 * jax.random.normal(keys[2], (WIDTH, TASK.acted)),
        'last_bias': jnp.zeros(TASK.acted),
        'log_std': jnp.full(TASK.acted, jnp.log(0.6), jnp.float32),
    }


def project(policy, inputs):
    return inputs @ policy['inputs'] + policy['biases'][0]


def remember(policy, state, projected):
    recurrent = state @ policy['recurrent'] + policy['biases'][1]
    gates = jax.nn.sigmoid(projected[:, : 2 * WIDTH] + recurrent[:, : 2 * WIDTH])
    keep, reset = jnp.split(gates, 2, -1)
    candidate = jnp.tanh(projected[:, 2 * WIDTH :] + reset * recurrent[:, 2 * WIDTH :])
    return keep * state + (1 - keep) * candidate


def means(policy, states):
    return states @ policy['last'] + policy['last_bias']


def log_density(policy, noise):
    """Leaves out the constant, which cancels in a ratio."""
    return (-0.5 * noise**2 - policy['log_std']).sum(-1)


def sample(job, policy, key):
    """Return the inputs, actions, log-densities and rewards of one trial on each new task."""
    n, length, keys = job.trials, job.episodes * job.limit, jax.random.split(key)
    goals = jax.random.uniform(keys[0], (n, 2), minval=-2, maxval=2)
    noise = jax.random.normal(keys[1], (length, n, TASK.acted))
    ends = (jnp.arange(1, length + 1) % job.limit == 0).astype(jnp.float32)

    def step(carried, given):
        (inputs, state), (draw, end) = carried, given
        state = remember(policy, state, project(policy, inputs))
        actions = means(policy, state) + jnp.exp(policy['log_std']) * draw
        taken = actions.clip(-1, 1)
        positions = inputs[:, :2] + TASK.stride * taken
        rewards = -jnp.linalg.norm(positions - goals, axis=1)
        following = jnp.column_stack([positions * (1 - end), taken, rewards, jnp.full(n, end)])
        return (following, state), (inputs, actions, rewards)

    start = jnp.zeros((n, INPUTS)), jnp.zeros((n, WIDTH))
    inputs, actions, rewards = jax.lax.scan(step, start, (noise, ends))[1]
    return inputs, actions, log_density(policy, noise), rewards


def discounted(values, factor):
    def step(later, value):
        return (value + factor * later,) * 2

    return jax.lax.scan(step, jnp.zeros_like(values[0]), values, reverse=True)[1]


def linear_values(inputs, returns):
    """Fit the returns by least squares on the inputs, their squares and the clock."""
    x = ((inputs - inputs.mean((0, 1))) / (inputs.std((0, 1)) + 1e-8)).clip(-10, 10)
    clock = jnp.linspace(0, 1, len(x))[:, None, None] + jnp.zeros_like(x[..., :1])
    table = jnp.concatenate([x, x**2, *(clock**power for power in range(4))], -1)
    rows = table.reshape(-1, table.shape[-1])
    gram = rows.T @ rows + 1e-4 * len(rows) * jnp.eye(rows.shape[1])
    return table @ jnp.linalg.solve(gram, rows.T @ returns.ravel())


def loss(policy, inputs, actions, old, advantages):
    def step(state, projected):
        return (remember(policy, state, projected),) * 2

    states = jax.lax.scan(step, jnp.zeros((inputs.shape[1], WIDTH)), project(policy, inputs))[1]
    noise = (actions - means(policy, states)) / jnp.exp(policy['log_std'])
    ratio = jnp.exp(log_density(policy, noise) - old)
    return -jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages).mean()


def epoch(job, optimizer, policy, moments, key):
    """Sample and update. Return what the next epoch takes, and an episode's mean return."""
    key, own = jax.random.split(key)
    inputs, actions, old, rewards = sample(job, policy, own)
    values = linear_values(inputs, discounted(rewards, job.discount))
    errors = rewards + job.discount * jnp.concatenate([values[1:], 0 * values[:1]]) - values
    advantages = discounted(errors, job.discount * job.gae_lambda)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    def update(carried, _):
        gradient = jax.grad(loss)(carried[0], inputs, actions, old, advantages)
        changes, moments = optimizer.update(gradient, carried[1])
        return (optax.apply_updates(carried[0], changes), moments), None

    (policy, moments), _ = jax.lax.scan(update, (policy, moments), length=job.passes)
    return (policy, moments, key), rewards.mean() * job.limit


def epochs(job):
    """Train, and yield each epoch's mean return."""
    assert (job.env, job.bare, job.minibatches, job.entropy) == ('endless_point', True, 1, 0)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(job.rate))
    first, key = jax.random.split(jax.random.key(job.seed))
    policy, run = new_policy(first), jax.jit(functools.partial(epoch, job, optimizer))
    carried = policy, optimizer.init(policy), key
    while True:
        carried, score = jax.block_until_ready(run(*carried))
        yield float(score)


def rl2_ppo(job, watch):
    for done, _ in enumerate(epochs(job), 1):
        if watch.lap(done * job.trials * job.episodes * job.limit):
            return


if __name__ == '__main__':
    stopwatch.main({'rl2_ppo': rl2_ppo})

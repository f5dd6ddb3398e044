"""A plain JAX RL2-PPO with the recipe of our defaults: a whole epoch in one jitted call.

It learns the endless point task, and has no checks or logs. Its statistics and the scale of its
values are running means, and its rate has no brake. Arrays are [T, N, ...].
"""

import jax
import jax.numpy as jnp
import optax
from jax.nn import initializers

from benchmarks.sides import recipe, stopwatch
from benchmarks.sides.jax_rl2 import CLIP, INPUTS, TASK, WIDTH, discounted, log_density, remember

LENGTH, UPDATES_PER_EPOCH = 2 * TASK.limit, 8
LAYERS = {
    'encoder': (2 * INPUTS, WIDTH),
    'gates': (WIDTH, 3 * WIDTH),
    'mixed': (2 * WIDTH, WIDTH),
    'gains': (WIDTH, WIDTH),
    'values': (WIDTH, WIDTH),
    'critic': (2 * WIDTH + 1, WIDTH),
    'means': (2 * WIDTH, TASK.acted),
    'value': (WIDTH, 1),
    'goal': (WIDTH, 2),
}


def new_policy(key):
    first, *keys = jax.random.split(key, len(LAYERS) + 1)
    policy = {
        'recurrent': initializers.orthogonal()(first, (WIDTH, 3 * WIDTH)),
        'biases': jnp.zeros((2, 3 * WIDTH)),
        'log_std': jnp.full(TASK.acted, jnp.log(recipe.STD), jnp.float32),
    }
    for (name, shape), own in zip(LAYERS.items(), keys, strict=True):
        size = 0.01 if name in ('means', 'value', 'goal') else 1
        policy[name] = size * initializers.glorot_uniform()(own, shape), jnp.zeros(shape[1])
    return policy


def dense(policy, name, inputs):
    kernel, bias = policy[name]
    return inputs @ kernel + bias


def standardized(values, moments):
    mean, square = moments
    return (values - mean) * jax.lax.rsqrt(jnp.maximum(square - mean**2, 1e-8))


def moved(moments, values, share):
    """Return a mean and a mean square that have moved towards those of [T, N, ...] values."""
    new = jnp.stack([values.mean((0, 1)), (values**2).mean((0, 1))])
    return moments + share * (new - moments)


def encode(policy, inputs, before):
    changes = inputs - before
    changes = jnp.sign(changes) * jnp.log1p(jnp.abs(changes) / recipe.SMALL_CHANGE) / 2
    return jax.nn.relu(dense(policy, 'encoder', jnp.concatenate([inputs, changes], -1)))


def read(policy, states, encoded):
    mixed = jax.nn.relu(dense(policy, 'mixed', jnp.concatenate([states, encoded], -1)))
    products = dense(policy, 'gains', states) * dense(policy, 'values', encoded)
    return jnp.concatenate([mixed, products], -1)


def values_of(policy, features):
    clock = jnp.linspace(0, 1, LENGTH)[:, None, None] + jnp.zeros_like(features[..., :1])
    hidden = jax.nn.relu(dense(policy, 'critic', jnp.concatenate([features, clock], -1)))
    return dense(policy, 'value', hidden)[..., 0]


def sample(policy, moments, goals, noise):
    """Return the raw inputs, features, actions and rewards of a trial towards each goal."""
    n, ends = len(goals), (jnp.arange(1, LENGTH + 1) % TASK.limit == 0).astype(jnp.float32)

    def step(carried, given):
        (inputs, before, state), (draw, end) = carried, given
        encoded = encode(policy, standardized(inputs, moments), standardized(before, moments))
        state = remember(policy, state, dense(policy, 'gates', encoded))
        features = read(policy, state, encoded)
        actions = dense(policy, 'means', features) + jnp.exp(policy['log_std']) * draw
        taken = actions.clip(-1, 1)
        positions = inputs[:, :2] + TASK.stride * taken
        rewards = -jnp.linalg.norm(positions - goals, axis=1)
        following = jnp.column_stack([positions * (1 - end), taken, rewards, jnp.full(n, end)])
        return (following, inputs, state), (inputs, features, actions, rewards)

    blank = jnp.zeros((n, INPUTS))
    return jax.lax.scan(step, (blank, blank, jnp.zeros((n, WIDTH))), (noise, ends))[1]


def loss(policy, share, inputs, actions, old, goals, advantages, returns):
    def step(state, gates):
        return (remember(policy, state, gates),) * 2

    encoded = encode(policy, inputs, jnp.concatenate([inputs[:1], inputs[:-1]]))
    blank = jnp.zeros((inputs.shape[1], WIDTH))
    states = jax.lax.scan(step, blank, dense(policy, 'gates', encoded))[1]
    features = read(policy, states, encoded)
    means = dense(policy, 'means', features)
    ratio = jnp.exp(log_density(policy, (actions - means) / jnp.exp(policy['log_std'])) - old)
    losses = -jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
    losses += 0.5 * (values_of(policy, features) - returns) ** 2
    losses += recipe.TASK_WEIGHT * ((dense(policy, 'goal', states) - goals) ** 2).sum(-1)
    losses += recipe.BOUND_WEIGHT * (jax.nn.relu(jnp.abs(means) - 1) ** 2).sum(-1)
    return losses.mean() - share * recipe.ENTROPY * policy['log_std'].sum()


def new_optimizer(policy):
    def kind(weights):
        return 'muon' if weights.ndim == 2 and min(weights.shape) >= recipe.NARROWEST else 'adam'

    muon = optax.contrib.muon(
        recipe.MUON_RATE, beta=recipe.MOMENTUM, weight_decay=recipe.MUON_DECAY, consistent_rms=0.2
    )
    parts = {'muon': muon, 'adam': optax.adam(recipe.RATE)}
    return optax.chain(
        optax.clip_by_global_norm(0.5),
        optax.partition(parts, jax.tree.map(kind, policy)),
        optax.scale_by_schedule(
            lambda steps: recipe.share_after(steps // (recipe.PASSES * recipe.MINIBATCHES))
        ),
    )


def update(optimizer, carried, key):
    """Sample a batch and learn from it. Return what the next takes, and an episode's return."""
    policy, slots, of_inputs, of_returns, updates = carried
    keys, n = jax.random.split(key, 3), recipe.TRIALS
    goals = jax.random.uniform(keys[0], (n, 2), minval=-2, maxval=2)
    noise = jax.random.normal(keys[1], (LENGTH, n, TASK.acted))
    inputs, features, actions, rewards = sample(policy, of_inputs, goals, noise)
    values = values_of(policy, features) * jnp.sqrt(of_returns[1] - of_returns[0] ** 2)
    values += of_returns[0]
    errors = rewards + recipe.DISCOUNT * jnp.concatenate([values[1:], 0 * values[:1]]) - values
    advantages = discounted(errors, recipe.DISCOUNT * recipe.GAE_LAMBDA)
    of_returns = moved(of_returns, advantages + values, 1 / (1 + jnp.minimum(updates, 10)))
    arrays = (
        standardized(inputs, of_inputs),
        actions,
        log_density(policy, noise),
        goals[None] / recipe.GOAL_STD,
        (advantages - advantages.mean()) / (advantages.std() + 1e-8),
        standardized(advantages + values, of_returns),
    )

    def step(learner, trials):
        minibatch = (x[:, trials] for x in arrays)
        gradient = jax.grad(loss)(learner[0], recipe.share_after(updates), *minibatch)
        changes, slots = optimizer.update(gradient, learner[1], learner[0])
        return (optax.apply_updates(learner[0], changes), slots), None

    passes = jnp.tile(jnp.arange(n), (recipe.PASSES, 1))
    order = jax.random.permutation(keys[2], passes, axis=1, independent=True)
    learner, _ = jax.lax.scan(step, (policy, slots), order.reshape(-1, n // recipe.MINIBATCHES))
    of_inputs = moved(of_inputs, inputs, 1 / (1 + updates))
    return (*learner, of_inputs, of_returns, updates + 1), rewards.mean() * TASK.limit


def epochs(seed):
    """Train, and yield each epoch's mean return."""
    first, key = jax.random.split(jax.random.key(seed))
    policy = new_policy(first)
    optimizer, unit = new_optimizer(policy), jnp.array([0.0, 1.0])
    carried = policy, optimizer.init(policy), jnp.outer(unit, jnp.ones(INPUTS)), unit, jnp.int32(0)

    @jax.jit
    def epoch(carried, key):
        keys = jax.random.split(key, UPDATES_PER_EPOCH + 1)
        carried, scores = jax.lax.scan(lambda *args: update(optimizer, *args), carried, keys[1:])
        return carried, keys[0], scores.mean()

    while True:
        carried, key, score = epoch(carried, key)
        yield float(score)


def train(job, watch):
    for done, _ in enumerate(epochs(job.seed), 1):
        if watch.lap(done * UPDATES_PER_EPOCH * recipe.STEPS_PER_UPDATE):
            return


if __name__ == '__main__':
    stopwatch.main({'default_rl2_ppo': train})

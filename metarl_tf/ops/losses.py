"""The pieces of the algorithms' losses."""

import math
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from metarl_tf.core.runtime import operand

_MAX_LOG_RATIO = 20.0


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Average the values where the mask, of the same shape, is 1."""
    return tf.reduce_sum(tf.where(mask > 0, values, 0.0)) / tf.maximum(tf.reduce_sum(mask), 1.0)


def weight_penalty(variables: Iterable[Any]) -> Any:
    """Return the sum of the regularisers that Keras variables have."""
    regularized = (v for v in variables if getattr(v, 'regularizer', None))
    return sum(tf.cast(v.regularizer(v), tf.float32) for v in regularized)


def likelihood_ratio(log_probs: tf.Tensor, old_log_probs: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return how much likelier each action has become. It is finite, and 1 on padding."""
    log_ratio = tf.minimum(log_probs - old_log_probs, _MAX_LOG_RATIO)
    return tf.exp(tf.where(mask > 0, log_ratio, 0.0))


def clipped_surrogate(ratio: tf.Tensor, advantages: tf.Tensor, clip_range: float) -> tf.Tensor:
    """Return PPO's objective for each step (Schulman et al. 2017).

    min(ratio A, clip(ratio, 1 - clip_range, 1 + clip_range) A)
    """
    reach = operand(clip_range)
    clipped = tf.clip_by_value(ratio, 1 - reach, 1 + reach)
    return tf.minimum(ratio * advantages, clipped * advantages)


def squashed_log_prob(mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    """Return the log-density of tanh(u), where u = mean + std noise, summed over the last axis.

    log N(u) - log(1 - tanh(u)^2), in a form that is finite however large u is.
    """
    u = mean + tf.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))
    return tf.reduce_sum(-0.5 * (noise**2 + math.log(2 * math.pi)) - log_std - log_slope, -1)


def td_targets(
    rewards: tf.Tensor, terminals: tf.Tensor, next_values: tf.Tensor, discount: float
) -> tf.Tensor:
    """Return r + discount V(s'), with no V(s') after a termination. It has no gradient."""
    return tf.stop_gradient(rewards + operand(discount) * (1 - terminals) * next_values)


def trial_targets(
    rewards: tf.Tensor,
    terminals: tf.Tensor,
    values: tf.Tensor,
    next_start: tf.Tensor,
    steps_left: tf.Tensor,
    discount: float,
) -> tf.Tensor:
    """Return `td_targets` in trials, with episodes weighed as `returns.trial_advantages` does.

    Args:
        rewards: [N, T].
        terminals: [N, T], where nothing follows.
        values: [N, T + 1], of each step's observation and of the one after the last.
        next_start: [N, T], the place in `values` of the next episode's start, or 0 if it has none.
        steps_left: [N, T], the usual length of an episode less the steps before this one.
        discount: In [0, 1].
    """
    places = tf.cast(next_start, tf.int32)
    ends_episode = tf.cast(places == tf.range(1, rewards.shape[1] + 1), tf.float32)
    # The weight of the later episodes' value, at this step and at the next.
    gamma = operand(discount)
    worth, next_worth = (gamma ** tf.maximum(steps_left - i, 1) for i in (0, 1))
    # The next step's value already holds its share of them. The rest is added to the reward.
    paid = tf.sign(next_start) * (worth - gamma * next_worth * (1 - ends_episode))
    later = paid * tf.gather(values, places, batch_dims=1)
    return td_targets(rewards + later, tf.maximum(terminals, ends_episode), values[:, 1:], discount)

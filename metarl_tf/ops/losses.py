"""The pieces of the algorithms' losses."""

import tensorflow as tf


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Average the values where the mask, of the same shape, is 1."""
    return tf.reduce_sum(tf.where(mask > 0, values, 0.0)) / tf.maximum(tf.reduce_sum(mask), 1.0)


def clipped_surrogate(ratio: tf.Tensor, advantages: tf.Tensor, clip_range: float) -> tf.Tensor:
    """Return PPO's objective for each step (Schulman et al. 2017).

    min(ratio A, clip(ratio, 1 - clip_range, 1 + clip_range) A)
    """
    clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
    return tf.minimum(ratio * advantages, clipped * advantages)

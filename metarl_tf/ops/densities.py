"""The three quantities that a policy gradient needs of a distribution, in closed form.

They equal TensorFlow Probability's, whose import would add over a second to the start of each run.
"""

import math
from typing import Any, NamedTuple, Self

import tensorflow as tf

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Gaussian(NamedTuple):
    """A diagonal Gaussian over the last axis."""

    mean: tf.Tensor
    log_std: tf.Tensor

    def log_prob(self, values: tf.Tensor) -> tf.Tensor:
        """Return the log-density of [..., A] values."""
        noise = (values - self.mean) * tf.exp(-self.log_std)
        return -tf.reduce_sum(tf.square(noise) / 2 + self.log_std + _LOG_ROOT_TWO_PI, -1)

    def entropy(self) -> tf.Tensor:
        """Return the entropy."""
        return tf.reduce_sum(self.log_std + (_LOG_ROOT_TWO_PI + 0.5), -1)

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Return KL(self || other)."""
        shift = (self.mean - other.mean) / tf.exp(other.log_std)
        log_ratio = self.log_std - other.log_std
        return tf.reduce_sum((tf.square(shift) + tf.math.expm1(2 * log_ratio)) / 2 - log_ratio, -1)


class Categorical(NamedTuple):
    """A choice along the last axis, whose probabilities sum to 1."""

    log_probs: tf.Tensor

    def log_prob(self, choices: tf.Tensor) -> tf.Tensor:
        """Return the log-probability of [...] integers."""
        size = self.log_probs.shape[-1]
        dtype = self.log_probs.dtype
        codes = tf.one_hot(tf.cast(choices, tf.int32), size, dtype=dtype)
        return tf.reduce_sum(codes * self.log_probs, -1)

    def entropy(self) -> tf.Tensor:
        """Return the entropy."""
        return -tf.reduce_sum(tf.exp(self.log_probs) * self.log_probs, -1)

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Return KL(self || other)."""
        return tf.reduce_sum(tf.exp(self.log_probs) * (self.log_probs - other.log_probs), -1)


class Choices(NamedTuple):
    """Independent choices, along the last axis but one of a `Categorical`."""

    each: Categorical

    def log_prob(self, choices: tf.Tensor) -> tf.Tensor:
        """Return the log-probability of [..., K] integers."""
        return tf.reduce_sum(self.each.log_prob(choices), -1)

    def entropy(self) -> tf.Tensor:
        """Return the entropy."""
        return tf.reduce_sum(self.each.entropy(), -1)

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Return KL(self || other)."""
        return tf.reduce_sum(self.each.kl_divergence(other.each), -1)


class Product(NamedTuple):
    """Independent parts. An event is the parts' events side by side, whose widths are `sizes`."""

    parts: list[Any]
    sizes: list[int]

    def log_prob(self, events: tf.Tensor) -> tf.Tensor:
        """Return the log-density of [..., E] events."""
        pairs = zip(self.parts, tf.split(events, self.sizes, -1), strict=True)
        return sum(p.log_prob(x[..., 0] if isinstance(p, Categorical) else x) for p, x in pairs)

    def entropy(self) -> tf.Tensor:
        """Return the entropy."""
        return sum(part.entropy() for part in self.parts)

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Return KL(self || other)."""
        return sum(p.kl_divergence(q) for p, q in zip(self.parts, other.parts, strict=True))

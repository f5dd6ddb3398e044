"""Policies: Keras models that learn, each with an actor that acts."""

from metarl_tf.policies.bounded import (
    ContinuousMLPPolicy,
    TanhGaussianMLPPolicy,
    UniformRandomPolicy,
)
from metarl_tf.policies.categorical import CategoricalGRUPolicy, CategoricalMLPPolicy
from metarl_tf.policies.gaussian import GaussianGRUPolicy, GaussianMLPPolicy
from metarl_tf.policies.policy import Policy

__all__ = [
    'CategoricalGRUPolicy',
    'CategoricalMLPPolicy',
    'ContinuousMLPPolicy',
    'GaussianGRUPolicy',
    'GaussianMLPPolicy',
    'Policy',
    'TanhGaussianMLPPolicy',
    'UniformRandomPolicy',
]

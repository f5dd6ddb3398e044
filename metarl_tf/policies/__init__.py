"""Policies: Keras models that learn, each with an actor that acts."""

from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.policies.bounded import (
    ContinuousMLPPolicy,
    TanhGaussianMLPPolicy,
    UniformRandomPolicy,
)
from metarl_tf.policies.categorical import CategoricalGRUPolicy, CategoricalMLPPolicy
from metarl_tf.policies.context_conditioned import ContextConditionedPolicy
from metarl_tf.policies.gaussian import GaussianGRUPolicy, GaussianMLPPolicy
from metarl_tf.policies.maml import MAMLPolicy
from metarl_tf.policies.policy import Policy
from metarl_tf.policies.skill import SkillPolicy
from metarl_tf.policies.stochastic import MLPPolicy, RecurrentPolicy
from metarl_tf.policies.task_embedding import GaussianMLPTaskEmbeddingPolicy
from metarl_tf.policies.varibad import VariBADPolicy

__all__ = [
    'Actor',
    'CategoricalGRUPolicy',
    'CategoricalMLPPolicy',
    'ContextConditionedPolicy',
    'ContinuousMLPPolicy',
    'GaussianGRUPolicy',
    'GaussianMLPPolicy',
    'GaussianMLPTaskEmbeddingPolicy',
    'MAMLPolicy',
    'MLPPolicy',
    'Policy',
    'RecurrentPolicy',
    'SkillPolicy',
    'TanhGaussianMLPPolicy',
    'Transitions',
    'UniformRandomPolicy',
    'VariBADPolicy',
]

"""Optimisers whose whole update runs inside one compiled call."""

from metarl_tf.optimizers.conjugate_gradient import ConjugateGradientOptimizer, FiniteDifferenceHVP
from metarl_tf.optimizers.first_order import FirstOrderOptimizer
from metarl_tf.optimizers.muon import MuonAdam

__all__ = ['ConjugateGradientOptimizer', 'FiniteDifferenceHVP', 'FirstOrderOptimizer', 'MuonAdam']

"""Estimates of the return, which policy gradients subtract to lower their variance."""

from metarl_tf.baselines.baseline import Baseline
from metarl_tf.baselines.linear import LinearFeatureBaseline, LinearMultiFeatureBaseline
from metarl_tf.baselines.network import ContinuousMLPBaseline, RecurrentBaseline

__all__ = [
    'Baseline',
    'ContinuousMLPBaseline',
    'LinearFeatureBaseline',
    'LinearMultiFeatureBaseline',
    'RecurrentBaseline',
]

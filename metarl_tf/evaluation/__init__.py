"""Measuring a policy, with no effect on its training."""

from metarl_tf.evaluation.meta_evaluator import MetaEvaluator
from metarl_tf.evaluation.meta_test_result import MetaTestResult

__all__ = ['MetaEvaluator', 'MetaTestResult']

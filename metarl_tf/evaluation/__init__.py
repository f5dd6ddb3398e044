"""Measuring a policy, with no effect on its training."""

from typing import TYPE_CHECKING

from metarl_tf.core.imports import lazy_names
from metarl_tf.evaluation.meta_test_result import MetaTestResult

if TYPE_CHECKING:
    from metarl_tf.evaluation.meta_evaluator import MetaEvaluator

__all__ = ['MetaEvaluator', 'MetaTestResult']

# The evaluator logs through dowel, which loads TensorFlow. A saved agent is tested without either.
__getattr__ = lazy_names(__name__, {'MetaEvaluator': 'evaluation.meta_evaluator'})

"""Collecting episodes: one rollout loop, workers that choose its unit, and samplers that run it."""

from typing import TYPE_CHECKING

from metarl_tf.imports import lazy_names
from metarl_tf.sampler.embedding_worker import TaskEmbeddingWorker
from metarl_tf.sampler.env_update import EnvSource, EnvUpdate
from metarl_tf.sampler.fragments import FragmentWorker
from metarl_tf.sampler.meta_test_result import MetaTestResult
from metarl_tf.sampler.metaworld_sampler import MetaWorldTaskSampler
from metarl_tf.sampler.parallel import MultiprocessingSampler, ParallelSampler, RaySampler
from metarl_tf.sampler.pearl_worker import PEARLWorker
from metarl_tf.sampler.sampler import LocalSampler, Sampler
from metarl_tf.sampler.task_sampler import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    SetTaskSampler,
    TaskSampler,
)
from metarl_tf.sampler.workers import DefaultWorker, RL2Worker

if TYPE_CHECKING:
    from metarl_tf.sampler.meta_evaluator import MetaEvaluator

__all__ = [
    'ConstructEnvsSampler',
    'DefaultWorker',
    'EnvPoolSampler',
    'EnvSource',
    'EnvUpdate',
    'FixedTaskSampler',
    'FragmentWorker',
    'LocalSampler',
    'MetaEvaluator',
    'MetaTestResult',
    'MetaWorldTaskSampler',
    'MultiprocessingSampler',
    'PEARLWorker',
    'ParallelSampler',
    'RL2Worker',
    'RaySampler',
    'Sampler',
    'SetTaskSampler',
    'TaskEmbeddingWorker',
    'TaskSampler',
]
# It logs through dowel, which imports TensorFlow, and workers' processes do without that.
__getattr__ = lazy_names(__name__, {'MetaEvaluator': 'sampler.meta_evaluator'})

"""Collecting episodes: one rollout loop, workers that choose its unit, and samplers that run it."""

from metarl_tf.sampler.embedding_worker import TaskEmbeddingWorker
from metarl_tf.sampler.env_update import EnvSource, EnvUpdate
from metarl_tf.sampler.fragments import FragmentWorker
from metarl_tf.sampler.local import LocalSampler
from metarl_tf.sampler.meta_evaluator import MetaEvaluator
from metarl_tf.sampler.meta_test_result import MetaTestResult
from metarl_tf.sampler.metaworld_sampler import MetaWorldTaskSampler
from metarl_tf.sampler.pearl_worker import PEARLWorker
from metarl_tf.sampler.task_sampler import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    SetTaskSampler,
    TaskSampler,
)
from metarl_tf.sampler.workers import DefaultWorker, RL2Worker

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
    'PEARLWorker',
    'RL2Worker',
    'SetTaskSampler',
    'TaskEmbeddingWorker',
    'TaskSampler',
]

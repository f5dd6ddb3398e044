"""Collecting episodes: one rollout loop, workers that choose its unit, and samplers that run it."""

from metarl_tf.core.imports import lazy_names
from metarl_tf.sampler.parallel import MultiprocessingSampler, ParallelSampler, RaySampler
from metarl_tf.sampler.sampler import LocalSampler, Sampler
from metarl_tf.sampler.workers import (
    DefaultWorker,
    FragmentWorker,
    PEARLWorker,
    RL2Worker,
    TaskEmbeddingWorker,
)
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate
from metarl_tf.tasks.metaworld import MetaWorldTaskSampler
from metarl_tf.tasks.samplers import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    SetTaskSampler,
    TaskSampler,
)

__all__ = [
    'ConstructEnvsSampler',
    'DefaultWorker',
    'EnvPoolSampler',
    'EnvSource',
    'EnvUpdate',
    'FixedTaskSampler',
    'FragmentWorker',
    'LocalSampler',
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

# Programs that began as the quick start import it from here.
__getattr__ = lazy_names(__name__, {'MetaTestResult': 'evaluation'})

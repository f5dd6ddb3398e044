"""The task samplers, under garage's module name."""

from metarl_tf.sampler import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    MetaWorldTaskSampler,
    SetTaskSampler,
    TaskSampler,
)

__all__ = [
    'ConstructEnvsSampler',
    'EnvPoolSampler',
    'FixedTaskSampler',
    'MetaWorldTaskSampler',
    'SetTaskSampler',
    'TaskSampler',
]

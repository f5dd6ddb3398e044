"""The task samplers, under garage's module name."""

from metarl_tf.sampler import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    SetTaskSampler,
    TaskSampler,
)

__all__ = [
    'ConstructEnvsSampler',
    'EnvPoolSampler',
    'FixedTaskSampler',
    'SetTaskSampler',
    'TaskSampler',
]

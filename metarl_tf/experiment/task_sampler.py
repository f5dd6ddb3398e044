"""The task samplers, under garage's module name."""

from metarl_tf.tasks import (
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

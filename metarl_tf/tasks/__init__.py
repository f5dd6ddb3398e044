"""Task samplers, and the recipes for an env on one task that they draw."""

from metarl_tf.tasks.env_update import EnvSource, EnvUpdate
from metarl_tf.tasks.metaworld import MetaWorldTaskSampler
from metarl_tf.tasks.samplers import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    SetTaskSampler,
    TaskSampler,
)
from metarl_tf.tasks.widening import WideningTaskSampler

__all__ = [
    'ConstructEnvsSampler',
    'EnvPoolSampler',
    'EnvSource',
    'EnvUpdate',
    'FixedTaskSampler',
    'MetaWorldTaskSampler',
    'SetTaskSampler',
    'TaskSampler',
    'WideningTaskSampler',
]

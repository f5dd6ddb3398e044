"""Launchers, run folders and snapshots; also the task samplers and the meta-evaluator."""

from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.experiment import deterministic, task_sampler
from metarl_tf.experiment.launcher import wrap_experiment
from metarl_tf.experiment.snapshot import SnapshotError
from metarl_tf.experiment.snapshotter import SnapshotConfig, Snapshotter
from metarl_tf.experiment.sweeps import sweep
from metarl_tf.tasks import (
    ConstructEnvsSampler,
    EnvPoolSampler,
    FixedTaskSampler,
    MetaWorldTaskSampler,
    SetTaskSampler,
)

__all__ = [
    'ConstructEnvsSampler',
    'EnvPoolSampler',
    'FixedTaskSampler',
    'MetaEvaluator',
    'MetaWorldTaskSampler',
    'SetTaskSampler',
    'SnapshotConfig',
    'SnapshotError',
    'Snapshotter',
    'deterministic',
    'sweep',
    'task_sampler',
    'wrap_experiment',
]

"""Launchers, run folders and snapshots; also the task samplers and the meta-evaluator."""

from typing import TYPE_CHECKING

from metarl_tf.core.imports import lazy_names
from metarl_tf.experiment import deterministic
from metarl_tf.experiment.launcher import wrap_experiment
from metarl_tf.experiment.snapshot import SnapshotError
from metarl_tf.experiment.snapshotter import SnapshotConfig, Snapshotter

if TYPE_CHECKING:
    from metarl_tf.evaluation import MetaEvaluator
    from metarl_tf.experiment import task_sampler
    from metarl_tf.experiment.budget import Budget
    from metarl_tf.experiment.sweeps import sweep
    from metarl_tf.tasks import (
        ConstructEnvsSampler,
        EnvPoolSampler,
        FixedTaskSampler,
        MetaWorldTaskSampler,
        SetTaskSampler,
        WideningTaskSampler,
    )

__all__ = [
    'Budget',
    'ConstructEnvsSampler',
    'EnvPoolSampler',
    'FixedTaskSampler',
    'MetaEvaluator',
    'MetaWorldTaskSampler',
    'SetTaskSampler',
    'SnapshotConfig',
    'SnapshotError',
    'Snapshotter',
    'WideningTaskSampler',
    'deterministic',
    'sweep',
    'task_sampler',
    'wrap_experiment',
]

# These load on first use, so that reading a snapshot needs no TensorFlow.
__getattr__ = lazy_names(
    __name__,
    {name: 'tasks' for name in __all__ if name.endswith('Sampler')}
    | {'Budget': 'experiment.budget'}
    | {'MetaEvaluator': 'evaluation', 'sweep': 'experiment.sweeps', 'task_sampler': 'experiment'},
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""Meta-reinforcement learning on TensorFlow 2 and Keras 3."""

import os
from typing import TYPE_CHECKING

from metarl_tf.core.imports import lazy_names

if TYPE_CHECKING:
    from metarl_tf.comparison.comparing import compare as compare
    from metarl_tf.core.batches import EpisodeBatch as EpisodeBatch
    from metarl_tf.core.batches import StepType as StepType
    from metarl_tf.core.batches import TimeStep as TimeStep
    from metarl_tf.core.metrics import log_multitask_performance as log_multitask_performance
    from metarl_tf.core.metrics import log_performance as log_performance
    from metarl_tf.core.runtime import configure as configure
    from metarl_tf.core.specs import EnvSpec as EnvSpec
    from metarl_tf.core.specs import InOutSpec as InOutSpec
    from metarl_tf.deploy import load_agent as load_agent
    from metarl_tf.deploy import load_policy as load_policy
    from metarl_tf.envs.checking import check_env as check_env
    from metarl_tf.experiment import wrap_experiment as wrap_experiment
    from metarl_tf.logged import load_trials as load_trials
    from metarl_tf.logged import record_trials as record_trials
    from metarl_tf.seeding import set_seed as set_seed
    from metarl_tf.trainer import TFTrainer as TFTrainer
    from metarl_tf.trainer import Trainer as Trainer

__version__ = '0.1.0'

# Keeps TensorFlow's notes about missing GPUs off the screen, if it has not loaded yet.
os.environ.setdefault('TF_CPP_MIN_LOG_LEVEL', '3')

# Names load on first use, because importing TensorFlow takes seconds.
_HOMES = {
    'EnvSpec': 'core.specs',
    'EpisodeBatch': 'core.batches',
    'InOutSpec': 'core.specs',
    'StepType': 'core.batches',
    'TFTrainer': 'trainer',
    'TimeStep': 'core.batches',
    'Trainer': 'trainer',
    'check_env': 'envs.checking',
    'compare': 'comparison.comparing',
    'configure': 'core.runtime',
    'load_agent': 'deploy',
    'load_policy': 'deploy',
    'load_trials': 'logged',
    'log_multitask_performance': 'core.metrics',
    'log_performance': 'core.metrics',
    'record_trials': 'logged',
    'set_seed': 'seeding',
    'wrap_experiment': 'experiment',
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]

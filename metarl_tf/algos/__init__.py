"""The algorithms."""

import importlib
from typing import TYPE_CHECKING, Any

from metarl_tf.algos.algorithm import Algorithm
from metarl_tf.algos.diayn import DIAYN
from metarl_tf.algos.mirror import MirrorSymmetry
from metarl_tf.algos.novelty_ppo import NoveltyPPO
from metarl_tf.algos.pearl import PEARL
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.rl2 import RL2PPO, RL2TRPO
from metarl_tf.algos.sac import SAC
from metarl_tf.algos.td3 import TD3
from metarl_tf.algos.te_ppo import TEPPO
from metarl_tf.algos.trpo import TRPO

if TYPE_CHECKING:
    from metarl_tf.experiment.novel_policies import train_novel_policies

__all__ = [
    'DIAYN',
    'PEARL',
    'PPO',
    'RL2PPO',
    'RL2TRPO',
    'SAC',
    'TD3',
    'TEPPO',
    'TRPO',
    'Algorithm',
    'MirrorSymmetry',
    'NoveltyPPO',
    'train_novel_policies',
]


def __getattr__(name: str) -> Any:
    # It runs trainers, so it lives in the layer above.
    if name == 'train_novel_policies':
        return importlib.import_module('metarl_tf.experiment.novel_policies').train_novel_policies
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')

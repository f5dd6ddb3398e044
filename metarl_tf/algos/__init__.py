"""The algorithms."""

from typing import TYPE_CHECKING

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
from metarl_tf.imports import lazy_names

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
# It runs trainers, so it lives in the layer above.
__getattr__ = lazy_names(__name__, {'train_novel_policies': 'experiment.novel_policies'})

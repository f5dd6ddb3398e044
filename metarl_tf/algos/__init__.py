"""The algorithms."""

from metarl_tf.algorithm import Algorithm
from metarl_tf.algos.diayn import DIAYN
from metarl_tf.algos.maml import MAMLPPO, MAMLTRPO
from metarl_tf.algos.mtsac import MTSAC
from metarl_tf.algos.novel_policies import train_novel_policies
from metarl_tf.algos.novelty_ppo import NoveltyPPO
from metarl_tf.algos.pearl import PEARL
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.rl2 import RL2PPO, RL2TRPO
from metarl_tf.algos.rl2_sac import RL2SAC
from metarl_tf.algos.sac import SAC
from metarl_tf.algos.shared.mirror import MirrorSymmetry
from metarl_tf.algos.td3 import TD3
from metarl_tf.algos.te_ppo import TEPPO
from metarl_tf.algos.trpo import TRPO
from metarl_tf.algos.varibad import VariBAD

__all__ = [
    'DIAYN',
    'MAMLPPO',
    'MAMLTRPO',
    'MTSAC',
    'PEARL',
    'PPO',
    'RL2PPO',
    'RL2SAC',
    'RL2TRPO',
    'SAC',
    'TD3',
    'TEPPO',
    'TRPO',
    'Algorithm',
    'MirrorSymmetry',
    'NoveltyPPO',
    'VariBAD',
    'train_novel_policies',
]

"""The algorithms."""

from metarl_tf.core import imports

with imports.quickly():
    from metarl_tf.algorithm import Algorithm, Preset
    from metarl_tf.algos.diayn import DIAYN
    from metarl_tf.algos.maml import MAMLPPO, MAMLTRPO
    from metarl_tf.algos.mtsac import MTSAC
    from metarl_tf.algos.novel_policies import train_novel_policies
    from metarl_tf.algos.novelty_ppo import NoveltyPPO
    from metarl_tf.algos.pearl import PEARL
    from metarl_tf.algos.ppo import PPO
    from metarl_tf.algos.rl2 import RL2PPO, RL2TRPO
    from metarl_tf.algos.rl2_bc import RL2BC
    from metarl_tf.algos.rl2_sac import RL2SAC
    from metarl_tf.algos.sac import SAC
    from metarl_tf.algos.shared.mirror import MirrorSymmetry
    from metarl_tf.algos.td3 import TD3
    from metarl_tf.algos.te_ppo import TEPPO
    from metarl_tf.algos.trpo import TRPO
    from metarl_tf.algos.varibad import VariBAD

# The command lists the methods, and `compare` runs them, in this order.
__all__ = [  # noqa: RUF022
    'RL2PPO',
    'RL2TRPO',
    'RL2SAC',
    'PEARL',
    'VariBAD',
    'MAMLPPO',
    'MAMLTRPO',
    'RL2BC',
    'TEPPO',
    'PPO',
    'TRPO',
    'NoveltyPPO',
    'TD3',
    'SAC',
    'MTSAC',
    'DIAYN',
    'Algorithm',
    'MirrorSymmetry',
    'Preset',
    'train_novel_policies',
]

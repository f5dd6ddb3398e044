"""Wrappers for Gymnasium envs, and the built-in task families."""

from metarl_tf.envs.bandit import BanditEnv
from metarl_tf.envs.diayn import DiaynEnvWrapper
from metarl_tf.envs.half_cheetah import HalfCheetahDirEnv, HalfCheetahVelEnv
from metarl_tf.envs.normalized import Normalize, NormalizedEnv, normalize
from metarl_tf.envs.point import PointEnv, SparsePointEnv
from metarl_tf.envs.rl2_env import RL2Env, RL2Inputs
from metarl_tf.envs.wrapper import GymEnv

__all__ = [
    'BanditEnv',
    'DiaynEnvWrapper',
    'GymEnv',
    'HalfCheetahDirEnv',
    'HalfCheetahVelEnv',
    'Normalize',
    'NormalizedEnv',
    'PointEnv',
    'RL2Env',
    'RL2Inputs',
    'SparsePointEnv',
    'normalize',
]

"""Wrappers for Gymnasium envs, and the built-in task families."""

from metarl_tf.core.contracts import EnvBatch
from metarl_tf.envs.diayn import DiaynEnvWrapper, ReachGoal
from metarl_tf.envs.families.ant import AntDirEnv, AntGoalEnv
from metarl_tf.envs.families.bandit import BanditEnv
from metarl_tf.envs.families.grids import GridGoalEnv, KeyDoorEnv
from metarl_tf.envs.families.half_cheetah import HalfCheetahDirEnv, HalfCheetahVelEnv
from metarl_tf.envs.families.mazes import DeceptiveMazeEnv, FourWayMazeEnv
from metarl_tf.envs.families.metaworld_benchmark import MetaWorldSetTaskEnv
from metarl_tf.envs.families.metaworld_env import MetaWorldEnv
from metarl_tf.envs.families.plants import MotorsEnv, TankEnv
from metarl_tf.envs.families.point import NavigationEnv, PointEnv, SparsePointEnv, WindEnv
from metarl_tf.envs.families.tabular_mdp import TabularMDPEnv
from metarl_tf.envs.families.walkers import HopperParamsEnv, WalkerParamsEnv
from metarl_tf.envs.multi_env import MultiEnvWrapper, round_robin_strategy, uniform_random_strategy
from metarl_tf.envs.normalized import NormalizedEnv, normalize
from metarl_tf.envs.onehot import TaskOnehotWrapper
from metarl_tf.envs.rl2_env import RL2Env
from metarl_tf.envs.robot_gaps import RobotGaps
from metarl_tf.envs.task_wrappers import RandomTasks, RevealTask
from metarl_tf.envs.transformed import TransformedEnv
from metarl_tf.envs.vary.arguments import VaryArguments
from metarl_tf.envs.vary.variation import Shared
from metarl_tf.envs.vary.wrapper import VaryAttributes
from metarl_tf.envs.vector_env import FromVectorEnv
from metarl_tf.envs.wrapper import GymEnv
from metarl_tf.transforms import AddOnehot, DropOnehot, Normalize, NormalizeVectors, RL2Inputs

__all__ = [
    'AddOnehot',
    'AntDirEnv',
    'AntGoalEnv',
    'BanditEnv',
    'DeceptiveMazeEnv',
    'DiaynEnvWrapper',
    'DropOnehot',
    'EnvBatch',
    'FourWayMazeEnv',
    'FromVectorEnv',
    'GridGoalEnv',
    'GymEnv',
    'HalfCheetahDirEnv',
    'HalfCheetahVelEnv',
    'HopperParamsEnv',
    'KeyDoorEnv',
    'MetaWorldEnv',
    'MetaWorldSetTaskEnv',
    'MotorsEnv',
    'MultiEnvWrapper',
    'NavigationEnv',
    'Normalize',
    'NormalizeVectors',
    'NormalizedEnv',
    'PointEnv',
    'RL2Env',
    'RL2Inputs',
    'RandomTasks',
    'ReachGoal',
    'RevealTask',
    'RobotGaps',
    'Shared',
    'SparsePointEnv',
    'TabularMDPEnv',
    'TankEnv',
    'TaskOnehotWrapper',
    'TransformedEnv',
    'VaryArguments',
    'VaryAttributes',
    'WalkerParamsEnv',
    'WindEnv',
    'normalize',
    'round_robin_strategy',
    'uniform_random_strategy',
]

"""garage's and metarl's names and keywords. Import from here, and leave a script's body as it is.

The library's algorithms, models, envs and trainer are here too.
`docs/migrating.md` lists what differs.
"""

import importlib
import types
from typing import Any

from metarl_tf.compat import algos, data, envs, models, old_envs, running

ALIASES = {
    'DeterministicMLPPolicy': 'ContinuousMLPPolicy',
    'FiniteDifferenceHvp': 'FiniteDifferenceHVP',
    'GaussianMLPBaseline': 'ContinuousMLPBaseline',
    'GaussianMLPEncoder': 'GaussianMLPEmbedding',
    'GaussianMLPMultitaskPolicy': 'GaussianMLPTaskEmbeddingPolicy',
    'LocalRunner': 'TFTrainer',
    'LocalTFRunner': 'TFTrainer',
    'MetaRLEnv': 'GarageEnv',
    'PPOTaskEmbedding': 'TEPPO',
    'TfEnv': 'GarageEnv',
    'Trainer': 'TFTrainer',
    'normalize': 'NormalizedEnv',
}
"""Other names for classes of this module."""

_NEAREST = {
    'DDPG': 'TD3, which is DDPG with twin critics and delayed updates',
    'VPG NPO TNPG ERWR REPS CEM CMAES': 'PPO or TRPO',
    'DQN': 'PPO with a CategoricalMLPPolicy',
    'BC': 'metarl_tf.algos.RL2BC, which clones logged trials',
    'MAML MAMLVPG': 'MAMLPPO or MAMLTRPO',
    'TENPO NPOTaskEmbedding': 'TEPPO',
    'CategoricalCNNPolicy DiscreteCNNPolicy': 'CategoricalMLPPolicy with a Keras CNN as its trunk=',
    'GaussianCNNBaseline': "RecurrentBaseline, a value head on the policy's own trunk=",
    'ContinuousCNNQFunction': 'ContinuousMLPQFunction with a Keras CNN as its trunk=',
    'DiscreteMLPQFunction DiscreteCNNQFunction DiscreteQFArgmaxPolicy EpsilonGreedyPolicy': (
        'PPO with a CategoricalMLPPolicy'
    ),
    'GaussianMLPValueFunction ZeroBaseline': 'ContinuousMLPBaseline',
    'AddOrnsteinUhlenbeckNoise OUStrategy': 'AddGaussianNoise',
    'HERReplayBuffer HerReplayBuffer ReplayBuffer': 'PathBuffer',
    'LBFGSOptimizer LbfgsOptimizer PenaltyLBFGSOptimizer OptimizerWrapper': 'FirstOrderOptimizer',
    'PearlmutterHVP PerlmutterHvp': 'the default of ConjugateGradientOptimizer, which is exact',
    'OnPolicyVectorizedSampler OffPolicyVectorizedSampler BatchSampler RL2Sampler': 'LocalSampler',
    'VecWorker': 'DefaultWorker, which steps all of its envs side by side',
    'TimeStepBatch': 'EpisodeBatch',
    'Wrapper TaskNameWrapper': 'gymnasium.Wrapper',
    'BulletEnv DMControlEnv DmControlEnv GridWorldEnv': 'GymEnv, around any gym or Gymnasium env',
    'RLAlgorithm MetaRLAlgorithm': 'Algorithm',
    'run_experiment': 'wrap_experiment',
    'rollout obtain_evaluation_episodes': 'load_agent, or a LocalSampler',
}

NEAREST = {name: nearest for names, nearest in _NEAREST.items() for name in names.split()}
"""For each of garage's names that has no counterpart here, the nearest thing."""

INTERNAL = (
    'ModernWrapper',
    'OldEnvAdapter',
    'OldGymView',
    'OldMetaWorldEnv',
    'ReadyUpdate',
    'build_modern_env',
)
"""Exported only because stored pickles refer to them by name."""

_HELPERS = ('make', 'modern_env', 'modern_id')
_CORE = (
    '',
    '.algos',
    '.baselines',
    '.embeddings',
    '.envs',
    '.evaluation',
    '.experiment',
    '.exploration_policies',
    '.memories',
    '.optimizers',
    '.policies',
    '.q_functions',
    '.replay_buffer',
    '.sampler',
)


def core_names() -> dict[str, Any]:
    """Return everything that the library exports, by name."""
    modules = [importlib.import_module(f'metarl_tf{suffix}') for suffix in _CORE]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def _gather() -> dict[str, Any]:
    """Return the core's public names, with this package's classes and functions over them."""
    names = core_names()
    for module in (algos, data, envs, models, old_envs, running):
        for name, value in vars(module).items():
            is_own = getattr(value, '__module__', '') == module.__name__
            if is_own and not name.startswith('_') and name not in _HELPERS:
                names[name] = value
    names |= old_envs.BENCHMARKS
    names |= {old: names[new] for old, new in ALIASES.items()}
    task_samplers = {name: names[name] for name in names['task_sampler'].__all__}
    return names | {
        'gym': old_envs.gym,
        'metaworld': old_envs.metaworld,
        'task_sampler': types.SimpleNamespace(**task_samplers),
    }


_NAMES = _gather()
globals().update(_NAMES)
__all__ = sorted(_NAMES)


def __getattr__(name: str) -> Any:
    # `from ... import` would hide the message of an AttributeError.
    if name in NEAREST:
        raise ImportError(f'metarl_tf has no {name}. The nearest thing is {NEAREST[name]}.')
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')

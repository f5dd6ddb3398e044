"""Policies, critics, baselines and the other parts of an algorithm, under their old spellings."""

import copy
import types
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np

from metarl_tf import (
    baselines,
    embeddings,
    exploration_policies,
    optimizers,
    policies,
    q_functions,
    replay_buffer,
)
from metarl_tf.compat.notices import ignore
from metarl_tf.compat.translation import Arguments, Movable, Old
from metarl_tf.core.batches import StepType
from metarl_tf.memories.recurrent import DEFAULT_UNITS

_SOFTMAX = {'output_nonlinearity': 'a categorical policy always ends in a softmax'}


def set_gpu_mode(mode: bool, gpu_id: int = 0) -> None:
    """Do nothing, since TensorFlow has chosen its device by the time that scripts call this."""
    ignore('set_gpu_mode', 'a GPU is used if there is one; configure(device=) chooses otherwise')


def prefer_gpu() -> None:
    """Do nothing: a GPU is used if there is one."""


class _Network(Movable):
    parameters = property(lambda self: dict(enumerate(self.weights)))

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if arguments.pop('state_include_action', False):
            ignore('state_include_action', 'RL2Env gives a policy its previous action')
        # garage starts the deviation at 1, and clips it to its bounds without a word.
        if arguments.get('min_std') or arguments.get('max_std'):
            std = max(arguments.get('init_std') or 1.0, arguments.get('min_std') or 0)
            arguments['init_std'] = min(std, arguments.get('max_std') or std)
        return arguments

    def clone(self, name: str) -> Self:
        """Return a copy, with the same weights, under another name."""
        twin: Any = copy.deepcopy(self)
        twin.name = name
        twin.record(name=name)
        return twin


class _LSTM(_Network):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if arguments.get('cell') is None:
            arguments['cell'] = keras.layers.LSTMCell(
                arguments.pop('hidden_dim', DEFAULT_UNITS),
                recurrent_initializer=arguments.pop('recurrent_w_init', 'orthogonal'),
            )
        return super().adjust(arguments)


class MLPPolicy(_Network, policies.MLPPolicy):
    pass


class RecurrentPolicy(_Network, policies.RecurrentPolicy):
    pass


class GaussianMLPPolicy(_Network, policies.GaussianMLPPolicy):
    pass


class GaussianGRUPolicy(_Network, policies.GaussianGRUPolicy):
    positional = ('env_spec', 'hidden_dim', 'name')


class GaussianLSTMPolicy(_LSTM, policies.GaussianGRUPolicy):
    positional = ('env_spec', 'hidden_dim', 'name')


class CategoricalMLPPolicy(_Network, policies.CategoricalMLPPolicy):
    positional = 'env_spec', 'name', 'hidden_sizes'
    meaningless = _SOFTMAX


class CategoricalGRUPolicy(_Network, policies.CategoricalGRUPolicy):
    positional = 'env_spec', 'name', 'hidden_dim'
    meaningless = _SOFTMAX


class CategoricalLSTMPolicy(_LSTM, policies.CategoricalGRUPolicy):
    positional = 'env_spec', 'name', 'hidden_dim'
    meaningless = _SOFTMAX


class ContinuousMLPPolicy(_Network, policies.ContinuousMLPPolicy):
    positional = ('env_spec', 'name', 'hidden_sizes')


class TanhGaussianMLPPolicy(_Network, policies.TanhGaussianMLPPolicy):
    pass


class ContextConditionedPolicy(_Network, policies.ContextConditionedPolicy):
    pass


class GaussianMLPTaskEmbeddingPolicy(_Network, policies.GaussianMLPTaskEmbeddingPolicy):
    passes_on_to = (policies.GaussianMLPPolicy,)


class GaussianMLPEmbedding(_Network, embeddings.GaussianMLPEmbedding):
    positional = ('embedding_spec', 'name', 'hidden_sizes')


class MLPEncoder(_Network, embeddings.MLPEncoder):
    pass


class ContinuousMLPQFunction(_Network, q_functions.ContinuousMLPQFunction):
    positional = ('env_spec', 'name', 'hidden_sizes')

    def get_qval(self, observations: Any, actions: Any) -> np.ndarray:
        """Return the values as a column, [B, 1]."""
        return super().get_qval(observations, actions)[:, None]


class LinearFeatureBaseline(Old, baselines.LinearFeatureBaseline):
    pass


class LinearMultiFeatureBaseline(Old, baselines.LinearMultiFeatureBaseline):
    pass


class MultiTaskLinearFeatureBaseline(Old, baselines.LinearMultiFeatureBaseline):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        return {'features': ['observations', 'tasks', 'latents']} | arguments


class ContinuousMLPBaseline(Old, baselines.ContinuousMLPBaseline):
    meaningless = dict.fromkeys(
        (
            'optimizer',
            'output_nonlinearity',
            'output_w_init',
            'output_b_init',
            'learn_std',
            'init_std',
            'std_share_network',
        ),
        'the baseline predicts a mean from a linear layer, and learns by its optimizer_args',
    )


class AddGaussianNoise(Old, exploration_policies.AddGaussianNoise):
    def _sigma(self) -> float:
        return self.sigma


class _Buffer(Old):
    meaningless: ClassVar[Mapping[str, str]] = {'env_spec': 'the buffer takes any arrays'}

    def sample_timesteps(self, batch_size: int) -> types.SimpleNamespace:
        """Return `sample_transitions` as attributes, with [B] rewards and `step_types`."""
        steps = self.sample_transitions(batch_size)  # type: ignore[attr-defined]
        rewards = steps['rewards'].ravel()
        ended = steps['terminals'].ravel().astype(bool)
        kinds = np.where(ended, StepType.TERMINAL, StepType.MID)
        infos: Arguments = {name: {} for name in ('env_infos', 'agent_infos', 'episode_infos')}
        own = {'rewards': rewards, 'terminals': ended, 'step_types': kinds}
        return types.SimpleNamespace(**infos | steps | own)


class PathBuffer(_Buffer, replay_buffer.PathBuffer):
    pass


class SimpleReplayBuffer(_Buffer, replay_buffer.PathBuffer):
    positional = ('env_spec', 'size_in_transitions', 'time_horizon')


class FiniteDifferenceHVP(Old, optimizers.FiniteDifferenceHVP):
    pass

"""Policies, critics, baselines and the other parts of an algorithm, under their old spellings."""

from collections.abc import Mapping
from typing import ClassVar

import keras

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
from metarl_tf.policies.policy import DEFAULT_HIDDEN_DIM

_SOFTMAX = {'output_nonlinearity': 'a categorical policy always ends in a softmax'}


def set_gpu_mode(mode: bool, gpu_id: int = 0) -> None:
    """Do nothing, since TensorFlow has chosen its device by the time that scripts call this."""
    ignore('set_gpu_mode', 'a GPU is used if there is one; configure(device=) chooses otherwise')


def prefer_gpu() -> None:
    """Do nothing: a GPU is used if there is one."""


class _Network(Movable):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if arguments.pop('state_include_action', False):
            ignore('state_include_action', 'RL2Env gives a policy its previous action')
        # garage starts the deviation at 1, and clips it to its bounds without a word.
        if arguments.get('min_std') or arguments.get('max_std'):
            std = max(arguments.get('init_std') or 1.0, arguments.get('min_std') or 0)
            arguments['init_std'] = min(std, arguments.get('max_std') or std)
        return arguments


class _LSTM(_Network):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if arguments.get('cell') is None:
            arguments['cell'] = keras.layers.LSTMCell(
                arguments.pop('hidden_dim', DEFAULT_HIDDEN_DIM),
                recurrent_initializer=arguments.pop('recurrent_w_init', 'orthogonal'),
            )
        return super().adjust(arguments)


class GaussianMLPPolicy(_Network, policies.GaussianMLPPolicy):
    pass


class GaussianGRUPolicy(_Network, policies.GaussianGRUPolicy):
    positional = ('env_spec', 'hidden_dim', 'name')


class GaussianLSTMPolicy(_LSTM, policies.GaussianGRUPolicy):
    positional = ('env_spec', 'hidden_dim', 'name')


class CategoricalMLPPolicy(_Network, policies.CategoricalMLPPolicy):
    positional, meaningless = ('env_spec', 'name', 'hidden_sizes'), _SOFTMAX


class CategoricalGRUPolicy(_Network, policies.CategoricalGRUPolicy):
    positional, meaningless = ('env_spec', 'name', 'hidden_dim'), _SOFTMAX


class CategoricalLSTMPolicy(_LSTM, policies.CategoricalGRUPolicy):
    positional, meaningless = ('env_spec', 'name', 'hidden_dim'), _SOFTMAX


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
            *('optimizer', 'output_nonlinearity', 'output_w_init', 'output_b_init'),
            *('learn_std', 'init_std', 'std_share_network'),
        ),
        'the baseline predicts a mean from a linear layer, and learns by its optimizer_args',
    )


class AddGaussianNoise(Old, exploration_policies.AddGaussianNoise):
    def _sigma(self) -> float:
        return self.sigma


class PathBuffer(Old, replay_buffer.PathBuffer):
    meaningless: ClassVar[Mapping[str, str]] = {'env_spec': 'the buffer takes any arrays'}


class SimpleReplayBuffer(Old, replay_buffer.PathBuffer):
    positional = ('env_spec', 'size_in_transitions', 'time_horizon')
    meaningless = PathBuffer.meaningless


class FiniteDifferenceHVP(Old, optimizers.FiniteDifferenceHVP):
    pass

"""An MLP from an input to a Gaussian over latents."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf import seeding
from metarl_tf.actors.heads import Parameters, actions_of, draw_noise
from metarl_tf.core import spaces
from metarl_tf.core.specs import InOutSpec
from metarl_tf.networks.heads import GaussianHead
from metarl_tf.networks.mlp import MLP
from metarl_tf.networks.model import Model

_INIT_STD = 0.2


@keras.saving.register_keras_serializable('metarl_tf')
class GaussianMLPEmbedding(Model):
    """Embeds a task's one-hot code, or infers a latent from a window of observations.

    The arguments that are not listed here are those of `GaussianMLPPolicy`.

    Args:
        embedding_spec: From `TEPPO.get_encoder_spec` or `TEPPO.get_infer_spec`. Latents are never
            clipped, so only the width of its output matters.
        output_nonlinearity: The activation of the mean. 'tanh' keeps it within (-1, 1).
        output_w_init: The initialiser of the mean's last kernel, which sets tasks apart at first.
        init_std: By default 0.2, or the nearest that `min_std` and `max_std` allow.
    """

    saved = ('head',)

    def __init__(
        self,
        embedding_spec: InOutSpec,
        *,
        hidden_sizes: Sequence[int] = (32, 32),
        hidden_nonlinearity: Any = 'tanh',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        output_nonlinearity: Any = None,
        output_w_init: Any = 'glorot_uniform',
        output_b_init: Any = 'zeros',
        learn_std: bool = True,
        std_share_network: bool = False,
        init_std: float | None = None,
        min_std: float | None = 1e-6,
        max_std: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if not isinstance(embedding_spec, InOutSpec):
            raise TypeError(
                'embedding_spec must be an InOutSpec, such as TEPPO.get_encoder_spec gives, but '
                f'got {embedding_spec!r}.'
            )
        self.spec = embedding_spec
        self.input_dim = embedding_spec.input_space.flat_dim
        self.output_dim = embedding_spec.output_space.flat_dim
        if init_std is None:
            init_std = min(max(_INIT_STD, min_std or 0), max_std or np.inf)
            self.record(init_std=init_std)
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        hidden = MLP(self.input_dim, self._sizes('hidden_sizes', hidden_sizes), **layers)
        self.head = GaussianHead(
            latent_space(self.output_dim),
            hidden,
            output_nonlinearity=self._activation('output_nonlinearity', output_nonlinearity),
            output_w_init=output_w_init,
            output_b_init=output_b_init,
            learn_std=learn_std,
            std_share_network=std_share_network,
            init_std=init_std,
            min_std=min_std,
            max_std=max_std,
        )

    def call(self, inputs: tf.Tensor) -> Parameters:
        """Map flat [..., input_dim] to `mean` and `log_std`, each [..., output_dim]."""
        return self.head(inputs)

    def distribution(self, inputs: Any) -> Any:
        """Return the latents' TensorFlow Probability distribution, for flat inputs."""
        return self.head.distribution(self(inputs))

    def get_latent(self, input_value: Any) -> tuple[np.ndarray, Parameters]:
        """Sample one latent, and return it with its `mean` and `log_std`."""
        latents, parameters = self.get_latents([input_value])
        return latents[0], {key: value[0] for key, value in parameters.items()}

    def get_latents(self, input_values: Any) -> tuple[np.ndarray, Parameters]:
        """Do as `get_latent` does, for each of B inputs."""
        inputs = spaces.network_input(self.spec.input_space, input_values)
        if inputs.shape[1] != self.input_dim:
            raise ValueError(
                f'The embedding takes {self.input_dim} numbers, but got {inputs.shape[1]}.'
            )
        head = self.head.to_numpy()
        rng = np.random.default_rng(seeding.next_seed('latents'))
        parameters = head(inputs)
        return actions_of(head, parameters, draw_noise(head, rng, len(inputs))), parameters


GaussianMLPEncoder = GaussianMLPEmbedding


def latent_space(latent_dim: int) -> spaces.Box:
    """Return the space of latents of a given width."""
    return spaces.Box(-np.inf, np.inf, (latent_dim,))

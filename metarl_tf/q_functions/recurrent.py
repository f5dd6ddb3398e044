"""Twin critics that share a memory.

Axes: N sequences, T time, O flat observation, A flat action, W the first hidden layer's width.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.layers import normalized
from metarl_tf.core import spaces
from metarl_tf.core.batches import CLOCK_SIZE
from metarl_tf.core.specs import as_env_spec
from metarl_tf.memories.choosing import build_memory, describe_memory, read_memory
from metarl_tf.networks.body import build_body
from metarl_tf.networks.layer import TENSORS
from metarl_tf.networks.mlp import MLP
from metarl_tf.networks.model import Model


@keras.saving.register_keras_serializable('metarl_tf')
class RecurrentQFunction(Model):
    """The two critics of `RL2SAC`, for a float Box of actions or Discrete ones.

    observation -> trunk -> encoder -> memory -> readout -> for each: hidden layers over
    [features, clock, action] -> value

    The arguments are those of `RecurrentPolicy`. With a `readout` and a Box, the features multiply
    the action too: each value has a term that is linear in it, with slopes that they give.
    """

    saved = ('body', 'heads')

    def __init__(
        self,
        env_spec: Any,
        *,
        memory: Any = 'gru',
        encoder_sizes: Sequence[int] = (64,),
        embed_apart: bool = True,
        use_changes: bool | str = False,
        readout: keras.Layer | str | None = None,
        head_sizes: Sequence[int] = (64, 64),
        hidden_nonlinearity: Any = 'relu',
        hidden_w_init: Any = 'glorot_uniform',
        hidden_b_init: Any = 'zeros',
        layer_normalization: bool = False,
        trunk: keras.Layer | str | None = 'pictures',
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        spec = as_env_spec(env_spec)
        self.env_spec = spec
        space = spec.action_space
        memory = read_memory(memory)
        self.record(env_spec=spec, memory=describe_memory(memory))
        if not (spaces.is_float_box(space) or isinstance(space, spaces.Discrete)):
            raise ValueError(
                f'RecurrentQFunction needs a float Box or Discrete actions, but got {space}. For '
                'any others, use RL2PPO.'
            )
        sizes = self._sizes('head_sizes', head_sizes)
        if not sizes:
            raise ValueError('head_sizes must have a width, or no state could favour an action.')
        layers = self._layer_args(
            hidden_nonlinearity, hidden_w_init, hidden_b_init, layer_normalization
        )
        self.body = build_body(
            spec,
            trunk,
            self._sizes('encoder_sizes', encoder_sizes),
            layers,
            lambda size: build_memory(memory, size),
            readout=readout,
            skip=True,
            apart=embed_apart,
            use_changes=use_changes,
        )
        width = self.body.output_size + CLOCK_SIZE
        self.heads = [ValueHead(space, width, sizes, layers, readout is not None) for _ in range(2)]

    def call(self, observations: tf.Tensor, clock: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Return each critic's values, [2, N, T], of sequences that start from a blank memory.

        Args:
            observations: [N, T, O].
            clock: [N, T, 2]: the shares of the trial and of the episode that have passed.
            actions: [N, T, A]. Discrete ones are one-hot, or probabilities for an expected value.
        """
        return self.values(self.situations(observations, clock), actions)

    def situations(self, observations: tf.Tensor, clock: tf.Tensor) -> list[tf.Tensor]:
        """Do the part of `call` that needs no action, and return [N, T, W] for each critic."""
        return self.situations_of(self.body(observations)[0], clock)

    def situations_of(self, features: tf.Tensor, clock: tf.Tensor) -> list[tf.Tensor]:
        """Return `situations`, given what `body` made of the observations."""
        features = tf.concat([features, clock], -1)
        return [head.situation_layer(features) for head in self.heads]

    def values(self, situations: Sequence[tf.Tensor], actions: tf.Tensor) -> tf.Tensor:
        """Return [2, N, T]: the values of some actions, given what `situations` returned."""
        return tf.stack([head(x, actions) for head, x in zip(self.heads, situations, strict=True)])


class ValueHead(keras.layers.Layer):
    """A Box's action joins the first hidden layer. Discrete actions have an output each.

    Attributes:
        n_slopes: The last outputs of `situation_layer` skip the hidden layers, and multiply the
            action. Without them a critic is slow to learn that a motor's sense depends on the task.
        normalizes_first: Whether the first hidden layer is normalised. That happens after the
            action has joined it, and has no gains.
    """

    saved = ('situation_layer', 'action_layer', 'hidden', 'value_layer', 'normalizes_first')

    def __init__(
        self,
        space: spaces.Space,
        width: int,
        sizes: tuple[int, ...],
        layers: dict[str, Any],
        has_slopes: bool,
    ) -> None:
        super().__init__()
        is_box = spaces.is_float_box(space)
        inits = layers['w_init'], layers['b_init']
        self.n_slopes = space.flat_dim if is_box and has_slopes else 0
        self.situation_layer = MLP(width, [sizes[0] + self.n_slopes], 'linear', *inits)
        self.action_layer = MLP(space.flat_dim, sizes[:1], 'linear', *inits) if is_box else None
        if is_box:
            self.center, self.scale = spaces.center_and_scale(space)
        self.normalizes_first = bool(layers['layer_normalization'])
        self.hidden = MLP(sizes[0], sizes[1:], **layers)
        self.value_layer = MLP(sizes[-1], [1 if is_box else space.flat_dim])
        self.built = True

    def call(self, situations: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Map [..., W] and [..., A] to values, [...]."""
        situations, slopes = tf.split(situations, [-1, self.n_slopes], -1)
        if self.action_layer is not None:
            actions = (actions - self.center) / self.scale
            situations += self.action_layer(actions)
        if self.normalizes_first:
            situations = normalized(situations, TENSORS)
        first = TENSORS.activations[self.hidden.activation](situations)
        outputs = self.value_layer(self.hidden(first))
        if self.action_layer is None:
            return tf.reduce_sum(outputs * actions, -1)
        return outputs[..., 0] + (tf.reduce_sum(slopes * actions, -1) if self.n_slopes else 0)

    def save_own_variables(self, store: Any) -> None:
        """Say beside the weights, in Keras's files, whether the first layer is normalised."""
        if self.normalizes_first:
            store['normalizes_first'] = np.array(True)

    def load_own_variables(self, store: Any) -> None:
        """Invert `save_own_variables`."""
        self.normalizes_first = 'normalizes_first' in store

"""The heads of off-policy algorithms, whose actions a critic must be able to judge.

Like those of `heads`, each works in units where a finite Box is [-1, 1].
"""

import math
from typing import Any

import keras
import tensorflow as tf

from metarl_tf.actors.heads import (
    NumpyDeterministicHead,
    NumpySquashedHead,
    NumpyUniformHead,
    Parameters,
)
from metarl_tf.core import spaces
from metarl_tf.networks.heads import GaussianHead, tfp
from metarl_tf.networks.mlp import MLP
from metarl_tf.ops.losses import squashed_log_prob


class DeterministicHead(keras.layers.Layer):
    """One action for each observation. It takes no noise."""

    saved = ('layer',)
    noise_size = 0

    def __init__(self, space: spaces.Box, layer: MLP) -> None:
        super().__init__()
        self.center, self.scale = spaces.center_and_scale(space)
        self.layer = layer
        self.built = True

    def call(self, features: tf.Tensor) -> Parameters:
        """Map [..., F] to `mean`, [..., A], in the env's units."""
        return {'mean': self.layer(features) * self.scale + self.center}

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution that is certain of the action."""
        return tfp.distributions.VectorDeterministic(parameters['mean'])

    def sample(self, parameters: Parameters, noise: Any) -> tf.Tensor:
        """Return flat actions."""
        return parameters['mean']

    def to_numpy(self, space: spaces.Box) -> NumpyDeterministicHead:
        """Return the twin, with the present weights."""
        return NumpyDeterministicHead(self.layer.to_numpy(), self.center, self.scale, space.shape)


class SquashedHead(keras.layers.Layer):
    """The tanh of a Gaussian, stretched over a finite Box. The parameters are the Gaussian's."""

    saved = ('gaussian',)

    def __init__(self, space: spaces.Box, hidden: MLP, **gaussian_args: Any) -> None:
        super().__init__()
        self.center, self.scale = spaces.center_and_scale(space)
        self.gaussian = GaussianHead(spaces.Box(-1, 1, space.shape), hidden, **gaussian_args)
        self.noise_size = space.flat_dim
        self.built = True

    def call(self, features: tf.Tensor) -> Parameters:
        """Map [..., F] to `mean` and `log_std`, each [..., A], from before the tanh."""
        return self.gaussian(features)

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of flat actions. To train, use `log_prob`, which is stable."""
        bijectors = tfp.bijectors
        squash = bijectors.Shift(self.center)(bijectors.Scale(self.scale)(bijectors.Tanh()))
        return squash(self.gaussian.distribution(parameters))

    def sample(self, parameters: Parameters, noise: tf.Tensor) -> tf.Tensor:
        """Return flat actions, given standard normal noise."""
        return tf.tanh(self.gaussian.sample(parameters, noise)) * self.scale + self.center

    def log_prob(self, parameters: Parameters, noise: tf.Tensor) -> tf.Tensor:
        """Return the log-density of what `sample` makes of the noise, in the network's units."""
        return squashed_log_prob(parameters['mean'], parameters['log_std'], noise)

    def to_numpy(self, space: spaces.Box) -> NumpySquashedHead:
        """Return the twin, with the present weights."""
        center, scale = self.center.reshape(space.shape), self.scale.reshape(space.shape)
        return NumpySquashedHead(self.gaussian.to_numpy(space), center, scale)


class UniformHead(keras.layers.Layer):
    """Ignores its features. Where a Box has no two bounds, it is standard normal instead.

    Its noise is standard normal too, so that another policy can take over in mid-episode.
    """

    saved = ()

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.center, self.scale = spaces.center_and_scale(space)
        self.finite, self.noise_size = spaces.is_finite(space).ravel(), space.flat_dim
        self.built = True

    def call(self, features: tf.Tensor) -> Parameters:
        """Map [..., F] to `mean`, [..., A]."""
        return {'mean': tf.zeros_like(features[..., :1]) + self.center}

    def distribution(self, parameters: Parameters) -> Any:
        """Return the distribution of flat actions, which must have bounds."""
        if not self.finite.all():
            raise ValueError('There is no uniform distribution over actions that have no bounds.')
        low, high = parameters['mean'] - self.scale, parameters['mean'] + self.scale
        return tfp.distributions.Independent(tfp.distributions.Uniform(low, high), 1)

    def sample(self, parameters: Parameters, noise: tf.Tensor) -> tf.Tensor:
        """Return flat actions, given standard normal noise."""
        unit = tf.where(self.finite, tf.math.erf(noise / math.sqrt(2)), noise)
        return parameters['mean'] + unit * self.scale

    def to_numpy(self, space: spaces.Box) -> NumpyUniformHead:
        """Return the twin."""
        return NumpyUniformHead(self.finite, self.center, self.scale, space.shape)

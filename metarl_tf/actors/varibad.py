"""VariBAD's actor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.actors.layers import BodyStep, NumpyMLP
from metarl_tf.core.contracts import Actor
from metarl_tf.core.infos import Infos

LOG_STD_BOUNDS = -7.0, 2.0


def mean_and_log_std(outputs: Any, xp: Any) -> tuple[Any, Any]:
    """Return the belief that [..., 2Z] outputs stand for. Zeros are the prior."""
    size = outputs.shape[-1] // 2
    return outputs[..., :size], xp.clip(outputs[..., size:], *LOG_STD_BOUNDS)


@dataclass(frozen=True)
class VariBADActor(Actor):
    """The actor of a `VariBADPolicy`. Its state is [the belief's 2Z outputs, the encoder's]."""

    inner: Actor
    encoder: BodyStep
    belief_layer: NumpyMLP
    n_observed: int
    latent_dim: int
    state_size: int
    noise_size: int

    def draw_noise(self, source: Any, steps: int) -> np.ndarray:
        """Return the next [steps, noise_size] of the kind of noise that the head takes."""
        return self.inner.draw_noise(source, steps)

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Infos]:
        """Take the last step's outcome into the belief, and act on that."""
        features, memory = self.encoder(observations, state[:, 2 * self.latent_dim :])
        outputs = self.belief_layer(features)
        mean, log_std = mean_and_log_std(outputs, np)
        inputs = np.concatenate([observations[:, : self.n_observed], mean, np.exp(log_std)], 1)
        actions, _, info = self.inner.step(inputs, state[:, :0], noise)
        belief = {'latent': mean, 'latent_log_std': log_std}
        return actions, np.concatenate([outputs, memory], 1), info | belief

    def recorded(self, state: np.ndarray) -> Infos:
        """Return nothing: a batch has each step's belief, and needs no more."""
        return {}

    def latent(self, state: np.ndarray) -> np.ndarray:
        """Return the means of the beliefs that the last actions were taken on."""
        return state[:, : self.latent_dim]

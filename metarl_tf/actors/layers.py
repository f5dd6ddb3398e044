"""The twins of the built-in layers. No row of a result depends on the batch that it is in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It loads `special` at first use.

NORM_EPSILON = 1e-5
_SMALL_CHANGE = 0.03


BodyStep = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps [B, O] observations and [B, H] state to [B, F] features and the next state."""


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Return the logistic function."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


NUMPY_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    'elu': _elu,
    'gelu': lambda x: x * scipy.special.ndtr(x),
    'leaky_relu': lambda x: np.maximum(x, 0.2 * x),
    'linear': lambda x: x,
    'relu': lambda x: np.maximum(x, 0),
    'selu': lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    'sigmoid': sigmoid,
    'silu': lambda x: x * sigmoid(x),
    'softplus': lambda x: np.logaddexp(x, 0),
    'softsign': lambda x: x / (1 + np.abs(x)),
    'tanh': np.tanh,
}


def row_product(rows: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return `rows @ kernel`, computed so that no row depends on the batch that it is in."""
    return (rows[:, None, :] @ kernel)[:, 0]


def normalized(x: np.ndarray) -> np.ndarray:
    """Return each row with a mean of 0 and a variance of 1."""
    x = x - x.mean(axis=1, keepdims=True)
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + NORM_EPSILON)


def with_changes(inputs: Any, last: Any, xp: Any) -> tuple[Any, Any]:
    """Put after each input its change since the step before, on a scale that shows small ones.

    Args:
        inputs: [N, T, O].
        last: [N, O + 1]: the step before the first and then a 1, or zeros if there was none.
        xp: `keras.ops` or NumPy.

    Returns:
        [N, T, 2 O], and [N, T, O + 1]: what each step leaves as `last`.
    """
    marked = xp.concatenate([inputs, xp.ones_like(inputs[..., :1])], -1)
    before = xp.concatenate([last[:, None], marked[:, :-1]], 1)
    changes = (inputs - before[..., :-1]) * before[..., -1:]
    changes = xp.sign(changes) * xp.log(1 + xp.abs(changes) / _SMALL_CHANGE) / 2
    pairs = xp.stack([inputs, changes], -1)
    return xp.reshape(pairs, (-1, xp.shape(inputs)[1], 2 * inputs.shape[2])), marked


@dataclass(frozen=True)
class NumpyMLP:
    """The twin of `MLP`, for [B, input_size] inputs."""

    activation: str
    kernels: list[np.ndarray]
    biases: list[np.ndarray]
    gains: list[np.ndarray]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Apply the layers."""
        for i, kernel in enumerate(self.kernels):
            x = row_product(x, kernel)
            if self.gains:
                x = normalized(x) * self.gains[i]
            x = NUMPY_ACTIVATIONS[self.activation](x + self.biases[i])
        return x


@dataclass(frozen=True)
class NumpySplitMLP:
    """The twin of `SplitMLP`. `edges` are where its parts' inputs start and end."""

    edges: tuple[int, ...]
    parts: list[NumpyMLP]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Apply each part to its own columns."""
        spans = zip(self.parts, self.edges, self.edges[1:], strict=False)
        return np.concatenate([part(x[:, start:end]) for part, start, end in spans], 1)


@dataclass(frozen=True)
class NumpyEncoder:
    """The twin of `MLPEncoder`, for [B, input_dim] inputs."""

    hidden: Callable[[np.ndarray], np.ndarray]
    output_layer: NumpyMLP

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Apply the layers."""
        return self.output_layer(self.hidden(inputs))


@dataclass(frozen=True)
class NumpyBody:
    """The twin of a `Body` of built-in parts."""

    encoder: Callable[[np.ndarray], np.ndarray]
    memory: BodyStep | None
    skip: bool
    use_changes: bool = False

    def __call__(
        self, observations: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the next state."""
        if self.use_changes:
            last, state = np.split(state, [observations.shape[1] + 1], 1)
            observations, last = (x[:, 0] for x in with_changes(observations[:, None], last, np))
        encoded = self.encoder(observations)
        if self.memory is None:
            return encoded, state
        remembered, state = self.memory(encoded, state)
        state = np.concatenate([last, state], 1) if self.use_changes else state
        return np.concatenate([remembered, encoded], 1) if self.skip else remembered, state

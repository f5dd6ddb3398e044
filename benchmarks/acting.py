"""How long one step of an actor takes, and a user's layers beside the built-in ones.

    python -m benchmarks.acting

The user's GRU and readout do the arithmetic of the default policy, so each ratio is the cost of
being a user's. The target is at most 1.5.
"""

import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from benchmarks import results
from metarl_tf import EnvSpec, configure
from metarl_tf.memories import Memory
from metarl_tf.networks import Readout
from metarl_tf.policies import RecurrentPolicy

SPEC = EnvSpec(spaces.Box(-1, 1, (25,)), spaces.Box(-1, 1, (6,)))
WIDTH = 64


class OwnGRU(Memory):
    state_size = output_size = WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.of_inputs, self.of_state = (keras.layers.Dense(3 * WIDTH) for _ in range(2))

    def forward(self, inputs: Any, state: Any, xp: Any) -> tuple[Any, Any]:
        x, h = self.of_inputs(inputs), self.of_state(state)
        gates = xp.sigmoid(x[:, : 2 * WIDTH] + h[:, : 2 * WIDTH])
        candidate = xp.tanh(x[:, 2 * WIDTH :] + gates[:, WIDTH:] * h[:, 2 * WIDTH :])
        state = candidate + gates[:, :WIDTH] * (state - candidate)
        return state, state


class OwnReadout(Readout):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = keras.layers.Dense(WIDTH, 'relu')

    def forward(self, memory: Any, inputs: Any, xp: Any) -> Any:
        return self.hidden(xp.concatenate([memory, inputs], -1))


class FiLM(OwnReadout):
    """It does more than the default: two more products."""

    def __init__(self) -> None:
        super().__init__()
        self.gain, self.value = keras.layers.Dense(WIDTH), keras.layers.Dense(WIDTH)

    def forward(self, memory: Any, inputs: Any, xp: Any) -> Any:
        hidden = self.hidden(xp.concatenate([memory, inputs], -1))
        return xp.concatenate([hidden, self.gain(memory) * self.value(inputs)], -1)


class KerasReadout(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = keras.layers.Dense(WIDTH, 'relu')

    def call(self, memory: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return self.hidden(tf.concat([memory, inputs], -1))


POLICIES: dict[str, Callable[[], Any]] = {
    'built_in': lambda: RecurrentPolicy(SPEC),
    'own_memory': lambda: RecurrentPolicy(SPEC, memory=OwnGRU()),
    'own_readout': lambda: RecurrentPolicy(SPEC, readout=OwnReadout(), head_sizes=()),
    'film_readout': lambda: RecurrentPolicy(SPEC, readout=FiLM(), head_sizes=()),
    'keras_readout': lambda: RecurrentPolicy(SPEC, readout=KerasReadout(), head_sizes=()),
}


def step_microseconds(actors: dict[str, Any], rows: int) -> dict[str, float]:
    """Return each actor's best time of several. They take turns, so that a load hits all alike."""
    rng, best, n_steps = np.random.default_rng(0), dict.fromkeys(actors, np.inf), 50
    observations = rng.standard_normal((rows, SPEC.observation_space.flat_dim), np.float32)
    for _ in range(20):
        for name, actor in actors.items():
            state, noise = actor.initial_state(rows), actor.draw_noise(rng, rows)
            start = time.process_time()
            for _ in range(n_steps):
                _, state, _ = actor.step(observations, state, noise)
            best[name] = min(best[name], 1e6 * (time.process_time() - start) / n_steps)
    return best


def main() -> None:
    configure(threads=1)
    actors, figures = {name: build().actor() for name, build in POLICIES.items()}, {}
    for rows in (1, 32):
        times = step_microseconds(actors, rows)
        figures[f'{rows}_rows'] = {
            name: {'microseconds': round(x, 1), 'ratio': round(x / times['built_in'], 2)}
            for name, x in times.items()
        }
    results.store('acting', 'own_layers', figures)
    print(figures)


if __name__ == '__main__':
    main()

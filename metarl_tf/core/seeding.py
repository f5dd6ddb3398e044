"""Randomness that is derived from (run seed, purpose, counters), never taken from a shared stream.

What one part of a run draws thus never depends on what another part drew before it. That is why a
run repeats, a resumed run equals an unbroken one, and evaluation leaves training alone.
"""

import contextlib
import hashlib
import itertools
import operator
import random
import secrets
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metarl_tf.core import checks

_NOISE_BLOCK = 32


@dataclass
class Root:
    """The process's run seed, and how many seeds `next_seed` has given out for each purpose."""

    saved = ('seed', 'counters')

    seed: int = field(default_factory=lambda: secrets.randbits(32))
    counters: dict[str, int] = field(default_factory=dict)


root = Root()


def set_seed(seed: int) -> None:
    """Set the run seed. Call it before building models or drawing tasks.

    It also seeds `random`, NumPy's global generator, Keras and TensorFlow, for your own code.
    """
    import keras  # Slow to import, and workers that only act never need it.

    root.seed = checks.count('seed', seed, minimum=0, maximum=2**32 - 1)
    root.counters = {}
    keras.utils.set_random_seed(root.seed)


def get_seed() -> int:
    """Return the run seed: the one given to `set_seed`, or else one drawn at start-up."""
    return root.seed


def sequence(seed: int, purpose: str, *counters: int) -> np.random.SeedSequence:
    """Return the seed sequence of one draw."""
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *counters))


def derive(seed: int, purpose: str, *counters: int) -> int:
    """Return the 32-bit seed of one draw."""
    return int(sequence(seed, purpose, *counters).generate_state(1)[0])


def generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Return the generator of one draw."""
    return np.random.default_rng(sequence(seed, purpose, *counters))


def reseed(generator: np.random.Generator, seed: int) -> None:
    """Make a `default_rng`'s draws follow from `seed`, in a quarter of the time a new one takes."""
    digest = hashlib.blake2b(b'%d' % operator.index(seed), digest_size=16).digest()
    generator.bit_generator.state = {
        'bit_generator': 'PCG64',
        'state': {'state': int.from_bytes(digest), 'inc': 1},
        'has_uint32': 0,
        'uinteger': 0,
    }


def noise_stream(
    seed: int | None,
    size: int,
    draw: Callable[[np.random.Generator, int], np.ndarray] | None = None,
) -> Iterator[np.ndarray]:
    """Yield vectors of noise for ever. With no seed, zeros.

    `draw(rng, n)` gives [n, size] of it. By default it is standard normal.
    """
    if seed is None:
        return itertools.repeat(np.zeros(size, np.float32))
    rng = np.random.default_rng(seed)
    draw = draw or (lambda rng, n: rng.standard_normal((n, size), np.float32))
    return itertools.chain.from_iterable(draw(rng, _NOISE_BLOCK) for _ in itertools.count())


def next_seed(purpose: str) -> int:
    """Return a new seed for a draw that has no counter of its own, such as initial weights."""
    counter = root.counters.get(purpose, 0)
    root.counters[purpose] = counter + 1
    return derive(root.seed, purpose, counter)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed `random`, `numpy.random` and `next_seed` around users' code, and then restore them."""
    states = global_states()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_states(states)


def seed_globals(seed: int) -> None:
    """Seed `random`, `numpy.random` and `next_seed`."""
    root.seed, root.counters = seed, {}
    random.seed(derive(seed, 'random'))
    np.random.seed(derive(seed, 'numpy.random'))


def global_states() -> tuple[Any, ...]:
    """Return where `random`, `numpy.random` and `next_seed` stand."""
    return random.getstate(), np.random.get_state(), root.seed, dict(root.counters)


def set_global_states(states: tuple[Any, ...]) -> None:
    """Invert `global_states`."""
    python_state, numpy_state, root.seed, root.counters = states
    random.setstate(python_state)
    np.random.set_state(numpy_state)

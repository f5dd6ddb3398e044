"""Randomness that is derived from (run seed, purpose, counters), never taken from a shared stream.

What one part of a run draws thus never depends on what another part drew before it. That is why a
run repeats, a resumed run equals an unbroken one, and evaluation leaves training alone.
"""

import contextlib
import hashlib
import operator
import random
import secrets
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metarl_tf.core import checks, trees

_GOLDEN = 0x9E3779B97F4A7C15

spaces_generator = np.random.default_rng()
"""What the spaces of sampled envs draw from. It is seeded along with the global generators."""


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
    _reseed(spaces_generator, root.seed)


def get_seed() -> int:
    """Return the run seed: the one given to `set_seed`, or else one drawn at start-up."""
    return root.seed


def or_run_seed(seed: int | None) -> int:
    """Return a `seed` argument, checked, or the run seed if it is None."""
    return root.seed if seed is None else checks.count('seed', seed, minimum=0)


def sequence(seed: int, purpose: str, *counters: int) -> np.random.SeedSequence:
    """Return the seed sequence of one draw."""
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *counters))


def derive(seed: int, purpose: str, *counters: int) -> int:
    """Return the 32-bit seed of one draw."""
    return int(sequence(seed, purpose, *counters).generate_state(1)[0])


def generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Return the generator of one draw."""
    return np.random.default_rng(sequence(seed, purpose, *counters))


def _reseed(generator: np.random.Generator, seed: int) -> None:
    """Seed a `default_rng` in place, which takes a quarter of the time of making a new one."""
    digest = hashlib.blake2b(b'%d' % operator.index(seed), digest_size=16).digest()
    generator.bit_generator.state = {
        'bit_generator': 'PCG64',
        'state': {'state': int.from_bytes(digest), 'inc': 1},
        'has_uint32': 0,
        'uinteger': 0,
    }


def uniform(seeds: Any, counters: Any) -> np.ndarray:
    """Return a number in [0, 1) for each seed, as a function of it and of its counter alone.

    It is the output of SplitMix64 (Steele, Lea and Flood 2014), for all rows at once.
    """
    start = _mixed(np.array(seeds, np.uint64, ndmin=1))
    x = start + np.array(counters, np.uint64, ndmin=1) * _GOLDEN
    return ((_mixed(x) >> 11) * 2.0**-53).reshape(np.shape(seeds))


def _mixed(x: np.ndarray) -> np.ndarray:
    x = x + _GOLDEN
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def next_seed(purpose: str) -> int:
    """Return a new seed for a draw that has no counter of its own, such as initial weights."""
    counter = root.counters.get(purpose, 0)
    root.counters[purpose] = counter + 1
    return derive(root.seed, purpose, counter)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators around users' code, and then restore them."""
    states = global_states()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_states(states)


def seed_globals(seed: int) -> None:
    """Seed `random`, `numpy.random`, `spaces_generator` and `next_seed`."""
    root.seed = seed
    root.counters = {}
    random.seed(derive(seed, 'random'))
    np.random.seed(derive(seed, 'numpy.random'))
    _reseed(spaces_generator, seed)


def global_states() -> tuple[Any, ...]:
    """Return where the global generators stand, in a form that `==` compares."""
    numpy_state = trees.apply(lambda x: np.asarray(x).tolist(), np.random.get_state(legacy=False))
    generators = random.getstate(), numpy_state, spaces_generator.bit_generator.state
    return *generators, root.seed, dict(root.counters)


def set_global_states(states: tuple[Any, ...]) -> None:
    """Invert `global_states`."""
    python_state, numpy_state, spaces_generator.bit_generator.state, root.seed, counters = states
    root.counters = dict(counters)
    random.setstate(python_state)
    np.random.set_state(numpy_state)

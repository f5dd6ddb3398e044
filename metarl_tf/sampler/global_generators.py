"""Keeping envs that draw from the global generators independent of each other.

Such an env would get other numbers in other company, and so under another sampler. Seeding the
generators before each of its calls cures that, but takes longer than a simple env's step. So a
worker only watches them at first. If they move, it starts over and seeds them from then on.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from metarl_tf import seeding


class GlobalsUsedError(Exception):
    """An env has drawn from a global generator that was not seeded for it."""


class GlobalGenerators:
    """`random`, `numpy.random`, the spaces' generator and `next_seed`, as a worker's envs see them.

    Attributes:
        isolating: Whether they are seeded before each call of an env.
    """

    def __init__(self) -> None:
        self.isolating, self._start = False, tuple[Any, ...]()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Stand around a rollout, and afterwards restore the generators."""
        self._start = start = seeding.global_states()
        try:
            yield
            self.check()
        except BaseException:
            seeding.set_global_states(start)
            raise
        if self.isolating:
            seeding.set_global_states(start)

    def check(self) -> None:
        """Raise `GlobalsUsedError`, and isolate from now on, if a generator has moved."""
        if not self.isolating and seeding.global_states() != self._start:
            self.isolating = True
            raise GlobalsUsedError

    def seed(self, seed: Any, *counters: Any) -> None:
        """Seed the generators for one call of an env, if that is needed."""
        if self.isolating:
            seeding.seed_globals(seeding.derive(int(seed), 'ambient', *map(int, counters)))

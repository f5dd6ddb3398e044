"""The live envs of a worker, and the global generators that they may draw from."""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium

from metarl_tf import seeding
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.batch.wrapped import WrappedBatch
from metarl_tf.envs.copying import CopyError, UnfaithfulError, UnrepeatableError
from metarl_tf.envs.multi_env import every_layer
from metarl_tf.envs.wrapper import seed_spaces_with_globals, suspend
from metarl_tf.sampler.plan import Plan
from metarl_tf.tasks import EnvSource, EnvUpdate


class _Entry:
    def __init__(self, env: gymnasium.Env, is_copy: bool) -> None:
        self.env, self.is_copy = env, is_copy
        self.anatomy: Anatomy | None = None


class EnvPool:
    """Builds or copies as many envs as run side by side, and uses them again for later tasks."""

    def __init__(self) -> None:
        self._entries: dict[EnvSource, list[_Entry]] = {}
        self._batches: tuple[list[Anatomy], list[WrappedBatch]] = [], []
        self.copy_error: CopyError | None = None
        self.generators = GlobalGenerators()

    def first(self, plan: Plan) -> Anatomy:
        """Return the env of a plan's first slot, on its task."""
        return self._copies(plan.part(0, 1), all_at_once=False)[0]

    def batches(
        self, plan: Plan, most_copies: int, all_at_once: bool = False
    ) -> list[WrappedBatch]:
        """Return batches for as many of the plan's leading slots as can run at a time.

        An env that cannot be copied, a robot say, serves one slot. Unless they must run
        `all_at_once`, an env's own `max_live_copies` applies as well.
        """
        for source in self._entries.keys() - {update.source for update in plan.envs}:
            self._release(source)
        native = plan.one_source and (first := self.first(plan)).is_native
        if native:
            envs = [first] * len(plan)
        else:
            envs = self._copies(plan.part(0, most_copies), all_at_once)
        for env in {
            update.source: env for update, env in zip(plan.envs, envs, strict=False)
        }.values():
            env.refuse_others_statistics()
        if self._batches[0] != envs or not all(batch.is_current for batch in self._batches[1]):
            self._drop_batches()
            alike = itertools.groupby(envs, lambda env: (len(env.routes), env.routes[0].form))
            self._batches = envs, [WrappedBatch(list(group), native) for _, group in alike]
        if native:
            self._batches[1][0].tasks = [update.task for update in plan.envs]
        return self._batches[1]

    def close(self) -> None:
        """Close every env that the pool built or copied. It builds more if it is used again."""
        for source in list(self._entries):
            self._release(source)

    def _copies(self, plan: Plan, all_at_once: bool) -> list[Anatomy]:
        """Return distinct envs, set to the tasks, for as many of the leading slots as it can."""
        taken: collections.Counter[EnvSource] = collections.Counter()
        cores: set[int] = set()
        found = []
        for update, slot, trial in zip(
            plan.envs, plan.slots.tolist(), plan.trials.tolist(), strict=True
        ):
            spare, index = self._entries.setdefault(update.source, []), taken[update.source]
            if index < len(spare):
                entry = spare[index]
            else:
                with seeding.seeded_globals(seeding.derive(plan.seed, 'env', slot)):
                    entry = _Entry(update.source.build(), is_copy=False)
            if id(entry.env.unwrapped) in cores:
                if (twin := self._copy(update.source, entry.env, all_at_once)) is None:
                    break
                entry = _Entry(twin, is_copy=True)
            spare[index : index + 1] = [entry]
            taken[update.source] += 1
            cores.add(id(entry.env.unwrapped))
            if entry.anatomy is None:
                seed_spaces_with_globals(every_layer(entry.env))
            self.generators.seed(plan.seed, slot, trial)
            env = update.apply(entry.env)
            if entry.anatomy is None or entry.anatomy.env is not env:
                entry.anatomy = Anatomy(env)
            found.append(entry.anatomy)
            if not all_at_once and len(found) >= entry.anatomy.max_live_copies:
                break
        return found

    def _copy(self, source: EnvSource, env: gymnasium.Env, needed: bool) -> gymnasium.Env | None:
        try:
            return source.copy(env)
        except CopyError as error:
            is_new, self.copy_error = self.copy_error is None, error
            if needed and isinstance(error, UnrepeatableError):
                if is_new:
                    warnings.warn(f'{error}. If it is a robot, use n_envs=1.', stacklevel=2)
                return source.copy(env, unchecked=True)
            if is_new and not needed and isinstance(error, UnfaithfulError | UnrepeatableError):
                warnings.warn(
                    f'{error}, so the slots take turns on the one env, which is slow. For copies, '
                    'pass a function that builds the env.',
                    stacklevel=2,
                )
            return None

    def _drop_batches(self) -> None:
        (_, batches), self._batches = self._batches, ([], [])
        for batch in batches:
            batch.close()

    def _release(self, source: EnvSource) -> None:
        self._drop_batches()
        for entry in self._entries.pop(source):
            if entry.is_copy or not source.shared:
                entry.env.close()
            else:
                suspend(entry.env)


def look_at(update: EnvUpdate) -> Anatomy:
    """Return a task's env for its spec and wrappers. If it had to be built, it is closed again."""
    pool = EnvPool()
    env = pool.first(Plan.of(0, [update]))
    pool.close()
    return env


class GlobalsUsedError(Exception):
    """An env has drawn from a global generator that was not seeded for it."""


class GlobalGenerators:
    """`random`, `numpy.random`, the spaces' generator and `next_seed`, as a worker's envs see them.

    An env that draws from them would get other numbers beside other envs, and so under another
    sampler. Seeding them before each of its calls cures that, but takes longer than a simple env's
    step. So a worker only watches them at first. If they move, it starts over and seeds them.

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

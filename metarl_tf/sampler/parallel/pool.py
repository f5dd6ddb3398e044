"""Keeping worker processes alive, and seeing each shard of a batch through."""

import collections
import concurrent.futures
import math
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from metarl_tf.core.engines import Engine, Process
from metarl_tf.sampler.parallel import remote
from metarl_tf.sampler.plan import Collected
from metarl_tf.saving import pickling
from metarl_tf.tasks.env_update import EnvUpdate

CLOSE_SECONDS = 10
"""How long envs have to close before their process is killed."""

Held = dict[remote.Key, list[EnvUpdate]]
"""The envs of the last request that a process got for each shard."""


class WorkerTraceback(Exception):
    """The cause of an exception that came from another process: its traceback there."""


class _Worker:
    """A process, and its one open call: at first to start, and then for one shard at a time."""

    def __init__(self, process: Process) -> None:
        self.process, self.held = process, Held()
        self.call: Future[Any] | None = process.submit(remote.start)
        self.shard: int | None = None
        self.since = time.monotonic()

    @property
    def starting(self) -> bool:
        return self.call is not None and self.shard is None


class ProcessPool:
    """The processes of a sampler, and of those that evaluate beside it. They start at first use.

    Shard i goes to process i, which holds its envs. While that one's replacement starts, or if it
    never finds room, the shard goes to the first process that has finished its own.

    The other arguments are those of `MultiprocessingSampler`.

    Args:
        open_engine: Returns the engine.
    """

    def __init__(
        self,
        open_engine: Callable[[], Engine],
        *,
        timeout: float | None,
        start_timeout: float,
        max_retries: int,
    ) -> None:
        self._open_engine = open_engine
        self._engine: Engine | None = None
        self._timeout, self._start_timeout = timeout or math.inf, start_timeout
        self._max_retries = max_retries
        self._workers: list[_Worker] = []
        self._samplers: set[int] = set()

    @property
    def engine(self) -> Engine:
        """The engine, which is opened if need be."""
        if self._engine is None:
            self._engine = self._open_engine()
        return self._engine

    def run(
        self,
        sampler: int,
        n_shards: int,
        request: Callable[[int, Held], remote.Request],
        agent: bytes,
    ) -> list[Collected]:
        """Return the results of all shards. On any exception, every process is ended.

        Args:
            sampler: The number of the sampler that asks.
            n_shards: How many shards there are.
            request: Writes a shard's request for a process, and notes what that will then hold.
            agent: The pickled agent.
        """
        self._samplers.add(sampler)
        try:
            self._grow(n_shards)
            return self._run(n_shards, request, self.engine.broadcast(agent))
        except BaseException:
            self._end_all()
            raise

    def release(self, sampler: int) -> None:
        """Close a sampler's envs. After the last sampler's, end the processes."""
        self._samplers.discard(sampler)
        try:
            calls = []
            for worker in self._workers:
                if keys := [key for key in worker.held if key[0] == sampler]:
                    worker.held = {k: v for k, v in worker.held.items() if k not in keys}
                    calls.append(worker.process.submit(remote.close, sampler))
            concurrent.futures.wait(calls, CLOSE_SECONDS)
        finally:
            if not self._samplers:
                self._end_all()

    def _grow(self, size: int) -> None:
        first = len(self._workers)
        for _ in range(first, size):
            self._workers.append(_Worker(self.engine.spawn()))
        starts = [worker.call for worker in self._workers[first:] if worker.call]
        while late := [call for call in starts if not call.done()]:
            if not _wait(late, self._start_timeout):
                raise TimeoutError(
                    f'{len(late)} of {size} workers have not started after '
                    f'{self._start_timeout:g} s. {self.engine.why_late()}'
                )

    def _run(
        self, n_shards: int, request: Callable[[int, Held], remote.Request], agent: Any
    ) -> list[Collected]:
        results: dict[int, Collected] = {}
        waiting, losses = set(range(n_shards)), collections.Counter[int]()
        while True:
            for place, worker in enumerate(self._workers):
                # Asked once, since the call may end at any moment.
                ended = worker.call if worker.call is not None and worker.call.done() else None
                if fault := _death(ended) if ended else self._overdue(worker):
                    shard = place if worker.shard is None else worker.shard
                    losses[shard] += 1
                    self._replace(place, fault, losses[shard])
                    waiting |= {worker.shard} if worker.shard is not None else set()
                elif ended:
                    if worker.shard is not None:
                        results[worker.shard] = _unpack(ended.result())
                    worker.call = worker.shard = None
            if len(results) == n_shards:
                return [results[shard] for shard in range(n_shards)]
            for place, worker in enumerate(self._workers):
                if worker.call is None and (shard := self._next_shard(place, waiting)) >= 0:
                    waiting.remove(shard)
                    worker.call = worker.process.submit(
                        remote.serve, request(shard, worker.held), agent
                    )
                    worker.shard, worker.since = shard, time.monotonic()
            self._wait()

    def _next_shard(self, place: int, waiting: set[int]) -> int:
        """Return a free process's own shard, or else one whose process is not there, or -1."""
        if place in waiting:
            return place
        return min((shard for shard in waiting if self._workers[shard].starting), default=-1)

    def _wait(self) -> None:
        calls = [worker.call for worker in self._workers if worker.call is not None]
        began = [worker.since for worker in self._workers if worker.shard is not None]
        if began:
            _wait(calls, min(began) + self._timeout - time.monotonic())
        elif not _wait(calls, self._start_timeout):
            raise TimeoutError(
                f'Every worker was lost, and none has started after {self._start_timeout:g} s. '
                f'{self.engine.why_late()}'
            )

    def _overdue(self, worker: _Worker) -> Exception | None:
        if worker.shard is None or time.monotonic() - worker.since < self._timeout:
            return None
        return TimeoutError(
            f'A worker gave no answer in {self._timeout:g} s. If its envs are slow and not stuck, '
            'raise timeout in sampler_args.'
        )

    def _replace(self, place: int, fault: Exception, losses: int) -> None:
        if losses > self._max_retries:
            raise type(fault)(
                f'{fault} The same shard has now failed {losses} times, so the env is the likely '
                'cause. LocalSampler runs the same episodes in this process.'
            ) from fault.__cause__
        warnings.warn(f'{fault} It is replaced, and its shard is sampled again.', stacklevel=2)
        self._workers[place].process.kill()
        self._workers[place] = _Worker(self.engine.spawn())

    def _end_all(self) -> None:
        workers, engine, self._workers, self._engine = self._workers, self._engine, [], None
        for worker in workers:
            worker.process.kill()
        if engine is not None:
            engine.close()


def _wait(calls: list[Future[Any]], seconds: float) -> bool:
    """Return whether one of some calls ends in time."""
    limit = None if seconds == math.inf else max(seconds, 0)
    return bool(concurrent.futures.wait(calls, limit, concurrent.futures.FIRST_COMPLETED).done)


def _death(call: Future[Any]) -> Exception | None:
    if (error := call.exception()) is None:
        return None
    lost = RuntimeError(f'A worker died ({type(error).__name__}).')
    lost.__cause__ = error
    return lost


def _unpack(reply: remote.Reply) -> Collected:
    for message in dict.fromkeys(reply.warnings):
        warnings.warn(message, stacklevel=2)
    result = pickling.loads(reply.result)
    if reply.traceback is not None:
        raise result from WorkerTraceback(f'\n{reply.traceback}')
    return result

"""Keeping worker processes alive, and seeing each share of a batch through."""

import collections
import concurrent.futures
import math
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from metarl_tf.core.engines.engine import Engine, Process
from metarl_tf.sampler import post
from metarl_tf.sampler.workers import Share
from metarl_tf.saving import pickling
from metarl_tf.tasks.env_update import EnvUpdate

CLOSE_SECONDS = 10
"""How long envs have to close before their process is killed."""

Held = dict[post.Key, list[EnvUpdate]]
"""The envs of the last order that a process got for each share."""


class WorkerTraceback(Exception):
    """The cause of an exception that came from another process: its traceback there."""


class _Member:
    """A process, and its one call in flight: at first a greeting, and then a share at a time."""

    def __init__(self, process: Process) -> None:
        self.process, self.held = process, Held()
        self.call: Future[Any] | None = process.submit(post.report)
        self.share: int | None = None
        self.since = time.monotonic()

    @property
    def starting(self) -> bool:
        return self.call is not None and self.share is None


class Crew:
    """The processes of a sampler, and of those that evaluate beside it. They start at first use.

    Share i goes to process i, which holds its envs. While that one's replacement starts, or if it
    never finds room, the share goes to the first process that has finished its own.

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
        self._members: list[_Member] = []
        self._samplers: set[int] = set()

    @property
    def engine(self) -> Engine:
        """The engine, which is opened if need be."""
        if self._engine is None:
            self._engine = self._open_engine()
        return self._engine

    def run(
        self, sampler: int, n_shares: int, order: Callable[[int, Held], post.Order], agent: bytes
    ) -> list[Share]:
        """Return the results of all shares. On any exception, every process is ended.

        Args:
            sampler: The number of the sampler that asks.
            n_shares: How many shares there are.
            order: Writes a share's order for a process, and notes what that will then hold.
            agent: The pickled agent.
        """
        self._samplers.add(sampler)
        try:
            self._grow(n_shares)
            return self._run(n_shares, order, self.engine.broadcast(agent))
        except BaseException:
            self._disband()
            raise

    def release(self, sampler: int) -> None:
        """Close a sampler's envs. After the last sampler's, end the processes."""
        self._samplers.discard(sampler)
        try:
            calls = []
            for member in self._members:
                if keys := [key for key in member.held if key[0] == sampler]:
                    member.held = {k: v for k, v in member.held.items() if k not in keys}
                    calls.append(member.process.submit(post.dismiss, sampler))
            concurrent.futures.wait(calls, CLOSE_SECONDS)
        finally:
            if not self._samplers:
                self._disband()

    def _grow(self, size: int) -> None:
        first = len(self._members)
        for _ in range(first, size):
            self._members.append(_Member(self.engine.spawn()))
        greetings = [member.call for member in self._members[first:] if member.call]
        while late := [call for call in greetings if not call.done()]:
            if not _wait(late, self._start_timeout):
                raise TimeoutError(
                    f'{len(late)} of {size} workers have not started after '
                    f'{self._start_timeout:g} s. {self.engine.why_late()}'
                )

    def _run(
        self, n_shares: int, order: Callable[[int, Held], post.Order], agent: Any
    ) -> list[Share]:
        results: dict[int, Share] = {}
        waiting, losses = set(range(n_shares)), collections.Counter[int]()
        while True:
            for place, member in enumerate(self._members):
                # Asked once, since the call may end at any moment.
                ended = member.call if member.call is not None and member.call.done() else None
                if fault := _death(ended) if ended else self._overdue(member):
                    share = place if member.share is None else member.share
                    losses[share] += 1
                    self._replace(place, fault, losses[share])
                    waiting |= {member.share} if member.share is not None else set()
                elif ended:
                    if member.share is not None:
                        results[member.share] = _unpack(ended.result())
                    member.call = member.share = None
            if len(results) == n_shares:
                return [results[share] for share in range(n_shares)]
            for place, member in enumerate(self._members):
                if member.call is None and (share := self._next_share(place, waiting)) >= 0:
                    waiting.remove(share)
                    member.call = member.process.submit(
                        post.serve, order(share, member.held), agent
                    )
                    member.share, member.since = share, time.monotonic()
            self._wait()

    def _next_share(self, place: int, waiting: set[int]) -> int:
        """Return a free process's own share, or else one whose process is not there, or -1."""
        if place in waiting:
            return place
        return min((share for share in waiting if self._members[share].starting), default=-1)

    def _wait(self) -> None:
        calls = [member.call for member in self._members if member.call is not None]
        began = [member.since for member in self._members if member.share is not None]
        if began:
            _wait(calls, min(began) + self._timeout - time.monotonic())
        elif not _wait(calls, self._start_timeout):
            raise TimeoutError(
                f'Every worker was lost, and none has started after {self._start_timeout:g} s. '
                f'{self.engine.why_late()}'
            )

    def _overdue(self, member: _Member) -> Exception | None:
        if member.share is None or time.monotonic() - member.since < self._timeout:
            return None
        return TimeoutError(
            f'A worker gave no answer in {self._timeout:g} s. If its envs are slow and not stuck, '
            'raise timeout in sampler_args.'
        )

    def _replace(self, place: int, fault: Exception, losses: int) -> None:
        if losses > self._max_retries:
            raise type(fault)(
                f'{fault} The same share has now failed {losses} times, so the env is the likely '
                'cause. LocalSampler runs the same episodes in this process.'
            ) from fault.__cause__
        warnings.warn(f'{fault} It is replaced, and its share is sampled again.', stacklevel=2)
        self._members[place].process.kill()
        self._members[place] = _Member(self.engine.spawn())

    def _disband(self) -> None:
        members, engine, self._members, self._engine = self._members, self._engine, [], None
        for member in members:
            member.process.kill()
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


def _unpack(reply: post.Reply) -> Share:
    for message in dict.fromkeys(reply.warnings):
        warnings.warn(message, stacklevel=2)
    result = pickling.loads(reply.result)
    if reply.traceback is not None:
        raise result from WorkerTraceback(f'\n{reply.traceback}')
    return result

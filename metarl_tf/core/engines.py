"""Processes to run functions in. Those of this machine are here, and Ray's are in `cluster`."""

import ctypes
import functools
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol

import loky
import psutil
import threadpoolctl

_THREAD_VARIABLES = (
    'OMP_NUM_THREADS',
    'OPENBLAS_NUM_THREADS',
    'MKL_NUM_THREADS',
    'VECLIB_MAXIMUM_THREADS',
    'TF_NUM_INTRAOP_THREADS',
    'TF_NUM_INTEROP_THREADS',
)
ONE_CORE = dict.fromkeys(_THREAD_VARIABLES, '1') | {'CUDA_VISIBLE_DEVICES': ''}
"""The environment variables of a process that computes on one thread, and sees no GPU."""

_PR_SET_PDEATHSIG = 1


class Process(Protocol):
    """Runs one call after another, and keeps its memory between them. It dies with its parent."""

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Start a call. If the process is or gets lost, the future fails."""

    def kill(self) -> None:
        """End the process, whatever it is doing."""


class Engine(Protocol):
    """Where processes come from."""

    @property
    def capacity(self) -> int:
        """How many processes can have cores of their own."""

    def spawn(self) -> Process:
        """Ask for a process, without waiting for it."""

    def broadcast(self, data: bytes) -> Any:
        """Return what to give to many calls of `submit`, in place of the data."""

    def why_late(self) -> str:
        """Return a sentence or two on why a process might not have started."""

    def close(self) -> None:
        """Let go of what the engine holds. Its processes must have been killed."""


def keep_to_one_core() -> None:
    """Apply `ONE_CORE` to this process, and to the libraries that it has loaded already."""
    os.environ.update(ONE_CORE)
    threadpoolctl.threadpool_limits(1)


def one_blas_thread() -> Any:
    """Return a context in which NumPy's sums come in the same order as in a worker's process."""
    return _blas().limit(limits=1)


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api='blas')


class LocalEngine:
    """Implements `Engine` with loky, which needs no `__main__` guard and never forks.

    Args:
        cpus: The cores of each process.
        variables: Environment variables for each.
    """

    def __init__(self, cpus: int = 1, variables: Mapping[str, str] | None = None) -> None:
        self.capacity = max(loky.cpu_count() // cpus, 1)
        self._variables = dict(variables or {})

    def spawn(self) -> '_LocalProcess':
        """Ask for a process, without waiting for it."""
        return _LocalProcess(self._variables)

    def broadcast(self, data: bytes) -> bytes:
        """Return the data, since each process has a pipe of its own."""
        return data

    def why_late(self) -> str:
        """Return why a process might not have started."""
        return 'The machine may be too busy: lower n_workers, or raise start_timeout.'

    def close(self) -> None:
        """Do nothing."""


class _LocalProcess:
    """A pool of one, so that its loss breaks no other and its calls share one memory."""

    def __init__(self, variables: dict[str, str]) -> None:
        from_main_thread = threading.current_thread() is threading.main_thread()
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_settle, initargs=(os.getpid(), from_main_thread), env=variables
        )

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        try:
            return self._pool.submit(function, *args)
        except BrokenExecutor as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _settle(parent: int, from_main_thread: bool) -> None:
    """Make a new process leave Ctrl-C to its parent, and die with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky takes growth for a leak, and would swap the process for a blank one.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    # Linux's signal comes even if C code holds the GIL. But it is sent when the thread that started
    # the process ends, so it serves only if that was the main thread.
    if sys.platform == 'linux' and from_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            return
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    while os.getppid() == parent and psutil.pid_exists(parent):
        time.sleep(1)
    os._exit(1)

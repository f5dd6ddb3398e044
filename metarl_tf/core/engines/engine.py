"""What the engines share."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

import threadpoolctl

_THREAD_VARIABLES = (
    *('OMP_NUM_THREADS', 'OPENBLAS_NUM_THREADS', 'MKL_NUM_THREADS', 'VECLIB_MAXIMUM_THREADS'),
    *('TF_NUM_INTRAOP_THREADS', 'TF_NUM_INTEROP_THREADS'),
)
ONE_CORE = dict.fromkeys(_THREAD_VARIABLES, '1') | {'CUDA_VISIBLE_DEVICES': ''}
"""The environment variables of a process that computes on one thread, and sees no GPU."""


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

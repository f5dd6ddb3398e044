"""Refusing what would outgrow the machine's memory."""

import contextlib
from pathlib import Path

import psutil

_CGROUP_LIMITS = ('/sys/fs/cgroup/memory.max', '/sys/fs/cgroup/memory/memory.limit_in_bytes')


def available_bytes() -> int:
    """Return how much more memory this process can take, within its container's and its ulimit."""
    available, process = psutil.virtual_memory().available, psutil.Process()
    used = process.memory_info()
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says 'max'.
            available = min(available, int(Path(path).read_text()) - used.rss)
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        available = min(available, limit - used.vms)
    return available


def check_bytes(what: str, needed: int, remedy: str) -> None:
    """Refuse to plan on more bytes than are available. A few megabytes are taken for granted."""
    if needed > 2**24 and needed > (available := available_bytes()):
        raise ValueError(
            f'{what}, which takes {needed / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are '
            f'available. {remedy}'
        )


def check_room(transitions: int, transition_bytes: int, remedy: str) -> None:
    """Refuse to plan on storing more transitions than there is memory for."""
    what = f'The run would add {transitions:,} transitions to its replay memory'
    check_bytes(what, transitions * transition_bytes, remedy)


def check_weights(subject: str, n_weights: int) -> None:
    """Refuse more weights than there is memory for, with their gradients and Adam's moments."""
    what = f'{subject} would have {n_weights:,} weights to train'
    check_bytes(what, 4 * 4 * n_weights, 'Use fewer or narrower layers.')

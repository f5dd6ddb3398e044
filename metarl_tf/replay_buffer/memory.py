"""Refusing a run whose buffers would outgrow the machine."""

import contextlib
from pathlib import Path

import psutil

_CGROUP_LIMITS = ('/sys/fs/cgroup/memory.max', '/sys/fs/cgroup/memory/memory.limit_in_bytes')


def available_bytes() -> int:
    """Return how much more memory this process can take, within its container's limit if any."""
    available = psutil.virtual_memory().available
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says 'max'.
            left = int(Path(path).read_text()) - psutil.Process().memory_info().rss
            available = min(available, left)
    return available


def check_room(transitions: int, transition_bytes: int, remedy: str) -> None:
    """Refuse to plan on storing more transitions than there is memory for."""
    needed, available = transitions * transition_bytes, available_bytes()
    if needed > available:
        raise ValueError(
            f'The run would add {transitions:,} transitions to its replay memory, which takes '
            f'{needed / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are available. {remedy}'
        )

"""Refusing what would outgrow the memory of the machine, the container or the job."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_OWN_CGROUPS = Path('/proc/self/cgroup')
_CGROUPS = Path('/sys/fs/cgroup')


class _CgroupFiles(NamedTuple):
    """Where one version of cgroups keeps a limit. `cache` names entries of `memory.stat`."""

    mount: str
    limit: str
    usage: str
    cache: tuple[str, str]


_V2 = _CgroupFiles('', 'memory.max', 'memory.current', ('active_file', 'inactive_file'))
_V1 = _CgroupFiles(
    mount='memory',
    limit='memory.limit_in_bytes',
    usage='memory.usage_in_bytes',
    cache=('total_active_file', 'total_inactive_file'),
)


def available_bytes() -> int:
    """Return how much more memory this process can take, within its cgroups and its ulimits."""
    rooms = [psutil.virtual_memory().available]
    if psutil.LINUX:
        rooms += [*_room_in_cgroups(), *_room_in_ulimits()]
    return max(min(rooms), 0)


def _room_in_ulimits() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - taken


def _room_in_cgroups() -> Iterator[int]:
    """Yield what is left of each limit. Slurm sets a job's on an ancestor of our own group."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, path = line.split(':', maxsplit=2)
        if controllers and 'memory' not in controllers.split(','):
            continue
        files = _V1 if controllers else _V2
        own = PurePosixPath(path.lstrip('/'))
        for group in (own, *own.parents):
            # A container sees only some of these folders, and 'max' stands for no limit.
            with contextlib.suppress(OSError, ValueError):
                folder = _CGROUPS / files.mount / group
                yield int((folder / files.limit).read_text()) - _held_in(folder, files)


def _held_in(folder: Path, files: _CgroupFiles) -> int:
    """Return the bytes that a group's processes hold, less cached files, which can be dropped."""
    held = 0
    with contextlib.suppress(OSError):  # Sandboxes may tell only the limit.
        held = int((folder / files.usage).read_text())
        entries = (line.split() for line in (folder / 'memory.stat').read_text().splitlines())
        held -= sum(int(size) for name, size in entries if name in files.cache)
    return held


def check_bytes(what: str, needed: int, remedy: str) -> None:
    """Refuse to plan on more bytes than are available. A few megabytes are taken for granted."""
    if needed <= 2**24:
        return
    available = available_bytes()
    if needed > available:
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

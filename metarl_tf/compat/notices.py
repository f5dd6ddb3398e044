"""Warnings about an old script, each given once in a process."""

import inspect
import warnings

_given: set[str] = set()


def warn_once(message: str) -> None:
    """Warn, at the first line up the stack that is not the library's."""
    if message in _given:
        return
    _given.add(message)
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get('__name__', '').startswith('metarl_tf'):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def ignore(keyword: str, reason: str) -> None:
    """Say that a keyword has no meaning here, and why."""
    warn_once(f'{keyword} is ignored: {reason}.')

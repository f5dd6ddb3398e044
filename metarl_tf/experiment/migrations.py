"""Brings the entries of a snapshot in an earlier format up to date, as they are read.

A migration edits the manifest's JSON in memory, which `saving.codec` describes. The files stay as
they are, and all that reads a snapshot sees the present format.
"""

from collections.abc import Callable, Iterator
from typing import Any

from metarl_tf.saving.chunks import Arrays

FORMAT_VERSION = 3

Node = dict[str, Any]

_MIGRATIONS: tuple[tuple[int, Callable[[Node, Arrays], None]], ...] = ()
"""In the order in which they run, each with the first format that does not need it."""


def migrate(entries: Node, arrays: Arrays, version: int) -> None:
    """Bring the entries and the arrays of a snapshot of this format up to date, in place."""
    for since, migration in _MIGRATIONS:
        if version < since:
            migration(entries, arrays)


def nodes_in(node: Any) -> Iterator[Node]:
    """Yield every JSON object within a value, each after those that it holds."""
    if isinstance(node, dict | list):
        for part in list(node.values() if isinstance(node, dict) else node):
            yield from nodes_in(part)
    if isinstance(node, dict):
        yield node

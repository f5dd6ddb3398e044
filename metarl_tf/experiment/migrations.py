"""Brings the entries of a snapshot in an earlier format up to date, as they are read.

A migration edits the manifest's JSON in memory, which `saving.codec` describes. The files stay as
they are, and all that reads a snapshot sees the present format. A part that a class has
gained needs none: the class gives its earlier value in `formerly_lacked`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from metarl_tf.core.earlier_pictures import (
    as_vector,
    earlier_shape,
    stands_for_a_stack,
    with_earlier_axes,
)
from metarl_tf.saving.chunks import Arrays
from metarl_tf.saving.codec import Decoder, Encoder

FORMAT_VERSION = 3

Node = dict[str, Any]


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


def reads_stacks_as_vectors(entries: Node, decode: Callable[[Any], Any]) -> bool:
    """Return whether a run began in an earlier format, on a stack that is now a picture."""
    return any(stands_for_a_stack(decode(node)) for node in _boxes_in(entries, 'int16'))


def _keep_vectors(entries: Node, arrays: Arrays) -> None:
    """The stacks of frames that were vectors still are."""
    _change_boxes(_boxes_in(entries, 'uint8'), as_vector, arrays)


def _keep_picture_axes(entries: Node, arrays: Arrays) -> None:
    """Picture encoders keep the axes that they took for sides."""
    shapes, needs_true_shape = [], [entries.get('agent')]
    for node in nodes_in(entries):
        if 'NumpyConvolutions' in node:
            shapes.append(node['NumpyConvolutions']['shape'])
        elif _is_a(node, 'metarl_tf.embeddings:MLPEncoder'):
            shapes += [picture['items'][1] for picture in node['arguments'].get('pictures', ())]
        elif node.get('trunk', 'pictures') != 'pictures':
            needs_true_shape.append(node.get('env_spec'))
    for shape in shapes:
        shape['items'] = list(earlier_shape(tuple(shape['items'])))
    kept = {id(box) for box in _boxes_in(needs_true_shape, 'uint8')}
    boxes = [box for box in _boxes_in(entries, 'uint8') if id(box) not in kept]
    _change_boxes(boxes, with_earlier_axes, arrays)


def _drop_unused_test_limit(entries: Node, arrays: Arrays) -> None:
    """An evaluator's time limit did not apply if it was longer than that of training."""
    arguments = (entries.get('meta_evaluator') or {}).get('arguments', {})
    given = arguments.get('max_episode_length')
    trained = entries.get('agent', {}).get('max_episode_length')
    if given and trained and given > trained:
        arguments['max_episode_length'] = None


def _boxes_in(value: Any, dtype: str) -> list[Node]:
    boxes = (node for node in nodes_in(value) if _is_a(node, 'metarl_tf.spaces:Box'))
    return [box for box in boxes if box['arguments']['dtype'] == dtype]


def _change_boxes(boxes: list[Node], change: Callable[[Any], Any], arrays: Arrays) -> None:
    for node in boxes:
        space = Decoder({}, arrays).decode(node)
        if (changed := change(space)) is not space:
            node.update(Encoder(inline_arrays=True).encode(changed, ''))


def _is_a(node: Node, name: str) -> bool:
    return node.get('$') == 'object' and node['class'].get('name') == name


_MIGRATIONS: tuple[tuple[int, Callable[[Node, Arrays], None]], ...] = (
    (3, _keep_vectors),
    (3, _keep_picture_axes),
    (3, _drop_unused_test_limit),
)
"""In the order in which they run, each with the first format that does not need it."""

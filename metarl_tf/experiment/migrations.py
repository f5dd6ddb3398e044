"""Brings the entries of a snapshot in an earlier format up to date, as they are read.

A migration edits the manifest's JSON in memory, which `saving.codec` describes. The files stay as
they are, and all that reads a snapshot sees the present format. A part that a class has
gained needs none: the class gives its earlier value in `formerly_lacked`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from metarl_tf.core.earlier_pictures import earlier_shape, earlier_space, was_a_vector
from metarl_tf.core.pictures import pictures_in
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


def _keep_picture_axes(entries: Node, arrays: Arrays) -> None:
    """The encoders that are given shapes, not spaces, keep the axes that they took for sides."""
    for node in nodes_in(entries):
        shapes = []
        if 'NumpyConvolutions' in node:
            shapes = [node['NumpyConvolutions']['shape']]
        elif _is_a(node, 'metarl_tf.embeddings:MLPEncoder'):
            shapes = [picture['items'][1] for picture in node['arguments'].get('pictures', ())]
        for shape in shapes:
            shape['items'] = list(earlier_shape(tuple(shape['items'])))


def _keep_picture_spaces(entries: Node, arrays: Arrays) -> None:
    """Spaces are read as they were."""
    decode = Decoder({}, arrays).decode
    has_vectors = False
    for name, entry in entries.items():
        for node in nodes_in(entry):
            if _is_a(node, 'metarl_tf.spaces:Box') and node['arguments']['dtype'] == 'uint8':
                space = decode(node)
                has_vectors |= was_a_vector(space)
                # Only networks need other axes. The agent's spaces give the shapes of its inputs.
                is_reshaped = name != 'agent' and earlier_space(space).shape != space.shape
                if is_reshaped or was_a_vector(space):
                    node.update(Encoder(inline_arrays=True).encode(earlier_space(space), name))
    if has_vectors:
        _ask_for_vectors(entries, decode)


def _ask_for_vectors(entries: Node, decode: Callable[[Any], Any]) -> None:
    """Spell out the arguments whose defaults would now find a picture in the run's env."""
    for node in nodes_in(entries):
        if node.get('trunk') == 'pictures' and 'env_spec' in node:
            has_pictures = pictures_in(decode(node['env_spec']).observation_space)
            node['trunk'] = 'pictures' if has_pictures else None
    scaling = entries.get('algo', {}).get('arguments', {}).get('normalize_args') or {}
    if scaling.get('normalize_obs') == 'vectors':
        outermost = entries['agent']['transforms'][0]
        if _is_a(outermost, 'metarl_tf.envs:Normalize') and outermost['arguments']['normalize_obs']:
            scaling['normalize_obs'] = True


def _drop_unused_test_limit(entries: Node, arrays: Arrays) -> None:
    """An evaluator's time limit did not apply if it was longer than that of training."""
    arguments = (entries.get('meta_evaluator') or {}).get('arguments', {})
    given = arguments.get('max_episode_length')
    trained = entries.get('agent', {}).get('max_episode_length')
    if given and trained and given > trained:
        arguments['max_episode_length'] = None


def _is_a(node: Node, name: str) -> bool:
    return node.get('$') == 'object' and node['class'].get('name') == name


_MIGRATIONS: tuple[tuple[int, Callable[[Node, Arrays], None]], ...] = (
    (3, _keep_picture_axes),
    (3, _keep_picture_spaces),
    (3, _drop_unused_test_limit),
)
"""In the order in which they run, each with the first format that does not need it."""

"""Spaces as the runs of snapshot formats 1 and 2 read them.

Some stacks of frames were vectors then, and some pictures had other axes for their sides. A stored
space is given a form that today's rules read in that way, so that networks keep the weights that
they had: such a stack becomes `int16`, and such a picture gains axes of length 1.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.pictures import SMALLEST_SIDE, height_axis, is_picture
from metarl_tf.core.specs import EnvSpec

_STACKS_ARE_VECTORS = contextvars.ContextVar('stacks_are_vectors', default=False)


def was_a_vector(space: spaces.Space) -> bool:
    """Return whether one of today's pictures was read as a vector."""
    if not is_picture(space):
        return False
    axis = _earlier_height_axis(space.shape)
    return len(space.shape) > 4 or min(space.shape[axis : axis + 2]) < SMALLEST_SIDE


def as_vector(space: spaces.Space) -> spaces.Space:
    """Return a stack that was a vector as one that still is, and any other space as it is."""
    return spaces.Box(0, 255, space.shape, np.int16) if was_a_vector(space) else space


def stands_for_a_stack(space: spaces.Box) -> bool:
    """Return whether a Box is one that `as_vector` makes."""
    stack = spaces.Box(0, 255, space.shape, np.uint8)
    return space.dtype == np.int16 and space == as_vector(stack)


@contextlib.contextmanager
def stacks_as_vectors(on: bool = True) -> Iterator[None]:
    """Have the wrappers that are built or unpickled meanwhile read stacks as they did."""
    token = _STACKS_ARE_VECTORS.set(on)
    try:
        yield
    finally:
        _STACKS_ARE_VECTORS.reset(token)


def as_read(spec: EnvSpec) -> EnvSpec:
    """Return the spec that a wrapper is to work on: the same one, but for `stacks_as_vectors`."""
    leaves = spaces.leaves(spec.observation_space).values()
    if _STACKS_ARE_VECTORS.get() and any(map(was_a_vector, leaves)):
        return _with_leaves(spec, as_vector)
    return spec


def earlier_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a picture's shape. If its sides were other axes, axes of 1 now set those apart."""
    axis = _earlier_height_axis(shape)
    if axis == height_axis(shape):
        return shape
    return (*shape[:axis], 1, *shape[axis : axis + 2], 1, *shape[axis + 2 :])


def with_earlier_axes(space: spaces.Space) -> spaces.Space:
    """Return a picture in its `earlier_shape`, and any other space as it is."""
    if is_picture(space) and earlier_shape(space.shape) != space.shape:
        return spaces.Box(0, 255, earlier_shape(space.shape), np.uint8)
    return space


def earlier_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that build a network of that time."""
    found = dict(arguments)
    if isinstance(spec := found.get('env_spec'), EnvSpec):
        found['env_spec'] = _with_leaves(spec, as_vector)
        if found.get('trunk', 'pictures') == 'pictures':  # A user's trunk gets the true shape.
            found['env_spec'] = _with_leaves(found['env_spec'], with_earlier_axes)
    if 'pictures' in found:
        found['pictures'] = [(start, earlier_shape(shape)) for start, shape in found['pictures']]
    return found


def _with_leaves(spec: EnvSpec, change: Callable[[spaces.Space], spaces.Space]) -> EnvSpec:
    def changed(space: spaces.Space) -> spaces.Space:
        if isinstance(space, spaces.Dict):
            return spaces.Dict({key: changed(part) for key, part in space.spaces.items()})
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(map(changed, space.spaces))
        return change(space)

    return dataclasses.replace(spec, observation_space=changed(spec.observation_space))


def _earlier_height_axis(shape: tuple[int, ...]) -> int:
    return int(len(shape) == 4 or (len(shape) == 3 and shape[0] < min(shape[1:])))

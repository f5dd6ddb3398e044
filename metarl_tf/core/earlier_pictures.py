"""Spaces as the networks of snapshot formats 1 and 2 read them.

Fewer spaces were pictures then, and some had other axes for their sides. A stored space is given
a form that today's rules read in that way, so that networks keep the weights that they had.
"""

import dataclasses
from typing import Any

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.pictures import SMALLEST_SIDE, height_axis, is_picture
from metarl_tf.core.specs import EnvSpec


def was_a_vector(space: spaces.Box) -> bool:
    """Return whether one of today's pictures was read as a vector."""
    if not is_picture(space):
        return False
    axis = _earlier_height_axis(space.shape)
    has_sides = len(space.shape) <= 4 and min(space.shape[axis : axis + 2]) >= SMALLEST_SIDE
    return not (has_sides and space.low.max() == 0 and space.high.min() == 255)


def earlier_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a picture's shape. If its sides were other axes, axes of 1 now set those apart."""
    axis = _earlier_height_axis(shape)
    if axis == height_axis(shape):
        return shape
    return (*shape[:axis], 1, *shape[axis : axis + 2], 1, *shape[axis + 2 :])


def earlier_space(space: spaces.Space) -> spaces.Space:
    """Return a space with the same flat values, which is read as this one was."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: earlier_space(part) for key, part in space.spaces.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(earlier_space, space.spaces))
    if not is_picture(space):
        return space
    if was_a_vector(space):
        return spaces.Box(space.low, space.high, dtype=np.int16)
    return spaces.Box(0, 255, earlier_shape(space.shape), np.uint8)


def earlier_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that build a network of that time."""
    found = dict(arguments)
    if isinstance(spec := found.get('env_spec'), EnvSpec):
        space = earlier_space(spec.observation_space)
        found['env_spec'] = dataclasses.replace(spec, observation_space=space)
    if 'pictures' in found:
        found['pictures'] = [(start, earlier_shape(shape)) for start, shape in found['pictures']]
    return found


def _earlier_height_axis(shape: tuple[int, ...]) -> int:
    return int(len(shape) == 4 or (len(shape) == 3 and shape[0] < min(shape[1:])))

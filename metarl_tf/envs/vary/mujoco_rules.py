"""The values that MuJoCo's compiler refuses, which a compiled model takes in silence."""

import sys
from typing import Any

import numpy as np

from metarl_tf.envs.vary.mujoco_edits import LIMITS, UNIT_VECTORS, Edit

_LEAST = 1e-15
"""The least mass, inertia or length of a vector that MuJoCo takes."""

_SIZES = {
    'PLANE': [2],
    'SPHERE': [0],
    'CAPSULE': [0, 1],
    'CYLINDER': [0, 1],
    'ELLIPSOID': [0, 1, 2],
    'BOX': [0, 1, 2],
}
"""The entries of a size that must be positive, for each shape."""

_RANGES = {flag: field for field, flag in LIMITS.items()}


def broken_rule(model: Any, edit: Edit) -> str | None:
    """Say why the part of a model that was edited is not sound, if it is not."""
    field, rows = edit
    if field == 'opt.timestep' and model.opt.timestep <= 0:
        return 'the timestep must be positive'
    for row in rows.tolist():
        if rule := _rule_for(model, field, row):
            return f'{field}[{row}] would be {getattr(model, field)[row]}, and {rule}'
    return None


def is_inertia(moments: np.ndarray) -> np.ndarray:
    """Return which of some [..., 3] principal moments a body can have: no one passes the rest."""
    return 2 * moments.max(axis=-1) <= moments.sum(axis=-1) * (1 + 1e-9)


def _rule_for(model: Any, field: str, row: int) -> str | None:
    """Return the rule that a row of a field breaks."""
    mujoco, value = sys.modules['mujoco'], getattr(model, field)[row]
    if field in ('body_mass', 'body_inertia'):
        return _mass_rule(model, field, row)
    if field in ('geom_size', 'site_size'):
        shape = mujoco.mjtGeom(getattr(model, field.replace('size', 'type'))[row])
        if (value[_SIZES.get(shape.name.removeprefix('mjGEOM_'), [])] <= 0).any():
            return "a shape's sizes must be positive"
    if field in LIMITS or field in _RANGES:
        return _range_rule(model, field, row)
    if UNIT_VECTORS.fullmatch(field) and np.linalg.norm(value) < _LEAST:
        return 'an axis or a quaternion cannot be zero'
    if field in ('geom_condim', 'pair_dim') and value not in (1, 3, 4, 6):
        return 'a contact has 1, 3, 4 or 6 dimensions'
    if field == 'tendon_lengthspring' and value[0] > value[1]:
        return 'a range must go from low to high'
    if field == 'cam_fovy' and value >= 180:
        return 'a field of view must be under 180 degrees'
    return None


def _mass_rule(model: Any, field: str, body: int) -> str | None:
    value = getattr(model, field)[body]
    if value.min() < 0:
        return 'a mass or an inertia cannot be negative'
    if field == 'body_inertia' and not is_inertia(value):
        return "none of a body's three moments can pass the sum of the other two"
    if mover := model.body_weldid[body]:  # Bodies with no joint between them move as one.
        parts = model.body_weldid == mover
        least = np.minimum(model.body_mass[parts], model.body_inertia[parts].min(axis=1))
        if least.max() < _LEAST:
            return 'a body that moves must have a mass and an inertia'
    return None


def _range_rule(model: Any, field: str, row: int) -> str | None:
    limits = _RANGES.get(field, field)
    low, high = getattr(model, limits)[row]
    # A range of (0, 0) switches its limit off, unless it is the flag that was edited.
    is_limited = (low or high) if field == limits else getattr(model, field)[row]
    if is_limited and low >= high:
        return f'a limit needs {limits} to go from low to high'
    is_ball = (
        limits == 'jnt_range' and model.jnt_type[row] == sys.modules['mujoco'].mjtJoint.mjJNT_BALL
    )
    if is_limited and is_ball and low:
        return "a ball joint's range must start at 0"
    return None

"""Editing a compiled MuJoCo model so that it acts as if it had been compiled that way.

MuJoCo's compiler derives constants, collision bounds and shortcuts from what the XML says, and
`mj_setConst` renews only the constants. The rest is renewed here, or the edit is refused. So
are the values that the compiler would refuse, which a compiled model takes in silence.
"""

import copy
import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metarl_tf.envs.vary.attributes import Attribute

# The fields that the compiler works out from others.
_DERIVED = re.compile(
    r'stat\..*|.*(?<!qpos)(?<!active)0|.*_(aabb|rbound|subtreemass)|body_margin|hfield_size'
    r'|mesh_.*|flex_(vert|node|radius|margin)'
)
# The integer fields that are settings, and not part of the model's structure.
_FREE_INTEGERS = re.compile(
    r'.*(limited|group|matid|texid)|geom_(condim|contype|conaffinity|priority)|pair_dim|eq_active0'
    r'|actuator_(actearly|gaintype|biastype)|jnt_actgravcomp|tex_data|(cam|light)_(?!bodyid).*'
)
_UNIT_VECTORS = re.compile(r'.*_i?quat|jnt_axis|light_dir')
# For each field that holds a range, the flag that switches it on.
_LIMITS = {
    f'{part}range': f'{part}limited'
    for part in ('jnt_', 'jnt_actfrc', 'tendon_', 'actuator_ctrl', 'actuator_force', 'actuator_act')
}
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))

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

_RANGES = {flag: field for field, flag in _LIMITS.items()}


class Edit(NamedTuple):
    """The field of a model that a path leads to, and the rows of it that the path changes."""

    field: str
    rows: np.ndarray


def locate(env: gymnasium.Env, attribute: Attribute) -> Edit | None:
    """Return what an attribute is in a MuJoCo model, if it is in one.

    Raises:
        ValueError: If a change of it would not take effect whole.
    """
    if (found := attribute.mujoco_model(env)) is None:
        return None
    model, steps = found
    if steps[0] in ('opt', 'stat', 'vis'):
        field = '.'.join(map(str, steps[:2]))
        cells = np.zeros(0, bool)
    else:
        field, cells = _probe(env, attribute, model)
    rows = np.unique(np.nonzero(cells)[0])
    if reason := _obstacle(env.unwrapped, model, field, rows, cells):
        raise ValueError(f'{attribute.path} cannot be varied: {reason}')
    if flag := _LIMITS.get(field):
        low, high = getattr(model, field)[rows].T  # A limit that the XML switches off stays off.
        rows = rows[getattr(model, flag)[rows] == (low < high)]
    return Edit(field, rows)


def refresh(model: Any, edits: Sequence[Edit]) -> None:
    """Work out again all that the compiler derives from the fields that were edited."""
    mujoco = sys.modules['mujoco']
    fields = {edit.field for edit in edits}
    for field, rows in edits:
        if _UNIT_VECTORS.fullmatch(field):
            for row in rows:
                mujoco.mju_normalize(getattr(model, field)[row])
        elif field == 'geom_size':
            for row in rows:
                _bound_geom(model, row)
        elif (flag := _LIMITS.get(field)) and flag not in fields:
            getattr(model, flag)[rows] = np.less(*getattr(model, field)[rows].T)
    if fields & {'geom_pos', 'geom_quat', 'site_pos', 'site_quat', 'body_ipos', 'body_iquat'}:
        model.geom_sameframe = model.site_sameframe = 0  # Shortcuts that skip those fields.
        model.body_sameframe[model.body_simple * model.body_dofnum == 0] = 0
    if fields & {'geom_size', 'geom_pos', 'geom_quat', 'body_ipos', 'body_iquat'}:
        for body in range(model.nbody):
            _bound_body(model, body)
    if fields & {'geom_margin', 'geom_gap', 'geom_contype', 'geom_conaffinity'}:
        model.body_margin = model.body_contype = model.body_conaffinity = 0
        np.maximum.at(model.body_margin, model.geom_bodyid, model.geom_margin + model.geom_gap)
        np.bitwise_or.at(model.body_contype, model.geom_bodyid, model.geom_contype)
        np.bitwise_or.at(model.body_conaffinity, model.geom_bodyid, model.geom_conaffinity)
    mujoco.mj_setConst(model, mujoco.MjData(model))  # It overwrites the data that it is given.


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
    """Return where none of [..., 3] moments of inertia passes the sum of the other two."""
    return 2 * moments.max(axis=-1) <= moments.sum(axis=-1) * (1 + 1e-9)


def _probe(env: gymnasium.Env, attribute: Attribute, model: Any) -> tuple[str, np.ndarray]:
    """Return the array that a write changes, and where. MuJoCo has several names for each."""
    field, cells = '', np.zeros(0, bool)
    value = attribute.read(env)
    if not isinstance(value, np.ndarray | np.generic):
        return field, cells
    before = copy.copy(model)
    attribute.write(env, value == 0)  # This changes every entry.
    for name in dir(model):
        array = getattr(model, name)
        if isinstance(array, np.ndarray) and (changed := array != getattr(before, name)).any():
            field, cells = name, changed
            break
    attribute.write(env, value)
    return field, cells


def _obstacle(core: Any, model: Any, field: str, rows: np.ndarray, cells: np.ndarray) -> str | None:
    """Return why an edit cannot take effect whole, with the remedy."""
    rebuild = 'Build an env from other XML for each value, and join them with EnvPoolSampler.'
    if _DERIVED.fullmatch(field):
        return f'MuJoCo compiles {field} together with other fields. Vary what it comes from.'
    if field == 'opt.timestep' and 'dt' in vars(core):
        return 'the env keeps a dt of its own. Make that a property, which reads the model.'
    if '.' in field:
        return None
    if not field or not (
        getattr(model, field).dtype.kind == 'f' or _FREE_INTEGERS.fullmatch(field)
    ):
        return f"it is part of the model's structure. {rebuild}"
    if _UNIT_VECTORS.fullmatch(field) and not cells[rows].all():
        return 'it is part of a unit vector. Vary the whole vector.'
    if field == 'body_gravcomp' and not model.ngravcomp:
        return 'the model was compiled without it. Give some body a gravcomp in the XML.'
    if fixed := _fixed_rows(model, field):
        barred, what = fixed
        hit = np.intersect1d(rows, barred)
        if len(hit):
            return f'{field}[{hit[0]}] is of {what}. Name other rows, by a slice or by name.'
    return None


def _fixed_rows(model: Any, field: str) -> tuple[np.ndarray, str] | None:
    """Return the rows of a field that cannot follow an edit, and what they belong to."""
    mujoco = sys.modules['mujoco']
    free_joints = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value)
    simple_joints = np.flatnonzero(model.body_simple[model.jnt_bodyid])
    free_body = 'a free body, which reset places'
    lone_body = 'a lone body, compiled to move about its centre'
    match field:
        case 'geom_size':
            is_fixed = (
                (model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD.value)
                | (model.geom_type > mujoco.mjtGeom.mjGEOM_BOX.value)
                | (model.geom_fluid[:, 0] > 0)
            )
            what = 'a mesh, a height field or a shape in a fluid, which is compiled at one size'
            return np.flatnonzero(is_fixed), what
        case 'geom_contype' | 'geom_conaffinity':
            colliding = model.bvh_nodeid[: model.body_bvhnum.sum()]
            what = 'a geom that was compiled never to collide'
            return np.setdiff1d(range(model.ngeom), colliding), what
        case 'body_pos' | 'body_quat':
            return model.jnt_bodyid[free_joints], free_body
        case 'qpos0':
            return model.jnt_qposadr[free_joints, None] + range(7), free_body
        case 'jnt_pos' | 'jnt_axis':
            return simple_joints, lone_body
        case 'body_ipos' | 'body_iquat':
            return model.jnt_bodyid[simple_joints], lone_body
    return None


def _rule_for(model: Any, field: str, row: int) -> str | None:
    """Return the rule that a row of a field breaks."""
    mujoco = sys.modules['mujoco']
    value = getattr(model, field)[row]
    if field in ('body_mass', 'body_inertia'):
        return _mass_rule(model, field, row)
    if field in ('geom_size', 'site_size'):
        shape = mujoco.mjtGeom(getattr(model, field.replace('size', 'type'))[row])
        if (value[_SIZES.get(shape.name.removeprefix('mjGEOM_'), [])] <= 0).any():
            return "a shape's sizes must be positive"
    if field in _LIMITS or field in _RANGES:
        return _range_rule(model, field, row)
    if _UNIT_VECTORS.fullmatch(field) and np.linalg.norm(value) < _LEAST:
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


def _bound_geom(model: Any, geom: int) -> None:
    x, y, z = model.geom_size[geom]
    bounds = {  # Half the sides of its box, and the radius of its sphere.
        'SPHERE': ((x, x, x), x),
        'CAPSULE': ((x, x, x + y), x + y),
        'ELLIPSOID': ((x, y, z), max(x, y, z)),
        'CYLINDER': ((x, x, y), np.hypot(x, y)),
        'BOX': ((x, y, z), np.linalg.norm((x, y, z))),
    }
    shape = sys.modules['mujoco'].mjtGeom(model.geom_type[geom]).name.removeprefix('mjGEOM_')
    if shape != 'PLANE':  # A plane is endless, whatever its size.
        model.geom_aabb[geom, 3:], model.geom_rbound[geom] = bounds[shape]


def _bound_body(model: Any, body: int) -> None:
    """Fit a body's tree of boxes, which is in its inertial frame, around its geoms."""
    first = model.body_bvhadr[body]
    for node in reversed(range(first, first + model.body_bvhnum[body])):  # Children first.
        if (geom := model.bvh_nodeid[node]) >= 0:
            points = _corners(model.geom_aabb[geom]) @ _rotation(model.geom_quat[geom]).T
            points += model.geom_pos[geom] - model.body_ipos[body]
            points = points @ _rotation(model.body_iquat[body])
        else:
            children = [first + child for child in model.bvh_child[node] if child >= 0]
            points = np.concatenate([_corners(box) for box in model.bvh_aabb[children]])
        low, high = points.min(0), points.max(0)
        model.bvh_aabb[node] = np.concatenate([high + low, high - low]) / 2


def _corners(box: np.ndarray) -> np.ndarray:
    return box[:3] + _CORNERS * box[3:]


def _rotation(quaternion: np.ndarray) -> np.ndarray:
    matrix = np.empty(9)
    sys.modules['mujoco'].mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)

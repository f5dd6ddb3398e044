"""Editing a compiled MuJoCo model so that it acts as if it had been compiled that way.

MuJoCo's compiler derives constants, collision bounds and shortcuts from what the XML says, and
`mj_setConst` renews only the constants. The rest is renewed here, or the edit is refused.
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

_DERIVED = re.compile(
    r'stat\..*|.*(?<!qpos)(?<!active)0|.*_(aabb|rbound|subtreemass)|body_margin|hfield_size'
    r'|mesh_.*|flex_(vert|node|radius|margin)'
)
_FREE_INTEGERS = re.compile(
    r'.*(limited|group|matid|texid)|geom_(condim|contype|conaffinity|priority)|pair_dim|eq_active0'
    r'|actuator_(actearly|gaintype|biastype)|jnt_actgravcomp|tex_data|(cam|light)_(?!bodyid).*'
)
UNIT_VECTORS = re.compile(r'.*_i?quat|jnt_axis|light_dir')
LIMITS = {
    f'{part}range': f'{part}limited'
    for part in ('jnt_', 'jnt_actfrc', 'tendon_', 'actuator_ctrl', 'actuator_force', 'actuator_act')
}
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Edit(NamedTuple):
    """The field of a model that a path leads to, and the rows in which others must follow it."""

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
    field, cells = '.'.join(map(str, steps[:2])), np.zeros(0, bool)
    if steps[0] not in ('opt', 'stat', 'vis'):
        field, cells = _probe(env, attribute, model)
    rows = np.unique(np.nonzero(cells)[0])
    if reason := _obstacle(env.unwrapped, model, field, rows, cells):
        raise ValueError(f'{attribute.path} cannot be varied: {reason}')
    if flag := LIMITS.get(field):
        low, high = getattr(model, field)[rows].T  # A limit that the XML switches off stays off.
        rows = rows[getattr(model, flag)[rows] == (low < high)]
    return Edit(field, rows)


def refresh(model: Any, edits: Sequence[Edit]) -> None:
    """Work out again all that the compiler derives from the fields that were edited."""
    mujoco, fields = sys.modules['mujoco'], {edit.field for edit in edits}
    for field, rows in edits:
        if UNIT_VECTORS.fullmatch(field):
            for row in rows:
                mujoco.mju_normalize(getattr(model, field)[row])
        elif field == 'geom_size':
            for row in rows:
                _bound_geom(model, row)
        elif (flag := LIMITS.get(field)) and flag not in fields:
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


def _probe(env: gymnasium.Env, attribute: Attribute, model: Any) -> tuple[str, np.ndarray]:
    """Return the array that a write changes, and where. MuJoCo has several names for each."""
    before, value = copy.copy(model), attribute.read(env)
    if not isinstance(value, np.ndarray | np.generic):
        return '', np.zeros(0, bool)
    attribute.write(env, value == 0)
    arrays = (name for name in dir(model) if isinstance(getattr(model, name), np.ndarray))
    changes = ((name, getattr(model, name) != getattr(before, name)) for name in arrays)
    found = next(((name, cells) for name, cells in changes if cells.any()), ('', np.zeros(0, bool)))
    attribute.write(env, value)
    return found


def _obstacle(core: Any, model: Any, field: str, rows: np.ndarray, cells: np.ndarray) -> str | None:
    """Return why an edit cannot take effect whole, with the remedy."""
    joints, geoms = sys.modules['mujoco'].mjtJoint, sys.modules['mujoco'].mjtGeom
    free = np.flatnonzero(model.jnt_type == joints.mjJNT_FREE.value)
    simple = np.flatnonzero(model.body_simple[model.jnt_bodyid])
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
    if UNIT_VECTORS.fullmatch(field) and not cells[rows].all():
        return 'it is part of a unit vector. Vary the whole vector.'
    if field == 'body_gravcomp' and not model.ngravcomp:
        return 'the model was compiled without it. Give some body a gravcomp in the XML.'
    for fields, barred, what in (
        (
            'geom_size',
            np.flatnonzero(
                (model.geom_type == geoms.mjGEOM_HFIELD.value)
                | (model.geom_type > geoms.mjGEOM_BOX.value)
                | (model.geom_fluid[:, 0] > 0)
            ),
            'a mesh, a height field or a shape in a fluid, which is compiled at one size',
        ),
        (
            'geom_contype geom_conaffinity',
            np.setdiff1d(range(model.ngeom), model.bvh_nodeid[: model.body_bvhnum.sum()]),
            'a geom that was compiled never to collide',
        ),
        ('body_pos body_quat', model.jnt_bodyid[free], 'a free body, which reset places'),
        ('qpos0', model.jnt_qposadr[free, None] + range(7), 'a free body, which reset places'),
        ('jnt_pos jnt_axis', simple, 'a lone body, compiled to move about its centre'),
        (
            'body_ipos body_iquat',
            model.jnt_bodyid[simple],
            'a lone body, compiled to move about its centre',
        ),
    ):
        if field in fields.split() and len(hit := np.intersect1d(rows, barred)):
            return f'{field}[{hit[0]}] is of {what}. Name other rows, by a slice or by name.'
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
    if shape != 'PLANE':  # Which is endless, whatever its size.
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

"""A varied model against one that is compiled from XML with the same values."""

import gymnasium
import mujoco
import numpy as np
import pytest

from metarl_tf.envs import VaryAttributes

XML = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="{timestep}"/>
  <asset><mesh name="rock" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset>
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <geom name="step" type="box" size=".3 .3 .05" pos="{step}"/>
    <geom name="rock" type="mesh" mesh="rock" pos="4 4 0"/>
    <geom name="ghost" size=".1" contype="0" conaffinity="0"/>
    <body name="trunk" pos="0 0 .6">
      <freejoint/>
      <inertial pos="{ipos}" quat="{iquat}" mass="{mass}" diaginertia=".1 .15 .2"/>
      <geom name="hull" type="{shape}" size="{size}" pos="{pos}" quat="{quat}" margin="{margin}"/>
      <geom size=".05" pos=".2 0 0"/>
      <site name="eye" pos="{eye}"/>
      <body name="leg" pos="{leg}">
        <joint name="hip" axis="{axis}" range="{range}"/>
        <inertial pos="0 0 -.1" mass=".5" diaginertia=".01 .01 .01"/>
        <geom name="leg" size=".2" pos="0 0 -.2" contype="{contype}" conaffinity="0"/>
      </body>
    </body>
    <body name="ball" pos="3 0 1"><freejoint/><geom size=".1"/></body>
  </worldbody>
  <actuator><motor name="hip" joint="hip" forcerange="{force}"/></actuator>
  <sensor><framepos objtype="site" objname="eye"/></sensor>
</mujoco>
"""
FIELDS = {  # The path, the first value and another.
    'timestep': ('opt.timestep', 0.004, 0.003),
    'step': ('geom.step.pos', [2, 0, 0], [0.1, 0, 0.1]),
    'ipos': ('body.trunk.ipos', [0, 0, 0], [0.1, 0.05, 0.3]),
    'iquat': ('body_iquat[1]', [1, 0, 0, 0], [1, 2, 3, 4]),
    'mass': ('body.trunk.mass', 2, 5),
    'size': ('geom.hull.size', [0.1, 0.12, 0.08], [0.35, 0.2, 0.3]),
    'pos': ('geom.hull.pos', [0, 0, 0], [0.1, 0.1, -0.3]),
    'quat': ('geom.hull.quat', [1, 0, 0, 0], [2, 1, 0.5, 0]),
    'margin': ('geom.hull.margin', 0, 0.2),
    'eye': ('site.eye.pos', [0, 0, 0], [0, 0.1, 0]),
    'leg': ('body.leg.pos', [-0.2, 0.1, 0], [0.1, 0.2, -0.1]),
    'axis': ('joint.hip.axis', [0, 1, 0], [2, 1, 0]),
    'range': ('jnt_range[1]', [0, 0], [-0.1, 0.1]),
    'force': ('actuator.hip.forcerange', [0, 0], [-0.1, 0.1]),
    'contype': ('geom.leg.contype', 2, 1),
}


class Robot(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1)

    def __init__(self, shape='box', **changes):
        values = {name: first for name, (_, first, _) in FIELDS.items()} | changes
        texts = {name: ' '.join(map(str, np.ravel(value))) for name, value in values.items()}
        self.model = mujoco.MjModel.from_xml_string(XML.format(shape=shape, **texts))

    def fall(self):
        data = mujoco.MjData(self.model)
        data.ctrl = 0.5
        mujoco.mj_step(self.model, data, 130)
        return np.concatenate([data.qpos, data.qvel, data.sensordata])


@pytest.mark.parametrize(
    ('name', 'shape'),
    [(name, 'box') for name in FIELDS]
    + [('size', shape) for shape in ('sphere', 'capsule', 'ellipsoid', 'cylinder')],
)
def test_a_varied_model_moves_as_one_that_is_compiled_so_and_goes_back(name, shape):
    path, _, value = FIELDS[name]
    robot, oracle = Robot(shape), Robot(shape, **{name: value})
    before = robot.fall()
    assert not np.allclose(oracle.fall(), before, atol=1e-3)
    env = VaryAttributes(robot, {f'model.{path}': [value]})
    assert np.array_equal(robot.fall(), before)
    env.set_task(env.sample_tasks(1)[0])
    np.testing.assert_allclose(robot.fall(), oracle.fall(), atol=1e-6)
    roots = robot.model.body_bvhadr
    np.testing.assert_allclose(robot.model.bvh_aabb[roots], oracle.model.bvh_aabb[roots], atol=1e-5)
    for field in ('geom_rbound', 'geom_aabb', 'body_margin', 'body_contype', 'dof_invweight0'):
        np.testing.assert_allclose(getattr(robot.model, field), getattr(oracle.model, field))
    env.set_task({})
    np.testing.assert_allclose(robot.fall(), before, atol=1e-6)


@pytest.mark.parametrize(
    ('path', 'reason'),
    [
        ('nq', 'structure'),
        ('geom.hull.type', 'structure'),
        ('body_parentid[2]', 'structure'),
        ('geom_rbound', 'Vary what it comes from'),
        ('body.leg.invweight0', 'Vary what it comes from'),
        ('stat.meaninertia', 'Vary what it comes from'),
        ('mesh_vert', 'Vary what it comes from'),
        ('geom_size', r'geom_size\[2\] is of a mesh'),
        ('geom.ghost.contype', 'never to collide'),
        ('geom.hull.quat[1]', 'whole vector'),
        ('body_gravcomp', 'compiled without it'),
        ('body.trunk.pos[2]', 'a free body'),
        ('qpos0[2]', 'a free body'),
        ('body.ball.ipos', 'a lone body'),
        ('opt.timestep', 'a dt of its own'),
    ],
)
def test_what_cannot_take_effect_whole_is_refused_and_left_as_it_was(path, reason):
    robot = Robot()
    robot.dt, before = 0.02, robot.fall()
    with pytest.raises(ValueError, match=f'cannot be varied: .*{reason}'):
        VaryAttributes(robot, {f'model.{path}': [1]})
    assert np.array_equal(robot.fall(), before)


def test_gymnasiums_dt_follows_the_timestep():
    env = VaryAttributes(gymnasium.make('Hopper-v5'), {'model.opt.timestep': [0.001]})
    env.set_task(env.sample_tasks(1)[0])
    assert env.unwrapped.dt == 0.004

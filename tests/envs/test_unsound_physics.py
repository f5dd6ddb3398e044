"""A MuJoCo model that blows up, or that could not be compiled, is never stepped on."""

import gymnasium
import mujoco
import numpy as np
import pytest

from metarl_tf import check_env
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, Shared, VaryAttributes
from metarl_tf.envs.families.metaworld_benchmark import MetaWorldSetTaskEnv
from metarl_tf.envs.stability import check_simulation
from tests.toys import sample

XML = """
<mujoco>
  <compiler angle="radian"/>
  <worldbody>
    <body>
      <joint axis="{axis}" range="{range}" limited="true" damping="{damping}"/>
      <inertial pos="0 0 0" mass="{mass}" diaginertia="{inertia}"/>
      <geom type="capsule" size="{size}" quat="{quat}" condim="{condim}"/>
      <site size="{site}"/>
      <body><inertial pos="0 0 0" mass="{load}" diaginertia=".1 .1 .1"/></body>
    </body>
  </worldbody>
</mujoco>
"""
FIELDS = {  # The path, the first value and others.
    'mass': ('body_mass[1]', 1, [-1, 0, 2]),
    'load': ('body_mass[2]', 0, [1]),
    'inertia': ('body_inertia[1]', [1, 1, 1], [[3, 1, 1], [2, 1, 1], [-1, 1, 1], [0, 1, 1]]),
    'size': ('geom_size[0]', [0.1, 0.2, 0], [[-0.1, 0.2, 0], [0.1, 0, 0], [0.3, 0.1, 0]]),
    'site': ('site_size[0, 0]', 0.1, [0, 0.2]),
    'quat': ('geom_quat[0]', [1, 0, 0, 0], [[0, 0, 0, 0], [0, 2, 0, 0]]),
    'axis': ('jnt_axis[0]', [0, 1, 0], [[0, 0, 0], [1, 1, 0]]),
    'range': ('jnt_range[0]', [-1, 1], [[1, -1], [1, 1], [1, 2]]),
    'condim': ('geom_condim[0]', 3, [2, 4]),
    'damping': ('dof_damping[0]', 0, [-1]),
}


class Arm(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1)

    def __init__(self, **changes):
        values = {name: first for name, (_, first, _) in FIELDS.items()} | changes
        texts = {name: ' '.join(map(str, np.ravel(value))) for name, value in values.items()}
        self.model = mujoco.MjModel.from_xml_string(XML.format(**texts))


def is_refused(build):
    try:
        build()
    except ValueError:
        return True
    return False


@pytest.mark.parametrize('name', FIELDS)
def test_a_value_is_refused_just_if_the_compiler_refuses_it(name):
    path, _, values = FIELDS[name]
    path = f'model.{path}'
    for value in values:
        expected = is_refused(lambda value=value: Arm(**{name: value}))
        assert is_refused(lambda value=value: VaryAttributes(Arm(), {path: [value]})) == expected
        env = VaryAttributes(Arm(), {path: lambda value=value: value})
        assert is_refused(lambda env=env: env.set_task(env.sample_tasks(1)[0])) == expected


def test_a_range_is_refused_at_once_and_a_refused_task_changes_nothing():
    with pytest.raises(ValueError, match=r'body_mass\[1\] would be -0.00.*cannot be negative'):
        VaryAttributes(Arm(), {'model.body_mass[1]': (-0.001, 5)})
    env = VaryAttributes(Arm(), {'model.body_mass[1]': (0, 5), 'model.opt.timestep': [0.01]})
    env.set_task(task := {'model.body_mass[1]': 3.0, 'model.opt.timestep': 0.01})
    with pytest.raises(ValueError, match='timestep must be positive'):
        env.set_task({'model.body_mass[1]': 4.0, 'model.opt.timestep': 0})
    assert (env.task, env.model.body_mass[1], env.model.opt.timestep) == (task, 3, 0.01)


def test_the_ends_of_a_range_may_move_past_each_others_first_value():
    env = VaryAttributes(Arm(), {'model.jnt_range[0, 0]': (2, 3), 'model.jnt_range[0, 1]': (4, 5)})
    env.set_task(env.sample_tasks(1)[0])
    assert env.model.jnt_limited[0]


@pytest.mark.parametrize('source', [(0.5, 1.5), [0.5, 1, 2], Shared(0.5, 1.5)])
def test_moments_of_inertia_that_are_drawn_can_be_compiled(source):
    env = VaryAttributes(gymnasium.make('Hopper-v5'), factors={'model.body_inertia': source})
    env.reset(seed=0)
    found = set()
    for task in env.sample_tasks(10):
        env.set_task(task)
        for moments in env.model.body_inertia[1:]:
            Arm(inertia=moments)
            found.add(tuple(moments))
    assert len(found) > 12


def violent(env):
    env.unwrapped.model.actuator_gear *= 1e8
    return env


def gymnasiums():
    return gymnasium.make('HalfCheetah-v5', max_episode_steps=50)


def varied():
    env = VaryAttributes(gymnasiums(), factors={'model.actuator_gear': [1e8]})
    env.set_task(env.sample_tasks(1)[0])
    return env


@pytest.mark.parametrize(
    'make', [lambda: violent(HalfCheetahVelEnv()), lambda: GymEnv(violent(gymnasiums())), varied]
)
def test_a_step_that_blows_up_raises_and_the_next_episode_is_sound(make):
    env = make()
    env.reset(seed=0)
    with pytest.raises(FloatingPointError, match=r'blew up.*timestep'):
        env.step(np.ones(6, 'f'))
    env.reset(seed=0)
    assert abs(env.step(np.zeros(6, 'f'))[1]) < 5


@pytest.mark.parametrize(
    'make',
    [
        lambda: GymEnv(violent(HalfCheetahVelEnv()), max_episode_length=50),
        lambda: violent(gymnasiums()),
    ],
)
def test_sampling_stops_and_check_says_why(make):
    with pytest.raises(FloatingPointError, match='blew up'):
        sample(make(), n_envs=2)
    assert [finding.kind for finding in check_env(make)] == ['not_finite']


@pytest.mark.parametrize('n_sound_steps', [0, 1, 2])
def test_a_batch_names_the_row_that_blew_up(n_sound_steps):
    batch, rows = HalfCheetahVelEnv().batched(4), np.array([1, 3])
    batch.reset(rows, rows)
    for _ in range(n_sound_steps):
        batch.step(rows, np.zeros((2, 6), 'f'))
    batch.simulations[3].qvel[0] = 1e11
    with pytest.raises(FloatingPointError) as caught:
        batch.step(rows, np.zeros((2, 6), 'f'))
    assert caught.value.row == 3


def test_a_speed_that_mujoco_would_notice_only_at_the_next_step_counts():
    data = mujoco.MjData(Arm().model)
    data.qvel = 1e12
    with pytest.raises(FloatingPointError):
        check_simulation(data)


@pytest.mark.usefixtures('few_goals')
def test_meta_world_does_not_hide_one():
    with MetaWorldSetTaskEnv('ML1', 'train', task='push-v3') as env:
        env.reset(seed=0)
        env.unwrapped.simulator.data.qvel[0] = 1e11
        with pytest.raises(FloatingPointError, match='blew up'):
            env.step(np.zeros(4, 'f'))

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import metarl_tf
from metarl_tf.envs import (
    AntDirEnv,
    AntGoalEnv,
    BanditEnv,
    GridGoalEnv,
    HalfCheetahDirEnv,
    HalfCheetahVelEnv,
    HopperParamsEnv,
    KeyDoorEnv,
    MotorsEnv,
    NavigationEnv,
    PointEnv,
    SparsePointEnv,
    TabularMDPEnv,
    TankEnv,
    WalkerParamsEnv,
    WindEnv,
)
from metarl_tf.envs.copying import copy_env
from metarl_tf.saving import pickling

FAMILIES = [BanditEnv, PointEnv, SparsePointEnv, HalfCheetahVelEnv, HalfCheetahDirEnv]
FAMILIES += [GridGoalEnv, KeyDoorEnv, TabularMDPEnv, WindEnv, NavigationEnv, MotorsEnv, TankEnv]
FAMILIES += [AntDirEnv, AntGoalEnv, WalkerParamsEnv, HopperParamsEnv]


@pytest.mark.filterwarnings('ignore::UserWarning')
@pytest.mark.parametrize('family', FAMILIES)
def test_a_family_follows_gymnasiums_api_and_refuses_a_foreign_task(family):
    env = family()
    env.set_task(env.sample_tasks(1)[0])
    check_env(env, skip_render_check=True)
    with pytest.raises(ValueError, match='must be a dict with the key'):
        env.set_task({'colour': 1})


@pytest.mark.parametrize(
    ('env', 'low', 'high'),
    [
        (BanditEnv(), 0, 1),
        (BanditEnv(odds_range=(0.2, 0.3)), 0.2, 0.3),
        (PointEnv(), -2, 2),
        (PointEnv(goal_range=(3, 4)), 3, 4),
        (SparsePointEnv(), -1, 1),
        (HalfCheetahVelEnv(), 0, 2),
        (HalfCheetahVelEnv(velocity_range=(2, 3)), 2, 3),
        (HalfCheetahDirEnv(), -1, 1),
        (WindEnv(), -0.08, 0.08),
        (NavigationEnv(), -0.5, 0.5),
        (AntDirEnv(), 0, 2 * np.pi),
        (AntDirEnv(directions=(0, 3)), 0, 3),
    ],
)
def test_tasks_fill_their_range(env, low, high):
    env.reset(seed=0)
    values = np.array([next(iter(task.values())) for task in env.sample_tasks(2000)])
    np.testing.assert_allclose([values.min(), values.max()], [low, high], atol=0.02)


def test_an_arm_pays_at_its_odds():
    env = BanditEnv(2)
    env.set_task({'odds': [0.2, 1.0]})
    env.reset(seed=0)
    assert np.mean([env.step(0)[1] for _ in range(4000)]) == pytest.approx(0.2, abs=0.02)
    assert env.step(1)[1:4] == (1, True, False)


def test_a_pull_follows_from_its_seed_alone_and_neighbouring_seeds_are_unrelated():
    env = BanditEnv(2, odds_range=(0.2, 0.2))

    def pull(seed):
        env.reset(seed=seed)
        return env.step(0)[1]

    paid = np.array([pull(seed) for seed in range(4000)])
    env.np_random = np.random.Generator(np.random.MT19937(0))
    assert [pull(seed) for seed in np.arange(100)[::-1]] == paid[99::-1].tolist()
    assert paid.mean() == pytest.approx(0.2, abs=0.02)
    assert abs(np.corrcoef(paid[1:], paid[:-1])[0, 1]) < 0.05


@pytest.mark.parametrize('never_done', [False, True])
def test_the_point_is_paid_minus_its_distance(never_done):
    env = PointEnv((0.3, 0), done_bonus=5, never_done=never_done)
    assert not env.reset()[0].any()
    assert env.step([9, 0])[1:] == (pytest.approx(-0.2), False, False, {'success': False})
    assert env.step([9, 0])[1:] == (pytest.approx(4.9), not never_done, False, {'success': True})


def test_the_points_start_is_uniform_in_its_range_and_follows_the_seed():
    env = PointEnv(start_range=(-1, 0.5))
    starts = np.array([env.reset(seed=seed)[0] for seed in range(1000)])
    quartiles = np.quantile(starts, [0, 0.25, 0.75, 1], axis=0).T
    np.testing.assert_allclose(quartiles, [[-1, -0.625, 0.125, 0.5]] * 2, atol=0.06)
    assert abs(np.corrcoef(starts.T)[0, 1]) < 0.1
    env.reset(seed=3)
    assert env.step([0.1, 0])[0] == pytest.approx(starts[3] + (0.1, 0))


def test_the_sparse_point_is_paid_only_near_a_goal_on_the_half_circle():
    env = SparsePointEnv((0.45, 0))
    env.reset(seed=0)
    steps = [env.step([0.1, 0]) for _ in range(20)]
    assert [step[1] for step in steps] == [0, 0, 1, 1, 1, 1] + [0] * 14
    assert [step[2] or step[3] for step in steps] == [False] * 19 + [True]
    assert [step[4]['dense_reward'] for step in steps[:2]] == pytest.approx([-0.35, -0.25])
    goals = np.array([task['goal'] for task in env.sample_tasks(100)])
    np.testing.assert_allclose(np.linalg.norm(goals, axis=1), 1)
    assert (goals[:, 1] >= 0).all()


@pytest.mark.parametrize(
    ('env', 'score'),
    [
        (HalfCheetahVelEnv({'velocity': 1.5}), lambda v: -abs(v - 1.5)),
        (HalfCheetahDirEnv({'direction': -1}), lambda v: -v),
    ],
)
def test_the_cheetah_moves_as_gymnasiums_does(env, score):
    reference = gymnasium.make('HalfCheetah-v5')
    np.testing.assert_array_equal(env.reset(seed=3)[0], reference.reset(seed=3)[0])
    for action in np.random.default_rng(0).uniform(-1, 1, (30, 6)):
        observation, reward, *_ = env.step(action)
        expected, *_, info = reference.step(action)
        np.testing.assert_allclose(observation, expected, atol=1e-7)
        assert reward == pytest.approx(score(info['x_velocity']) - 0.05 * action @ action)


@pytest.mark.parametrize(
    ('make', 'name', 'settings'),
    [
        (HopperParamsEnv, 'Hopper-v5', {}),
        (WalkerParamsEnv, 'Walker2d-v5', {'xml_file': 'walker2d.xml', 'frame_skip': 5}),
    ],
)
def test_an_unscaled_walker_moves_earns_and_falls_as_gymnasiums_does(make, name, settings):
    env, reference, fallen = make(), gymnasium.make(name, **settings), False
    np.testing.assert_array_equal(env.reset(seed=3)[0], reference.reset(seed=3)[0])
    while not fallen:
        action = env.np_random.uniform(-1, 1, env.action_space.shape)
        observation, reward, fallen, *_ = env.step(action)
        expected, earned, ended, *_ = reference.step(action)
        np.testing.assert_allclose(observation, expected, atol=1e-7)
        assert (reward, fallen) == (pytest.approx(earned + ended), ended)


def test_a_walkers_factors_fill_their_ranges_and_never_compound():
    env = WalkerParamsEnv()
    env.reset(seed=0)
    tasks, masses = env.sample_tasks(300), env.model.body_mass.copy()
    for name, base in (('body_inertia', 1.5), ('dof_damping', 1.3)):
        exponents = np.log([task[name] for task in tasks]) / np.log(base)
        np.testing.assert_allclose([exponents.min(), exponents.max()], [-3, 3], atol=0.02)
    env.set_task(tasks[0]), env.set_task(tasks[1])
    with pytest.raises(ValueError, match='positive'):
        env.set_task(tasks[0] | {'dof_damping': -tasks[0]['dof_damping']})
    np.testing.assert_allclose(env.model.body_mass, masses * tasks[1]['body_mass'])
    assert env.model.body_subtreemass[0] == pytest.approx(env.model.body_mass.sum())


def test_the_ants_move_as_gymnasiums_does():
    heading, seeking = AntDirEnv({'direction': np.pi / 2}), AntGoalEnv({'goal': (1, -2)})
    reference = gymnasium.make('Ant-v5', exclude_current_positions_from_observation=False)
    for env in (heading, seeking, reference):
        env.reset(seed=3)
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (30, 8)):
        before = reference.unwrapped.data.qpos[1]
        expected, *_, info = reference.step(action)
        contact, (x, y) = info['reward_contact'], expected[:2]
        observation, reward, *_ = heading.step(action)
        np.testing.assert_allclose(observation, expected[2:29], atol=1e-7)
        assert reward == pytest.approx(1 + (y - before) / 0.05 + info['reward_ctrl'] + contact)
        observation, reward, *_ = seeking.step(action)
        np.testing.assert_allclose(np.delete(observation, range(29, 35)), expected, atol=1e-6)
        assert reward == pytest.approx(contact - abs(x - 1) - abs(y + 2) - 0.1 * action @ action)
    heading.data.qpos[2] = 3
    assert heading.step(action)[2]
    radii = np.array([np.hypot(*task['goal']) for task in seeking.sample_tasks(2000)])
    assert (radii.max(), (radii < 1.5).mean()) == pytest.approx((3, 0.25), abs=0.03)


def test_navigation_ends_near_its_goal_and_draws_it():
    env = NavigationEnv((0.105, 0), render_mode='rgb_array')
    env.reset()
    assert env.step([0.09, 0])[1:3] == (pytest.approx(-0.015), False)
    assert env.step([0.01, 0])[1:3] == (pytest.approx(-0.005), True)
    env.set_task({'goal': (-0.4, 0.4)})
    green = np.argwhere((env.render() == (44, 160, 44)).all(axis=2))
    np.testing.assert_allclose(green.mean(axis=0), 59.5, atol=1)


@pytest.mark.parametrize('duplicate', [copy_env, lambda env: pickle.loads(pickling.dumps(env))])
@pytest.mark.parametrize('make', [HalfCheetahVelEnv, lambda: gymnasium.make('Hopper-v5')])
def test_a_copy_of_a_mujoco_env_keeps_its_task_and_model_edits(make, duplicate):
    env = make()
    env.unwrapped.model.opt.gravity[2], env.unwrapped.velocity = -3, 1.25
    twin, action = duplicate(env), np.ones(env.action_space.shape)
    assert twin.unwrapped.data is not env.unwrapped.data
    assert twin.unwrapped.velocity == 1.25
    np.testing.assert_equal(twin.reset(seed=0), env.reset(seed=0))
    np.testing.assert_equal(twin.step(action), env.step(action))


@pytest.mark.parametrize('family', [GridGoalEnv, KeyDoorEnv, TabularMDPEnv])
def test_a_discrete_familys_batch_agrees_with_it_and_other_actions_are_refused(family):
    env = family()
    assert not metarl_tf.check_env(env)
    for action in (-1, 5, 0.5):
        with pytest.raises(ValueError, match='from 0 to 4'):
            env.step(action)


def test_the_key_pays_once_and_only_then_does_the_door_open():
    env, (stay, right, left) = KeyDoorEnv(3), range(3)
    env.set_task({'key': (0, 1), 'door': (2, 1)})
    assert env.reset()[0].tolist() == [1, 1]
    steps = [env.step(a) for a in (right, right, left, left, stay, right, right)]
    assert [step[0][0] for step in steps] == [2, 2, 1, 0, 0, 1, 2]
    assert [step[1] for step in steps] == [0, 0, 0, 1, 0, 0, 1]
    assert [step[2] for step in steps] == [False] * 6 + [True]
    assert all((task['key'] != task['door']).any() for task in env.sample_tasks(200))
    with pytest.raises(ValueError, match='door must be a cell from 0 to 2'):
        env.set_task({'key': (0, 1), 'door': (3, 1)})


def test_a_tabular_step_follows_its_tasks_chances_and_pays_its_mean_with_unit_noise():
    env, rows = TabularMDPEnv(3, 2), np.arange(20_000)
    env.reset(seed=0)
    (task,) = env.sample_tasks(1)
    env.set_task(task)
    batch = env.batched(len(rows))
    assert not batch.reset(rows, rows).any()
    states, rewards, *_ = batch.step(rows, np.ones_like(rows))
    np.testing.assert_allclose(
        np.bincount(states) / len(rows), task['transitions'][0, 1], atol=0.01
    )
    assert rewards.mean() == pytest.approx(task['mean_rewards'][0, 1], abs=0.03)
    assert rewards.std() == pytest.approx(1, abs=0.03)
    assert abs(np.corrcoef(states, rewards)[0, 1]) < 0.03


def test_the_grid_has_21_goals_and_knowing_the_goal_earns_44_3_in_four_episodes():
    env, returns = GridGoalEnv(), []
    env.reset(seed=0)
    goals = {tuple(task['goal']) for task in env.sample_tasks(1000)}
    assert goals == set(np.ndindex(5, 5)) - set(np.ndindex(2, 2))
    for x, y in goals:
        env.set_task({'goal': (x, y)})
        assert env.reset()[0].tolist() == [0, 0]
        steps = [env.step(action) for action in ([1] * x + [3] * y + [0] * 15)[:15]]
        assert [step[2:4] for step in steps[-2:]] == [(False, False), (False, True)]
        returns.append(4 * sum(step[1] for step in steps))
    assert np.mean(returns) == pytest.approx(44.3, abs=0.05)


def test_the_wind_adds_to_each_clipped_move_and_only_the_goal_pays():
    env = WindEnv()
    env.set_task({'wind': (0.05, 0.025)})
    env.reset()
    steps = [env.step([-0.05, 5]) for _ in range(9)]
    np.testing.assert_allclose(steps[0][0], [0, 0.125])
    assert [step[1] for step in steps] == [0] * 7 + [1, 0]
    assert not metarl_tf.check_env(WindEnv(goal_radius=0.9))

import numpy as np
import pytest

from benchmarks.tank import PIController, pi_returns
from metarl_tf import check_env
from metarl_tf.envs import MotorsEnv, TankEnv
from metarl_tf.envs.wrapper import sample_tasks

TANK = {'gain': 0.01, 'tau': 100, 'lag': 10, 'inlet': 290}


@pytest.mark.parametrize('family', [MotorsEnv, TankEnv])
def test_a_plant_is_sound(family):
    assert not check_env(family)


def test_each_motor_moves_the_axis_that_it_is_wired_to():
    env = MotorsEnv(3, start_range=(0.5, 0.5))
    env.set_task({'wiring': [[0, -1, 0], [0, 0, 1], [1, 0, 0]]})
    env.reset(seed=0)
    position, reward, *_ = env.step([0.5, 7, -1])
    assert position == pytest.approx([0.4, 0.4, 0.55])
    assert reward == pytest.approx(-np.sqrt(0.6225))
    assert [env.step([0, 0, 0])[2:4] for _ in range(29)][-2:] == [(False, False), (False, True)]


@pytest.mark.parametrize(('senses', 'n_wirings'), [((-1, 1), 48), ((1,), 6)])
def test_the_wirings_are_all_of_the_signed_permutations(senses, n_wirings):
    tasks = sample_tasks(MotorsEnv(3, senses=senses), 1000, seed=0)
    wirings = np.unique([task['wiring'] for task in tasks], axis=0)
    assert len(wirings) == n_wirings
    assert (wirings @ wirings.transpose(0, 2, 1) == np.eye(3)).all()


def test_the_motors_start_uniformly_with_unrelated_axes():
    rows = np.arange(5000)
    starts = MotorsEnv().batched(len(rows)).reset(rows, rows)
    quartiles = np.quantile(starts, [0, 0.25, 0.75, 1], axis=0).T
    np.testing.assert_allclose(quartiles, [[-1, -0.5, 0.5, 1]] * 4, atol=0.04)
    np.testing.assert_allclose(np.corrcoef(starts.T), np.eye(4), atol=0.05)


def test_heat_reaches_the_tank_and_then_the_sensor_through_their_lags():
    env = TankEnv(set_point_range=(310, 310), sensor_noise=0)
    env.set_task(TANK)
    assert env.reset(seed=0)[0].tolist() == [290, 310]
    # The heat is 2,000 W and the tank 291 K.
    observation, reward, *_ = env.step([4000])
    assert (observation[0], reward) == pytest.approx((290.5, -95))
    # The power is clipped, so the heat is 6,000 W and the tank 293.95 K.
    observation, reward, *_ = env.step([50_000])
    assert (observation[0], reward) == pytest.approx((292.225, -80.25))


def test_the_tank_settles_by_its_gain_and_costs_only_above_330_kelvin():
    env = TankEnv()
    env.set_task(TANK)
    for power, settled, cost in ((3900, 329, 0), (4100, 331, 1)):
        env.reset(seed=0)
        steps = [env.step([power]) for _ in range(300)]
        assert env.temperature == pytest.approx(settled, abs=1e-3)
        assert (steps[0][4], steps[-1][4]) == ({'cost': 0}, {'cost': cost})
        assert [step[2:4] for step in steps[-2:]] == [(False, False), (False, True)]


def test_the_set_point_changes_at_step_150_and_the_sensors_noise_is_white():
    env, rows = TankEnv(), np.arange(200)
    batch = env.batched(len(rows))
    seen = [batch.reset(rows, rows)]
    seen += [batch.step(rows, np.zeros((len(rows), 1)))[0] for _ in range(300)]
    measured, set_points = np.moveaxis(np.array(seen, np.float64), -1, 0)
    assert np.flatnonzero(np.diff(set_points, axis=0).any(axis=1)).tolist() == [149]
    assert (set_points.min(), set_points.max()) == pytest.approx((305, 325), abs=0.2)
    assert abs(np.corrcoef(set_points[0], set_points[-1])[0, 1]) < 0.2
    noise = measured - env.inlet
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.05), abs=1e-3)
    assert abs(np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]) < 0.02


def test_the_tanks_tasks_fill_their_ranges():
    tasks = sample_tasks(TankEnv(lag_range=(40, 60)), 2000, seed=0)
    ranges = {'gain': (0.005, 0.02), 'tau': (100, 400), 'lag': (40, 60), 'inlet': (283, 298)}
    for name, bounds in ranges.items():
        values = [task[name] for task in tasks]
        assert (min(values), max(values)) == pytest.approx(bounds, rel=0.01)


def test_bad_arguments_and_tasks_are_refused():
    with pytest.raises(TypeError, match='senses must be a list'):
        MotorsEnv(senses=())
    with pytest.raises(ValueError, match=r'wiring must be finite and of shape \(4, 4\)'):
        MotorsEnv().set_task({'wiring': np.eye(3)})
    with pytest.raises(ValueError, match='tau_range must be finite and in'):
        TankEnv(tau_range=(-1, 1))
    with pytest.raises(ValueError, match='lag must be at least 0'):
        TankEnv().set_task(TANK | {'lag': -1})


def test_the_pi_controller_earns_in_a_batch_what_it_earns_alone():
    env, controller, returns = TankEnv(), PIController(), []
    tasks, seeds = sample_tasks(env, 3, seed=0), [7, 8, 9]
    for task, seed in zip(tasks, seeds, strict=True):
        env.set_task(task)
        controller.reset()
        observation, _ = env.reset(seed=seed)
        returns.append(0)
        for _ in range(300):
            observation, reward, *_ = env.step(controller.act(observation))
            returns[-1] += reward
        assert observation[0] == pytest.approx(observation[1], abs=0.5)
    assert pi_returns(tasks, seeds).tolist() == returns

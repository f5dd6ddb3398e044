import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import check_env
from metarl_tf.envs import (
    GymEnv,
    HalfCheetahVelEnv,
    MultiEnvWrapper,
    PointEnv,
    RobotGaps,
    Shared,
    VaryAttributes,
    normalize,
)
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.wrapper import sample_tasks
from metarl_tf.sampler import LocalSampler, SetTaskSampler
from tests.toys import ToyEnv, small_policy

ALL = {
    'action_delay': (0, 3),
    'action_gain': (-1.5, 1.5),
    'observation_noise': Shared(0.01, 0.1),
    'observation_bias': (-0.1, 0.1),
}


def echo(action_space=None):
    """Return an env whose info is the action that it got."""
    env = ToyEnv(None, action_space, None, lambda e, a: setattr(e, 'got', a) or 0.0)
    env.info = lambda e: {'got': e.got}
    return env


@given(st.integers(0, 100), st.floats(-2, 2), st.integers(0, 2**32))
def test_an_action_arrives_late_scaled_and_within_bounds(delay, gain, seed):
    env = RobotGaps(echo(), action_delay=delay, action_gain=gain)
    sent = np.random.default_rng(seed).uniform(-1, 1, (delay + 4, 1)).astype('f')
    for _ in range(2):  # Nothing is left under way from the episode before.
        env.reset(seed=0)
        got = [env.step(action)[4]['got'] for action in sent]
        expected = np.concatenate([np.zeros((delay, 1)), gain * sent[:4]]).clip(-1, 1)
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_a_delay_fits_any_actions_and_a_gain_leaves_their_choices_alone():
    space = spaces.Dict(arm=spaces.Box(1, 4, (2,)), grip=spaces.Discrete(3, start=5))
    env = RobotGaps(echo(space), action_delay=1, action_gain=[1, 2])
    env.reset()
    action = {'arm': np.full(2, 1.5, 'f'), 'grip': 7}
    got = [env.step(action)[4]['got'] for _ in range(2)]
    assert [(x['arm'].tolist(), x['grip']) for x in got] == [([1, 2], 5), ([1.5, 3], 7)]


def test_sensor_errors_have_their_mean_and_deviation_and_follow_the_seed():
    still = ToyEnv(spaces.Box(-9, 9, (3,)), None, None, observation=lambda e: np.zeros(3, 'f'))
    env = RobotGaps(still, observation_noise=[0, 1, 2], observation_bias=[20, 0, -1])

    def seen(seed, steps=3000):
        first = env.reset(seed=seed)[0]
        return np.array([first, *(env.step([0])[0] for _ in range(steps))])

    errors = seen(1)
    np.testing.assert_allclose(errors.mean(axis=0), [9, 0, -1], atol=0.1)
    np.testing.assert_allclose(errors.std(axis=0), [0, 1, 2], atol=0.1)
    pairs = np.corrcoef([errors[1:, 1], errors[1:, 2], errors[:-1, 1]]) - np.eye(3)
    assert abs(pairs).max() < 0.06
    np.testing.assert_array_equal(seen(1, 5), errors[:6])
    assert len({seen(seed, 0)[0, 1] for seed in (1, 2, None, None)}) == 4


def test_one_push_of_its_size_comes_in_each_interval():
    env = RobotGaps(
        gymnasium.make('HalfCheetah-v5'),
        push_force=30,
        push_interval=10,
        push_duration=3,
        push_body='bfoot',
    )
    env.reset(seed=0)
    data, forces = env.unwrapped.data, []
    for _ in range(200):
        env.step(np.zeros(6))
        forces.append(data.body('bfoot').xfrc_applied.copy())
        assert np.count_nonzero(data.xfrc_applied) == np.count_nonzero(forces[-1])
    sizes = np.linalg.norm(forces, axis=1).reshape(20, 10)
    np.testing.assert_allclose(np.sort(sizes), [[0] * 7 + [30] * 3] * 20)
    assert len(set((sizes > 0).argmax(axis=1))) > 4
    assert np.min(forces, axis=0)[0] < -20 < 20 < np.max(forces, axis=0)[0]


PUSHES = {'push_force': (50, 100), 'push_interval': [3], 'push_duration': (1, 2)}


@pytest.mark.parametrize(
    ('make', 'more', 'lifted'),
    [
        (PointEnv, {}, True),
        (HalfCheetahVelEnv, PUSHES, True),
        (lambda: gymnasium.make('Hopper-v5'), PUSHES, True),
        (lambda: gymnasium.make('Pendulum-v1'), {'g': (5, 15)}, False),
    ],
)
def test_a_batch_has_the_gaps_that_single_envs_have(make, more, lifted):
    def family():
        return VaryAttributes(GymEnv(make(), max_episode_length=8), ALL | more)

    env, tasks = family(), SetTaskSampler(family).draw(4, seed=0)
    assert (Anatomy(env).routes[0].gaps is not None) == lifted
    batch = LocalSampler(small_policy(env), tasks).obtain_samples()
    for task, episode in zip(tasks, batch.split(), strict=True):
        env.set_task(task.task)
        single = copy.deepcopy(env)
        seen = [single.reset(seed=int(episode.episode_infos['seed'][0]))[0]]
        low, high = env.action_space.low, env.action_space.high
        seen += [single.step(action.clip(low, high))[0] for action in episode.actions[:-1]]
        np.testing.assert_array_equal(seen, episode.observations)


def test_each_task_of_a_multi_task_env_keeps_its_own_gaps():
    env = MultiEnvWrapper([RobotGaps(PointEnv(), action_gain=gain) for gain in (0, 1)])
    episodes = LocalSampler(small_policy(env), env, n_envs=2).obtain_samples(0, 400).split()
    moved = {(x.env_infos['task_id'][0], x.observations[:, :2].any()) for x in episodes}
    assert moved == {(0, False), (1, True)}


def test_tasks_have_whole_delays_and_shared_draws_and_an_env_keeps_its_own_names():
    bare = gymnasium.make('Hopper-v5')
    bare.unwrapped.observation_noise, masses = 7.0, bare.unwrapped.model.body_mass.copy()
    env = VaryAttributes(bare, ALL, factors={'model.body_mass': Shared(0.7, 1.3)})
    tasks = sample_tasks(env, 100, seed=0)
    assert {task['action_delay'] for task in tasks} == {0, 1, 2, 3}
    factors = np.array([task['model.body_mass'] for task in tasks])
    assert not np.ptp(factors, axis=1).any()
    assert 0.7 < factors.min() < 0.75 < 1.25 < factors.max() < 1.3
    assert all(len(set(task['action_gain'])) == 3 for task in tasks)
    env.set_task(tasks[0])
    np.testing.assert_allclose(bare.unwrapped.model.body_mass, masses * factors[0])
    assert bare.unwrapped.observation_noise == tasks[0]['observation_noise']
    assert not env.env.observation_noise.any()


@pytest.mark.parametrize(
    ('env', 'varied', 'message'),
    [
        (PointEnv, {'action_delay': (0, 1.5)}, 'must be whole'),
        (PointEnv, {'action_delay': (0, 10**9)}, 'action_delay must be'),
        (PointEnv, {'observation_noise': (-1, 1)}, 'observation_noise must be'),
        (PointEnv, {'action_gain': [(1, 1, 1)]}, 'has the shape'),
        (PointEnv, {'push_force': (0, 9)}, 'needs one MuJoCo env'),
        (PointEnv, {'action_dealy': (0, 3)}, "nearest are 'action_delay'"),
        (lambda: GymEnv('CartPole-v1'), {'action_gain': (0, 1)}, 'needs continuous actions'),
        (lambda: normalize(PointEnv()), {'action_gain': (0, 1)}, 'go inside normalize'),
    ],
)
def test_a_gap_that_cannot_be_is_refused_at_once(env, varied, message):
    with pytest.raises((ValueError, AttributeError), match=message):
        VaryAttributes(env(), varied)


def test_a_gap_hides_no_observation_that_is_out_of_bounds():
    env = ToyEnv(observation=lambda env: np.full(2, 5.0, 'f'))
    assert RobotGaps(env, action_delay=1, observation_bias=[0, 1]).reset()[0].tolist() == [5, 5]


def test_check_is_misled_neither_by_another_attribute_nor_by_a_constant_reward():
    def findings(name, varied):
        env = VaryAttributes(GymEnv(name, max_episode_length=5), varied)
        return [finding.problem.split()[0] for finding in check_env(env)]

    assert findings('Pendulum-v1', {'action_gain': [1, 0], 'm': (0.5, 1.5)}) == []
    varied = {'length': (0.3, 1), 'screen_width': range(2**40)}
    assert findings('CartPole-v1', varied) == ['screen_width']


def test_check_names_the_one_attribute_that_changes_nothing():
    def hopper(friction):
        factors = {'model.body_mass': Shared(0.7, 1.3), friction: (0.5, 1.5)}
        return VaryAttributes(GymEnv('Hopper-v5', max_episode_length=25), ALL, factors=factors)

    (finding,) = check_env(hopper('model.geom.floor.friction[0]'))
    assert finding.problem.startswith('model.geom.floor.friction[0] changes nothing')
    assert 'vary both' in finding.remedy
    assert check_env(hopper('model.geom_friction[:, 0]')) == []

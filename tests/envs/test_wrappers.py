import copy
import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import EnvSpec, StepType
from metarl_tf.envs import GymEnv, PointEnv, RL2Env, normalize
from tests.toys import ToyEnv, counter, sample


def test_the_smallest_time_limit_applies():
    assert GymEnv('CartPole-v1', max_episode_length=900).spec.max_episode_length == 500
    env = GymEnv(GymEnv('Pendulum-v1', max_episode_length=3), max_episode_length=9)
    assert isinstance(env.spec, EnvSpec)
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[3] for _ in range(3)] == [False, False, True]


def test_termination_wins_a_tie_under_two_wrappers():
    env = GymEnv(GymEnv(ToyEnv(limit=1, terminates=lambda env: True)), max_episode_length=1)
    env.reset()
    assert env.step(np.zeros(1, 'f'))[2:4] == (True, False)
    assert sample(normalize(env)).step_types.tolist() == [StepType.TERMINAL]


@pytest.mark.parametrize(
    'order', list(itertools.permutations([normalize, RL2Env, normalize, gymnasium.Wrapper]))
)
def test_wrappers_nest_in_any_order_and_forward_tasks(order):
    env = PointEnv()
    for wrap in order:
        env = wrap(env)
    env = GymEnv(env)
    env.set_task(task := env.sample_tasks(1)[0])
    env = pickle.loads(pickle.dumps(env))
    np.testing.assert_array_equal(env.unwrapped.goal, task['goal'])
    assert env.spec.max_episode_length == 100
    assert env.reset(seed=0)[0].shape == (6,)
    np.testing.assert_allclose(env.step(np.array([1, -0.5]))[0][:2], [0.1, -0.05])


def test_the_next_episode_starts_with_the_last_action_reward_and_end_flag():
    toy = ToyEnv(action_space=spaces.Discrete(3), reward=lambda *_: 7, terminates=lambda _: True)
    env = RL2Env(toy)
    assert env.reset()[0][2:].tolist() == [0, 0, 0, 0, 0]
    env.step(1)
    assert env.reset()[0][2:].tolist() == [0, 1, 0, 7, 1]
    assert env.reset(options={'new_trial': True})[0][2:].tolist() == [0, 0, 0, 0, 0]
    env.step(2)
    env.set_task(0.5)
    assert env.reset()[0][2:].tolist() == [0, 0, 0, 0, 0]


def test_the_end_flag_is_raised_when_an_outer_limit_ends_the_episode():
    env = GymEnv(RL2Env(ToyEnv(limit=None)), max_episode_length=1)
    env.reset()
    env.step(np.full(1, 0.5, 'f'))
    assert env.reset()[0][2:].tolist() == [0.5, 1, 1]


def test_rl2_inputs_are_never_added_twice():
    with pytest.warns(UserWarning, match='RL2Env'):
        env = RL2Env(normalize(RL2Env(PointEnv())))
    env.reset()
    assert env.step(np.ones(2))[0].shape == (6,)
    assert not env.reset(options={'new_trial': True})[0].any()


def test_normalize_scales_the_finite_entries_once():
    got = []
    space = spaces.Box(np.array([0, -0.1, -np.inf], 'f'), np.array([10, 0.1, np.inf], 'f'))
    toy = ToyEnv(action_space=space, reward=lambda env, action: got.append(action) or 3.0)
    env = normalize(normalize(toy, scale_reward=2), scale_reward=2)
    assert env.action_space.high.tolist() == [1, 1, np.inf]
    env.reset()
    assert env.step(np.array([0.6, -7, 50], 'f'))[1] == 6
    np.testing.assert_allclose(got[0], [8, -0.1, 50])
    with pytest.raises(ValueError, match='scale_reward'):
        normalize(env, scale_reward=3)


def test_stepped_by_hand_normalize_learns_as_it_goes_and_copies_keep_that():
    toy = ToyEnv(spaces.Box(999, 1001, (2,), np.float64), limit=None)
    env = normalize(toy, normalize_obs=True)
    env.reset(seed=0)
    observations = np.array([env.step(np.zeros(1, 'f'))[0] for _ in range(500)])
    np.testing.assert_allclose([observations.mean(), observations.std()], [0, 1], atol=0.1)
    assert copy.deepcopy(env).transform.statistics['observation'].count == 501


def test_gymnasiums_wrappers_and_checker_accept_ours():
    env = gymnasium.wrappers.FlattenObservation(GymEnv(ToyEnv(spaces.Dict(a=spaces.Discrete(3)))))
    assert env.reset(seed=0)[0].sum() == 1
    env = gymnasium.wrappers.PassiveEnvChecker(RL2Env(ToyEnv(observation=counter)))
    assert env.observation_space.contains(env.reset(seed=0)[0])


@pytest.mark.parametrize(('env', 'hint'), [(PointEnv, 'Build it'), ('Pendulum-v1', 'GymEnv')])
def test_what_is_not_an_env_is_refused(env, hint):
    with pytest.raises(TypeError, match=hint):
        RL2Env(env)

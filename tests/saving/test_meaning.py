"""Trained weights are refused where their inputs or actions would mean something else."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from metarl_tf import TFTrainer
from metarl_tf.algos import PPO
from metarl_tf.envs import RL2Env, normalize
from metarl_tf.experiment import SnapshotConfig, SnapshotError
from metarl_tf.policies import MLPPolicy

KELVIN, WATTS = Box(250, 450, (2,)), Box(0, 10_000, (1,))


class Plant(gymnasium.Env):
    max_episode_length = 3

    def __init__(self, observed=KELVIN, acted=WATTS):
        self.observation_space, self.action_space = observed, acted

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def set_up(env, policy=None, folder=None, **more):
    policy = policy or MLPPolicy(env, hidden_sizes=(2,))
    (trainer := TFTrainer(folder)).setup(PPO(env, policy), env, **more)
    if folder:
        trainer.save()
    return policy


def standard(*spaces):
    return normalize(Plant(*spaces), normalize_obs=True)


def parts(*keys):
    return Dict({key: Box(-1, 1, (2,)) for key in keys})


OTHER_MEANINGS = {
    'no statistics': (standard, lambda: normalize(Plant()), 'normalize_obs=False'),
    'moved': (lambda: normalize(RL2Env(Plant())), lambda: RL2Env(normalize(Plant())), 'RL2Inputs'),
    'celsius': (standard, lambda: standard(Box(-23, 177, (2,))), r'observations were Box\(250'),
    'kilowatts': (standard, lambda: standard(KELVIN, Box(0, 10, (1,))), 'actions were'),
    'keys': (lambda: standard(parts('a', 'b')), lambda: standard(parts('c', 'b')), "'?a'?:"),
    'codes': (
        lambda: standard(MultiDiscrete([2, 3])),
        lambda: standard(MultiDiscrete([3, 2])),
        r'\[2 3\]',
    ),
    'start': (lambda: standard(Discrete(3)), lambda: standard(Discrete(3, start=1)), 'start=1'),
}
SAME_MEANINGS = {
    'dtype': (standard, lambda: standard(Box(250, 450, (2,), np.float64))),
    'no bounds': (standard, lambda: standard(Box(-np.inf, np.inf, (2,)))),
}


@pytest.mark.parametrize('name', OTHER_MEANINGS)
def test_a_policy_is_refused_an_env_that_it_would_misread(name):
    old, new, words = OTHER_MEANINGS[name]
    policy = copy.deepcopy(set_up(old()))
    with pytest.raises(ValueError, match=f'{words}.*trained_under = None'):
        set_up(new(), policy)
    policy.trained_under = None
    assert set_up(new(), policy).trained_under is not None


@pytest.mark.parametrize(
    ('old', 'new'),
    [
        *SAME_MEANINGS.values(),
        (standard, lambda: normalize(Plant(), normalize_obs=True, scale_reward=2)),
        (lambda: Plant(acted=Discrete(2)), lambda: normalize(Plant(acted=Discrete(2)))),
    ],
)
def test_a_policy_goes_on_where_only_the_form_differs(old, new):
    assert 'Normalize' in set_up(new(), set_up(old())).trained_under


def test_statistics_of_another_width_are_refused_even_then():
    policy = set_up(normalize(RL2Env(Plant()), normalize_obs=True))
    policy.statistics['observation'].update(np.eye(5))
    policy.trained_under = None
    with pytest.raises(ValueError, match='5 numbers, but normalize gets 2'):
        set_up(RL2Env(standard()), policy)
    policy.statistics.moments = {}
    set_up(RL2Env(standard()), policy)


def test_a_new_policy_is_refused_other_parts_than_it_was_built_for():
    with pytest.raises(ValueError, match='observation_space of the policy'):
        set_up(Plant(parts('c', 'b')), MLPPolicy(Plant(parts('a', 'b'))))


def test_a_restore_is_refused_an_env_in_other_units():
    set_up(standard(), folder='run')
    with pytest.raises(ValueError, match='actions were'):
        TFTrainer().restore('run', env=standard(KELVIN, Box(0, 10, (1,))))


@pytest.mark.parametrize('name', OTHER_MEANINGS)
def test_so_are_a_warm_start_and_a_run_that_is_carried_on_with(name):
    old, new, words = OTHER_MEANINGS[name]
    set_up(old(), folder='run')
    with pytest.raises(SnapshotError, match=words):
        set_up(new(), warm_start='run')
    trainer, env = TFTrainer(SnapshotConfig('run', resume=True)), new()
    trainer.setup(PPO(env, MLPPolicy(env, hidden_sizes=(2,))), env)
    with pytest.raises(SnapshotError, match=words):
        trainer.train(1, 3)


@pytest.mark.parametrize('name', SAME_MEANINGS)
def test_a_warm_start_is_taken_where_only_the_form_differs(name):
    old, new = SAME_MEANINGS[name]
    before = set_up(old(), folder='run').get_weights()
    np.testing.assert_equal(set_up(new(), warm_start='run').get_weights(), before)


def through_a_file(source, target):
    source.save_weights('policy.weights.h5')
    target.load_weights('policy.weights.h5')


@pytest.mark.parametrize(
    'move',
    [
        through_a_file,
        lambda source, target: target.set_weights(source.get_weights()),
        lambda source, target: target.set_param_values(source.get_param_values()),
    ],
)
def test_weights_take_their_meaning_along_whether_they_come_before_or_after_setup(move):
    source, celsius = set_up(standard()), standard(Box(-23, 177, (2,)))
    move(source, early := MLPPolicy(celsius, hidden_sizes=(2,)))
    with pytest.raises(ValueError, match='observations were'):
        set_up(celsius, early)
    before = (late := set_up(celsius)).get_weights()
    with pytest.raises(ValueError, match='observations were'):
        move(source, late)
    np.testing.assert_equal(late.get_weights(), before)

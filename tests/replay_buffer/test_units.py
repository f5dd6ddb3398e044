"""A buffer holds all of its rows in the units of its env, or refuses them."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from metarl_tf import EnvSpec, EpisodeBatch, StepType, TFTrainer
from metarl_tf.algos import SAC
from metarl_tf.envs import RL2Env, normalize
from metarl_tf.envs.transformed import pipeline_of
from metarl_tf.envs.wrapper import spec_of
from metarl_tf.policies import TanhGaussianMLPPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.replay_buffer.transitions import transitions_of

KELVIN, WATTS, UNIT = Box(250, 450, (1,)), Box(0, 10_000, (1,)), Box(-1, 1, (1,))


class Heater(gymnasium.Env):
    max_episode_length = 2

    def __init__(self, acted=WATTS):
        self.observation_space, self.action_space = KELVIN, acted

    def reset(self, *, seed=None, options=None):
        return KELVIN.low, {}

    def step(self, action):
        return KELVIN.low, 0.0, False, False, {}


def log(action, acted=WATTS, observed=KELVIN):
    spec = EnvSpec(observed, acted)
    seen = np.array([observed.sample()] * 3)
    return EpisodeBatch(
        env_spec=spec,
        observations=seen[:2],
        last_observations=seen[2:],
        actions=np.full((2, 1), action, 'f'),
        rewards=np.zeros(2),
        lengths=np.array([2]),
        step_types=np.array([StepType.FIRST, StepType.TIMEOUT]),
    )


def serving(env, buffer=None):
    buffer = buffer or PathBuffer(100)
    buffer.serve(spec_of(env), pipeline_of(env))
    return buffer


def actions_in(buffer):
    return set(buffer.sample_transitions(200)['actions'].ravel().tolist())


def test_the_envs_own_units_are_converted_and_the_policys_are_kept():
    buffer = serving(normalize(Heater(), normalize_obs=True, expected_action_scale=2))
    buffer.add_episode_batch(log(7500))
    buffer.add_episode_batch(log(-0.5, Box(-2, 2, (1,))))
    assert actions_in(buffer) == {1, -0.5}


@pytest.mark.parametrize('awaits_env', [False, True])
@pytest.mark.parametrize(('wrap', 'expected'), [(normalize, 0.5), (lambda env: env, 7500)])
def test_so_is_what_came_before_the_env_was_known_but_for_rows_added_by_hand(
    awaits_env, wrap, expected
):
    buffer = PathBuffer(5)
    buffer.awaits_env = awaits_env
    for _ in range(2):  # The second round wraps around.
        buffer.add_episode_batch(log(7500))
        buffer.add_path(transitions_of(log(0.25)))
    buffer = serving(wrap(Heater()), pickle.loads(pickle.dumps(buffer)))
    assert actions_in(pickle.loads(pickle.dumps(buffer))) == {expected, 0.25}


@pytest.mark.parametrize('order', [1, -1])
def test_an_algorithms_buffer_takes_both_units_before_setup(order):
    buffer = PathBuffer(9)
    buffer.awaits_env = True
    for batch in [log(7500), log(-0.5, UNIT)][::order]:
        buffer.add_episode_batch(batch)
    assert actions_in(serving(Heater(), buffer)) == {7500, 2500}


def test_a_buffer_moves_to_the_same_env_under_other_wrappers_but_to_no_other():
    (buffer := serving(normalize(Heater()))).add_episode_batch(log(0.5, UNIT))
    with pytest.raises(ValueError, match='actions were'):
        serving(normalize(Heater(Box(0, 5000, (1,)))), buffer)
    assert actions_in(serving(Heater(), buffer)) == {7500}


@pytest.mark.parametrize('served', [False, True])
@pytest.mark.parametrize(
    ('other', 'words'),
    [
        (lambda: log(7.5, Box(0, 10, (1,))), 'actions were'),
        (lambda: log(7500, observed=Box(-23, 177, (1,))), 'observations were'),
        (lambda: log(7500, observed=Dict({'heat': KELVIN})), 'heat'),
    ],
)
def test_other_spaces_are_refused_and_nothing_is_added(served, other, words):
    buffer = serving(normalize(Heater())) if served else PathBuffer(9)
    buffer.add_episode_batch(log(7500))
    with pytest.raises(ValueError, match=words):
        buffer.add_episode_batch(other())
    assert len(buffer) == 2


def test_actions_that_the_observations_hold_too_are_not_converted():
    env = RL2Env(normalize(Heater()))
    with pytest.raises(ValueError, match='actions were'):
        serving(env).add_episode_batch(log(7500, observed=env.observation_space))


def test_arrays_that_cannot_be_the_policys_actions_are_refused_before_setup_or_after():
    env, path = normalize(Heater()), transitions_of(log(7500))
    with pytest.raises(ValueError, match=r'7500.*Scale'):
        serving(env).add_path(path)
    (buffer := PathBuffer(9)).add_transition({name: x[0] for name, x in path.items()})
    with pytest.raises(ValueError, match=r'7500.*Scale'):
        serving(env, buffer)


@pytest.mark.parametrize(('wrap', 'expected'), [(normalize, 0.5), (lambda env: env, 7500)])
def test_sac_gets_a_log_in_its_policys_units_before_setup_or_after(wrap, expected):
    env = wrap(Heater())
    algo = SAC(env, TanhGaussianMLPPolicy(env, hidden_sizes=(2,)))
    algo.replay_buffer.add_episode_batch(log(7500))
    TFTrainer().setup(algo, env)
    algo.replay_buffer.add_episode_batch(log(7500))
    assert actions_in(algo.replay_buffer) == {expected}


def test_a_buffer_of_an_env_with_unit_actions_is_not_taken_for_anothers_normalised_ones():
    buffer, small, large = PathBuffer(9), normalize(Heater(UNIT)), normalize(Heater())
    buffer.serve(spec_of(small), pipeline_of(small))
    buffer.add_episode_batch(log(0.5, UNIT))
    with pytest.raises(ValueError, match='not of this env'):
        buffer.serve(spec_of(large), pipeline_of(large))

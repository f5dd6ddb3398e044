import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import EnvSpec, set_seed
from metarl_tf.actors.arrays import ACTIVATIONS
from metarl_tf.envs import RL2Env
from metarl_tf.memories import LSTM
from metarl_tf.policies import (
    CategoricalGRUPolicy,
    CategoricalMLPPolicy,
    GaussianGRUPolicy,
    GaussianMLPPolicy,
    MLPPolicy,
    RecurrentPolicy,
)
from tests.toys import RunningPeak, ToyEnv, randomize, weights

OBSERVATIONS = spaces.Box(-1, 1, (5,))
BOX = EnvSpec(OBSERVATIONS, spaces.Box(np.array([0, -0.1], 'f'), np.array([10, 0.1], 'f')))
DISCRETE = EnvSpec(OBSERVATIONS, spaces.Discrete(3, start=4))
CHOICES = EnvSpec(OBSERVATIONS, spaces.MultiDiscrete([[2, 4], [3, 3]], start=[[0, -1], [5, 0]]))
BUILT_IN = {
    'gaussian_mlp': lambda: GaussianMLPPolicy(BOX, hidden_nonlinearity=tf.nn.relu),
    'gaussian_options': lambda: GaussianMLPPolicy(
        BOX,
        layer_normalization=True,
        output_nonlinearity=tf.nn.tanh,
        std_share_network=True,
        hidden_w_init=keras.initializers.Orthogonal(2.0),
        min_std=0.5,
        max_std=0.7,
    ),
    'gaussian_gru': lambda: GaussianGRUPolicy(BOX, hidden_dim=7),
    'bare_gru': lambda: GaussianGRUPolicy(BOX, encoder_sizes=(), head_sizes=(), learn_std=False),
    'categorical_mlp': lambda: CategoricalMLPPolicy(DISCRETE),
    'categorical_gru': lambda: CategoricalGRUPolicy(DISCRETE),
    'choices': lambda: MLPPolicy(CHOICES),
    'built_in_lstm': lambda: RecurrentPolicy(BOX, memory=LSTM(5)),
    'transformer': lambda: RecurrentPolicy(DISCRETE, memory='Transformer(8, window=4)'),
}
POLICIES = BUILT_IN | {
    'trunk': lambda: GaussianMLPPolicy(BOX, trunk=keras.Sequential([keras.layers.Dense(4)])),
    'lstm': lambda: CategoricalGRUPolicy(DISCRETE, cell=keras.layers.LSTMCell(6)),
    'gru_cell': lambda: GaussianGRUPolicy(BOX, cell=keras.layers.GRUCell(6)),
    'own_memory': lambda: RecurrentPolicy(BOX, memory=RunningPeak(3)),
}
INPUTS = np.random.default_rng(0).normal(size=(9, 6, 5)).astype('f')


def act(policy, inputs):
    actor, state = policy.actor(), np.zeros((len(inputs), policy.state_size), 'f')
    noise, steps = actor.noise(0), []
    for observations in inputs.swapaxes(0, 1):
        same_noise = np.tile(next(noise), (len(inputs), 1))
        actions, state, parameters = actor.step(observations, state, same_noise)
        steps.append(parameters | {'actions': actions})
    return {key: np.stack([step[key] for step in steps], 1) for key in steps[0]}, state


@pytest.mark.parametrize('name', POLICIES)
def test_the_actor_equals_the_keras_model(name):
    policy = randomize(POLICIES[name](), 0.2)
    expected, last = policy(INPUTS)
    got, state = act(policy, INPUTS)
    np.testing.assert_allclose(state, last, atol=1e-5)
    for key in expected:
        assert got[key].dtype == np.float32
        np.testing.assert_allclose(got[key], expected[key], atol=2e-5)


@pytest.mark.parametrize('name', ACTIVATIONS)
def test_each_activation_equals_that_of_keras(name):
    x = np.linspace(-100, 100, 2001, dtype='f')
    got = ACTIVATIONS[name](x)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, keras.activations.get(name)(x), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize('name', BUILT_IN)
def test_no_row_depends_on_the_batch_that_it_is_in(name):
    policy = randomize(POLICIES[name]())
    together, _ = act(policy, INPUTS)
    for rows in (slice(4, 5), slice(2, 5)):
        np.testing.assert_equal(
            act(policy, INPUTS[rows])[0], {k: v[rows] for k, v in together.items()}
        )


@pytest.mark.parametrize('name', ['gaussian_mlp', 'categorical_mlp', 'choices'])
def test_samples_follow_the_distribution_and_no_noise_gives_its_mode(name):
    policy = randomize(POLICIES[name](), 0.2)
    actor, inputs = policy.actor(), np.tile(INPUTS[0, 0], (20_000, 1))
    distribution, state = policy.distribution(inputs[:1]), np.zeros((len(inputs), 0), 'f')
    stream = actor.noise(0)
    actions = actor.step(inputs, state, np.array([next(stream) for _ in inputs]))[0]
    log_probs = distribution.log_prob(policy.head.events(actions))
    assert -np.mean(log_probs) == pytest.approx(float(distribution.entropy()[0]), abs=0.02)
    greedy = actor.step(inputs[:1], state[:1], next(actor.noise(None)))[0]
    np.testing.assert_allclose(policy.head.events(greedy), distribution.mode(), atol=1e-5)


def through_keras_file(policy):
    policy.save('policy.keras')
    return keras.saving.load_model('policy.keras')


@pytest.mark.parametrize(
    'reload', [through_keras_file, lambda policy: pickle.loads(pickle.dumps(policy)), copy.deepcopy]
)
@pytest.mark.parametrize('name', POLICIES)
def test_a_policy_survives_a_round_trip(name, reload):
    policy = randomize(POLICIES[name]())
    policy.statistics['observation'].update(INPUTS[0])
    twin = reload(policy)
    np.testing.assert_equal(twin.get_param_values(), policy.get_param_values())
    np.testing.assert_equal(act(twin, INPUTS), act(policy, INPUTS))
    assert not {id(w) for w in twin.weights} & {id(w) for w in policy.weights}


def test_weights_differ_between_networks_and_layers_but_repeat_with_the_seed():
    assert not np.array_equal(*(weights(GaussianGRUPolicy(BOX)) for _ in 'ab'))
    shared = keras.initializers.GlorotUniform(seed=3)
    set_seed(5)
    first, second = (
        GaussianMLPPolicy(BOX, hidden_sizes=(5, 5), hidden_w_init=shared) for _ in 'ab'
    )
    assert not np.array_equal(weights(first), weights(second))
    assert not np.array_equal(*first.body.encoder.kernels)
    set_seed(5)
    again = GaussianMLPPolicy(BOX, hidden_sizes=(5, 5), hidden_w_init=shared)
    np.testing.assert_array_equal(weights(again), weights(first))


def test_acting_by_hand_keeps_and_clears_the_memory():
    policy, other = randomize(POLICIES['gaussian_gru']()), POLICIES['gaussian_gru']()
    other.set_param_values(policy.get_param_values())
    actions, first = other.get_actions(INPUTS[:2, 0])
    assert all(BOX.action_space.contains(action) for action in actions)
    other.reset([True, False])
    second = other.get_actions(INPUTS[:2, 0])[1]
    assert (second['mean'] == first['mean']).all(axis=1).tolist() == [True, False]
    with pytest.raises(ValueError, match='reset'):
        other.get_action(INPUTS[0, 0])
    np.testing.assert_array_equal(policy.get_action(INPUTS[0, 0])[1]['mean'], first['mean'][0])


def test_a_trunk_gets_the_image_and_rl2s_inputs_go_around_it():
    env = RL2Env(ToyEnv(spaces.Box(0, 255, (4, 4, 1), np.uint8)))
    trunk = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Conv2D(2, 3)])
    policy = GaussianGRUPolicy(env, trunk=trunk)
    assert policy.body.trunk.output_size == 2 * 2 * 2 + 3
    assert env.action_space.contains(policy.get_action(env.reset()[0])[0])


@pytest.mark.parametrize(
    ('build', 'message'),
    [
        (lambda: GaussianMLPPolicy(DISCRETE), 'use MLPPolicy'),
        (lambda: CategoricalGRUPolicy(BOX), 'RecurrentPolicy'),
        (lambda: GaussianMLPPolicy(BOX, hidden_sizes=64), 'sequence of widths'),
        (lambda: GaussianMLPPolicy(BOX, hidden_sizes=[10**9]), 'at most 16,384'),
        (lambda: GaussianMLPPolicy(BOX, hidden_nonlinearity=lambda x: x), 'trunk='),
        (lambda: GaussianMLPPolicy(BOX, init_std=2, max_std=1), 'init_std'),
        (lambda: GaussianMLPPolicy(BOX, hiden_sizes=()), 'hiden_sizes'),
        (lambda: MLPPolicy(CHOICES, init_std=1), 'init_std is for continuous'),
        (lambda: MLPPolicy(EnvSpec(OBSERVATIONS, spaces.Box(0, 3, (1,), int))), 'MultiDiscrete'),
        (lambda: RecurrentPolicy(BOX, memory='lstm', hidden_dim=3), 'Give one of'),
        (lambda: RecurrentPolicy(BOX, memory='lsmt'), "one of 'gru', 'lstm'"),
        (lambda: RecurrentPolicy(BOX, memory='LSTM(size=3)'), "'units'"),
        (lambda: RecurrentPolicy(BOX, memory='LSTM(print())'), 'written like'),
        (lambda: RecurrentPolicy(BOX, memory='Transformer(10)'), 'n_heads must divide'),
        (lambda: RecurrentPolicy(BOX, memory='Transformer(window=1000000)'), 'at most 4,096'),
        (lambda: RecurrentPolicy(BOX, memory=keras.layers.LSTMCell(3)), 'cell='),
        (lambda: GaussianGRUPolicy(BOX, state_include_action=True), 'RL2Env'),
        (lambda: GaussianGRUPolicy(BOX, cell=keras.layers.LSTM(3)), 'LSTMCell'),
        (lambda: GaussianGRUPolicy(BOX, cell=keras.layers.LSTMCell(3), hidden_dim=3), 'hidden_dim'),
    ],
)
def test_bad_arguments_are_refused_when_built(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()

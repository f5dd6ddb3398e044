"""The policies, critics and noise of off-policy algorithms."""

import pickle
import types

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.exploration_policies import AddGaussianNoise
from metarl_tf.ops.linear import value_and_gradients
from metarl_tf.ops.losses import squashed_log_prob, td_targets
from metarl_tf.policies import ContinuousMLPPolicy, TanhGaussianMLPPolicy, UniformRandomPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from tests.toys import ToyEnv, randomize, sample, weights

ENV = ToyEnv(action_space=spaces.Box(np.array([[0, -0.1]], 'f'), np.array([[10, 0.1]], 'f')))
POLICIES = [
    lambda: ContinuousMLPPolicy(ENV, hidden_sizes=(5,), layer_normalization=True),
    lambda: TanhGaussianMLPPolicy(ENV, hidden_sizes=(5,), hidden_nonlinearity=tf.nn.relu),
    lambda: UniformRandomPolicy(ENV),
]


@pytest.mark.parametrize('make', POLICIES)
def test_the_actor_equals_the_model_before_and_after_saving(make):
    policy, rng = randomize(make()), np.random.default_rng(0)
    policy.save('policy.keras')
    observations = rng.normal(size=(9, 2)).astype('f')
    noise = rng.normal(size=(9, policy.head.noise_size)).astype('f')
    expected = policy.head.sample(policy(observations)[0], noise)
    assert np.isfinite(policy.distribution(observations).log_prob(expected)).all()
    for twin in (
        policy,
        pickle.loads(pickle.dumps(policy)),
        keras.saving.load_model('policy.keras'),
    ):
        actions = twin.actor().step(observations, np.zeros((9, 0), 'f'), noise)[0]
        assert actions.dtype == np.float32
        np.testing.assert_allclose(actions, expected[:, None], atol=1e-5)
    assert ENV.action_space.contains(policy.get_action(observations[0])[0])


def test_random_actions_are_uniform_over_the_box():
    actions = sample(ENV, UniformRandomPolicy(ENV), 2000).actions[:, 0]
    for values in ((actions - [0, -0.1]) / [10, 0.2]).T:
        assert scipy.stats.kstest(values, 'uniform').pvalue > 0.01


@given(st.floats(-2, 2), st.floats(-5, 0), st.floats(-3, 3))
def test_the_squashed_density_is_that_of_a_change_of_variables(mean, log_std, noise):
    u = mean + np.exp(log_std) * noise
    expected = scipy.stats.norm(mean, np.exp(log_std)).logpdf(u) - np.log1p(-(np.tanh(u) ** 2))
    actual = squashed_log_prob(*np.array([[mean], [log_std], [noise]], 'f'))
    assert float(actual) == pytest.approx(expected, abs=1e-4)


def test_a_saturated_tanh_has_a_finite_density_and_gradient():
    mean = tf.Variable([[1e4], [-1e4]])
    loss = lambda: tf.reduce_sum(squashed_log_prob(mean, 0.0, 1.0))  # noqa: E731
    value, (gradient,) = value_and_gradients(loss, [mean])
    assert np.isfinite(value)
    np.testing.assert_allclose(gradient, [[2], [-2]])


def test_targets_stop_at_a_termination_and_pass_no_gradient():
    values = tf.Variable([10.0, 10.0])
    targets = lambda: td_targets(tf.ones(2), tf.constant([0.0, 1.0]), values, 0.5)  # noqa: E731
    result, (gradient,) = value_and_gradients(targets, [values])
    assert (result.numpy().tolist(), gradient.numpy().tolist()) == ([6, 1], [0, 0])


@pytest.mark.parametrize(
    ('layer', 'inputs'), [(0, [4, 5, 6]), (1, [2, 7, 6]), (-2, [2, 7, 6]), (-1, [2, 5, 8])]
)
def test_the_action_joins_the_critic_at_the_chosen_layer(layer, inputs):
    qf = ContinuousMLPQFunction(
        ENV, hidden_sizes=(5, 6), action_merge_layer=layer, layer_normalization=True
    )
    assert [v.shape[0] for v in qf.trainable_variables if v.ndim == 2] == inputs
    qf.save('qf.keras')
    arguments = np.ones((2, 2)), [[[0, 0]], [[10, 0]]]
    values = qf.get_qval(*arguments)
    assert values.shape == (2,)
    assert values[0] != values[1]
    np.testing.assert_array_equal(keras.saving.load_model('qf.keras').get_qval(*arguments), values)
    with pytest.raises(ValueError, match='action_merge_layer'):
        ContinuousMLPQFunction(ENV, hidden_sizes=(5, 6), action_merge_layer=3)


def test_a_twin_has_its_own_weights_from_the_same_initialisers():
    own = lambda shape, dtype=None: np.random.default_rng(shape).uniform(1, 2, shape)  # noqa: E731
    qf = ContinuousMLPQFunction(ENV, hidden_sizes=(5,), output_w_init=own)
    twin = qf.twin()
    assert (weights(twin.after) != weights(qf.after)).any()
    assert twin.value_layer.kernels[0].numpy().min() >= 1


def test_noise_decays_by_the_steps_really_taken():
    policy = ContinuousMLPPolicy(ENV, hidden_sizes=())
    noisy = AddGaussianNoise(ENV, policy, total_timesteps=20, max_sigma=0.3, min_sigma=0.1)
    spread = sample(ENV, noisy, 2000).actions[:, 0].std(0)
    np.testing.assert_allclose(spread, [0.3 * 5, 0.3 * 0.1], rtol=0.05)
    noisy.get_actions(np.zeros((4, 2)))
    assert ENV.action_space.contains(noisy.get_action(np.zeros(2))[0])
    assert noisy.sigma == pytest.approx(0.25)
    noisy.update(types.SimpleNamespace(lengths=np.array([2, 8])))
    assert noisy.sigma == pytest.approx(0.2)

    other = AddGaussianNoise(ENV, ContinuousMLPPolicy(ENV, hidden_sizes=()), 20, 0.3, 0.1)
    other.set_param_values(noisy.get_param_values())
    np.testing.assert_array_equal(weights(other.policy), weights(policy))
    assert other.sigma == noisy.sigma
    other.update(types.SimpleNamespace(lengths=np.array([99])))
    assert other.sigma == 0.1
    with pytest.raises(ValueError, match='above max_sigma'):
        AddGaussianNoise(ENV, policy, max_sigma=0.05)

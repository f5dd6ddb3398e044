import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.envs import PointEnv
from metarl_tf.ops.linear import flatten
from metarl_tf.ops.losses import masked_mean
from metarl_tf.optimizers import (
    ConjugateGradientOptimizer,
    FiniteDifferenceHVP,
    FirstOrderOptimizer,
)
from metarl_tf.optimizers.conjugate_gradient import Constraint, exact_hvp
from metarl_tf.optimizers.first_order import read_metrics
from metarl_tf.policies import GaussianGRUPolicy


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=8),
    st.sampled_from(['batch_size', 'minibatch_steps', 'n_minibatches']),
    st.integers(1, 9),
)
def test_each_pass_of_a_plan_covers_every_row_once(lengths, unit, size):
    optimizer = FirstOrderOptimizer(max_optimization_epochs=2, **{unit: size})
    owners = np.repeat(np.arange(len(lengths)), lengths)
    plan = optimizer.plan(np.arange(len(owners)), owners, np.random.default_rng(0), 48)
    order, bounds = map(np.asarray, plan.minibatches[:2])
    minibatches = np.split(order, bounds[1 : plan.n_steps + 1])[:-1]
    half = len(minibatches) // 2
    for one_pass in (minibatches[:half], minibatches[half:]):
        assert sorted(np.concatenate(one_pass)) == list(range(len(owners)))
    for rows in minibatches:
        if unit == 'batch_size':
            assert len(set(owners[rows])) <= size
            assert len(rows) == np.isin(owners, owners[rows]).sum()
        else:
            assert (
                len(rows) <= size if unit == 'minibatch_steps' else half == min(size, len(owners))
            )


def descend(slopes, updates=1, **settings):
    """Return where SGD leaves x on the loss slope * x, and the last metrics."""
    x = keras.Variable(0.0)
    optimizer = FirstOrderOptimizer(**{'optimizer': 'sgd', 'max_optimization_epochs': 1} | settings)
    optimizer.build([x])
    rows = {'slope': tf.constant(slopes), 'mask': tf.ones(len(slopes))}
    update = tf.function(optimizer.minimize, jit_compile=True)

    def loss(minibatch):
        return masked_mean(minibatch['slope'] * x, minibatch['mask']), {}

    for _ in range(updates):
        indices = np.arange(len(slopes))
        plan = optimizer.plan(indices, indices, np.random.default_rng(0), 10)
        metrics = update(loss, rows, plan)
    return float(x.numpy()), metrics


def test_padding_in_a_minibatch_has_no_weight():
    assert descend([9.0, 1.0, 2.0], learning_rate=1.0)[0] == pytest.approx(-4)


def test_the_gradient_is_clipped():
    x, metrics = descend([10.0], learning_rate=1.0, max_grad_norm=0.5)
    assert (x, metrics['GradientNorm']) == (pytest.approx(-0.5), 10)


def test_the_rate_decays_by_update_or_by_a_keras_schedule():
    assert descend([1.0], 6, learning_rate=4.0, decay_epochs=4)[0] == pytest.approx(-10)
    schedule = keras.optimizers.schedules.ExponentialDecay(4.0, 1, 0.5)
    assert descend([1.0], learning_rate=schedule, max_optimization_epochs=3)[0] == pytest.approx(-7)


def test_a_loss_that_is_not_finite_stops_the_update_before_the_weights():
    x, metrics = descend([np.inf], max_optimization_epochs=5)
    assert x == 0
    with pytest.raises(FloatingPointError, match=r'policy loss is nan .* gradient step 1 '):
        read_metrics(metrics, 'policy')


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        ({'batch_size': 2, 'minibatch_steps': 2}, 'at most one'),
        ({'learning_rate': -1}, 'learning_rate'),
        ({'optimizer': keras.optimizers.Adam()}, 'name or class'),
        ({'max_epochs': 3}, 'It takes: .*max_optimization_epochs'),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        FirstOrderOptimizer(**FirstOrderOptimizer.settings(settings, {}))


def test_both_hessian_products_agree_on_a_recurrent_policy():
    policy = GaussianGRUPolicy(PointEnv(), hidden_nonlinearity='tanh', output_w_init='he_normal')
    inputs, variables = tf.random.stateless_normal((3, 20, 2), (0, 0)), policy.trainable_variables
    old, before = policy.distribution(inputs), flatten(variables)
    vector = 100 * tf.random.stateless_normal(before.shape, (0, 1))

    def divergence(outputs):
        new = policy.head.distribution(dict(zip(('log_std', 'mean'), outputs, strict=True)))
        return tf.reduce_mean(old.kl_divergence(new))

    constraint = Constraint(lambda: tf.nest.flatten(policy(inputs)[0]), divergence)
    exact = tf.function(lambda: exact_hvp(constraint, variables)(vector), jit_compile=True)()
    with pytest.warns(UserWarning, match='too small for float32'):
        tiny = FiniteDifferenceHVP(base_eps=1e-8)
    for approach in (FiniteDifferenceHVP(), FiniteDifferenceHVP(symmetric=False), tiny):
        product = approach(constraint, variables)(vector)
        assert tf.norm(product - exact) < 0.02 * tf.norm(exact)
        np.testing.assert_array_equal(flatten(variables), before)


def constrained_step(loss, **settings):
    x = keras.Variable([1.0, 1.0])
    optimizer = ConjugateGradientOptimizer(reg_coeff=0, **settings)

    constraint = Constraint(lambda: [(x - 1) * [1.0, 10.0]], lambda y: tf.nn.l2_loss(y[0]))

    def both():
        return loss(x - 1), constraint.divergence(constraint.outputs())

    metrics = tf.function(
        lambda: optimizer.minimize(both, constraint, 0.5, [x]), jit_compile=True
    )()
    return x.numpy() - 1, metrics


def test_the_step_follows_the_natural_gradient_to_the_limit():
    step, metrics = constrained_step(tf.reduce_sum, backtrack_ratio=0.999)
    np.testing.assert_allclose(step, -np.array([1, 0.01]) / np.sqrt(1.01), rtol=3e-3)
    assert metrics['Accepted'] == 1


def test_a_failed_line_search_restores_the_weights():
    def worse_everywhere(move):
        return tf.reduce_sum(move + tf.stop_gradient(5 * tf.abs(move)))

    step, metrics = constrained_step(worse_everywhere)
    assert (step.tolist(), metrics['Accepted'], metrics['Backtracks']) == ([0, 0], 0, 14)
    assert constrained_step(worse_everywhere, accept_violation=True)[0].all()

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from metarl_tf.core.moments import Moments
from metarl_tf.ops.chunks import Capacities
from metarl_tf.ops.linear import conjugate_gradients
from metarl_tf.ops.losses import clipped_surrogate, masked_mean
from metarl_tf.ops.returns import discounted_sums, generalized_advantages, standardize

seeds, fractions = st.integers(0, 2**32 - 1), st.floats(0, 1)
lengths = st.lists(st.integers(1, 8), min_size=1, max_size=5).map(np.array)


def test_discounted_sums_stop_at_each_end():
    sums = discounted_sums(np.array([1, 2, 4, 10]), np.array([3, 1]), 0.5)
    assert sums.tolist() == [3, 4, 4, 10]


@given(seeds, lengths, fractions, fractions)
def test_advantages_equal_the_slow_recursion(seed, lengths, discount, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values = rng.normal(size=(2, lengths.sum()))
    finals = rng.normal(size=len(lengths))
    expected = np.zeros_like(rewards)
    for end, length, following in zip(lengths.cumsum(), lengths, finals, strict=True):
        advantage = 0
        for t in reversed(range(end - length, end)):
            error = rewards[t] + discount * following - values[t]
            expected[t] = advantage = error + discount * gae_lambda * advantage
            following = values[t]
    got = generalized_advantages(rewards, values, finals, lengths, discount, gae_lambda)
    np.testing.assert_allclose(got, expected, atol=1e-9)


@given(seeds, lengths, fractions)
def test_lambda_one_gives_returns_minus_values(seed, lengths, discount):
    rewards, values = np.random.default_rng(seed).normal(size=(2, lengths.sum()))
    got = generalized_advantages(rewards, values, np.zeros(len(lengths)), lengths, discount, 1)
    np.testing.assert_allclose(got + values, discounted_sums(rewards, lengths, discount), atol=1e-9)


def test_standardizing_equal_values_gives_zeros():
    assert standardize(np.array([3.0])) == 0
    np.testing.assert_allclose(standardize(np.array([1.0, 3.0])), [-1, 1])


@given(seeds, lengths)
def test_merged_moments_equal_those_of_all_the_values(seed, lengths):
    values = 1000 + np.random.default_rng(seed).normal(size=(lengths.sum(), 3))
    moments = Moments()
    for part in np.split(values, lengths.cumsum()[:-1]):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, values.mean(axis=0))
    np.testing.assert_allclose(moments.variance, values.var(axis=0), atol=1e-9)


def test_the_surrogate_has_no_gradient_where_it_is_clipped():
    ratio = tf.Variable([1.5, 1.5, 0.5, 0.5, 1.1])
    with tf.GradientTape() as tape:
        objective = clipped_surrogate(ratio, tf.constant([1.0, -1, 1, -1, 2]), 0.2)
    np.testing.assert_allclose(objective, [1.2, -1.5, 0.5, -0.8, 2.2], rtol=1e-6)
    assert tape.gradient(objective, ratio).numpy().tolist() == [0, -1, 1, 0, 2]


def test_a_masked_mean_never_reads_padding():
    assert masked_mean(tf.constant([1.0, 3.0, np.nan]), tf.constant([1.0, 1.0, 0.0])) == 2


@settings(max_examples=20)
@given(seeds, st.integers(1, 6))
def test_conjugate_gradients_solve_a_positive_definite_system(seed, size):
    rng = np.random.default_rng(seed)
    factor, target = rng.normal(size=(size, size)), rng.normal(size=size).astype('f')
    matrix = (factor @ factor.T + np.eye(size)).astype('f')
    x, curvature = conjugate_gradients(lambda v: tf.linalg.matvec(matrix, v), target, 20)
    np.testing.assert_allclose(x, np.linalg.solve(matrix, target), atol=1e-3)
    np.testing.assert_allclose(curvature, x.numpy() @ target, rtol=1e-3)


def test_conjugate_gradients_stay_finite_with_no_gradient_or_no_curvature():
    assert not conjugate_gradients(lambda v: v, tf.zeros(3), 5)[0].numpy().any()
    assert not conjugate_gradients(lambda v: 0 * v, tf.ones(3), 5)[0].numpy().any()


def test_a_capacity_stays_as_it_was_first_set_unless_it_is_out_of_range():
    capacities = Capacities()
    assert [capacities.keep('n', size) for size in (9.5, 3, 50)] == [10, 10, 10]
    assert (capacities.keep('n', 40, low=20), capacities.keep('n', 5, high=30)) == (40, 5)

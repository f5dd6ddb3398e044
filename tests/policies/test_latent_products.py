"""Networks whose inputs end with a latent that multiplies the rest."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from metarl_tf import set_seed
from metarl_tf.core.spaces import Box
from metarl_tf.core.specs import EnvSpec
from metarl_tf.policies import MLPPolicy, TanhGaussianMLPPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from tests.toys import randomize

SPEC = EnvSpec(Box(-np.inf, np.inf, (5,)), Box(-1, 1, (1,)))
RNG = np.random.default_rng(0)
INPUTS, ACTIONS = RNG.normal(size=(500, 5)).astype('f'), RNG.uniform(-1, 1, (500, 1)).astype('f')
PRODUCT = INPUTS[:, 0] * INPUTS[:, -1]


def unexplained(features):
    """Return the share of the product's variance that a linear fit leaves."""
    features = np.hstack([features, np.ones((len(features), 1))])
    return np.var(PRODUCT - features @ np.linalg.lstsq(features, PRODUCT)[0]) / np.var(PRODUCT)


@pytest.mark.parametrize('cls', [MLPPolicy, TanhGaussianMLPPolicy])
def test_a_policys_features_hold_the_products_of_its_latent_and_its_observation(cls):
    set_seed(0)
    crossed, plain = (cls(SPEC, hidden_sizes=(8,), latent_dim=n) for n in (2, 0))
    assert unexplained(crossed.body(INPUTS)[0]) < 1e-6
    assert unexplained(plain.body(INPUTS)[0]) > 0.1


@pytest.mark.parametrize('cls', [MLPPolicy, TanhGaussianMLPPolicy])
def test_it_acts_as_it_learns_and_comes_back_from_a_keras_file(cls):
    policy = randomize(cls(SPEC, hidden_sizes=(8,), latent_dim=2), 0.3)
    policy.save('policy.keras')
    _, acted = keras.saving.load_model('policy.keras').get_actions(INPUTS)
    np.testing.assert_allclose(acted['mean'], policy(INPUTS)[0]['mean'], atol=1e-5)


def test_a_critic_learns_that_an_actions_worth_is_such_a_product():
    def error(latent_dim):
        set_seed(0)
        critic = ContinuousMLPQFunction(SPEC, hidden_sizes=(16,), latent_dim=latent_dim).twin()
        optimizer = keras.optimizers.Adam(1e-2)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((critic(INPUTS, ACTIONS) - PRODUCT * ACTIONS[:, 0]) ** 2)
            optimizer.apply(tape.gradient(loss, critic.weights), critic.weights)
            return loss

        return [step() for _ in range(100)][-1]

    assert error(2) < 0.01 < 0.1 < error(0)


@pytest.mark.parametrize('cls', [MLPPolicy, ContinuousMLPQFunction])
@pytest.mark.parametrize('latent_dim', [5, -1, 1.5])
def test_a_latent_must_leave_something_to_multiply(cls, latent_dim):
    with pytest.raises((TypeError, ValueError), match='latent_dim'):
        cls(SPEC, latent_dim=latent_dim)

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf.envs import RL2Env
from metarl_tf.q_functions import RecurrentQFunction
from tests.toys import ToyEnv, randomize


def critic(actions, normalized):
    sizes = {'memory': 'GRU(4)', 'encoder_sizes': (4,), 'head_sizes': (8,)}
    env = RL2Env(ToyEnv(action_space=actions))
    return randomize(RecurrentQFunction(env, layer_normalization=normalized, **sizes))


def values(qf):
    rng, spec = np.random.default_rng(0), qf.env_spec
    widths = spec.observation_space.flat_dim, 2, spec.action_space.flat_dim
    return qf(*(rng.random((2, 3, width), 'f') for width in widths)).numpy()


@pytest.mark.parametrize('actions', [spaces.Box(-1, 1, (2,)), spaces.Discrete(3)], ids=str)
@pytest.mark.parametrize('normalized', [True, False])
def test_a_normalised_first_layer_gives_the_same_values_at_any_scale(actions, normalized):
    qf = critic(actions, normalized)
    before = values(qf)
    for head in qf.heads:
        for layer in filter(None, (head.situation_layer, head.action_layer)):
            for weight in layer.weights:
                weight.assign(10 * weight)
    assert np.allclose(values(qf), before, atol=1e-3) == normalized


@pytest.mark.parametrize(('readout', 'low', 'high'), [('product', 0, 0.1), (None, 0.2, 2)])
def test_a_product_readout_learns_a_value_that_is_sense_times_state_times_action(
    readout, low, high
):
    env = RL2Env(ToyEnv(spaces.Box(-1, 1, (12,)), spaces.Box(-1, 1, (6,))))
    qf, optimizer = RecurrentQFunction(env, readout=readout), keras.optimizers.Adam(3e-3)

    @tf.function
    def step(inputs, actions):
        targets = tf.reduce_sum(inputs[..., :6] * inputs[..., 6:12] * actions, -1)
        with tf.GradientTape() as tape:
            errors = qf(inputs, tf.zeros((128, 1, 2)), actions) - targets
            loss = tf.reduce_mean(errors**2) / tf.math.reduce_variance(targets)
        optimizer.apply(tape.gradient(loss, qf.trainable_weights), qf.trainable_weights)
        return loss

    rng = np.random.default_rng(0)
    losses = [
        step(*(rng.uniform(-1, 1, (128, 1, n)).astype('f') for n in (20, 6))) for _ in range(400)
    ]
    assert low <= np.mean(losses[-20:]) <= high


def test_copies_and_keras_files_normalise_the_first_layer_too():
    qf = critic(spaces.Discrete(3), normalized=True)
    qf.save('qf.keras')
    for other in (copy.deepcopy(qf), keras.saving.load_model('qf.keras')):
        np.testing.assert_array_equal(values(other), values(qf))

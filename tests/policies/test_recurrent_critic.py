import copy

import keras
import numpy as np
import pytest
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


def test_copies_and_keras_files_normalise_the_first_layer_too():
    qf = critic(spaces.Discrete(3), normalized=True)
    qf.save('qf.keras')
    for other in (copy.deepcopy(qf), keras.saving.load_model('qf.keras')):
        np.testing.assert_array_equal(values(other), values(qf))

import numpy as np
import pytest
import tensorflow as tf

from metarl_tf.core.spaces import Box, Discrete
from metarl_tf.core.specs import EnvSpec
from metarl_tf.policies import CategoricalMLPPolicy, GaussianMLPPolicy


@pytest.mark.parametrize('discrete', [False, True])
@pytest.mark.parametrize('scale', [1e-3, 1, 4])
def test_densities_and_their_gradients_equal_tensorflow_probabilitys(discrete, scale):
    rng, box = np.random.default_rng(0), Box(-2, 3, (4,))
    policy = CategoricalMLPPolicy if discrete else GaussianMLPPolicy
    head = policy(EnvSpec(box, Discrete(4) if discrete else box)).head

    def draw():
        return tf.constant(scale * rng.normal(size=(5, 3, 4)), tf.float32)

    names = ['logits'] if discrete else ['mean', 'log_std']
    first, second = ({name: draw() for name in names} for _ in range(2))
    actions = rng.integers(0, 4, (5, 3), np.int32) if discrete else draw()

    def quantities(build):
        with tf.GradientTape() as tape:
            tape.watch(second)
            old, new = build(first), build(second)
            values = [new.log_prob(actions), head.entropy(new), old.kl_divergence(new)]
        return values + tf.nest.flatten(tape.gradient(values, second))

    for got, expected in zip(quantities(head.density), quantities(head.distribution), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)

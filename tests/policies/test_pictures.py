"""How the default encoder reads a picture of any shape."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

from metarl_tf import load_agent
from metarl_tf.actors.pictures import convolved, patches, planes, scaled, tiles
from metarl_tf.algos import PPO
from metarl_tf.core.pictures import is_picture, sides_of
from metarl_tf.core.spaces import Box
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.policies import MLPPolicy
from tests.toys import ToyEnv, sample, train

SIDES = st.tuples(st.integers(5, 110), st.integers(5, 110))
LAYOUTS = ['HW', 'HWC', 'CHW', 'FHW', 'FHWC', 'FCHW']


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def shape_of(layout, sides, frames=4, channels=3):
    sizes = {'H': sides[0], 'W': sides[1], 'F': frames, 'C': channels}
    return tuple(sizes[axis] for axis in layout)


def convolutions(shape):
    return PictureEncoder(math.prod(shape), [(0, shape)]).networks[0]


def with_corners_swapped(image):
    """Change the last pixel, but neither the mean nor the spread, which reach every feature."""
    swapped = image.copy()
    swapped[-1, -1], swapped[-1, -2] = image[-1, -2], image[-1, -1]
    return swapped


@settings(max_examples=40)
@given(SIDES)
@example((84, 84))
@example((210, 160))
@example((25, 33))
def test_every_pixel_reaches_the_last_layer(sides):
    """Each filter stands for the set of rows, or of columns, that are in its windows."""
    squares = convolutions(sides).squares
    for axis, side in enumerate(sides):
        x = np.zeros((1, *sides, side), bool) | np.expand_dims(np.eye(side, dtype=bool), 1 - axis)
        counts = sides
        for size, stride in squares:
            counts = [(count - size) // stride + 1 for count in counts]
            x = tiles(x, size, np) if size == stride else patches(x, size, stride, counts, np)
            x = x.reshape(*x.shape[:3], -1, side).any(3)
        assert list(x.shape[1:3]) == counts
        assert x.any((0, 1, 2)).all()


@settings(max_examples=15)
@given(SIDES, st.sampled_from(LAYOUTS), st.integers(0, 99))
def test_training_and_acting_agree_and_notice_the_corners(sides, layout, seed):
    shape, rng = shape_of(layout, sides), np.random.default_rng(seed)
    network = convolutions(shape)
    assert sides_of(shape) == sides
    images = np.repeat(rng.integers(256, size=(1, *shape)), 5, 0).astype('f')
    views = np.moveaxis(images, [1 + layout.index(axis) for axis in 'HW'], [1, 2])
    views[:, [0, -1], :: sides[1] - 1], views[:, [0, -1], 1], views[:, [0, -1], -2] = 255, 0, 0
    for view, (down, across) in zip(views[1:], itertools.product([1, -1], repeat=2), strict=True):
        view[::down, ::across] = with_corners_swapped(view[::down, ::across])
    flat = images.reshape(5, -1)
    features = network.to_numpy()(flat)
    np.testing.assert_allclose(network(flat), features, atol=2e-4)
    np.testing.assert_array_equal(network.to_numpy()(flat[2:3]), features[2:3])
    assert (np.abs(features[1:] - features[0]).max(1) > 1e-3).all()


@pytest.mark.parametrize(
    ('shape', 'sides'),
    [
        ((1, 84, 84), (84, 84)),
        ((4, 1, 84, 84), (84, 84)),
        ((4, 6, 48, 64), (48, 64)),
        ((8, 8, 10, 3), (8, 10)),
        ((16, 7, 7), (7, 7)),
        ((7, 9, 20), (7, 9)),
        ((16, 7, 7, 3), (7, 7)),
        ((2, 4, 30, 40, 3), (30, 40)),
        ((4, 5, 100), (5, 100)),
    ],
)
def test_the_sides_are_told_from_frames_and_channels(shape, sides):
    assert is_picture(Box(0, 255, shape, np.uint8))
    assert sides_of(shape) == sides


def test_channels_first_and_last_give_the_same_planes():
    last = np.random.default_rng(0).random((2, 4, 6, 7, 3))
    first = np.moveaxis(last, -1, 2)
    np.testing.assert_array_equal(
        *(planes(x.reshape(2, -1), x.shape[1:], np) for x in (first, last))
    )


@pytest.mark.parametrize(('size', 'stride'), [(4, 4), (3, 2), (3, 1)])
@pytest.mark.parametrize('sides', [(10, 13), (18, 21)])
def test_version_1_is_a_plain_convolution_on_its_own_scales(size, stride, sides):
    rng = np.random.default_rng(0)
    x, kernel = rng.integers(256, size=(2, *sides, 3)), rng.normal(size=(size, size, 3, 1))
    ordered = (kernel if size == stride else kernel.swapaxes(0, 1)).reshape(-1, 1)
    got = convolved(x.reshape(2, -1), x.shape[1:], [(size, stride)], [lambda x: x @ ordered], 1, np)
    inputs = np.log1p(x) if sides == (10, 13) else x / 127.5 - 1
    expected = tf.nn.conv2d(inputs, kernel, stride, 'VALID').numpy()
    np.testing.assert_allclose(got, expected.reshape(2, -1), atol=1e-6)


@given(SIDES, st.integers(0, 254))
def test_one_scale_shows_a_change_of_one_code_and_keeps_a_photograph_small(sides, level):
    grid = np.full((1, *sides, 2), level, 'f')
    grid[0, -1, -1, 0] += 1
    shown = scaled(grid, np)
    assert shown[0, -1, -1, 0] - shown[0, 0, 0, 0] > 0.1
    np.testing.assert_allclose(shown[..., 1], level / 255, atol=1e-6)
    harshest = 255 * np.random.default_rng(0).integers(2, size=grid.shape).astype('f')
    assert np.abs(scaled(harshest, np)).max() < 3


@pytest.mark.usefixtures('no_xla')
def test_a_policy_learns_where_on_the_edge_of_a_large_grid_a_code_is():
    def look(env):
        env.side, grid = env.np_random.integers(2), np.ones((20, 20), np.uint8)
        grid[-1, 12 * env.side + env.np_random.integers(8)] = 8
        return grid

    reward = lambda env, action: float(action == env.side)  # noqa: E731
    env = ToyEnv(picture(20, 20), spaces.Discrete(2), 10, reward, observation=look)
    steps = {'max_optimization_epochs': 4, 'n_minibatches': 4, 'learning_rate': 1e-3}
    algo = PPO(env, MLPPolicy(env), discount=0, optimizer_args=steps)
    train(algo, env, 8, 200)
    assert sample(env, algo.policy, 200).rewards.mean() > 0.9


@pytest.mark.usefixtures('eager')
def test_exports_read_the_last_pixel_as_the_agent_does():
    env = ToyEnv(picture(2, 1, 27, 32))
    policy = MLPPolicy(env, output_w_init='glorot_uniform', output_nonlinearity='tanh')
    steps = {'max_optimization_epochs': 1, 'n_minibatches': 1}
    train(PPO(env, policy, optimizer_args=steps), env, 1, 5, 'run')
    agent = load_agent('run', deterministic=True)
    agent.export('saved')
    agent.export('agent.tflite')
    saved = tf.saved_model.load('saved')
    lite = Interpreter('agent.tflite').get_signature_runner()
    image = np.random.default_rng(0).integers(256, size=(2, 1, 27, 32)).astype('f')
    image[..., -2:, -1] = 0, 255
    actions = []
    for observation in (image, with_corners_swapped(image.T).T):
        actions.append(agent.act(observation.astype(np.uint8)))
        zero = np.zeros((), 'f')
        inputs = {
            'observation': observation.copy(),
            'reward': zero,
            'done': zero,
            'state': zero[None],
        }
        for step in (saved.signatures['serving_default'], lite):
            np.testing.assert_allclose(step(**inputs)['action'], actions[-1], atol=1e-5)
    assert abs(actions[0] - actions[1]) > 1e-4

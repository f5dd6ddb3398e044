"""A memory's state is carried exactly, whatever its dtype."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays, from_dtype

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import PPO
from metarl_tf.envs import PointEnv
from metarl_tf.memories import Memory, check_memory
from metarl_tf.memories.adapters import _PIECES, from_pieces, to_pieces
from metarl_tf.memories.choosing import build_memory
from metarl_tf.sampler import FragmentWorker
from tests.toys import small_policy, weights

DTYPES = ['bool', 'int16', 'float16', *(dtype.name for dtype in _PIECES)]


def there_and_back(values):
    return from_pieces(to_pieces(values), values.dtype)


@pytest.mark.parametrize('name', DTYPES)
def test_pieces_give_back_the_value(name):
    normal = {'allow_subnormal': False, 'allow_nan': False} if np.dtype(name).kind in 'fc' else {}

    @settings(max_examples=25)
    @given(arrays(name, 8, elements=from_dtype(np.dtype(name), **normal)))
    def check(values):
        np.testing.assert_array_equal(there_and_back(tf.constant(values)), values, strict=True)

    check()


@pytest.mark.parametrize(
    'values',
    [
        np.array([2**31 - 1, -(2**31), 2**24 + 1], np.int32),
        np.array([2**63 - 1, -(2**63), 2**53 + 1], np.int64),
        np.array([np.pi, 1e-300 / 3, -1.7e308, -np.inf, 0]),
    ],
)
def test_so_they_do_at_the_extremes_and_under_xla(values):
    for function in (there_and_back, tf.function(there_and_back, jit_compile=True)):
        np.testing.assert_array_equal(function(tf.constant(values)), values)


def test_gradients_pass_through_them():
    x = tf.constant([np.pi, 1e-30, 0], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = there_and_back(x)
    np.testing.assert_allclose(tape.gradient(y, x), 1, rtol=1e-6)


class Recurrence(Memory):
    """Its state goes through `update` at each step, and its output through `read`."""

    output_size = 1

    def __init__(self, blank, update, read):
        super().__init__()
        self.blank, self.update, self.read = blank, update, read

    def initial_state(self, n):
        return {'value': tf.fill((n, 1), self.blank), 'steps': tf.zeros((n, 2), tf.int32)}

    def call(self, inputs, state):
        value, outputs = state['value'], []
        for step in tf.unstack(inputs[..., :1], axis=1):
            outputs.append(self.read(value := self.update(value, step)))
        return tf.stack(outputs, 1), {'value': value, 'steps': state['steps'] + len(outputs)}


def turn(value, step):
    return (0.6 + 0.6j) * tf.cast(value, tf.complex64) + tf.cast(step, tf.complex64)


def doubles(x):
    return tf.cast(x, tf.float64)


def floats(x):
    return tf.cast(x, tf.float32)


@pytest.mark.parametrize(
    'parts',
    [
        (np.complex64(0), turn, tf.math.real),
        (np.int64(1), lambda x, _: x * 48271 % (2**31 - 1), lambda x: floats(x % 10)),
        (np.float64(1e9), lambda x, step: doubles(x) + doubles(step), lambda x: floats(x - 1e9)),
        (np.float64(1), lambda x, _: doubles(x) * 1e-20, lambda x: floats(tf.math.log(x))),
    ],
    ids=['complex', 'large integers', 'small changes', 'a likelihood'],
)
def test_a_memory_steps_as_it_runs_through_a_sequence(parts):
    check_memory(Recurrence(*parts), input_size=1, n_steps=6)


@pytest.mark.parametrize(
    ('parts', 'words'),
    [
        ((np.float32(0), turn, tf.math.real), 'gave float32 where call gave complex64'),
        ((np.complex64(0), turn, lambda x: x), 'outputs of Recurrence must be real'),
        ((b'', lambda x, _: x, lambda x: floats(tf.strings.length(x))), 'a part is string'),
    ],
)
def test_what_would_be_lost_is_refused_by_its_dtype(parts, words):
    with pytest.raises(TypeError, match=words):
        build_memory(Recurrence(*parts), 1)


def test_so_is_a_cells_complex_state():
    class Cell(keras.layers.Layer):
        state_size = 1

        def call(self, inputs, states):
            return inputs, [turn(states[0], inputs[:, :1])]

    with pytest.raises(TypeError, match=r'complex64.*memory='):
        small_policy(PointEnv(), memory=True, cell=Cell())


class Counting(Memory):
    output_size = 1

    def initial_state(self, n):
        return tf.zeros((n, 1), tf.int32)

    def call(self, inputs, state):
        counts = state[:, None] + tf.cumsum(tf.ones_like(inputs[..., :1], tf.int32), 1)
        return floats(counts), counts[:, -1]


@pytest.mark.usefixtures('eager')
def test_an_episode_that_was_stored_with_one_piece_for_each_value_goes_on(monkeypatch):
    def run(folder, n_epochs):
        set_seed(0)
        env, trainer = PointEnv(max_episode_length=9), TFTrainer(folder, show_progress=False)
        steps = {'max_optimization_epochs': 1, 'n_minibatches': 1}
        algo = PPO(env, small_policy(env, Counting()), optimizer_args=steps)
        trainer.setup(algo, env, worker_class=FragmentWorker)
        trainer.train(n_epochs, 4)
        return algo.policy

    with monkeypatch.context() as patch:
        patch.delitem(_PIECES, tf.int32)
        narrow = run('run', 1)
    (trainer := TFTrainer(show_progress=False)).restore('run')
    trainer.resume(2)
    assert trainer.algo.policy.state_size == narrow.state_size + 1
    np.testing.assert_allclose(weights(trainer.algo.policy), weights(run(None, 2)), atol=1e-6)

"""A user's readout, memory or trunk: in NumPy if it is written as `forward`, and else in Keras."""

import pickle
from pathlib import Path

import cloudpickle
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import TFTrainer, load_agent, set_seed
from metarl_tf.actors.arrays import Frozen
from metarl_tf.algos import PPO, RL2PPO, RL2SAC, RL2TRPO
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.memories import GRU, Memory, check_memory
from metarl_tf.memories.choosing import build_memory
from metarl_tf.networks import Layer, Readout
from metarl_tf.networks.layer import TENSORS
from metarl_tf.ops.linear import value_and_gradients
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.sampler import MultiprocessingSampler
from tests.deploy.test_as_evaluated import Exported, play, point, trials
from tests.policies.test_policies import BOX, INPUTS, act, through_keras_file
from tests.toys import ToyEnv, progress, python, randomize, sample, train, weights

register = keras.saving.register_keras_serializable('tests')


@register
class FiLM(Readout):
    """It has no `build`, and its constructor takes none of Keras's arguments."""

    def __init__(self, width=4):
        super().__init__()
        self.gain, self.value = keras.layers.Dense(width), keras.layers.Dense(width, use_bias=False)

    def forward(self, memory, inputs, xp):
        return self.gain(memory) * self.value(inputs)


@register
class Sum(FiLM):
    def forward(self, memory, inputs, xp):
        return self.gain(memory) + self.value(inputs)


@register
class PlainFiLM(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.gain, self.value = keras.layers.Dense(4), keras.layers.Dense(4)

    def build(self, memory_shape, inputs_shape):
        self.gain.build(memory_shape)
        self.value.build(inputs_shape)

    def call(self, memory, inputs):
        return tf.multiply(self.gain(memory), self.value(inputs))


@register
class NormalizedFiLM(FiLM):
    """It holds a Keras layer that NumPy cannot run."""

    def __init__(self):
        super().__init__()
        self.norm = keras.layers.LayerNormalization()

    def forward(self, memory, inputs, xp):
        return self.norm(self.gain(memory)) * self.value(inputs)


@register
class Leaky(Memory):
    def __init__(self, units=3, **kwargs):
        super().__init__(**kwargs)
        self.state_size, self.output_size = units, 2 * units

    def build(self, inputs_shape):
        self.kernel = self.add_weight((inputs_shape[-1], self.state_size))
        self.rates = self.add_weight((self.state_size,), 'zeros')

    def target(self, inputs, xp):
        return xp.gelu(xp.matmul(inputs, self.kernel))

    def forward(self, inputs, state, xp):
        gap = self.target(inputs, xp) - state
        state = state + xp.sigmoid(self.rates) * gap
        return xp.concatenate([state, gap], -1), state


@register
class Waves(Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.branches = {'sin': keras.layers.Dense(2), 'cos': keras.layers.Dense(2, 'tanh')}

    def forward(self, inputs, xp):
        return xp.sin(self.branches['sin'](inputs)) + xp.cos(self.branches['cos'](inputs))


FAST = {
    'readout': lambda: {'readout': FiLM(), 'use_changes': True},
    'all three': lambda: {'trunk': Waves(), 'memory': Leaky(), 'readout': FiLM()},
}
PARTS = FAST | {
    'keras readout': lambda: {'readout': PlainFiLM()},
    'mixed readout': lambda: {'readout': NormalizedFiLM(), 'memory': Leaky()},
}
SMALL = {'encoder_sizes': (4,), 'head_sizes': (4,)}


def policy_with(name):
    return randomize(RecurrentPolicy(BOX, **SMALL, **PARTS[name]()), 0.3)


@pytest.mark.parametrize('name', PARTS)
def test_it_acts_as_it_trains_and_so_does_every_copy(name):
    policy = policy_with(name)
    assert isinstance(policy.actor().body, Frozen) == (name in FAST)
    (expected, last), (acted, state) = policy(INPUTS), act(policy, INPUTS)
    np.testing.assert_allclose(acted['mean'], expected['mean'], atol=2e-5)
    np.testing.assert_allclose(state, last, atol=1e-5)
    for other in (through_keras_file(policy), pickle.loads(pickle.dumps(policy))):
        np.testing.assert_equal(act(other, INPUTS)[0], acted)
    if name in FAST:
        np.testing.assert_array_equal(act(policy, INPUTS[4:5])[0]['mean'], acted['mean'][4:5])


def test_the_readout_gets_the_memorys_output_and_the_encoders_inputs():
    class Both(Readout):
        def forward(self, memory, inputs, xp):
            return xp.concatenate([memory, inputs], -1)

    body = RecurrentPolicy(BOX, memory='GRU(3)', readout=Both(), use_changes=True).body
    features, remembered, state = body.run(tf.constant(INPUTS))
    assert features.shape[-1] == body.output_size == 3 + 2 * 5
    np.testing.assert_array_equal(features[..., :3], remembered)
    np.testing.assert_array_equal(remembered[:, -1], state[:, -3:])
    np.testing.assert_array_equal(features[..., 3::2], INPUTS)


@pytest.mark.parametrize('compiled', [False, True])
def test_a_memorys_loop_has_the_gradients_of_its_steps(compiled):
    memory, inputs = randomize(build_memory(Leaky(), 5)), tf.constant(INPUTS)
    start = tf.Variable(np.ones((len(INPUTS), 3), 'f'))
    check_memory(memory, 5)

    def stepwise():
        state, total = tf.identity(start), 0
        for step in tf.unstack(inputs, axis=1):
            outputs, state = memory.forward(step, state, TENSORS)
            total += tf.reduce_sum(tf.sin(outputs))
        return total + tf.reduce_sum(state**2)

    def looped():
        outputs, state = memory(inputs, tf.identity(start))
        return tf.reduce_sum(tf.sin(outputs)) + tf.reduce_sum(state**2)

    def gradients(loss):
        return value_and_gradients(loss, [start, *memory.weights])[1]

    found = (tf.function(gradients, jit_compile=True) if compiled else gradients)(looped)
    for actual, expected in zip(found, gradients(stepwise), strict=True):
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def cued():
    """Each of two steps shows a sign, and the second pays for choosing their product."""

    def look(env):
        env.shown = env.np_random.choice([-1.0, 1.0])
        env.cue = env.shown if env.t == 0 else env.cue
        return np.array([env.shown, 0] if env.t == 0 else [0, env.shown], 'f')

    def reward(env, action):
        return float(env.t == 2 and (action == 1) == (env.cue * env.shown > 0))

    return ToyEnv(action_space=spaces.Discrete(2), limit=2, reward=reward, observation=look)


@pytest.mark.usefixtures('no_xla')
@pytest.mark.parametrize(('readout', 'low', 'high'), [(FiLM, 0.95, 1), (Sum, 0, 0.8)])
def test_a_readout_that_multiplies_learns_a_product_and_one_that_adds_cannot(readout, low, high):
    class Linear(Memory):
        state_size = output_size = 2

        def forward(self, inputs, state, xp):
            return state + inputs, state + inputs

    env = cued()
    policy = RecurrentPolicy(
        env, encoder_sizes=(), memory=Linear(), readout=readout(8), head_sizes=()
    )
    steps = {'learning_rate': 0.03, 'max_optimization_epochs': 4, 'n_minibatches': 1}
    train(PPO(env, policy, optimizer_args=steps), env, 8, 200)
    assert low <= 2 * sample(env, policy, 800).rewards.mean() <= high


@pytest.mark.usefixtures('no_xla')
@pytest.mark.parametrize(
    ('cls', 'name'),
    [(RL2PPO, 'all three'), (RL2PPO, 'keras readout'), (RL2TRPO, 'mixed readout'), (RL2SAC, None)],
)
def test_a_meta_learner_trains_resumes_loads_and_exports_it(cls, name):
    set_seed(1)
    parts = PARTS[name]() if name else {'readout': FiLM(), 'memory': Leaky()}
    sizes = {'n_train_steps': 2, 'steps_per_epoch': 1, 'min_buffer_size': 1}
    tasks = SetTaskSampler(point)
    algo = cls(
        task_sampler=tasks,
        policy_args=SMALL | parts,
        meta_batch_size=4,
        **sizes if cls is RL2SAC else {},
    )
    before = [weights(part) for part in parts.values()]
    train(algo, None, 2, folder='run')
    for part, earlier in zip(parts.values(), before, strict=True):
        assert (weights(part) != earlier).any()

    if name == 'all three':
        with TFTrainer('fork', show_progress=False) as trainer:
            trainer.restore('run', 1, sampler_cls=MultiprocessingSampler, n_workers=1)
            trainer.resume(2)
        assert progress('fork') == progress('run')

    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=1).evaluate(algo)
    agent, (env, seeds, noise_seed, returns) = load_agent('run'), next(trials(result))
    agent.new_task(seed=noise_seed)
    agent.export('agent.tflite')
    np.testing.assert_allclose(play(agent, env, seeds), returns, atol=1e-5)
    (exported := Exported('agent.tflite')).new_task(place=1)
    np.testing.assert_allclose(play(exported, env, seeds), returns, atol=1e-4)


WORKER = """
import pickle, sys
import numpy as np
actor = pickle.load(open('actor.pkl', 'rb'))
actor.step(np.ones((1, 5), 'f'), actor.initial_state(1), np.zeros((1, 2), 'f'))
print(*{'keras', 'tensorflow'} & sys.modules.keys())
"""


def test_a_scripts_own_layer_acts_in_a_process_with_no_tensorflow():
    class Local(FiLM):  # Like a class of `__main__`, it is pickled by value.
        def forward(self, memory, inputs, xp):
            return xp.relu(self.gain(memory)) * self.value(inputs)

    Path('actor.pkl').write_bytes(cloudpickle.dumps(RecurrentPolicy(BOX, readout=Local()).actor()))
    assert not python('-c', WORKER).stdout.split()


def test_a_subclass_that_overrides_call_is_not_passed_over_for_its_parents_forward():
    class Doubled(FiLM):
        def call(self, memory, inputs):
            return 2 * super().call(memory, inputs)

    class Negated(GRU):
        def call(self, inputs, state):
            outputs, state = super().call(inputs, state)
            return -outputs, state

    for parts in ({'readout': Doubled()}, {'memory': Negated(3)}):
        policy = randomize(RecurrentPolicy(BOX, **SMALL, **parts))
        np.testing.assert_allclose(act(policy, INPUTS)[0]['mean'], policy(INPUTS)[0]['mean'], 1e-3)


def with_forward(base, forward, **members):
    return type('Mine', (base,), {'forward': forward, **members})()


SIZES = {'state_size': 64, 'output_size': 64}


@pytest.mark.parametrize(
    ('part', 'make', 'words'),
    [
        ('readout', lambda: FiLM, 'an instance of a Keras layer'),
        ('readout', lambda: keras.layers.Dense(3), r'call\(memory, inputs\)'),
        ('readout', Readout, 'must define forward'),
        ('readout', lambda: with_forward(Readout, lambda s, m, x, xp: (m, x)), 'one tensor'),
        ('readout', lambda: with_forward(Readout, lambda s, m, x, xp: tf.sin(m)), 'with xp alone'),
        ('readout', lambda: with_forward(Readout, lambda s, m, x, xp: xp.relu6(m)), 'relu6'),
        ('memory', lambda: with_forward(Memory, lambda s, x, h, xp: (x, h)), 'Mine.state_size'),
        (
            'memory',
            lambda: with_forward(Memory, lambda s, x, h, xp: (x, h[:, 1:]), **SIZES),
            'its output_size and its state_size',
        ),
        (
            'memory',
            lambda: with_forward(
                Memory, lambda s, x, h, xp: (x, h), initial_state=tf.ones, **SIZES
            ),
            'Leave out initial_state',
        ),
    ],
)
def test_a_faulty_layer_is_refused_when_the_policy_is_built(part, make, words):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=words):
        RecurrentPolicy(BOX, **{part: make()})

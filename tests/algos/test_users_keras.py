"""A user's layers, and what is set on them, act in training and come back from every copy."""

import copy
import functools
import pickle
import warnings
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from metarl_tf import TFTrainer, configure, load_policy, set_seed
from metarl_tf.algos import PPO, RL2PPO, TRPO
from metarl_tf.baselines import LinearFeatureBaseline
from metarl_tf.core import room, runtime
from metarl_tf.embeddings import TrajectoryAutoencoder
from metarl_tf.envs import PointEnv, normalize
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.networks.body import Trunk, activity_penalty
from metarl_tf.ops.losses import masked_mean
from metarl_tf.optimizers.descent import Descent
from metarl_tf.policies import ContinuousMLPPolicy, GaussianGRUPolicy, GaussianMLPPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.saving import get_state, set_state
from tests.toys import progress, randomize, small_algo, small_policy, train, weights

pytestmark = pytest.mark.usefixtures('no_xla')
ONE_STEP = {'optimizer_args': {'max_optimization_epochs': 1, 'n_minibatches': 1}}
POINT = np.full((1, 2), 45, 'f')


def point():
    return PointEnv(max_episode_length=4)


def trunk_of(*layers):
    return keras.Sequential([keras.Input((2,)), *layers])


def scaler(low=30):
    layer = keras.layers.Normalization()
    layer.adapt(np.array([[low, low], [50, 50]], 'f'))
    return layer


def lookup():
    layer = keras.layers.IntegerLookup()
    layer.adapt(np.arange(3))
    return layer


def acted(policy):
    blank = np.zeros((1, policy.state_size), 'f')
    return policy.actor().step(POINT, blank, np.zeros((1, 2), 'f'))[0]


def flags(model):
    return [v.trainable for v in model.weights]


def through_a_file(model):
    model.save('model.keras')
    return keras.saving.load_model('model.keras')


@pytest.mark.usefixtures('eager')
def test_every_copy_of_a_policy_acts_alike_and_knows_what_is_frozen_and_its_transforms():
    trunk = trunk_of(scaler(), keras.layers.Dense(3, trainable=False), keras.layers.Dense(3))
    policy = randomize(small_policy(normalize(point()), trunk=trunk))
    policy.body.encoder.trainable = False
    trainer = train(
        *small_algo('ppo', lambda: normalize(point()), policy=policy, **ONE_STEP), 1, 8, 'run'
    )
    trainer.restore('run')
    copies = [load_policy('run'), trainer.algo.policy, through_a_file(policy)]
    for twin in [*copies, pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy)]:
        np.testing.assert_array_equal(acted(twin), acted(policy))
        assert flags(twin) == flags(policy)
        assert (twin.body.encoder.trainable, twin.body.trainable) == (False, True)
        assert 'Normalize' in twin.trained_under


def test_param_values_reach_derived_state_and_a_traced_actor_but_freeze_nothing():
    source, other = (randomize(small_policy(point(), trunk=trunk_of(scaler(x)))) for x in (30, 0))
    source.trainable = False
    assert (acted(other) != acted(source)).all()
    other.set_param_values(source.get_param_values())
    np.testing.assert_array_equal(acted(other), acted(source))
    assert other.trainable_variables


class Gain(keras.layers.Layer):
    """Keras has not been told of it, and it derives what it acts by."""

    def build(self, shape):
        self.log_gain, self.gain = self.add_weight((), 'zeros', trainable=False), 1.0

    def load_own_variables(self, store):
        super().load_own_variables(store)
        self.gain = np.exp(self.log_gain.numpy())

    def call(self, inputs):
        return self.gain * inputs


def test_a_layer_of_the_users_own_class_is_copied_with_what_it_derives():
    policy = small_policy(point(), trunk=trunk_of(gain := Gain()))
    gain.load_own_variables({'0': -5.0})
    np.testing.assert_array_equal(acted(copy.deepcopy(policy)), acted(policy))


def test_a_critic_comes_back_too():
    critic = ContinuousMLPQFunction(point(), hidden_sizes=(3,), trunk=trunk_of(scaler()))
    critic.after.trainable = False
    for twin in (through_a_file(critic), copy.deepcopy(critic)):
        assert twin.get_qval(POINT, POINT) == critic.get_qval(POINT, POINT)
        assert flags(twin) == flags(critic)


@pytest.mark.parametrize('name', ['ppo', 'td3'])
def test_layers_that_are_frozen_in_mid_run_stay_still_and_the_run_resumes_exactly(name):
    def freeze(trainer, metrics):
        if trainer.epochs_done == 1:
            algo.policy.body.trainable = False
            seen.extend([weights(algo.policy.body), weights(algo.policy.head)])
        if trainer.epochs_done == 2:
            trainer.save()

    seen, (algo, env) = [], small_algo(name, point)
    train(algo, env, 3, 8, 'run', [freeze])
    np.testing.assert_array_equal(weights(algo.policy.body), seen[0])
    assert (weights(algo.policy.head) != seen[1]).any()
    trainer = TFTrainer('fork', show_progress=False)
    trainer.restore('run', 2)
    trainer.resume(3)
    np.testing.assert_array_equal(weights(trainer.algo.policy), weights(algo.policy))


@pytest.mark.parametrize('name', ['ppo', 'trpo', 'td3'])
def test_a_trunks_regularisers_act(name):
    kinds = {'bias_regularizer': 'l2'}, {'activity_regularizer': 'l2'}, {}
    layers = [keras.layers.Dense(1, bias_initializer='ones', **kind) for kind in kinds]
    # Nothing but a regulariser can move what is multiplied by zero.
    inputs = keras.Input((2,))
    trunk = keras.Model(inputs, inputs + 0 * sum(layer(inputs) for layer in layers))
    cls = ContinuousMLPPolicy if name == 'td3' else GaussianMLPPolicy
    policy = cls(point(), hidden_sizes=(3,), trunk=trunk)
    train(*small_algo(name, point, policy=policy), 1, 8)
    assert [np.sign(layer.bias.numpy().item() - 1) for layer in layers] == [-1, -1, 0]


def test_a_trunks_added_losses_do_not_see_the_padding():
    trunk = Trunk(normalize(point()).spec, trunk_of(keras.layers.ActivityRegularization(l1=1.0)))
    observations = tf.constant([[[1.0, 2.0], [3.0, 4.0], [99.0, 99.0]]])
    assert activity_penalty(trunk, observations, tf.constant([[1.0, 1.0, 0.0]])) == 5


@pytest.mark.parametrize(
    ('parts', 'words'),
    [
        (lambda: {'trunk': trunk_of(keras.layers.Dropout(0.5))}, 'inference mode'),
        (lambda: {'trunk': trunk_of(keras.layers.BatchNormalization())}, 'inference mode'),
        (lambda: {'cell': keras.layers.GRUCell(2, dropout=0.5)}, 'inference mode'),
        (lambda: {'cell': keras.layers.GRUCell(2, activity_regularizer='l2')}, 'activity'),
    ],
)
def test_a_setting_that_cannot_act_is_named(parts, words):
    policy = small_policy(point(), memory=True, **parts())
    with pytest.warns(UserWarning, match=words):
        TFTrainer().setup(PPO(point(), policy), point())


def test_a_vocabulary_that_no_snapshot_would_hold_is_refused_with_a_remedy_that_works():
    adapted = lookup()
    with pytest.raises(ValueError, match='vocabulary='):
        TFTrainer().setup(PPO(point(), small_policy(point(), trunk=trunk_of(adapted))), point())
    given = keras.layers.IntegerLookup(
        vocabulary=adapted.get_vocabulary(include_special_tokens=False)
    )
    np.testing.assert_array_equal(given(np.arange(4)), adapted(np.arange(4)))
    TFTrainer().setup(PPO(point(), small_policy(point(), trunk=trunk_of(given))), point())


def sgd(**options):
    return functools.partial(keras.optimizers.SGD, **options)


@pytest.mark.parametrize(
    ('optimizer', 'expected'),
    [
        (sgd(), 0.6),
        (sgd(loss_scale_factor=128.0), 0.6),
        (lambda **rate: keras.optimizers.LossScaleOptimizer(sgd()(**rate)), 0.6),
        (sgd(clipvalue=1.0), 0.8),
        (sgd(weight_decay=1.0), 0.43),
        (sgd(gradient_accumulation_steps=2), 0.8),
        (sgd(use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2), 0.7),
    ],
)
def test_an_optimisers_options_act(optimizer, expected):
    x = keras.Variable([[1.0]])
    descent = Descent('policy', [x], optimizer, 0.1)
    step = runtime.compile_function(lambda: descent.minimize(lambda: (2 * x[0, 0], {})))
    step(), step()
    assert x.numpy().item() == pytest.approx(expected)


def test_averages_that_nothing_reads_are_named():
    with pytest.warns(UserWarning, match='ema_overwrite_frequency'):
        small_algo('ppo', point, optimizer_args={'optimizer': sgd(use_ema=True)})


class Predictive(RL2PPO):
    saved = (*RL2PPO.saved, 'head')

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.head = keras.layers.Dense(1, kernel_initializer='zeros')
        self.head.build((None, self.feature_size))

    def loss(self, rows):
        loss, metrics = super().loss(rows)
        errors = self.head(self.step_features(rows))[..., 0] - rows['rewards']
        reward = masked_mean(rows['rewards'], rows['mask'])
        error = masked_mean(errors**2, rows['mask'])
        return loss + error, metrics | {'Error': error, 'Reward': reward}


def predictive():
    set_seed(1)
    return Predictive(
        task_sampler=SetTaskSampler(point),
        policy_args={'hidden_dim': 4},
        normalize_args={'normalize_reward': False},
        meta_batch_size=2,
        optimizer_args={'n_minibatches': 1, 'learning_rate': 0.02},
    )


def test_a_subclasss_head_is_trained_in_one_pass_and_resumes_exactly(monkeypatch):
    algo, passes = predictive(), []
    run = type(algo.body).run
    monkeypatch.setattr(type(algo.body), 'run', lambda *args: passes.append(1) or run(*args))
    with warnings.catch_warnings():
        warnings.simplefilter('error', UserWarning)
        trainer = train(algo, None, 2, folder='run')
    assert len(passes) == 2  # One is traced for the look at the batch, and one for the update.
    trainer.save()
    trainer.resume(5)
    first, *_, last = map(dict, progress('run'))
    assert float(last['Policy/Error']) < float(first['Policy/Error']) / 2
    assert 4 * float(first['Policy/Reward']) == pytest.approx(
        float(first['Evaluation/AverageReturn'])
    )
    trainer = TFTrainer('fork', show_progress=False)
    trainer.restore('run', 2)
    trainer.resume(5)
    assert progress('fork') == progress('run')


def test_a_state_from_before_a_head_was_trained_still_loads():
    algo = predictive()
    state = get_state(algo)
    slots = state['optimizer']['keras_optimizer']
    for name in list(slots)[-4:]:
        del slots[name]
    slots['0'] = np.array(7)
    set_state(algo, state)
    assert algo.optimizer.keras_optimizer.iterations.numpy() == 7


@pytest.mark.parametrize(('cls', 'listed'), [(PPO, False), (TRPO, True)])
def test_a_head_that_nothing_trains_is_named(cls, listed):
    algo = type('Mine', (cls,), {'saved': cls.saved + ('head',) * listed})(
        point(), small_policy(point()), LinearFeatureBaseline(point())
    )
    algo.head = trunk_of(keras.layers.Dense(1))
    with pytest.warns(UserWarning, match=r'Nothing trains Mine\.head'):
        TFTrainer().setup(algo, point())
    if listed:
        algo.head = keras.layers.Dense(1)
        with pytest.raises(ValueError, match='head must be built'):
            TFTrainer().setup(algo, point())


@pytest.mark.parametrize(
    'name', ['trpo', 'rl2_ppo', 'sac', 'diayn', 'pearl', 'te_ppo', 'novelty_ppo']
)
def test_the_librarys_own_parts_are_not_warned_of(name):
    with warnings.catch_warnings():
        warnings.simplefilter('error', UserWarning)
        TFTrainer().setup(*small_algo(name, point))


@pytest.mark.parametrize(
    ('setting', 'value', 'words'),
    [
        ('keras.backend.backend', 'jax', 'KERAS_BACKEND'),
        ('keras.config.floatx', 'float64', 'floatx'),
        ('keras.config.dtype_policy', keras.DTypePolicy('mixed_float16'), 'dtype policy'),
    ],
)
def test_another_global_setting_of_keras_is_named(setting, value, words, monkeypatch):
    monkeypatch.setattr(setting, lambda: value)
    with pytest.raises(ValueError, match=words):
        small_policy(point())


@pytest.mark.usefixtures('eager')
def test_layers_with_a_dtype_of_their_own_train():
    parts = {
        'trunk': trunk_of(keras.layers.Dense(2, dtype='mixed_float16')),
        'cell': keras.layers.GRUCell(2, dtype='mixed_bfloat16'),
    }
    policy = small_policy(point(), memory=True, **parts)
    before = [weights(part) for part in parts.values()]
    train(*small_algo('ppo', point, policy=policy, **ONE_STEP), 1, 8)
    assert all((weights(x) != old).any() for x, old in zip(parts.values(), before, strict=True))


def test_weights_that_are_not_float32_are_refused():
    policy = small_policy(point(), trunk=trunk_of(keras.layers.Dense(2, dtype='float64')))
    with pytest.raises(ValueError, match='kernel is float64'):
        TFTrainer().setup(PPO(point(), policy), point())


def test_tf32_is_off_until_it_is_asked_for():
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    configure(tf32=True)
    asked = runtime.settings()['tf32']
    configure(tf32=False)
    assert asked


@pytest.mark.parametrize(
    ('build', 'words'),
    [
        (lambda: GaussianMLPPolicy(point(), hidden_sizes=(9000, 9000)), 'hidden_sizes.*GB'),
        (lambda: GaussianGRUPolicy(point(), head_sizes=(9000, 9000)), 'head_sizes.*GB'),
        (lambda: GaussianGRUPolicy(point(), hidden_dim=9000), 'hidden_dim.*GB'),
        (lambda: small_algo('pearl', point, encoder_hidden_sizes=[10**5]), 'encoder_hidden_sizes'),
        (lambda: small_algo('pearl', point, num_steps_prior=3 * 10**7), 'num_steps_prior x num'),
        (lambda: small_algo('rl2_ppo', point, episodes_per_trial=10**8), 'x episodes_per_trial'),
        (lambda: TrajectoryAutoencoder(point(), observation_indices=[0] * 9999), 'window_length x'),
    ],
)
def test_a_size_is_refused_under_the_users_name_for_it(build, words, monkeypatch):
    monkeypatch.setattr(room, 'available_bytes', lambda: 10**9)
    with pytest.raises(ValueError, match=words):
        build()


def test_an_update_that_runs_out_of_memory_says_what_to_lower():
    algo, env = small_algo('ppo', point)
    algo.compiled_look = mock.Mock(
        [], side_effect=tf.errors.ResourceExhaustedError(None, None, 'OOM')
    )
    with pytest.raises(MemoryError, match='narrower layers'):
        train(algo, env, 1, 8)

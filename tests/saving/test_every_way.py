"""Each way of saving, against each thing that acts."""

import copy
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from metarl_tf import TFTrainer, load_agent, load_policy, set_seed
from metarl_tf.algos import PPO
from metarl_tf.envs import PointEnv, normalize
from metarl_tf.policies import GaussianMLPPolicy, MAMLPolicy
from metarl_tf.saving import get_state, set_state
from tests.toys import randomize, small_algo, train, weights

pytestmark = pytest.mark.usefixtures('no_xla')
RELEASED = Path(__file__).with_name('released')
ONE_STEP = {'max_optimization_epochs': 1, 'n_minibatches': 1}
READINGS = np.array([[299.0, -1e-9], [301.0, 3e-9]])


def point():
    return normalize(PointEnv(max_episode_length=3), normalize_obs=True)


def new_policy(**settings):
    return GaussianMLPPolicy(point(), hidden_sizes=(2,), **settings)


def in_a_run(policy):
    (trainer := TFTrainer('run')).setup(PPO(point(), policy), point())
    trainer.save()
    return 'run'


def restored(policy):
    (trainer := TFTrainer()).restore(in_a_run(policy))
    return trainer.algo.policy


def from_keras_file(policy):
    policy.save('policy.keras')
    return keras.saving.load_model('policy.keras')


def by_weights_file(source, target, name='policy.weights.h5', **options):
    source.save_weights(name, **options)
    target.load_weights(name)


def by_keras_file(source, target):
    source.save('policy.keras')
    target.load_weights('policy.keras')


WITH_CODE = {
    'restore': restored,
    'pickle': lambda policy: pickle.loads(pickle.dumps(policy)),
    'deepcopy': copy.deepcopy,
}
AS_DATA = {'load_policy': lambda policy: load_policy(in_a_run(policy)), 'keras': from_keras_file}
COPIES = WITH_CODE | AS_DATA
MOVES = {
    'weights file': by_weights_file,
    'shards': lambda *both: by_weights_file(*both, 'policy.weights.json', max_shard_size=1),
    'keras file': by_keras_file,
    'weights': lambda old, new: new.set_weights(pickle.loads(pickle.dumps(old.get_weights()))),
    'param values': lambda old, new: new.set_param_values(old.get_param_values()),
}


@pytest.mark.parametrize('move', MOVES)
def test_statistics_and_what_layers_derive_go_with_the_weights(move):
    def build(readings):
        (scaler := keras.layers.Normalization()).adapt(readings)
        return new_policy(trunk=keras.Sequential([keras.Input((2,)), scaler]))

    source, target = (randomize(build(x)) for x in (READINGS, READINGS + 5))
    source.statistics['observation'].update(READINGS)
    target.statistics['reward'].update(np.arange(3))
    MOVES[move](source, target)
    np.testing.assert_equal(target.statistics.moments, source.statistics.moments)
    np.testing.assert_array_equal(*(x(READINGS)[0]['mean'] for x in (target, source)))


@pytest.mark.parametrize('move', MOVES)
def test_so_do_those_of_a_policy_within_another(move):
    source, target = MAMLPolicy(new_policy()), MAMLPolicy(new_policy())
    source.statistics['observation'].update(READINGS)
    MOVES[move](source, target)
    assert target.statistics['observation'].mean[0] == 300


def test_a_list_of_the_users_own_sets_only_the_weights():
    (policy := new_policy()).statistics['observation'].update(READINGS)
    policy.set_weights([0 * each for each in policy.get_weights()])
    assert not any(each.any() for each in policy.get_weights())
    assert policy.statistics['observation'].mean[0] == 300


def test_files_of_the_last_release_load():
    (filled := new_policy()).load_weights(RELEASED / 'policy.weights.h5')
    whole = (
        keras.saving.load_model(RELEASED / 'policy.keras'),
        pickle.loads((RELEASED / 'policy.pkl').read_bytes()),
    )
    for policy in (filled, *whole):
        assert all((each == 0.25).all() for each in policy.get_weights())
        assert policy.head.log_std.constraint is not None
    for policy in whole:
        np.testing.assert_array_equal(policy.statistics['observation'].mean, [300, 300])
        TFTrainer().setup(PPO(point(), policy), point())


@keras.saving.register_keras_serializable('tests')
class Tempered(GaussianMLPPolicy):
    """It has plain state of its own, and a layer that it does not list."""

    saved = (*GaussianMLPPolicy.saved, 'schedule')

    def __init__(self, env_spec, **kwargs):
        super().__init__(env_spec, **kwargs)
        self.schedule, self.probe = (
            np.zeros(2, np.complex64),
            keras.layers.Dense(2, trainable=False),
        )
        self.probe.build((None, 2))


@pytest.mark.parametrize('way', [*COPIES, *MOVES])
def test_a_subclasss_state_comes_back_listed_or_not(way):
    source = Tempered(env_spec=point())
    source.schedule = np.array([1 + 2j, 3], np.complex64)
    if way in COPIES:
        twin = COPIES[way](source)
    else:
        MOVES[way](source, twin := Tempered(env_spec=point()))
    np.testing.assert_array_equal(twin.schedule, source.schedule, strict=True)
    np.testing.assert_array_equal(twin.probe.kernel, source.probe.kernel)


@pytest.mark.parametrize('way', COPIES)
def test_regularisers_and_constraints_come_back_as_they_were_last_set(way):
    dense = keras.layers.Dense(2, kernel_regularizer='l1')
    policy = new_policy(trunk=keras.Sequential([keras.Input((2,)), dense]))
    dense.kernel.regularizer, dense.bias.constraint = None, keras.constraints.NonNeg()
    policy.body.encoder.kernels[0].regularizer = keras.regularizers.L2(0.5)
    twin = COPIES[way](policy)
    kernel, bias = twin.body.trunk.weights
    assert kernel.regularizer is None
    assert isinstance(bias.constraint, keras.constraints.NonNeg)
    assert twin.body.encoder.kernels[0].regularizer(tf.ones(4)) == 2
    assert twin.head.log_std.constraint(-99.0) == np.float32(np.log(1e-6))


@pytest.mark.parametrize('way', COPIES)
def test_a_function_of_the_users_comes_back_or_refuses_to_be_trained_without(way):
    policy = new_policy()
    policy.head.log_std.constraint = lambda x: x + 1
    twin = COPIES[way](policy)
    if way in WITH_CODE:
        assert twin.head.log_std.constraint(1) == 2
        return
    np.testing.assert_array_equal(twin.get_weights()[0], policy.get_weights()[0])
    with pytest.raises(ValueError, match=r'<lambda>.*again, or to None'):
        train(PPO(point(), twin, optimizer_args=ONE_STEP), point(), 1, 3)
    if way == 'load_policy':
        assert load_agent('run').act(np.zeros(2)).shape == (2,)


@keras.saving.register_keras_serializable('tests')
class Bounded(keras.layers.Layer):
    def build(self, shape):
        self.limit = self.add_weight((), 'ones', trainable=False)
        self.gain = self.add_weight((), 'ones', constraint=lambda x: tf.minimum(x, self.limit))

    def call(self, inputs):
        return self.gain * inputs


@pytest.mark.parametrize('way', COPIES)
def test_a_function_that_a_layer_makes_is_made_again(way):
    twin = COPIES[way](new_policy(trunk=keras.Sequential([keras.Input((2,)), Bounded()])))
    layer = twin.body.trunk.model.layers[0]
    layer.limit.assign(3)
    assert layer.gain.constraint(5.0) == 3


@pytest.mark.parametrize(('name', 'settings'), [('ppo', {'optimizer_args': ONE_STEP}), ('td3', {})])
def test_a_regulariser_that_is_set_in_mid_run_acts_and_the_run_resumes_exactly(name, settings):
    def run(factor, folder=None):
        def regularize(trainer, metrics):
            if trainer.epochs_done == 1:
                for weight in algo.policy.trainable_variables:
                    weight.regularizer = keras.regularizers.L2(factor) if factor else None
                if folder:
                    trainer.save()

        set_seed(0)
        algo, env = small_algo(name, lambda: PointEnv(max_episode_length=4), **settings)
        return weights(train(algo, env, 2, 8, folder, [regularize]).algo.policy)

    whole = run(100.0, 'run')
    assert (whole != run(None)).any()
    (trainer := TFTrainer('fork', show_progress=False)).restore('run', 1)
    trainer.resume(2)
    np.testing.assert_array_equal(weights(trainer.algo.policy), whole)


def network():
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, trainable=False)])


class Distilling(PPO):
    def __init__(self, teacher, **kwargs):
        super().__init__(**kwargs)
        self.teacher, self._targets = teacher, {'random': network()}


def test_networks_that_an_algorithm_does_not_list_are_restored_and_started_from():
    def build():
        return Distilling(teacher=network(), env_spec=point().spec, policy=new_policy())

    (trainer := TFTrainer('run')).setup(algo := build(), point())
    trainer.save()
    trainer.restore('run')
    TFTrainer().setup(started := build(), point(), warm_start='run')
    for twin in (trainer.algo, started, copy.deepcopy(algo)):
        np.testing.assert_equal(twin.teacher.get_weights(), algo.teacher.get_weights())
        np.testing.assert_equal(*(x._targets['random'].get_weights() for x in (twin, algo)))
    algo.late = network()
    with pytest.raises(ValueError, match=r'Distilling\.late.*constructor'):
        set_state(build(), get_state(algo))

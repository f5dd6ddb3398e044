import json
import math
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest

from metarl_tf import TFTrainer, load_policy, set_seed
from metarl_tf.algos import PPO, RL2PPO
from metarl_tf.baselines import ContinuousMLPBaseline, LinearFeatureBaseline
from metarl_tf.envs import PointEnv, normalize
from metarl_tf.experiment import Budget, SetTaskSampler, SnapshotConfig, SnapshotError, Snapshotter
from metarl_tf.networks.target import Target
from metarl_tf.policies import GaussianMLPPolicy, MLPPolicy
from metarl_tf.saving.state import named_parts
from tests.stored_runs.make import build
from tests.toys import progress, small_algo, train, weights

STORED = Path(__file__).parents[1] / 'stored_runs'
pytestmark = pytest.mark.usefixtures('eager')


def point(**kwargs):
    return PointEnv(max_episode_length=3, **kwargs)


def parts(algo, kind):
    roots = {'': algo} | {k: x for k, x in algo.arguments.items() if isinstance(x, keras.Layer)}
    found = (pair for name, root in roots.items() for pair in named_parts(root, name))
    return {path: x for path, x in found if isinstance(x, kind)}


@pytest.mark.filterwarnings('ignore:.*has no learner.state_decoder')
@pytest.mark.parametrize('name', sorted(path.name for path in STORED.glob('format_2/*')))
def test_every_network_is_taken_and_no_optimiser_and_nothing_is_unpickled(name, monkeypatch):
    old = Snapshotter(run := STORED / 'format_2' / name).load()['algo']
    monkeypatch.setattr(pickle, 'Unpickler', None)
    set_seed(5)
    new, setup = build(name)
    TFTrainer().setup(new, **setup, warm_start=run)
    networks = parts(new, keras.Layer)  # A default may have gained one since.
    for path, before in parts(old, keras.Layer).items():
        for x, y in zip(before.get_weights(), networks[path].get_weights(), strict=True):
            np.testing.assert_array_equal(x, y)
    np.testing.assert_equal(new.policy.statistics.moments, old.policy.statistics.moments)
    assert np.all(getattr(new, 'log_alpha', 0) == getattr(old, 'log_alpha', 0))
    assert not any(int(each.iterations) for each in parts(new, keras.Optimizer).values())
    assert not len(getattr(new, 'replay_buffer', ()))
    for target in parts(new, Target).values():
        for source, copy in target._pairs():
            np.testing.assert_allclose(copy, source, atol=1e-6)


@pytest.mark.parametrize('name', ['rl2_ppo', 'pearl', 'sac'])
def test_a_run_of_format_1_can_be_started_from(name):
    run = STORED / 'format_1' / name
    algo, setup = build(name)
    TFTrainer().setup(algo, **setup, warm_start=run)
    np.testing.assert_array_equal(weights(algo.policy), weights(load_policy(run)))


def rl2(goal_range=(-1, 1), **changes):
    steps = {'max_optimization_epochs': 1, 'n_minibatches': 1}
    settings = {'memory': 'GRU(4)', 'meta_batch_size': 2, 'optimizer_args': steps} | changes
    return RL2PPO(task_sampler=SetTaskSampler(lambda: point(goal_range=goal_range)), **settings)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob('*') if path.is_file()}


def test_the_new_run_has_its_own_history_and_settings_and_records_its_origin():
    train(rl2(), None, folder='old')
    before, algo = files('old'), rl2((2, 3), discount=0.5)
    algo.policy.body.trainable = False
    train(algo, None, 1, folder='new', warm_start='old')
    np.testing.assert_array_equal(weights(algo.policy.body), weights(load_policy('old').body))
    trainer = TFTrainer(show_progress=False)
    trainer.restore('new')
    trainer.resume(2)
    assert [dict(row)['TotalEnvSteps'] for row in progress('new')] == ['12', '24']
    old, new = (json.loads(Path(x, 'variant.json').read_text()) for x in ('old', 'new'))
    origin = {'run_dir': str(Path('old').absolute()), 'run_id': old['run_id'], 'epoch': 2}
    assert new['warm_start'] == origin
    assert files('old') == before


@pytest.mark.parametrize('name', ['varibad', 'maml_ppo', 'pearl', 'sac', 'td3', 'rl2_sac'])
def test_every_rate_of_a_method_begins_low(name, monkeypatch):
    def rates(folder, **setup):
        algo, env = small_algo(name, point)
        train(algo, env, 1, folder=folder, **setup)
        return np.array([float(x.learning_rate) for x in parts(algo, keras.Optimizer).values()])

    monkeypatch.setattr('metarl_tf.optimizers.descent._WARMING_STEPS', math.inf)
    cold = rates('old')
    assert len(cold)
    share = 0.03 / 5 if name == 'rl2_sac' else 0.03
    np.testing.assert_allclose(rates('new', warm_start='old'), share * cold, rtol=1e-4)


@pytest.mark.parametrize('rate', [1e-3, keras.optimizers.schedules.CosineDecay(1e-3, 10**6)])
@pytest.mark.parametrize(('n_passes', 'n_epochs'), [(1, 4), (3, 2)])
def test_a_warm_up_ends_by_batches_or_steps_across_a_resume(rate, n_passes, n_epochs, monkeypatch):
    def ppo():
        steps = {'learning_rate': rate, 'max_optimization_epochs': n_passes, 'n_minibatches': 1}
        return small_algo('ppo', point, optimizer_args=steps)

    monkeypatch.setattr('metarl_tf.optimizers.descent._WARMING_STEPS', 6)
    monkeypatch.setattr('metarl_tf.optimizers.descent._WARMING_BATCHES', 4)
    train(*ppo(), 1, folder='old')
    train(*ppo(), 2, folder='new', warm_start='old')
    with TFTrainer('new', show_progress=False) as trainer:
        trainer.restore('new')
        trainer.resume(6)
    rates = [float(dict(row)['Policy/LearningRate']) for row in progress('new')]
    shares = np.minimum(0.03 + np.arange(6) / n_epochs, 1)
    np.testing.assert_allclose(rates, 1e-3 * shares, rtol=1e-4)


def test_a_difference_is_named_and_leaves_the_algorithm_as_it_was():
    train(rl2(), None, 1, folder='old')
    for changes, message in [
        ({'observe_reward': False}, 'observe_reward=True.*observe_reward=False'),
        ({'normalize_args': {'normalize_obs': False}}, 'normalize_obs=True.*normalize_obs=False'),
        ({'memory': 'GRU(5)'}, 'policy.memory'),
    ]:
        before = weights((algo := rl2(**changes)).policy)
        with pytest.raises(SnapshotError, match=message):
            TFTrainer().setup(algo, warm_start='old')
        np.testing.assert_array_equal(weights(algo.policy), before)
    with pytest.raises(ValueError, match='another folder'):
        TFTrainer('old').setup(rl2(), warm_start='./old')


def start(folder=None, cls=GaussianMLPPolicy, baseline=None, warm_start=None, **settings):
    env, trainer = point(), TFTrainer(folder)
    algo = PPO(env, cls(env, hidden_sizes=(3,), **settings), baseline)
    trainer.setup(algo, env, warm_start=warm_start)
    if folder:
        trainer.save()
    return algo


def trunk(activation='relu', scale=1.0, **kwargs):
    layers = keras.layers.Rescaling(scale), keras.layers.Dense(2, activation, **kwargs)
    return keras.Sequential([keras.Input((2,)), *layers])


def test_weights_that_would_compute_something_else_are_refused():
    start('old', trunk=trunk())
    relu = ContinuousMLPBaseline(point(), hidden_nonlinearity='relu')
    for changes, words in [
        ({'hidden_nonlinearity': 'relu'}, "hidden_nonlinearity was 'tanh'"),
        ({'hidden_nonlinearity': 'relu', 'cls': MLPPolicy}, "hidden_nonlinearity was 'tanh'"),
        ({'output_nonlinearity': 'tanh'}, 'output_nonlinearity'),
        ({'trunk': trunk('tanh')}, "activation of a Dense in policy.trunk was 'relu'"),
        ({'trunk': trunk(scale=0.001)}, 'scale of a Rescaling'),
        ({'trunk': None}, 'policy.trunk was a Sequential'),
        ({'baseline': relu}, 'baseline.hidden_nonlinearity'),
    ]:
        with pytest.raises(SnapshotError, match=words):
            start(warm_start='old', **{'trunk': trunk()} | changes)


@pytest.mark.filterwarnings('error::UserWarning')
def test_how_the_networks_explore_and_learn_is_for_the_new_run_to_say():
    old = start('old', trunk=trunk(kernel_regularizer='l1'))
    new_trunk = trunk(bias_regularizer='l2', name='other')
    new = start(cls=MLPPolicy, trunk=new_trunk, min_std=0.1, learn_std=False, warm_start='old')
    np.testing.assert_array_equal(weights(new.policy), weights(old.policy))
    assert [w.regularizer is not None for w in new_trunk.weights] == [False, True]


def test_a_network_that_the_old_run_lacked_is_named():
    start('old', baseline=LinearFeatureBaseline(point()))
    with pytest.warns(UserWarning, match='no baseline.model, which starts afresh'):
        start(warm_start='old')


def test_a_budget_lowers_the_rates_to_zero_and_resumes_exactly():
    budget = Budget(steps=40)

    def spend(folder, stop_at=None, length=budget):
        set_seed(0)
        trainer, rates = TFTrainer(SnapshotConfig(folder, resume=True)), []

        def watch(trainer, metrics):
            rates.append(float(trainer.algo.policy_descent.keras_optimizer.learning_rate))
            return trainer.epochs_done == stop_at

        sizes = {'steps_per_epoch': 1, 'n_train_steps': 1, 'policy_lr': 0.1}
        trainer.setup(*small_algo('sac', lambda: normalize(point()), **sizes))
        trainer.train(length, 10, callbacks=[watch])
        return rates

    assert spend('whole') == pytest.approx([0.1, 0.075, 0.05, 0.025])
    assert [len(spend('broken', 2)), len(spend('broken')), len(spend('broken'))] == [2, 2, 0]
    (trainer := TFTrainer()).restore('broken')
    trainer.resume()
    assert progress('broken') == progress('whole')
    assert spend('whole', length=5) == pytest.approx([0.1])


def test_a_temperature_that_was_fixed_is_not_taken():
    trainer = TFTrainer('old')
    trainer.setup(*small_algo('sac', point, fixed_alpha=0.01))
    trainer.save()
    algo, env = small_algo('sac', point, initial_log_entropy=-3)
    TFTrainer().setup(algo, env, warm_start='old')
    assert float(algo.log_alpha.numpy()) == -3

"""TD3, SAC, and what they share."""

import functools
import pickle
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers

from metarl_tf import TFTrainer, configure, load_policy, set_seed
from metarl_tf.algos import PPO, SAC, TD3
from metarl_tf.algos.shared import replay
from metarl_tf.envs import PointEnv, normalize
from metarl_tf.experiment import SnapshotConfig, SnapshotError
from metarl_tf.exploration_policies import AddGaussianNoise
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import ContinuousMLPPolicy, TanhGaussianMLPPolicy, UniformRandomPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer, ring
from metarl_tf.sampler import FragmentWorker, LocalSampler
from tests.toys import (
    OFF_POLICY,
    Robot,
    ToyEnv,
    begin,
    counter,
    progress,
    randomize,
    small_algo,
    train,
    weights,
)

WIDE = spaces.Box(np.array([0, -0.1], 'f'), np.array([10, 0.1], 'f'))
STILL = {'observation': lambda env: np.zeros(2, 'f')}


def aiming():
    def reward(env, action):
        return -np.sum(((action - [8, 0.05]) / [5, 0.1]) ** 2)

    return ToyEnv(action_space=WIDE, reward=reward, terminates=lambda env: True, **STILL)


def stored(algo, size=5000):
    return algo.replay_buffer.sample_transitions(size)


def test_the_actor_and_the_targets_move_on_every_second_update():
    algo, env = small_algo('td3', ToyEnv, steps_per_epoch=1, n_train_steps=1)
    parts = [algo.qf, algo.qf2, algo.policy, algo.target_policy, *algo.target_qfs]
    history = [[weights(part) for part in parts]]
    note = lambda *_: history.append([weights(part) for part in parts])  # noqa: E731
    trainer = train(algo, env, n_epochs=4, callbacks=[note], folder='run')
    moved = [[(a != b).any() for a, b in zip(*history[i : i + 2], strict=True)] for i in range(4)]
    assert moved == [[True] * 2 + [False] * 4, [True] * 6] * 2

    algo.n_train_steps = 25
    trainer.resume(6)
    rows = [dict(row) for row in progress('run')]
    assert [row['Policy/GradientSteps'] for row in rows] == ['', '1', '', '1', '12', '13']
    assert int(algo.policy_descent.keras_optimizer.iterations) == 27


def test_smoothing_noise_is_clipped_and_keeps_target_actions_in_bounds():
    noise, observations = np.linspace([-9, -9], [9, 9], 101, dtype='f'), np.zeros((101, 2), 'f')
    for bias, low, high in [(0, [2.5, -0.05], [7.5, 0.05]), (9, [7.5, 0.05], [10, 0.1])]:
        policy = ContinuousMLPPolicy(aiming(), output_b_init=keras.initializers.Constant(bias))
        actions = TD3(aiming(), policy).target_actions(observations, noise).numpy()
        np.testing.assert_allclose([actions.min(0), actions.max(0)], [low, high], atol=1e-5)


@pytest.mark.usefixtures('eager')
def test_weight_decay_shrinks_kernels_by_its_share_of_the_learning_rate():
    results = []
    for decay in (0, 0.5):
        set_seed(0)
        settings = {f'{name}_weight_decay': decay for name in ('policy', 'qf')}
        settings |= {'policy_lr': 0.1, 'qf_lr': 0.01, 'actor_update_period': 1}
        # The first layers get no gradient for observations that are zero.
        algo, env = small_algo('td3', aiming, steps_per_epoch=1, n_train_steps=1, **settings)
        kernels = [algo.policy.body.encoder.kernels[0], algo.qf.after.kernels[0]]
        before = [kernel.numpy()[:2] for kernel in kernels]
        train(algo, env, n_epochs=1)
        results.append([(k.numpy()[:2] / b).mean() for k, b in zip(kernels, before, strict=True)])
    np.testing.assert_allclose(results, [[1, 1], [0.95, 0.995]], rtol=1e-5)


@pytest.mark.parametrize('name', OFF_POLICY)
@pytest.mark.parametrize(('terminates', 'value'), [(False, 10), (True, 1 / (1 - 0.9 * 0.8))])
def test_a_time_limit_bootstraps_and_a_termination_does_not(name, terminates, value):
    make = lambda: ToyEnv(terminates=lambda env: terminates and env.t == 5, **STILL)  # noqa: E731
    settings = {'fixed_alpha': 0} if name == 'sac' else {}
    settings |= {'discount': 0.9, 'target_update_tau': 0.1, 'reward_scale': 0.5, 'qf_lr': 3e-3}
    sizes = {'n_train_steps': 500, 'buffer_batch_size': 256, 'start_steps': 10**6}
    algo, env = small_algo(name, make, **settings, **sizes)
    train(algo, env, batch_size=500)
    assert algo.qf.get_qval(np.zeros((1, 2)), [[0]]) == pytest.approx(0.5 * value, rel=0.1)


@pytest.mark.parametrize('name', OFF_POLICY)
@pytest.mark.parametrize('wrap', [lambda env: env, normalize], ids=['bare', 'normalized'])
def test_an_uneven_box_is_learned_and_scaled_once(name, wrap):
    env = wrap(aiming())
    qf = ContinuousMLPQFunction(env, hidden_sizes=(32, 32))
    settings = {'start_steps': 400, 'n_train_steps': 400, 'qf_lr': 5e-3, 'policy_lr': 5e-3}
    algo, env = small_algo(name, lambda: env, qf=qf, buffer_batch_size=64, **settings)
    train(algo, env, n_epochs=3, batch_size=200, folder='run')
    rows = [dict(row) for row in progress('run')]
    assert float(rows[-1]['Evaluation/AverageReturn']) > -0.02  # The middle earns -0.61.
    assert float(rows[0]['Exploration/AverageReturn']) < -1
    assert name == 'td3' or float(rows[-1]['Policy/Entropy']) == pytest.approx(-2, abs=0.5)


def test_an_actor_with_no_tanh_is_brought_back_within_bounds():
    env = aiming()
    far = keras.initializers.Constant(5)
    policy = ContinuousMLPPolicy(env, hidden_sizes=(), output_nonlinearity=None, output_b_init=far)
    train(*small_algo('td3', aiming, policy=policy, n_train_steps=300, policy_lr=0.05))
    assert np.abs(policy.head.layer.biases[0]).max() < 1.5


@pytest.mark.usefixtures('eager')
def test_the_lesser_of_the_twin_targets_is_learned():
    for high in (0, 1):
        algo, env = small_algo('td3', ToyEnv, qf_lr=0, steps_per_epoch=1, n_train_steps=1)
        algo.target_qfs[high].variables[-1].assign([100.0])
        algo.target_qfs[1 - high].variables[-1].assign([-100.0])
        train(algo, env, n_epochs=1, folder='run')
        assert float(dict(progress('run')[0])['QFunction/AverageTarget']) < -90
    assert (weights(algo.qf) != weights(algo.qf2)).any()


@pytest.mark.usefixtures('no_xla')
def test_an_epochs_figures_are_its_own_and_evaluation_is_free_of_noise_at_its_end():
    def make():
        return normalize(
            ToyEnv(reward=lambda env, a: a[0], observation=counter), normalize_obs=True
        )

    def note(trainer, metrics):
        sampler = LocalSampler(trainer.algo.policy, make(), worker_args={'deterministic': True})
        expected = outcomes(sampler.obtain_samples()).returns[0]
        assert metrics['Evaluation/AverageReturn'] == pytest.approx(expected)
        assert metrics['Evaluation/StdReturn'] < 1e-6 < metrics['Exploration/StdReturn']
        assert metrics['Exploration/NumEpisodes'] == 16
        assert metrics['QFunction/GradientSteps'] == 6
        assert metrics['TotalEnvSteps'] == 80 * trainer.epochs_done
        assert trainer.algo.policy.statistics['observation'].count == metrics['TotalEnvSteps']
        seen.append((metrics['Evaluation/AverageReturn'], weights(trainer.algo.policy)))

    seen = []
    for folder, episodes, callbacks in [('run', 3, [note]), ('blind', 0, [])]:
        set_seed(0)
        algo, env = small_algo('td3', make, num_evaluation_episodes=episodes, policy_lr=0.01)
        train(algo, env, n_epochs=3, folder=folder, callbacks=callbacks)
    np.testing.assert_array_equal(weights(algo.policy), seen[-1][1])
    best = max(seen, key=lambda pair: pair[0])[1]
    np.testing.assert_array_equal(weights(load_policy('run', epoch='best')), best)


@pytest.mark.usefixtures('no_xla')
def test_random_steps_come_first_and_updates_wait_for_the_buffer():
    policy = ContinuousMLPPolicy(aiming(), hidden_sizes=())
    noise = AddGaussianNoise(aiming(), policy, total_timesteps=800, max_sigma=0.02, min_sigma=0)
    settings = {'start_steps': 400, 'min_buffer_size': 400, 'replay_buffer': PathBuffer(400)}
    sampler = LocalSampler(noise, aiming(), worker_class=FragmentWorker)
    algo = TD3(aiming(), policy, None, None, sampler=sampler, exploration_policy=noise, **settings)
    algo.n_train_steps = 1
    spreads = []
    note = lambda *_: spreads.append(stored(algo)['actions'].std(0) / [5, 0.1])  # noqa: E731
    train(algo, None, batch_size=20, callbacks=[note], folder='run')
    np.testing.assert_allclose(spreads, [[0.577] * 2, [0.007] * 2], rtol=0.6)
    rows = [dict(row) for row in progress('run')]
    assert [row['QFunction/GradientSteps'] for row in rows] == ['1', '20']
    assert [float(row['Exploration/Sigma']) for row in rows] == [0.01, 0]


@pytest.mark.usefixtures('no_xla')
def test_episodes_carry_on_across_cycles_and_a_resume_that_forks(monkeypatch):
    monkeypatch.setattr(ring, 'CHUNK_BYTES', 500)
    make = lambda: PointEnv(never_done=True, max_episode_length=11)  # noqa: E731
    buffer = PathBuffer(50)
    algo, env = small_algo('td3', make, n_envs=2, replay_buffer=buffer, start_steps=30)
    train(algo, env, n_epochs=6, batch_size=7, folder=SnapshotConfig('run', 'all'))
    assert len(buffer.sample_path()['rewards']) == 11
    for into in ('fork', None):
        trainer = TFTrainer(into, show_progress=False)
        trainer.restore('run', 2)
        trainer.resume(6 if into else 3)
    assert progress('fork') == progress('run/earlier/1')
    for folder in ('fork', 'run/earlier/1'):
        trainer.restore(folder)
        np.testing.assert_array_equal(weights(trainer.algo), weights(algo))
        draws = [
            b.sample_transitions(99, np.random.default_rng(0))
            for b in (buffer, trainer.algo.replay_buffer)
        ]
        np.testing.assert_equal(*draws)


@pytest.mark.usefixtures('no_xla')
def test_a_damaged_chunk_is_named_and_then_written_again():
    def chunks():
        return sorted(Path('run/snapshots/chunks').iterdir(), key=lambda p: p.stat().st_size)

    train(*small_algo('td3', ToyEnv), folder='run')
    before, newest = progress('run'), chunks()[-1]
    whole = newest.read_bytes()
    newest.write_bytes(whole[:-1])
    trainer = TFTrainer(show_progress=False)
    with pytest.warns(UserWarning, match=f'{newest.name} is damaged.*Falling back'):
        trainer.restore('run')
    trainer.resume(2)
    assert (progress('run'), newest.read_bytes()) == (before, whole)
    for path in chunks():
        path.unlink()
    with pytest.raises(SnapshotError, match='is missing'):
        trainer.restore('run')
    np.testing.assert_array_equal(weights(load_policy('run')), weights(trainer.algo.policy))


@pytest.mark.parametrize('given', ['by constructors', 'as eval_env too'])
def test_evaluation_never_steps_an_env_that_is_in_mid_episode(given):
    envs = [ToyEnv(limit=9, observation=counter) for _ in range(2)]
    settings = {'eval_env': envs} if given == 'as eval_env too' else {}
    algo, _ = small_algo('td3', lambda: envs[0], min_buffer_size=999, **settings)
    begin(algo, envs if settings else [lambda env=env: env for env in envs], batch_size=4)
    assert [env.t for env in envs] == [8, 8]


def test_a_robot_trains_with_no_copy_or_with_an_eval_env_of_its_own():
    with pytest.warns(UserWarning, match='cannot be copied.*eval_env'):
        trainer = begin(*small_algo('td3', Robot, n_envs=1, min_buffer_size=999), n_epochs=1)
    assert not trainer.algo.evaluates_last
    algo, env = small_algo('td3', PointEnv, eval_env=Robot(), min_buffer_size=999)
    with pytest.warns(UserWarning, match=r'restore\(run_dir, eval_env='):
        begin(algo, env, folder='run')
    assert dict(progress('run')[0])['Evaluation/AverageLength'] == '6.0'
    trainer, other = (
        TFTrainer(show_progress=False),
        ToyEnv(spaces.Box(-1, 1, (2,)), env.action_space),
    )
    trainer.restore('run', eval_env=other)
    assert trainer.resume(callbacks=[lambda *_: True]) == 5
    assert not other.closed


@pytest.mark.parametrize('name', OFF_POLICY)
def test_eager_and_split_calls_equal_one_compiled_call_and_an_algorithm_pickles(name, monkeypatch):
    trunk = lambda: keras.Sequential([keras.layers.Dense(3)])  # noqa: E731
    optimizer = functools.partial(keras.optimizers.SGD, momentum=0.5)
    results = []
    for eager in (True, False):
        set_seed(0)
        qfs = {
            k: ContinuousMLPQFunction(ToyEnv(), hidden_sizes=(4,), trunk=trunk())
            for k in ('qf', 'qf2')
        }
        algo, env = small_algo(name, ToyEnv, policy_optimizer='sgd', qf_optimizer=optimizer, **qfs)
        configure(eager=eager)
        try:
            train(algo, env, n_epochs=1)
        finally:
            configure(eager=False)
        results.append(np.concatenate([weights(part) for part in (algo, algo.policy, algo.qf)]))
    np.testing.assert_allclose(*results, atol=1e-5)
    assert (weights(algo.target_qfs[0]) != weights(algo.qf)).any()
    twin = pickle.loads(pickle.dumps(algo))
    np.testing.assert_array_equal(weights(twin), weights(algo))
    assert len(twin.replay_buffer) == 80

    monkeypatch.setattr(replay, 'MAX_CALL_BYTES', 1)
    train(algo, env, n_epochs=1, folder='run')
    assert dict(progress('run')[0])['QFunction/GradientSteps'] == '6'


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_last_snapshot():
    algo, env = small_algo('td3', ToyEnv)
    spoil = lambda *_: algo.target_qfs[0].variables[-1].assign([-np.inf]) is None and None  # noqa: E731
    with pytest.raises(FloatingPointError, match=r'QFunction loss is .*gradient step 1 '):
        train(algo, env, folder='run', callbacks=[spoil])
    trainer = TFTrainer(show_progress=False)
    trainer.restore('run')
    assert np.isfinite(weights(trainer.algo)).all()


def test_a_capacity_is_a_ceiling_and_only_the_planned_steps_must_fit():
    algo, env = small_algo('td3', ToyEnv, replay_buffer=PathBuffer(10**15), min_buffer_size=999)
    with pytest.raises(ValueError, match=r'GB.*capacity_in_transitions'):
        train(algo, env, n_epochs=10**12, folder='run')
    assert not Path('run').exists()
    assert begin(algo, env).total_env_steps == 160


def test_a_wrapper_whose_work_a_replay_would_lose_is_refused():
    def outside(wrapper, *args):
        env = gymnasium.wrappers.TimeLimit(normalize(ToyEnv(), 2, normalize_obs=True), 5)
        return lambda: wrapper(env, lambda x: x + 1, *args)

    for make in (outside(wrappers.TransformReward), outside(wrappers.TransformObservation, None)):
        with pytest.raises(ValueError, match='outside normalize'):
            train(*small_algo('td3', make))


SHARED = ContinuousMLPQFunction(ToyEnv(), hidden_sizes=())


@pytest.mark.parametrize(
    ('name', 'arguments', 'message'),
    [
        ('td3', {'replay_buffer': PathBuffer(9), 'min_buffer_size': 10}, 'at most 9'),
        ('td3', {'qf': SHARED, 'qf2': SHARED}, 'of their own'),
        ('td3', {'qf': ContinuousMLPQFunction(PointEnv())}, 'action_space of qf'),
        ('td3', {'policy': TanhGaussianMLPPolicy(ToyEnv())}, 'must be a ContinuousMLPPolicy'),
        (
            'td3',
            {'exploration_policy': AddGaussianNoise(ToyEnv(), UniformRandomPolicy(ToyEnv()))},
            'same policy',
        ),
        ('td3', {'qf_optimizer': tf.compat.v1.train.AdamOptimizer}, 'qf_optimizer must be a Keras'),
        ('td3', {'eval_env': normalize(ToyEnv())}, 'same way'),
        ('td3', {'eval_env': ToyEnv(), 'num_evaluation_episodes': 0}, 'no effect'),
        ('td3', {'buffer_batch_size': 10**9}, 'at most'),
        ('sac', {'fixed_alpha': 0.1, 'target_entropy': -1}, 'no effect'),
        ('sac', {'target_entropy': 1}, 'target_entropy'),
        ('sac', {'policy_noise': 0.1}, 'policy_noise'),
    ],
)
def test_an_argument_that_cannot_work_is_refused(name, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TFTrainer().setup(*small_algo(name, ToyEnv, **arguments))


@pytest.mark.parametrize(
    'cls', [ContinuousMLPPolicy, TanhGaussianMLPPolicy, ContinuousMLPQFunction]
)
def test_discrete_actions_are_refused_naming_what_fits(cls):
    with pytest.raises(ValueError, match='use PPO'):
        cls(ToyEnv(action_space=spaces.Discrete(2)))


def test_policies_are_refused_where_they_cannot_work():
    for cls in (ContinuousMLPPolicy, TanhGaussianMLPPolicy):
        with pytest.raises(ValueError, match='no finite bounds'):
            cls(ToyEnv(action_space=spaces.Box(0, np.inf, (1,))))
        with pytest.raises(TypeError, match='GaussianMLPPolicy'):
            PPO(ToyEnv(), randomize(cls(ToyEnv())))
    with pytest.raises(TypeError, match='TanhGaussianMLPPolicy'):
        SAC(ToyEnv(), ContinuousMLPPolicy(ToyEnv()))

"""What must hold for every algorithm."""

import copy
import gc
import math

import keras
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import TFTrainer, configure, set_seed
from metarl_tf.algos import PPO, RL2PPO
from metarl_tf.baselines import RecurrentBaseline
from metarl_tf.envs import PointEnv, RL2Env, normalize
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.ops.linear import flatten, value_and_gradients
from metarl_tf.optimizers import ConjugateGradientOptimizer, FiniteDifferenceHVP
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import DefaultWorker, LocalSampler, RL2Worker
from tests.algos.rows import rows_of
from tests.toys import (
    ALGORITHMS,
    MAML,
    META_LEARNERS,
    MIXED,
    OFF_POLICY,
    ON_POLICY,
    ToyEnv,
    progress,
    ragged,
    randomize,
    small_algo,
    small_policy,
    train,
    train_stateful_run,
    weights,
)


def odd_info(env):
    return {'text': 'a', 'none': None, 'task_id': np.ones(2)} | (
        {'deep': {'x': 1}, 'success': True} if env.t > 4 else {}
    )


def assert_trains(algo, env, **kwargs):
    before = weights(algo.policy)
    trainer = train(algo, env, **kwargs)
    after = weights(algo.policy)
    assert np.isfinite(after).all()
    assert (after[: len(before)] != before).any()
    return trainer


@pytest.mark.parametrize('name', ALGORITHMS)
def test_it_trains_on_mixed_observations_odd_infos_and_ragged_episodes(name):
    def make():
        actions = spaces.Discrete(3, start=5) if name in ON_POLICY else spaces.Box(0, 1, (2, 1))
        reward = lambda env, action: np.sum(action)  # noqa: E731
        return ToyEnv(MIXED, actions, reward=reward, terminates=ragged, info=odd_info)

    algo, env = small_algo(name, make, **{'baseline': None} if name in ON_POLICY else {})
    assert_trains(algo, env, folder='run')
    if algo.task_sampler is None and name != 'mtsac':  # Its task's code flattens the observation.
        observation = LocalSampler(algo.policy, env).obtain_samples().observations[0]
        assert (observation['a'].dtype, observation['t'][1].dtype) == (np.float64, np.uint8)


@pytest.mark.parametrize(
    'space',
    [spaces.Discrete(7), spaces.MultiDiscrete([2, 5]), spaces.Box(0, 255, (7, 1), np.uint8)],
)
@pytest.mark.usefixtures('no_xla')
def test_plain_observation_spaces_train_and_keep_their_dtypes(space):
    algo, env = small_algo('ppo', lambda: ToyEnv(space, reward=lambda e, a: a[0]))
    assert algo.policy.body.input_size == 7
    assert_trains(algo, env)
    assert LocalSampler(algo.policy, env).obtain_samples().observations.dtype == space.dtype


@pytest.mark.parametrize('name', ON_POLICY)
@pytest.mark.usefixtures('no_xla')
def test_one_sample_constant_rewards_and_a_saturated_tanh_leave_the_weights_finite(name):
    def make():
        return ToyEnv(spaces.Box(1e4, 1e4 + 1, (2,)), terminates=lambda env: True)

    is_rl2 = name.startswith('rl2')
    env = RL2Env(make()) if is_rl2 else make()
    policy = randomize(small_policy(env, memory=is_rl2, output_nonlinearity='tanh'))
    sizes = {'meta_batch_size': 1, 'episodes_per_trial': 1} if is_rl2 else {}
    algo, env = small_algo(name, make, policy=policy, baseline=None, **sizes)
    train(algo, env, n_epochs=20, batch_size=1)
    assert np.isfinite(weights(algo.policy)).all()
    assert np.isfinite(weights(algo.baseline)).all()


@pytest.mark.parametrize('name', [*OFF_POLICY, 'pearl', 'rl2_sac'])
@pytest.mark.usefixtures('no_xla')
def test_off_policy_weights_stay_finite_in_the_same_case(name):
    def make():
        return ToyEnv(spaces.Box(1e4, 1e4 + 1, (2,)), terminates=lambda env: True)

    sizes = ('meta_batch_size', 'batch_size', 'embedding_batch_size')
    sizes = sizes if name == 'pearl' else ('buffer_batch_size',)
    algo, env = small_algo(name, make, **dict.fromkeys(sizes, 1))
    randomize(algo.policy)
    train(algo, env, n_epochs=20, batch_size=1)
    assert np.isfinite([*weights(algo.policy), *weights(getattr(algo, 'learner', algo))]).all()


@pytest.mark.parametrize('name', ON_POLICY)
@pytest.mark.usefixtures('no_xla')
def test_padding_is_invisible(name):
    def make():
        return ToyEnv(
            action_space=spaces.Box(999, 1000, (1,)), terminates=ragged, reward=lambda e, a: a[0]
        )

    entropy = {'entropy_method': 'max', 'policy_ent_coeff': 0.1}
    algo, env = small_algo(name, make, baseline=None, **entropy)
    trainer = TFTrainer()
    trainer.setup(algo, env)
    batch = trainer.obtain_episodes(0, 30)

    def measure(factor):
        twin = copy.deepcopy(algo)
        twin.capacities.keep = lambda name, size, *_, **__: math.ceil(factor * size)
        table, layout, baseline_metrics = twin._prepare(batch)
        spare = (factor - 1) * len(layout.rows)
        rows = table.chunk(np.pad(np.sort(np.int32(layout.rows)), (0, spare), constant_values=-1))
        randomize(twin.policy, 0.1)
        (loss, metrics), gradients = value_and_gradients(lambda: twin.loss(rows), twin.variables)
        advantages = rows['advantages'][rows['mask'] > 0]
        scalars = [loss, *metrics.values(), *baseline_metrics.values()]
        return np.concatenate([scalars, advantages, flatten(gradients)])

    np.testing.assert_allclose(measure(10), measure(1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize('name', sorted({*ON_POLICY, 'td3', *META_LEARNERS}))
@pytest.mark.usefixtures('no_xla')
@pytest.mark.slow
def test_compiling_stops_and_memory_and_snapshots_level_off(name, tmp_path):
    def make():
        return ToyEnv(limit=20, terminates=ragged, reward=lambda env, action: action[0])

    def note(trainer, metrics):
        if name in (*ON_POLICY, *MAML, 'varibad'):
            first = algo.compiled_step if name in MAML else algo.compiled_look
            functions = (first, algo.compiled_update)
            traces.append(sum(f.experimental_get_tracing_count() for f in functions))
        else:
            traces.append(len(algo.updates.steps.compiled))
        sizes.append(sum(p.stat().st_size for p in tmp_path.glob('run/snapshots/*/*')))

        if trainer.epochs_done % 40 == 0:
            gc.collect()
            objects.append(len(gc.get_objects()))

    traces, sizes, objects = [], [], []
    buffer = {'replay_buffer': PathBuffer(2000)} if name in OFF_POLICY else {}
    buffer = {'replay_buffer': PathBuffer(500)} if name in ('varibad', 'rl2_sac') else buffer
    buffer = {'replay_buffer_size': 100} if name == 'pearl' else buffer
    algo, env = small_algo(name, make, **buffer)
    train(algo, env, n_epochs=80, batch_size=100, folder='run', callbacks=[note])
    assert traces[40] == traces[-1] <= 8
    assert objects[1] - objects[0] < 40
    assert max(sizes[40:]) < (1.02 if name in ON_POLICY else 1.2) * sizes[40]


@pytest.mark.parametrize('name', ['trpo', 'rl2_ppo', 'sac'])
def test_the_same_seed_gives_the_same_csv_and_another_does_not(name, trained_run):
    trained_run(name, 'first', n_epochs=3)
    train_stateful_run(name, 'same', 3)
    train_stateful_run(name, 'other', 3, seed=8)
    assert progress('first') == progress('same') != progress('other')


@pytest.mark.parametrize('name', ALGORITHMS)
def test_no_time_limit_is_refused_at_setup(name):
    with pytest.raises(ValueError, match='max_episode_length'):
        TFTrainer().setup(*small_algo(name, lambda: ToyEnv(limit=None)))
    trainer = TFTrainer()
    trainer.setup(*small_algo(name, lambda: ToyEnv(limit=None), max_episode_length=3))
    assert set(trainer.obtain_episodes(0, 6).lengths) == {3}


@pytest.mark.parametrize(
    ('name', 'optimizer_args'),
    [('rl2_ppo', {}), ('rl2_trpo', {}), ('rl2_trpo', {'hvp_approach': FiniteDifferenceHVP()})],
)
def test_a_users_trunk_and_cell_are_trained(name, optimizer_args):
    trunk, cell = keras.Sequential([keras.layers.Dense(4, 'tanh')]), keras.layers.LSTMCell(5)
    policy = small_policy(RL2Env(PointEnv()), memory=True, trunk=trunk, cell=cell)
    before = [weights(trunk), weights(cell)]
    make = lambda: PointEnv(max_episode_length=5)  # noqa: E731
    train(*small_algo(name, make, policy=policy, optimizer_args=optimizer_args), folder='run')
    assert (weights(trunk) != before[0]).any()
    assert (weights(cell) != before[1]).any()


def test_eager_updates_equal_compiled_ones():
    results = []
    for eager in (True, False):
        set_seed(0)
        settings = {'optimizer': 'sgd', 'learning_rate': 0.1, 'max_optimization_epochs': 1}
        algo, env = small_algo(
            'rl2_ppo', lambda: PointEnv(max_episode_length=3), optimizer_args=settings
        )
        configure(eager=eager)
        try:
            train(algo, env)
        finally:
            configure(eager=False)
        results.append(weights(algo.policy))
        assert algo.compiled_update.experimental_get_tracing_count() == (not eager)
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.usefixtures('no_xla')
def test_rl2_trains_with_no_full_trial_and_one_trial_in_a_minibatch():
    def make():
        return ToyEnv(limit=50, terminates=lambda env: env.t == 3, reward=lambda env, a: a[0])

    algo, env = small_algo('rl2_ppo', make, optimizer_args={'batch_size': 1})
    trainer = assert_trains(algo, env, folder='run')
    rows, _ = rows_of(algo, trainer.obtain_episodes(0))
    assert rows['advantages'][rows['mask'] > 0].numpy().all()
    row = dict(progress('run')[-1])
    assert (row['Policy/GradientSteps'], row['TotalEnvSteps']) == ('8', '48')


def test_rl2_returns_run_across_episodes_and_stop_at_the_trials_end():
    algo, env = small_algo('rl2_ppo', lambda: ToyEnv(limit=2), discount=0.5, gae_lambda=1)
    trainer = TFTrainer()
    trainer.setup(algo, env, n_workers=3)
    rows, _ = rows_of(algo, trainer.obtain_episodes(0))
    assert rows['returns'].numpy().tolist() == [[1.875, 1.75, 1.5, 1]] * 4


@pytest.mark.parametrize('name', ['rl2_ppo', 'rl2_trpo'])
@pytest.mark.usefixtures('no_xla')
def test_the_value_head_trains_the_memory_under_ppo_only(name):
    algo, env = small_algo(name, ToyEnv)
    prepare, before = algo._prepare, (weights(algo.policy), weights(algo.baseline.model.hidden))

    def without_advantages(*args):
        table, *rest = prepare(*args)
        table.columns['advantages'] *= 0
        return table, *rest

    algo._prepare = without_advantages
    train(algo, env)
    assert (weights(algo.policy) != before[0]).any() == (name == 'rl2_ppo')
    assert (weights(algo.baseline.model.hidden) != before[1]).any()


def test_rescaling_the_value_targets_changes_no_prediction():
    baseline = RecurrentBaseline(ToyEnv(), feature_dim=3)
    path = {'features': np.eye(3, dtype='f')}
    randomize(baseline.model).rescale(np.array([1.0, 2.0]))
    before = baseline.predict(path)
    baseline.model.rescale(np.array([100.0, 300.0]))
    np.testing.assert_allclose(baseline.predict(path), before, atol=1e-4)


@pytest.mark.usefixtures('no_xla')
def test_an_algorithm_can_be_given_its_sampler():
    tasks = SetTaskSampler(lambda: RL2Env(ToyEnv()))
    policy = small_policy(tasks.sample(1)[0](), memory=True)
    settings = {'worker_class': RL2Worker, 'worker_args': {'n_episodes_per_trial': 2}}
    sampler = LocalSampler(policy, tasks.sample(4), max_episode_length=3, n_workers=9, **settings)
    algo, env = small_algo('rl2_ppo', ToyEnv, policy=policy, sampler=sampler)
    train(algo, env, n_epochs=1, folder='run')
    assert sampler.total_env_steps == 4 * 2 * 3
    trainer = TFTrainer(show_progress=False)
    trainer.restore('run')
    trainer.resume(2)
    assert trainer.total_env_steps == 2 * 4 * 2 * 3


def test_tasks_without_rl2_env_are_refused_by_name():
    tasks, env = SetTaskSampler(PointEnv), PointEnv()
    sizes = {'task_sampler': tasks, 'meta_batch_size': 2, 'episodes_per_trial': 2}
    for given in (env, RL2Env(env)):
        algo = RL2PPO(env_spec=given, policy=small_policy(given, memory=True), **sizes)
        with pytest.raises(ValueError, match='RL2Env'):
            TFTrainer().setup(algo, given)


@pytest.mark.parametrize(
    ('name', 'arguments', 'setup', 'message'),
    [
        ('ppo', {'policy_ent_coeff': 0.1}, {}, 'no effect'),
        ('ppo', {'entropy_method': 'regularized', 'stop_entropy_gradient': True}, {}, 'no effect'),
        ('ppo', {'entropy_method': 'maximum'}, {}, 'must be one of'),
        ('ppo', {'discount': 1.5}, {}, 'discount'),
        ('ppo', {'max_kl_step': 0.01}, {}, 'max_kl_step'),
        ('ppo', {'optimizer': ConjugateGradientOptimizer}, {}, 'FirstOrderOptimizer'),
        ('ppo', {'n_envs': 2}, {'sampler_args': {'n_envs': 3}}, 'given twice'),
        ('ppo', {}, {'worker_args': {'colour': 1}}, 'colour'),
        ('trpo', {'optimizer_args': {'learning_rate': 1}}, {}, 'learning_rate'),
        ('rl2_ppo', {'optimizer_args': {'minibatch_steps': 8}}, {}, 'whole episodes'),
        ('rl2_ppo', {'n_envs': 2}, {}, 'meta_batch_size'),
        ('rl2_ppo', {'meta_batch_size': 10**9}, {}, 'at most'),
        ('rl2_ppo', {}, {'worker_class': DefaultWorker}, 'RL2Worker'),
        ('rl2_ppo', {}, {'worker_args': {'n_episodes_per_trial': 3}}, 'given twice'),
        (
            'rl2_trpo',
            {'baseline': RecurrentBaseline(RL2Env(ToyEnv()), value_coeff=1)},
            {},
            'no effect',
        ),
    ],
)
def test_an_argument_that_cannot_work_is_refused(name, arguments, setup, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TFTrainer().setup(*small_algo(name, ToyEnv, **arguments), **setup)


def test_a_batch_size_is_needed_by_ppo_and_must_agree_with_rl2():
    for name, batch_size in [('ppo', None), ('rl2_ppo', 41)]:
        trainer = TFTrainer()
        trainer.setup(*small_algo(name, ToyEnv))
        with pytest.raises(ValueError, match='batch_size'):
            trainer.train(1, batch_size)
    with pytest.raises(ValueError, match='normalize included'):
        PPO(normalize(PointEnv()), small_policy(PointEnv()))

"""Updates read chunks of one shape, which decides neither their results nor when they compile."""

import copy
import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from metarl_tf import TFTrainer
from metarl_tf.algos import RL2PPO, MirrorSymmetry
from metarl_tf.algos.shared.layout import Layout
from metarl_tf.envs import RL2Env
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.ops import chunks
from metarl_tf.ops.linear import flatten
from metarl_tf.sampler import FragmentWorker
from tests.toys import (
    MAML,
    RunningPeak,
    ToyEnv,
    progress,
    ragged,
    randomize,
    small_algo,
    small_policy,
    train,
    weights,
)

ONE_PASS = {'optimizer': 'sgd', 'learning_rate': 0.1, 'max_optimization_epochs': 1}


class Lifetime:
    """Ends each episode after `steps`, or one more. A test changes that between epochs."""

    steps = 2

    @staticmethod
    def env(limit=60):
        def is_over(env):
            return env.t >= Lifetime.steps + env.np_random.integers(2)

        return ToyEnv(limit=limit, terminates=is_over, reward=lambda env, action: action[0])


@pytest.fixture(autouse=True)
def short_lives():
    Lifetime.steps = 2


@pytest.fixture
def traces(monkeypatch):
    """Note each graph that TensorFlow builds. It builds one before it compiles any."""
    noted, start = [], tf.__internal__.FuncGraph.__init__

    def noting(graph, name, *args, **kwargs):
        noted.append(name)
        start(graph, name, *args, **kwargs)

    monkeypatch.setattr(tf.__internal__.FuncGraph, '__init__', noting)
    return noted


def traces_by_epoch(traces, algo, env, lifetimes, **setup):
    """Return how many graphs each epoch builds, and the mean length of its episodes."""
    counts, lengths = [], []

    def note(trainer, metrics):
        counts.append(len(traces))
        lengths.append(metrics['Evaluation/AverageLength'])
        traces.clear()
        Lifetime.steps = lifetimes[trainer.epochs_done % len(lifetimes)]

    Lifetime.steps = lifetimes[0]
    train(algo, env, len(lifetimes), batch_size=130, callbacks=[note], **setup)
    return counts, lengths


def with_memory(name, make, memory='GRU(4)', **kwargs):
    env = RL2Env(make()) if name.startswith('rl2') else make()
    return small_algo(name, make, policy=small_policy(env, memory), baseline=None, **kwargs)


GROWING = {
    'ppo': lambda: small_algo('ppo', Lifetime.env, baseline=None),
    'ppo by episodes': lambda: small_algo('ppo', Lifetime.env, optimizer_args={'batch_size': 2}),
    'ppo with memory': lambda: with_memory('ppo', Lifetime.env),
    'trpo': lambda: small_algo('trpo', Lifetime.env),
    'trpo with memory': lambda: with_memory('trpo', Lifetime.env),
    **{
        name: lambda name=name: small_algo(name, Lifetime.env)
        for name in ('rl2_ppo', 'rl2_trpo', 'te_ppo', 'novelty_ppo', 'varibad', *MAML)
    },
}


@pytest.mark.parametrize('name', GROWING)
@pytest.mark.usefixtures('no_xla')
def test_nothing_compiles_after_the_first_epoch_as_episodes_grow_and_shrink(name, traces):
    counts, lengths = traces_by_epoch(traces, *GROWING[name](), [2, 9, 31, 60, 1])
    assert lengths[3] == 60 > 15 * lengths[0]
    assert counts[0] > 0
    assert counts[1:] == [0] * 4


@pytest.mark.usefixtures('no_xla')
def test_it_would_if_each_batch_set_its_own_shapes(traces, monkeypatch):
    monkeypatch.setattr(chunks.Capacities, 'keep', lambda self, _, size, *a, **k: math.ceil(size))
    assert all(traces_by_epoch(traces, *GROWING['rl2_ppo'](), [2, 31])[0])


@pytest.mark.parametrize('worker', [None, FragmentWorker])
@pytest.mark.usefixtures('no_xla')
def test_nor_does_it_when_full_episodes_begin_to_end_early(worker, traces):
    counts, _ = traces_by_epoch(traces, *GROWING['ppo'](), [60, 50, 3], worker_class=worker)
    assert counts[1:] == [0, 0]


def prepared(algo, env, steps=40):
    trainer = TFTrainer()
    trainer.setup(algo, env)
    return trainer.obtain_episodes(0, None if algo.task_sampler else steps)


def chunk_steps(algo, batch):
    """Return the steps, real or padded, of the chunks that a pass over a batch reads."""
    layout = Layout(algo._sequences(batch), algo.capacities)
    table, sizes = layout.table({}, {}, ('states',)), []

    def note(rows):
        sizes.append(int(tf.size(rows['mask'])))
        return 0.0, rows

    layout.whole_batch().of(table).mean(note)
    return sum(sizes)


@pytest.mark.parametrize('name', ['ppo', 'ppo with memory', 'rl2_ppo'])
def test_short_episodes_are_not_padded_to_a_far_time_limit(name):
    make = lambda: Lifetime.env(limit=5000)  # noqa: E731
    Lifetime.steps = 10
    algo, env = with_memory('ppo', make) if 'memory' in name else small_algo(name, make)
    batch = prepared(algo, env, 600)
    assert chunk_steps(algo, batch) <= 2 * len(batch.rewards)


def test_trials_that_come_to_last_are_not_padded_with_the_rows_of_many_short_ones():
    algo = RL2PPO(task_sampler=SetTaskSampler(lambda: Lifetime.env(limit=100)))
    trainer = TFTrainer()
    trainer.setup(algo)
    for Lifetime.steps, n_trials in [(25, 32), (100, 8)]:
        batch = algo.training_sampler.obtain_trials(
            algo.wrap_tasks(algo.task_sampler.sample(n_trials))
        )
        layout = Layout(algo._sequences(batch), algo.capacities)
        plan = layout.plan(algo.optimizer, np.random.default_rng(0))
    assert plan.minibatches.width * algo.optimizer.n_minibatches == 8


def test_nor_are_plain_episodes_that_become_far_shorter_than_the_first():
    algo, env = with_memory('ppo', lambda: Lifetime.env(limit=300))
    for Lifetime.steps in (300, 10):
        batch = prepared(algo, env, 600)
        assert chunk_steps(algo, batch) <= 2 * len(batch.rewards)


def ragged_env():
    return ToyEnv(limit=9, terminates=ragged, reward=lambda env, action: action[0] * env.t)


def update_in_chunks(algo, batch, monkeypatch, length, rows):
    """Return the step and the metrics of one update, with chunks of this shape."""
    twin, keep = copy.deepcopy(algo), chunks.Capacities.keep

    def chosen(self, name, size, *args, **kwargs):
        given = length if name == 'chunk length' else rows if name.startswith('rows') else None
        return given or keep(self, name, size, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(chunks.Capacities, 'keep', chosen)
        metrics = twin.train_once(0, batch)
    step = flatten(twin.variables) - flatten(algo.variables)
    return np.concatenate([step, list(metrics.values())]), step.numpy()


SAME = {
    'ppo': lambda: small_algo('ppo', ragged_env, optimizer_args=ONE_PASS),
    'trpo': lambda: small_algo('trpo', ragged_env, optimizer_args={'cg_iters': 2}),
    'novelty_ppo': lambda: small_algo('novelty_ppo', ragged_env, optimizer_args=ONE_PASS),
    'ppo with a mirrored memory': lambda: with_memory(
        'ppo', ragged_env, optimizer_args=ONE_PASS, mirror=MirrorSymmetry([1, 0], [0])
    ),
    **{
        memory: lambda memory=memory: with_memory(
            'rl2_ppo', ragged_env, memory, optimizer_args=ONE_PASS
        )
        for memory in ('GRU(4)', 'LSTM(4)', 'Transformer(8, 1, 2, 5)')
    },
    'smoothness at its full weight': lambda: with_memory(
        'rl2_ppo', ragged_env, optimizer_args=ONE_PASS, halving_updates=None
    ),
    "a user's memory": lambda: with_memory(
        'rl2_ppo', ragged_env, RunningPeak(4), optimizer_args=ONE_PASS
    ),
}


@pytest.mark.parametrize('name', SAME)
@pytest.mark.usefixtures('eager')
def test_an_update_is_the_same_in_small_chunks_as_in_one(name, monkeypatch):
    algo, env = SAME[name]()
    if name != 'trpo':
        algo.optimizer.n_minibatches = 2
    randomize(algo.policy, 0.3)
    batch = prepared(algo, env, 18)
    whole, step = update_in_chunks(algo, batch, monkeypatch, 100, 100)
    assert np.abs(step).max() > 1e-3
    small, _ = update_in_chunks(algo, batch, monkeypatch, 4, 2 if algo.body.state_size else 16)
    np.testing.assert_allclose(small, whole, rtol=1e-3, atol=1e-5)


@pytest.mark.usefixtures('eager')
def test_it_would_not_be_if_gradients_stopped_at_a_chunks_start(monkeypatch):
    algo, env = SAME['GRU(4)']()
    randomize(algo.policy, 0.3)
    batch, after = prepared(algo, env), RL2PPO._states_after
    _, whole = update_in_chunks(algo, batch, monkeypatch, 100, 100)
    stopped = lambda *args: tf.nest.map_structure(tf.stop_gradient, after(*args))  # noqa: E731
    monkeypatch.setattr(RL2PPO, '_states_after', stopped)
    assert np.abs(update_in_chunks(algo, batch, monkeypatch, 4, 2)[1] - whole).max() > 1e-4


@pytest.mark.usefixtures('eager')
def test_trpo_keeps_to_its_bound_over_whole_trials_that_it_reads_in_chunks(monkeypatch):
    algo, env = with_memory('rl2_trpo', ragged_env, optimizer_args={'cg_iters': 2})
    randomize(algo.policy, 0.3)
    batch = prepared(algo, env)
    algo.capacities.sizes['chunk length'] = 4
    before = copy.deepcopy(algo.policy)
    metrics = algo.train_once(0, batch)
    trials = np.split(np.float32(batch.observations), batch.starts[2::2])
    divergences = [
        before.distribution(x[None]).kl_divergence(algo.policy.distribution(x[None]))[0]
        for x in trials
    ]
    assert 0 < metrics['Policy/KL'] <= algo.max_kl_step
    assert metrics['Policy/KL'] == pytest.approx(np.concatenate(divergences).mean(), rel=1e-2)


@pytest.mark.parametrize('whole', [False, True])
@pytest.mark.usefixtures('eager')
def test_a_loss_can_ask_for_whole_sequences(whole):
    algo, env = small_algo('rl2_ppo', Lifetime.env, optimizer_args=ONE_PASS)
    lengths, loss = set(), algo.loss
    algo.whole_sequences = whole
    algo.loss = lambda rows: lengths.add(rows['mask'].shape[1]) or loss(rows)
    train(algo, env, 1)
    assert lengths == {120 if whole else 8}


@pytest.mark.parametrize('cell', [False, True])
def test_a_run_whose_episodes_grow_resumes_exactly_under_xla(cell):
    def grow(trainer, metrics):
        Lifetime.steps = 2 + 15 * trainer.epochs_done

    parts = {'cell': keras.layers.GRUCell(4)} if cell else {}
    policy = small_policy(RL2Env(Lifetime.env()), True, **parts)
    algo, env = small_algo('rl2_ppo', Lifetime.env, policy=policy)
    trainer = train(algo, env, 1, folder='run', callbacks=[grow])
    fork = TFTrainer('fork', show_progress=False)
    fork.restore('run')
    for each in (trainer, fork):
        Lifetime.steps = 17
        each.resume(3, callbacks=[grow])
    assert progress('run') == progress('fork')
    np.testing.assert_array_equal(weights(fork.algo.policy), weights(algo.policy))

"""Every memory keeps the contract, and is as complete as any other."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from metarl_tf import TFTrainer, load_agent, set_seed
from metarl_tf.algos import PPO, RL2PPO, RL2SAC
from metarl_tf.envs import BanditEnv, PointEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.memories import GRU, Memory, Transformer, check_memory
from metarl_tf.memories.choosing import build_memory, read_memory
from metarl_tf.memories.transformer import windowed_attention
from metarl_tf.networks.settings import layers_in, suits_xla
from metarl_tf.sampler import FragmentWorker, MultiprocessingSampler, RL2Worker
from tests.toys import (
    RunningPeak,
    ToyEnv,
    progress,
    randomize,
    small_algo,
    small_policy,
    train,
    weights,
)

MEMORIES = {
    'lstm': lambda: 'LSTM(4)',
    'transformer': lambda: Transformer(8, n_heads=2, window=3),
    'own': lambda: RunningPeak(4),
}


@pytest.mark.parametrize('make', [lambda: GRU(4), *MEMORIES.values()])
def test_steps_equal_the_sequence_and_the_future_has_no_effect(make):
    memory = read_memory(make())
    layer = randomize(build_memory(memory, 5))
    check_memory(memory, 5, n_steps=11)
    inputs = tf.random.stateless_normal((2, 4, 5), (0, 1))
    told, untold = layer(inputs, layer.initial_state(2)), layer(inputs, None)
    np.testing.assert_allclose(
        tf.concat([told[1], told[0][:, 0]], 1)[:, -4:], untold[0][:, 0, -4:], atol=1e-5
    )
    np.testing.assert_allclose(told[1], untold[1], atol=1e-5)


@pytest.mark.parametrize(('steps', 'past'), [(1, 3), (3, 0), (8, 3), (9, 0), (14, 3)])
def test_attention_equals_a_plain_loop(steps, past):
    rng, window = np.random.default_rng(steps), 4
    queries, biases = rng.normal(size=(2, steps, 3, 5)), rng.normal(size=(3, window))
    keys, values = rng.normal(size=(2, 2, past + steps, 5))
    filled = np.arange(past + steps) >= np.array([[0], [past - 1]])
    expected = np.zeros_like(queries)
    for n, t, head in np.ndindex(queries.shape[:3]):
        seen = [i for i in range(past + t + 1) if past + t - i < window and filled[n, i]]
        scores = keys[n, seen] @ queries[n, t, head] / 5**0.5
        chances = np.exp(scores + biases[head, past + t - np.array(seen)])
        expected[n, t, head] = chances @ values[n, seen] / (1 + chances.sum())
    arguments = (tf.constant(x, tf.float32) for x in (queries, keys, values, 1.0 * filled, biases))
    np.testing.assert_allclose(windowed_attention(*arguments), expected, atol=1e-5)


def faulty(outputs):
    class Faulty(Memory):
        output_size = 2

        def initial_state(self, n):
            return tf.zeros((n, 2))

        def call(self, inputs, state):
            return outputs(inputs, state[:, None]), state + tf.reduce_sum(inputs, 1)

    return Faulty()


@pytest.mark.parametrize(
    ('outputs', 'words'),
    [
        (lambda x, h: h + tf.cumsum(x, 1, reverse=True), 'looks into the future'),
        (lambda x, h: tf.cumsum(x, 1), 'steps differently from its sequence.* at step 2'),
        (lambda x, h: x - tf.reduce_mean(x, 0), 'mixes its rows'),
        (lambda x, h: x + tf.random.normal(x.shape), 'does not repeat'),
        (lambda x, h: x / h, 'not finite'),
        (lambda x, h: x[:, -1], 'must map inputs'),
    ],
)
def test_the_check_names_a_memorys_fault(outputs, words):
    check_memory(faulty(lambda x, h: h + tf.cumsum(x, 1)), 2)
    with pytest.raises(ValueError, match=words):
        check_memory(faulty(outputs), 2)


@pytest.mark.usefixtures('no_xla')
@pytest.mark.parametrize('name', MEMORIES)
def test_fragments_start_from_the_state_that_acted_and_resume_exactly_in_other_processes(name):
    def start(folder):
        set_seed(1)
        env = PointEnv(max_episode_length=7)
        steps = {'max_optimization_epochs': 1, 'n_minibatches': 1}
        policy = randomize(small_policy(env, MEMORIES[name]()))
        algo = PPO(env, policy, n_envs=3, optimizer_args=steps)
        return train(algo, env, 3, 15, folder, worker_class=FragmentWorker)

    whole = start('whole')
    assert all(abs(float(dict(row)['Policy/KL'])) < 1e-6 for row in progress('whole'))
    assert ('state' in whole.obtain_episodes(3).agent_infos) == (name != 'transformer')
    trainer = TFTrainer('fork', show_progress=False)
    where = {} if name == 'own' else {'sampler_cls': MultiprocessingSampler, 'n_workers': 2}
    trainer.restore('whole', 2, **where)
    trainer.resume(3)
    assert progress('fork') == progress('whole')
    np.testing.assert_array_equal(*(weights(x.algo.policy.body) for x in (trainer, whole)))


@pytest.mark.usefixtures('no_xla')
@pytest.mark.parametrize('name', MEMORIES)
def test_trpo_steps_on_trials_and_the_agent_acts_as_the_evaluator_does(name):
    def make():
        return ToyEnv(limit=2, reward=lambda env, action: action[0] * env.task)

    env = small_algo('rl2_trpo', make)[1]
    algo, _ = small_algo('rl2_trpo', make, policy=small_policy(env, MEMORIES[name]()))
    before = weights(algo.policy.body.memory)
    train(algo, env, 2, folder='run')
    assert (weights(algo.policy.body.memory) != before).mean() > 0.5
    result = MetaEvaluator(test_task_sampler=algo.task_sampler, n_test_tasks=1).evaluate(algo)
    agent, bare, infos = load_agent('run'), make(), result.episodes.episode_infos
    bare.set_task(result.tasks[0])
    agent.new_task(seed=infos['noise_seed'][0])
    for episode, expected in enumerate(result.returns[0]):
        agent.deterministic, (observation, _) = (
            episode,
            bare.reset(seed=int(infos['seed'][episode])),
        )
        for last in (False, True):
            observation, reward, *_ = bare.step(agent.act(observation))
            agent.observe(observation, reward, False, last)
            expected -= reward
        assert expected == pytest.approx(0, abs=1e-5)


def test_a_named_transformer_sees_the_whole_trial():
    settings = {'task_sampler': SetTaskSampler(BanditEnv), 'episodes_per_trial': 7}
    assert RL2PPO(**settings, memory='transformer').policy.body.memory.window == 7
    assert RL2PPO(**settings, memory='Transformer(window=3)').policy.body.memory.window == 3
    settings = {'task_sampler': SetTaskSampler(PointEnv), 'memory': 'transformer'}
    assert RL2PPO(**settings, max_episode_length=4).policy.body.memory.window == 8
    assert RL2SAC(**settings, window=4, burn_in=2).qf.body.memory.window == 6


def test_a_memory_whose_constructor_takes_nothing_of_kerass_is_loaded():
    class Plain(RunningPeak):
        def __init__(self, units):
            super().__init__(units)

    env, trainer = PointEnv(), TFTrainer('run')
    trainer.setup(PPO(env, small_policy(env, Plain(3))), env)
    trainer.save()
    loaded = load_agent('run', custom_objects={'Plain': Plain}).policy
    np.testing.assert_array_equal(weights(loaded), weights(trainer.algo.policy))


@pytest.mark.parametrize(
    ('memory', 'words'), [(GRU, 'an instance'), ('GRU(1, 2)', 'takes units'), (Memory(), 'define')]
)
def test_a_memory_that_is_mistyped_is_refused_by_its_fault(memory, words):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=words):
        small_policy(PointEnv(), memory)


def test_a_cache_that_outlasts_an_episode_is_refused_where_its_start_is_unknown():
    env = ToyEnv()
    with pytest.raises(ValueError, match='use RL2PPO'):
        train(PPO(env, small_policy(env, MEMORIES['transformer']())), env, worker_class=RL2Worker)


def test_users_layers_are_compiled_where_they_allow_it():
    def in_python(x):
        return tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32), x.shape)

    def suits(memory=True, **parts):
        return suits_xla(layers_in(small_policy(ToyEnv(), memory, **parts)))

    assert suits(RunningPeak(2), trunk=keras.layers.Dense(2))
    assert suits(cell=keras.layers.LSTMCell(2))
    assert not suits(trunk=keras.layers.Lambda(in_python, output_shape=(2,)))

"""RL2-SAC's replay, its losses, and what it learns."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import TFTrainer, load_agent
from metarl_tf.actors.layers import with_changes
from metarl_tf.algos import RL2PPO, RL2SAC
from metarl_tf.envs import PointEnv, RL2Env, TaskOnehotWrapper
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.memories import LSTM
from metarl_tf.ops.linear import flatten, value_and_gradients
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.q_functions import RecurrentQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.saving import trainable_variables
from tests.left_right import LeftRightEnv
from tests.toys import (
    RunningPeak,
    ToyEnv,
    begin,
    counter,
    progress,
    ragged,
    randomize,
    small_algo,
    train,
    weights,
)

ACTIONS = [spaces.Box(0, 4, (2,)), spaces.Discrete(3, start=5)]
SMALL = {'policy_args': {'encoder_sizes': (16,), 'head_sizes': (16, 16)}, 'min_buffer_size': 1}


def filled(make, **kwargs):
    """Return an algorithm with random weights that has sampled and not updated, and some rows."""
    algo, env = small_algo('rl2_sac', make, min_buffer_size=1000, **kwargs)
    begin(algo, env)
    randomize(algo.policy, 0.3), randomize(algo.qf, 0.3)
    return algo, {name: x[0] for name, x in algo._minibatches(1, np.random.default_rng(0)).items()}


def losses_and_gradients(algo, rows):
    rows, results = tf.nest.map_structure(tf.constant, rows), []
    for i, model in enumerate((algo.qf, algo.policy)):
        with tf.GradientTape() as tape:
            scalars = algo.losses(rows)[i]
        gradients = tape.gradient(scalars['Loss'], trainable_variables(model))
        results += [*scalars.values(), *flatten(gradients).numpy()]
    return np.array(results)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('actions', ACTIONS)
def test_padding_and_the_future_have_no_effect_on_any_loss(actions):
    algo, rows = filled(lambda: ToyEnv(action_space=actions, limit=3, terminates=ragged))
    assert 0 < rows['mask'].mean() < 1
    rows['mask'][:, 3:] = 0
    expected, last = losses_and_gradients(algo, rows), rows['mask'].sum(axis=1, keepdims=True)

    def changed_from(start):
        other = {name: x.copy() for name, x in rows.items()}
        for name, x in other.items():
            has_next = x.shape[1] > rows['mask'].shape[1]
            x[np.arange(x.shape[1]) >= start + has_next] += name != 'mask'
        return losses_and_gradients(algo, other)

    np.testing.assert_allclose(changed_from(last), expected, atol=1e-5)
    assert not np.allclose(changed_from(last - 1), expected, atol=1e-3)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('actions', ACTIONS)
def test_the_critics_loss_reaches_no_weight_of_the_actor_and_the_actors_moves_no_critic(actions):
    algo, rows = filled(lambda: ToyEnv(action_space=actions, limit=2))
    rows, losses = tf.nest.map_structure(tf.constant, rows), algo.losses
    own = trainable_variables(algo.policy, algo.log_alpha)
    _, gradients = value_and_gradients(lambda: losses(rows)[0]['Loss'], own)
    assert not np.any(flatten(gradients))

    def actors_alone(rows):
        critics, actor = losses(rows)
        return critics | {'Loss': 0 * critics['Loss']}, actor

    algo.losses, before = actors_alone, [weights(algo.qf), weights(algo.policy.body.memory)]
    algo._update(rows)
    np.testing.assert_array_equal(weights(algo.qf), before[0])
    assert (weights(algo.policy.body.memory) != before[1]).any()


@pytest.mark.usefixtures('eager')
def test_both_memories_learn_at_their_own_rate():
    algo, rows = filled(lambda: ToyEnv(limit=2), memory_lr=1e-4, policy_lr=1e-3, qf_lr=1e-2)
    parts = [
        getattr(x.body, name) for x in (algo.policy, algo.qf) for name in ('memory', 'encoder')
    ]
    before = [*map(weights, parts)]
    algo._update(tf.nest.map_structure(tf.constant, rows))
    moves = [np.abs(weights(part) - old).max() for part, old in zip(parts, before, strict=True)]
    np.testing.assert_allclose(moves, [1e-4, 1e-3, 1e-4, 1e-2], rtol=0.02)


@pytest.mark.parametrize('terminates', [False, True])
def test_an_episodes_end_leads_to_the_next_episode_and_only_the_trials_end_stops(terminates):
    def make():
        return ToyEnv(limit=2, observation=counter, terminates=lambda e: terminates and e.t == 2)

    _, rows = filled(make)
    np.testing.assert_allclose(100 * rows['observations'][0, :, 0], [0, 1, 0, 1, 2])
    assert rows['observations'][0, :, -1].tolist() == [0, 0, 1, 0, 1]
    assert rows['terminals'][0].tolist() == [0, 0, 0, 1]
    assert rows['clock'][0, :4].tolist() == [[0, 0], [0.25, 0.5], [0.5, 0], [0.75, 0.5]]


@pytest.mark.parametrize('terminates', [False, True])
def test_a_trial_of_one_episode_goes_on_past_its_time_limit_with_no_end_flag(terminates):
    def make():
        return ToyEnv(limit=2, observation=counter, terminates=lambda e: terminates and e.t == 2)

    _, rows = filled(make, episodes_per_trial=1)
    np.testing.assert_allclose(100 * rows['observations'][0, :, 0], [0, 1, 2])
    assert not rows['observations'][..., -1].any()
    assert not rows['clock'].any()
    assert rows['terminals'][0].tolist() == [0, terminates]


def test_a_burn_in_is_not_learned_from_unless_it_starts_the_trial():
    settings = {'window': 3, 'burn_in': 2, 'episodes_per_trial': 1, 'buffer_batch_size': 60}
    _, rows = filled(lambda: ToyEnv(limit=9, observation=counter), **settings)
    steps = (100 * rows['observations'][..., 0]).round()
    assert (np.diff(steps) == 1).all()
    assert set(steps[:, 0]) == {0, 1, 2, 3, 4}
    expected = np.where(steps[:, :1] == 0, 1, [0, 0, 1, 1, 1])
    np.testing.assert_array_equal(rows['mask'], expected)


@pytest.mark.parametrize(('episodes', 'expected'), [(1, [2, 2]), (2, [1.875, 1.75, 1.5, 1])])
@pytest.mark.usefixtures('no_xla')
def test_values_run_across_a_trial_and_stop_at_its_end(episodes, expected):
    settings = {'discount': 0.5, 'fixed_alpha': 0, 'n_train_steps': 200, 'target_update_tau': 0.1}
    algo = RL2SAC(
        env_spec=ToyEnv(limit=2, observation=lambda env: np.zeros(2, 'f')),
        episodes_per_trial=episodes,
        **SMALL | settings | {'memory': 'GRU(4)', 'buffer_batch_size': 16},
    )
    train(algo, None, 1)
    rows = algo.replay.sample(50, np.random.default_rng(0))
    values = algo.qf(rows['observations'][:, :-1], rows['clock'][:, :-1], rows['actions'])
    np.testing.assert_allclose(np.mean(values, (0, 1)), expected, atol=0.05)


@pytest.mark.parametrize(
    ('limit', 'window', 'joined'), [(15, None, True), (16, None, False), (16, 'trial', True)]
)
def test_values_are_joined_only_if_a_sequence_outlasts_an_episode(limit, window, joined):
    algo = RL2SAC(env_spec=ToyEnv(limit=limit), window=window)
    assert algo.settings['join_values'] is joined


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(
    ('terminates', 'expected'), [(False, [10, 10, 30, 30]), (True, [10, 0, 30, 0])]
)
def test_values_that_are_not_joined_never_read_the_next_episode(terminates, expected):
    def make():
        return ToyEnv(limit=2, terminates=lambda e: terminates and e.t == 2)

    algo, rows = filled(make, join_values=False, discount=0.5)
    values = np.tile(20 * np.arange(5, dtype='f'), (len(rows['mask']), 1))
    following = algo._targets(rows, values) - rows['rewards']
    np.testing.assert_allclose(following[0], expected, atol=1e-5)


@pytest.mark.parametrize(('episodes', 'low', 'high'), [(2, 0.95, 1), (1, 0.4, 0.6)])
def test_it_learns_what_only_a_reward_tells_unless_its_memory_is_cleared(episodes, low, high):
    tasks, sizes = SetTaskSampler(LeftRightEnv), {'buffer_batch_size': 16, 'memory': 'GRU(16)'}
    algo = RL2SAC(task_sampler=tasks, episodes_per_trial=episodes, **SMALL | sizes)
    train(algo, None, 4)
    evaluator = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=500, n_exploration_eps=1)
    assert low <= evaluator.evaluate(algo).test_successes.mean() <= high


# Under the flags of QUICK_COMPILING, and not under XLA's own, its first step by Muon gives NaN.
@pytest.mark.usefixtures('no_xla')
def test_on_a_plain_env_it_learns_to_act_on_what_it_saw_before_in_a_lopsided_box():
    def look(env):
        env.cue = env.np_random.choice([2.0, 8.0]) if env.t == 0 else env.cue
        return np.full(2, env.cue * (env.t == 0), 'f')

    def reward(env, action):
        return -abs(action[0] - env.cue) * (env.t == 3)

    env = ToyEnv(spaces.Box(0, 9, (2,)), spaces.Box(0, 10, (1,)), 3, reward, observation=look)
    sizes = {'buffer_batch_size': 32, 'memory': 'GRU(16)', 'meta_batch_size': 30}
    train(RL2SAC(env_spec=env, episodes_per_trial=1, **SMALL | sizes), None, 5, folder='run')
    agent, errors = load_agent('run'), []
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for last in (False, False, True):
            observation, paid, *_ = env.step(agent.act(observation))
            agent.observe(observation, paid, False, last)
        errors.append(-paid)
    assert max(errors) < 1  # With no memory, one of the two cues is missed by 3.


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('memory', [lambda: LSTM(4), lambda: 'transformer', lambda: RunningPeak(4)])
def test_the_critics_get_a_memory_of_their_own_like_the_actors_and_it_resumes(memory):
    sizes = {'steps_per_epoch': 1, 'n_train_steps': 1, 'meta_batch_size': 2, 'buffer_batch_size': 2}
    tasks = SetTaskSampler(lambda: PointEnv(max_episode_length=2))
    algo = RL2SAC(task_sampler=tasks, memory=memory(), **SMALL | sizes)
    memories = [model.body.memory for model in (algo.policy, algo.qf)]
    before = [*map(weights, memories)]
    assert before[0].shape == before[1].shape
    assert (before[0] != before[1]).any()
    train(algo, None, 2, folder='run')
    assert all((weights(x) != old).mean() > 0.5 for x, old in zip(memories, before, strict=True))
    trainer = TFTrainer('fork', show_progress=False)
    trainer.restore('run', 1)
    trainer.resume(2)
    assert progress('fork') == progress('run')


def test_each_input_has_its_own_share_of_the_encoder():
    policy = RecurrentPolicy(RL2Env(PointEnv()), encoder_sizes=(8, 9), embed_apart=True)
    inputs = np.eye(7, 6, dtype='f')
    for encoder in (randomize(policy).body.encoder, policy.body.encoder.to_numpy()):
        outputs = np.array(encoder(inputs))
        allowed = np.repeat([0, 1, 2], 2)[:, None] == np.repeat([0, 1, 2], [5, 2, 2])
        assert not (outputs[:6] != outputs[6])[~allowed].any()
        np.testing.assert_allclose(outputs, policy.body.encoder(inputs), atol=1e-6)


@pytest.mark.parametrize('memory', ['GRU(4)', 'Transformer(4, 1, 1)'])
def test_changes_are_from_the_step_before_whether_steps_come_singly_or_together(memory):
    policy = randomize(RecurrentPolicy(wrapped(), memory=memory, use_changes='effects'))
    inputs = np.random.default_rng(0).normal(size=(3, 5, 6)).astype('f')
    whole, last = policy(inputs)
    actor = policy.actor()
    state = actor.initial_state(3)
    for t in range(5):
        _, state, info = actor.step(inputs[:, t], state, np.zeros((3, 2), 'f'))
        np.testing.assert_allclose(info['mean'], whole['mean'][:, t], atol=1e-4)
    np.testing.assert_allclose(policy(inputs[:, 2:], policy(inputs[:, :2])[1])[1], last, atol=1e-4)
    pairs, _ = with_changes(np.array([[[5.0], [4.97], [4.97]]]), np.zeros((1, 2)), None, np)
    np.testing.assert_allclose(pairs[0], [[5, 0], [4.97, -np.log(2) / 2], [4.97, 0]])


@pytest.mark.parametrize(('down', 'up'), [(0, 1), (-0.1, 10), (-3, 0.3)])
def test_neither_an_action_nor_a_reset_is_an_effect_whatever_the_scale_of_the_end_flag(down, up):
    steps = np.arange(24.0).reshape(1, 4, 6)
    steps[..., -1] = [down, down, up, down]

    def shown(use_changes):
        effects = RecurrentPolicy(wrapped(), use_changes=use_changes).body.effects
        return (with_changes(steps, np.zeros((1, 7)), effects, np)[0][0, 1:, 1::2] != 0).tolist()

    assert shown('effects') == [[1, 1, 0, 0, 1, 0], [0] * 6, [1, 1, 0, 0, 1, 0]]
    assert shown(True) == [[1, 1, 1, 1, 1, 0], [1] * 6, [1] * 6]
    with pytest.raises(ValueError, match="True, False or 'effects'"):
        shown('effect')
    with pytest.raises(ValueError, match='RL2Env'):
        RecurrentPolicy(PointEnv(), use_changes='effects')


def wrapped():
    return RL2Env(PointEnv())


@pytest.mark.parametrize(
    ('settings', 'words'),
    [
        (lambda: {'task_sampler': None}, 'needs task_sampler='),
        (lambda: {'task_sampler': None, 'env_spec': wrapped().spec}, 'the env itself'),
        (lambda: {'policy': RecurrentPolicy(wrapped())}, 'squash=True'),
        (lambda: {'policy': RecurrentPolicy(wrapped(), squash=True)}, 'RL2Env'),
        (lambda: {'qf': RecurrentQFunction(RL2Env(ToyEnv()))}, 'qf'),
        (lambda: {'memory_optimizer': 1}, 'memory_optimizer'),
        (lambda: {'reward_focus': 2}, 'reward_focus'),
        (lambda: {'burn_in': 3, 'window': 'trial'}, 'no effect'),
        (lambda: {'fixed_alpha': 0.1, 'initial_log_entropy': 1}, 'no effect'),
        (lambda: {'memory_lr': -1}, 'memory_lr'),
        (lambda: {'buffer_batch_size': 10**5}, 'at most'),
        (lambda: {'replay_buffer': PathBuffer(150)}, 'capacity_in_transitions'),
        (lambda: {'env_spec': ToyEnv(None, spaces.MultiBinary(2)), 'task_sampler': None}, 'RL2PPO'),
    ],
)
def test_what_cannot_work_is_refused(settings, words):
    with pytest.raises((TypeError, ValueError), match=words):
        TFTrainer().setup(RL2SAC(**{'task_sampler': SetTaskSampler(PointEnv)} | settings()))


def test_a_plain_episodes_end_flag_must_be_where_the_replay_lowers_it():
    env = TaskOnehotWrapper(wrapped(), 0, 2)
    algo = RL2SAC(env_spec=env, policy=RecurrentPolicy(env, squash=True), episodes_per_trial=1)
    with pytest.raises(ValueError, match='outside RL2Env'):
        TFTrainer().setup(algo)


def test_a_squashed_policy_is_refused_by_ppo_and_for_discrete_actions():
    with pytest.raises(TypeError, match='without squash'):
        RL2PPO(task_sampler=SetTaskSampler(PointEnv), policy_args={'squash': True})
    with pytest.raises(ValueError, match='Leave out squash'):
        RecurrentPolicy(LeftRightEnv(), squash=True)

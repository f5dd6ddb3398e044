"""VariBAD's losses, its beliefs, and what it learns."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import TFTrainer
from metarl_tf.algos import VariBAD
from metarl_tf.envs import GridGoalEnv, PointEnv, RL2Env
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.policies import RecurrentPolicy, VariBADPolicy
from tests.toys import (
    RunningPeak,
    ToyEnv,
    counter,
    progress,
    ragged,
    randomize,
    small_algo,
    train,
    weights,
)

ONE_STEP = {'optimizer_args': {'max_optimization_epochs': 1, 'n_minibatches': 1}}
NO_DECODERS = {'decode_reward': False, 'decode_state': False, 'task_loss_weight': 0}


def replayed(make, **kwargs):
    algo, env = small_algo('varibad', make, **ONE_STEP, **kwargs)
    train(algo, env, 1)
    rows = algo.learner.minibatches(algo.replay, (1, 8, 6, 6), np.random.default_rng(0))
    return algo, {name: x[0].astype('f') for name, x in rows.items()}


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('frozen', ['belief', 'policy'])
def test_the_policys_loss_never_moves_the_belief_nor_the_beliefs_the_policy(frozen):
    rates = {'optimizer_args': ONE_STEP['optimizer_args'] | {'learning_rate': 0}}
    settings = rates if frozen == 'policy' else ONE_STEP | {'encoder_lr': 0}
    algo, env = small_algo('varibad', lambda: ToyEnv(reward=lambda e, a: a[0]), **settings)
    parts = algo.policy.body, algo.policy.belief_layer, algo.policy.inner.body
    before = [*map(weights, parts)]
    train(algo, env, 1)
    moved = [(weights(part) != old).any() for part, old in zip(parts, before, strict=True)]
    assert moved == ([True, True, False] if frozen == 'policy' else [False, False, True])


@pytest.mark.parametrize(('steps_per_update', 'n_updates'), [(20, 3), ('epoch', 1)])
@pytest.mark.usefixtures('eager')
def test_small_batches_share_out_the_beliefs_steps(steps_per_update, n_updates):
    sizes = {'meta_batch_size': 6, 'n_train_steps': 3, 'steps_per_update': steps_per_update}
    sizes |= {'trials_at_once': 2} if steps_per_update == 'epoch' else {}
    algo, env = small_algo('varibad', ToyEnv, **ONE_STEP, **sizes)
    train(algo, env, 1, folder='run')
    assert (algo.optimizer.updates, len(algo.replay_buffer)) == (n_updates, 60)
    assert float(dict(progress('run')[0])['Belief/GradientSteps']) == 3


def test_a_long_trial_does_not_pause():
    algo = VariBAD(task_sampler=SetTaskSampler(lambda: ToyEnv(limit=300)))
    assert (algo.trials_at_once, algo.experience._stretch(algo)) == (3, None)


@pytest.mark.usefixtures('eager')
def test_every_prefix_decodes_the_whole_trial_with_each_episodes_true_last_observation():
    _, rows = replayed(lambda: ToyEnv(limit=3, observation=counter, reward=lambda e, a: e.t))
    assert (rows['prefixes'] == np.arange(6)).all()
    assert (
        rows['observations'].shape == rows['next_observations'].shape == (8, 6, 2)
    )  # No reward is among them.
    np.testing.assert_allclose(
        100 * rows['next_observations'][0, :, 0], [1, 2, 3, 1, 2, 3], rtol=1e-6
    )
    np.testing.assert_allclose(rows['rewards'], 100 * rows['observations'][..., 0] + 1, rtol=1e-6)


@pytest.mark.usefixtures('eager')
def test_each_kl_is_to_the_belief_before_and_padding_is_invisible():
    algo, rows = replayed(lambda: ToyEnv(terminates=ragged), decode_state=True)
    assert (rows['prefixes'] < rows['mask'].sum(axis=1, keepdims=True)).all()
    means, log_stds = (x.numpy() for x in randomize(algo.policy).beliefs(rows['trials']))
    terms = []
    for trial, t in np.argwhere(rows['mask']):
        mean, std = means[trial, t], np.exp(log_stds[trial, t])
        old_mean, old_std = (means[trial, t - 1], np.exp(log_stds[trial, t - 1])) if t else (0, 1)
        each = np.log(old_std / std) + (std**2 + (mean - old_mean) ** 2) / (2 * old_std**2) - 0.5
        terms.append(each.sum())
    loss, scalars = algo.learner.loss(tf.nest.map_structure(tf.constant, rows))
    assert float(scalars['KL']) == pytest.approx(np.mean(terms), rel=1e-4)
    assert not rows['mask'].all()
    rows['trials'][rows['mask'] == 0] = 5
    np.testing.assert_allclose(algo.learner.loss(tf.nest.map_structure(tf.constant, rows))[0], loss)


@pytest.mark.parametrize(
    'memory', [lambda: 'LSTM(4)', lambda: 'transformer', lambda: RunningPeak(4)]
)
def test_any_memory_gives_the_same_beliefs_in_acting_as_in_learning(memory):
    policy = randomize(VariBADPolicy(RL2Env(PointEnv()), memory=memory(), readout='product'), 0.2)
    inputs, actor = np.random.default_rng(0).normal(size=(2, 3, 6)).astype('f'), policy.actor()
    beliefs, (parameters, _), state = policy.beliefs(inputs), policy(inputs), actor.initial_state(2)
    for t in range(3):
        _, state, info = actor.step(inputs[:, t], state, np.zeros((2, 2), 'f'))
        np.testing.assert_allclose(info['latent'], beliefs.mean[:, t], atol=1e-5)
        np.testing.assert_allclose(info['latent_log_std'], beliefs.log_std[:, t], atol=1e-5)
        np.testing.assert_allclose(info['mean'], parameters['mean'][:, t], atol=1e-5)


@pytest.mark.parametrize('decodes', [True, False])
def test_it_adapts_and_its_belief_narrows_at_the_goal_unless_the_decoders_are_off(decodes):
    tasks = SetTaskSampler(lambda: GridGoalEnv(3, max_episode_length=6))
    algo = VariBAD(
        task_sampler=tasks,
        memory='GRU(16)',
        policy_args={'latent_dim': 2, 'encoder_sizes': (32,), 'hidden_sizes': (32, 32)},
        meta_batch_size=100,
        decoder_sizes=(32, 16),
        n_beliefs=4,
        n_decoded=12,
        encoder_lr=5e-3,
        optimizer_args={'learning_rate': 3e-3, 'n_minibatches': 4},
        **{'reward_inputs': 'next_observations'} if decodes else NO_DECODERS,
    )
    train(algo, None, 40)
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=200).evaluate(algo)
    # Knowing the goal earns 4.0. Blind to it, no path earns more than 0.72.
    assert result.test_returns.mean() > 2 if decodes else result.test_returns.mean() < 1
    if not decodes:
        return
    found = result.episodes.env_infos['success'].reshape(200, 12)
    trials = np.flatnonzero(found[:, :-1].any(axis=1))
    when, deviations = found[trials].argmax(axis=1), result.belief_stds.reshape(200, 12, 2)
    assert deviations[trials, when + 1].mean() < 0.7 * deviations[trials, when].mean()
    cells = np.argwhere(np.ones((3, 3)))
    maps = algo.decode_rewards(result.belief_means[11::12][trials], cells, [0] * 9, cells)
    goals = np.array([result.tasks[i]['goal'] for i in trials])
    assert (cells[maps.argmax(axis=1)] == goals).all(axis=1).mean() > 0.7


class Reversible(ToyEnv):
    """A point on a line, whose motor may be reversed. The same place always pays the same."""

    def __init__(self):
        super().__init__(spaces.Box(-9, 9, (1,)), limit=6, observation=lambda env: env.place)

    def reset(self, *, seed=None, options=None):
        self.place = np.random.default_rng(seed).uniform(-1, 1, 1).astype('f')
        return super().reset(seed=seed)

    def step(self, action):
        self.place = self.place + np.float32(0.5 if self.task > 0.5 else -0.5) * action
        return self.place, -abs(float(self.place[0])), False, False, {}


@pytest.mark.parametrize(
    'settings', [{}, {'decode_state': False, 'task_loss_weight': 0}], ids=['default', 'control']
)
@pytest.mark.usefixtures('no_xla')
def test_its_belief_holds_a_task_that_is_only_in_the_dynamics(settings):
    tasks = SetTaskSampler(Reversible)
    algo = VariBAD(task_sampler=tasks, memory='GRU(16)', meta_batch_size=50, **settings)
    train(algo, None, 5)
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=200).evaluate(algo)
    reversed_, means = np.less(result.tasks, 0.5), result.latents
    apart = np.abs(means[reversed_].mean(0) - means[~reversed_].mean(0))
    in_deviations = (apart / result.belief_stds[6::12].mean(0)).max()
    assert in_deviations < 1 if settings else in_deviations > 3


@pytest.mark.parametrize(
    'actions',
    [
        spaces.Dict(speed=spaces.Box(2, 3, (2,)), valve=spaces.Discrete(3)),
        spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    ],
)
@pytest.mark.usefixtures('eager')
def test_it_replays_actions_that_have_parts(actions):
    _, rows = replayed(lambda: ToyEnv(action_space=actions, limit=3))
    width = rows['actions'].shape[-1]
    assert width == spaces.flatdim(actions)
    # The next step's inputs show the action that the env got.
    np.testing.assert_array_equal(rows['actions'][:, :-1], rows['trials'][:, 1:, 2 : 2 + width])


@pytest.mark.parametrize(
    'space', [spaces.Box(0, 255, (6, 6, 1), np.uint8), spaces.Box(-1e-4, 1e-4, (2,))]
)
@pytest.mark.usefixtures('eager')
def test_the_state_decoder_predicts_changes_of_unit_size(space):
    _, rows = replayed(lambda: ToyEnv(space))
    np.testing.assert_allclose((rows['changes'] ** 2).mean(axis=(0, 1)), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ('settings', 'words'),
    [
        (lambda: {'policy': RecurrentPolicy(RL2Env(PointEnv()))}, 'VariBADPolicy'),
        (lambda: {'policy': VariBADPolicy(RL2Env(PointEnv()))}, 'RL2Env'),
        (lambda: {'decoder_sizes': ()}, 'decoder_sizes'),
        (lambda: {'n_beliefs': 10**4}, 'at most'),
        (lambda: {'kl_weight': -1}, 'kl_weight'),
        (lambda: {'policy_args': {'readout': 'sum'}}, 'product'),
        (lambda: {'reward_inputs': ['goal']}, 'next_observations'),
        (lambda: {'mirror': 1}, 'mirror'),
    ],
)
def test_what_cannot_work_is_refused(settings, words):
    with pytest.raises((TypeError, ValueError), match=words):
        TFTrainer().setup(VariBAD(task_sampler=SetTaskSampler(PointEnv), **settings()))

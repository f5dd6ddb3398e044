"""MAML's meta-gradient, its agent, and what it learns."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import TFTrainer, compat, load_agent, set_seed
from metarl_tf.algos import MAMLPPO, MAMLTRPO, PPO
from metarl_tf.envs import NavigationEnv, PointEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.ops.chunks import Table
from metarl_tf.ops.linear import assign_flat, flatten, value_and_gradients
from metarl_tf.ops.returns import task_advantages
from metarl_tf.policies import MLPPolicy, RecurrentPolicy
from metarl_tf.sampler import FragmentWorker, MultiprocessingSampler
from metarl_tf.saving import trainable_variables
from tests.toys import ToyEnv, ragged, randomize, small_algo, train, weights

ACTIONS = [spaces.Box(0, 4, (2,)), spaces.Discrete(3, start=5)]


TASKS = np.arange(2, dtype=np.int32)


def sampled(actions, chunk_length=24, **kwargs):
    """Return an algorithm with random weights, and the batches of an epoch."""

    def make():
        reward = lambda env, action: np.sum(action) * (env.task - 0.5)  # noqa: E731
        return ToyEnv(None, actions, 4, reward, ragged)

    algo, env = small_algo('maml_ppo', make, episodes_per_step=6, **kwargs)
    randomize(algo.policy, 0.3)
    trainer = TFTrainer()
    trainer.setup(algo, env)
    algo.capacities.sizes['chunk length of 24'] = chunk_length
    return algo, algo._adapt(trainer, 0)


def gradient(algo, loss):
    return flatten(value_and_gradients(loss, trainable_variables(algo.policy))[1]).numpy()


def meta_gradient(algo, tables):
    return gradient(algo, lambda: algo._objective(tables, TASKS))


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(('actions', 'n_steps'), [*zip(ACTIONS, (2, 1), strict=True)])
def test_the_meta_gradient_equals_finite_differences_and_the_first_order_one_does_not(
    actions, n_steps, monkeypatch
):
    single, tables = sampled(actions, n_inner_steps=n_steps, inner_lr=0.5)
    tables = tf.nest.map_structure(
        lambda x: tf.cast(x, 'float64') if tf.is_tensor(x) and x.dtype.is_floating else x, tables
    )
    for module in ('model', 'mlp'):
        monkeypatch.setattr(f'metarl_tf.networks.{module}.check_keras', lambda: None)
    keras.config.set_dtype_policy('float64')
    try:
        algo = copy.deepcopy(single)
    finally:
        keras.config.set_dtype_policy('float32')
    variables, start = trainable_variables(algo.policy), algo.policy.flat_weights()
    assert start.dtype == np.float64

    def loss_at(point):
        assign_flat(variables, point)
        return algo._objective(tables, TASKS)[0].numpy()

    directions, exact = (
        np.random.default_rng(0).normal(size=(4, len(start))),
        meta_gradient(algo, tables),
    )
    algo.first_order = True
    rough = meta_gradient(algo, tables)
    slopes = [(loss_at(start + 1e-6 * x) - loss_at(start - 1e-6 * x)) / 2e-6 for x in directions]
    np.testing.assert_allclose(directions @ exact, slopes, rtol=1e-6)
    assert np.linalg.norm(rough - exact) > 0.05 * np.linalg.norm(exact)


@pytest.mark.usefixtures('eager')
def test_the_exploring_actions_get_credit_for_the_step_that_they_lead_to():
    """The step's derivative holds each action's score times itself, and not the Hessian alone."""
    algo, tables = sampled(ACTIONS[1], policy=MLPPolicy(ToyEnv(None, ACTIONS[1]), hidden_sizes=()))
    policy, explored = algo.policy, tables[0].chunk(TASKS)
    start = tf.constant(policy.flat_weights())
    with tf.GradientTape() as tape:
        tape.watch(start)
        biases = policy.inner_step(tf.stack([start, start]), explored, 0.1)[0, -3:]
    found = tape.jacobian(biases, start).numpy()[:, -3:]

    chances = tf.nn.softmax(explored['old_parameters']['logits'][0]).numpy()
    scores = np.eye(3)[explored['actions'][0]] - chances
    hessians = chances[:, None] * chances[..., None] - chances[:, None] * np.eye(3)
    shares = explored['advantages'][0].numpy() / np.sum(explored['mask'][0])
    credit, rest = (
        np.tensordot(shares, x, 1) for x in (scores[:, None] * scores[..., None], hessians)
    )
    np.testing.assert_allclose(found, np.eye(3) + 0.1 * (credit + rest), atol=1e-6)
    assert np.abs(0.1 * credit).max() > 1e-3


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('actions', ACTIONS)
def test_an_inner_rate_of_zero_is_ppo_on_the_mix_of_tasks(actions):
    algo, tables = sampled(actions, inner_lr=0)
    rows = tables[-1].chunk(TASKS)
    steps = tf.nest.map_structure(lambda x: tf.boolean_mask(x, rows['mask'] > 0), rows)
    density = algo.policy.head.density(steps['old_parameters'])
    steps |= {'old_log_probs': density.log_prob(steps['actions']), 'states': tf.zeros((1, 0))}
    ppo = PPO(algo.env_spec, randomize(algo.policy, 0.4).inner)
    np.testing.assert_allclose(
        meta_gradient(algo, tables), gradient(ppo, lambda: ppo.loss(steps)), atol=1e-6
    )


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('actions', [*ACTIONS, spaces.MultiDiscrete([2, 3])])
def test_each_task_is_sampled_on_its_own_adapted_weights_and_padding_is_invisible(
    actions, monkeypatch
):
    algo, tables = sampled(actions, inner_lr=(1.0, 0.2), n_inner_steps=2)
    assert algo._objective(tables, TASKS)[1]['KL'] < 1e-6
    expected = meta_gradient(algo, tables)
    chunk = Table.chunk

    def with_odd_padding(*arguments):
        rows = chunk(*arguments)
        assert 0 < np.mean(rows['mask']) < 1
        return rows | {'observations': rows['observations'] + 9 * (1 - rows['mask'][..., None])}

    monkeypatch.setattr(Table, 'chunk', with_odd_padding)
    np.testing.assert_allclose(meta_gradient(algo, tables), expected, atol=1e-6)
    algo.policy.inner_lrs = (1.0,)
    assert algo._objective(tables, TASKS)[1]['KL'] > 1e-3


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('first_order', [False, True])
def test_the_meta_gradient_is_the_same_in_small_chunks_as_in_one(first_order):
    def with_penalty(algo):
        """Add a term that reads the meta-learned weights directly."""
        loss, variables = algo.loss, trainable_variables(algo.policy)
        algo.loss = lambda rows: (loss(rows)[0] + 0.1 * tf.nn.l2_loss(flatten(variables)), {})

    found = []
    for length in (24, 7):
        set_seed(0)
        algo, tables = sampled(ACTIONS[0], length, inner_lr=0.5, first_order=first_order)
        with_penalty(algo)
        found.append(meta_gradient(algo, tables))
    assert tables[0].n_chunks(TASKS) > 1
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize('name', ['maml_ppo', 'maml_trpo'])
def test_so_is_a_compiled_update(name):
    def make():
        return ToyEnv(terminates=ragged, reward=lambda env, action: action[0] * env.task)

    steps = []
    for length in (10, 3):
        set_seed(0)
        settings = (
            {'cg_iters': 2} if name == 'maml_trpo' else {'optimizer': 'sgd', 'learning_rate': 0.1}
        )
        algo, env = small_algo(name, make, optimizer_args=settings)
        algo.capacities.sizes['chunk length of 10'] = length
        start = randomize(algo.policy, 0.3).flat_weights()
        train(algo, env, 1)
        steps.append(algo.policy.flat_weights() - start)
    assert np.abs(steps[0]).max() > 1e-3
    np.testing.assert_allclose(*steps, atol=1e-4)


def test_each_task_has_a_baseline_and_a_scale_of_its_own():
    rng = np.random.default_rng(0)
    seen, luck, lengths = rng.normal(size=(400, 2)), rng.normal(size=400), np.full((2, 200), 1)
    sign = np.repeat([1, -100], 200)
    found = task_advantages(seen, sign * (50 * seen[:, 0] ** 2 + luck), lengths, 0.9, 1)
    np.testing.assert_allclose(found.reshape(2, -1).std(axis=1), 1, rtol=1e-6)
    assert np.corrcoef(found, np.sign(sign) * luck)[0, 1] > 0.97
    alone = task_advantages(seen[:200], 50 * seen[:200, 0] ** 2 + luck[:200], lengths[:1], 0.9, 1)
    np.testing.assert_allclose(found[:200], alone)


def play(agent, env, seeds):
    actions = []
    for seed in seeds:
        (observation, _), done = env.reset(seed=int(seed)), False
        while not done:
            actions.append(agent.act(observation))
            observation, *outcome = env.step(actions[-1])[:4]
            agent.observe(observation, *outcome)
            done = any(outcome[1:])
    return np.array(actions)


def short():
    return NavigationEnv(max_episode_length=4)


@pytest.mark.usefixtures('no_xla')
def test_the_agent_adapts_as_the_evaluator_does_and_leaves_the_meta_policy_untouched():
    algo, env = small_algo(
        'maml_ppo', short, n_inner_steps=2, episodes_per_step=3, inner_lr=[0.3, 0.1]
    )
    trainer = TFTrainer('run')
    trainer.setup(algo, env)
    before = weights(randomize(algo.policy, 0.1))
    trainer.save()
    settings = {'test_task_sampler': SetTaskSampler(short), 'n_test_tasks': 2}
    result, agent = MetaEvaluator(**settings).evaluate(algo), load_agent('run')
    assert result.returns.shape == (2, 7)
    for i, task in enumerate(result.tasks):
        trial = result.episodes.select(result.episodes.episode_infos['slot'] == i)
        env.set_task(task)
        agent.new_task(seed=trial.episode_infos['noise_seed'][0])
        assert not (agent.deterministic)
        assert not (agent.latent.any())
        actions = play(agent, env, trial.episode_infos['seed'])
        np.testing.assert_allclose(actions, trial.actions.clip(-0.1, 0.1), atol=1e-6)
        assert trial.agent_infos['inner_steps'][trial.starts].tolist() == [0, 0, 0, 1, 1, 1, 2]
        assert agent.deterministic
        assert agent.latent.any()
    np.testing.assert_array_equal(weights(algo.policy), before)

    agent.export('model')
    inputs = {'observation': tf.zeros(2), 'reward': 0.0, 'done': 0.0, 'state': tf.zeros(1)}
    model = tf.saved_model.load('model')
    exported = model.signatures['serving_default'](**inputs)['action']
    np.testing.assert_allclose(exported, actions[-4], atol=1e-6)
    np.testing.assert_array_equal(weights(agent.policy), before)

    apart = MetaEvaluator(**settings, sampler_cls=MultiprocessingSampler, n_workers=1)
    np.testing.assert_allclose(apart.evaluate(algo).returns, result.returns, atol=1e-5)
    with pytest.warns(match='nothing from the last 1 '):
        MetaEvaluator(**settings, n_exploration_eps=1).evaluate(algo)
    with pytest.warns(match='has not adapted'):
        play(quiet := load_agent('run', deterministic=True), env, range(3))
    assert not quiet.latent.any()


@pytest.mark.parametrize(
    ('cls', 'settings'), [(MAMLPPO, {'optimizer_args': {'learning_rate': 0.02}}), (MAMLTRPO, {})]
)
@pytest.mark.usefixtures('no_xla')
def test_it_learns_weights_from_which_one_step_does_better_than_from_pretrained_ones(cls, settings):
    tasks, scores = SetTaskSampler(lambda: NavigationEnv(max_episode_length=5)), []
    settings = settings | {'task_sampler': tasks, 'meta_batch_size': 10, 'episodes_per_step': 10}
    for rate in (0.1, 0):
        set_seed(1)
        algo = cls(policy_args={'hidden_sizes': (16,)}, inner_lr=rate, **settings)
        train(algo, None, 40)
        tested = cls(policy=algo.policy, normalize_args={}, **settings)
        scores.append(MetaEvaluator(test_task_sampler=tasks).evaluate(tested).test_returns.mean())
    assert scores[0] > scores[1] + 0.3


@pytest.mark.usefixtures('eager')
@pytest.mark.filterwarnings('ignore:.* ignored')
@pytest.mark.parametrize('name', ['MAMLPPO', 'MAMLTRPO'])
def test_garages_call_form_trains_and_its_batch_size_is_that_of_one_task(name):
    env = compat.normalize(compat.GymEnv(short()), expected_action_scale=10.0)
    policy = compat.GaussianMLPPolicy(env_spec=env.spec, hidden_sizes=(4,))
    tasks = compat.SetTaskSampler(
        short, wrapper=lambda env, _: compat.normalize(env, expected_action_scale=10.0)
    )
    algo = getattr(compat, name)(
        env=env,
        policy=policy,
        sampler=compat.LocalSampler(agents=policy, envs=env, max_episode_length=4),
        task_sampler=tasks,
        value_function=compat.LinearFeatureBaseline(env.spec),
        meta_batch_size=2,
        discount=0.99,
        gae_lambda=1.0,
        inner_lr=0.1,
        outer_lr=1e-3,
        num_grad_updates=1,
    )
    before, trainer = weights(policy), compat.Trainer('run')
    trainer.setup(algo, env)
    trainer.train(n_epochs=1, batch_size=12)
    assert (weights(policy) != before).any()
    trainer = TFTrainer(show_progress=False)
    trainer.restore('run')
    trainer.resume(2)
    assert trainer.total_env_steps == 2 * 2 * 2 * 12
    assert load_agent('run').policy.episodes_per_step == 3


@pytest.mark.parametrize(
    ('settings', 'words'),
    [
        (lambda: {'memory': 'gru'}, 'no memory'),
        (lambda: {'policy': RecurrentPolicy(PointEnv())}, 'no memory'),
        (lambda: {'policy_args': {'trunk': keras.layers.Dense(2)}}, 'trunk=None'),
        (lambda: {'inner_lr': -1}, 'inner_lr'),
        (lambda: {'episodes_per_step': 10**6}, 'at most'),
        (lambda: {'episodes_per_trial': 4, 'n_inner_steps': 2}, 'episodes_per_trial is 4'),
        (lambda: {'optimizer_args': {'minibatch_steps': 9}}, 'counts tasks'),
    ],
)
def test_what_cannot_work_is_refused(settings, words):
    with pytest.raises((TypeError, ValueError), match=words):
        MAMLPPO(task_sampler=SetTaskSampler(PointEnv), **settings())


def test_fragments_are_refused():
    with pytest.raises(ValueError, match='whole episodes'):
        TFTrainer().setup(*small_algo('maml_trpo', short), worker_class=FragmentWorker)

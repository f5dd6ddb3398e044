"""PEARL, its policy and its worker."""

import itertools
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from metarl_tf import StepType, TFTrainer, TimeStep
from metarl_tf.algos import PEARL
from metarl_tf.algos.pearl_tasks import sample_by_task
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.envs import PointEnv, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.ops import beliefs
from metarl_tf.ops.linear import value_and_gradients
from metarl_tf.policies import ContextConditionedPolicy, TanhGaussianMLPPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import LocalSampler, PEARLWorker
from metarl_tf.saving import trainable_variables
from tests.toys import (
    PAPERS_PEARL,
    ToyEnv,
    counter,
    progress,
    randomize,
    small_algo,
    train,
    weights,
)

WIDE = spaces.Box(np.array([0, -0.1], 'f'), np.array([10, 0.1], 'f'))


def paying():
    return ToyEnv(reward=lambda env, action: env.task + env.t, observation=counter)


def papers_pearl(make, **kwargs):
    """Return a PEARL whose context is the observation, the action and the reward, unscaled."""
    return small_algo('pearl', make, **PAPERS_PEARL | kwargs)


def without_updates(algo):
    algo._learn = lambda rng: None
    return algo


@given(arrays(float, (4, 6), elements=st.floats(-5, 5)))
def test_summed_evidence_is_the_product_of_gaussians(encodings):
    means, variances = encodings[:, :3], np.log1p(np.exp(encodings[:, 3:]))
    mean, variance = means[0], variances[0]
    for m, v in zip(means[1:], variances[1:], strict=True):
        mean, variance = (mean * v + m * variance) / (v + variance), v * variance / (v + variance)
    found = beliefs.posterior(beliefs.evidence(encodings, True, np).sum(0), True, np)
    np.testing.assert_allclose(found, [mean, variance], rtol=1e-4, atol=1e-4)
    assert beliefs.kl_from_prior(*found, np) >= 0
    found = beliefs.posterior(beliefs.evidence(encodings, False, np).sum(0), False, np)
    np.testing.assert_allclose(found, [encodings.mean(0), np.zeros(6)], atol=1e-12)


def test_no_evidence_is_the_prior():
    prior = beliefs.posterior(np.zeros(4), True, np)
    assert (np.array(prior).tolist(), beliefs.kl_from_prior(*prior, np)) == ([[0, 0], [1, 1]], 0)
    assert beliefs.kl_from_prior(np.array([2.0]), np.array([np.e]), np) == pytest.approx(
        1 + np.e / 2
    )


@given(arrays(int, (3, 4), elements=st.integers(0, 4)))
def test_each_task_of_a_meta_batch_gets_its_own_transitions(tasks):
    buffers = [PathBuffer(9) for _ in range(5)]
    for number, buffer in enumerate(buffers):
        buffer.add_path({'task': np.full((3, 2), number)})
    drawn = sample_by_task(buffers, tasks, 6, np.random.default_rng(0), dict)['task']
    np.testing.assert_array_equal(drawn, np.broadcast_to(tasks[..., None, None], (3, 4, 6, 2)))


@pytest.mark.parametrize('order', [(1, -1), (-1, 1)])
def test_each_test_task_starts_from_the_prior_and_each_episode_updates_the_posterior(order):
    algo, _ = small_algo('pearl', paying)
    policy, before = randomize(algo.policy), algo.policy.z
    tasks = SetTaskSampler(paying).fixed(order)
    result = MetaEvaluator(test_task_sampler=tasks, n_test_episodes=2).evaluate(algo)
    np.testing.assert_array_equal(policy.z, before)
    assert (result.latents[0] != result.latents[1]).all()

    for slot in (0, 1):
        trial = result.episodes.select(result.episodes.episode_infos['slot'] == slot).split()
        assert not trial[0].agent_infos['state'][0].any()
        policy.reset_belief()
        for episode, following in itertools.pairwise(trial[:3]):
            assert len(np.unique(episode.agent_infos['latent'], axis=0)) == 1
            for t in range(5):
                values = {
                    name: getattr(episode, f'{name}s')[t]
                    for name in ('observation', 'action', 'reward', 'next_observation', 'step_type')
                }
                policy.update_context(TimeStep(env_spec=episode.env_spec, **values))
            policy.infer_posterior(policy.context)
            state = following.agent_infos['state'][0]
            np.testing.assert_array_equal(state[3:], policy.belief_state[0, 3:])
        assert policy.context[0, :, -1].tolist() == [0, 1, 1, 1, 1] * 2
        means, variances = policy.posterior(policy.context)
        np.testing.assert_allclose([means, variances], [policy.z_means, policy.z_vars], atol=1e-5)
        np.testing.assert_array_equal(result.latents[slot], policy.z_means[0])
        np.testing.assert_array_equal(trial[2].actions, trial[3].actions)


def test_training_stores_the_context_that_testing_sees():
    make = lambda: normalize(paying(), scale_reward=2)  # noqa: E731
    sampler = LocalSampler(None, make(), worker_class=PEARLWorker)
    algo, env = small_algo('pearl', make, sampler=sampler)
    train(without_updates(algo), env, n_epochs=1)
    assert sampler.total_env_steps == 4 * 5 + 2 * 15
    context = algo._replay.context(np.array([1]), np.random.default_rng(0))[0]
    steps, task = 100 * context[:, 0], algo.task_sampler.tasks[1]
    np.testing.assert_allclose(context[:, 3], 2 * (task + steps + 1), rtol=1e-5)
    np.testing.assert_allclose(context[:, -1], 2 * (steps > 0), rtol=1e-5)


def test_a_deterministic_worker_repeats_itself_on_a_fixed_latent():
    algo, env = small_algo('pearl', lambda: PointEnv(max_episode_length=4))
    policy = randomize(algo.policy)
    worker = PEARLWorker(deterministic=True, accum_context=True)
    worker.update_agent(policy)
    worker.update_env(env)
    assert policy.context is None
    first, second = worker.rollout(), worker.rollout()
    np.testing.assert_array_equal(first.actions, second.actions)
    np.testing.assert_array_equal(first.agent_infos['latent'][-1:], policy.z)
    assert policy.context.shape == (1, 8, 8)
    policy.sample_from_belief()
    assert (worker.rollout().actions != first.actions).any()
    policy.z = [3, 4]
    np.testing.assert_allclose(
        policy.get_action(np.zeros(2))[1]['mean'],
        policy.inner(np.array([[0.0, 0, 3, 4]]))[0]['mean'][0],
        rtol=1e-5,
    )


def test_the_prior_is_standard_normal_by_hand_too():
    policy = papers_pearl(ToyEnv)[0].policy
    policy.reset_belief(2000)
    np.testing.assert_allclose(
        [policy.z.mean(), policy.z.std(), policy.compute_kl_div()], [0, 1, 0], atol=0.05
    )
    with pytest.raises(ValueError, match=r'\(tasks, steps, 4\), but got \(1, 2, 3\)'):
        policy.infer_posterior(np.zeros((1, 2, 3)))
    policy.reset_belief()
    step = {'observation': np.zeros(2), 'next_observation': np.ones(2), 'action': np.ones(1)}
    policy.update_context(TimeStep(env_spec=ToyEnv(), reward=7, step_type=StepType.MID, **step))
    assert policy.context.tolist() == [[[0, 0, 1, 7]]]


def test_the_context_buffer_holds_prior_and_posterior_steps_and_the_other_gains_all():
    sizes = {'num_steps_prior': 20, 'num_steps_posterior': 10, 'num_extra_rl_steps_posterior': 30}
    algo, env = small_algo('pearl', paying, num_tasks_sample=4, num_initial_steps=5, **sizes)
    trainer, firsts = TFTrainer(show_progress=False), []
    trainer.setup(without_updates(algo), env)
    obtain = trainer.obtain_episodes

    def spy(*args, **kwargs):
        batch = obtain(*args, **kwargs)
        firsts.append(
            (len(batch.rewards) // 4, bool(batch.agent_infos['state'][batch.starts].any()))
        )
        return batch

    trainer.obtain_episodes = spy
    trainer.train(2)
    assert firsts == [(5, False)] + 2 * ([(20, False)] + 8 * [(5, True)])
    assert [len(buffer) for buffer in algo.context_buffers] == [30] * 4
    assert [len(buffer) for buffer in algo.replay_buffers] == [5 + 2 * 60] * 4
    for task, buffer in zip(algo.task_sampler.tasks, algo.replay_buffers, strict=True):
        assert buffer.sample_path()['rewards'][0] == pytest.approx(task + 1)


@pytest.mark.parametrize(
    ('flags', 'sizes'),
    [({'use_next_obs_in_context': True}, (6, 4)), ({'use_information_bottleneck': False}, (4, 2))],
)
@pytest.mark.usefixtures('no_xla')
def test_each_flag_sizes_the_encoder_and_trains_on_episodes_of_any_length(flags, sizes):
    def make():
        return ToyEnv(limit=10, terminates=lambda env: env.t == (1, 3, 7)[int(3 * env.task)])

    algo, env = papers_pearl(make, env=SetTaskSampler(make).fixed([0.1, 0.5, 0.9]), **flags)
    encoder = algo.policy.context_encoder
    assert (encoder.input_dim, encoder.output_dim) == sizes
    before = weights(encoder)
    train(algo, env)
    assert np.isfinite(weights(algo.policy)).all()
    assert (weights(encoder) != before).any()
    assert [len(buffer.sample_path()['rewards']) for buffer in algo.replay_buffers] == [1, 3, 7]
    algo.policy.save('policy.keras')
    np.testing.assert_array_equal(
        weights(keras.saving.load_model('policy.keras')), weights(algo.policy)
    )


def test_where_the_gradients_flow():
    rng = np.random.default_rng(0)
    shapes = {
        'observations': (6, 2),
        'next_observations': (6, 2),
        'actions': (6, 1),
        'noise': (6, 1),
    }
    shapes |= {'rewards': (6,), 'context': (2, 5, 7), 'latent_noise': (2, 2)}
    rows = {name: tf.constant(rng.normal(size=shape), 'float32') for name, shape in shapes.items()}
    rows['terminals'] = tf.zeros(6)
    algo, _ = small_algo('pearl', ToyEnv)
    learner, policy = algo.learner, randomize(algo.policy)
    assert (weights(learner.qf) != weights(learner.qf2)).any()

    def gradient(loss, model):
        parts = value_and_gradients(loss, trainable_variables(model))[1]
        return np.concatenate([np.ravel(part) for part in parts])

    critic = lambda: learner.critic_loss(rows)  # noqa: E731
    actor = lambda: learner.policy_loss(rows, learner.critic_loss(rows)[1])  # noqa: E731
    both, learner.kl_lambda = gradient(critic, policy.context_encoder), 0
    assert gradient(critic, policy.context_encoder).any()
    assert (gradient(critic, policy.context_encoder) != both).any()
    assert not gradient(actor, policy.context_encoder).any()
    assert not gradient(critic, policy.inner).any()
    assert not gradient(critic, learner.vf).any()
    found = set()
    for learner.regularizers in ([0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]):
        found.add(gradient(actor, policy.inner).tobytes())
    assert len(found) == 4


def test_a_time_limit_bootstraps():
    make = lambda: ToyEnv(observation=lambda env: np.zeros(2, 'f'))  # noqa: E731
    settings = {'discount': 0.9, 'reward_scale': 1.0, 'soft_target_tau': 0.1}
    settings |= {'num_steps_per_epoch': 1500, 'qf_lr': 5e-3, 'vf_lr': 5e-3}
    train(*small_algo('pearl', make, **settings), folder='run')
    row = {key: float(value) for key, value in progress('run')[-1]}
    assert row['QFunction/AverageQ'] == pytest.approx(10 + 9 * row['Policy/Entropy'], rel=0.05)


def test_the_specs_keep_the_real_bounds():
    env = ToyEnv(spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (4,))), WIDE)
    augmented, value = PEARL.augment_env_spec(env, 5), PEARL.get_env_spec(env, 5, 'vf')
    assert (augmented.observation_space.flat_dim, augmented.action_space) == (12, WIDE)
    assert (value.observation_space.flat_dim, value.action_space.flat_dim) == (7, 5)
    encoder = PEARL.get_env_spec(env, 5, 'encoder')
    assert (encoder.observation_space.flat_dim, encoder.action_space.flat_dim) == (10, 10)


def test_live_envs_scale_with_the_batch_and_an_algorithm_pickles():
    def make():
        built.append(ToyEnv())
        return built[-1]

    built = []
    algo, _ = small_algo('pearl', make, env=SetTaskSampler(make).sample(100), num_tasks_sample=3)
    before = len(built)
    train(without_updates(algo), None, n_epochs=3)
    assert len(built) - before <= 5
    assert all(len(buffer) for buffer in algo.replay_buffers)

    tasks = SetTaskSampler(PointEnv)
    algo = PEARL(tasks.sample(100), test_env_sampler=tasks, num_test_tasks=2)
    twin = pickle.loads(pickle.dumps(algo))
    np.testing.assert_array_equal(weights(twin.policy), weights(algo.policy))
    np.testing.assert_array_equal(weights(twin.learner.vf), weights(algo.learner.vf))
    assert len(pickle.dumps(algo.replay_buffers)) < 200 * 100


def sized(cls, spec):
    return cls(spec, hidden_sizes=())


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'num_train_tasks': 5}, 'is 5, but env has only 4'),
        ({'inner_policy': sized(TanhGaussianMLPPolicy, ToyEnv())}, 'take 4 inputs .* takes 2'),
        (
            {'qf': sized(ContinuousMLPQFunction, PEARL.augment_env_spec(ToyEnv(), 3))},
            'qf must take 4 .* takes 5',
        ),
        (
            {'vf': sized(ContinuousMLPQFunction, PEARL.get_env_spec(ToyEnv(), 3, 'vf'))},
            '2 latent inputs, but takes 2 and 3',
        ),
        ({'env': SetTaskSampler(ToyEnv)}, r'sample\(num_train_tasks\)'),
        (
            {'env': [ToyEnv(action_space=spaces.Discrete(2))], 'inner_policy': None},
            'use PPO or RL2PPO',
        ),
        ({'env': [normalize(ToyEnv())]}, 'wrapped in'),
        ({'embedding_mini_batch_size': 1}, 'must equal'),
        ({'use_information_bottleneck': False, 'kl_lambda': 0.1}, 'no effect'),
        ({'num_steps_prior': 0, 'num_steps_posterior': 0}, 'num_steps_prior'),
        ({'test_env_sampler': SetTaskSampler(ToyEnv)}, 'num_test_tasks'),
        ({'num_test_tasks': 3}, 'no effect'),
        ({'batch_size': 10**8}, 'at most'),
    ],
)
def test_an_argument_that_cannot_work_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TFTrainer().setup(*small_algo('pearl', ToyEnv, **arguments))


def test_a_plan_or_an_encoder_that_cannot_work_is_refused():
    algo, env = small_algo('pearl', ToyEnv, replay_buffer_size=10**14)
    trainer = TFTrainer()
    trainer.setup(algo, env)
    with pytest.raises(ValueError, match='Leave it out'):
        trainer.train(1, batch_size=999)
    with pytest.raises(ValueError, match='replay_buffer_size'):
        trainer.train(10**12, batch_size=algo.batch_size)
    with pytest.raises(ValueError, match='map 4 inputs to 4 outputs, but maps 4 to 2'):
        ContextConditionedPolicy(2, MLPEncoder(4, 2), algo.policy.inner)


def test_the_critics_learn_from_an_entry_of_the_info_and_the_context_keeps_the_reward():
    def make(info=lambda env: {'hint': -7.0}):
        return normalize(ToyEnv(info=info), scale_reward=3)

    for key, expected in [('hint', -7), (None, 3)]:
        algo, drawn = small_algo('pearl', make, critic_reward_key=key)[0], {}
        algo.updates.run = lambda n, size, draw, drawn=drawn: drawn.update(draw(n))
        train(algo, None, n_epochs=1)
        assert set(drawn['rewards'].ravel()) == {expected}
        assert set(drawn['context'][..., 3].ravel()) == {3}

    for info in (lambda env: {'other': 1}, lambda env: {'hint': 1.0} if env.t > 1 else {}):
        algo, _ = small_algo('pearl', lambda info=info: make(info), critic_reward_key='hint')
        with pytest.raises(ValueError, match="every step's info"):
            train(algo, None, n_epochs=1)


def test_unpaid_steps_can_be_left_out_of_beliefs_and_unpaid_tasks_out_of_updates():
    def make():
        def reward(env, action):
            return float(env.task > 0.5 and env.t == 2)

        return ToyEnv(reward=reward, observation=lambda env: np.full(2, env.task, 'f'))

    tasks = SetTaskSampler(make).fixed([0.1, 0.7, 0.3, 0.9])
    for used, trained_on in [(False, [0.7, 0.9]), (True, [0.1, 0.3, 0.7, 0.9])]:
        sizes = {'env': tasks, 'embedding_batch_size': 40, 'meta_batch_size': 20}
        algo, drawn = papers_pearl(make, use_zero_rewards_in_context=used, **sizes)[0], {}
        algo.updates.run = lambda n, size, draw, drawn=drawn: drawn.update(draw(n))
        train(algo, None, n_epochs=1)
        np.testing.assert_allclose(np.unique(drawn['observations']), trained_on)

        policy, context = randomize(pickle.loads(pickle.dumps(algo.policy))), drawn['context'][0]
        context[0, :, -1] = 0
        policy.infer_posterior(context)
        np.testing.assert_allclose(policy.posterior(context)[1], policy.z_vars, rtol=1e-4)
        assert (policy.z_vars == 1).all(axis=1).tolist()[:2] == [not used, False]

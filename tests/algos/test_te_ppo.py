import pickle

import keras
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, load_agent, set_seed
from metarl_tf.algos import PPO, TEPPO
from metarl_tf.baselines import LinearMultiFeatureBaseline
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs import MultiEnvWrapper, PointEnv
from metarl_tf.ops.linear import flatten, value_and_gradients
from metarl_tf.ops.windows import windows_after
from metarl_tf.policies import GaussianMLPTaskEmbeddingPolicy
from tests.algos.rows import rows_of
from tests.toys import ToyEnv, progress, ragged, randomize, small_algo, train, weights

OFF = {'policy_ent_coeff': 0.0, 'encoder_ent_coeff': 0.0, 'inference_ce_coeff': 0.0}


def prepared(**kwargs):
    """Return an algorithm with random weights, a batch, and its rows."""
    make = lambda: ToyEnv(terminates=ragged, reward=lambda env, a: a[0])  # noqa: E731
    algo, env = small_algo('te_ppo', make, **kwargs)
    randomize(algo.policy, 0.3)
    trainer = TFTrainer()
    trainer.setup(algo, env)
    batch = trainer.obtain_episodes(0, 100)
    return algo, batch, rows_of(algo, batch)[0]


@pytest.mark.usefixtures('eager')
def test_each_episode_acts_on_one_latent_of_its_own_task_and_the_first_ratio_is_one():
    algo, batch, rows = prepared(**OFF | {'inference_ce_coeff': 2.0}, gae_lambda=0, discount=0)
    infos, real = batch.agent_infos, rows['mask'].numpy() > 0
    assert real.ndim == 1  # A row is a step, so minibatch_steps counts steps.
    latents, tasks = infos['latent'], batch.env_infos['task_id']
    np.testing.assert_array_equal(latents, np.repeat(latents[batch.starts], batch.lengths, axis=0))
    means, deviations = algo.policy.embeddings()
    noise = ((latents - means[tasks]) / deviations[tasks])[batch.starts]
    expected = [next(algo.policy.actor().noise(s))[-2:] for s in batch.episode_infos['noise_seed']]
    np.testing.assert_allclose(noise, expected, atol=1e-4)

    acted = algo.policy.head.distribution(infos).log_prob(batch.actions)
    np.testing.assert_allclose(rows['old_log_probs'][real], acted, atol=1e-4)
    inferred = algo.inference.head.distribution({k: v[real] for k, v in rows['inferred'].items()})
    rewards = batch.rewards + 2 * inferred.log_prob(latents)
    np.testing.assert_allclose(rows['returns'][real], rewards, atol=1e-4)


@pytest.mark.usefixtures('eager')
def test_each_term_reaches_the_encoder():
    algo, _, rows = prepared(**OFF)

    def gradient(advantages=0.0):
        data = rows | {'advantages': advantages * rows['advantages']}
        variables = algo.policy.encoder.trainable_variables
        return flatten(value_and_gradients(lambda: algo.loss(data), variables)[1]).numpy()

    assert not gradient().any()
    assert gradient(advantages=1.0).any()
    algo.inference_ce_coeff, algo.stop_ce_gradient = 1.0, True
    assert not gradient().any()
    algo.stop_ce_gradient = False
    assert gradient().any()


@pytest.mark.usefixtures('no_xla')
def test_the_task_reward_alone_parts_the_embeddings_and_entropy_widens_them():
    def run(encoder_ent_coeff, learn_embedding=True):
        set_seed(0)
        envs = [ToyEnv(limit=1, reward=lambda e, a, g=g: -abs(a[0] - g)) for g in (-0.7, 0.7)]
        env = MultiEnvWrapper(envs, mode='vanilla')
        spec = TEPPO.get_encoder_spec(env.task_space, 1)
        encoder = GaussianMLPEmbedding(spec, hidden_sizes=(), output_w_init='zeros')
        encoder.trainable = learn_embedding
        policy = GaussianMLPTaskEmbeddingPolicy(
            env, encoder, hidden_sizes=(), output_w_init=keras.initializers.Constant(0.2)
        )
        algo = TEPPO(
            env,
            policy,
            LinearMultiFeatureBaseline(env, ['tasks']),
            optimizer_args={'learning_rate': 0.02, 'n_minibatches': 1},
            inference_optimizer_args={'max_optimization_epochs': 1, 'n_minibatches': 1},
            **OFF | {'encoder_ent_coeff': encoder_ent_coeff},
        )
        train(algo, env, n_epochs=25, batch_size=128, folder='run')
        return dict(progress('run')[-1])

    wide, frozen, plain = run(1.0), run(0.0, learn_embedding=False), run(0.0)
    assert float(plain['Evaluation/AverageReturn']) > -0.2
    assert float(frozen['Evaluation/AverageReturn']) < -0.6
    assert float(wide['Embedding/Task0/Std0']) > 2 * float(plain['Embedding/Task0/Std0'])

    agent, observation = load_agent('run'), np.zeros(2)
    with pytest.raises(RuntimeError, match='new_task'):
        agent.act(observation)
    means = [float(plain[f'Embedding/Task{task}/Mean0']) for task in (0, 1)]
    for task, goal in enumerate((-0.7, 0.7)):
        agent.new_task(task)
        assert agent.act(observation) == pytest.approx(goal, abs=0.15)
        agent.new_task(latent=[means[1 - task]])
        assert agent.act(observation) == pytest.approx(-goal, abs=0.2)
    with pytest.raises(ValueError, match='1 finite numbers'):
        agent.new_task(latent=[0, 0])


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 6), st.integers(1, 3))
def test_windows_never_cross_episodes(lengths, size, stride):
    episodes = [100 * i + np.arange(n + 1.0)[:, None] for i, n in enumerate(lengths)]
    expected = [
        [seen[max(t - stride * back, 0)] for back in reversed(range(size))]
        for seen in episodes
        for t in range(1, len(seen))
    ]
    steps, lasts = np.concatenate([e[:-1] for e in episodes]), np.array([e[-1] for e in episodes])
    found = windows_after(steps, lasts, np.array(lengths), size, stride)
    np.testing.assert_array_equal(found, expected)


def test_the_linear_baseline_can_value_a_place_differently_for_each_task():
    rng = np.random.default_rng(0)
    tasks, x = rng.integers(2, size=400), rng.normal(size=(400, 2))
    path = {'observations': x, 'tasks': np.eye(2)[tasks], 'returns': (2 * tasks - 1) * x[:, 0]}
    for features, fits in [(['observations', 'tasks'], True), (None, False)]:
        baseline = LinearMultiFeatureBaseline(ToyEnv(), features)
        assert not baseline.predict(path).any()
        baseline.fit([path])
        assert np.allclose(baseline.predict(path), path['returns'], atol=0.2) == fits


def test_the_policy_acts_by_hand_and_round_trips():
    policy = randomize(small_algo('te_ppo', PointEnv)[0].policy)
    policy.save('policy.keras')
    mean = policy.get_action_given_latent([1, 2], [0.5, 0.5])[1]['mean']
    for twin in (pickle.loads(pickle.dumps(policy)), keras.saving.load_model('policy.keras')):
        np.testing.assert_array_equal(weights(twin), weights(policy))
        actions, info = twin.get_actions_given_latents([[1, 2]] * 3, [[0.5, 0.5]] * 3)
        assert (actions.shape, info['mean'][2].tolist()) == ((3, 2), mean.tolist())
    for task in (1, [0, 1, 0]):
        np.testing.assert_array_equal(policy.get_latent(task)[1]['mean'], policy.embeddings()[0][1])
        assert policy.get_action_given_task([1, 2], task)[0].shape == (2,)
    assert policy.get_action([1, 2, 0, 1, 0])[0].shape == (2,)
    with pytest.raises(ValueError, match="task's code"):
        policy.get_action([1, 2])


def test_parts_that_do_not_fit_are_refused():
    algo, env = small_algo('te_ppo', PointEnv)
    policy = algo.policy
    wide = GaussianMLPEmbedding(TEPPO.get_infer_spec(env, 3, 4))
    other = GaussianMLPEmbedding(TEPPO.get_infer_spec(ToyEnv(spaces.Discrete(4)), 2, 4))
    for build, message in [
        (lambda: TEPPO(env, policy, inference=wide), 'latents of 3'),
        (lambda: TEPPO(env, policy, inference=other), 'get_infer_spec'),
        (lambda: TEPPO(env, policy.inner), 'TaskEmbeddingPolicy'),
        (lambda: PPO(env, policy), 'TEPPO'),
        (lambda: small_algo('ppo', PointEnv, baseline=algo.baseline), 'tasks'),
        (lambda: TFTrainer().setup(algo, PointEnv()), 'embeds 3 tasks'),
        (lambda: TFTrainer().setup(algo, MultiEnvWrapper([PointEnv()], mode='vanilla')), 'has 1'),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            build()

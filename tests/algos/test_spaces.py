"""Actions of any mix, and pictures."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import EnvSpec, TFTrainer, check_env, set_seed
from metarl_tf.algos import PPO, RL2PPO
from metarl_tf.algos.shared.layout import Layout
from metarl_tf.core import pictures
from metarl_tf.core import spaces as ours
from metarl_tf.envs import GymEnv, RL2Env, normalize
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.networks.settings import layers_in
from metarl_tf.policies import MLPPolicy
from metarl_tf.sampler import FragmentWorker, LocalSampler
from tests.algos.rows import rows_of
from tests.toys import (
    ALGORITHMS,
    MAML,
    ToyEnv,
    progress,
    randomize,
    sample,
    small_algo,
    train,
    weights,
)

ACTIONS = spaces.Dict(
    move=spaces.Box(0, 10, (2,), np.float64),
    keys=spaces.MultiBinary((2, 1)),
    tool=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 4], dtype=np.int32)]),
)


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


SCENE = spaces.Dict(a=spaces.Discrete(3), eye=picture(7, 6, 3), z=spaces.Box(5, 9, (2,)))


def score(env, action):
    tool, grip = action['tool']
    assert (action['move'].dtype, action['keys'].dtype, grip.dtype) == ('f8', 'i1', 'i4')
    right = [tool == 3, *(grip == [0, 3]), *(action['keys'][:, 0] == [1, 0])]
    return sum(right) - np.abs(action['move'] - [8, 2]).sum() / 3


def test_every_part_of_an_action_is_learned_and_reaches_the_env_in_its_own_form():
    env = ToyEnv(action_space=ACTIONS, reward=score, limit=1)
    assert 'actions' not in [finding.kind for finding in check_env(env)]
    policy = MLPPolicy(env, hidden_sizes=())
    steps = {'learning_rate': 0.02, 'n_minibatches': 1}
    train(PPO(env, policy, discount=0, optimizer_args=steps), env, 8, 200)
    assert sample(env, policy, 20, worker_args={'deterministic': True}).rewards.min() > 4.3


@pytest.mark.parametrize('space', [ACTIONS, ACTIONS['keys'], ACTIONS['tool']], ids=str)
def test_samples_and_the_updates_densities_agree_with_the_distribution(space):
    env = ToyEnv(action_space=space, observation=lambda env: np.ones(2, 'f'), limit=3000)
    policy, other = (randomize(MLPPolicy(env, hidden_sizes=()), scale) for scale in (0.5, 0.3))
    head, inputs = policy.head, np.ones((1, 2), 'f')
    events, (exact, exact_other) = (
        head.events(sample(env, policy).actions),
        (x.distribution(inputs) for x in (policy, other)),
    )
    density, density_other = (head.density(x(inputs)[0]) for x in (policy, other))
    np.testing.assert_allclose(density.log_prob(events), exact.log_prob(events), atol=1e-4)
    np.testing.assert_allclose(density.entropy(), exact.entropy(), rtol=1e-5)
    divergence = exact.kl_divergence(exact_other)
    np.testing.assert_allclose(density.kl_divergence(density_other), divergence, atol=1e-5)
    assert -np.mean(density.log_prob(events)) == pytest.approx(float(exact.entropy()[0]), abs=0.1)


def test_rl2_shows_the_previous_action_as_the_env_got_it():
    env = RL2Env(ToyEnv(action_space=ACTIONS))
    batch, space = sample(env), env.spec.action_space
    taken = ours.clip(space, ours.rows_of(space, batch.actions, keep_floats=True))
    shown = batch.observations[1:, 2:-2]
    np.testing.assert_allclose(shown, ours.flat_rows(space, taken)[:-1], rtol=1e-6)
    assert shown.shape[1] == 2 + 2 + 3 + 6


@pytest.mark.usefixtures('no_xla')
@pytest.mark.parametrize('name', ['trpo', 'ppo'])
def test_mixed_actions_and_pictures_resume_exactly_in_mid_episode(name):
    def make():
        return normalize(RL2Env(ToyEnv(SCENE, ACTIONS, 7, score)), normalize_obs='vectors')

    algo, env = small_algo(name, make, n_envs=2, **{'baseline': None} if name == 'ppo' else {})
    train(algo, env, 3, 10, 'whole', worker_class=FragmentWorker)
    trainer = TFTrainer('fork', show_progress=False)
    trainer.restore('whole', 2)
    trainer.resume(3)
    assert progress('fork') == progress('whole')


@pytest.mark.parametrize(
    ('space', 'expected'),
    [
        (picture(84, 84), True),
        (picture(4, 84, 84), True),
        (picture(2, 30, 40, 3), True),
        (picture(4, 3, 30, 40), True),
        (spaces.Box(0, 1, (40, 40), np.uint8), False),
        (picture(128), False),
        (picture(4, 4, 3), False),
        (spaces.Box(0, 9, (8, 8), np.uint8), False),
        (spaces.Box(0, 255, (8, 8, 3)), False),
    ],
)
def test_a_picture_gets_an_encoder_that_acts_as_it_trains_row_by_row(space, expected):
    policy = MLPPolicy(EnvSpec(spaces.Tuple([spaces.Box(-1, 1, (2,)), space]), spaces.Discrete(2)))
    assert isinstance(policy.body.trunk, PictureEncoder) == expected
    if expected:
        width, found = policy.observation_space.flat_dim, policy.body.trunk.pictures
        flat, state = (
            np.random.default_rng(0).integers(256, size=(3, width)).astype('f'),
            np.zeros((3, 0), 'f'),
        )
        flat[:, :2] /= 256
        twin = policy.body.to_numpy()
        for inputs in (flat, pictures.pack(found, flat)):
            np.testing.assert_allclose(
                policy.body(inputs, state)[0], twin(flat, state)[0], atol=1e-4
            )
        np.testing.assert_array_equal(twin(flat[1:2], state[:1])[0], twin(flat, state)[0][1:2])


LEAVES = st.sampled_from([picture(5, 5), picture(5, 6, 2), *ACTIONS.values(), *SCENE.values()])


@given(st.lists(LEAVES, min_size=1, max_size=4), st.integers(0, 99))
def test_packing_and_flattening_lose_nothing(parts, seed):
    given = spaces.Tuple(parts, seed=seed)
    space, values = ours.to_akro(given), [given.sample() for _ in range(3)]
    rows = ours.rows_of(space, values)
    np.testing.assert_equal(ours.unflat_rows(space, ours.flat_rows(space, rows)), rows)
    flat, found = ours.network_input(space, values), pictures.pictures_in(space)
    np.testing.assert_array_equal(pictures.unpack(found, pictures.pack(found, flat)), flat)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('name', [name for name in ALGORITHMS if name not in MAML])
def test_every_algorithm_trains_its_picture_encoders_and_keeps_bytes(name):
    def make():
        return normalize(ToyEnv(SCENE, reward=lambda env, a: a[0]), normalize_obs='vectors')

    few = {'max_optimization_epochs': 1, 'n_minibatches': 2}
    if 'ppo' in name or name == 'varibad':
        parts = {'optimizer_args': few}
    elif 'trpo' in name:
        parts = {'optimizer_args': {'cg_iters': 1}}
    else:
        parts = {'num_steps_per_epoch': 2} if name == 'pearl' else {'n_train_steps': 1}
    if name == 'te_ppo':
        parts |= {'inference': None, 'baseline': None, 'inference_optimizer_args': few}
    algo, env = small_algo(name, make, **parts)
    critics = [getattr(getattr(algo, 'learner', algo), 'qf', None)]
    encoders = [x for x in layers_in(algo.policy, *critics) if isinstance(x, PictureEncoder)]
    assert len(encoders) == {'pearl': 3, 'diayn': 3, 'varibad': 2}.get(
        name, 1 + (critics[0] is not None)
    )
    before = [weights(encoder) for encoder in encoders]
    train(algo, env, 1, 20, 'run')
    assert all((weights(x) != old).any() for x, old in zip(encoders, before, strict=True))
    assert algo.policy.statistics['observation'].mean.shape == (5,)
    if critics[0] is not None:
        buffer = algo.replay_buffers[0] if name == 'pearl' else algo.replay_buffer
        stored = buffer.sample_transitions(1)['observations']
        floats = 5 + {'mtsac': 2, 'rl2_sac': 3}.get(name, 0)
        assert (stored.dtype, stored.shape[1]) == (np.uint8, 126 + 4 * floats)


@pytest.mark.parametrize(('trunk', 'low', 'high'), [('pictures', 0.9, 1), ('blind', 0.3, 0.7)])
def test_a_policy_learns_where_in_a_picture_a_spot_is(trunk, low, high):
    def look(env):
        env.side, image = env.np_random.integers(2), np.zeros((26, 26), np.uint8)
        row, column = env.np_random.integers(20), 18 * env.side + env.np_random.integers(4)
        image[row : row + 4, column : column + 4] = 255 * (trunk == 'pictures')
        return image

    reward = lambda env, action: float(action == env.side)  # noqa: E731
    env = ToyEnv(picture(26, 26), spaces.Discrete(2), 10, reward, observation=look)
    steps = {'max_optimization_epochs': 4, 'n_minibatches': 4, 'learning_rate': 1e-3}
    algo = PPO(env, MLPPolicy(env), discount=0, optimizer_args=steps)
    train(algo, env, 8, 200)
    assert low <= sample(env, algo.policy, 200).rewards.mean() <= high


def test_pictures_take_under_three_times_their_bytes_on_its_way_to_the_update(monkeypatch):
    monkeypatch.setattr('metarl_tf.sampler.storage._BLOCK_BYTES', 2**20)
    set_seed(0)
    tasks = SetTaskSampler(lambda: ToyEnv(picture(84, 84, 3), limit=60))
    algo = RL2PPO(task_sampler=tasks, meta_batch_size=8)
    sampler = LocalSampler(None, algo.wrap_tasks(tasks.sample(8)))
    sampler.adopt(algo)
    tracemalloc.start()
    try:
        batch = sampler.obtain_samples()
        sequences = algo.experience.cut(algo, batch)
        rows = Layout(sequences, algo.capacities).table({}, {}, ()).columns['observations']
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch.observations[0][0].dtype == np.uint8 == rows.dtype.as_numpy_dtype
    assert peak < 2.5 * len(batch.rewards) * 84 * 84 * 3


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('name', ['ppo', 'rl2_ppo'])
def test_pictures_are_looked_at_a_few_at_a_time_with_the_same_result(name, monkeypatch):
    algo, env = small_algo(name, lambda: ToyEnv(picture(6, 6)), baseline=None)
    trainer, look, sizes = TFTrainer(), algo.compiled_look, []
    trainer.setup(algo, env)
    batch = trainer.obtain_episodes(0, 20 if name == 'ppo' else None)
    whole, _ = rows_of(algo, batch)
    monkeypatch.setattr('metarl_tf.algos.shared.policy_gradient.LOOK_BYTES', 7 * 36)

    def noting(table, *place):
        sizes.append(int(np.size(table.chunk(*place)['mask'])))
        return look(table, *place)

    algo.compiled_look = noting
    parts, _ = rows_of(algo, batch)
    assert max(sizes) <= 10 < sum(sizes)
    np.testing.assert_allclose(parts['old_log_probs'], whole['old_log_probs'], atol=1e-5)


def test_standardising_pictures_is_kept_and_says_what_it_costs():
    with pytest.warns(UserWarning, match="normalize_obs='vectors'"):
        env = normalize(ToyEnv(picture(6, 6)), normalize_obs=True)
    assert env.reset()[0].dtype == np.float32


def test_text_is_refused_by_its_key_with_a_remedy():
    env = ToyEnv(spaces.Dict(eye=picture(6, 6), mission=spaces.Text(9)))
    with pytest.raises(TypeError, match=r"'mission'.*FilterObservation\(env, \['eye'\]\)"):
        GymEnv(env)

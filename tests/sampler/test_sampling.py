import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import EpisodeBatch, StepType, set_seed
from metarl_tf.envs import GymEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import EnvPoolSampler, SetTaskSampler
from metarl_tf.outcomes import outcomes
from metarl_tf.sampler import DefaultWorker, FragmentWorker, LocalSampler, RL2Worker, workers
from metarl_tf.saving import get_state, set_state
from tests.toys import Robot, ToyEnv, counter, ragged, randomize, sample, small_policy


def assert_same(first, second, names=('observations', 'actions', 'rewards', 'step_types')):
    for name in names:
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def test_a_time_limit_keeps_the_true_final_observation():
    batch = sample(ToyEnv(observation=counter), steps=10, n_envs=1)
    assert batch.step_types.tolist() == [0, 1, 1, 1, StepType.TIMEOUT] * 2
    np.testing.assert_allclose(batch.next_observations[:, 0] * 100, [1, 2, 3, 4, 5] * 2, rtol=1e-6)


def test_envs_get_actions_within_bounds_and_the_batch_gets_them_as_sampled():
    env = ToyEnv(reward=lambda env, action: action[0])
    batch = sample(env, small_policy(env, init_std=3), steps=100)
    assert np.abs(batch.actions).max() > 1
    np.testing.assert_array_equal(batch.rewards, np.clip(batch.actions[:, 0], -1, 1))


class Untidy(ToyEnv):
    def __init__(self):
        super().__init__()
        self.array, self.shared_info = np.zeros(2, 'f'), {'where': np.zeros(1)}

    def observe(self):
        self.array[:] = self.shared_info['where'][0] = self.t
        return self.array

    def step(self, action):
        action[:] = 0
        return *super().step(action)[:4], self.shared_info


@pytest.mark.parametrize('wrap', [GymEnv, RL2Env, lambda env: normalize(env, normalize_obs=True)])
def test_an_env_that_reuses_its_arrays_cannot_change_what_is_stored(wrap):
    batch = sample(wrap(Untidy()), steps=10, n_envs=1)
    assert batch.raw_observations[:, 0].tolist() == [0, 1, 2, 3, 4] * 2
    assert batch.raw_last_observations[:, 0].tolist() == [5, 5]
    assert batch.env_infos['where'][:, 0].tolist() == [1, 2, 3, 4, 5] * 2
    assert batch.actions.all()
    if wrap is RL2Env:
        np.testing.assert_array_equal(batch.observations[1:5, 2], batch.actions[:4, 0].clip(-1, 1))


def odd_info(env):
    last = {'success': True, 'score': 2.5, 'deep': {'x': [1, 2]}} if env.t == 2 else {}
    return {'name': 'toy', 'nothing': None} | last


def test_infos_with_gaps_stay_aligned():
    batch = sample(ToyEnv(limit=2, info=odd_info), steps=4)
    expected = {
        'name': ['toy'] * 4,
        'nothing': [None] * 4,
        'success': [False, True] * 2,
        'score': [np.nan, 2.5] * 2,
        'deep': {'x': [[0, 0], [1, 2]] * 2},
    }
    np.testing.assert_equal(batch.env_infos, expected)


def test_slots_and_seeds_share_no_stream():
    env, firsts, noises = ToyEnv(), [], []
    for seed in (1, 2):
        set_seed(seed)
        batch = sample(env, n_envs=32)
        firsts += batch.observations[batch.starts, 0].tolist()
        noises += (batch.actions - batch.agent_infos['mean'])[batch.starts, 0].tolist()
    assert len(set(firsts)) == len(set(noises)) == 64


def test_results_depend_on_neither_the_workers_nor_how_many_envs_are_live(monkeypatch):
    env = RL2Env(ToyEnv(terminates=ragged))
    policy = randomize(small_policy(env, memory=True))
    settings = {'steps': 70, 'n_envs': 7, 'worker_class': RL2Worker}
    together = sample(env, policy, **settings)
    assert_same(sample(env, policy, n_workers=3, **settings), together)
    monkeypatch.setattr(workers, 'MAX_LIVE_ENVS', 2)
    assert_same(sample(env, policy, **settings), together)


def test_an_env_that_cannot_be_copied_takes_the_slots_in_turn():
    policy = small_policy(Robot())
    assert_same(sample(Robot(), policy, n_envs=3), sample(Robot, policy, n_envs=3))
    with pytest.raises(ValueError, match='n_envs=1'):
        sample(Robot(), n_envs=3, worker_class=FragmentWorker)


def task_of(env, action):
    return env.task


@pytest.mark.parametrize('one_instance', [False, True])
def test_a_task_is_constant_within_a_trial_and_differs_between_trials(one_instance):
    toy = ToyEnv(reward=task_of)
    tasks = SetTaskSampler(lambda: RL2Env(GymEnv(toy if one_instance else ToyEnv(reward=task_of))))
    policy = randomize(small_policy(tasks.sample(1)[0](), memory=True))
    sampler = LocalSampler(
        policy, tasks.sample(4), worker_class=RL2Worker, worker_args={'n_episodes_per_trial': 3}
    )
    for _ in range(2):
        updates = tasks.sample(4)
        batch = sampler.obtain_samples(env_update=updates)
        assert batch.rewards.reshape(4, 15).T.tolist() == [[u.task for u in updates]] * 15
        is_blank = ~batch.agent_infos['state'].any(axis=1) & ~batch.observations[:, 2:].any(axis=1)
        assert np.flatnonzero(is_blank).tolist() == [0, 15, 30, 45]


def test_only_envs_that_the_sampler_made_are_closed():
    made, own = [], ToyEnv()
    pool = EnvPoolSampler([own]).sample(2)
    sampler = LocalSampler(small_policy(own), [*pool, lambda: made.append(ToyEnv()) or made[-1]])
    assert len(sampler.obtain_samples().lengths) == 3
    sampler.shutdown_worker()
    assert [env.closed for env in (own, *made)] == [False, True]


def test_no_time_limit_is_refused_before_sampling():
    with pytest.raises(ValueError, match='max_episode_length'):
        sample(ToyEnv(limit=None, reward=None))
    assert sample(ToyEnv(limit=None), max_episode_length=3).lengths.tolist() == [3]


@pytest.mark.parametrize('wrap', [GymEnv, lambda env: normalize(env, normalize_obs=True)])
@pytest.mark.parametrize('bad', [np.nan, np.inf])
@pytest.mark.parametrize('step', [3, 5])
@pytest.mark.parametrize('kind', ['reward', 'observation'])
def test_a_value_that_is_not_finite_stops_at_once(kind, step, bad, wrap):
    def value(env, action=None):
        number = bad if env.t == step else 0.0
        return number if kind == 'reward' else np.full(2, number)

    with pytest.raises(FloatingPointError, match=f'ToyEnv returned the {kind} .* at step {step} '):
        sample(wrap(ToyEnv(**{kind: value})))


def test_sizes_past_the_limit_and_envs_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match='at most 50,000,000'):
        sample(ToyEnv(), steps=10**9)
    with pytest.raises(ValueError, match='pass the limit'):
        sample(ToyEnv(limit=10**9))
    with pytest.raises(ValueError, match='action_space'):
        sample(normalize(PointEnv()), small_policy(PointEnv()))
    with pytest.raises(ValueError, match='observation of shape'):
        sample(ToyEnv(observation=lambda env: np.zeros(3)))


def fragment_sampler(env, policy):
    return LocalSampler(policy, env, n_envs=3, worker_class=FragmentWorker)


def test_fragments_are_exact_and_add_up_to_the_same_episodes():
    env = ToyEnv(
        limit=9, terminates=ragged, reward=lambda e, a: a[0], info=lambda e: {'success': e.t == 2}
    )
    policy = randomize(small_policy(env, memory=True))
    whole, sampler = (
        fragment_sampler(env, policy).obtain_samples(0, 60),
        fragment_sampler(env, policy),
    )
    parts = [sampler.obtain_samples(0, 6) for _ in range(10)]
    assert {len(part.rewards) for part in parts} == {6}
    joined = EpisodeBatch.concatenate(*parts)
    joined = joined.select(np.argsort(joined.episode_infos['slot'], kind='stable'))
    assert_same(joined, whole)
    got, expected = outcomes(joined, 0.9), outcomes(whole, 0.9)
    for name in ('returns', 'discounted_returns', 'lengths', 'successes'):
        np.testing.assert_allclose(getattr(got, name), getattr(expected, name))
    assert len(sampler.obtain_samples(0, 7).rewards) == 7


@pytest.mark.parametrize(
    'make',
    [lambda: gymnasium.make('Pendulum-v1'), lambda: ToyEnv(spaces.Dict(a=spaces.Discrete(9)))],
)
def test_episodes_in_flight_are_restored_by_replay(make):
    policy = randomize(small_policy(make(), memory=True))
    first, second = fragment_sampler(make(), policy), fragment_sampler(make(), policy)
    for _ in range(2):
        first.obtain_samples(0, 6)
    set_state(second, get_state(first))
    assert_same(second.obtain_samples(0, 30), first.obtain_samples(0, 30))


def test_a_replay_that_differs_starts_new_episodes_and_says_so():
    rng = np.random.default_rng(0)
    env = ToyEnv(observation=lambda env: rng.normal(size=2))
    sampler = fragment_sampler(env, small_policy(env))
    sampler.obtain_samples(0, 6)
    sampler.shutdown_worker()
    with pytest.warns(UserWarning, match='inexact'):
        batch = sampler.obtain_samples(0, 15)
    assert outcomes(batch).returns.tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ('worker', 'lengths'),
    [
        (DefaultWorker(max_episode_length=4), [4]),
        (RL2Worker(n_episodes_per_trial=3), [5, 5, 5]),
        (FragmentWorker(n_envs=2, timesteps_per_call=3), [3, 3]),
    ],
)
def test_a_worker_can_be_driven_by_hand(worker, lengths):
    worker.update_agent(small_policy(ToyEnv()))
    worker.update_env(ToyEnv())
    first = worker.rollout()
    assert first.lengths.tolist() == lengths
    assert first.actions[0] != worker.rollout().actions[0]

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import TFTrainer, load_agent
from metarl_tf.algos import PPO
from metarl_tf.envs import (
    MultiEnvWrapper,
    PointEnv,
    RL2Env,
    TaskOnehotWrapper,
    normalize,
    round_robin_strategy,
    uniform_random_strategy,
)
from metarl_tf.sampler import FragmentWorker, LocalSampler, RL2Worker
from metarl_tf.saving import get_state, set_state
from tests.toys import MIXED, ToyEnv, progress, randomize, sample, small_algo, small_policy, train

pytestmark = pytest.mark.usefixtures('no_xla')


def paying(n, **kwargs):
    """Return envs that each pay their own number."""
    return [ToyEnv(reward=lambda env, action, i=i: float(i), **kwargs) for i in range(n)]


def every_other(num_tasks, last_task):
    return np.random.randint(num_tasks) if last_task is None else (last_task + 2) % num_tasks


@pytest.mark.parametrize('mode', ['add-onehot', 'vanilla', 'del-onehot'])
def test_by_hand_it_takes_the_tasks_in_turn_and_shows_them_as_its_mode_says(mode):
    envs = TaskOnehotWrapper.wrap_env_list(paying(3)) if mode == 'del-onehot' else paying(3)
    env = MultiEnvWrapper(envs, round_robin_strategy, mode, env_names=['a', 'b', 'c'])
    assert (env.task_space.shape, env.active_task_index) == ((3,), None)
    for task in (0, 1, 2, 0):
        env.reset()
        observation, reward, _, _, info = env.step(np.zeros(1, 'f'))
        assert env.observation_space.contains(observation)
        assert observation[2:].tolist() == (np.eye(3)[task].tolist() if 'add' in mode else [])
        assert (reward, info['task_id'], info['task_name']) == (task, task, 'abc'[task])
    assert env.reset(options={'task': 2})[1]['task_id'] == 2


def test_a_seeded_reset_draws_the_same_task():
    env = MultiEnvWrapper(paying(5))
    first, second = ([env.reset(seed=s)[1]['task_id'] for s in range(30)] for _ in range(2))
    assert first == second
    assert set(first) == set(range(5))


def test_each_env_keeps_its_time_limit_and_bounds_are_joined():
    envs = [ToyEnv(spaces.Box(-i, i, (2,)), limit=i) for i in (2, 4)]
    env = MultiEnvWrapper(envs, round_robin_strategy, 'vanilla')
    assert env.observation_space == spaces.Box(-4, 4, (2,))
    assert sample(env, n_envs=2).lengths.tolist() == [2, 4]


def test_any_observations_get_a_code():
    (build,) = TaskOnehotWrapper.wrap_env_cons_list([lambda: ToyEnv(MIXED)])
    env = build()
    observation, _ = env.reset(seed=0)
    assert (observation.shape, observation[-1]) == ((21,), 1)
    assert env.observation_space.contains(observation)


@pytest.mark.parametrize('strategy', [round_robin_strategy, uniform_random_strategy, every_other])
@pytest.mark.parametrize('worker', [None, FragmentWorker, RL2Worker])
def test_tasks_follow_from_the_slot_and_the_trial_alone(strategy, worker):
    def sampler():
        env = MultiEnvWrapper([normalize(e, 2.0, True) for e in paying(5)], strategy)
        return LocalSampler(policy, env, n_envs=2, worker_class=worker)

    policy = small_policy(MultiEnvWrapper(paying(5)))
    whole, resumed = sampler(), sampler()
    whole.obtain_samples(0, 34)
    set_state(resumed, get_state(whole))
    first, second = (each.obtain_samples(1, 200) for each in (whole, resumed))
    np.testing.assert_array_equal(first.observations, second.observations)
    tasks = first.episode_infos['task']
    assert set(tasks) == set(range(5))
    np.testing.assert_array_equal(first.raw_rewards, np.repeat(tasks, first.lengths))
    np.testing.assert_array_equal(first.observations[:, 2:].argmax(axis=1), first.rewards / 2)
    np.testing.assert_allclose(first.raw_observations, first.observations[:, :2], atol=1e-6)
    steps = np.diff(tasks[first.episode_infos['slot'] == 0]) % 5
    if strategy is not uniform_random_strategy:
        assert set(steps) == ({0, 2} if worker is RL2Worker else {2})


@pytest.mark.parametrize('name', ['ppo', 'trpo', 'td3', 'sac'])
def test_algorithms_train_on_it_and_log_each_task(name):
    def make():
        envs = [normalize(env, normalize_obs=True) for env in paying(3)]
        return MultiEnvWrapper(envs, env_names=['a', 'b', '=c'] if name != 'ppo' else None)

    train(*small_algo(name, make), n_epochs=1, batch_size=100, folder='run')
    row = dict(progress('run')[-1])
    names = ['Task #0', 'Task #1'] if name == 'ppo' else ['a', 'b']
    assert [float(row[f'{task}/AverageReturn']) for task in names] == [0, 5]
    assert name in ('ppo', 'trpo') or row['a/NumEpisodes'] == row['b/NumEpisodes'] == '1'
    assert not any(column.startswith('=') for column in row)


def test_an_agent_replays_each_tasks_code_and_action_bounds():
    def bare(i):
        return ToyEnv(action_space=spaces.Box(0, 10.0**i, (1,)), reward=lambda env, a: a[0])

    env = MultiEnvWrapper([normalize(bare(i)) for i in range(3)], round_robin_strategy)
    trainer = TFTrainer('run')
    trainer.setup(PPO(env, randomize(small_policy(env))), env)
    trainer.save()
    batch = sample(env, trainer.algo.policy, n_envs=3, worker_args={'deterministic': True})
    agent = load_agent('run')
    with pytest.raises(RuntimeError, match=r'new_task\(i\)'):
        agent.act(np.zeros(2))
    with pytest.raises(ValueError, match='at most 2'):
        agent.new_task(3)
    for task, first in enumerate(batch.starts):
        agent.new_task(task)
        assert agent.act(batch.observations[first, :2]) == batch.rewards[first]


@pytest.mark.parametrize(
    ('second', 'message'),
    [
        (ToyEnv(spaces.Box(-1, 1, (3,))), r"observation spaces.*'a'.*\(2,\).*'b'.*\(3,\)"),
        (ToyEnv(spaces.Discrete(2)), 'observation spaces.*Discrete'),
        (ToyEnv(action_space=spaces.Box(-2, 2, (1,))), "action spaces.*'a'.*'b'.*normalize"),
        (normalize(ToyEnv()), "wrappers.*'b'.*Normalize"),
        (MultiEnvWrapper([ToyEnv()], mode='vanilla'), 'itself'),
    ],
)
def test_envs_that_differ_are_refused_by_name(second, message):
    with pytest.raises(ValueError, match=message):
        MultiEnvWrapper([ToyEnv(), second], env_names=['a', 'b'])


def test_other_misuse_is_refused():
    class Deaf(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

    for arguments, message in [
        ({'env_names': ['a', 'a']}, 'different names'),
        ({'mode': 'onehot'}, 'add-onehot'),
        ({'mode': 'del-onehot'}, 'end with a code'),
        ({'sample_strategy': 'uniform'}, 'function'),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            MultiEnvWrapper(paying(2), **arguments)
    with pytest.raises(ValueError, match='pass the options'):
        sample(Deaf(MultiEnvWrapper(paying(9))), n_envs=9)
    with pytest.raises(ValueError, match='task_index'):
        TaskOnehotWrapper(ToyEnv(), 2, 2)


def test_it_pickles_and_passes_a_familys_task_to_all():
    env = pickle.loads(pickle.dumps(RL2Env(MultiEnvWrapper([PointEnv(), PointEnv()]))))
    env.set_task({'goal': (0, 5)})
    for task in (0, 1):
        env.reset(options={'task': task, 'new_trial': True})
        assert env.step(np.zeros(2))[1] == -5

import pickle
import random

import cloudpickle
import numpy as np
import pytest
from dowel import tabular

from metarl_tf import set_seed
from metarl_tf.envs import GymEnv, HalfCheetahDirEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import ConstructEnvsSampler, MetaEvaluator, SetTaskSampler
from tests.toys import ToyEnv, counter, progress, randomize, small_algo, train, weights


class GlobalTasks(ToyEnv):
    def sample_tasks(self, n):
        return [(np.random.random(), random.random(), self.np_random.random()) for _ in range(n)]


def test_tasks_follow_the_seed_and_leave_every_generator_as_it_was():
    env = GlobalTasks()
    env.reset(seed=0)

    def draw(seed):
        set_seed(seed)
        before = np.random.get_state(), random.getstate(), env.np_random.bit_generator.state
        tasks = [u.task for _ in 'ab' for u in SetTaskSampler(GlobalTasks, env=env).sample(3)]
        after = np.random.get_state(), random.getstate(), env.np_random.bit_generator.state
        np.testing.assert_equal(before, after)
        return tasks

    assert draw(1) == draw(1)
    assert len(np.unique(draw(1) + draw(2))) == 36


def test_split_gives_disjoint_sets_or_refuses():
    train_tasks, test_tasks = SetTaskSampler(ToyEnv).split(n_train=7, n_test=3)
    assert len({*train_tasks.tasks, *test_tasks.tasks}) == 10
    assert sorted(u.task for u in train_tasks.sample(14)) == sorted(train_tasks.tasks * 2)
    assert [part.n_tasks for part in train_tasks.split(5, 2)] == [5, 2]
    with pytest.raises(ValueError, match='found only 2'):
        SetTaskSampler(HalfCheetahDirEnv).split(2, 1)
    with pytest.raises(ValueError, match='at most 1,000,000'):
        train_tasks.sample(10**10)


def test_an_update_reuses_its_own_kind_of_env_and_keeps_its_task_through_a_pickle():
    first, second = SetTaskSampler(ToyEnv, wrapper=lambda env, task: RL2Env(env)).sample(2)
    env = first()
    again = pickle.loads(cloudpickle.dumps(second))(env)
    assert again.env is env.env
    assert (again.task, again.closed) == (second.task, False)
    other = ConstructEnvsSampler([PointEnv]).sample(1)[0](again)
    assert isinstance(other, PointEnv)
    assert again.closed


@pytest.mark.parametrize(
    ('argument', 'message'),
    [(PointEnv(), 'class or a function'), (lambda: GymEnv('Pendulum-v1'), 'no sample_tasks')],
)
def test_what_is_no_task_family_is_refused(argument, message):
    with pytest.raises(TypeError, match=message):
        SetTaskSampler(argument)


def steady():
    return ToyEnv(observation=counter, reward=lambda env, action: env.task * action[0])


def test_tests_are_free_of_noise_and_each_starts_from_the_adapted_state():
    algo, _ = small_algo('rl2_ppo', steady)
    before = weights(randomize(algo.policy))
    tasks = algo.task_sampler.fixed([1.0, -1.0, 1.0])
    result = MetaEvaluator(
        test_task_sampler=tasks, n_exploration_eps=2, n_test_episodes=3
    ).evaluate(algo)
    assert (result.exploration_returns.shape, result.test_returns.shape) == ((3, 2), (3, 3))
    assert sorted(result.tasks) == [-1, 1, 1]
    assert (result.test_returns == result.test_returns[:, :1]).all()
    assert len(set(result.exploration_returns[:, 0])) == 3
    states = result.episodes.agent_infos['state'][result.episodes.starts].reshape(3, 5, -1)
    assert not states[:, 0].any()
    assert result.latents.all()
    assert (states[:, 2:] == result.latents[:, None]).all()
    np.testing.assert_array_equal(weights(algo.policy), before)
    assert tabular.as_dict['MetaTest/AverageReturn'] == pytest.approx(result.test_returns.mean())
    assert tabular.as_dict['MetaTest/Episode2/AverageReturn'] == result.returns[:, 1].mean()


def test_a_task_is_not_affected_by_the_one_before_it(monkeypatch):
    monkeypatch.setattr('metarl_tf.sampler.workers.MAX_LIVE_ENVS', 1)
    algo, _ = small_algo('rl2_ppo', steady)
    randomize(algo.policy)
    returns = []
    for tasks in ([1.0], [-1.0, 1.0, -2.0, 1.0]):
        sampler = algo.task_sampler.fixed(tasks)
        result = MetaEvaluator(test_task_sampler=sampler, deterministic_exploration=True).evaluate(
            algo
        )
        returns += result.returns[np.array(result.tasks) == 1].tolist()
    assert returns == [returns[0]] * 3


@pytest.mark.usefixtures('no_xla')
def test_evaluating_while_training_changes_nothing_and_is_saved(tmp_path):
    def run(folder, evaluate):
        set_seed(1)
        algo, env = small_algo(
            'rl2_ppo', lambda: normalize(PointEnv(max_episode_length=5), 1, True)
        )
        if evaluate:
            algo.meta_evaluator = MetaEvaluator(test_task_sampler=algo.task_sampler, n_test_tasks=6)
            algo.n_epochs_per_eval = 2
        train(algo, env, 4, folder=folder)
        return algo, [dict(row) for row in progress(folder)]

    (plain, plain_rows), (tested, rows) = run('plain', False), run('tested', True)
    np.testing.assert_array_equal(weights(plain.policy), weights(tested.policy))
    assert all(a.items() <= b.items() for a, b in zip(plain_rows, rows, strict=True))
    assert [bool(row['MetaTest/SuccessRate']) for row in rows] == [False, True, False, True]
    with np.load('tested/meta_test/epoch_000004.npz') as saved:
        result = tested.meta_evaluator.evaluate(tested)
        np.testing.assert_array_equal(saved['test_returns'], result.test_returns)
        assert saved['latents'].shape == (6, 8)
        assert 'goal' in saved['tasks'][0]

    bare = SetTaskSampler(lambda: RL2Env(normalize(PointEnv())))
    with pytest.raises(ValueError, match='Wrap both in the same way'):
        MetaEvaluator(test_task_sampler=bare, n_test_tasks=1).evaluate(tested)

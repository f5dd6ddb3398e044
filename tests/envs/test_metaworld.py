"""Meta-World itself, with three goals of each kind in place of fifty."""

import collections
import copy
import pickle
from types import SimpleNamespace

import metaworld
import numpy as np
import pytest
from dowel import tabular

from metarl_tf.envs import MetaWorldSetTaskEnv, MultiEnvWrapper, normalize
from metarl_tf.envs.families import metaworld_env
from metarl_tf.experiment import MetaEvaluator, MetaWorldTaskSampler, SetTaskSampler
from metarl_tf.policies import UniformRandomPolicy
from metarl_tf.saving import pickling
from tests.toys import ToyEnv, sample

pytestmark = pytest.mark.usefixtures('few_goals')
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (20, 4)).astype('f')


def play(env, seed=0):
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in ACTIONS)])


def goal_of(update):
    return update.task.env_name, *pickle.loads(update.task.data)['rand_vec']


@pytest.mark.parametrize(
    'arguments', [{'benchmark': 'ML1', 'task': 'push-v3'}, {'benchmark': 'ML10'}]
)
def test_train_and_test_tasks_are_disjoint_and_hide_the_goal(arguments):
    train, test = (MetaWorldTaskSampler(kind=kind, **arguments) for kind in ('train', 'test'))
    assert not set(map(goal_of, train.updates)) & set(map(goal_of, test.updates))
    assert not play(test.sample(1)[0]())[:, -3:].any()


def test_a_draw_is_even_over_the_kinds_and_repeats_no_goal():
    tasks = MetaWorldTaskSampler('ML10', 'train')
    drawn = tasks.sample(25)
    assert len(set(map(goal_of, drawn))) == 25
    counts = collections.Counter(update.task.env_name for update in drawn)
    assert (list(counts), set(counts.values())) == (tasks.env_names, {2, 3})


def test_a_multi_task_benchmark_shows_the_goal_and_the_kind():
    tasks = MetaWorldTaskSampler('MT10', 'train', lambda env, _: normalize(env), True)
    env = tasks.envs()[3]
    starts = np.array([env.reset(seed=seed)[0] for seed in (*range(20), 0)])
    np.testing.assert_array_equal(starts[0], starts[-1])
    assert len(np.unique(starts[:, 36:39], axis=0)) == 3
    assert starts[0, 39:].tolist() == np.eye(10)[3].tolist()
    assert env.step(ACTIONS[0])[4]['task_name'] == tasks.env_names[3]


def test_copies_pickles_and_used_simulators_have_the_physics_of_a_new_one():
    benchmark = metaworld.ML1('push-v3', seed=0)
    own = benchmark.train_classes['push-v3']()
    own.set_task(benchmark.train_tasks[1])
    expected, env = play(own), MetaWorldSetTaskEnv(benchmark, 'train')
    assert (play(env) != expected).any()
    env.set_task(benchmark.train_tasks[1])
    for twin in (copy.deepcopy(env), pickling.loads(pickling.dumps(env)), env):
        np.testing.assert_array_equal(play(twin), expected)
        twin.close()


def test_garages_way_to_sample_works_and_each_goal_counts_once():
    family = MetaWorldSetTaskEnv('ML10', 'test')
    tasks = SetTaskSampler(MetaWorldSetTaskEnv, env=family, wrapper=lambda env, _: normalize(env))
    algo = SimpleNamespace(policy=UniformRandomPolicy(family))
    result = MetaEvaluator(test_task_sampler=tasks, max_episode_length=2).evaluate(algo)
    assert sorted(result.tasks) == sorted(family.tasks)
    assert {tabular.as_dict[f'MetaTest/{name}/NumEpisodes'] for name in family.env_names} == {3}


def test_simulators_scale_with_the_slots_in_use_and_not_with_the_tasks(monkeypatch):
    built, borrow = set(), metaworld_env._borrow
    monkeypatch.setattr(metaworld_env, '_borrow', lambda *k: built.add(x := borrow(*k)) or x)
    monkeypatch.setattr(metaworld_env.MetaWorldEnv, 'max_live_copies', 2)
    envs = [task() for task in MetaWorldTaskSampler('ML1', 'train', task='push-v3').sample(5)]
    batch = sample(MultiEnvWrapper(envs), steps=24, n_envs=6, max_episode_length=2)
    assert (len(batch.lengths), len(built)) == (12, 2)


def test_one_goal_solved_among_twenty_is_five_percent():
    def make():
        env = ToyEnv(terminates=lambda env: env.task == 0)
        env.info = lambda env: {'success': float(env.task == 0)}
        return env

    tasks = SetTaskSampler(make).fixed(range(20))
    algo = SimpleNamespace(policy=UniformRandomPolicy(make()))
    MetaEvaluator(test_task_sampler=tasks, n_test_episodes=3).evaluate(algo)
    assert tabular.as_dict['MetaTest/SuccessRate'] == 0.05


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (('ML1', 'train', 'reech-v3'), "nearest are 'reach-v3'"),
        (('ML1', 'train', None), "ML1's task"),
        (('ML11', 'train', None), 'ML10'),
        (('ML10', 'training', None), "'train'"),
        (('ML10', 'train', 'reach-v3'), 'tasks of its own'),
        (('MT10', 'test', None), 'no test tasks'),
    ],
)
def test_a_wrong_name_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        MetaWorldTaskSampler(*arguments[:2], task=arguments[2])
    with pytest.raises(ValueError, match='MT benchmarks'):
        MetaWorldTaskSampler('ML10', 'train', add_env_onehot=True)


def test_a_pooled_simulator_shows_and_hides_the_goal_with_no_step_between():
    for benchmark in (metaworld.MT1, metaworld.ML1, metaworld.MT1):
        env = metaworld_env.MetaWorldEnv(benchmark('reach-v3', seed=0).train_tasks[0])
        assert env.reset(seed=0)[0][-3:].any() == (benchmark is metaworld.MT1)
        env.close()

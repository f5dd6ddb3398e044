"""Test tasks are never training tasks."""

import metaworld
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.algos import RL2PPO
from metarl_tf.envs import GridGoalEnv
from metarl_tf.envs.wrapper import task_key
from metarl_tf.experiment import EnvPoolSampler, MetaEvaluator, MetaWorldTaskSampler, SetTaskSampler
from metarl_tf.recipes.problem import held_out_tasks, training_tasks, unseen_tasks
from metarl_tf.tasks.samplers import check_held_out
from tests.toys import ToyEnv, train


@given(st.dictionaries(st.text(max_size=3), st.lists(st.integers(-9, 9), min_size=1), min_size=1))
def test_a_key_depends_on_what_a_task_holds_and_on_nothing_else(task):
    twin = {name: np.array(task[name], np.float32) for name in reversed(task)}
    assert task_key(twin) == task_key(task)
    twin[next(iter(task))][-1] += 0.5
    assert task_key(twin) != task_key(task)


def test_split_counts_a_task_once_however_it_is_written():
    family = SetTaskSampler(ToyEnv).fixed([{'a': 1, 'b': 2}, {'b': 2.0, 'a': np.int64(1)}])
    for tasks in (family, EnvPoolSampler([ToyEnv()] * 2)):
        with pytest.raises(ValueError, match='found only 1'):
            tasks.split(1, 1)


def test_the_parts_of_two_splits_are_refused_if_they_overlap():
    training, tests = SetTaskSampler(GridGoalEnv).split(15, 6)
    check_held_out(training, tests)
    check_held_out(tests, training)
    check_held_out(training, training)
    with pytest.raises(ValueError, match='of its 10 are training tasks'):
        check_held_out(training, SetTaskSampler(GridGoalEnv).split(1, 10)[1])


def test_a_run_and_an_evaluation_refuse_them_too():
    training, _ = SetTaskSampler(GridGoalEnv).split(15, 6)
    evaluator = MetaEvaluator(test_task_sampler=SetTaskSampler(GridGoalEnv).split(1, 10)[1])
    with pytest.raises(ValueError, match='are training tasks'):
        train(RL2PPO(task_sampler=training, meta_evaluator=evaluator), None)
    with pytest.raises(ValueError, match='are training tasks'):
        evaluator.evaluate(RL2PPO(task_sampler=training))


def test_the_command_tests_on_no_training_task_however_many_it_is_asked_for():
    env = ToyEnv()
    env.sample_tasks = lambda n: env.np_random.integers(400, size=n).tolist()
    trained, disjoint = training_tasks(env, 1000)
    tests = unseen_tasks(env, 300, n_trained=1000)
    assert disjoint
    assert len(tests) == 300
    assert tests[:50] == held_out_tasks(env)
    assert set(trained).isdisjoint(tests)


@pytest.mark.usefixtures('few_goals')
def test_no_goal_seed_trains_on_anothers_test_goals():
    def goals(kind):
        samplers = (MetaWorldTaskSampler('ML1', kind, task='push-v3', goal_seed=s) for s in (0, 1))
        return {task for sampler in samplers for task in sampler.tasks}

    assert len(goals('train') | goals('test')) == 12


@pytest.mark.usefixtures('few_goals')
def test_a_benchmark_object_that_trains_on_the_test_goals_is_refused():
    training = MetaWorldTaskSampler(metaworld.ML1('push-v3', seed=1), 'train')
    with pytest.raises(ValueError, match='3 of its 3 are training tasks'):
        check_held_out(training, MetaWorldTaskSampler('ML1', 'test', task='push-v3'))

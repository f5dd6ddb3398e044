import copy
import pickle

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.envs import (
    GymEnv,
    HalfCheetahVelEnv,
    PointEnv,
    RandomTasks,
    RevealTask,
    RL2Env,
    VaryAttributes,
    normalize,
)
from metarl_tf.sampler import SetTaskSampler
from metarl_tf.saving import pickling
from tests.toys import ToyEnv, sample, small_policy


def last_observation(env, steps=5):
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample())[0] for _ in range(steps)][-1]


def test_ranges_choices_and_functions_are_drawn_by_the_seed_and_reach_the_bare_env():
    sources = {'g': (5, 15), 'm': [0.5, 2], 'l': lambda rng: rng.uniform(1, 2)}
    sources['max_speed'] = lambda: np.random.uniform(7, 9)
    family = SetTaskSampler(lambda: RL2Env(VaryAttributes(GymEnv('Pendulum-v1'), sources)))
    tasks = [update.task for update in family.draw(200, seed=1)]
    assert tasks == [update.task for update in family.draw(200, seed=1)]
    assert 5 <= min(t['g'] for t in tasks) < 6 < 14 < max(t['g'] for t in tasks) <= 15
    assert {t['m'] for t in tasks} == {0.5, 2}
    assert len({t['l'] for t in tasks}) == len({t['max_speed'] for t in tasks}) == 200
    core = family.draw(1, seed=1)[0]().unwrapped
    assert {name: getattr(core, name) for name in sources} == tasks[0]


@given(st.lists(st.floats(0.1, 10), min_size=1, max_size=5))
def test_factors_never_compound_even_if_the_env_is_wrapped_again(factors):
    bare = gymnasium.make('Pendulum-v1')
    for factor in factors:
        env = VaryAttributes(bare, factors={'g': (0.1, 10)})
        for _ in range(2):
            env.set_task({'g': factor})
            env.reset()
        assert bare.unwrapped.g == 10 * factor
    env.set_task({})
    assert bare.unwrapped.g == 10


def test_paths_reach_into_a_mujoco_model_and_survive_copies():
    factors = {'model.body_mass': (0.5, 2), 'model.geom_friction[:, 0]': [0.5]}
    values = {'model.opt.gravity[2]': (-12, -8), 'model.geom.foot_geom.size.0': [0.07]}
    env = VaryAttributes(gymnasium.make('Hopper-v5'), values, factors=factors)
    model, first = env.unwrapped.model, copy.deepcopy(env.unwrapped.model)
    before = last_observation(env)
    one, other = env.sample_tasks(2)
    env.set_task(other)
    env.set_task(one)
    assert len(set(one['model.body_mass'])) == 5
    assert np.array_equal(model.body_mass, first.body_mass * one['model.body_mass'])
    assert np.array_equal(model.geom_friction, first.geom_friction * [0.5, 1, 1])
    assert (model.opt.gravity[2], model.geom_size[-1, 0]) == (one['model.opt.gravity[2]'], 0.07)
    assert model.body_subtreemass[0] == pytest.approx(model.body_mass.sum())
    expected = last_observation(env)
    assert not np.allclose(expected, before)
    for twin in (
        copy.deepcopy(env),
        pickle.loads(pickle.dumps(env)),
        pickling.loads(pickling.dumps(env)),
    ):
        assert np.array_equal(last_observation(twin), expected)


def test_what_cartpole_derives_follows_and_a_reset_cannot_undo_a_task():
    env = VaryAttributes(gymnasium.make('CartPole-v1'), {'masscart': [3], 'length': [2]})
    env.set_task(env.sample_tasks(1)[0])
    assert (env.unwrapped.total_mass, env.unwrapped.polemass_length) == (3.1, 0.2)

    class Forgetful(ToyEnv):
        settings = {'wind': 0.0}  # noqa: RUF012

        def reset(self, **kwargs):
            self.settings['wind'] = 0.0
            return super().reset(**kwargs)

    env = VaryAttributes(Forgetful(), {'settings.wind': [4]})
    env.set_task(task := env.sample_tasks(1)[0])
    env.reset()
    assert (env.unwrapped.settings, Forgetful.settings) == ({'wind': 4}, {'wind': 0})
    assert env.unwrapped.task == task['inner']


@pytest.mark.parametrize(
    ('name', 'attributes', 'message'),
    [
        ('Pendulum-v1', {'gravity': (5, 15)}, "no attribute 'gravity'. The nearest are .*'g'"),
        ('CartPole-v1', {'gravty': (5, 15)}, "The nearest are 'gravity'"),
        ('Hopper-v5', {'model.body_masses': (1, 2)}, "The nearest are 'body_mass'"),
        ('Hopper-v5', {'model.body.tors.mass': (1, 2)}, "'torso'"),
        ('Hopper-v5', {'model.body_mass': [[1, 2]]}, r'shape \(5,\)'),
        ('Hopper-v5', {'model.geom_condim': (1, 3)}, 'whole numbers'),
        ('Pendulum-v1', {'g': (15, 5)}, r'\(low, high\)'),
        ('Pendulum-v1', {'g': (1, np.inf)}, 'finite'),
        ('Pendulum-v1', {'g': 5}, 'needs a range'),
        ('Pendulum-v1', {'step': (1, 2)}, 'a method'),
        ('Pendulum-v1', {}, 'Give an attribute'),
    ],
)
def test_mistakes_are_named(name, attributes, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        VaryAttributes(gymnasium.make(name), attributes)


def test_the_oracle_sees_the_task_that_is_in_force():
    varied = VaryAttributes(
        GymEnv(HalfCheetahVelEnv(), max_episode_length=2), {'model.opt.gravity[2]': (-9, -1)}
    )
    tasks = SetTaskSampler(lambda: RevealTask(RevealTask(varied))).sample(3)
    expected = [[u.task['model.opt.gravity[2]'], u.task['velocity']] for u in tasks]
    batch = sample(tasks, small_policy(tasks[0]()))
    assert batch.last_observations[:, 17:].tolist() == expected
    env = RevealTask(VaryAttributes(PointEnv(), factors={'goal': [2, 3]}))
    env.set_task({'goal': 5})
    assert env.reset()[0].tolist() == [0, 0, 5, 5]
    assert RevealTask(PointEnv(goal=(3, 4))).reset()[0].tolist() == [0, 0, 3, 4]
    with pytest.raises(ValueError, match='inside normalize'):
        RevealTask(normalize(PointEnv()))
    with pytest.raises(TypeError, match='VaryAttributes'):
        RevealTask(gymnasium.make('Pendulum-v1'))


def test_random_tasks_follow_the_seed_of_each_episode_until_one_is_set():
    env = RandomTasks(RevealTask(PointEnv()))
    goals = [tuple(env.reset(seed=seed)[0][2:]) for seed in (1, 2, 1, None)]
    assert goals[0] == goals[2]
    assert len(set(goals)) == 3
    env = RandomTasks(RevealTask(PointEnv()), [{'goal': (1, 1)}, {'goal': (2, 2)}])
    assert {env.reset(seed=seed)[0][2] for seed in range(20)} == {1, 2}
    env.set_task({'goal': (5, 5)})
    assert env.reset(seed=0)[0][2] == 5


@pytest.mark.parametrize(
    ('path', 'choices', 'n_kinds'),
    [
        ('action_gain', [-1, 1], 8),
        ('action_gain', range(1, 3), 8),
        ('action_gain', [[1, 1, 1], [-1, -1, -1]], 2),
        ('action_gain', [0, [1, 2, 3]], 2),
        ('model.geom_friction[:2]', [[1, 0.1, 0.1], [2, 0.2, 0.2]], 4),
        ('model.body_mass', [1, 2], 16),  # The world has no mass for a factor to change.
    ],
)
def test_each_entry_or_row_that_the_choices_fit_gets_its_own(path, choices, n_kinds):
    env = VaryAttributes(gymnasium.make('Hopper-v5'), factors={path: choices})
    env.reset(seed=0)
    assert len({tuple(np.ravel(task[path])) for task in env.sample_tasks(200)}) == n_kinds

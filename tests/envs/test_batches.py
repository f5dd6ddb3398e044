"""A native batch gives what copies of its env would, and is used only where that is sure."""

import collections
import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import check_env, seeding
from metarl_tf.core import trees
from metarl_tf.core.contracts import Actor
from metarl_tf.envs import (
    AntDirEnv,
    AntGoalEnv,
    BanditEnv,
    DeceptiveMazeEnv,
    FourWayMazeEnv,
    GymEnv,
    HalfCheetahDirEnv,
    HalfCheetahVelEnv,
    MotorsEnv,
    MultiEnvWrapper,
    NavigationEnv,
    PointEnv,
    RevealTask,
    RL2Env,
    SparsePointEnv,
    TankEnv,
    VaryAttributes,
    WalkerParamsEnv,
    normalize,
)
from metarl_tf.envs.batch.arrays import ArrayEnv
from metarl_tf.envs.wrapper import has_tasks
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.sampler import FragmentWorker, LocalSampler, RL2Worker
from tests.toys import ToyEnv, randomize, sample, small_policy


class Stepped(gymnasium.Wrapper):
    """A foreign wrapper, beneath which everything is stepped one copy at a time."""


class Drift(gymnasium.Env):
    """A user's family with a batch. Steps of the single env are counted."""

    max_episode_length, stepped = 6, 0

    def __init__(self, speed=1.0):
        self.observation_space = spaces.Dict(x=spaces.Box(-9, 9, (1,)), side=spaces.Discrete(2))
        self.action_space, self.speed, self.wind = spaces.Box(-1, 1, (1,)), speed, 0.0

    def sample_tasks(self, n):
        return self.np_random.uniform(-0.5, 0.5, n).tolist()

    def set_task(self, task):
        self.wind = task

    def reset(self, *, seed=None, options=None):
        self.x = np.array([seed % 7 / 7])
        return {'x': self.x, 'side': 1}, {}

    def step(self, action):
        Drift.stepped += 1
        self.x = self.x + self.speed * action.astype(float) + self.wind
        far = bool(self.x[0] > 1.5)
        return (
            {'x': self.x, 'side': int(self.x[0] >= 0)},
            -abs(self.x[0]),
            far,
            False,
            {'success': far},
        )

    def batched(self, n):
        return DriftBatch(self, n)


class DriftBatch:
    def __init__(self, env, n):
        self.speed, self.wind, self.x = env.speed, np.full(n, env.wind), np.zeros((n, 1))

    def set_tasks(self, rows, tasks):
        self.wind[rows] = tasks

    def reset(self, rows, seeds):
        self.x[rows, 0] = seeds % 7 / 7
        return {'x': self.x[rows], 'side': np.ones(len(rows))}

    def step(self, rows, actions):
        self.x[rows] = x = self.x[rows] + self.speed * actions.astype(float) + self.wind[rows, None]
        far = x[:, 0] > 1.5
        return {'x': x, 'side': x[:, 0] >= 0}, -abs(x[:, 0]), far, far & False, {'success': far}


def near(**kwargs):
    return PointEnv(**{'goal_range': (-0.3, 0.3), 'max_episode_length': 7} | kwargs)


def short(env):
    return GymEnv(env, max_episode_length=5)


def standard(env):
    return normalize(RL2Env(env), 2, normalize_obs=True, normalize_reward=True)


NATIVE = {
    'bandit': BanditEnv,
    'point': lambda: near(done_bonus=3),
    'random starts': lambda: near(start_range=(-0.2, 0.1)),
    'sparse': lambda: SparsePointEnv(goal_radius=0.95),
    'cross': FourWayMazeEnv,
    'cup': DeceptiveMazeEnv,
    'motors': lambda: short(MotorsEnv()),
    'tank': lambda: short(TankEnv()),
    'speed': lambda: short(HalfCheetahVelEnv()),
    'direction': lambda: short(HalfCheetahDirEnv()),
    'navigation': lambda: short(NavigationEnv()),
    'heading': lambda: short(AntDirEnv()),
    'goal': lambda: short(AntGoalEnv()),
    'walker': lambda: short(WalkerParamsEnv()),
    'varied': lambda: VaryAttributes(normalize(near()), {'done_bonus': (1, 9)}),
    'masses': lambda: VaryAttributes(
        short(HalfCheetahVelEnv()), factors={'model.body_mass': (1, 3)}
    ),
    'multi': lambda: MultiEnvWrapper(
        [normalize(near(done_bonus=i, max_episode_length=4 + i)) for i in range(3)],
        env_names=[*'abc'],
    ),
    'two kinds': lambda: MultiEnvWrapper([near(), SparsePointEnv()], mode='vanilla'),
    'own': Drift,
    'own multi': lambda: MultiEnvWrapper([Drift(1), Drift(2)]),
}


def batches(make):
    env = make()
    policy = randomize(small_policy(env, memory=True), 1.0)
    envs = SetTaskSampler(make).draw(5, seed=0) if has_tasks(env.unwrapped) else make
    tests = {'worker_class': RL2Worker, 'worker_args': {'n_test_episodes': 2}}
    fragments = LocalSampler(policy, envs, n_envs=5, worker_class=FragmentWorker)
    found = [
        sample(envs, policy, n_envs=5, **tests),
        *(fragments.obtain_samples(0, 17) for _ in 'ab'),
    ]
    fields = [
        f.name for f in dataclasses.fields(found[0]) if not f.name.endswith(('spec', 'space'))
    ]
    return [{name: getattr(batch, name) for name in fields} for batch in found]


def assert_equal(first, second):
    for one, other in zip(first, second, strict=True):
        earlier = (each['episode_infos'].pop('earlier_rewards', []) for each in (one, other))
        np.testing.assert_equal(*map(list, earlier))
        np.testing.assert_equal(one, other)


@pytest.mark.parametrize('name', NATIVE)
def test_a_native_batch_equals_stepped_copies_and_steps_no_single_env(name, monkeypatch):
    make, Drift.stepped = NATIVE[name], 0
    with monkeypatch.context() as patch:
        patch.delattr(ArrayEnv, 'step')
        native = batches(lambda: standard(make()))
    assert not Drift.stepped
    assert_equal(native, batches(lambda: standard(Stepped(make()))))
    assert bool(Drift.stepped) == name.startswith('own')
    assert [finding for finding in check_env(make) if finding.kind == 'batch'] == []


def test_transforms_beneath_a_foreign_wrapper_do_just_what_they_do_on_arrays():
    def make():
        return standard(near(never_done=True))

    assert_equal(batches(make), batches(lambda: Stepped(make())))


def test_envs_that_differ_and_wrappers_for_each_task_keep_their_differences():
    def paid(env, task):
        env.done_bonus = task['goal'][0]
        return RL2Env(env)

    tasks = SetTaskSampler(lambda: near(max_episode_length=1), wrapper=paid)
    envs = tasks.fixed([{'goal': (x, 0)} for x in (0.01, 0.02)]).updates
    still = {'worker_args': {'deterministic': True}}
    policy = small_policy(envs[0](), output_w_init='zeros')
    np.testing.assert_allclose(sample(envs, policy, **still).rewards, 0, atol=1e-12)
    mixed = [near(goal=(3, 4), max_episode_length=1), SparsePointEnv((0, 0), max_episode_length=2)]
    policy = small_policy(near(), output_w_init='zeros')
    assert sample(mixed, policy, **still).rewards.tolist() == [-5, 1, 1]


class Doubled(PointEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 2 * reward, *rest


class Rescored(PointEnv):
    def _score(self):
        return -2 * float(np.linalg.norm(self.goal - self.position)), False, {}


class Retasked(PointEnv):
    def set_task(self, task):
        super().set_task({'goal': 2 * np.array(task['goal'])})


@pytest.mark.parametrize('kind', [Doubled, Rescored, Retasked])
def test_a_subclass_that_changes_the_dynamics_is_honoured(kind):
    envs = SetTaskSampler(lambda: kind(max_episode_length=1)).fixed([{'goal': (3, 4)}] * 2).updates
    policy = small_policy(PointEnv(), output_w_init='zeros')
    assert sample(envs, policy, worker_args={'deterministic': True}).rewards.tolist() == [-10] * 2


def test_an_attribute_that_is_no_parameter_of_the_batch_is_still_varied():
    tasks = SetTaskSampler(
        lambda: VaryAttributes(near(goal=(9, 9)), {'max_episode_length': [2, 3]})
    )
    envs = tasks.fixed([{'max_episode_length': n} for n in (2, 3)]).updates
    assert sample(envs, small_policy(near())).lengths.tolist() == [2, 3]
    tasks = SetTaskSampler(lambda: VaryAttributes(Drift(), {'speed': [0.0]}))
    batch = sample(tasks.fixed([{'speed': 0.0}] * 2).updates, small_policy(Drift()))
    assert len(set(batch.rewards)) <= 2


def test_changes_to_a_built_in_env_between_batches_are_followed():
    env = DeceptiveMazeEnv(max_episode_length=9)
    sampler = LocalSampler(
        small_policy(env, output_w_init='zeros'), env, worker_args={'deterministic': True}
    )
    assert sampler.obtain_samples().rewards.tolist() == [-2] * 9
    env.walls, env.goal, env.max_episode_length = (), (0, 1), 3
    assert sampler.obtain_samples().rewards.tolist() == [-1] * 3


def test_a_limit_that_the_task_sets_follows_the_task():
    class Timed(ToyEnv):
        def set_task(self, task):
            self.max_episode_length = task

    tasks = SetTaskSampler(Timed)
    sampler = LocalSampler(small_policy(Timed()), tasks.fixed([2, 3]).updates)
    assert sampler.obtain_samples().lengths.tolist() == [2, 3]
    assert sampler.obtain_samples(env_update=tasks.fixed([4, 1]).updates).lengths.tolist() == [4, 1]


def test_a_bandit_whose_reset_is_replaced_still_pays_at_random():
    class Own(BanditEnv):
        parameters = pulls = key = None

        def reset(self, *, seed=None, options=None):
            gymnasium.Env.reset(self, seed=seed)
            return np.zeros(1, 'f'), {}

    assert 0.3 < sample(Own(odds_range=(0.5, 0.5)), n_envs=100).rewards.mean() < 0.7


def test_a_batch_is_closed_and_warned_of_if_it_draws_from_a_global_generator():
    def reset(self, rows, seeds):
        return DriftBatch.reset(self, rows, seeds + np.random.randint(9))

    closed = []
    env = broken(reset=reset, close=lambda self: closed.append(self))()
    sampler = LocalSampler(small_policy(env), env, n_envs=2)
    with pytest.warns(UserWarning, match='draws from a global generator'):
        sampler.obtain_samples()
    sampler.shutdown_worker()
    assert len(closed) == 1


def broken(**methods):
    batch = type('Broken', (DriftBatch,), methods)
    return type('Env', (Drift,), {'batched': lambda env, n: batch(env, n)})


def changed(place, change):
    def step(self, rows, actions):
        result = list(DriftBatch.step(self, rows, actions))
        result[place] = change(result[place])
        return result

    return broken(step=step)


def steps_all_rows(self, rows, actions):
    self.x += 0.01 * (len(rows) < len(self.x))
    return DriftBatch.step(self, rows, actions)


@pytest.mark.parametrize(
    ('env', 'said'),
    [
        (changed(1, lambda rewards: rewards + 0.01), 'the reward'),
        (changed(2, lambda ended: ~ended), 'the terminated'),
        (changed(4, lambda info: {}), "info['success']"),
        (broken(set_tasks=lambda *_: None), "observation['x']"),
        (
            broken(reset=lambda self, rows, seeds: DriftBatch.reset(self, rows, 0 * seeds)),
            'a reset',
        ),
        (broken(step=steps_all_rows), "observation['x']"),
    ],
)
def test_check_env_finds_a_batch_that_disagrees_with_its_env(env, said):
    (finding,) = check_env(lambda: normalize(env()))
    assert (finding.kind, said in finding.problem) == ('batch', True)


class Turns(gymnasium.Env):
    """Allows one of three actions, the next one at each step, and fails on the others."""

    max_episode_length = 6
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.turn = seed % 3
        return {'action_mask': np.eye(3, dtype=np.int8)[self.turn]}, {}

    def step(self, action):
        assert action == self.turn
        return self.reset(seed=self.turn + 1)[0], 1.0, False, False, {}

    def batched(self, n):
        return TurnsBatch(n)


class TurnsBatch:
    reward = 1.0

    def __init__(self, n):
        self.turns = np.zeros(n, int)

    def reset(self, rows, seeds):
        self.turns[rows] = seeds % 3
        return {'action_mask': np.eye(3, dtype=np.int8)[self.turns[rows]]}

    def step(self, rows, actions):
        assert (actions == self.turns[rows]).all()
        ended = np.zeros(len(rows), bool)
        return self.reset(rows, actions + 1), np.full(len(rows), self.reward), ended, ended, {}


def test_check_env_keeps_to_the_action_masks_while_it_compares_a_batch(monkeypatch):
    assert check_env(Turns) == []
    monkeypatch.setattr(TurnsBatch, 'reward', 2.0)
    assert [finding.kind for finding in check_env(Turns)] == ['batch']


def test_a_batch_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r'Broken.step must have an entry for each of 2 rows'):
        sample(changed(1, lambda rewards: rewards[:, None])(), n_envs=2)


def test_a_vector_env_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r'VectorEnv.*one copy'):
        sample(gymnasium.make_vec('Pendulum-v1', 2), small_policy(PointEnv()))


Count = collections.namedtuple('Count', 'steps nested')


@dataclasses.dataclass(frozen=True)
class Counting(Actor):
    """Its state is a tree, and each slot has a weight of its own."""

    weights: np.ndarray
    noise_size = 0

    def initial_state(self, n, tasks=None):
        return Count(np.zeros(n, int), {'episodes': np.zeros((n, 2, 1))})

    def select(self, slots):
        return Counting(self.weights[slots])

    def step(self, observations, state, noise):
        return self.weights, state._replace(steps=state.steps + 1), {}

    def end_episode(self, state):
        return state._replace(nested={'episodes': state.nested['episodes'] + 1})

    def recorded(self, state):
        return {'steps': state.steps, 'episodes': state.nested['episodes'][:, 0, 0]}


def test_an_actors_state_may_be_any_tree_and_its_weights_may_differ_by_row():
    policy = small_policy(near())
    policy.actor = lambda: Counting(np.array([[0.1, 0], [0.05, 0]], 'f'))
    tests = {'n_episodes_per_trial': 1, 'n_test_episodes': 2}
    batch = sample(
        near(goal=(0.28, 0)), policy, n_envs=2, worker_class=RL2Worker, worker_args=tests
    )
    assert batch.lengths.tolist() == [2] * 3 + [3] * 3
    assert batch.agent_infos['steps'].tolist() == [0, 1, 2, 3, 2, 3, 0, 1, 2, 3, 4, 5, 3, 4, 5]
    assert batch.agent_infos['episodes'][batch.starts].tolist() == [0, 1, 1] * 2


@given(st.lists(st.booleans(), min_size=1, max_size=9))
def test_putting_rows_in_a_tree_changes_those_rows_of_a_copy_alone(mask):
    n, mask = len(mask), np.array(mask)
    tree = [Count(np.arange(n), {'a': np.ones((n, 2))}), None]
    changed = trees.put(tree, mask, trees.apply(lambda x: -x, trees.take(tree, mask)))
    np.testing.assert_array_equal(changed[0].steps, np.where(mask, -1, 1) * np.arange(n))
    np.testing.assert_array_equal(changed[0].nested['a'][:, 1], np.where(mask, -1, 1))
    assert (tree[0].nested['a'] == 1).all()


def test_counted_noise_is_uniform_and_unrelated_along_both_axes():
    seeds, counters = np.meshgrid(np.arange(200), np.arange(200))
    draws = seeding.uniform(seeds, counters)
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] - 4000).max() < 250
    for first, second in ((draws[1:], draws[:-1]), (draws[:, 1:], draws[:, :-1])):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
    assert len(np.unique(draws)) == draws.size
    assert seeding.uniform(7, 3) == draws[3, 7]


@pytest.mark.parametrize('name', ['point', 'motors', 'own', 'gaps'])
def test_a_batch_shows_each_row_its_own_task(name, monkeypatch):
    def gaps():
        return VaryAttributes(near(), {'observation_bias': (-1, 1)})

    make, Drift.stepped = NATIVE.get(name, gaps), 0
    with monkeypatch.context() as patch:
        patch.delattr(ArrayEnv, 'step')
        native = batches(lambda: standard(RevealTask(make())))
    assert not Drift.stepped
    assert_equal(native, batches(lambda: standard(Stepped(RevealTask(make())))))


def test_gaps_outside_reveal_task_reach_the_task_too():
    def make():
        return VaryAttributes(RevealTask(near()), {'observation_bias': (-1, 1)})

    assert_equal(batches(make), batches(lambda: Stepped(make())))

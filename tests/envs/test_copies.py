"""A copy of an env is the user's env, and what an env returns is never changed in silence."""

import collections
import copy
import json
import os
import pickle
import threading
import warnings

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env as gymnasiums_check

from metarl_tf import EnvSpec, TFTrainer, check_env, load_agent, set_seed
from metarl_tf.cli.main import commands
from metarl_tf.core import checks
from metarl_tf.envs import GymEnv, MultiEnvWrapper, PointEnv, RL2Env, VaryAttributes, normalize
from metarl_tf.envs.copying import copy_env, pickle_env
from metarl_tf.experiment import SetTaskSampler, SnapshotError
from metarl_tf.sampler import FragmentWorker, LocalSampler, MultiprocessingSampler
from tests.toys import ToyEnv, counter, sample, small_algo, small_policy, train

pytestmark = pytest.mark.usefixtures('no_xla')


def faults(env):
    """Return the kinds that `check_env` finds, with ToyEnv's idle tasks out of the way."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ('sample_tasks', 'set_task'):
            patch.delattr(ToyEnv, name)
        return [finding.kind for finding in check_env(env)]


class Paid(ToyEnv, gymnasium.utils.EzPickle):
    def __init__(self):
        ToyEnv.__init__(self, reward=lambda env, action: env.wage * env.extra['rate'])
        gymnasium.utils.EzPickle.__init__(self)
        self.wage, self.extra, self.handle = 1.0, {'rate': 1.0}, threading.Lock()


@pytest.mark.parametrize('duplicate', [copy_env, pickle_env])
def test_an_ezpickle_env_keeps_what_was_set_on_it_and_rebuilds_the_rest(duplicate):
    env = Paid()
    env.wage, env.extra['rate'] = 3.0, 2.0
    twins = duplicate(MultiEnvWrapper([Paid(), env])).task_envs
    assert [twin.unwrapped.wage for twin in twins] == [1, 3]
    assert twins[1].unwrapped.handle is not env.handle
    assert set(sample(env, n_envs=4).rewards) == {6}


class Tied(ToyEnv):
    """Its lambdas and a bound method in one refer to the env that the constructor made."""

    def __init__(self):
        observe = self.observe
        super().__init__(reward=lambda *_, env=self: self.t + env.task + 0 * observe()[0])


def tied_wrapper():
    inner = ToyEnv()
    return gymnasium.wrappers.TransformReward(inner, lambda _: inner.t + inner.task)


def tied_by_a_global():
    names = {'inner': ToyEnv(), 'unit': 0}
    reward = eval('lambda _: float(inner.t + inner.task) * unit', names)
    names['unit'] = 1
    return gymnasium.wrappers.TransformReward(names['inner'], reward)


@pytest.mark.parametrize('make', [Tied, tied_wrapper, tied_by_a_global])
def test_a_copys_lambdas_refer_to_the_copy(make):
    env = make()
    twin = copy.deepcopy(env)
    for each in (env, twin):
        each.reset(seed=0)
    assert twin.step(np.zeros(1, 'f'))[1] == 0  # The control: a plain copy reads the original.
    tasks = SetTaskSampler(lambda: env).fixed([10.0, 20.0, 30.0]).updates
    with warnings.catch_warnings(action='error'):
        batch = sample(tasks, small_policy(env), 6, worker_class=FragmentWorker)
    assert batch.rewards.tolist() == [11, 12, 21, 22, 31, 32]


WORLDS = []


class Connected(ToyEnv):
    """Its state lies in a simulator that it knows by number."""

    def __init__(self):
        super().__init__(reward=lambda env, action: WORLDS[env.client] * env.wage)
        self.client, self.wage = len(WORLDS), 1
        WORLDS.append(0)

    def observe(self):
        WORLDS[self.client] = WORLDS[self.client] + 1 if self.t else 0
        return counter(self)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.reward(self, action), *rest

    def close(self):
        WORLDS[self.client] = None


class Reconnecting(Connected, gymnasium.utils.EzPickle):
    def __init__(self):
        Connected.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


def test_an_ezpickle_env_gets_a_simulator_of_its_own():
    env = Reconnecting()
    env.wage = 2
    with warnings.catch_warnings(action='error'):
        assert sample(env, n_envs=3).rewards.tolist() == [2, 4, 6, 8, 10] * 3
    assert pickle_env(env).client != env.client


class ViewsItsTask(ToyEnv):
    def __init__(self):
        super().__init__(reward=lambda env, action: env.model[1])
        self.model = np.zeros(2)
        self.view = self.model[1:]

    def sample_tasks(self, n):
        return [1.0 + i for i in range(n)]

    def set_task(self, task):
        self.view[0] = task


def test_a_copy_is_tried_on_another_task_and_the_env_is_left_on_its_own():
    env = ViewsItsTask()
    tasks = SetTaskSampler(lambda: env).fixed([1.0, 2.0, 3.0]).updates
    with pytest.warns(UserWarning, match='acts otherwise'):
        assert sample(tasks, small_policy(env)).rewards[::5].tolist() == [1, 2, 3]
    assert 'copy' in [finding.kind for finding in check_env(env)]


class Viewing(ToyEnv):
    def __init__(self):
        super().__init__(reward=lambda env, action: env.view[0])
        self.data = np.zeros(3)
        self.view = self.data[1:]

    def observe(self):
        self.data[1] = self.t
        return counter(self)

    def step(self, action):
        self.data[1] = self.t + 1
        return super().step(action)


@pytest.mark.parametrize('make', [Connected, Viewing])
def test_an_env_whose_copy_acts_otherwise_serves_every_slot_itself(make):
    with pytest.warns(UserWarning, match='acts otherwise.*a function that builds'):
        assert sample(make(), n_envs=3).rewards.tolist() == [1, 2, 3, 4, 5] * 3
    with pytest.raises(ValueError, match=r'acts otherwise.*n_envs=1, or pass a function'):
        sample(make(), n_envs=3, worker_class=FragmentWorker)
    assert faults(make()) == ['copy']
    assert faults(make) == []
    with warnings.catch_warnings(action='error'):
        assert sample(make, small_policy(make()), n_envs=3).rewards.tolist() == [1, 2, 3, 4, 5] * 3


def test_an_env_whose_pickle_acts_otherwise_reaches_neither_a_worker_nor_a_snapshot():
    algo, env = small_algo('ppo', Viewing, n_envs=1)
    with pytest.raises(TypeError, match='acts otherwise'):
        TFTrainer().setup(algo, env, sampler_cls=MultiprocessingSampler)
    with pytest.warns(UserWarning, match=r'acts otherwise.*restore\(run_dir, env=...\)'):
        train(algo, env, 1, 5, 'run')
    with pytest.raises(SnapshotError, match='Pass it again'):
        TFTrainer().restore('run')


def test_an_env_that_cannot_repeat_itself_trains_as_one_copy():
    stepped = set()
    robot = ToyEnv(reward=lambda env, action: stepped.add(id(env)) or os.urandom(1)[0] / 255)
    with pytest.warns(UserWarning, match='does not repeat itself.*training episodes'):
        trainer = train(*small_algo('td3', lambda: robot), 1)
    assert trainer.sampler.n_envs == 1
    sampler = LocalSampler(small_policy(robot), robot, n_envs=3)
    with pytest.warns(UserWarning, match='take turns'):
        sampler.obtain_samples()
    stepped.clear()
    assert len(sampler.obtain_samples().lengths) == 3
    assert stepped == {id(robot)}


class Drawn(ToyEnv):
    goals = spaces.Dict(goal=spaces.Box(-1, 1, (1,), seed=3))

    def __init__(self):
        super().__init__(observation=lambda env: env.observation_space.sample())

    def sample_tasks(self, n):
        return [self.goals.sample()['goal'].item() for _ in range(n)]


def test_spaces_draw_from_the_run_seed_whatever_the_company(monkeypatch):
    def draws(seed):
        set_seed(seed)
        (env := Drawn()).reset()
        tasks = [update.task for update in SetTaskSampler(Drawn).sample(4)]
        return [*sample(env, n_envs=4).observations[:, 0], *tasks]

    first = draws(1)
    assert len({*first, *draws(2)}) == 48
    monkeypatch.setattr('metarl_tf.sampler.workers.MAX_LIVE_ENVS', 1)
    assert draws(1) == first


WRAPPERS = [GymEnv, normalize, RL2Env, lambda env: VaryAttributes(env, {'m': (1, 2)})]


@pytest.mark.parametrize('wrap', [*WRAPPERS, lambda env: MultiEnvWrapper([env], mode='vanilla')])
def test_gymnasiums_tools_work_over_our_wrappers(wrap, monkeypatch):
    env = wrap(gymnasium.make('Pendulum-v1'))
    assert env.set_wrapper_attr('g', 2.5)
    assert (env.get_wrapper_attr('g'), env.unwrapped.g) == (2.5, 2.5)
    assert not env.set_wrapper_attr('unheard_of', 1, force=False)
    assert gymnasium.wrappers.TimeAwareObservation(env).max_timesteps == 200
    assert env.spec.make().unwrapped.g == 2.5
    plain = EnvSpec(env.observation_space, env.action_space, 200)
    assert plain == env.spec == pickle.loads(pickle.dumps(env.spec))
    if wrap is not RL2Env:  # Its first observation rightly depends on the episode before.
        with warnings.catch_warnings(action='ignore'):
            gymnasiums_check(env, skip_render_check=True)

    registered = gymnasium.envs.registration.EnvSpec('Mine-v0', lambda: env, max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, 'Mine-v0', registered)
    made = gymnasium.make('Mine-v0')
    assert (made.spec.id, GymEnv(made).spec.max_episode_length) == ('Mine-v0', 3)


def test_an_attribute_is_set_on_every_task_and_a_stale_spec_is_refused():
    env = MultiEnvWrapper([normalize(PointEnv()) for _ in range(3)])
    env.set_wrapper_attr('done_bonus', 4)
    assert [each.unwrapped.done_bonus for each in env.task_envs] == [4] * 3
    timed = gymnasium.wrappers.TimeAwareObservation(GymEnv(PointEnv()))
    with pytest.raises(TypeError, match='pass the env itself'):
        small_policy(timed).__class__(timed.spec)


def test_a_dicts_keys_keep_their_declared_order_and_networks_take_them_sorted():
    parts = collections.OrderedDict(z=spaces.Box(1, 1, (1,)), a=spaces.Box(2, 2, (1,)))
    toy = ToyEnv(spaces.Tuple([spaces.Dict(parts)]))
    assert list(normalize(GymEnv(toy)).observation_space[0]) == ['z', 'a']
    assert gymnasium.wrappers.FlattenObservation(GymEnv(toy)).reset(seed=0)[0].tolist() == [1, 2]
    assert RL2Env(toy).reset(seed=0)[0][:2].tolist() == [2, 1]


@pytest.mark.parametrize(
    ('space', 'value'),
    [
        (spaces.Box(0, 2, (1,), np.int64), [0.25]),
        (spaces.Box(0, 255, (1,), np.uint8), [256]),
        (spaces.Discrete(3), 3),
        (spaces.Discrete(3, start=1), 0),
        (spaces.Discrete(3), 1.5),
        (spaces.MultiDiscrete([2, 5]), [2, 1]),
        (spaces.MultiBinary(2), [0, 2]),
        (spaces.Dict(a=spaces.Discrete(2)), {'a': -1}),
    ],
    ids=str,
)
def test_a_value_that_its_space_cannot_hold_is_refused(space, value):
    space.seed(0)
    fine = space.sample()
    env = ToyEnv(space, observation=lambda env: value if env.t == 2 else fine)
    with pytest.raises(ValueError, match=r'ToyEnv returned an observation with .* at step 2'):
        sample(env)
    assert faults(env) == ['observation']
    by_hand = RL2Env(ToyEnv(space, observation=lambda env: value))
    with pytest.raises(ValueError, match='cannot hold'):
        by_hand.reset()


class Ending(ToyEnv):
    def __init__(self, steps=6):
        super().__init__(limit=None)
        self.max_steps = steps

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, self.t >= self.max_steps, info


@pytest.mark.parametrize('name', ['ppo', 'rl2_ppo', 'sac', 'pearl'])
def test_an_env_that_ends_its_own_episodes_needs_no_time_limit(name):
    assert faults(Ending) == []
    trainer = train(*small_algo(name, Ending), 1, 12, 'run')
    assert trainer.resume(1) == 6
    assert load_agent('run').max_episode_length is None


def test_the_command_trains_and_evaluates_such_an_env(monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, 'End-v0', gymnasium.envs.registration.EnvSpec('End-v0', Ending)
    )
    train_it = 'train ppo End-v0 --epochs 1 --set batch_size=12 --set n_train_tasks=2 --out run'
    for line in (train_it, 'evaluate run --tasks 2 --json'):
        result = CliRunner().invoke(commands, line.split())
        assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)['average_return'] == 6


def test_an_episode_that_outlasts_the_stated_limit_gets_a_message(monkeypatch):
    monkeypatch.setattr(checks, 'MAX_OPEN_EPISODE', 20)
    assert faults(lambda: Ending(21)) == ['time_limit']
    with pytest.raises(ValueError, match=r'within 20 steps. Give max_episode_length'):
        sample(Ending(21))
    with pytest.raises(ValueError, match=r'had still not ended at step 20.*max_episode_length'):
        sample([Ending(20), Ending(21)], small_policy(Ending()))

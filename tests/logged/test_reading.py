"""Logs give the same trials however they were saved, and their faults are named."""

import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.tank import PIController
from metarl_tf import EnvSpec, load_trials, record_trials
from metarl_tf.envs import TankEnv, normalize
from metarl_tf.experiment import EnvPoolSampler, SetTaskSampler
from tests.toys import ToyEnv

CLEAN = """trial,episode,step,temp,watts,reward,load
a,1,0,300.5,1200.5,-1.5,2
a,1,1,301.25,0,-0.5,2
a,2,0,299,10000,-2,2
a,2,1,302,,,2
b,1,0,310,5,3,4
"""
NAMES = {'observation': 'temp', 'action': 'watts', 'action_bounds': (0, 10_000)}


def read(text, encoding='utf-8', **names):
    Path('log.csv').write_bytes(text.encode(encoding))
    return load_trials('log.csv', **NAMES | {'trial': 'trial', 'task': 'load'} | names)


def test_a_clean_file():
    trials = read(CLEAN)
    found = trials.columns
    assert found.observations.ravel().tolist() == [300.5, 301.25, 299, 310]
    assert found.last_observations.ravel().tolist() == [301.25, 302, 310]
    assert found.actions.ravel().tolist() == [1200.5, 0, 10_000, 5]
    assert trials.returns.tolist() == [-2, -2, 3]
    assert trials.episodes_by_trial.tolist() == [2, 1]
    assert found.tasks == [{'load': 2}, {'load': 4}]
    assert trials.env_spec.max_episode_length == 2


def test_a_closing_row_needs_no_task_and_may_say_that_its_episode_terminated():
    rows = ['episode,temp,watts,reward,load,terminated', '1,0,5,1,2,0', '1,1,,,,1']
    found = read('\n'.join([*rows, '2,0,5,1,3,0', '2,1,,,,']), trial=None).columns
    assert found.terminated.tolist() == [True, False]
    assert found.tasks == [{'load': 2}, {'load': 3}]


class Ramp:
    """An agent that changes its action in place."""

    def new_task(self):
        self.action = np.zeros(1, np.float32)

    def act(self, observation):
        self.action += 0.125
        return self.action

    def observe(self, *outcome):
        pass


@pytest.mark.parametrize('limits', [(2, 4), (4, 2)])
def test_a_recording_has_each_action_as_it_was_and_each_tasks_own_time_limit(limits):
    tasks = EnvPoolSampler([ToyEnv(limit=limit) for limit in limits])
    trials = record_trials(Ramp(), tasks, 'log', n_trials=2, seed=0)
    assert sorted(8 * trials.columns.actions.ravel()) == [1, 1, 2, 2, 3, 4]
    assert trials.env_spec.max_episode_length == 4


def german(text):
    return text.replace(',', ';').replace('.', ',').replace('1200,5', '1.200,5')


@pytest.mark.parametrize(
    ('change', 'encoding'),
    [
        (lambda text: text.replace('\n', '\r\n'), 'utf-8-sig'),
        (lambda text: text.replace(',', '\t'), 'utf-16'),
        (german, 'cp1252'),
        (lambda text: f'Kessel Nr. 3, März\n\n{text},,,,,,\n\n', 'cp1252'),
        (lambda text: text.replace('load\n', 'load\n,,,K,W,,kg\n'), 'utf-8'),
        (lambda text: text.replace('temp,watts', ' Temp , WATTS').replace(',', ', '), 'utf-8'),
        (lambda text: text.replace('1200.5', '"1,200.5"').replace('-', '\N{MINUS SIGN}'), 'utf-8'),
        (lambda text: f'{text}b,1,1,31', 'utf-8'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_trials(change, encoding):
    assert read(change(CLEAN), encoding).digest == read(CLEAN).digest


@pytest.mark.parametrize(
    ('old', 'new', 'message'),
    [
        ('301.25', '', 'Row 3 of log.csv has no temp'),
        ('-0.5', 'n/a', 'Row 3 of log.csv has no reward'),
        ('301.25', 'hot', 'Row 3 of log.csv needs a finite number: temp is hot'),
        ('301.25', '1e99', 'Row 3 .* finite'),
        ('10000', '10001', 'Row 4 of log.csv has an action outside .*: watts is 10001'),
        ('a,1,1', 'a,1,0', 'Row 3 of log.csv is out of order: step is 0'),
        ('a,2,1', 'a,2,5', 'Row 5 of log.csv follows a gap'),
        ('b,1,0', 'a,1,2', 'Row 6 of log.csv is out of order, since its episode has ended'),
        ('a,2,0', ',2,0', 'Row 4 of log.csv has no trial'),
        ('-2,2', '-2,3', 'Row 4 of log.csv has another task'),
        ('5,3,4', ',,4', 'Row 6 of log.csv begins an episode that has no action'),
        ('reward', 'rewards', "no column 'reward'.*'rewards'"),
        ('load\n', 'terminated\n', "no column 'load'"),
    ],
)
def test_a_fault_is_named_by_its_row(old, new, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN.replace(old, new))


def test_rows_are_numbered_as_a_spreadsheet_does_and_an_unclear_number_is_refused():
    with pytest.raises(ValueError, match='Row 6 of'):
        read('Title\n\n' + CLEAN.replace('\na,1,1,301.25', '\n\na,1,1,'))
    with pytest.raises(ValueError, match='may be in thousands'):
        read('episode;temp;watts;reward\n1;300;1,200;1\n', trial=None, task=())


@pytest.mark.parametrize(
    ('names', 'message'),
    [
        ({'action_bounds': None}, 'either env_spec or'),
        ({'action_bounds': (1, 0)}, 'must be .low, high.'),
        ({'action': ()}, 'Name the columns'),
        ({'action_bounds': None, 'env_spec': TankEnv()}, 'observation names 1 columns'),
        ({'digest': 'other'}, 'has changed'),
    ],
)
def test_arguments_that_do_not_fit_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **names)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.sampled_from(',;\t'), st.randoms())
def test_any_episodes_come_back_from_a_file(lengths, delimiter, random):
    rng, n = np.random.default_rng(random.getrandbits(32)), sum(lengths)
    table = pd.DataFrame({'x': rng.normal(0, 1e3, n).astype('f'), 'gear': rng.integers(1, 4, n)})
    table = table.assign(reward=rng.normal(size=n), episode=np.arange(len(lengths)).repeat(lengths))
    table['terminated'] = table['episode'].diff(-1) != 0
    table.to_csv('log.csv', sep=delimiter, decimal=',' if delimiter == ';' else '.', index=False)
    spec = EnvSpec(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3, start=1))
    found = load_trials('log.csv', spec, observation='x', action='gear').columns
    assert found.lengths.tolist() == lengths
    assert found.terminated.all()
    np.testing.assert_array_equal(found.observations[:, 0], table['x'])
    np.testing.assert_array_equal(found.actions, table['gear'])


def tanks():
    return SetTaskSampler(lambda: TankEnv(max_episode_length=5, too_hot=280))


def test_a_recording_is_a_minari_data_set_that_repeats_on_its_env(monkeypatch):
    monkeypatch.setenv('MINARI_DATASETS_PATH', str(Path('sets').absolute()))
    trials = record_trials(PIController, tanks(), 'sets/tank-v0', 3, 2, noise=0.1)
    assert load_trials('tank-v0').digest == trials.digest
    assert trials.episodes_by_trial.tolist() == [2, 2, 2]
    assert trials.columns.costs.tolist() == [1] * 30
    dataset, env = minari.load_dataset('tank-v0'), TankEnv()
    assert dataset.spec.total_steps == 30
    (known,) = dataset.storage.get_episode_metadata([3])
    assert json.loads(known['task']) == trials.columns.tasks[known['trial']]
    env.set_task(trials.columns.tasks[1])
    seen = [env.reset(seed=known['seed'])[0], *(env.step(x)[0] for x in dataset[3].actions)]
    np.testing.assert_array_equal(dataset[3].observations, seen)
    np.testing.assert_array_equal(trials.columns.observations[15:20], seen[:-1])
    np.testing.assert_array_equal(trials.columns.last_observations[3], seen[-1])


def test_nested_spaces_are_recorded():
    space = spaces.Dict({'gear': spaces.Discrete(2), 'arm': spaces.Tuple([spaces.Box(0, 1, (2,))])})

    class Echo:
        def act(self, observation):
            return observation

    found = record_trials(Echo, SetTaskSampler(lambda: ToyEnv(space, space)), 'set', 2).columns
    assert found.actions.shape == (10, 4)
    np.testing.assert_array_equal(found.actions, found.observations)


@pytest.mark.filterwarnings('ignore:.* is set to None')
def test_anyones_data_set_loads_and_runs_no_code(monkeypatch):
    monkeypatch.setenv('MINARI_DATASETS_PATH', str(Path('sets').absolute()))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.zeros((3, 4), 'f'),
        actions=np.array([0, 1]),
        rewards=[1, 1],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers('cart/pole-v0', [episode] * 2, gymnasium.make('CartPole-v1'))
    monkeypatch.delattr(gymnasium, 'make')
    trials = load_trials('cart/pole-v0')
    assert (len(trials), trials.env_spec.max_episode_length, trials.columns.tasks) == (2, 500, None)
    assert trials.columns.terminated.all()
    file = Path('sets/cart/pole-v0/data/metadata.json')
    stored = json.loads(file.read_text())
    for change, message in (
        ({'total_steps': 10**9}, '50,000,000'),
        ({'total_steps': 5}, 'damaged'),
        ({'action_space': None}, 'would run the code'),
    ):
        file.write_text(json.dumps({k: x for k, x in (stored | change).items() if x is not None}))
        with pytest.raises(ValueError, match=message):
            load_trials('sets/cart/pole-v0')
    with pytest.raises(FileNotFoundError, match='minari download'):
        load_trials('other-v0')


def test_recording_destroys_nothing_and_leaves_no_half_of_a_data_set():
    Path('mine').mkdir()
    Path('mine/notes').write_text('kept')
    with pytest.raises(FileExistsError):
        record_trials(PIController, tanks(), 'mine', 1)
    with pytest.raises(ValueError, match='finite action'):
        record_trials(lambda: type('C', (), {'act': lambda *_: np.nan})(), tanks(), 'new', 1)
    with pytest.raises(ValueError, match='bare tasks'):
        record_trials(PIController, SetTaskSampler(lambda: normalize(TankEnv())), 'new', 1)
    assert [path.name for path in Path().rglob('*')] == ['mine', 'notes']

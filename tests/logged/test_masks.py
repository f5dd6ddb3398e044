"""Logs keep their action masks, and what learns from them keeps to those."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import EnvSpec, load_agent, load_trials, record_trials
from metarl_tf.algos import RL2BC, RL2SAC
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.logged import datasets
from tests.toys import ToyEnv, progress, train

pytestmark = pytest.mark.filterwarnings('ignore:The env gives an action mask')

OPTIONS = np.arange(3)
SPEC = EnvSpec(spaces.Box(0, 9, (1,)), spaces.Discrete(3))
LOG = """episode,x,gear,reward,low,mid,top
1,0,0,1,1,1,0
1,1,2,1,FALSE,FALSE,TRUE
1,2,,,0,1,1
"""
NAMES = {'observation': 'x', 'action': 'gear', 'action_mask': ['low', 'mid', 'top']}


class Turns(ToyEnv):
    """Allows only the step's number, modulo 3. It reuses its mask's array, as some envs do."""

    def __init__(self):
        super().__init__(action_space=spaces.Discrete(3), limit=4)
        self.mask = np.zeros(3, np.int8)

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.masked()

    def step(self, action):
        return *super().step(action)[:4], self.masked()

    def masked(self):
        self.mask[:] = self.t % 3 == OPTIONS
        return {'action_mask': self.mask}


class Obedient:
    def reset(self):
        self.t = -1

    def act(self, observation):
        self.t += 1
        return self.t % 3


class Stubborn:
    def act(self, observation):
        return 0


def recorded(controller):
    return record_trials(controller, SetTaskSampler(Turns), 'log', n_trials=4, seed=0)


def test_a_recording_has_the_mask_of_each_observation():
    found = recorded(Obedient).columns
    assert (~found.illegal).nonzero()[1].tolist() == [0, 1, 2, 0] * 4
    assert (~found.last_illegal).nonzero()[1].tolist() == [1] * 4


def test_a_data_set_without_the_resets_mask_is_refused(monkeypatch):
    monkeypatch.setattr(datasets, '_infos', lambda *_: {'action_mask': np.ones((4, 3))})
    with pytest.raises(ValueError, match=r'Episode 0 .* shape \(5, 3\): a row for the reset'):
        recorded(Obedient)


def test_a_files_masks_are_columns_of_flags():
    Path('log.csv').write_text(LOG)
    found = load_trials('log.csv', SPEC, **NAMES).columns
    assert found.illegal.tolist() == [[False, False, True], [True, True, False]]
    assert found.last_illegal.tolist() == [[True, False, False]]
    assert not load_trials('log.csv', SPEC, **NAMES | {'action_mask': ()}).has_masks


def test_the_row_that_closes_an_episode_needs_no_mask():
    Path('log.csv').write_text(LOG.replace('0,1,1\n', ',,\n'))
    assert not load_trials('log.csv', SPEC, **NAMES).columns.last_illegal.any()


def test_an_observation_may_hold_a_mask_for_each_choice():
    seen = spaces.Dict(action_mask=spaces.Tuple([spaces.MultiBinary(2)] * 2))
    Path('log.csv').write_text('a,b,c,d,u,v,reward\n1,0,0,1,0,1,5\n')
    names = {'observation': [*'abcd'], 'action': [*'uv'], 'episode': None}
    found = load_trials('log.csv', EnvSpec(seen, spaces.MultiDiscrete([2, 2])), **names).columns
    assert found.illegal.tolist() == [[False, True, True, False]]


@pytest.mark.parametrize(
    ('text', 'changes', 'message'),
    [
        (LOG.replace('1,1,0\n', '1,2,0\n'), {}, 'Row 2 .* has an action_mask outside'),
        (LOG, {'action_mask': ['low', 'mid']}, 'action_mask names 2 columns'),
        (LOG, {'env_spec': None, 'action_bounds': (0, 2)}, 'action_mask is for Discrete'),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(text, changes, message):
    Path('log.csv').write_text(text)
    with pytest.raises(ValueError, match=message):
        load_trials('log.csv', **{'env_spec': SPEC} | NAMES | changes)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(('cls', 'sizes'), [(RL2BC, {}), (RL2SAC, {'steps_per_epoch': 1})])
@pytest.mark.parametrize(('controller', 'share_with_choice'), [(Obedient, 0), (Stubborn, 0.5)])
def test_a_learner_chooses_among_what_was_legal_or_done(cls, sizes, controller, share_with_choice):
    small = {'memory': 'GRU(4)', 'n_train_steps': 1, 'buffer_batch_size': 2}
    train(cls(trials=recorded(controller), **small, **sizes), None, 1, folder='run')
    loss = float(dict(progress('run')[0])['Policy/ActionLoss'])
    assert loss == pytest.approx(share_with_choice * np.log(2), abs=0.03)  # With no masks, log 3.
    with pytest.raises(ValueError, match='trained with action masks'):
        load_agent('run').act(np.zeros(2))

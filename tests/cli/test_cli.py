import json
import sys
import warnings
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image, ImageSequence

from metarl_tf import load_agent
from metarl_tf.analysis.runs import read_runs
from metarl_tf.analysis.tasks import returns_of
from metarl_tf.cli.main import main
from metarl_tf.cli.presets import PRESETS
from metarl_tf.envs import PointEnv
from metarl_tf.recipes.problem import training_tasks
from metarl_tf.recipes.syntax import check_commas, parse_settings, parse_variations
from tests.toys import progress, python

pytestmark = pytest.mark.usefixtures('no_xla')

PENDULUM = ['Pendulum-v1', '--vary', 'g=5:15', '--set', 'max_episode_length=4']
MY_ENVS = """
from metarl_tf.envs import PointEnv

class Leaky(PointEnv):
    def set_task(self, task):
        super().set_task({'goal': (1, 1)})

class Buggy(PointEnv):
    def __init__(self):
        1 / 0

class Flagged(PointEnv):
    def __init__(self, slippery=False):
        super().__init__()

from metarl_tf import log_performance
from metarl_tf.algos import RL2PPO, TEPPO, Algorithm, Preset

class Reinforce(Algorithm):
    def __init__(self, policy, centered=True):
        self.policy = policy

    def train(self, trainer):
        for epoch in trainer.step_epochs():
            log_performance(epoch, trainer.obtain_episodes(epoch), 1.0)

class Weighted(RL2PPO):
    preset = Preset(epochs=7)

    class Settings(RL2PPO.Settings):
        weight: float = 1.0

class Embedded(TEPPO):
    pass
"""


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.setattr(sys, 'path', [*sys.path])
    monkeypatch.setattr(warnings, 'formatwarning', warnings.formatwarning)
    monkeypatch.delitem(sys.modules, 'my_envs', raising=False)
    monkeypatch.setenv('SDL_VIDEODRIVER', 'dummy')
    Path('my_envs.py').write_text(MY_ENVS)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as leaving:
            main([*map(str, arguments)])
        output = capsys.readouterr()
        assert leaving.value.code == status, output.err
        return output.err if status == 2 else output.out

    return run


def sets(**settings):
    return [f'--set={key}={value}' for key, value in settings.items()]


def test_help_loads_nothing_heavy():
    code = 'import atexit, sys; atexit.register(lambda: print("numpy" in sys.modules))'
    output = python(
        '-c', f'{code}; import runpy; runpy.run_module("metarl_tf", run_name="__main__")', '--help'
    ).stdout
    assert all(
        name in output for name in ('train', 'resume', 'render', 'export', 'report', 'check')
    )
    assert output.endswith('False\n')


def test_the_syntax_of_set_and_vary():
    items = ['a=1e-3', 'p.sizes=(8, 8)', 'p.kind=relu', 'b=false', 'c=x=y']
    expected = {'a': 0.001, 'p': {'sizes': (8, 8), 'kind': 'relu'}, 'b': False, 'c': 'x=y'}
    assert parse_settings(items) == expected
    assert parse_variations(['g=-5:1.5', 'k=a,b', 'n=1,2', 'one=3', 'model.f[:, 0]*=0.5:2']) == (
        {'g': (-5, 1.5), 'k': ['a', 'b'], 'n': [1, 2], 'one': [3]},
        {'model.f[:, 0]': (0.5, 2)},
        None,
        {},
    )
    check_commas(['n=1,2', 'model.f[:, 0]*=0.5:2', 'v=[0,1]:(2,3)', 'm=[[0,1],[2,3]]:5'])


@pytest.mark.usefixtures('eager')
def test_from_a_simulator_to_fine_tuning(cli):
    gaps = ['--vary', 'action_delay=0:2', '--vary', 'observation_bias=-0.1:0.1:shared']
    small = [*PENDULUM[:1], *PENDULUM[3:], *gaps, *sets(meta_batch_size=2), '--epochs', 1]
    shape = sets(memory='Transformer(4, 1, 1)', observe_reward='false', episodes_per_trial=3)
    shape += sets(normalize={'scale_reward': 2})
    shape += sets(policy={'use_changes': False})
    cli('train', 'rl2-ppo', *small, '--vary', 'g=5:15', *shape, '--out', 'old')
    # As format 1 stored it: the policy does not see its inputs' changes, and nothing says so.
    variant = json.loads(Path('old/variant.json').read_text())
    variant['parameters']['set'] = [x for x in variant['parameters']['set'] if 'use_ch' not in x]
    del variant['algo']['policy']['use_changes']
    Path('old/variant.json').write_text(json.dumps(variant))
    harder = ['--vary', 'g=20:30', '--set', 'optimizer_args.cg_iters=1']
    cli('train', 'rl2-trpo', *small, *harder, '--from', 'old', '--out', 'new')
    variant = json.loads(Path('new/variant.json').read_text())
    assert variant['warm_start']['epoch'] == 1
    ranges = {'action_delay': [0, 2], 'observation_bias': [-0.1, 0.1], 'g': [20, 30]}
    assert variant['varied'] == ranges
    assert not load_agent('new').needs_reward
    assert 'scale_reward=2' in cli(
        'train', 'rl2-ppo', *small, '--from', 'old', '--set', 'normalize.scale_reward=3', status=2
    )

    found = returns_of(read_runs('new')[0])
    assert {name: [*pair] for name, pair in found.ranges.items()} == ranges
    assert [*found.values] == [*ranges]
    cli('evaluate', 'new', '--vary', 'g=1:40', '--tasks', 9, '--plot', 'plots/g.png')
    assert imageio.imread('plots/g.png').std() > 0
    assert 'suffix' in cli('evaluate', 'new', '--plot', 'g.txt', status=2)
    cli('report', 'old', 'new')
    assert Path('report/by_task.pdf').exists()


def test_a_run_goes_on_from_another_with_the_same_flags(cli):
    same = ['PointEnv', *sets(meta_batch_size=2), '--set', 'policy.memory=LSTM(4)', '--epochs', 1]
    cli('train', 'rl2-ppo', *same, '--out', 'old')
    cli('train', 'rl2-ppo', *same, '--from', 'old', '--out', 'new')
    assert json.loads(Path('new/variant.json').read_text())['warm_start']['epoch'] == 1


def test_from_an_env_to_a_report(cli):
    small = [
        *PENDULUM,
        *sets(meta_batch_size=4, n_epochs_per_eval=1),
        '--set',
        'policy.hidden_dim=8',
    ]
    small += ['--set', 'optimizer_args.decay_epochs=9', '--set', 'env.g=3.0']
    assert 'episode  2 (test)' in cli('train', 'rl2-ppo', *small, '--epochs', 2)
    cli('train', 'rl2-ppo', *small, '--epochs', 1, '--out', 'runs/b')
    cli('resume', 'runs/b', '--epochs', 2, '--workers', 2)
    assert progress('runs/b') == progress('runs/rl2-ppo_Pendulum-v1')

    result = json.loads(cli('evaluate', 'runs/b', '--json'))
    stored = np.load('runs/b/meta_test/epoch_000002_agent.npz')
    assert result['average_return'] == stored['test_returns'].mean()
    assert np.shape(result['returns']) == (50, 2)
    in_one_process = np.load('runs/rl2-ppo_Pendulum-v1/meta_test/epoch_000002_agent.npz')
    np.testing.assert_equal(dict(stored), dict(in_one_process))
    harder = json.loads(cli('evaluate', 'runs/b', '--json', '--vary', 'g=20:30', '--tasks', 3))
    assert [20 < task['g'] < 30 for task in harder['tasks']] == [True] * 3
    assert 'Pendulum' not in cli('export', 'runs/b', 'agent.tflite')
    assert Path('agent.tflite').read_bytes()[4:8] == b'TFL3'
    for name in ('film.gif', 'film.mp4'):
        cli('render', 'runs/b', name)
    assert len(imageio.mimread('film.mp4')) == 10
    with Image.open('film.gif') as film:  # Equal frames are stored as one that lasts longer.
        assert sum(frame.info['duration'] for frame in ImageSequence.Iterator(film)) // 30 == 10
    cli('report', 'runs')
    assert 'Latents' in Path('report/index.html').read_text('utf-8')
    assert 'observation_space' in cli('evaluate', 'runs/b', '--env', 'CartPole-v1', status=2)


@pytest.fixture
def set_up(cli, monkeypatch):
    """Run `train` up to its first epoch, and return the run."""
    trained = []
    monkeypatch.setattr(
        'metarl_tf.trainer.Recorder.open', lambda recorder: trained.append(recorder._run) or 1 / 0
    )

    def run(*arguments):
        assert 'ZeroDivisionError' in cli('train', *arguments, status=2)
        return trained.pop()

    return run


def test_the_help_names_every_method_that_the_classes_give(cli):
    words = cli('train', '--help').partition('ALGO is')[2].replace('-\n', '-').split(',')
    assert [''.join(word.split()) for word in words[:-1]] == [*PRESETS]


def test_both_names_of_a_group_of_settings_add_up(set_up):
    given = ['memory=lstm', 'policy_args.init_std=0.3', 'policy.latent_dim=3']
    given += ['normalize.scale_reward=2', 'normalize_args.normalize_obs=false']
    settings = set_up('varibad', 'PointEnv', *(f'--set={item}' for item in given)).algo.settings
    policy, scaling = settings['policy'], settings['normalize_args']
    assert (policy['memory'][:4], policy['init_std'], policy['latent_dim']) == ('LSTM', 0.3, 3)
    assert (scaling['scale_reward'], scaling['normalize_obs']) == (2, False)


def test_a_users_method_enters_by_its_name(cli, set_up):
    run = set_up('my_envs:Weighted', 'PointEnv', *sets(weight=2, memory='lstm'))
    assert (run.algo.weight, run.progress.n_epochs, run.algo.discount) == (2, 7, 0.97)
    assert 'LSTM' in run.algo.settings['policy']['memory']


def test_the_manuals_kind_of_algorithm_trains_resumes_and_is_evaluated(cli):
    small = sets(max_episode_length=2, batch_size=4, centered='false')
    cli('train', 'my_envs:Reinforce', 'PointEnv', *small, '--epochs', 1)
    cli('resume', 'runs/Reinforce_PointEnv', '--epochs', 2)
    assert len(progress('runs/Reinforce_PointEnv')) == 2
    variant = json.loads(Path('runs/Reinforce_PointEnv/variant.json').read_text())
    assert variant['algo']['centered'] is False


@pytest.mark.usefixtures('eager')
def test_a_subclass_of_te_ppo_is_evaluated_on_the_tasks_that_it_embeds(cli):
    small = sets(max_episode_length=2, batch_size=4, n_train_tasks=2)
    small += sets(optimizer_args={'max_optimization_epochs': 1})
    small += sets(inference_optimizer_args={'max_optimization_epochs': 1})
    cli('train', 'my_envs:Embedded', 'PointEnv', *small, '--epochs', 1, '--out', 'run')
    tasks = json.loads(cli('evaluate', 'run', '--tasks', 4, '--json'))['tasks']
    trained, _ = training_tasks(PointEnv(), 2)
    assert [task['goal'] for task in tasks] == [task['goal'].tolist() for task in trained] * 2


@pytest.mark.parametrize('name', sorted(PRESETS.keys() - {'rl2-ppo', 'rl2-bc'}))
def test_every_preset_builds_what_it_says(name, set_up):
    run = set_up(name, *PENDULUM, '--set', 'discount=0.5')
    assert type(run.algo).__name__.lower() == name.replace('-', '')
    assert name != 'rl2-trpo' or run.algo.meta_batch_size == 1000  # Its episodes are short.
    assert (run.algo.discount, run.progress.n_epochs) == (0.5, PRESETS[name]['epochs'])


def test_recurrent_sac_takes_an_env_with_no_tasks_if_a_trial_is_one_episode(cli):
    assert 'family of tasks' in cli('train', 'rl2-sac', 'CartPole-v1', status=2)
    small = sets(episodes_per_trial=1, max_episode_length=3, meta_batch_size=2, memory='lstm')
    small += sets(min_buffer_size=30, n_train_steps=1)
    cli('train', 'rl2-sac', 'CartPole-v1', *small, '--epochs', 1, '--out', 'run')
    assert json.loads(cli('evaluate', 'run', '--json'))['average_return'] == 3


def test_the_oracle_trains_on_many_tasks_and_is_tested_on_others(cli):
    small = sets(steps_per_epoch=1, min_buffer_size=50, n_train_steps=1, num_evaluation_episodes=1)
    cli('train', 'sac', *PENDULUM, '--reveal', *small, '--epochs', 1, '--out', 'run')
    from metarl_tf import TFTrainer

    trainer = TFTrainer()
    trainer.restore('run')
    seen = set(trainer.algo.replay_buffer.sample_transitions(500)['observations'][:, 3].tolist())
    tests = {
        np.float32(task['g']) for task in json.loads(cli('evaluate', 'run', '--json'))['tasks']
    }
    assert len(seen) > 10
    assert len(tests) == 50
    assert not seen & tests


@pytest.mark.parametrize(
    ('command', 'words'),
    [
        ('train rl3 Pendulum-v1', "'rl2-ppo'"),
        ('train ppo Pendulm-v1', 'Did you mean: `Pendulum`'),
        ('train ppo nowhere:Env', "No module named 'nowhere'"),
        ('train ppo my_envs:Buggy', 'ZeroDivisionError in my_envs.py, line 10'),
        ('train ppo Pendulum-v1 --set discont=1', "The nearest are 'discount'"),
        ('train ppo Pendulum-v1 --set discount=high', 'discount must be a number'),
        ('train ppo Pendulum-v1 --set discount', 'KEY=VALUE'),
        ('train ppo Pendulum-v1 --set policy.hiden_sizes=(3,)', "'hidden_sizes'"),
        ('train ppo HalfCheetahVelEnv', '--set max_episode_length=N'),
        ('train rl2-ppo Pendulum-v1', '--vary'),
        ('train pearl Pendulum-v1 --vary gravity=5:15', "'g'"),
        ('train pearl Pendulum-v1 --vary g=5:', 'NAME=LOW:HIGH'),
        ('train ppo PointEnv --vary observation_noise=0,1:0,3', 'with a point'),
        ('check PointEnv --vary action_gain*=0,5:2', 'with a point'),
        ('compare PointEnv --test-vary action_gain=1:2,5', 'with a point'),
        ('train varibad PointEnv --set decode_state=no', '--set decode_state must be True or'),
        ('train ppo PointEnv --set policy.learn_std=no', '--set policy.learn_std must be True or'),
        ('train ppo PointEnv --set normalize.normalize_reward=off', 'must be True or False'),
        ('train ppo PointEnv --set env.never_done=no', '--set env.never_done must be True or'),
        ('check my_envs:Flagged --set env.slippery=no', '--set env.slippery must be True or'),
        ('check FrozenLake-v1 --set env.is_slippery=no', '--set env.is_slippery must be True or'),
        ('train my_envs:Reinforce PointEnv --set centered=no', '--set centered must be True or'),
        ('train my_envs:Leaky PointEnv', 'must be a subclass of'),
        ('train ppo PointEnv --set memory=gru --set policy.memory=lstm', 'not both'),
        ('train pearl PointEnv --set memory=lstm', 'These take one: rl2-ppo'),
        ('train sac CartPole-v1', 'float Box'),
        ('train ppo Pendulum-v1 --epochs 0', '--epochs'),
        ('evaluate nowhere', 'does not exist'),
        ('resume .', 'holds no snapshot'),
        ('render . film.avi', "'.mp4'"),
        ('report .', 'no progress.csv'),
        ('check Pendulum-v1 --set discount=1', 'env.NAME'),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_nothing_behind(command, words, cli):
    (line,) = cli(*command.split(), status=2).splitlines()
    assert words in line
    assert not Path('runs').exists()


def test_check_fails_on_a_fault(cli):
    assert 'No fault' in cli('check', *PENDULUM)
    assert 'Remedy' in cli('check', 'my_envs:Leaky', status=1)
    assert json.loads(cli('check', 'my_envs:Leaky', '--json', status=1))[0]['kind'] == 'set_task'


@pytest.mark.usefixtures('eager')
def test_a_run_may_last_for_steps_or_minutes(cli):
    train = ['train', 'rl2-ppo', *PENDULUM, *sets(meta_batch_size=2), '--out', 'run']
    assert '48 steps' in cli(*train, '--steps', 40)
    cli('resume', 'run', '--steps', 80, '--threads', 1)
    rows = [*map(dict, progress('run'))]
    assert [int(row['TotalEnvSteps']) for row in rows] == [16, 32, 48, 64, 80]
    rates = [float(row['Policy/LearningRate']) for row in rows]
    assert rates[2] < rates[1] < rates[0]

    cli(*train, '--minutes', 1e-9)
    assert len(progress('run')) == 1
    assert 'only one of' in cli(*train, '--steps', 40, '--epochs', 2, status=2)
    assert '--minutes must be' in cli('resume', 'run', '--minutes', 0, status=2)

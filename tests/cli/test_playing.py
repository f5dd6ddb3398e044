"""What `evaluate`, `render` and `export` take from a run, and what they do with their options."""

import json
import shlex
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from metarl_tf import TFTrainer
from metarl_tf.cli.bench import Bench
from metarl_tf.cli.playing import Player
from metarl_tf.cli.trust import check_stored_env
from metarl_tf.deploy.episodes import controller_agent
from metarl_tf.envs import PointEnv
from metarl_tf.envs.wrapper import spec_of
from tests.cli.test_cli import cli  # noqa: F401
from tests.deploy.test_as_evaluated import Exported
from tests.toys import ToyEnv, python, small_algo

pytestmark = pytest.mark.usefixtures('no_xla')

SEVERAL = """
from metarl_tf.envs import MultiEnvWrapper, PointEnv, normalize

def goals():
    each = [normalize(PointEnv(goal), expected_action_scale=0.1) for goal in [(1, 0), (0, 1)]]
    return MultiEnvWrapper(each, mode='vanilla')

class Still:
    def act(self, observation):
        return 0 * observation
"""


class Labelled(PointEnv):
    """Leaves a file of the name that it is given."""

    def __init__(self, label=None, size=1, render_mode=None):
        super().__init__(never_done=True)
        self._size, self.kind = size, 'a'
        if label:
            Path(label).touch()


class Careless(PointEnv):
    def __init__(self):
        super().__init__(never_done=True)
        self.bias = np.random.normal()

    def set_task(self, task):
        super().set_task(task)
        self.noise = np.random.normal()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.bias + self.noise, *rest


@pytest.fixture
def run(cli, monkeypatch):  # noqa: F811
    """Return the command, once it has been given a run's algorithm and what its variant says."""
    spec = gymnasium.envs.registration.EnvSpec('Labelled-v0', Labelled)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    def save(algo='ppo', **parameters):
        trainer = TFTrainer('run', show_progress=False)
        trainer.setup(*small_algo(algo, lambda: PointEnv(max_episode_length=2)))
        trainer.save()
        variant = json.loads(Path('run/variant.json').read_text())
        variant['parameters'] = {'command': 'train', 'env': 'PointEnv', **parameters}
        Path('run/variant.json').write_text(json.dumps(variant))
        return cli

    return save


@pytest.mark.parametrize(
    ('stored', 'flags'),
    [
        (
            {'env': f'{__name__}:Labelled', 'set': ['env.label=a mark']},
            f"--env {__name__}:Labelled --set 'env.label=a mark'",
        ),
        ({'env': 'my_envs:Leaky'}, '--env my_envs:Leaky'),
        ({'env': 'my_envs:Labelled-v0'}, '--env my_envs:Labelled-v0'),
        (
            {'env': 'GymEnv', 'set': ['env.env=my_envs:Labelled-v0']},
            '--env GymEnv --set env.env=my_envs:Labelled-v0',
        ),
        ({'env': 'Labelled-v0', 'set': ["env={'label': 'a mark'}"]}, "--set 'env.label=a mark'"),
        (
            {'env': 'Labelled-v0', 'vary': ['_size=1:2', 'kind=a,b']},
            '--vary _size=1:2 --vary kind=a,b',
        ),
        ({'env': 'Labelled-v0', 'vary': ['__dict__._size=1:2']}, '--vary __dict__._size=1:2'),
    ],
)
def test_what_may_run_code_is_refused_until_the_user_pastes_it(stored, flags, run):
    command = run(**stored)
    for words in (['evaluate', 'run'], ['render', 'run', 'film.gif']):
        assert command(*words, status=2).endswith(f'add: {flags}\n')
    assert not Path('a mark').exists()
    assert 'my_envs' not in sys.modules
    assert str(Path.cwd()) not in sys.path
    assert 'return' in command('evaluate', 'run', '--tasks', 1, *shlex.split(flags))
    assert Path('a mark').exists() == ('mark' in flags)


def test_naming_the_env_does_not_vouch_for_the_runs_text(run):
    command = run(env='Labelled-v0', set=['env.label=mark'])
    assert '--set env.label=mark' in command('evaluate', 'run', '--env', 'Labelled-v0', status=2)
    command('evaluate', 'run', '--env', 'PointEnv', '--tasks', 1)
    assert not Path('mark').exists()


def test_a_family_and_a_registered_id_need_no_flag(run):
    settings = ['env.size=2.5', 'policy.name=text']
    command = run(env='Labelled-v0', set=settings, vary=['_size*=1:2:shared'])
    assert 'return' in command('evaluate', 'run', '--tasks', 1)
    family = {'env': 'MetaWorldSetTaskEnv', 'set': ['env.benchmark=ML10', 'env.kind=test']}
    assert check_stored_env(Path('run'), family, None, (), ()) is None


@pytest.mark.parametrize('stored', [{'env': ['os:mkdir']}, {'set': 'env.a=b'}, {'vary': [3]}])
def test_a_damaged_variant_is_named(stored, run):
    assert 'variant.json is damaged' in run(**stored)('evaluate', 'run', status=2)


def test_fine_tuning_builds_no_keras_object_that_the_old_run_names(run):
    config = {'module': 'keras.utils', 'class_name': 'function', 'config': 'to_categorical'}
    command = run(set=[f'policy.hidden_w_init={config}'])
    refusal = command('train', 'ppo', 'PointEnv', '--from', 'run', status=2)
    assert 'name to_categorical, which the command does not build' in refusal


def test_a_success_or_a_cost_that_is_no_number_is_read_as_the_evaluator_reads_it():
    env = ToyEnv(info=lambda env: {'success': np.nan, 'is_success': True, 'cost': np.nan})
    still = types.SimpleNamespace(act=lambda observation: np.zeros(env.action_space.shape))
    agent = controller_agent('still', lambda: still, spec_of(env))
    result = Bench(agent, env, 5).evaluate([None], 1, seed=0)
    assert (result.successes.tolist(), result.costs.tolist()) == ([[False]], [[np.inf]])


def test_a_time_limit_holds_or_is_refused(run):
    command = run(set=['max_episode_length=2', 'env.never_done=true'])

    def result(*words):
        return json.loads(command('evaluate', 'run', '--tasks', 1, '--json', *words))['returns']

    usual, longer = result(), result('--set', 'max_episode_length=6')
    np.testing.assert_allclose(longer, np.multiply(usual, 3), rtol=0.05)
    assert result('--set', 'env.max_episode_length=6') == longer
    refusal = command('evaluate', 'run', '--set', 'max_episode_length=101', status=2)
    assert 'env.max_episode_length=101' in refusal


@pytest.mark.parametrize(
    ('algo', 'words', 'refusal'),
    [
        ('ppo', 'evaluate run --set env.goal=(1,1)', 'each task sets goal'),
        ('ppo', 'render run film.gif --set env.render_mode=human', 'sets env.render_mode itself'),
        ('diayn', 'render run film.gif --env Labelled-v0 --task 3', '--task must be at most 2'),
        ('maml_ppo', 'evaluate run --episodes 2', 'one more than a multiple of 2'),
        ('maml_ppo', 'export run agent.tflite', 'has not adapted'),
    ],
)
def test_an_option_that_would_not_hold_is_refused(algo, words, refusal, run):
    assert refusal in run(algo)(*words.split(), status=2)


def test_a_controller_is_refused_where_a_wrapper_chooses_the_task(run):
    Path('several.py').write_text(SEVERAL)
    words = '--env', 'several:goals', '--controller', 'several:Still', '--tasks', 1
    assert 'MultiEnvWrapper could not choose' in run()('evaluate', 'run', *words, status=2)


def test_a_worker_tests_an_agent_without_tensorflow(run):
    run('rl2_ppo')
    code = """
import pathlib, sys
from metarl_tf.cli.playing import Player
print(len(Player(pathlib.Path('run')).evaluate(3).tasks), 'tensorflow' in sys.modules)
"""
    assert python('-c', code).stdout.split() == ['3', 'False']


def test_what_a_worker_cannot_play_is_played_in_the_process(run):
    run('rl2_ppo', env='Labelled-v0')  # Only this process has registered it.
    with Player(Path('run')) as player:
        shared, alone = player.evaluate_in_workers(2), player.evaluate()
    np.testing.assert_array_equal(shared.returns, alone.returns)


def test_an_env_that_draws_from_the_global_generator_is_tested_alike_each_time(run):
    run('rl2_ppo', env=f'{__name__}:Careless')
    with Player(Path('run')) as one, Player(Path('run')) as other:
        np.testing.assert_array_equal(one.evaluate(3).returns, other.evaluate(3).returns)


def test_evaluate_and_export_explore_as_the_evaluator_does(run):
    command = run('pearl')
    for words, explored in [((), 2), (('--episodes', 5), 4), (('--episodes', 1), 0)]:
        result = json.loads(command('evaluate', 'run', '--tasks', 1, '--json', *words))
        assert (result['n_exploration_eps'], len(result['returns'][0])) == (explored, explored + 1)

    assert 'until episode 3' in command('export', 'run', 'usual.tflite')
    assert 'explores' not in command('export', 'run', 'quiet.tflite', '--deterministic')
    usual, quiet = Exported('usual.tflite'), Exported('quiet.tflite')
    assert (usual.call()['action'] != usual.call()['action']).all()
    assert (quiet.call()['action'] == quiet.call()['action']).all()

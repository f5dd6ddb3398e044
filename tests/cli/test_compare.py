import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from benchmarks.loopback import ray_cluster
from metarl_tf import TFTrainer, compare, envs
from metarl_tf.algos import PEARL, RL2PPO
from metarl_tf.analysis.curves import Estimate
from metarl_tf.analysis.scores import scale_of
from metarl_tf.comparison import comparing
from metarl_tf.comparison.methods import fitting, read_methods, train_options
from metarl_tf.envs import BanditEnv, PointEnv
from metarl_tf.experiment import MetaEvaluator, sweeps
from tests.cli.test_cli import cli  # noqa: F401
from tests.toys import ToyEnv, small_algo


@pytest.fixture
def in_process(monkeypatch, no_xla):
    """Do a sweep's runs here, on few tasks. Its processes have tests of their own."""

    def run_all(engine, calls, *_):
        yield from ((name, sweeps._run(*call)) for name, call in calls.items())

    monkeypatch.setattr(sweeps, '_run_all', run_all)
    monkeypatch.setattr(sweeps.runtime, 'configure', lambda **_: None)
    monkeypatch.setattr(comparing, '_MOST_TESTS', 200)


@pytest.mark.usefixtures('in_process')
def test_it_scores_from_blind_to_oracle_survives_a_failure_and_resumes(cli, monkeypatch):  # noqa: F811
    command = ['compare', 'BanditEnv', '--steps', 2400, '--seeds', '7,']
    command += ['--set', 'meta_batch_size=100']
    command += ['--set', 'optimizer_args.learning_rate=0.005', '--metric', 'Policy/KL']
    command += ['--methods', 'rl2-ppo:GRU(4), blind', '--methods', 'oracle']
    with monkeypatch.context() as patch:
        patch.setattr('metarl_tf.algos.shared.trials.log_trials', fail_at(9))
        with pytest.warns(UserWarning, match='1 of 3 runs failed'):
            assert cli(*command, status=1).startswith('3 runs, ')
    assert 'failed: OSError: &lt;b&gt;' in Path('comparison/index.html').read_text()
    assert cli(*command).startswith('1 run, ')

    scores = pd.read_csv('comparison/scores.csv', index_col='method')
    assert [*scores] == ['seed', 'env_steps', 'seconds', 'return', 'score']
    assert scores[['seed', 'env_steps']].to_numpy().tolist() == [[7, 2400]] * 3
    assert scores['score'][['blind', 'oracle']].tolist() == [0, 100]
    low, high = scores['return'][['blind', 'oracle']]
    np.testing.assert_allclose(low + scores['score'] / 100 * (high - low), scores['return'])
    assert not list(Path('comparison').glob('*/*/earlier'))
    tasks = {np.load(x)['tasks'].tobytes() for x in Path('comparison').rglob('*_agent.npz')}
    assert len(tasks) == 1
    assert 'over tasks' in Path('comparison/index.html').read_text()
    assert all(Path(f'comparison/{x}.pdf').exists() for x in ('steps', 'time', 'policy_kl'))
    for method in ('blind', 'oracle'):
        assert 'Mean of 50' in cli('evaluate', f'comparison/method={method}/seed=7')
    assert 'steps was 2400, not 9' in cli(*command, '--steps', 9, status=2)

    # No other command changes a score, and a run that a script has changed gets none.
    run = Path('comparison/method=blind/seed=7')
    Path('link').symlink_to(run)
    for other in (['resume', run], ['resume', 'link'], ['train', 'ppo', 'BanditEnv', '--out', run]):
        assert 'belongs to the comparison' in cli(*other, status=2)
    with TFTrainer(show_progress=False) as trainer:
        trainer.restore(run)
        trainer.resume(trainer.epochs_done + 1)
    assert 'has changed since it finished' in cli(*command, status=2)


def fail_at(call):
    calls = []

    def log(*_):
        calls.append(None)
        if len(calls) == call:
            raise OSError('<b>')

    return log


@pytest.mark.usefixtures('in_process', 'eager')
def test_a_family_that_needs_no_adaptation_gets_no_scores_and_a_test_outside_its_range():
    def family():
        return ToyEnv(None, spaces.Discrete(2), 1, lambda env, action: env.size)

    ToyEnv.size, small = 1.0, ['optimizer_args.max_optimization_epochs=1', 'meta_batch_size=4']
    try:
        ranges = {'vary': ['size=0:1'], 'test_vary': ['size=5:6'], 'settings': small}
        scores = compare(family, methods=['blind', 'oracle'], seeds=[1], minutes=1e-4, **ranges)
        other = lambda: ToyEnv(None, spaces.Discrete(2), 1, lambda env, action: -env.size)  # noqa: E731
        with pytest.raises(ValueError, match='family is gone'):
            compare(other, methods=['blind'], minutes=1e-4, **ranges)
    finally:
        del ToyEnv.size
    assert scores['score'].isna().all()
    assert 'needs no adaptation' in scores.attrs['verdict']
    assert scores.attrs['ranking']['Place'] == ['1 to 2'] * 2
    assert pd.read_csv('comparison/outside.csv')['Return'].between(5, 6).all()
    assert json.loads(Path('comparison/comparison.json').read_text())['test_vary'] == ['size=5:6']


@pytest.mark.usefixtures('in_process', 'eager')
def test_only_runs_that_have_begun_hold_a_folder_to_their_defaults_and_code(monkeypatch):
    class Paid(BanditEnv):
        pay = 1

    def scores(*settings, **options):
        terms = {'methods': ['blind'], 'seeds': [1], 'steps': 4, 'show_progress': False}
        small = ['optimizer_args.max_optimization_epochs=1', 'meta_batch_size=4']
        return compare(Paid, settings=[*small, *settings], **terms, **options)

    with monkeypatch.context() as patch:
        patch.setattr(comparing, '_run', fail_at(1))
        with pytest.warns(UserWarning, match='1 of 1 runs failed'):
            scores('discount=0.5')
    first = scores()
    Paid.pay = 2
    with pytest.raises(ValueError, match=r'Paid\.pay was 1, not 2'):
        scores()
    pd.testing.assert_frame_equal(scores(ignore_edits=True), first)
    monkeypatch.setattr(comparing, 'preset_of', lambda _: {'epochs': 1, 'gae_lambda': 0.1})
    with pytest.raises(ValueError, match=r'algo\.gae_lambda was .*, not 0\.1'):
        scores(ignore_edits=True)


class Mine(RL2PPO):
    pass


def short_sighted(tasks):
    return RL2PPO(task_sampler=tasks, discount=0.25, meta_batch_size=4)


def settings_of(label):
    return json.loads(Path(f'comparison/method={label}/seed=1/variant.json').read_text())['algo']


@pytest.mark.usefixtures('in_process', 'eager')
def test_an_ablation_is_one_command_and_train_takes_the_same_forms(cli):  # noqa: F811
    small = 'short=rl2-ppo(discount=0.5, policy.encoder_sizes=(3,4), memory=GRU(5))'
    command = ['compare', 'BanditEnv', '--steps', 8, '--seeds', 1, '--set', 'meta_batch_size=4']
    command += ['--methods', f'ours={__name__}:Mine,{small},rl2-ppo', '--set', 'ours.discount=0.75']
    cli(*command)
    discounts = [settings_of(label)['discount'] for label in ('ours', 'short', 'rl2-ppo')]
    assert discounts == [0.75, 0.5, 0.95]
    assert settings_of('short')['policy']['encoder_sizes'] == [3, 4]
    assert 'other runs of short' in cli(*(str(x).replace('0.5', '0.6') for x in command), status=2)

    cli('train', small, 'BanditEnv', '--epochs', 1, '--set', 'meta_batch_size=4')
    assert (
        json.loads(Path('runs/short_BanditEnv/variant.json').read_text())['algo']['discount'] == 0.5
    )
    assert 'Mean of 50' in cli('train', f'{__name__}:short_sighted', 'BanditEnv', '--epochs', 1)


@pytest.mark.usefixtures('in_process', 'eager')
def test_classes_and_functions_get_whole_labels_in_files_that_are_fit_for_a_paper():
    label, kept = '[50% of R&D] with a label_that goes on for $many$ more words than most', {}

    def restyle(name, figure):
        kept[name] = figure
        figure.suptitle('Restyled')

    terms = {'seeds': [1, 2], 'steps': 8, 'settings': ['meta_batch_size=4'], 'restyle': restyle}
    compare('BanditEnv', methods={label: Mine, 'made': short_sighted}, **terms)
    assert settings_of('made')['discount'] == 0.25
    assert 'Restyled' in Path('comparison/time.svg').read_text()
    legend = [text.get_text().replace('\n', ' ') for text in kept['steps'].legends[0].texts]
    assert label in legend
    assert r'{[50\% of R\&D] with a label\_that' in Path('comparison/ranking.tex').read_text()
    ranking = pd.read_csv('comparison/ranking.csv')
    assert [*ranking.select_dtypes(exclude='number')] == ['Method']
    chances = pd.read_csv('comparison/chances.csv', index_col='Method')
    assert chances.loc[label, 'made'] + chances.loc['made', label] == 1


@pytest.mark.slow
@pytest.mark.parametrize('on_ray', [False, True])
def test_a_class_and_a_function_that_only_this_process_has_run_in_others(on_ray):
    class Local(RL2PPO):
        pass

    methods = {
        'class': Local,
        'function': lambda tasks: Local(task_sampler=tasks, meta_batch_size=4),
    }
    terms = {'seeds': [1], 'steps': 8, 'settings': ['meta_batch_size=4'], 'n_workers': 1}
    with ray_cluster(1) if on_ray else contextlib.nullcontext() as cluster:
        scores = compare('BanditEnv', methods=methods, address=cluster and cluster.address, **terms)
    assert scores['method'].tolist() == ['class', 'function']


def test_a_class_gets_what_its_name_does_and_a_function_no_settings(monkeypatch):
    methods = read_methods({'name': 'pearl', 'class': PEARL, 'function': short_sighted})
    options = train_options(methods, PointEnv(), ['policy.hidden_sizes=(4,)'], 500)
    assert options.pop('function')['set'] == []
    terms = comparing._Terms('PointEnv', [], [], 500, None, 50)
    assert [terms.builder(each).algo().episodes_per_trial for each in options.values()] == [2, 2]

    Path('pearl.py').touch()
    Path('varibad.py').touch()
    monkeypatch.syspath_prepend(Path.cwd())
    assert [x.algo for x in read_methods(['pearl:Mine', 'varibad:lstm'])] == [
        'pearl:Mine',
        'varibad',
    ]


def test_methods_and_settings_go_where_they_fit():
    blind = ['observe_reward=false']
    methods, notes = fitting(read_methods(None), BanditEnv(), blind, are_asked_for=False)
    expected = ['rl2-ppo', 'rl2-trpo', 'rl2-sac', 'varibad', 'blind', 'oracle']
    assert [method.label for method in methods] == expected
    assert [note.split()[0] for note in notes] == ['pearl', 'maml-ppo', 'maml-trpo']
    maml = read_methods(['maml-ppo'])
    assert fitting(maml, PointEnv(), ['pearl.observe_reward=false'], are_asked_for=True)[0]
    items = ['episodes_per_trial=4', 'pearl.latent_dim=2', 'env.never_done=true']
    methods = read_methods(['pearl', 'maml-ppo', 'varibad:lstm', 'oracle'])
    options = train_options(methods, PointEnv(), items, 999)
    assert [each['set'] for each in options.values()] == [
        [items[0], 'latent_dim=2', items[2]],
        [items[2]],
        [items[0], items[2], 'memory=lstm'],
        [items[0], items[2]],
    ]
    assert (options['oracle']['algo'], options['oracle']['reveal']) == ('rl2-sac', True)


@pytest.mark.parametrize('env', ['BanditEnv', 'MotorsEnv'])
def test_the_baselines_are_rl2_ppo_when_told_its_task_and_when_it_cannot_find_it_out(env):
    methods, items = ['rl2-ppo:lstm', 'oracle:lstm', 'blind'], ['episodes_per_trial=3']
    terms = comparing._Terms(env, [], [], 10**6, None, 50)
    bare = getattr(envs, env)()
    options = train_options(read_methods(methods), bare, items, terms.steps)
    learner, oracle, blind = (terms.builder(each).algo() for each in options.values())
    for other in (oracle, blind):
        for name in ('optimizer_args', 'steps_per_update', 'gae_lambda', 'early_entropy'):
            assert getattr(other, name) == getattr(learner, name)
    assert (oracle.episodes_per_trial, oracle.body.memory.state_size) == (3, 128)
    sizes = [x.env_spec.observation_space.flat_dim for x in (learner, oracle, blind)]
    assert sizes[1:] == [sizes[0] + learner.task_size, bare.observation_space.flat_dim]
    assert blind.policy.state_size == 0


@pytest.mark.parametrize(
    ('env', 'given', 'message'),
    [
        ('Pendulum-v1', {}, 'needs a family'),
        ('BanditEnv', {'methods': ['pearl']}, 'float Box'),
        ('BanditEnv', {'methods': ['blind:gru']}, 'no memory'),
        ('BanditEnv', {'methods': ['a=rl2-ppo', 'a=varibad']}, 'Two methods have the label a'),
        ('BanditEnv', {'methods': {'oracle': 'rl2-ppo'}}, 'choose another label'),
        ('BanditEnv', {'methods': ['steps=rl2-ppo']}, 'choose another label'),
        ('BanditEnv', {'methods': ['rl2-ppo(0.9)']}, 'KEY=VALUE'),
        ('BanditEnv', {'methods': ['rl2-ppo(discount=0.9']}, 'A method is written like'),
        ('BanditEnv', {'methods': ['rl2-ppo(env.n_arms=3)']}, 'the same env'),
        ('BanditEnv', {'methods': ['rl2-ppo(discuont=1)']}, 'discount'),
        ('BanditEnv', {'methods': {'mine': dict}}, 'subclass of'),
        ('BanditEnv', {'methods': [RL2PPO]}, 'a dict from labels'),
        ('BanditEnv', {'settings': ['discuont=1']}, 'takes --set discuont'),
        ('BanditEnv', {'settings': ['discount=2']}, 'That is for rl2-ppo'),
        ('BanditEnv', {'methods': ['rl2-sac'], 'settings': ['buffer_batch_size=99999999']}, 'most'),
        ('BanditEnv', {'settings': ['epochs=3']}, 'takes --set epochs'),
        ('BanditEnv', {'steps': 9, 'minutes': 1}, 'one of them'),
        ('BanditEnv', {'vary': 'g=1:2'}, 'list of text'),
        ('BanditEnv', {'seeds': range(10**9)}, 'number of runs'),
        ('PointEnv', {'methods': ['oracle'], 'test_vary': ['action_delay=0:1']}, '--vary too'),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(env, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(env, **given)
    assert not Path('comparison').exists()


@pytest.mark.parametrize(
    'name',
    ['ranking.csv', 'time.png', 'steps.pdf', 'policy_kl.png', 'results.csv', 'comparison.json'],
)
def test_a_users_file_is_refused_before_anything_is_written(name):
    Path(name).write_text('{"mine": 1}')
    with pytest.raises(ValueError, match=name):
        compare('BanditEnv', methods=['blind'], metrics=['Policy/KL'], out='.')
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: '{"mine": 1}'}


def test_an_oracle_that_failed_is_not_taken_for_a_family_that_needs_no_adaptation():
    level = dict.fromkeys(('blind', 'oracle', 'pearl'), Estimate(10, 9, 11))
    assert 'did better' not in scale_of(level)[1]
    scale, verdict = scale_of(level | {'maml-ppo': Estimate(15, 14, 16)})
    assert scale is None
    assert 'since maml-ppo did better' in verdict


def test_a_test_episode_starts_alike_however_many_came_before():
    algo, _ = small_algo('rl2_ppo', ToyEnv)

    def starts(n):
        tasks = {'test_task_sampler': algo.task_sampler, 'n_test_tasks': 3}
        result = MetaEvaluator(**tasks, n_exploration_eps=n).evaluate(algo)
        return result.episodes.episode_infos['seed'].reshape(3, -1)

    np.testing.assert_array_equal(starts(0)[:, -1], starts(3)[:, -1])
    assert len(np.unique(starts(3))) == 12

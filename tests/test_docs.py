"""The manual's snippets and the examples run as they are written."""

import re
import runpy
import shlex
import sys
import warnings
from pathlib import Path

import keras
import optuna
import pytest
import tensorflow as tf

from benchmarks.headlines import headlines
from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import BanditEnv, PointEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.sampler import MultiprocessingSampler
from tests.toys import ROOT, progress, small_policy, train

# A comment that starts with "A run to load" holds code that prepares the page.
CODE = re.compile(r'```python\n(.*?)```|<!-- A run to load:\n(.*?)-->', re.DOTALL)
PAGES = [page for page in sorted(ROOT.glob('docs/*.md')) if CODE.search(page.read_text('utf-8'))]


@pytest.fixture
def run(monkeypatch, capsys, few_goals, no_xla):
    """Run a script as the main module, in this process, which has TensorFlow loaded already."""

    def run_script(path, *args):
        monkeypatch.setattr('sys.argv', [str(path), *args])
        runpy.run_path(str(path), run_name='__main__')
        return capsys.readouterr().out

    return run_script


def script_of(page, shorten=lambda code: code):
    code = '\n'.join(map(''.join, CODE.findall(page.read_text('utf-8'))))
    Path('page.py').write_text(shorten(code), 'utf-8')
    return 'page.py'


def tier_of(page):
    """A sweep starts a whole Python process for each of its runs."""
    return pytest.mark.slow if page.name == 'scaling.md' else ()


@pytest.mark.parametrize('page', [pytest.param(x, id=x.name, marks=tier_of(x)) for x in PAGES])
def test_a_pages_snippets_run(page, run):
    def shorten(code):
        if page.stem in (
            'novelty',
            'task_embedding',
            'rl2_sac',
            'maml',
            'varibad',
            'robot',
            'tutorial',
        ):
            code = re.sub(r'n_epochs=\d\d?\b', 'n_epochs=1', code)
        code = code.replace('MAMLPPO(', 'MAMLPPO(meta_batch_size=1, max_episode_length=3, ')
        code = code.replace('VariBAD(', 'VariBAD(n_train_steps=1, ')
        return code.replace('RL2SAC(', 'RL2SAC(n_train_steps=1, ')

    run(script_of(page, shorten))
    assert page.stem in ('metaworld', 'own_env') or list(Path().rglob('progress.csv'))


def test_the_readmes_snippet_runs(run):
    script = script_of(ROOT / 'README.md', lambda code: code.replace('n_epochs=60', 'n_epochs=1'))
    assert 'Mean of 50 tasks' in run(script)


@pytest.mark.parametrize('example', sorted(ROOT.glob('examples/*.py')), ids=lambda path: path.name)
@pytest.mark.slow
def test_an_example_trains_and_reports(example, run):
    benchmark = 'MT1' if example.name.startswith('te_') else 'ML1'
    short = ['--benchmark', benchmark, '--steps', '4'] if 'metaworld' in example.name else []
    short += ['--n_policies', '2'] if example.stem == 'novel_policies' else []
    short += ['--n_trials', '1'] if 'optuna' in example.name else []
    output = run(example, '--n_epochs', '1', *short)
    assert 'return' in output.partition('epoch 1/1')[2].partition('\n')[2].lower()
    assert example.stem != 'quickstart' or list(Path().rglob('adaptation.png'))


@pytest.mark.slow
@pytest.mark.usefixtures('no_xla')
def test_optuna_stops_a_run_at_its_first_poor_test():
    objective = runpy.run_path(str(ROOT / 'examples/search_with_optuna.py'))['objective']
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=0))
    study.optimize(lambda trial: objective(trial, n_epochs=3), n_trials=1)
    assert (study.trials[0].state.name, [*study.trials[0].intermediate_values]) == ('PRUNED', [1])


@pytest.mark.parametrize(
    'page', ['own_env', 'robot', 'command', 'memory', 'rl2_sac', 'maml', 'varibad']
)
def test_a_pages_commands_run(page, run, monkeypatch):
    monkeypatch.setattr(warnings, 'formatwarning', warnings.formatwarning)
    monkeypatch.setattr(sys, 'path', [*sys.path])
    monkeypatch.setenv('SDL_VIDEODRIVER', 'dummy')
    text = (ROOT / f'docs/{page}.md').read_text('utf-8').replace('\\\n', '')
    lines = re.findall(r'^metarl-tf (.*)', text, re.MULTILINE)
    short = {'sac': 'steps_per_epoch=1', 'pearl': 'num_steps_per_epoch=1', 'ppo': 'batch_size=30'}
    assert lines
    lines = [re.sub(r' --steps \d+', '', line) for line in lines]
    if page == 'robot':
        Path('pi.py').write_text(CODE.findall(text)[0][0], 'utf-8')
    for words in (shlex.split(line, comments=True) for line in lines):
        if words[0] == 'train':
            words += ['--epochs=1', '--set=max_episode_length=3']
            words += ['--set=n_train_tasks=2'] * (words[1] != 'ppo')
            words += ['--set', short.get(words[1], 'meta_batch_size=2')]
            words += ['--set=min_buffer_size=1', '--set=n_train_steps=1'] * ('sac' in words[1])
        with pytest.raises(SystemExit, match=r'^0$'):
            run(ROOT / 'metarl_tf/__main__.py', *words)


def test_the_manuals_algorithm_resumes_exactly_under_another_sampler(run):
    page = (ROOT / 'docs/extending.md').read_text('utf-8').partition('## An algorithm')[2]
    code = CODE.findall(page)[0][0].partition('env = PointEnv()')[0]
    names = {'keras': keras, 'tf': tf, '__name__': '__main__'}
    exec(code, names)
    assert len(code.splitlines()) < 60
    for folder, n_epochs in (('whole', 4), ('moved', 2)):
        set_seed(1)
        train(names['Reinforce'](small_policy(PointEnv())), PointEnv(), n_epochs, 200, folder)
    trainer = TFTrainer(show_progress=False)
    trainer.restore('moved', sampler_cls=MultiprocessingSampler, n_workers=2)
    trainer.resume(4)
    assert progress('moved') == progress('whole')
    assert len({dict(row)['Evaluation/AverageReturn'] for row in progress('moved')}) == 4


def test_the_manuals_meta_learner_adapts_resumes_and_deploys():
    code = CODE.findall((ROOT / 'docs/extending.md').read_text('utf-8'))[-1][0]
    assert len(code.splitlines()) < 100
    assert not re.search(r'metarl_tf\.\w+\.|\b_[a-z]', code)
    Path('page.py').write_text(code, 'utf-8')
    set_seed(1)
    names = runpy.run_path('page.py')
    whole, tasks = progress('runs/tally'), names['tasks']
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=1000).evaluate(names['algo'])
    assert result.returns[:, 0].mean() < 0.55 < 0.65 < result.test_returns.mean()

    set_seed(1)
    train(
        names['Tally'](tasks, names['TallyPolicy'](env_spec=BanditEnv())), None, 2, folder='broken'
    )
    trainer = TFTrainer(show_progress=False)
    trainer.restore('broken', sampler_cls=MultiprocessingSampler, n_workers=1)
    trainer.resume(4)
    assert progress('broken') == whole[:4]

    agent, env, pulls = names['agent'], BanditEnv(), []
    env.set_task({'odds': [1.0] * 5})
    for _ in range(3):
        pulls.append(agent.act(env.reset()[0]))
        agent.observe(*env.step(pulls[-1])[:4])
    assert agent.state.tolist() == [pulls.count(arm) for arm in range(5)]


@pytest.mark.usefixtures('no_xla')
def test_the_manuals_curriculum_widens_and_resumes_exactly():
    code = CODE.findall((ROOT / 'docs/envs.md').read_text('utf-8'))[-1][0]
    names = {'SetTaskSampler': SetTaskSampler, '__name__': '__main__'}
    exec(code[: code.index('with TFTrainer')], names)

    def run(folder, n_epochs):
        set_seed(1)
        algo = RL2PPO(task_sampler=names['Widening'](), meta_batch_size=8, max_episode_length=5)
        trainer = TFTrainer(SnapshotConfig(folder, resume=True), show_progress=False)
        trainer.setup(algo)
        trainer.train(n_epochs)
        return algo.task_sampler.reach

    assert 0.1 < run('broken', 2) < (reach := run('whole', 3))
    forked = TFTrainer('forked', show_progress=False)
    forked.restore('broken')
    forked.resume(3)
    assert run('broken', 3) == forked.algo.task_sampler.reach == reach
    assert progress('broken') == progress('forked') == progress('whole')


def test_the_readmes_figures_are_those_of_the_raw_results():
    section = (ROOT / 'README.md').read_text('utf-8').partition('## Figures')[2].partition('##')[0]
    assert re.findall(r'^- (.*)', section, re.MULTILINE) == headlines()


def test_links_from_the_readme_lead_somewhere():
    for page in ROOT.glob('*.md'):
        for target in re.findall(r'\]\((?!https:)([^)#]+)', page.read_text('utf-8')):
            assert (page.parent / target).exists(), (page, target)

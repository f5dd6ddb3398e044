import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import __main__ as command
from benchmarks import page, results
from benchmarks.versus import environments, running


@pytest.fixture
def commits(monkeypatch):
    """A repository whose package says which of two commits it is of."""
    root = Path('repository').absolute()
    (root / 'metarl_tf').mkdir(parents=True)
    git = ['git', '-C', root, '-c', 'user.name=Test', '-c', 'user.email=test@localhost']
    subprocess.run([*git, 'init', '-q'], check=True)
    for number in (1, 2):
        (root / 'metarl_tf/__init__.py').write_text(f'NUMBER = {number}')
        subprocess.run([*git, 'add', '.'], check=True)
        subprocess.run([*git, 'commit', '-qm', 'Change'], check=True)
    monkeypatch.setattr(environments, 'ROOT', root)
    return [environments.commit_of(name) for name in ('HEAD~1', 'HEAD')]


def test_the_revisions_side_imports_that_revision(commits):
    python = Path('python').absolute()
    python.write_text(f'#!{sys.executable}\nimport metarl_tf\nraise KeyError(metarl_tf.NUMBER)\n')
    python.chmod(0o755)
    run = running.Run('td3', command.workloads.WORKLOADS['td3'], 'revision', 1, 1)
    for number, commit in enumerate(commits, 1):
        (own,) = running.against(commit, [run], Path('peers').absolute())
        assert running.execute(own, python) == {'failed': f'KeyError: {number}'}


def test_the_tables_and_the_page_are_of_one_revision_with_a_warm_cache(commits, monkeypatch):
    done = []

    def execute(run, python):
        done.append((run.side, run.workload.seconds, bool(run.cache)))
        slow = {'ours': 1, 'revision': 2 + commits.index(run.commit or commits[0])}.get(run.side, 9)
        growth = 1.1 if run.name == 'more_trials' else 1
        figures = {'steps_per_second': 900 / slow / growth, 'first_update': 2 * slow}
        return figures | {'added_mb': 10 * growth, 'peak_mb': 1, 'scores': [], 'versions': {}}

    def table(revision):
        names = ['--only', 'rl2_ppo_point', 'more_trials', '--seeds', '1']
        assert not command.main([*names, '--revision', revision, '--out=out', '--peers=peers'])
        return Path('out/tables.md').read_text()

    monkeypatch.setattr(running, 'execute', execute)
    monkeypatch.setattr(running, 'python_of', lambda name, folder: Path(sys.executable))
    first = table('HEAD~1')
    assert f'| metarl_tf at {commits[0]} | 450 | **2.0** |' in first
    assert '| Plain JAX | 100 | **9.0** |' in first
    assert f'as at {commits[0]} | **2.0** |' in first
    assert "the trials: times an epoch's time | **11.0** |" in first
    assert "length: times an epoch's time | not run |" in first
    warmed = [('revision', 0, True), ('revision', 3, True)]
    assert done[:5] == [('ours', 0, True), ('ours', 3, True), *warmed, ('jax_rl2', 3, False)]

    done.clear()
    row = f'| metarl_tf at {commits[1]} | 300 | **3.0** |'
    assert row in table('HEAD')
    assert done == warmed
    load = results.load
    monkeypatch.setattr(
        results, 'load', lambda name: load(name, Path('out')) if name == 'revision' else load(name)
    )
    assert row in page.render()


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['--revision', 'nothing'], "no commit 'nothing'"),
        (['--revision', 'HEAD', '--quick'], 'its own workloads'),
        (['--revision', 'HEAD', '--only', 'pearl'], 'does not have pearl'),
        (['--only', 'plain_env'], 'a workload of --revision'),
    ],
)
def test_bad_arguments_are_refused(commits, arguments, message, capsys):
    with pytest.raises(SystemExit):
        command.parse(arguments)
    assert message in capsys.readouterr().err

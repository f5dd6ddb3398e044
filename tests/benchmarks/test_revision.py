import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import __main__ as command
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


def test_the_tables_are_of_one_revision_and_a_race_has_a_warm_cache(commits, monkeypatch):
    done = []

    def execute(run, python):
        done.append((run.side, run.workload.seconds, bool(run.cache)))
        slow = {'ours': 1, 'revision': 2 + commits.index(run.commit or commits[0])}.get(run.side, 9)
        figures = {'steps_per_second': 1, 'steps': 1000, 'seconds': 10 * slow}
        return figures | {'scores': [[1000, 10 * slow, 1]], 'versions': {}}

    def table(revision):
        names = ['--only', 'default_point', '--seeds', '1']
        assert not command.main([*names, '--revision', revision, '--out=out', '--peers=peers'])
        return Path('out/tables.md').read_text()

    monkeypatch.setattr(running, 'execute', execute)
    monkeypatch.setattr(running, 'python_of', lambda name, folder: Path(sys.executable))
    first = table('HEAD~1')
    assert f'| metarl_tf at {commits[0]} | 20 | 20 | **2.0** |' in first
    assert '| Plain PyTorch | 90 | 90 | **9.0** |' in first
    warmed = [('revision', 0, True), ('revision', 600, True)]
    assert done == [('ours', 0, True), ('ours', 600, True), *warmed, ('torch_rl2', 600, False)]

    done.clear()
    assert f'| metarl_tf at {commits[1]} | 30 | 30 | **3.0** |' in table('HEAD')
    assert done == warmed


def test_a_name_that_git_does_not_know_is_refused(commits, capsys):
    with pytest.raises(SystemExit):
        command.parse(['--revision', 'nothing'])
    assert "no commit 'nothing'" in capsys.readouterr().err

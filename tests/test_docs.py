"""The manual's snippets and the examples run as they are written."""

import re
import runpy
from pathlib import Path

import pytest

from tests.toys import ROOT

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


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run(page, run):
    slow = page.stem in ('novelty', 'task_embedding')
    run(script_of(page, lambda code: code.replace('n_epochs=10', 'n_epochs=1') if slow else code))
    assert page.stem in ('envs', 'metaworld') or list(Path().rglob('progress.csv'))


def test_the_readmes_snippet_runs(run):
    script = script_of(ROOT / 'README.md', lambda code: code.replace('n_epochs=500', 'n_epochs=2'))
    assert 'Mean of 50 tasks' in run(script)


@pytest.mark.parametrize('example', sorted(ROOT.glob('examples/*.py')), ids=lambda path: path.name)
def test_an_example_trains_and_reports(example, run):
    benchmark = 'MT1' if example.name.startswith('te_') else 'ML1'
    short = ['--benchmark', benchmark, '--steps', '4'] if 'metaworld' in example.name else []
    short += ['--n_policies', '2'] if example.stem == 'novel_policies' else []
    output = run(example, '--n_epochs', '1', *short)
    assert 'return' in output.partition('epoch 1/1')[2].partition('\n')[2].lower()
    assert example.stem != 'quickstart' or list(Path().rglob('adaptation.png'))


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / 'README.md', *ROOT.glob('docs/*.md')]:
        for target in re.findall(r'\]\((?!https:)([^)#]+)', page.read_text('utf-8')):
            assert (page.parent / target).exists(), (page, target)

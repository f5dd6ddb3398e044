import os

# Most of the tests' time is spent compiling, and this halves it.
os.environ.setdefault('XLA_FLAGS', '--xla_backend_optimization_level=0')

import dowel
import hypothesis
import pytest

from metarl_tf import configure, set_seed

configure(threads=1, device='cpu')
hypothesis.settings.register_profile('seeded', derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile('seeded')


@pytest.fixture
def few_goals(monkeypatch):
    """Meta-World takes half a second to draw the fifty goals of each kind of env."""
    monkeypatch.setattr('metaworld._N_GOALS', 3)


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    set_seed(0)
    monkeypatch.chdir(tmp_path)
    dowel.tabular.mark_all()
    dowel.tabular.clear()

import compileall
import gc
import os
import re
import tempfile
from pathlib import Path

import benchmarks.loopback

gc.set_threshold(50_000)  # Importing and tracing make millions of objects, and few are garbage.

# The tests compile hundreds of small programs and run each briefly, so they want quick compiling.
QUICK_COMPILING = (
    '--xla_backend_optimization_level=0',
    '--xla_cpu_opt_preset=FAST_COMPILE',
    '--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters',
)
os.environ.setdefault('XLA_FLAGS', ' '.join(QUICK_COMPILING))

if 'PYTEST_XDIST_WORKER' not in os.environ:
    # Compiled programs are kept in one folder for all the tests' processes, and never in the home.
    compiled = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ['METARL_TF_COMPILE_CACHE'] = compiled.name
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package.
    compileall.compile_dir(Path(__file__).parents[1] / 'metarl_tf', quiet=2)

# Ray's defaults reach a usage server, a public DNS address and the clouds' metadata addresses.
os.environ.update(benchmarks.loopback.RAY_VARIABLES)

import dowel
import hypothesis
import pytest
import tensorflow as tf

from metarl_tf import configure, set_seed

configure(threads=1, device='cpu')
hypothesis.settings.register_profile(
    'seeded',
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow, hypothesis.HealthCheck.filter_too_much],
)
hypothesis.settings.load_profile('seeded')


FAST = re.compile(
    r'tests/((analysis|benchmarks|envs|memories|ops|optimizers|policies|replay_buffer|saving)/.*|test_data'
    r'|algos/test_bare_tasks|deploy/test_(one_order|trust)|experiment/test_(files|snapshots|trainer)'
    r'|sampler/test_(sampling|tasks))\.py'
)


def pytest_itemcollected(item):
    if FAST.match(item.nodeid):
        item.add_marker('fast')


@pytest.fixture(autouse=True, scope='module')
def short_collections():
    """Keep what earlier files left, mostly TensorFlow's graphs, out of the collector's rounds."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_xla(monkeypatch):
    """Run updates as plain graphs, which start twice as fast. For tests that are not about them."""
    function = tf.function
    monkeypatch.setattr(tf, 'function', lambda *a, **k: function(*a, **k | {'jit_compile': False}))
    tf.config.optimizer.set_experimental_options({'disable_meta_optimizer': True})
    yield
    tf.config.optimizer.set_experimental_options({'disable_meta_optimizer': False})


@pytest.fixture
def eager():
    """Trace nothing, which is fastest for a test that takes only a few gradient steps."""
    configure(eager=True)
    yield
    configure(eager=False)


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

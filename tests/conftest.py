import compileall
import functools
import gc
import os
import re
import shutil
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
os.environ['ORT_DISABLE_TELEMETRY'] = '1'  # ONNX Runtime reports to its makers by default.
os.environ['MLFLOW_DISABLE_TELEMETRY'] = 'true'  # So does MLflow.

import dowel
import filelock
import hypothesis
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from metarl_tf import configure, set_seed
from tests.toys import train_in_two_halves

configure(threads=1, device='cpu')

# TensorFlow wraps an eager op in a function for each new shape, and forgets them at each set_seed.
# Calling the same kernels directly builds a model in under half the time. It has no public switch.
context.ensure_initialized()
pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)

# Noting the Python stack of each op is a tenth of tracing. Remove this line to have an error in a
# compiled update say where its op was defined.
ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)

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


@pytest.fixture(scope='session')
def shared_folder(tmp_path_factory):
    """A folder that all the processes of this session see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if 'PYTEST_XDIST_WORKER' in os.environ else own


@pytest.fixture
def trained_run(shared_folder, no_xla):
    """Return a function that copies an algorithm's `stateful_run`, as after 3 or 6 epochs.

    Each algorithm is trained once in a session, without XLA, by the first test that asks for it.
    """

    def copy(name, folder, n_epochs=6):
        stored = shared_folder / f'trained {name}'
        with filelock.FileLock(f'{stored}.lock'):
            if not stored.exists():
                unfinished = Path(tempfile.mkdtemp(dir=shared_folder))
                train_in_two_halves(name, unfinished / '3', unfinished / '6')
                unfinished.rename(stored)
        shutil.copytree(stored / str(n_epochs), folder)
        set_seed(0)  # The test goes on alike, whether or not it did the training.

    return copy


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

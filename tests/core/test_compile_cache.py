import os
import uuid
from pathlib import Path

import pytest
import tensorflow as tf

from metarl_tf import configure
from metarl_tf.core import compile_cache as cache
from tests.toys import python

SCRIPT = """
import os
import tensorflow as tf
from metarl_tf.core import compile_cache, runtime

for power in range(1, 6):
    compile_cache.save()  # The last is saved at the exit.
    function = runtime.compile_function(lambda x: tf.reduce_sum(tf.sin(x) ** power))
    try:
        print(function(tf.range(9.0)).numpy().tobytes().hex())
    except tf.errors.OpError:
        print('failed')
print(os.environ.get('TF_XLA_FLAGS'))
"""


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setenv('TF_XLA_FLAGS', '')
    monkeypatch.setattr(cache, '_MEMORY', f'ram://{uuid.uuid4().hex}')
    return tmp_path / 'xla'


def pretend_to_compile():
    name = f'xla_{uuid.uuid4().hex}.pb'
    tf.io.gfile.makedirs(cache._MEMORY)
    tf.io.write_file(f'{cache._MEMORY}/{name}', bytes(100))
    cache.save()
    return f'{cache._key()}.{name}'


@pytest.mark.slow
def test_the_next_process_runs_the_programs_that_are_whole_and_mends_the_rest(folder):
    cold = python('-c', SCRIPT).stdout.split()
    assert cold[-1] == 'None'
    assert folder.stat().st_mode & 0o777 == 0o700
    _, empty, short, flipped, forged = files = sorted(folder.iterdir(), key=os.path.getmtime)
    whole = [file.read_bytes() for file in files]
    empty.write_bytes(b'')
    short.write_bytes(whole[2][:-9])
    flipped.write_bytes(whole[3][:-9] + bytes([whole[3][-9] ^ 1]) + whole[3][-8:])
    # The control: what passes the checksum does reach TensorFlow, which cannot bear damage.
    forged.write_bytes(cache._checksum(forged.name, b'nonsense') + b'nonsense')

    assert python('-c', SCRIPT).stdout.split() == [*cold[:4], 'failed', 'None']
    assert set(folder.iterdir()) == set(files)
    for stored in (empty, short, flipped):
        assert stored.read_bytes()[:32] == cache._checksum(stored.name, stored.read_bytes()[32:])


def test_the_oldest_programs_go_and_no_other_file(folder, monkeypatch):
    monkeypatch.setattr(cache, 'MAX_BYTES', 300)
    folder.mkdir(0o700)
    (folder / 'mine.pb').write_bytes(bytes(999))
    names = []
    for second in range(4):
        names.append(pretend_to_compile())
        os.utime(folder / names[-1], (second, second))
    assert {path.name for path in folder.iterdir()} == {'mine.pb', *names[2:]}


def test_a_folder_that_cannot_be_written_or_that_others_can_is_done_without(folder):
    folder.touch()
    cache.choose()
    cache.load()
    pretend_to_compile()
    folder.unlink()
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match='other users can write'):
        pretend_to_compile()
    assert not any(folder.iterdir())


def test_the_switch_and_a_users_own_flags(folder, monkeypatch):
    monkeypatch.setenv('TF_XLA_FLAGS', '--tf_xla_auto_jit=0')
    configure(compile_cache='elsewhere')
    assert os.environ['TF_XLA_FLAGS'] == f'{cache._FLAGS} --tf_xla_auto_jit=0'
    name = pretend_to_compile()
    configure(compile_cache=False)
    assert os.environ['TF_XLA_FLAGS'] == '--tf_xla_auto_jit=0'
    pretend_to_compile()
    assert list(Path().rglob('*.pb')) == [Path('elsewhere/xla', name)]
    for own in ('--tf_xla_persistent_cache_directory=mine', 'flags.txt'):
        monkeypatch.setenv('TF_XLA_FLAGS', own)
        configure(compile_cache=folder)
        assert os.environ['TF_XLA_FLAGS'] == own


@pytest.mark.parametrize(
    ('name', 'value'),
    [
        ('tensorflow.__version__', '9'),
        ('platform.machine', lambda: 'abacus'),
        ('tensorflow.config.threading.get_intra_op_parallelism_threads', lambda: 9),
        ('os.environ', {'XLA_FLAGS': '--xla_cpu_enable_fast_math=true'}),
    ],
)
def test_programs_are_kept_apart_by_what_shapes_their_code(name, value, monkeypatch):
    before = cache._key.__wrapped__()
    assert cache._key.__wrapped__() == before
    with monkeypatch.context() as patch:
        patch.setattr(name, value)
        assert cache._key.__wrapped__() != before


@pytest.mark.slow
def test_a_program_is_found_whatever_came_before_it_and_whatever_its_operands(folder):
    script = """
import sys
import tensorflow as tf
from metarl_tf.core import runtime

number = int(sys.argv[1])
for _ in range(number):
    tf.constant([1.0]) + 1
print(runtime.compile_function(lambda x: x * runtime.operand(number))(tf.constant(2.0)).numpy())
"""
    assert [python('-c', script, number).stdout.strip() for number in '15'] == ['2.0', '10.0']
    assert len([*folder.iterdir()]) == 1


@pytest.mark.slow
def test_a_run_with_other_numbers_and_a_resumed_run_compile_nothing(folder):
    def command(*words):
        python('-m', 'metarl_tf', *words)
        return set(folder.iterdir())

    train = ['train', 'rl2-ppo', 'MotorsEnv', '--epochs', '1', '--set', 'meta_batch_size=32']
    changes = 'discount=0.9', 'task_loss_weight=0.2', 'optimizer_args.learning_rate=1e-3'
    programs = command(*train, '--out', 'first')
    assert programs
    assert command(*train, '--seed', 7, *(f'--set={each}' for each in changes)) == programs
    assert command('resume', 'first', '--epochs', 2) == programs

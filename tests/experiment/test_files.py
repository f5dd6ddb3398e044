"""Users' files are left as they are, and a table that was saved again keeps its numbers."""

import csv
import errno
import json
import os
import stat
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from metarl_tf import load_agent, wrap_experiment
from metarl_tf.analysis import ProgressError, load_runs, write_report
from metarl_tf.analysis.progress import read_cells
from metarl_tf.core.files import RECORD
from metarl_tf.experiment import sweep, sweeps
from metarl_tf.experiment.logs import ProgressCsv
from tests.analysis.test_report import RETURN, SAVED, write_run
from tests.cli.test_cli import cli  # noqa: F401
from tests.experiment.test_trainer import run

pytestmark = pytest.mark.usefixtures('no_xla')


def write(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('mine')


def tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob('*')}


def test_a_new_run_moves_the_old_one_aside_and_no_file_of_the_users():
    mine = ['snapshots/a.txt', 'snapshots/epoch_1/a', 'meta_test/a.npz', 'events.out.tfevents.1.pc']
    write(*(f'run/{name}' for name in mine))
    run(n_epochs=3)
    run(n_epochs=1)
    assert [Path('run', name).read_text() for name in mine] == ['mine'] * 4
    assert (len(load_runs('run/earlier/1')), len(load_runs('run'))) == (3, 1)
    assert len(list(Path('run/earlier/1').glob('events*'))) == 1
    load_agent('run/earlier/1', epoch=3)


@pytest.mark.parametrize('name', ['debug.log', 'progress.csv', 'variant.json', 'snapshots/chunks'])
def test_a_users_file_under_the_name_of_a_runs_is_refused(name):
    write(f'run/{name}')
    before = tree()
    with pytest.raises(ValueError, match=f'holds {Path(name).parts[0]}, which no run'):
        run(n_epochs=1)
    assert tree() == before


def test_a_file_is_never_taken_for_a_folder():
    write('notes')
    Path('link').symlink_to('nowhere')
    for call in (
        lambda: run(n_epochs=1, folder='notes'),
        wrap_experiment(lambda ctxt: None, log_dir='notes', use_existing_dir=True),
        wrap_experiment(lambda ctxt: None, log_dir='link/run'),
        lambda: sweep(lambda ctxt: None, {}, log_dir='notes'),
        lambda: write_report(write_run('run'), 'notes'),
    ):
        with pytest.raises(NotADirectoryError, match=r'notes is a file|link is a broken link'):
            call()
    assert sorted(path.name for path in Path().iterdir()) == ['link', 'notes', 'run']


@pytest.mark.parametrize(
    ('command', 'words'),
    [
        ('ppo --out my_envs.py', "'--out': Directory 'my_envs.py' is a file"),
        ('ppo --threads 5000', '--threads must be at most'),
        ('ppo --workers 5000 --out a/b', '--workers must be at most'),
        ('ppo --set batch_size=1000000000', '--set batch_size must be at most'),
        ('ppo --set n_envs=900000', '--set n_envs x max_episode_length must be at most'),
        ('ppo --set policy.hidden_sizes=(99999,)', '--set policy.hidden_sizes must be at most'),
        ('diayn --set skills_num=99999', '--set skills_num must be at most'),
        ('rl2-ppo --set episodes_per_trial=99999', 'x --set episodes_per_trial x'),
    ],
)
def test_train_refuses_in_the_users_words_and_writes_nothing(command, words, cli):  # noqa: F811
    name, *options = command.split()
    before = tree()
    assert words in cli('train', name, 'PointEnv', '--set=n_train_tasks=2', *options, status=2)
    assert tree() == before


def test_a_report_replaces_only_a_report():
    write_run('run').rename('runs.csv')
    write('site/index.html', 'paper/summary.csv', 'paper/evaluation_averagereturn.pdf')
    before = tree()
    with pytest.raises(ValueError, match='would replace its input'):
        write_report('runs.csv', '.')
    with pytest.raises(ValueError, match='is not a report'):
        write_report('runs.csv', 'site')
    with pytest.raises(ValueError, match=r'summary\.csv, evaluation_averagereturn\.pdf, which no'):
        write_report('runs.csv', 'paper')
    assert tree() == before
    Path('short.csv').write_text('Epoch,TotalEnvSteps\n0,1\n')
    assert write_report('short.csv', 'b/again.html') == write_report('short.csv', 'b/again.html')


def test_a_sweep_replaces_neither_a_users_table_nor_a_launchers_result():
    Path('results.csv').write_text('seed,status,folder\n1,sown,greenhouse\n')
    with pytest.raises(ValueError, match=r'results\.csv, which no sweep wrote'):
        sweep(lambda ctxt: None, {}, log_dir='.')

    def launcher(ctxt):
        Path(ctxt.snapshot_dir, 'result.json').write_text('{"score": 3}')

    (job,) = sweeps._jobs(launcher, {'a': {'seed': 1}}, ignore_edits=False).values()
    assert sweeps._run(job, Path('a'), 1) == sweeps._kept_outcome(job, Path('a'))
    assert json.loads(Path('a/result.json').read_text()) == {'score': 3}


def test_runs_behind_links_are_found_once():
    for folder in ('runs/plain', 'disk/one', 'disk/many/two', 'beside'):
        write_run(folder)
    links = {'one': '../disk/one', 'many': '../disk/many', 'latest': 'plain', 'up': '..', 'x': 'y'}
    for name, target in links.items():
        Path('runs', name).symlink_to(target)
    Path('disk/many/loop').symlink_to('.')
    with pytest.warns(UserWarning, match='x is left out: it is a broken link'):
        assert list(load_runs('runs').run.unique()) == ['plain', 'many/two', 'one']


def test_a_file_system_that_cannot_sync_a_folder_still_saves(monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, 'Invalid argument')

    monkeypatch.setattr(os, 'fsync', fsync)
    run(n_epochs=1)
    load_agent('run', epoch=1)


def test_an_export_is_refused_under_the_suffix_of_another_format():
    run(n_epochs=1)
    write('notes')
    agent, before = load_agent('run'), tree()
    for arguments in (
        ['a.pt'],
        ['a.onnx', 'litert'],
        ['a.KERAS', 'litert'],
        ['a.tflite', 'saved_model'],
    ):
        with pytest.raises(ValueError, match='suffix of another format'):
            agent.export(*arguments)
    with pytest.raises(NotADirectoryError, match='notes is a file'):
        agent.export('notes')
    assert tree() == before


@pytest.mark.filterwarnings('ignore:.*was edited')
@pytest.mark.parametrize('live', [False, True])
@pytest.mark.parametrize('form', sorted(SAVED.keys() - {'live'}))
def test_a_table_that_was_saved_again_and_carried_on_reads_right(form, live):
    path = write_run('run')
    table = ProgressCsv(path, 4) if live else None
    path.write_bytes(SAVED[form](list(csv.reader(path.read_text().splitlines()))))
    table = table or ProgressCsv(path, 4)  # With no record, it has to read the saved file.
    table.append({'Epoch': 4, 'TotalEnvSteps': 5000, RETURN: -60.36, 'Time/Total': 1.125})
    frame = load_runs('run')
    assert frame[RETURN].tolist() == [-1234.5, -1233.5, -1232.5, -1231.5, -60.36]
    assert frame['TotalEnvSteps'].tolist() == [1000, 2000, 3000, 4000, 5000]
    assert frame['Time/Total'].tolist() == [0.125, 0.25, 0.375, 0.5, 1.125]


@pytest.mark.parametrize('case', [str.lower, str.upper])
def test_a_header_in_another_letter_case_is_carried_on_in_the_same_columns(case):
    path = write_run('run')
    ProgressCsv(path, 4)
    header, rows = path.read_text().split('\n', 1)
    path.write_text(f'epoch,4\n{case(header)}\n{rows}')
    with pytest.warns(UserWarning, match='was edited') as caught:
        ProgressCsv(path, 4).append({'Epoch': 4, 'Loss': 2.0})
    assert len(caught) == 1
    assert path.read_text() == f'{header}\n{rows}4,,,,2.0\n'


def test_a_run_outlives_any_damage_to_its_csv_file():
    path = write_run('run')
    table, expected = ProgressCsv(path, 4), load_runs('run')
    damaged = f'Epoch,{RETURN}\n0,3-Jan\n'
    path.write_text(damaged)
    assert load_runs('run').equals(expected)
    with pytest.raises(ProgressError, match='3-Jan'):
        load_runs(path)
    with pytest.warns(UserWarning, match='was edited'):
        table.append({'Epoch': 4})
    assert load_runs(path)[RETURN][:4].equals(expected[RETURN])
    assert [kept.read_text() for kept in path.parent.glob('*edited*')] == [damaged]


@pytest.mark.filterwarnings('error')
def test_a_kill_in_mid_row_loses_no_whole_row_and_is_no_edit():
    path = write_run('run')
    ProgressCsv(path, 4)
    whole = path.read_bytes()
    path.with_name(RECORD).write_bytes(whole + b'4,50')
    assert len(load_runs('run')) == 4
    ProgressCsv(path, 4)
    assert path.read_bytes() == path.with_name(RECORD).read_bytes() == whole


def test_a_row_of_notes_takes_the_place_of_no_epoch():
    path = write_run('run')
    path.write_text(path.read_text().replace('\n', '\n-,steps,points,seconds,\n', 1))
    with pytest.warns(UserWarning, match='was edited'):
        ProgressCsv(path, 4)
    assert load_runs('run')['Epoch'].tolist() == [0, 1, 2, 3]


def test_a_table_with_both_marks_reads_right_or_says_why_not():
    path = Path('progress.csv')
    path.write_text(f'Epoch,{RETURN}\n0,"-59,5"\n1,"-58,25"\n2,-60.36\n')
    assert load_runs(path)[RETURN].tolist() == [-59.5, -58.25, -60.36]
    path.write_text(text := f'{path.read_text()}3,-1.125\n')
    with pytest.raises(ProgressError, match=r"'-1\.125' may be in thousands"):
        load_runs(path)
    with pytest.raises(ValueError, match=r"cannot be read: '-1\.125' may be in thousands"):
        ProgressCsv(path, 4)
    assert path.read_text() == text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(['', ',', ' ', "'"]))
def test_a_number_comes_back_from_any_locale(number, thousands):
    path = Path('progress.csv')
    english = f'Epoch;{RETURN}\n0;0.5\n1;' + f'{number:,}'.replace(',', thousands)
    for text in (english, english.translate(str.maketrans(',.', '.,'))):
        path.write_text(text)
        assert float(read_cells(path)[RETURN][1]) == number

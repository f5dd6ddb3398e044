import csv
import io
import json
import sys
from pathlib import Path

import dowel
import numpy as np
import pytest
import tensorflow as tf
from dowel import tabular
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from metarl_tf import TFTrainer, Trainer, configure, load_agent, wrap_experiment
from metarl_tf.algos import PPO
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.experiment.logs import ProgressCsv
from tests.toys import ToyEnv, progress, small_algo, small_policy, train

pytestmark = pytest.mark.usefixtures('no_xla')


class Logging:
    """An algorithm of a user's own, with no base class, that only samples and logs."""

    def __init__(self, *rows):
        self.policy, self.rows = small_policy(ToyEnv()), rows

    def train(self, trainer):
        for epoch in trainer.step_epochs():
            trainer.obtain_episodes(epoch)
            for key, value in (self.rows[epoch] if self.rows else {}).items():
                tabular.record(key, value)


def run(*rows, n_epochs=None, folder='run', **kwargs):
    trainer = Trainer(folder)
    trainer.setup(Logging(*rows), ToyEnv())
    return trainer, trainer.train(n_epochs or len(rows), 10, **kwargs)


def events(folder):
    records = tf.data.TFRecordDataset(sorted(map(str, Path(folder).glob('events.out.tfevents.*'))))
    return [tf.compat.v1.Event.FromString(record.numpy()) for record in records]


def test_a_run_folder_holds_metrics_events_a_log_and_the_settings(capsys):
    @wrap_experiment(log_dir='run')
    def launcher(ctxt, width=3):
        return train(*small_algo('ppo', ToyEnv), folder=ctxt)

    launcher()
    assert [dict(row)['TotalEnvSteps'] for row in progress('run')] == ['40', '80']
    returns = [
        (event.step, value.simple_value)
        for event in events('run')
        for value in event.summary.value
        if value.tag == 'Evaluation/AverageReturn'
    ]
    assert returns == [(40, 5), (80, 5)]
    assert 'epoch 2/2: return 5' in Path('run/debug.log').read_text()
    variant = json.loads(Path('run/variant.json').read_text())
    assert (variant['seed'], variant['parameters']) == (0, {'width': 3})
    assert variant['algo']['optimizer_args']['max_optimization_epochs'] == 10
    assert (variant['runtime']['threads'], variant['versions']['tensorflow']) == (1, tf.__version__)


def test_a_users_algorithm_gets_the_common_columns_and_a_float_back():
    _, result = run(n_epochs=2)
    assert (type(result), result) == (float, 5)
    assert progress('run')[1] == [
        ('Epoch', '1'),
        ('TotalEnvSteps', '20'),
        ('Evaluation/AverageReturn', '5.0'),
    ]


def test_changing_keys_and_a_resume_keep_every_row_once_in_stable_columns():
    run({'a': 1}, {'b': 2, 'a': 3}, {'b': 4}, {'c': 5, 'a': 6}, n_epochs=3)
    trainer = TFTrainer('run')
    trainer.restore('run')
    trainer.resume(4)
    assert [row[3:] for row in progress('run')] == [
        list(zip('abc', cells, strict=True))
        for cells in [('1', '', ''), ('3', '2', ''), ('', '4', ''), ('6', '', '5')]
    ]


@pytest.mark.filterwarnings('ignore:algo cannot be pickled')
def test_tensors_strings_and_figures_are_logged_and_text_stays_text():
    row = {'t': tf.constant(1.5), 'n': np.array(2), '=k': '=1+1', 'h': dowel.Histogram([1, 2])}
    with pytest.warns(UserWarning, match='v is not logged'):
        run(row | {'f': Figure(figsize=(1, 1)), 'v': [1, 2]})
    assert progress('run')[0][3:] == [('t', '1.5'), ('n', '2'), ("'=k", "'=1+1")]
    kinds = {value.WhichOneof('value') for value in events('run')[-1].summary.value}
    assert kinds == {'simple_value', 'tensor', 'histo', 'image'}


cells = st.one_of(st.floats(allow_nan=False), st.text(st.characters(codec='utf-8'), max_size=5))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(
    st.lists(
        st.dictionaries(st.sampled_from(['a', 'b,"', 'c\n;;;;']), cells), min_size=1, max_size=5
    )
)
def test_the_csv_gives_back_what_was_logged_however_often_it_is_reopened(rows):
    path = Path('progress.csv')
    for i, row in enumerate(rows):
        ProgressCsv(path, keep_rows=i).append({'Epoch': i, 'TotalEnvSteps': i} | row)
    with path.open(newline='', encoding='utf-8') as file:
        stored = list(csv.DictReader(file))
    for got, row in zip(stored, rows, strict=True):
        for key, value in row.items():
            assert got[key] in (str(value), f"'{value}")


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
def test_a_csv_that_a_spreadsheet_has_saved_loses_nothing_on_resume(encoding):
    run(n_epochs=2)
    path, before = Path('run/progress.csv'), progress('run')
    edited = ('My run\n\n' + path.read_text().replace(',', ';')).encode(encoding)
    path.write_bytes(edited)
    trainer = TFTrainer()
    trainer.restore('run')
    with pytest.warns(UserWarning, match='was edited'):
        trainer.resume(3)
    assert progress('run')[:-1] == before
    assert [copy.read_bytes() for copy in Path('run').glob('progress_edited_*')] == [edited]


def test_a_callback_sees_each_epoch_and_can_stop_the_run():
    seen = []
    stop = lambda trainer, metrics: seen.append(metrics['TotalEnvSteps']) or len(seen) == 2  # noqa: E731
    trainer, _ = run(n_epochs=9, callbacks=[stop])
    assert (seen, trainer.epochs_done, len(progress('run'))) == ([10, 20], 2, 2)


def test_progress_is_plain_lines_in_a_pipe_and_a_bar_on_a_terminal(capsys, monkeypatch):
    run(n_epochs=2)
    text = capsys.readouterr().out
    assert '\r' not in text
    assert [line[:19] for line in text.splitlines()[1:]] == [f'epoch {i}/2: return 5' for i in '12']

    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, 'stdout', terminal)
    run(n_epochs=2, folder=None)
    last = terminal.getvalue().rpartition('\r')[2]
    assert all(part in last for part in ('epoch 2/2 |', 'return 5', '20 steps,', 'steps/s', 'left'))


def test_a_users_own_dowel_output_gets_the_table():
    dowel.logger.add_output(dowel.CsvOutput('./mine.csv'))
    try:
        run({'a': 1}, folder=None)
    finally:
        dowel.logger.remove_all()
    assert next(csv.DictReader(Path('mine.csv').read_text().splitlines()))['a'] == '1'


@pytest.mark.parametrize('error', [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_in_mid_run_flushes_and_releases_everything(error):
    made, steps = [], []

    def reward(env, action):
        steps.append(0)
        if len(steps) > 25:
            raise error
        return 1.0

    trainer = TFTrainer('run')
    trainer.setup(Logging(), lambda: made.append(ToyEnv(reward=reward)) or made[-1])
    with pytest.raises(error):
        trainer.train(5, 10)
    assert [env.closed for env in made] == [True, True]
    assert len(progress('run')) == 2
    assert error.__name__ in Path('run/debug.log').read_text()
    assert not dowel.logger.has_output_type(dowel.LogOutput)
    assert run(n_epochs=1)[1] == 5


class Exploding(PPO):
    def loss(self, rows):
        loss, metrics = super().loss(rows)
        return loss / tf.cast(self.optimizer.keras_optimizer.iterations < 170, 'float32'), metrics


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_snapshot():
    env = ToyEnv()
    with pytest.raises(FloatingPointError, match=r'policy loss is .* at gradient step 11 '):
        train(Exploding(env, small_policy(env)), env, 3, folder='run')
    assert len(progress('run')) == 1
    assert np.isfinite(load_agent('run', epoch=1).act(np.zeros(2))).all()


def test_wrap_experiment_never_overwrites_a_run():
    @wrap_experiment
    def plain(ctxt, seed=1):
        return Path(ctxt.snapshot_dir)

    assert [plain().name, plain(seed=2).name] == ['plain', 'plain_1']
    assert plain({'name_parameters': 'passed'}, seed='../x').name == 'plain_seed=..-x'
    assert plain({'log_dir': 'mine'}).name == 'mine'
    Path('mine/progress.csv').touch()
    assert plain({'log_dir': 'mine'}).name == 'mine_1'
    assert plain({'log_dir': 'mine', 'use_existing_dir': True}).name == 'mine'
    with pytest.raises(TypeError, match='by keyword'):
        plain(3)
    with pytest.raises(TypeError, match='logdir'):
        wrap_experiment(logdir='x')


@pytest.mark.parametrize(
    ('call', 'message'),
    [
        (lambda: TFTrainer().train(1), 'Call setup'),
        (lambda: TFTrainer(3), 'snapshot_config'),
        (lambda: TFTrainer().setup(object(), ToyEnv()), 'policy and a train method'),
        (lambda: run(n_epochs=-1), 'n_epochs'),
        (lambda: run(n_epochs=1, callbacks=print), 'list of functions'),
        (lambda: run(n_epochs=2)[0].resume(1), 'total to reach'),
        (lambda: SnapshotConfig('x', 'latest'), 'must be one of'),
        (lambda: SnapshotConfig('x', 'last', 5), 'no effect'),
        (lambda: configure(device='gpu:99'), 'TensorFlow sees'),
        (lambda: (tf.zeros(1), configure(threads=3)), 'before building'),
    ],
)
def test_misuse_gets_a_clear_error(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()

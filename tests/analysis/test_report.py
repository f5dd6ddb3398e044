import csv
import html.parser
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.analysis import ProgressError, load_runs, write_report
from metarl_tf.analysis.curves import band_of, curve_of, mean_and_interval
from metarl_tf.analysis.runs import read_runs
from metarl_tf.analysis.tasks import success_by_task
from metarl_tf.core.files import RECORD, as_text, from_text
from metarl_tf.evaluation import MetaTestResult
from metarl_tf.experiment.logs import ProgressCsv

RETURN = 'Evaluation/AverageReturn'


def write_run(folder, n_epochs=4, seed=1, level=0.0, more=(), without=(), **settings):
    folder = Path(folder)
    folder.mkdir(parents=True)
    table = ProgressCsv(folder / 'progress.csv', 0)
    for epoch in range(n_epochs):
        row = {'Epoch': epoch, 'TotalEnvSteps': 1000 * (epoch + 1), RETURN: level - 1234.5 + epoch}
        row |= {
            'Time/Total': 0.125 * (epoch + 1),
            'Loss': 1.5e-7 if epoch % 2 else '',
            **dict(more),
        }
        table.append({key: value for key, value in row.items() if key not in without})
    (folder / RECORD).unlink()  # As in a run of an earlier release, so that the CSV file is read.
    (folder / 'variant.json').write_text(json.dumps({'seed': seed, 'algo': {'lr': 1} | settings}))
    return folder / 'progress.csv'


def resave(rows, delimiter=',', cell=str, ending='\r\n', quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([rows[0], *([cell(x) for x in row] for row in rows[1:])])
    return text.getvalue()


def german(text):
    return text.replace('.', ',').replace('e', 'E')


def grouped(text):
    return f'{float(text):,}'.removesuffix('.0') if text else ''


SAVED = {
    'mark': lambda rows: resave(rows).encode('utf-8-sig'),
    'german': lambda rows: resave(rows, ';', german).encode('cp1252'),
    'quoted commas': lambda rows: resave(rows, ',', german).encode(),
    'thousands': lambda rows: resave(rows, ',', grouped).encode(),
    'german thousands': lambda rows: resave(
        rows, ';', lambda x: grouped(x).translate({44: 46, 46: 44})
    ).encode(),
    'unicode text': lambda rows: resave(rows, '\t').encode('utf-16'),
    'old mac': lambda rows: resave(rows, ending='\r', quoting=csv.QUOTE_ALL).encode(),
    'no last newline': lambda rows: resave(rows).rstrip().encode(),
    'words': lambda rows: resave(rows).replace('TotalEnvSteps', 'Total env steps').encode(),
    'live': lambda rows: f'{resave(rows)}4,5000,-12'.encode(),
    'all at once': lambda rows: (
        'sep=;\r\nRésultats, Epoch 3;;;;;\r\n;;;;;\r\n'
        + resave([[*row, ''] for row in rows], ';', german, '\r\n;;;;;\r\n\r\n')
    ).encode('cp1252'),
}


@pytest.mark.parametrize('form', SAVED)
def test_a_table_that_was_saved_again_reads_the_same(form):
    path = write_run('run')
    expected = load_runs('run')
    assert expected[RETURN].tolist() == [-1234.5, -1233.5, -1232.5, -1231.5]
    path.write_bytes(SAVED[form](list(csv.reader(path.read_text().splitlines()))))
    pd.testing.assert_frame_equal(load_runs('run'), expected, check_dtype=False)


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('a,b\n1,2\n', 'no header'),
        (f'Epoch,{RETURN}\n0,1.5\n1,3-Jan\n', f"'3-Jan' in row 2 of {RETURN}"),
        (f'Epoch,{RETURN}\n0,1,5\n1,2,5\n', 'do not fit its header'),
        (f'Epoch,{RETURN},{RETURN}\n0,1,5\n', 'two columns'),
        (f'Epoch;{RETURN}\n0;1.125\n1;2.250\n', "'1.125' may be in thousands"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(text, cause):
    Path('progress.csv').write_text(text)
    with pytest.raises(ProgressError, match=cause):
        load_runs('progress.csv')


@pytest.mark.parametrize('case', [str.lower, str.upper])
def test_a_header_in_another_letter_case_reads_the_same(case):
    path = write_run('run', more={'push/SuccessRate': 0.25})
    expected = load_runs('run').iloc[:, :7]
    header, rows = path.read_text().split('\n', 1)
    path.write_text(f'{case(header)}\n{rows}')
    pd.testing.assert_frame_equal(load_runs('run').iloc[:, :7], expected)
    (run,) = read_runs('run')
    assert success_by_task(run) == {case('push'): 0.25}
    assert run.with_spellings(['Loss']).progress['Loss'].count() == 2
    path.write_text(case('AverageReturn,Time\n-3.5,10\n'))
    assert load_runs('run')[[RETURN, 'Time/Total']].to_numpy().tolist() == [[-3.5, 10]]


def test_columns_that_differ_only_in_letter_case_stay_apart():
    write_run('run', n_epochs=1, more={'epoch': 7, 'time': 8})
    assert load_runs('run')[['Epoch', 'epoch', 'time']].to_numpy().tolist() == [[0, 7, 8]]


def test_a_table_that_would_outgrow_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr('metarl_tf.core.room.available_bytes', lambda: 10**7)
    Path('progress.csv').write_text('Epoch,Loss\n' + '1,0.12345\n' * 10**6)
    with pytest.raises(ValueError, match='would be read whole'):
        load_runs('progress.csv')


@given(st.text())
def test_text_is_never_a_formula_and_comes_back(text):
    assert not as_text(text).startswith(('=', '+', '-', '@'))
    assert from_text(as_text(text)) == text or text.startswith("'")


def test_runs_are_grouped_by_their_settings_and_garages_by_name():
    for name, seed, settings in (('a', 1, {}), ('b', 2, {}), ('fast/seed=1', 1, {'lr': 2})):
        write_run(f'runs/{name}', seed=seed, **settings)
    write_run('runs/a/earlier/1')
    for name in ('old_1', 'old_2'):
        Path('runs', name).mkdir()
        Path('runs', name, 'progress.csv').write_text(
            'Average/AverageReturn,TotalEnvSteps\n-3.5,10\n'
        )
    frame = load_runs('runs', ['runs/a'])
    assert dict(zip(frame.run, frame.group, strict=True)) == {
        **dict.fromkeys('ab', 'a, b'),
        'fast/seed=1': 'fast',
        **dict.fromkeys(('old_1', 'old_2'), 'old'),
    }
    assert frame[frame.group == 'old'][RETURN].tolist() == [-3.5, -3.5]
    assert len(frame) == 14


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 600)), min_size=1, max_size=4))
def test_a_mean_covers_only_what_every_run_has_reached(spans):
    steps = [np.arange(start, start + length) for start, length in spans]
    curves = [
        curve_of(pd.DataFrame({'x': x, 'y': 2 * x + i}), 'x', 'y') for i, x in enumerate(steps)
    ]
    band = band_of(curves)
    assert all(x[0] <= point <= x[-1] for x in steps for point in band.x)
    np.testing.assert_allclose(band.mean, 2 * band.x + (len(spans) - 1) / 2)
    assert len(spans) == 1 or ((band.low < band.mean).all() and (band.mean < band.high).all())


def test_the_interval_is_that_of_the_mean():
    samples = np.random.default_rng(0).normal(3, 2, 400)
    mean, low, high = mean_and_interval(samples)
    assert high - low == pytest.approx(2 * 1.96 * 2 / 20, rel=0.1)
    assert low < mean < high


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text('utf-8'))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ('src', 'href')]

    def handle_data(self, data):
        self.texts.append(data)


def test_a_report_has_every_part_tells_what_is_missing_and_keeps_names_as_text():
    names = ['<script>', '=1+1', '$\\oops$']
    rates = {f'{name}/SuccessRate': 0.25 for name in names}
    write_run('runs/<script>', more=rates, note='<img src=x>')
    write_run('runs/=1+1', more=rates, note='=2+2')
    write_run('runs/plain_1', n_epochs=9, level=10)
    write_run('runs/plain_2', n_epochs=2, seed=2, without=['Time/Total'])
    write_run('runs/new', n_epochs=0, lr=3)
    tasks, returns = [{'<b>': i, '_$': -i} for i in range(5)], np.arange(15.0).reshape(5, 3)
    MetaTestResult(tasks, returns, None, 2, returns**2).save('runs/=1+1/meta_test/epoch_000004.npz')
    Path('runs/=1+1/meta_test/epoch_000005.npz').write_bytes(b'PK')
    with pytest.warns(UserWarning, match='half written'):
        page = Page(write_report('runs', 'out'))

    assert not page.tags & {'script', 'b', 'link'}
    assert len(page.sources) == 5
    assert all(source.startswith('data:image/png') for source in page.sources)
    assert {*names, '<img src=x>', 'algo.note', 'new has not finished an epoch.'} <= {*page.texts}
    assert 'The runs of plain have 2 to 9 epochs.' in page.texts
    assert any(text.startswith('plain_2 has no Time/Total') for text in page.texts)
    for stem in ('evaluation_averagereturn', 'adaptation', 'success', 'latents'):
        assert Path(f'out/{stem}.pdf').read_bytes().startswith(b'%PDF')
    cells = {
        cell
        for path in Path('out').glob('*.csv')
        for row in csv.reader(path.open())
        for cell in row
    }
    assert {"'=1+1", "'=2+2"} <= cells
    assert not any(cell.startswith('=') for cell in cells)
    last = pd.read_csv('out/runs.csv').set_index('Run')
    assert (last[RETURN]['plain_2'], last['Last test']["'=1+1"]) == (-1233.5, 8)

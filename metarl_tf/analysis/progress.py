"""Reading a run's progress: its own record, or a CSV file that a spreadsheet may have saved."""

import collections
import csv
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import charset_normalizer
import pandas as pd

from metarl_tf.core.files import RECORD, RETURN, SECONDS, STEPS, from_text
from metarl_tf.core.room import check_bytes

MAX_BYTES = 2**30
_BYTES_TO_READ_ONE = 4
"""Each byte of a file is held several times: as text, as lines, and as numbers."""

_ENCODINGS = ['utf_8', 'utf_16', 'cp1252']
_MOST_TITLE_LINES = 50
_COMMON_COLUMNS = (
    'Epoch',
    STEPS,
    SECONDS,
    RETURN,
    'Evaluation/SuccessRate',
    'MetaTest/AverageReturn',
    'MetaTest/SuccessRate',
)
_GARAGE_COLUMNS = {RETURN: ('Average/AverageReturn', 'AverageReturn'), SECONDS: ('Time',)}
_IN_EVERY_HEADER = re.compile(rf'Epoch|{STEPS}|(.*/)?(AverageReturn|Iteration)', re.IGNORECASE)
_MUST_BE_NUMBERS = re.compile(rf'Epoch|{STEPS}|Time/.*|.*(Return|SuccessRate)')

_NUMBER_FORMS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{thousands}\s'\u2019]\d{{3}})+)"
        rf'([{mark}]\d*)?(?<=\d)([eE][-+]?\d+)?|nan|-?inf'
    )
    for mark, thousands in (('.', ','), (',', '.'))
}
"""How a number is written under each decimal mark. The other mark may separate thousands."""


class ProgressError(ValueError):
    """A file is not a table of a run's progress."""


def read_progress(path: Path) -> pd.DataFrame:
    """Return the rows of a run's record or of a CSV file. Gaps are NaN.

    A last row that is half written is left out.
    """
    frame = _read_record(path) if path.name == RECORD else _read_csv(path)
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        frame[name] = frame[name].map(from_text, na_action='ignore')
    return frame.rename(columns=from_text)


def read_cells(path: Path) -> pd.DataFrame:
    """Return a CSV file's cells as text, with each number written as Python reads it."""
    return _parse(path, keep_text=True)


def respelled(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """Return column names, with the wanted spelling for any that differs in case or in spaces.

    Two names that differ from each other only in that way both stay as they are.
    """
    wanted = list(wanted)
    counts = collections.Counter(map(_folded, names))
    spellings = {_folded(name): name for name in wanted if counts[_folded(name)] == 1}
    return [name if name in wanted else spellings.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return ''.join(name.casefold().split())


def _read_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ProgressError(f'{path} is larger than the limit of {MAX_BYTES:,} bytes.')
    remedy = 'Keep fewer of its rows or columns.'
    check_bytes(f'{path} would be read whole', _BYTES_TO_READ_ONE * size, remedy)
    return path.read_bytes()


def _read_record(path: Path) -> pd.DataFrame:
    data = _read_bytes(path)
    whole_rows = data[: data.rfind(b'\n') + 1]
    return pd.read_csv(io.BytesIO(whole_rows), low_memory=False) if whole_rows else pd.DataFrame()


def _read_csv(path: Path) -> pd.DataFrame:
    frame = _parse(path, keep_text=False)
    for name, garage_names in _GARAGE_COLUMNS.items():
        if name not in frame:
            frame.columns = pd.Index(respelled([*frame], garage_names))
            present = [each for each in garage_names if each in frame]
            frame = frame.rename(columns=dict.fromkeys(present[:1], name))
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        numbers = pd.to_numeric(frame[name], errors='coerce')
        words = frame[name][numbers.isna()].dropna()
        if words.empty:
            frame[name] = numbers
        elif _MUST_BE_NUMBERS.fullmatch(str(name)):
            raise ProgressError(
                f'{path} has {words.iloc[0]!r:.40} in row {words.index[0] + 1} of {name}, which is '
                'not a number.'
            )
        else:
            frame[name] = frame[name].dropna().astype(str).str.strip()
    return frame


def _parse(path: Path, *, keep_text: bool) -> pd.DataFrame:
    """Return the table in a CSV file, less its title, its notes, and empty rows and columns."""
    decoded = charset_normalizer.from_bytes(_read_bytes(path), cp_isolation=_ENCODINGS, threshold=9)
    if not decoded:
        raise ProgressError(f'{path} is not text in a known encoding. Save it as CSV in UTF-8.')
    text = str(decoded.best())
    if not text.strip():
        return pd.DataFrame()
    lines, delimiter = _from_header_on(path, io.StringIO(text, newline='').readlines())
    names = _column_names(path, lines, delimiter)
    last_cells = next(csv.reader(lines[-1:], delimiter=delimiter))
    if len(lines) > 1 and len(last_cells) < len(names) and lines[-1][-1] not in '\r\n':
        lines.pop()  # A live run is writing this row.
    text = ''.join(lines)
    # Without quotes, a comma is either the delimiter or part of a number, and never both.
    has_points = delimiter == ',' and '"' not in text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('error', pd.errors.ParserWarning)
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=delimiter,
                dtype=None if has_points and not keep_text else str,
                keep_default_na=not keep_text,
                na_values=[''],
                index_col=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ProgressError(f'The rows of {path} do not fit its header: {error}'.strip()) from None
    frame = frame.set_axis(names, axis='columns').drop(columns='', errors='ignore')
    return _with_plain_numbers(path, _without_notes(frame), has_points)


def _from_header_on(path: Path, lines: list[str]) -> tuple[list[str], str]:
    """Return the lines from the header on, and the delimiter that the header has."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        delimiter = max(',;\t|', key=line.count)
        cells = [_folded(cell).strip('"') for cell in line.split(delimiter)]
        words = [cell for cell in cells if cell and not _marks_of(cell)]
        # A note above the table, such as 'epoch,50', has only one word.
        if len(words) > 1 and any(map(_IN_EVERY_HEADER.fullmatch, words)):
            return lines[number:], delimiter
    raise ProgressError(
        f'{path} has no header: none of its first lines names a column {STEPS}, Epoch or {RETURN}.'
    )


def _column_names(path: Path, lines: list[str], delimiter: str) -> list[str]:
    header = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    names = respelled([name.strip() for name in header], _COMMON_COLUMNS)
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise ProgressError(f'{path} has two columns named {name!r}. Delete one.')
    return names


def _without_notes(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that hold no digit, such as a row of units. Every epoch's has one."""
    has_digit = frame.select_dtypes('number').notna().any(axis=1)
    for name in frame.select_dtypes(exclude='number'):
        has_digit |= frame[name].astype(str).str.contains(r'\d', na=False)
    return frame[has_digit].reset_index(drop=True)


def _with_plain_numbers(path: Path, frame: pd.DataFrame, has_points: bool) -> pd.DataFrame:
    """Rewrite the numbers among the text cells, with a decimal point and no other separator."""
    columns = {}
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        cells = frame[name].dropna().astype(str).str.strip().str.replace('\N{MINUS SIGN}', '-')
        if _MUST_BE_NUMBERS.fullmatch(str(name)) or all(map(_marks_of, cells)):
            columns[name] = cells
    marks_by_cell = {cell: _marks_of(cell) for cells in columns.values() for cell in cells}
    # A cell such as 0,125 can be read in only one way, and so shows how to read 1,125.
    shown = {
        name: {marks_by_cell[x] for x in cells} & {'.', ','} for name, cells in columns.items()
    }
    in_main_columns = [shown[name] for name in shown if _MUST_BE_NUMBERS.fullmatch(str(name))]
    table_marks = set().union(*in_main_columns) or set().union(*shown.values())
    if has_points:
        table_marks = {'.'}

    def plain(cell: str) -> str:
        marks = marks_by_cell[cell]
        if len(marks) > 1 and len(table_marks) == 1:
            marks = min(table_marks)
        readings = {re.sub(rf'[^\w{mark}+-]', '', cell).replace(',', '.') for mark in marks}
        if len(readings) > 1:
            raise ProgressError(
                f'{path} cannot be read: {cell!r} may be in thousands or not, since the table does '
                'not show one decimal mark. Save it with decimal points, and commas between cells.'
            )
        return readings.pop() if readings else cell

    for name, cells in columns.items():
        frame[name] = cells.map(plain)
    return frame


def _marks_of(cell: str) -> str:
    """Return the decimal marks under which a cell is a number: none, one or both."""
    return ''.join(mark for mark, form in _NUMBER_FORMS.items() if form.fullmatch(cell))

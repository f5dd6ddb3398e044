"""Reading a CSV file as people, loggers and spreadsheets save it."""

import collections
import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import pandas as pd

from metarl_tf.core.room import check_bytes

MAX_BYTES = 2**30
_BYTES_TO_READ_ONE = 4
"""Each byte of a file is held several times: as text, as lines, and as numbers."""

_ENCODINGS = ['utf_8', 'utf_16', 'cp1252']
_MOST_TITLE_LINES = 50
_MOST_TITLE_CHARACTERS = 2**22

_NUMBER_FORMS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{thousands}\s'\u2019]\d{{3}})+)"
        rf'([{mark}]\d*)?(?<=\d)([eE][-+]?\d+)?|nan|-?inf'
    )
    for mark, thousands in (('.', ','), (',', '.'))
}
"""How a number is written under each decimal mark. The other mark may separate thousands."""


class ProgressError(ValueError):
    """A file is not the table that it is meant to be."""


class Form(NamedTuple):
    """What is known of a table before it is read.

    Attributes:
        names: Columns that get this spelling, whatever their letter case and spaces.
        in_header: The header is the first line that has one of these, alone or after a slash.
        numbers: Matches the names of the columns that must be numbers.
    """

    names: Sequence[str]
    in_header: Sequence[str]
    numbers: re.Pattern[str]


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


def read_bytes(path: Path) -> bytes:
    """Return a file's contents, unless it is too large to parse."""
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ProgressError(f'{path} is larger than the limit of {MAX_BYTES:,} bytes.')
    remedy = 'Keep fewer of its rows or columns.'
    check_bytes(f'{path} would be read whole', _BYTES_TO_READ_ONE * size, remedy)
    return path.read_bytes()


def read_table(path: Path, form: Form, *, keep_text: bool = False) -> pd.DataFrame:
    """Return the table in a CSV file, less its title, its notes, and empty rows and columns.

    Its index is the number that a spreadsheet shows for each row. With `keep_text` the cells stay
    text, with each number written as Python reads it.
    """
    decoded = charset_normalizer.from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=9)
    if not decoded:
        raise ProgressError(f'{path} is not text in a known encoding. Save it as CSV in UTF-8.')
    text = str(min(decoded, key=lambda match: _ENCODINGS.index(match.encoding)))
    del decoded
    if not text or text.isspace():
        return pd.DataFrame()
    first_lines = io.StringIO(text[:_MOST_TITLE_CHARACTERS], newline='')
    lines = [*itertools.islice(first_lines, _MOST_TITLE_LINES)]
    n_titles, delimiter = _find_header(path, lines, form)
    names = _column_names(path, lines[n_titles:], delimiter, form)
    text = text[sum(map(len, lines[:n_titles])) :]
    last_start = max(text.rfind('\n'), text.rfind('\r')) + 1
    if last_start and len(next(csv.reader([text[last_start:]], delimiter=delimiter))) < len(names):
        text = text[:last_start]  # This row is still being written.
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
                skip_blank_lines=False,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ProgressError(f'The rows of {path} do not fit its header: {error}'.strip()) from None
    frame = frame.set_axis(names, axis='columns').drop(columns='', errors='ignore')
    frame.index += n_titles + 2
    return _with_plain_numbers(path, _without_notes(frame), has_points, form)


def _find_header(path: Path, lines: list[str], form: Form) -> tuple[int, str]:
    """Return how many lines come before the header, and the delimiter that it has."""
    wanted = set(map(_folded, form.in_header))
    for number, line in enumerate(lines):
        delimiter = max(',;\t|', key=line.count)
        cells = [_folded(cell).strip('"') for cell in line.split(delimiter)]
        words = [cell for cell in cells if cell and not _marks_of(cell)]
        # A note above the table, such as 'epoch,50', has only one word.
        if len(words) > 1 and any({word, word.rpartition('/')[2]} & wanted for word in words):
            return number, delimiter
    names = ' or '.join(form.in_header)
    raise ProgressError(f'{path} has no header: none of its first lines names a column {names}.')


def _column_names(path: Path, lines: list[str], delimiter: str, form: Form) -> list[str]:
    header = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    names = respelled([name.strip() for name in header], form.names)
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise ProgressError(f'{path} has two columns named {name!r}. Delete one.')
    return names


def _without_notes(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that hold no digit, such as a row of units."""
    has_digit = frame.select_dtypes('number').notna().any(axis=1)
    for name in frame.select_dtypes(exclude='number'):
        has_digit |= frame[name].astype(str).str.contains(r'\d', na=False)
    return frame if has_digit.all() else frame[has_digit].copy()


def _with_plain_numbers(
    path: Path, frame: pd.DataFrame, has_points: bool, form: Form
) -> pd.DataFrame:
    """Rewrite the numbers among the text cells, with a decimal point and no other separator."""
    columns = {}
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        cells = frame[name].dropna().astype(str).str.strip().str.replace('\N{MINUS SIGN}', '-')
        if form.numbers.fullmatch(str(name)) or all(map(_marks_of, cells)):
            columns[name] = cells
    marks_by_cell = {cell: _marks_of(cell) for cells in columns.values() for cell in cells}
    # A cell such as 0,125 can be read in only one way, and so shows how to read 1,125.
    shown = {
        name: {marks_by_cell[x] for x in cells} & {'.', ','} for name, cells in columns.items()
    }
    in_main_columns = [shown[name] for name in shown if form.numbers.fullmatch(str(name))]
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

"""Reading a `progress.csv`: ours or garage's, finished or live, as written or saved again."""

import collections
import csv
import io
import re
import warnings
from pathlib import Path

import pandas as pd

from metarl_tf.core.run_files import RETURN, SECONDS, STEPS
from metarl_tf.core.tables import Header, decode, find_header, from_text

MAX_BYTES = 2**30

_OLD_NAMES = {RETURN: ('Average/AverageReturn', 'AverageReturn'), SECONDS: ('Time',)}
_MUST_BE_NUMBERS = re.compile(rf'Epoch$|{STEPS}$|Time/|.*(Return|SuccessRate)$')
_DECIMAL = {
    mark: re.compile(rf'-?(0{m}\d+|\d{{4,}}{m}\d+|\d+{m}(\d\d?|\d{{4,}}))([eE][-+]?\d+)?')
    for mark, m in (('.', r'\.'), (',', ','))
}
"""Numbers in which a mark cannot be a separator of thousands."""


class ProgressError(ValueError):
    """A file is not a table of a run's progress."""


def read_progress(path: Path) -> pd.DataFrame:
    """Return a file's rows. Gaps are NaN. A last row that is half written is left out."""
    if path.stat().st_size > MAX_BYTES:
        raise ProgressError(f'{path} is larger than the limit of {MAX_BYTES:,} bytes.')
    text = decode(path.read_bytes())
    if not text.strip():
        return pd.DataFrame()
    start, delimiter, names = _checked_header(path, text)
    text = _without_torn_row(text[start:], delimiter, len(names))
    decimal = _decimal_mark(text, delimiter)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('error', pd.errors.ParserWarning)
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=delimiter,
                decimal=decimal,
                thousands=',' if decimal == '.' else '.',
                index_col=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ProgressError(f'The rows of {path} do not fit its header: {error}'.strip()) from None
    frame = frame.loc[:, [bool(name) for name in names]].dropna(how='all').reset_index(drop=True)
    frame.columns = pd.Index([from_text(name) for name in names if name])
    for name, old_names in _OLD_NAMES.items():
        if name not in frame and (old := next((o for o in old_names if o in frame), None)):
            frame = frame.rename(columns={old: name})
    return _with_numbers(path, frame, decimal)


def _checked_header(path: Path, text: str) -> Header:
    if (header := find_header(text)) is None:
        raise ProgressError(
            f'{path} has no header: none of its first lines names a column {STEPS}, Epoch or '
            f'{RETURN}.'
        )
    for name, count in collections.Counter(filter(None, header.names)).items():
        if count > 1:
            raise ProgressError(f'{path} has two columns named {name!r}. Delete one.')
    return header


def _without_torn_row(text: str, delimiter: str, width: int) -> str:
    last = max(text.rfind('\n'), text.rfind('\r')) + 1
    torn = last and 0 < len(next(csv.reader([text[last:]], delimiter=delimiter), [])) < width
    return text[:last] if torn else text


def _decimal_mark(text: str, delimiter: str) -> str:
    rows = csv.reader(io.StringIO(text[: 2**17], ''), delimiter=delimiter)
    cells = [cell.strip() for row in rows for cell in row]
    points, commas = (sum(1 for c in cells if _DECIMAL[mark].fullmatch(c)) for mark in '.,')
    return ',' if commas > points or (commas == points and delimiter == ';') else '.'


def _with_numbers(path: Path, frame: pd.DataFrame, decimal: str) -> pd.DataFrame:
    """Convert the columns of numbers that pandas took for text, and refuse words in them."""
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        cells = frame[name].dropna().astype(str).str.strip()
        cells = cells[cells != '']
        plain = cells.str.replace('\N{MINUS SIGN}', '-').str.replace(r"[\s']", '', regex=True)
        numbers = pd.to_numeric(plain.str.replace(decimal, '.'), errors='coerce')
        if numbers.notna().all():
            frame[name] = numbers
        elif _MUST_BE_NUMBERS.match(str(name)):
            row = numbers.isna().idxmax()
            raise ProgressError(
                f'{path} has {cells[row]!r:.40} in row {row + 1} of {name}, which is not a number.'
            )
        else:
            frame[name] = cells.map(from_text)
    return frame.dropna(how='all').reset_index(drop=True)

"""Reading a `progress.csv`: ours or garage's, finished or live, as written or saved again."""

import collections
import csv
import io
import warnings
from pathlib import Path

import pandas as pd

from metarl_tf.core.files import RETURN, SECONDS, STEPS
from metarl_tf.core.room import check_bytes
from metarl_tf.core.tables import (
    MUST_BE_NUMBERS,
    Header,
    decimal_marks,
    decode,
    find_header,
    from_text,
    plain_number,
    respelled,
)

MAX_BYTES = 2**30
_BYTES_TO_READ_ONE = 4
"""Each byte of a file is held several times: as text, as lines, and as numbers."""

_OLD_NAMES = {RETURN: ('Average/AverageReturn', 'AverageReturn'), SECONDS: ('Time',)}


class ProgressError(ValueError):
    """A file is not a table of a run's progress."""


def read_progress(path: Path) -> pd.DataFrame:
    """Return a file's rows. Gaps are NaN. A last row that is half written is left out."""
    if path.stat().st_size > MAX_BYTES:
        raise ProgressError(f'{path} is larger than the limit of {MAX_BYTES:,} bytes.')
    needed = _BYTES_TO_READ_ONE * path.stat().st_size
    check_bytes(f'{path} would be read whole', needed, 'Keep fewer of its rows or columns.')
    text = decode(path.read_bytes())
    if not text.strip():
        return pd.DataFrame()
    start, delimiter, names = _checked_header(path, text)
    text = _without_torn_row(text[start:], delimiter, len(names))
    marks = decimal_marks(text, delimiter)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('error', pd.errors.ParserWarning)
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=delimiter,
                decimal=marks[0],
                dtype=str if len(marks) > 1 else None,
                index_col=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ProgressError(f'The rows of {path} do not fit its header: {error}'.strip()) from None
    frame = frame.loc[:, [bool(name) for name in names]].dropna(how='all').reset_index(drop=True)
    frame.columns = pd.Index([from_text(name) for name in names if name])
    for name, old_names in _OLD_NAMES.items():
        if name not in frame:
            frame.columns = pd.Index(respelled([*frame], old_names))
            if old := next((each for each in old_names if each in frame), None):
                frame = frame.rename(columns={old: name})
    return _with_numbers(path, frame, marks)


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


def _with_numbers(path: Path, frame: pd.DataFrame, marks: str) -> pd.DataFrame:
    """Convert the columns of numbers that pandas took for text, and refuse words in them."""
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        cells = frame[name].dropna().astype(str).str.strip()
        cells = cells[cells != '']
        try:
            numbers = pd.to_numeric(cells.map(lambda x: plain_number(x, marks)), errors='coerce')
        except ValueError as error:
            raise ProgressError(f'{path} cannot be read: in {name}, {error}') from None
        if numbers.notna().all():
            frame[name] = numbers
        elif MUST_BE_NUMBERS.match(str(name)):
            row = numbers.isna().idxmax()
            raise ProgressError(
                f'{path} has {cells[row]!r:.40} in row {row + 1} of {name}, which is not a number.'
            )
        else:
            frame[name] = cells.map(from_text)
    return frame.dropna(how='all').reset_index(drop=True)

"""The text of CSV files, which spreadsheets open and save again."""

import codecs
import csv
import io
import re
from typing import Any, NamedTuple

from metarl_tf.core.run_files import STEPS

_LANDMARK = re.compile(rf'Epoch|{STEPS}|(.*/)?(AverageReturn|Iteration)')


class Header(NamedTuple):
    """The line of column names in a table's text."""

    start: int
    delimiter: str
    names: list[str]


def as_text(value: Any) -> Any:
    """Put a quote before a string that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.startswith(('=', '+', '-', '@', '\t', '\r'))
    return f"'{value}" if is_formula else value


def from_text(value: str) -> str:
    """Invert `as_text`."""
    return value[1:] if value[:1] == "'" and as_text(value[1:]) == value else value


def decode(data: bytes) -> str:
    """Return a file's text, in whichever encoding a spreadsheet has saved it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode('utf-16', errors='replace')
    try:
        # A live file may end in mid-character.
        return codecs.getincrementaldecoder('utf-8-sig')().decode(data)
    except UnicodeDecodeError:
        return data.decode('cp1252', errors='replace')


def find_header(text: str) -> Header | None:
    """Return the header of a table of progress, which may have other lines above it."""
    for line in list(re.finditer(r'[^\r\n]+', text[: 2**20]))[:50]:
        delimiter = max(',;\t|', key=line[0].count)
        try:
            rows = csv.reader(io.StringIO(text[line.start() : 2**20], ''), delimiter=delimiter)
            names = [name.strip() for name in next(rows)]
        except csv.Error:
            continue
        if sum(map(bool, names)) > 1 and any(map(_LANDMARK.fullmatch, names)):
            return Header(line.start(), delimiter, names)
    return None


def write_csv(table: Any, path: Any) -> None:
    """Write a pandas frame, without its index, so that no text in it is a formula."""
    safe = table.astype(object).map(as_text).rename(columns=as_text)
    safe.to_csv(path, index=False, errors='backslashreplace')

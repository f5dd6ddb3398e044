"""The text of CSV files, which spreadsheets open and save again."""

import codecs
import collections
import contextlib
import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from metarl_tf.core.files import RETURN, SECONDS, STEPS

_LANDMARK = re.compile(rf'Epoch|{STEPS}|(.*/)?(AverageReturn|Iteration)', re.IGNORECASE)
_COMMON_COLUMNS = (
    *('Epoch', STEPS, SECONDS, RETURN, 'Evaluation/SuccessRate'),
    *('MetaTest/AverageReturn', 'MetaTest/SuccessRate'),
)
MUST_BE_NUMBERS = re.compile(rf'Epoch$|{STEPS}$|Time/|.*(Return|SuccessRate)$')
_DECIMAL = {
    mark: re.compile(rf'[-\u2212]?(0{m}\d+|\d{{4,}}{m}\d+|\d+{m}(\d\d?|\d{{4,}}))([eE][-+]?\d+)?')
    for mark, m in (('.', r'\.'), (',', ','))
}
"""Numbers in which a mark cannot be a separator of thousands."""

_GROUPED = re.compile(r'[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}(?P<more>(\1\d{3})*((?!\1)[.,]\d+)?)')
_PLAIN = re.compile(r'[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?')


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
        # A note above the table, such as 'epoch,50', has only one word.
        words = [name for name in names if name and not _PLAIN.fullmatch(name)]
        if len(words) > 1 and any(_LANDMARK.fullmatch(_folded(word)) for word in words):
            return Header(line.start(), delimiter, respelled(names, _COMMON_COLUMNS))
    return None


def respelled(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """Return names of columns, with the wanted spelling for one that differs in case or spaces.

    Names that are told apart by those alone stay as they are.
    """
    spellings, counts = dict.fromkeys(wanted), collections.Counter(map(_folded, names))
    by_folded = {_folded(name): name for name in spellings if counts[_folded(name)] == 1}
    return [name if name in spellings else by_folded.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return ''.join(name.casefold().split())


def decimal_marks(text: str, delimiter: str) -> str:
    """Return the marks that a table, from its header on, has before fractions: one, or both."""
    lines, rows = text.splitlines(keepends=True), list[dict[str, str]]()
    with contextlib.suppress(csv.Error):  # A cell may be longer than `csv` reads.
        rows += csv.DictReader(lines[:50] + lines[50:][-50:], delimiter=delimiter)
    pairs = [(name.strip(), x.strip()) for row in rows for name, x in row.items() if name and x]
    for cells in ([x for name, x in pairs if MUST_BE_NUMBERS.match(name)], [x for _, x in pairs]):
        if marks := ''.join(m for m in '.,' if any(map(_DECIMAL[m].fullmatch, cells))):
            return marks
    return ',' if delimiter == ';' else '.'


def plain_number(cell: str, marks: str) -> str:
    """Return a spreadsheet's number as Python writes it, and any other cell as it is."""
    plain = re.sub(r"[\s'\u2019]", '', cell.replace('\N{MINUS SIGN}', '-'))
    if grouped := _GROUPED.fullmatch(plain):
        if len(marks) > 1 and not grouped['more']:
            raise ValueError(
                f'{cell!r} may be in thousands or not, since the table has both decimal points '
                'and decimal commas. Save it with one kind.'
            )
        if grouped['more'] or grouped['mark'] != marks:
            plain = plain.replace(grouped['mark'], '')
    plain = plain.replace(',', '.')
    return plain if _PLAIN.fullmatch(plain) else cell


def csv_bytes(table: Any) -> bytes:
    """Return the file of a pandas frame, without its index, in which no text is a formula."""
    safe = table.astype(object).map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False).encode(errors='backslashreplace')

"""One HTML page that needs no other file, runs no script, and shows users' text as text."""

import base64
import html
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from metarl_tf.core.files import Outputs, csv_bytes

PAGE = 'index.html'
DPI = 170

Restyle = Callable[[str, Figure], object]
"""Is given the name of each figure's files, and the figure, before those are written."""

_PICTURES: dict[str, dict[str, Any]] = {
    'png': {'dpi': DPI},
    'pdf': {'metadata': {'CreationDate': None}},
    'svg': {'metadata': {'Date': None}},
}
_LONGEST_CELL = 200
_MOST_CELLS = 20_000
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2.2rem 0 .4rem; font-size: 1.2rem; border-bottom: 1px solid #d8dee4; }
p, li { color: #49525c; margin: .3rem 0; overflow-wrap: anywhere; }
img { max-width: 100%; margin-top: .6rem; }
div { overflow: auto; max-height: 42rem; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e6eaee; max-width: 17rem; overflow-wrap: break-word; }
td.short { white-space: nowrap; }
.number { text-align: right; }
th { position: sticky; top: 0; background: #f3f5f7; }
</style>
"""


class Page:
    """A page, built from top to bottom. Its tables and figures are also written beside it."""

    def __init__(self, title: str, restyle: Restyle | None = None) -> None:
        self._restyle = restyle
        self._parts = [_HEAD, _element('title', title), _element('h1', title)]
        self._files: dict[str, bytes] = {}

    def section(self, heading: str, text: str) -> None:
        """Add a heading, with a paragraph."""
        self._parts += [_element('h2', heading), _element('p', text)]

    def items(self, items: Sequence[str]) -> None:
        """Add a list."""
        self._parts += ['<ul>', *(_element('li', item) for item in items), '</ul>']

    def text(self, text: str) -> None:
        """Add a paragraph."""
        self._parts.append(_element('p', text))

    def figure(self, figure: Figure | None, name: str, description: str) -> None:
        """Add a figure, if there is one, with its PNG, PDF and SVG files."""
        if figure is None:
            return
        stem = stem_of(name)
        while f'{stem}.png' in self._files:
            stem += '_'
        if self._restyle is not None:
            self._restyle(stem, figure)
        for suffix, options in _PICTURES.items():
            figure.savefig(file := io.BytesIO(), format=suffix, **options)
            self._files[f'{stem}.{suffix}'] = file.getvalue()
        source = f'data:image/png;base64,{base64.b64encode(self._files[f"{stem}.png"]).decode()}'
        width = round(100 * figure.get_figwidth())
        self._parts.append(f'<img alt="{html.escape(description)}" width="{width}" src="{source}">')

    def table(self, table: pd.DataFrame, stem: str, exact: pd.DataFrame | None = None) -> None:
        """Add as many rows of a table as a page can bear, and a CSV file of it, or of `exact`."""
        file = f'{stem}.csv'
        self._files[file] = csv_bytes(table if exact is None else exact)
        shown = table.iloc[: max(_MOST_CELLS // table.shape[1], 1)]
        kinds = [' number' if dtype.kind in 'iuf' else '' for dtype in table.dtypes]
        rows = [''.join(map(_heading, table.columns, kinds))]
        rows += [''.join(map(_data, row, kinds)) for row in shown.to_numpy(object)]
        self._parts += ['<div><table>', *(f'<tr>{row}</tr>' for row in rows), '</table></div>']
        if len(shown) < len(table):
            self.text(f'{len(table) - len(shown):,} more rows are in {file}.')

    def latex(self, table: pd.DataFrame, stem: str) -> None:
        """Write a table beside the page as LaTeX, for the package booktabs."""
        cells = table.map(_cell).rename(columns=str).style.hide()
        # The braces keep a row that starts with a bracket from being read as an option.
        cells = cells.format('{{{}}}', escape='latex').format_index(escape='latex', axis=1)
        sides = ''.join('l' if name in ('Method', 'Group') else 'r' for name in table)
        self._files[f'{stem}.tex'] = cells.to_latex(hrules=True, column_format=sides).encode()

    def files(self, name: str) -> dict[str, bytes]:
        """Return the contents of each file by its name: the page's own, and those beside it."""
        text = '\n'.join([*self._parts, '</html>\n'])
        return {name: text.encode(errors='replace')} | self._files


def counted(number: int, noun: str) -> str:
    """Return such words as '1 run' and '1,200 runs'."""
    return f'{number:,} {noun}s' if number > 1 else f'{number} {noun}'


def picture_files(stems: Iterable[str]) -> list[str]:
    """Return the names of some figures' files."""
    return [f'{stem}.{suffix}' for stem in stems for suffix in _PICTURES]


def stem_of(name: str) -> str:
    """Return what the files of a figure are called, less their suffixes."""
    return re.sub(r'\W+', '_', name, flags=re.ASCII).strip('_').lower()[:80] or 'metric'


def outputs_of(page: Path, kind: str, title: str) -> Outputs:
    """Return the writer of a page's files. Refuse to replace a page with another kind of title."""
    old = page.read_bytes() if page.is_file() else b''
    if old and f'<title>{title} '.encode() not in old:
        raise ValueError(f'{page} is not a report of this kind, so it is kept. Write elsewhere.')
    return Outputs(page.parent, kind, is_there=bool(old))


def _element(tag: str, text: str) -> str:
    return f'<{tag}>{html.escape(text)}</{tag}>'


def _heading(name: Any, kind: str) -> str:
    return f'<th class="{kind.strip()}">{html.escape(_cell(name))}</th>'


def _data(value: Any, kind: str) -> str:
    """Return a cell. A short one stays on one line, and a narrow screen scrolls the table."""
    if len(text := _cell(value)) <= 40:
        return f'<td class="short{kind}">{html.escape(text)}</td>'
    return _element('td', text)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        text = f'{value:,.0f}' if abs(value) >= 1000 else f'{value:.4g}'
        return '\N{EN DASH}' if math.isnan(value) else text
    text = str(value)
    return text if len(text) <= _LONGEST_CELL else f'{text[:_LONGEST_CELL]}…'

"""One HTML page that needs no other file, runs no script, and shows users' text as text."""

import base64
import html
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

_MOST_CELL, _MOST_CELLS = 200, 20_000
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
img { max-width: 100%; }
div { overflow: auto; max-height: 42rem; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e6eaee; max-width: 17rem; overflow-wrap: break-word; }
th { position: sticky; top: 0; background: #f3f5f7; }
</style>
"""


class Page:
    """Is built from top to bottom."""

    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, _element('title', title), _element('h1', title)]

    def section(self, heading: str, text: str) -> None:
        """Add a heading, with a paragraph."""
        self._parts += [_element('h2', heading), _element('p', text)]

    def items(self, items: Sequence[str]) -> None:
        """Add a list."""
        self._parts += ['<ul>', *(_element('li', item) for item in items), '</ul>']

    def image(self, png: bytes, description: str, width: int) -> None:
        """Add a picture, so many CSS pixels wide."""
        source = f'data:image/png;base64,{base64.b64encode(png).decode()}'
        self._parts.append(f'<img alt="{html.escape(description)}" width="{width}" src="{source}">')

    def table(self, table: pd.DataFrame, file: str) -> None:
        """Add a table, or as many of its rows as a page can bear. `file` holds all of it."""
        shown = table.iloc[: max(_MOST_CELLS // table.shape[1], 1)]
        rows = [''.join(_element('th', _cell(name)) for name in table.columns)]
        rows += [''.join(_element('td', _cell(x)) for x in row) for row in shown.to_numpy(object)]
        self._parts += ['<div><table>', *(f'<tr>{row}</tr>' for row in rows), '</table></div>']
        if len(shown) < len(table):
            self._parts.append(
                _element('p', f'{len(table) - len(shown):,} more rows are in {file}.')
            )

    def __str__(self) -> str:
        return '\n'.join([*self._parts, '</html>\n'])


def _element(tag: str, text: str) -> str:
    return f'<{tag}>{html.escape(text)}</{tag}>'


def _cell(value: Any) -> str:
    if isinstance(value, float):
        text = f'{value:,.0f}' if abs(value) >= 1000 else f'{value:.4g}'
        return '\N{EN DASH}' if math.isnan(value) else text
    text = str(value)
    return text if len(text) <= _MOST_CELL else f'{text[:_MOST_CELL]}…'

"""Write `docs/benchmarks.md` from the raw results.

python -m benchmarks.page
"""

import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from benchmarks import results
from benchmarks.versus import plots, running, tables
from benchmarks.versus.workloads import AGAINST_A_REVISION, WORKLOADS

HERE = Path(__file__).parent
PAGE = HERE.parent / 'docs/benchmarks.md'


def seeds(benchmark: str, workload: str, *path: str | int) -> list[Any]:
    """Return a figure of each seed of a workload, given the keys that lead to it."""
    found = {}
    for key, figure in results.load(benchmark).items():
        name, _, seed = key.partition(', seed ')
        if name == workload:
            for step in path:
                figure = figure[step]
            found[int(seed)] = figure
    if not found:
        raise KeyError(f'{benchmark}.json has no {workload}.')
    return [found[seed] for seed in sorted(found)]


def show(values: Any, form: str = ',.0f', between: str = ', ') -> str:
    """Format a number, or each of several."""
    values = values if isinstance(values, Iterable) else [values]
    return between.join('?' if math.isnan(value) else format(value, form) for value in values)


def span(values: Iterable[float], form: str = ',.0f', unit: float = 1) -> str:
    """Format the range of some numbers."""
    values = [value / unit for value in values]
    return ' to '.join(dict.fromkeys(format(end(values), form) for end in (min, max)))


def steps(values: Iterable[int]) -> str:
    """Format the range of some counts of env steps."""
    ends = (end(values) for end in (min, max))
    return ' to '.join(
        dict.fromkeys(f'{n / 1e6:.3g}M' if n >= 1e6 else f'{round(n, -3):,.0f}' for n in ends)
    )


def comparison() -> tables.Results:
    return tables.Results(WORKLOADS, results.load(running.BENCHMARK))


def render() -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {'show': show, 'span': span, 'steps': steps, 'mean': statistics.mean}
    names = {'seeds': seeds, 'load': results.load, 'tables': tables, 'versus': comparison()}
    names['revision'] = tables.Results(AGAINST_A_REVISION, results.load(running.REVISION_BENCHMARK))
    return environment.get_template('page.md.jinja').render(names)


def write() -> Path:
    plots.draw(comparison(), PAGE.parent / 'images/curves.png')
    PAGE.write_text(render(), 'utf-8')
    return PAGE


if __name__ == '__main__':
    print(f'Wrote {write()}')

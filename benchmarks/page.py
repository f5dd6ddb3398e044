"""Write `docs/benchmarks.md` from the raw results.

python -m benchmarks.page
"""

import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from benchmarks import defaults, methods, results
from benchmarks.versus import plots, running, tables
from benchmarks.versus.workloads import WORKLOADS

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


def measured(benchmark: str, workloads: Iterable[str], suffix: str = '') -> list[str]:
    """Return those of some workloads that have results, with a suffix to their names."""
    stored = {key.partition(', seed ')[0] for key in results.load(benchmark)}
    return [name for name in workloads if name + suffix in stored]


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
    """Return the published runs, of the workloads that have any."""
    stored = results.load(running.BENCHMARK)
    done = {record['workload'] for record in stored.values()}
    return tables.Results({name: x for name, x in WORKLOADS.items() if name in done}, stored)


def render() -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {'show': show, 'span': span, 'steps': steps, 'mean': statistics.mean}
    names = {'seeds': seeds, 'load': results.load, 'tables': tables, 'versus': comparison()}
    names |= {'methods': methods, 'defaults': defaults, 'measured': measured}
    return environment.get_template('page.md.jinja').render(names)


def write() -> Path:
    plots.draw(comparison(), PAGE.parent / 'images/curves.png')
    PAGE.write_text(render(), 'utf-8')
    return PAGE


if __name__ == '__main__':
    print(f'Wrote {write()}')

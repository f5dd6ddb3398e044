"""The figures of reports and comparisons. Build and save them within `styled`."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from metarl_tf.analysis.curves import (
    Band,
    Estimate,
    band_in_time,
    band_of,
    curve_of,
    mean_and_interval,
)
from metarl_tf.analysis.page import counted
from metarl_tf.analysis.runs import RunRecord
from metarl_tf.analysis.tasks import Latents, TaskReturns
from metarl_tf.core.files import SECONDS, STEPS

STYLE: Any = {
    'text.parse_math': False,  # Names stay text, dollar signs and all.
    'text.usetex': False,
    'pdf.fonttype': 42,  # Journals refuse Type 3 fonts.
    'svg.hashsalt': 'metarl_tf',  # So that the same figure is the same file.
    'font.size': 9,
    'axes.spines.top': False,
    'axes.spines.right': False,
    'axes.grid': True,
    'grid.alpha': 0.25,
    'legend.frameon': False,
    'legend.fontsize': 8,
    'legend.handlelength': 1.2,
    'legend.columnspacing': 1.2,
    'figure.constrained_layout.hspace': 0.06,
    'figure.constrained_layout.use': True,
}
MOST_COLOURS = 10
MOST_TASKS = 60
MOST_LATENT_GROUPS = 6
MOST_NUMBERS = 12
GREY = '0.75'

Groups = Mapping[str, Sequence[RunRecord]]
Colours = Mapping[str, str]
"""The colour of each group that legends name. The other groups are grey."""


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply `STYLE`, and let a font lack a letter, since a page's tables show any name in full."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Glyph')
        yield


def intervals(estimates: Mapping[str, Estimate], colours: Colours, of: str = 'Return') -> Figure:
    """Draw each estimate with its interval, in a row of its own."""
    labels = [wrapped(name, 28) for name in estimates]
    n_lines = max(label.count('\n') for label in labels) + 1
    figure = Figure((4.6, 0.7 + (0.12 + 0.15 * n_lines) * len(estimates)))
    axes = figure.subplots()
    for row, (name, (mean, low, high, *_)) in enumerate(estimates.items()):
        axes.hlines(row, low, high, color=colours.get(name, GREY), linewidth=2)
        axes.plot(mean, row, 'o', color=colours.get(name, GREY))
    axes.set_yticks(range(len(estimates)), labels)
    axes.set(xlabel=of, ylim=(len(estimates) - 0.5, -0.5))
    return figure


def learning_curves(
    groups: Groups, colours: Colours, metric: str, against: Sequence[str] = (STEPS, SECONDS)
) -> Figure | None:
    """Draw a metric against env steps, time or both, where the runs have those."""
    runs = [run for members in groups.values() for run in members]
    labels = {STEPS: 'Env steps', SECONDS: 'Seconds of training'}
    has = {x: any(curve_of(run.progress, x, metric) for run in runs) for x in (*labels, 'Epoch')}
    shown = [x for x in against if has[x]]
    if not shown and has['Epoch']:
        shown = ['Epoch']
    if not shown:
        return None
    figure = Figure((4.6 * len(shown), 3.7))
    drawn: dict[str, int] = {}
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, x in zip(panels, shown, strict=True):
        for name, members in groups.items():
            curves = [found for run in members if (found := curve_of(run.progress, x, metric))]
            if curves:
                drawn.setdefault(name, len(curves))
                band = _band(members, curves, x, metric)
                _draw_curves(axes, curves, band, colours.get(name, GREY))
        axes.set_xlabel(labels.get(x, x))
        ends = [line.get_xdata()[-1] for line in axes.lines if line.get_xdata().size]
        if min(ends) > 0 and max(ends) > 8 * min(ends) and len(drawn) > 1:
            axes.set_xscale('log')  # Or the shorter runs could not be seen.
            start, end = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if end < 1000 * start else (1,)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_formatter(EngFormatter(sep='') if x == STEPS else '{x:g}')
    _fit_to_lines(panels)
    figure.axes[0].set_ylabel(wrapped(metric, 48))
    legend(figure, drawn, colours)
    return figure


def adaptation(groups: Groups, colours: Colours) -> Figure | None:
    """Draw the return of each episode on a test task: a flat line, if the agent never explores."""
    tested = {name: [run.tests for run in runs if run.tests] for name, runs in groups.items()}
    tested = {name: tests for name, tests in tested.items() if tests}
    if not tested:
        return None
    figure = Figure((4.6, 3.7))
    axes = figure.subplots()
    longest = max(each['returns'].shape[1] for tests in tested.values() for each in tests)
    for name, tests in tested.items():
        length = min(each['returns'].shape[1] for each in tests)
        by_seed = np.array([each['returns'][:, :length].mean(axis=0) for each in tests])
        colour = colours.get(name, GREY)
        explores = tests[0]['exploration_returns'].shape[1]
        if explores:
            x = np.arange(1, length + 1)
            mean, low, high = mean_and_interval(by_seed)
            axes.plot(x, mean, 'o-', color=colour, markerfacecolor='white')
            axes.plot(x[explores:], mean[explores:], 'o', color=colour)
            axes.vlines(x, low, high, color=colour)
        else:
            mean, low, high = mean_and_interval(by_seed.mean(axis=1))
            axes.axhline(float(mean), color=colour, linestyle='--')
            axes.fill_between(
                [0.5, longest + 0.5], low, high, color=colour, alpha=0.15, linewidth=0
            )
    axes.set(xlabel='Episode on the task', ylabel='Return', xlim=(0.5, longest + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(figure, {name: len(tests) for name, tests in tested.items()}, colours)
    return figure


def returns_by_number(
    groups: Mapping[str, Sequence[TaskReturns]], colours: Colours, points: bool = True
) -> Figure:
    """Draw the return on each task against each of its numbers, over their training ranges.

    If the tasks have too many numbers, those from the shortest arrays are drawn.
    """
    names = pd.Series(
        [*dict.fromkeys(k for runs in groups.values() for x in runs for k in x.values)]
    )
    stems = names.str.partition('[')[0]
    names = names[stems.map(stems.value_counts()).sort_values(kind='stable').index[:MOST_NUMBERS]]
    width, height = min(len(names), 3), (len(names) + 2) // 3
    figure = Figure((1.2 + 2.8 * width, 0.5 + 2.6 * height))
    panels = figure.subplots(height, width, sharey=True, squeeze=False)
    for axes, name in zip(panels.flat, names, strict=False):
        spans = set()
        for group, runs in groups.items():
            if found := [run for run in runs if name in run.values]:
                x, y = np.concatenate([(run.values[name], run.returns) for run in found], axis=1)
                colour = colours.get(group, GREY)
                _draw_trend(axes, x, y, colour)
                if points:
                    axes.scatter(x, y, s=9, color=colour, alpha=0.35, linewidths=0)
                spans |= {run.ranges[name] for run in found if name in run.ranges}
        for low, high in spans:
            axes.axvspan(low, high, color='0.5', alpha=0.13, linewidth=0, zorder=0)
        axes.set_xlabel(short(name))
    for axes in panels[:, 0]:
        axes.set_ylabel('Return')
    for axes in panels.flat[len(names) :]:
        axes.remove()
    legend(figure, dict.fromkeys(groups, 0), colours)
    return figure


def successes(rates: pd.DataFrame, colours: Colours) -> Figure:
    """Draw a table of success rates, with a row for each task and a column for each group."""
    rates = rates.iloc[:MOST_TASKS]
    figure = Figure((7, 1.5 + 0.19 * len(rates)))
    axes = figure.subplots()
    for name, shift in zip(rates, np.linspace(-0.3, 0.3, rates.shape[1] + 2)[1:-1], strict=True):
        rows = np.arange(len(rates)) + shift
        axes.plot(rates[name], rows, 'o', color=colours.get(name, GREY), markersize=5)
    axes.set_yticks(range(len(rates)), [short(task) for task in rates.index])
    axes.set(xlabel='Success rate', xlim=(-0.03, 1.03), ylim=(len(rates) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, dict.fromkeys(rates, 0), colours)
    return figure


def latents(by_run: Mapping[str, Latents]) -> Figure:
    """Draw each run's latents in a row, coloured in turn by up to three numbers of the task."""
    width = max(min(max(each.values.shape[1] for each in by_run.values()), 3), 1)
    figure = Figure((3.9 * width, 3 * len(by_run)))
    rows = figure.subplots(len(by_run), width, squeeze=False)
    for row, (name, (points, values)) in zip(rows, by_run.items(), strict=True):
        plane, labels = _plane(points)
        keys = list(values)[:width] or [None]
        for axes, key in zip(row, keys, strict=False):
            dots = axes.scatter(*plane.T, c=None if key is None else values[key], s=18)
            axes.set(title=short(name), xlabel=labels[0], ylabel=labels[1])
            if key is not None:
                figure.colorbar(dots, label=short(key))
        for axes in row[len(keys) :]:
            axes.remove()
    return figure


def profiles(shares: pd.DataFrame, colours: Colours) -> Figure:
    """Draw a table with a row for each score, and for each method the share of runs above it."""
    figure = Figure((4.6, 3.4))
    axes = figure.subplots()
    for name in shares:
        axes.step(shares.index, shares[name], where='post', color=colours.get(name, GREY))
    axes.set(xlabel='Score', ylabel='Runs above it', ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, dict.fromkeys(shares, 0), colours)
    return figure


def _plane(points: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return [M, 2] points: as they are if they fit, or else their first principal components."""
    if points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 2 - points.shape[1])]), ['Latent 1', 'Latent 2']
    left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    plane = np.pad(left * sizes, [(0, 0), (0, 1)])[:, :2]
    shares = np.pad(sizes**2 / (np.sum(sizes**2) or 1), (0, 1))
    return plane, [f'Component {i + 1} ({shares[i]:.0%} of variance)' for i in range(2)]


def _band(runs: Sequence[RunRecord], curves: Sequence[Any], x: str, metric: str) -> Band:
    """Return the mean of some runs' curves. One against time is taken at equal env steps."""
    pairs: list[Any] = [
        [curve_of(run.progress, STEPS, y) for y in (metric, SECONDS)] for run in runs
    ]
    timed = [pair for pair in pairs if all(pair) and pair[0].x[-1] > 0]
    if x == SECONDS and len(timed) == len(curves) > 1:
        return band_in_time(*zip(*timed, strict=True))
    return band_of(curves)


def _fit_to_lines(panels: Sequence[Axes]) -> None:
    """Show the range of the lines. The band of a few seeds may be many times as wide."""
    values = np.concatenate([line.get_ydata() for axes in panels for line in axes.lines])
    if margin := 0.08 * np.ptp(values):
        panels[0].set_ylim(values.min() - margin, values.max() + margin)


def _draw_curves(axes: Axes, curves: Sequence[Any], band: Band, colour: str) -> None:
    order = 1 if colour == GREY else 2
    if len(curves) > 1:
        for curve in curves:
            marker = '.' if len(curve.x) == 1 else ''
            axes.plot(*curve, color=colour, marker=marker, linewidth=0.6, alpha=0.35, zorder=order)
    x, mean, low, high = band
    marker = 'o' if len(x) == 1 else ''
    axes.plot(x, mean, color=colour, marker=marker, linewidth=1.5, zorder=order + 0.5)
    if len(curves) > 2:  # That of two would cover the whole figure.
        axes.fill_between(x, low, high, color=colour, alpha=0.14, linewidth=0, zorder=order)


def _draw_trend(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    """Draw a line through the means of a few equal groups of neighbouring points."""
    points = pd.DataFrame({'x': x, 'y': y}).dropna()
    n_bins = min(max(len(points) // 8, 2), 12)
    bins = points['x'].to_numpy()
    if points['x'].nunique() > n_bins:
        bins = pd.qcut(points['x'], n_bins, labels=False, duplicates='drop').to_numpy()
    means = points.groupby(bins).mean()
    axes.plot(means['x'], means['y'], 'o-', color=colour, markersize=3.5)


def legend(figure: Figure, seeds: Mapping[str, int], colours: Colours) -> None:
    """Name the groups above a figure, each with its number of runs if those differ."""
    pairs = []
    counts_differ = len(set(seeds.values())) > 1
    for name, count in seeds.items():
        if name in colours:
            runs = f' ({counted(count, "run")})' if counts_differ else ''
            pairs.append((colours[name], wrapped(name, 60) + runs))
    if others := len(seeds) - len(pairs):
        pairs.append((GREY, f'{others} other groups'))
    lines = [Line2D([], [], color=colour, linewidth=2.5) for colour, _ in pairs]
    labels = [label for _, label in pairs]
    rows = [row for label in labels for row in label.split('\n')]
    columns = int(figure.get_figwidth() / (0.4 + 0.062 * max(map(len, rows))))
    columns = max(min(columns, len(pairs)), 1)
    figure.set_figheight(figure.get_figheight() + 0.18 * ((len(rows) - 1) // columns))
    figure.legend(lines, labels, loc='outside upper center', ncols=columns)


def wrapped(label: str, width: int) -> str:
    """Return a label in lines. Only one of over 150 characters is shortened."""
    return textwrap.fill(short(label, 150), width, break_on_hyphens=False)


def short(text: str, most: int = 48) -> str:
    """Return text on one line, with its middle left out if it is too long."""
    text = ' '.join(str(text).split())
    return text if len(text) <= most else f'{text[: most // 2 - 1]}…{text[1 - most // 2 :]}'

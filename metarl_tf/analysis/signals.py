"""Figures of a plant's signals against time. Build and save them within `figures.styled`."""

import itertools
from collections.abc import Mapping

from matplotlib.figure import Figure

from metarl_tf.analysis.figures import legend, short
from metarl_tf.core.traces import TaskEstimates, Traces

MOST_ROWS = 6

_CONTROLLERS_COLOURS = ('0.15', 'C3', 'C5', 'C8')


def episodes(traces: Mapping[str, Traces], tasks: Mapping[str, int], colour: str) -> Figure:
    """Draw an agent, which comes first, beside any controllers, with a column for each task."""
    first = next(iter(traces.values()))
    observed, acted = first.observation_names[:MOST_ROWS], first.action_names[:MOST_ROWS]
    names = [*observed, *acted]
    figure = Figure((4.2 * len(tasks), 0.9 + 1.25 * len(names)))
    panels = figure.subplots(len(names), len(tasks), sharex='col', squeeze=False)
    palette = itertools.chain([colour], itertools.cycle(_CONTROLLERS_COLOURS))
    colours = dict(zip(traces, palette, strict=False))
    for column, (title, task) in zip(panels.T, tasks.items(), strict=True):
        for who, own in traces.items():
            observations, actions = own.episode(task)
            lines = [*observations.T[: len(observed)], *actions.T[: len(acted)]]
            for axes, line in zip(column, lines, strict=True):
                axes.plot(line, color=colours[who], linewidth=1.1, alpha=0.85)
        column[0].set_title(title)
        column[-1].set_xlabel('Step')
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(short(name, 18))
    legend(figure, dict.fromkeys(traces, 0), colours)
    return figure


def beliefs(estimates: TaskEstimates) -> Figure:
    """Draw each number's estimate through three trials, and its last one on every task."""
    names = estimates.names[:MOST_ROWS]
    figure = Figure((8.4, 0.7 + 1.6 * len(names)))
    panels = figure.subplots(len(names), 2, sharey='row', width_ratios=(3, 1), squeeze=False)
    for k, (in_time, at_end) in enumerate(panels):
        truths, values = estimates.truths[:, k], estimates.values[..., k]
        order = truths.argsort()
        for i, share in enumerate((0.1, 0.5, 0.9)):
            task = order[int(share * len(order))]
            in_time.plot(values[task], color=f'C{i}', linewidth=1.1)
            in_time.axhline(truths[task], color=f'C{i}', linewidth=0.9, linestyle='--')
        in_time.set_ylabel(short(names[k], 22))
        at_end.scatter(truths, values[:, -1], s=7, color='0.3', alpha=0.5, linewidths=0)
        ends = truths[order[[0, -1]]]
        at_end.plot(ends, ends, color='0.3', linewidth=0.9, linestyle='--')
    panels[0, 0].set_title('The estimate through a trial')
    panels[0, 1].set_title('At its end, on every task')
    panels[-1, 0].set_xlabel('Step of the trial')
    panels[-1, 1].set_xlabel('True value')
    return figure

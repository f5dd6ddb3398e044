"""The comparison's learning runs as one picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.versus.tables import Results
from benchmarks.versus.workloads import SIDES

_PALETTE = 'k', 'C7', 'C3', 'C1', 'C0', 'C9', 'C2', 'C4', 'C4', 'C5', 'C6', 'C8'
COLORS = dict(zip(SIDES, _PALETTE, strict=True))


def draw(results: Results, path: Path) -> bool:
    """Plot each seed's score against steps, and against time where that is raced for.

    Returns:
        Whether there was anything to plot.
    """
    races, curves = results.of_kind('target'), results.of_kind('curve')
    panels = [[(name, 0), (name, 1)] for name in races] + [[(name, 0)] * 2 for name in curves]
    if not panels:
        return False
    figure = Figure(figsize=(10, 2.9 * len(panels)), dpi=110, layout='constrained')
    mosaic = figure.subplot_mosaic([[str(panel) for panel in row] for row in panels])
    for name, column in {panel for row in panels for panel in row}:
        axes, workload = mosaic[str((name, column))], results.workloads[name]
        for side in ('ours', *workload.peers):
            runs = [run for run in results.runs(name, side) if 'scores' in run]
            for i, run in enumerate(runs):
                x, y = ([point[k] for point in run['scores']] for k in (column, 2))
                label = None if i else SIDES[side].title
                axes.plot(x, y, '.-', color=COLORS[side], lw=1, ms=2, alpha=0.8, label=label)
        if workload.target is not None:
            axes.axhline(workload.target, color='gray', ls=':')
        if column:
            axes.set(xlabel='Seconds since the process started', xlim=(0, None))
        else:
            axes.set(xlabel='Env steps', ylabel='Score')
            axes.set_title(workload.title, loc='left', parse_math=False)
            axes.xaxis.set_major_formatter(EngFormatter(sep=''))
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize='small')
    figure.savefig(path)
    return True

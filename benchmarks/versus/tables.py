"""The comparison's raw results as Markdown."""

import collections
import html
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchmarks.versus.workloads import SIDES, Workload

Record = dict[str, Any]
LOSS = ' (we lose)'


class Results:
    """The stored runs of some workloads. Those with other settings are left out.

    So are those of another revision than `commit`.
    """

    def __init__(
        self,
        workloads: Mapping[str, Workload],
        stored: Mapping[str, Record],
        commit: str | None = None,
    ) -> None:
        self.workloads = workloads
        self.commit = commit
        self.records = [
            record
            for record in stored.values()
            if record['workload'] in workloads
            and record['job'] == workloads[record['workload']].job
            and record.get('commit', self.commit) == self.commit
        ]

    def title(self, side: str) -> str:
        return SIDES[side].title + f' {self.commit}' * (side == 'revision')

    def of_kind(self, kind: str) -> dict[str, Workload]:
        """Return the workloads of a kind. One of speed with no peer serves only in ratios."""
        named = self.workloads.items()
        return {n: w for n, w in named if w.kind == kind and (w.peers or kind != 'speed')}

    def runs(self, name: str, side: str) -> list[Record]:
        """Return a side's runs, by seed, at the number of threads that suits it best."""
        by_threads = collections.defaultdict(list)
        for record in sorted(self.records, key=lambda record: record['seed']):
            if (record['workload'], record['side']) == (name, side):
                by_threads[record['threads']].append(record)
        return max(by_threads.values(), key=_speed, default=[])

    def median(self, name: str, side: str = 'ours', figure: str = 'steps_per_second') -> float:
        """Return NaN unless there are runs, and none has failed."""
        runs = self.runs(name, side)
        return math.nan if _fault(runs) else statistics.median(run[figure] for run in runs)

    def ratio(self, name: str, side: str) -> float:
        """Return how many times as fast as a peer we are."""
        return self.median(name) / self.median(name, side)

    def finals(self, name: str, side: str = 'ours') -> list[float]:
        """Return each seed's last score."""
        return [run['scores'][-1][2] for run in self.runs(name, side)]


def report(results: Results) -> str:
    sections = {'Speed': speed, 'Time to a target': targets, 'Return against steps': curves}
    sections |= {'Ten times the work': growth} if 'more_trials' in results.workloads else {}
    parts = [f'## {title}\n\n{text}' for title, f in sections.items() if (text := f(results))]
    return '\n\n'.join([*parts, f'## Machine and versions\n\n{versions(results)}\n'])


def speed(results: Results) -> str:
    def cells(name: str, side: str, runs: list[Record]) -> list[str]:
        rate = spread([run['steps_per_second'] for run in runs])
        others = [spread([run[key] for run in runs]) for key in ('first_update', 'peak_mb')]
        if name == 'command':  # It trains in a process that the stopwatch does not see.
            others = ['', '']
        return [rate, _ratio(side, results.ratio(name, side)), *others]

    columns = ['Env steps a second', 'Ours is faster by', 'First update, s', 'Peak memory, MB']
    return _table(results, 'speed', columns, cells)


def targets(results: Results) -> str:
    def times(runs: list[Record]) -> list[float]:
        return [run['seconds'] if reached(run) else math.inf for run in runs]

    def cells(name: str, side: str, runs: list[Record]) -> list[str]:
        ours, seconds = results.runs(name, 'ours'), statistics.median(times(runs))
        own = math.nan if _fault(ours) else statistics.median(times(ours))
        if math.isinf(seconds) and math.isfinite(own):
            ratio = f'over {runs[0]["job"]["seconds"] / own:.1f}'
        else:
            ratio = _ratio(side, seconds / own)
        by_seed = [
            f'{run["seconds"]:.0f}' if reached(run) else f'not reached ({run["scores"][-1][2]:.3g})'
            for run in runs
        ]
        median = f'{seconds:.0f}' if math.isfinite(seconds) else 'not reached'
        return [median, ', '.join(by_seed), ratio, spread([run['steps'] / 1e3 for run in runs])]

    columns = ['Seconds', 'By seed', 'Ours is faster by', 'Env steps, thousands']
    return _table(results, 'target', columns, cells)


def growth(results: Results) -> str:
    """Return what ten times the work costs, against RL2-PPO's workload on the point."""
    point, median, rows = 'rl2_ppo_point', results.median, []
    for name, title in (('more_trials', 'The trials'), ('longer_trials', "A trial's length")):
        memory = median(name, figure='added_mb') / max(median(point, figure='added_mb'), 1)
        ratios = 10 * median(point) / median(name), memory
        rows.append([title, *('not run' if math.isnan(x) else f'**{x:.1f}**' for x in ratios)])
    return markdown(['Ten times', "Times an epoch's time", 'Times the memory that it adds'], rows)


def curves(results: Results) -> str:
    def cells(name: str, side: str, runs: list[Record]) -> list[str]:
        finals = results.finals(name, side)
        by_seed = '; '.join(map(number, finals))
        return [number(statistics.mean(finals)), by_seed, f'{runs[0]["steps"]:,}']

    return _table(results, 'curve', ['Final return', 'By seed', 'Env steps'], cells)


def versions(results: Results) -> str:
    rows = {}
    for side in SIDES:
        for record in results.records:
            if record['side'] == side and 'versions' in record:
                # A peer finds our package too, beside the programs that it is given.
                names = [n for n in record['versions'] if n != 'metarl_tf' or side == 'ours']
                found = ', '.join(f'{name} {record["versions"][name]}' for name in names)
                rows.setdefault((text(found), text(record['machine'])), []).append(
                    results.title(side)
                )
    lines = [[', '.join(dict.fromkeys(titles)), *key] for key, titles in rows.items()]
    return markdown(['Side', 'Versions', 'Machine'], lines)


def reached(run: Record) -> bool:
    """Return whether a run met its target, in an epoch that ended within its time."""
    _, seconds, score = run['scores'][-1]
    return score >= run['job']['target'] and seconds <= run['job']['seconds']


def spread(values: Sequence[float]) -> str:
    """Return the median, and the range if there is one."""
    median, low, high = (number(f(values)) for f in (statistics.median, min, max))
    return median if low == high else f'{median} ({low} to {high})'


def number(value: float) -> str:
    return f'{value:,.0f}' if abs(value) >= 99.95 else f'{value:.1f}'


def text(value: str) -> str:
    """Return any words as one line of Markdown that shows just them."""
    return re.sub(r'([\\`*_\[\]|])', r'\\\1', html.escape(' '.join(value.split()), quote=False))


def markdown(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ['---'] * len(columns), *rows]
    return '\n'.join('| ' + ' | '.join(line) + ' |' for line in lines)


def _table(results: Results, kind: str, columns: list[str], cells: Any) -> str:
    """Return a row for each side of each workload, and then the notes on them."""
    rows, notes = [], collections.defaultdict(list)
    for name, workload in results.of_kind(kind).items():
        if workload.note:
            notes[workload.note].append(text(workload.title))
        for side in ('ours', *workload.peers):
            runs, label = results.runs(name, side), f'**{text(workload.title)}**' * (side == 'ours')
            fault = _fault(runs)
            figures = [fault] + [''] * (len(columns) - 1) if fault else cells(name, side, runs)
            rows.append([label, results.title(side), *figures])
    if not rows:
        return ''
    remarks = ''.join(f'\n- *{"; ".join(titles)}.* {note}' for note, titles in notes.items())
    return markdown(['Workload', 'Side', *columns], rows) + '\n' * bool(remarks) + remarks


def _fault(runs: list[Record]) -> str:
    failures = [run['failed'] for run in runs if 'failed' in run]
    if failures:
        return f'**failed** in {len(failures)} of {len(runs)}: {text(failures[0][:100])}'
    return '' if runs else 'not run'


def _speed(runs: list[Record]) -> float:
    return statistics.median(run.get('steps_per_second', 0) for run in runs)


def _ratio(side: str, ratio: float) -> str:
    if side == 'ours' or math.isnan(ratio):
        return ''
    return f'**{ratio:.2f}**{LOSS}' if ratio < 1 else f'**{ratio:.1f}**'

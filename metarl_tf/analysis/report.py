"""A comparison of runs: one page, with its figures and tables as files beside it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from metarl_tf.analysis import figures
from metarl_tf.analysis.curves import INTERVAL, MOST_POINTS, estimate
from metarl_tf.analysis.page import PAGE, Page, outputs_of
from metarl_tf.analysis.runs import Paths, RunRecord, groups_of, read_runs
from metarl_tf.analysis.tasks import last_value, latents_of, returns_of, success_by_task
from metarl_tf.core import checks
from metarl_tf.core.files import RETURN, SECONDS, STEPS, check_folder

METRICS = {
    RETURN: 'Return in training',
    'Evaluation/SuccessRate': 'Success in training',
    'MetaTest/AverageReturn': 'Return on test tasks, after adapting',
    'MetaTest/SuccessRate': 'Success on test tasks, after adapting',
}
_TITLE = 'Report on'
_TABLES = ('summary', 'success', 'settings', 'runs')


@checks.with_flags
def write_report(
    runs: Paths,
    out: str | os.PathLike[str] = 'report',
    *,
    metrics: Sequence[str] | None = None,
    ignore_edits: bool = False,
) -> Path:
    """Write `index.html`, its figures as PDF and PNG, and its tables as CSV. Return the first.

    Args:
        runs: What `load_runs` takes.
        out: The folder to write to. A path that ends in `.html` names the page too.
        metrics: More columns to draw learning curves of, beside the returns and success rates.
        ignore_edits: As for `load_runs`.
    """
    found = read_runs(runs, ignore_edits=ignore_edits)
    records = [run.with_spellings(metrics or ()) for run in found]
    out = Path(out).expanduser()
    columns = list(dict.fromkeys(name for run in records for name in run.progress))
    if not columns:
        raise ValueError('No run has finished an epoch yet, so there is nothing to report.')
    for metric in metrics or ():
        checks.choice('Each metric', metric, columns)
    path = out if out.suffix == '.html' else out / PAGE
    _check_out(path, records)
    outputs = outputs_of(path, 'report', _TITLE)
    shown = dict.fromkeys([*(name for name in METRICS if name in columns), *(metrics or ())])
    with figures.styled():
        outputs.write(_Report(records, [*shown]).page.files(path.name))
    return path


def _check_out(page: Path, runs: Sequence[RunRecord]) -> None:
    """Refuse to replace one of the inputs."""
    check_folder("The report's place", page.parent)
    for table in (page.with_name(f'{stem}.csv') for stem in _TABLES):
        if table.exists() and any(table.samefile(run.file) for run in runs):
            raise ValueError(f'The report would replace its input, {table}. Write it elsewhere.')


class _Report:
    def __init__(self, runs: list[RunRecord], metrics: Sequence[str]) -> None:
        self._groups = groups_of(runs)
        self.page = Page(f'{_TITLE} {len(runs):,} run{"s" * (len(runs) > 1)}')
        table = pd.DataFrame([_row(run, metrics) for run in runs]).dropna(axis=1, how='all')
        scores = table.groupby('Group', sort=False)[[m for m in metrics[:1] if m in table]].mean()
        best = scores.sum(axis=1, min_count=1).sort_values(ascending=False, kind='stable').index
        named = [name for name in self._groups if name in best[: figures.MOST_COLOURS]]
        self._colours = {name: f'C{i}' for i, name in enumerate(named)}

        self._summary(table, metrics)
        for metric in metrics:
            self._curves(metric)
        self._adaptation()
        self._returns_by_number()
        self._successes()
        self._latents()
        self._settings()
        self.page.section('Runs', 'Each figure is the last that the run has logged.')
        self.page.table(table, 'runs')

    def _summary(self, table: pd.DataFrame, metrics: Sequence[str]) -> None:
        shown, exact = [], []
        for name, members in table.groupby('Group', sort=False):
            words, numbers = ({'Group': name, 'Runs': len(members)} for _ in range(2))
            for column in table.columns.intersection(['Env steps', 'Seconds']):
                ends = members[column].dropna().agg(['min', 'max']).dropna()
                words[column] = ' to '.join(dict.fromkeys(f'{end:,.0f}' for end in ends)) or np.nan
                numbers[column] = members[column].mean()
            for column in table.columns.intersection([*metrics, 'Last test']):
                if len(values := members[column][np.isfinite(members[column])].to_numpy()):
                    tests = [x.tests['test_returns'] for x in self._groups[name] if x.tests]
                    found = estimate(tests if column == 'Last test' and len(tests) == 1 else values)
                    partly = f' ({len(values)} of the runs)' * (len(values) < len(members))
                    words[column] = f'{found}{partly}'
                    numbers |= zip((column, f'{column} low', f'{column} high'), found, strict=False)
            shown.append(words)
            exact.append(numbers)
        self.page.section(
            'Summary',
            'A group is the runs that differ only by their seed. Figures are the mean of their '
            f'last values, with its {INTERVAL}, which with few runs is too narrow. "Last test" is '
            'the return of the latest evaluation on test tasks, with no noise. For one run its '
            'interval is over those tasks, and says nothing of other seeds. Where intervals '
            'overlap, neither group is shown to be the better.',
        )
        order = ['Group', 'Runs', *table.columns.drop(['Run', 'Group', 'Seed'], errors='ignore')]
        self.page.table(pd.DataFrame(shown).filter(order), 'summary', pd.DataFrame(exact))
        notes = [note for members in self._groups.values() for note in _notes(members, metrics)]
        self.page.items(notes[:50] + [f'And {len(notes) - 50:,} more.'] * (len(notes) > 50))

    def _curves(self, metric: str) -> None:
        self._figure(
            figures.learning_curves(self._groups, self._colours, metric),
            metric,
            METRICS.get(metric, metric),
            f'Thin lines are single runs. The mean and its {INTERVAL} cover only the stretch that '
            f'every run of the group has reached. Past {MOST_POINTS} epochs, a point is the mean '
            'of several.',
        )

    def _adaptation(self) -> None:
        self._figure(
            figures.adaptation(self._groups, self._colours),
            'adaptation',
            'Return by episode on test tasks',
            "From each run's latest evaluation. Hollow points explore, with the policy's noise; "
            'filled ones have none. Dashed levels are agents that keep nothing between episodes. '
            f'Bars and bands are the {INTERVAL} over the runs.',
        )

    def _returns_by_number(self) -> None:
        found = {
            name: [*filter(None, map(returns_of, runs))] for name, runs in self._groups.items()
        }
        if found := {name: runs for name, runs in found.items() if runs}:
            self._figure(
                figures.returns_by_number(found, self._colours),
                'by_task',
                "Return against the task's numbers",
                'One point a test task, and a line through the means of neighbouring points. The '
                'ranges that attributes were varied over in training are shaded. At most '
                f'{figures.MOST_NUMBERS} numbers are shown.',
            )

    def _successes(self) -> None:
        by_group = {
            name: pd.DataFrame(map(success_by_task, runs)).mean()
            for name, runs in self._groups.items()
        }
        rates = pd.DataFrame({name: each for name, each in by_group.items() if len(each)})
        if len(rates):
            rates = rates.sort_index()
            more = f' The figure shows {figures.MOST_TASKS} tasks.' * (
                len(rates) > figures.MOST_TASKS
            )
            text = f"The mean over each group's runs of their last success rate.{more}"
            self._figure(
                figures.successes(rates, self._colours), 'success', 'Success by task', text
            )
            self.page.table(rates.rename_axis('Task').reset_index(allow_duplicates=True), 'success')

    def _latents(self) -> None:
        found: dict[str, Any] = {}
        for name in self._colours:
            for run in self._groups[name]:
                if latents := latents_of(run):
                    found[run.name] = latents
                    break
        if found:
            self._figure(
                figures.latents(dict(list(found.items())[: figures.MOST_LATENT_GROUPS])),
                'latents',
                'Latents',
                "One point a task, for the first run of a group: PEARL's latent or RL2's memory "
                "after exploring, or TE-PPO's embedding. Colours are the task's own numbers.",
            )

    def _settings(self) -> None:
        by_group = {name: runs[0].essentials for name, runs in self._groups.items()}
        table = pd.DataFrame({name: each for name, each in by_group.items() if each}, dtype=object)
        # What only one algorithm has is no difference between the runs that have it.
        differs = [len({repr(x) for x in row if x == x}) > 1 for row in table.to_numpy()]
        if any(differs):
            text = 'From variant.json. A dash is a setting that the group does not have.'
            self.page.section('Settings that differ', text)
            table = table[differs].sort_index().rename_axis('Setting')
            # The env's own row tells of its spaces, and the launcher's arguments say the most.
            table = table[~table.index.str.contains('env_spec.', regex=False)]
            table = table.iloc[
                np.argsort(~table.index.str.startswith('parameters.'), kind='stable')
            ]
            self.page.table(table.reset_index(allow_duplicates=True), 'settings')

    def _figure(self, figure: Figure | None, stem: str, heading: str, text: str) -> None:
        if figure is None:
            return
        self.page.section(heading, text)
        self.page.figure(figure, stem, heading)


def _row(run: RunRecord, metrics: Sequence[str]) -> dict[str, object]:
    tests = np.nan if run.tests is None else float(run.tests['test_returns'].mean())
    return {
        'Run': run.name,
        'Group': run.group,
        'Seed': np.nan if run.seed is None else str(run.seed),
        'Epochs': len(run.progress),
        'Env steps': last_value(run, STEPS),
        'Seconds': last_value(run, SECONDS),
        **{metric: last_value(run, metric) for metric in metrics},
        'Last test': tests,
    }


def _notes(runs: Sequence[RunRecord], metrics: Sequence[str]) -> list[str]:
    """Say what a group's runs lack."""
    notes, started = [], [run for run in runs if len(run.progress)]
    for run in runs:
        # Test columns are missed only where another run of the group has them.
        usual = [m for m in metrics if m == RETURN or any(m in other.progress for other in runs)]
        lacking = [n for n in (STEPS, SECONDS, *usual) if np.isnan(last_value(run, n))]
        if not len(run.progress):
            notes.append(f'{run.name} has not finished an epoch.')
        elif lacking:
            notes.append(
                f'{run.name} has no {" or ".join(lacking)}, and is left out where that is needed.'
            )
    if len(lengths := {len(run.progress) for run in started}) > 1:
        notes.append(
            f'The runs of {runs[0].group} have {min(lengths):,} to {max(lengths):,} epochs.'
        )
    seeds = [str(run.seed) for run in runs if run.seed is not None]
    if len(set(seeds)) < len(seeds):
        notes.append(f'Some runs of {runs[0].group} share a seed, so they are not independent.')
    return notes

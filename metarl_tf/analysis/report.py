"""A comparison of runs: one page, with its figures and tables as files beside it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from metarl_tf.analysis import figures
from metarl_tf.analysis.curves import INTERVAL, MOST_POINTS, estimate, with_bounds
from metarl_tf.analysis.page import PAGE, Page, Restyle, counted, outputs_of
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
_MOST_NOTES = 50
_TITLE = 'Report on'
_TABLES = ('summary', 'success', 'settings', 'runs')


@checks.with_flags
def write_report(
    runs: Paths,
    out: str | os.PathLike[str] = 'report',
    *,
    metrics: Sequence[str] | None = None,
    ignore_edits: bool = False,
    restyle: Restyle | None = None,
) -> Path:
    """Write `index.html`, its figures as PDF, SVG and PNG, and its tables. Return the first.

    Args:
        runs: What `load_runs` takes.
        out: The folder to write to. A path that ends in `.html` names the page too.
        metrics: More columns to draw learning curves of, beside the returns and success rates.
        ignore_edits: As for `load_runs`.
        restyle: Is called with the name of each figure and its Matplotlib `Figure`, before that is
            saved. It may change the figure, or keep it.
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
        outputs.write(_Report(records, [*shown], restyle).page.files(path.name))
    return path


def _check_out(page: Path, runs: Sequence[RunRecord]) -> None:
    """Refuse to replace one of the inputs."""
    check_folder("The report's place", page.parent)
    for table in (page.with_name(f'{stem}.csv') for stem in _TABLES):
        if table.exists() and any(table.samefile(run.file) for run in runs):
            raise ValueError(f'The report would replace its input, {table}. Write it elsewhere.')


class _Report:
    """Builds `page`, one section after another."""

    def __init__(
        self, runs: list[RunRecord], metrics: Sequence[str], restyle: Restyle | None
    ) -> None:
        self._groups = groups_of(runs)
        self.page = Page(f'{_TITLE} {counted(len(runs), "run")}', restyle)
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
        rows = [
            self._summary_row(str(name), members, metrics)
            for name, members in table.groupby('Group', sort=False)
        ]
        shown, exact = zip(*rows, strict=True)
        self.page.section(
            'Summary',
            'A group is the runs that differ only by their seed. Figures are the mean of their '
            f'last values, with its {INTERVAL}. "Last test" is '
            'the return of the latest evaluation on test tasks, with no noise. For one run its '
            'interval is over those tasks, and says nothing of other seeds. Where intervals '
            'overlap, neither group is shown to be the better.',
        )
        order = ['Group', 'Runs', *table.columns.drop(['Run', 'Group', 'Seed'], errors='ignore')]
        self.page.table(pd.DataFrame(shown).filter(order), 'summary', pd.DataFrame(exact))
        self.page.latex(pd.DataFrame(shown).filter(order), 'summary')
        notes = [note for members in self._groups.values() for note in _notes(members, metrics)]
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f'And {len(notes) - _MOST_NOTES:,} more.']
        self.page.items(notes)

    def _summary_row(
        self, group: str, runs: pd.DataFrame, metrics: Sequence[str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a group's row twice: in words for the page, and in numbers for the CSV file."""
        words: dict[str, Any] = {'Group': group, 'Runs': len(runs)}
        numbers = dict(words)
        for column in runs.columns.intersection(['Env steps', 'Seconds']):
            ends = runs[column].dropna().agg(['min', 'max']).dropna()
            words[column] = ' to '.join(dict.fromkeys(f'{end:,.0f}' for end in ends)) or np.nan
            numbers[column] = runs[column].mean()
        tests = [run.tests['test_returns'] for run in self._groups[group] if run.tests]
        for column in runs.columns.intersection([*metrics, 'Last test']):
            values = runs[column][np.isfinite(runs[column])].to_numpy()
            if not len(values):
                continue
            found = estimate(tests if column == 'Last test' and len(tests) == 1 else values)
            words[column] = str(found)
            if len(values) < len(runs):
                words[column] += f' ({len(values)} of the runs)'
            numbers |= with_bounds(column, found[:3])
        return words, numbers

    def _curves(self, metric: str) -> None:
        self._figure(
            figures.learning_curves(self._groups, self._colours, metric),
            metric,
            METRICS.get(metric, metric),
            f'Thin lines are single runs. The mean and its {INTERVAL}, cover only the steps that '
            'every run of the group has reached, and are drawn at the mean time that those took. '
            f'Past {MOST_POINTS} epochs, a point is the mean of several.',
        )

    def _adaptation(self) -> None:
        self._figure(
            figures.adaptation(self._groups, self._colours),
            'adaptation',
            'Return by episode on test tasks',
            "From each run's latest evaluation. Hollow points explore, with the policy's noise; "
            'filled ones have none. Dashed levels are agents that keep nothing between episodes. '
            f'Bars and bands are the {INTERVAL}, over the runs.',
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
            text = "The mean over each group's runs of their last success rate."
            if len(rates) > figures.MOST_TASKS:
                text += f' The figure shows {figures.MOST_TASKS} tasks.'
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
        # A setting that some groups lack is NaN there, and that alone is no difference.
        differs = [len({repr(x) for x in row if x == x}) > 1 for row in table.to_numpy()]
        if any(differs):
            text = 'From variant.json. A dash is a setting that the group does not have.'
            self.page.section('Settings that differ', text)
            table = table[differs].sort_index().rename_axis('Setting')
            # The spaces follow from the env, which has its own row. The launcher's arguments lead.
            table = table[~table.index.str.contains('env_spec.', regex=False)]
            is_parameter = table.index.str.startswith('parameters.')
            table = pd.concat([table[is_parameter], table[~is_parameter]])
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
    notes = []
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
    lengths = {len(run.progress) for run in runs} - {0}
    if len(lengths) > 1:
        notes.append(
            f'The runs of {runs[0].group} have {min(lengths):,} to {max(lengths):,} epochs.'
        )
    seeds = [str(run.seed) for run in runs if run.seed is not None]
    if len(set(seeds)) < len(seeds):
        notes.append(f'Some runs of {runs[0].group} share a seed, so they are not independent.')
    return notes

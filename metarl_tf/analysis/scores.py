"""The page and the table of `compare`: methods on a scale from task-blind to told the task."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metarl_tf.analysis import control, figures
from metarl_tf.analysis.advice import advice_on
from metarl_tf.analysis.curves import INTERVAL, Estimate, chance_of_beating, estimate, with_bounds
from metarl_tf.analysis.page import PAGE, Page, Restyle, outputs_of, picture_files, stem_of
from metarl_tf.analysis.runs import RunRecord, groups_of, read_runs, read_test
from metarl_tf.analysis.tasks import TaskReturns, last_value, returns_of
from metarl_tf.core.files import META_TEST, SECONDS, STEPS, Outputs

BLIND, ORACLE = 'blind', 'oracle'
SCORES = 'scores.csv'
OUTSIDE = 'outside.npz'
COLUMNS = ['method', 'seed', 'env_steps', 'seconds', 'return', 'score']

_SCALE_CONFIDENCE = 0.9
"""Scores are given once the oracle is ahead of the blind learner with this confidence."""

_TITLE = 'Methods on'
_TESTED = 'Return on test tasks'
_TABLES = ('ranking', 'chances', 'outside', 'scores', *control.TABLES)
_FIGURES = ('ranking', 'steps', 'time', 'adaptation', 'by_task', *control.FIGURES)


def check_out(folder: Path, metrics: Sequence[str]) -> None:
    """Refuse a folder in which the page would replace a user's files, before any run is made."""
    pictures = picture_files([*_FIGURES, *map(stem_of, metrics)])
    _outputs(folder).check([PAGE, 'ranking.tex', *(f'{stem}.csv' for stem in _TABLES), *pictures])


def _outputs(folder: Path) -> Outputs:
    return outputs_of(folder / PAGE, 'comparison', _TITLE)


def places_of(own: Estimate, everyone: Iterable[Estimate]) -> tuple[int, int]:
    """Return the best and the worst place that a method could have, among some that include it."""
    everyone = [*everyone]
    n_above = sum(other.is_above(own) for other in everyone)
    return 1 + n_above, len(everyone) - sum(map(own.is_above, everyone))


def add_chances(page: Page, results: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Add the chance that each method beats each other, given its runs on each of some families."""
    if len(results) < 2:
        return
    page.section(
        'Chance of beating',
        'The chance that a run of the method on the left ends above a run of the one on top: the '
        'share of the pairs of seeds in which it does. With few seeds, it is rough.',
    )
    rows = [
        [name]
        + [
            np.nan if other == name else np.mean([*map(chance_of_beating, own, theirs)]).round(2)
            for other, theirs in results.items()
        ]
        for name, own in results.items()
    ]
    page.table(pd.DataFrame(rows, columns=['Method', *results]), 'chances')


def scale_of(estimates: Mapping[str, Estimate]) -> tuple[tuple[float, float] | None, str]:
    """Return the returns that score 0 and 100, if there are such, and a sentence about them."""
    if not {BLIND, ORACLE} <= estimates.keys():
        return None, f'There are no scores, since those need runs of both {BLIND} and {ORACLE}.'
    blind, oracle = estimates[BLIND], estimates[ORACLE]
    if not oracle.is_above(blind, _SCALE_CONFIDENCE):
        if better := [name for name, own in estimates.items() if own.is_above(blind)]:
            return None, (
                'The oracle is no better than the blind learner, so there are no scores. Either '
                'this family needs no adaptation, or the oracle has not learned to use what it is '
                f'told, since {", ".join(better)} did better. Try a larger budget.'
            )
        return None, (
            'The oracle is not shown to be better than the blind learner, so there are no scores. '
            'Either this family needs no adaptation, or it takes more seeds or a larger budget.'
        )
    return (blind.mean, oracle.mean), (
        f'Knowing the task is worth {oracle.mean - blind.mean:.4g} of return. A learner that is '
        'blind to it scores 0, and one that is told it 100.'
    )


def write_comparison(
    folder: Path,
    family: str,
    runs: pd.DataFrame,
    facts: Sequence[str],
    metrics: Sequence[str],
    controllers: Mapping[str, control.Test],
    restyle: Restyle | None = None,
) -> pd.DataFrame:
    """Write the page and the scores, given the table of the sweep, and return the scores.

    Its `attrs` have the page's `verdict`, `remarks` and `ranking`, and how many runs have `failed`.
    """
    failed = runs[runs['status'] != 'finished']
    records = []
    for run in runs.drop(failed.index).itertuples():
        record = read_runs(run.folder)[0].with_spellings(metrics)
        records.append(dataclasses.replace(record, group=run.method))
    groups = groups_of(records)
    estimates = _best_first(groups)
    scale, verdict = scale_of(estimates)
    zero, hundred = scale or (np.nan, np.nan)
    rows = [
        (x.group, x.seed, int(last_value(x, STEPS)), last_value(x, SECONDS), _estimate([x]).mean)
        for x in records
    ]
    scores = pd.DataFrame(rows, columns=COLUMNS[:-1])
    scores['score'] = 100 * (scores['return'] - zero) / (hundred - zero)

    page = Page(f'{_TITLE} {family}', restyle)
    groups = {name: groups[name] for name in estimates}
    ranking, exact = _ranking(groups, estimates, scale)
    page.section('Ranking', verdict)
    remarks = [*_remarks(groups, estimates)]
    page.items(remarks)
    if records:
        page.table(ranking, 'ranking', exact)
        page.latex(ranking, 'ranking')
        colours = colours_of(groups)
        # The blind learner and the oracle come last, so that the best method is the one drawn.
        in_order = sorted(groups, key=lambda name: name in (BLIND, ORACLE))
        learners = {name: [run.tests for run in groups[name] if run.tests] for name in in_order}
        with figures.styled():
            _draw(page, groups, estimates, metrics, colours)
            control.add_sections(page, learners, controllers, colours)
        best = {in_order[0]: learners[in_order[0]]}
        remarks += [each.describe(*names) for *names, each in control.pairs(best, controllers)]
    failures = [f'{x.method}, seed {x.seed}, failed: {x.error}' for x in failed.itertuples()]
    page.section('Runs', 'Each has a folder beside this page.')
    page.items([*failures, *facts])
    page.table(scores, SCORES.removesuffix('.csv'))
    _outputs(folder).write(page.files(PAGE))
    scores.attrs = {'verdict': verdict, 'ranking': ranking.to_dict('list'), 'failed': len(failed)}
    scores.attrs['remarks'] = remarks
    return scores


def _remarks(groups: figures.Groups, estimates: Mapping[str, Estimate]) -> Iterator[str]:
    """Yield a sentence on each method that needs more than it was given, with what to try."""
    has_scale = scale_of(estimates)[0] is not None
    for name, own in estimates.items():
        if has_scale and name not in (BLIND, ORACLE) and not own.is_above(estimates[BLIND]):
            yield (
                f'{name} is not shown to be better than blind. Try a larger budget or more '
                'episodes_per_trial, and check that what the agent observes tells the tasks apart.'
            )
        if advice := advice_on(name, groups[name]):
            yield advice


def colours_of(methods: Iterable[str]) -> figures.Colours:
    """Return the colour of each method, which does not depend on its rank."""
    learners = sorted({*methods} - {BLIND, ORACLE})[: figures.MOST_COLOURS]
    return {name: f'C{i}' for i, name in enumerate(learners)} | {BLIND: '0.55', ORACLE: 'black'}


def _estimate(runs: Sequence[RunRecord]) -> Estimate:
    return estimate([run.tests['test_returns'] for run in runs if run.tests])


def _best_first(groups: figures.Groups) -> dict[str, Estimate]:
    estimates = {name: _estimate(runs) for name, runs in groups.items()}
    return dict(sorted(estimates.items(), key=lambda pair: -pair[1].mean))


def _ranking(
    groups: figures.Groups, estimates: Mapping[str, Estimate], scale: tuple[float, float] | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the ranking twice: in words for the page, and in numbers for the CSV file."""
    in_words, in_numbers = [], []
    for name, own in estimates.items():
        best, worst = places_of(own, estimates.values())
        words: dict[str, Any] = {'Place': f'{best} to {worst}' if best < worst else str(best)}
        words['Method'] = name
        numbers = {'Method': name, 'Best place': best, 'Worst place': worst}
        if scale is not None:
            score = [100 * (x - scale[0]) / (scale[1] - scale[0]) for x in own[:3]]
            words['Score'] = '{} [{}, {}]'.format(*map(round, score))
            numbers |= with_bounds('Score', score)
        tests = groups[name][0].tests or {}
        explored = {'Episodes explored': tests['exploration_returns'].shape[1]}
        in_words.append(words | {'Return': str(own)} | explored)
        in_numbers.append(numbers | explored | with_bounds('Return', own[:3]))
    return pd.DataFrame(in_words), pd.DataFrame(in_numbers)


def _draw(
    page: Page,
    groups: figures.Groups,
    estimates: Mapping[str, Estimate],
    metrics: Sequence[str],
    colours: figures.Colours,
) -> None:
    page.text(
        "The return is that of one episode with no noise, after the method's exploring episodes on "
        f'that task. Brackets hold its {INTERVAL}, over the seeds. That of a single seed is over '
        'its tasks, and says nothing of other seeds. Two methods are ranked against each other '
        "only if Welch's test tells them apart."
    )
    page.figure(figures.intervals(estimates, colours), 'ranking', 'Returns, with their intervals')
    returns = {name: np.array([_estimate([x]).mean for x in runs]) for name, runs in groups.items()}
    add_chances(page, {name: [each] for name, each in returns.items()})
    page.section(
        'Learning',
        'The same test on a quarter of the tasks, during training. Thin lines are single seeds. '
        'With three or more, a band has the interval of their mean.',
    )
    tested = {name: [*map(_with_tests, runs)] for name, runs in groups.items()}
    for x, stem in ((STEPS, 'steps'), (SECONDS, 'time')):
        curves = figures.learning_curves(tested, colours, _TESTED, (x,))
        page.figure(curves, stem, f'Return against {stem}')
    for metric in metrics:
        curves = figures.learning_curves(groups, colours, metric, (STEPS,))
        if curves is None:
            warnings.warn(f'No run has logged {metric}, so it is not plotted.', stacklevel=4)
        page.figure(curves, metric, metric)
    page.section(
        'Return by episode',
        "Hollow points explore, with the policy's noise, and filled ones have none. Dashed levels "
        'keep nothing between episodes.',
    )
    page.figure(figures.adaptation(groups, colours), 'adaptation', 'Return by episode')
    _draw_outside(page, groups, colours)


def _draw_outside(page: Page, groups: figures.Groups, colours: figures.Colours) -> None:
    """Add the section on the tasks of `test_vary`, if any run was tested on such."""
    outside = {name: [*filter(None, map(_outside, runs))] for name, runs in groups.items()}
    outside = {name: runs for name, runs in outside.items() if runs}
    if not outside:
        return
    page.section(
        'Outside the training range',
        'The same test on other tasks. In the figure, the ranges of training are shaded.',
    )
    shown, exact = _ranking(outside, _best_first(outside), scale=None)
    page.table(shown, 'outside', exact)
    both = {
        name: [*_trained_on(groups[name]), *filter(None, map(returns_of, runs))]
        for name, runs in outside.items()
    }
    if any(both.values()):
        by_number = figures.returns_by_number(both, colours, points=False)
        page.figure(by_number, 'by_task', "Return against the task's numbers")


def _with_tests(run: RunRecord) -> RunRecord:
    """Return a run with a column of the tests at its checkpoints."""
    paths = run.file.with_name(META_TEST).glob('epoch_*[0-9].npz')
    tests = {int(path.stem.removeprefix('epoch_')) - 1: read_test(path) for path in paths}
    column = pd.Series({epoch: x['test_returns'].mean() for epoch, x in tests.items() if x})
    return dataclasses.replace(run, progress=run.progress.assign(**{_TESTED: column}))


def _trained_on(runs: Sequence[RunRecord]) -> Iterator[TaskReturns]:
    """Yield the tests within the training range. Their tasks show any range that is not known."""
    for found in filter(None, map(returns_of, runs)):
        seen = {name: (x.min(), x.max()) for name, x in found.values.items()}
        yield found._replace(ranges=seen | found.ranges)


def _outside(run: RunRecord) -> RunRecord | None:
    path = run.file.with_name(OUTSIDE)
    return dataclasses.replace(run, tests=read_test(path)) if path.exists() else None

"""Several comparisons summed up, by the measures of Agarwal et al. 2021.

Their stratified bootstrap draws the seeds of each family anew. Its percentiles make too narrow an
interval with a few seeds, so here it gives only the standard error, for an interval by Student's t.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy  # It loads `stats` at first use.

from metarl_tf.analysis import figures
from metarl_tf.analysis.curves import INTERVAL, Estimate, with_bounds
from metarl_tf.analysis.page import PAGE, Page, Restyle, counted, outputs_of
from metarl_tf.analysis.scores import BLIND, ORACLE, SCORES, add_chances, colours_of
from metarl_tf.analysis.tables import Form, ProgressError, read_table
from metarl_tf.core.files import check_folder, from_text
from metarl_tf.core.student import joint_freedom, reach

Runs = Sequence[np.ndarray]
"""For each family, [..., seeds] scores."""

_TITLE = 'Scores over'
_RESAMPLES = 2000
_FORM = Form(('method', 'score'), ('method', 'score'), re.compile('score'))


def _means(runs: Runs) -> np.ndarray:
    return np.stack([each.mean(axis=-1) for each in runs], axis=-1)


def _interquartile_mean(runs: Runs) -> np.ndarray:
    """Return the mean of the middle half of all runs, where each family has the same weight."""
    scores = np.concatenate(runs, axis=-1)
    weights = np.concatenate([np.full(x.shape[-1], 1 / x.shape[-1] / len(runs)) for x in runs])
    order = scores.argsort(axis=-1)
    inside = np.diff(weights[order].cumsum(axis=-1).clip(0.25, 0.75), prepend=0.25)
    return 2 * np.sum(inside * np.take_along_axis(scores, order, -1), axis=-1)


MEASURES: dict[str, Callable[[Runs], np.ndarray]] = {
    'IQM': _interquartile_mean,
    'Median': lambda runs: np.median(_means(runs), axis=-1),
    'Mean': lambda runs: _means(runs).mean(axis=-1),
    'Optimality gap': lambda runs: _means([np.maximum(100 - x, 0) for x in runs]).mean(axis=-1),
}


def measured(measure: str, runs: Runs, n_resamples: int = _RESAMPLES) -> Estimate:
    """Return one of `MEASURES` of a method's runs. It has an interval if each family has two."""
    value, sizes = float(MEASURES[measure](runs)), np.array([len(each) for each in runs])
    if sizes.min() < 2:
        return Estimate(value, np.nan, np.nan)
    # Draws from n seeds vary less than new seeds would, by (n - 1) / n. This makes up for that.
    widened = [x.mean() + (x - x.mean()) * np.sqrt(len(x) / (len(x) - 1)) for x in runs]
    rng = np.random.default_rng(0)
    draws = MEASURES[measure]([rng.choice(x, (n_resamples, len(x))) for x in widened])
    freedom = joint_freedom(np.array([scipy.stats.sem(x) ** 2 for x in runs]), sizes)
    half = reach(freedom) * float(draws.std())
    return Estimate(value, value - half, value + half)


def aggregate(
    comparisons: Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str] = 'aggregate',
    *,
    restyle: Restyle | None = None,
) -> pd.DataFrame:
    """Write a page on the methods that several comparisons have in common, and return its table.

    Args:
        comparisons: The folders that `compare` wrote, one for each family. Each needs scores, and
            so runs of 'blind' and 'oracle'.
        out: The folder to write to.
        restyle: As for `write_report`.

    Returns:
        A row for each method, from the best: its `IQM`, `Median`, `Mean` and `Optimality gap`,
        each with the `low` and the `high` of its interval.
    """
    if isinstance(comparisons, str | os.PathLike):
        raise TypeError(f'comparisons must be a list of folders, but got {comparisons!r}.')
    folder = check_folder('out', out)
    outputs = outputs_of(folder / PAGE, 'aggregate', _TITLE)
    paths = {Path(each).expanduser().resolve(): os.fspath(each) for each in comparisons}
    families = {name: _read_scores(path) for path, name in paths.items()}
    named = dict.fromkeys(method for scores in families.values() for method in scores)
    results = {
        method: [scores[method] for scores in families.values()]
        for method in named
        if all(method in scores for scores in families.values())
    }
    if not results:
        raise ValueError('No method, other than blind and oracle, is in every comparison.')
    results = dict(sorted(results.items(), key=lambda pair: -_interquartile_mean(pair[1])))
    found = {name: {x: measured(x, runs) for x in MEASURES} for name, runs in results.items()}

    n_families = counted(len(families), 'comparison')
    page = Page(f'{_TITLE} {n_families}', restyle)
    page.section(
        'Ranking',
        'On each family the blind learner scores 0 and the oracle 100. IQM is the mean of the '
        "middle half of all runs. The median and the mean are of the families' means. The "
        f'optimality gap is how far a run falls short of 100. Brackets hold the {INTERVAL}, over '
        'the seeds. It takes the families, and the returns that score 0 and 100, as given.',
    )
    page.items([f'{x} is left out: it lacks a family.' for x in named if x not in results])
    table = _add_ranking(page, found)
    with figures.styled():
        colours, middles = colours_of(results), {name: own['IQM'] for name, own in found.items()}
        page.figure(figures.intervals(middles, colours, 'IQM of the scores'), 'iqm', 'IQM')
        add_chances(page, results)
        page.section('Performance profile', 'The share of all runs that are above each score.')
        page.figure(figures.profiles(_profiles(results), colours), 'profile', 'The profiles')
    page.section('By family', 'The mean score over the seeds.')
    rows = [(name, *_means(runs)) for name, runs in results.items()]
    page.table(pd.DataFrame(rows, columns=['Method', *families]), 'families')
    outputs.write(page.files(PAGE))
    return table


def _read_scores(folder: Path) -> dict[str, np.ndarray]:
    """Return the scores of each method's runs in a comparison, less those of the two baselines."""
    if not (path := folder / SCORES).is_file():
        raise FileNotFoundError(f'{folder} has no {SCORES}. Give folders that compare has written.')
    table = read_table(path, _FORM, keep_text=True).reindex(columns=['method', 'score'])
    table['score'] = pd.to_numeric(table['score'], errors='coerce')
    if table.empty or table['score'].isna().all():
        raise ValueError(
            f'{folder} has no scores, since it shows no oracle that beats a blind learner. Leave '
            'it out, or give it more seeds or a larger budget.'
        )
    lacking = table.index[table['method'].isna() | ~np.isfinite(table['score'])]
    if len(lacking):
        raise ProgressError(f'Row {lacking[0]} of {path} lacks its method or its score.')
    by_method = table[~table['method'].isin([BLIND, ORACLE])].groupby('method', sort=False)['score']
    return {from_text(name): x.to_numpy(float) for name, x in by_method}


def _add_ranking(page: Page, found: dict[str, dict[str, Estimate]]) -> pd.DataFrame:
    words = []
    numbers: list[dict[str, Any]] = []
    for name, own in found.items():
        words.append({'Method': name} | {measure: _whole(x) for measure, x in own.items()})
        numbers.append({'Method': name})
        for measure, each in own.items():
            numbers[-1] |= with_bounds(measure, each[:3])
    page.table(pd.DataFrame(words), 'aggregate', table := pd.DataFrame(numbers))
    page.latex(pd.DataFrame(words), 'aggregate')
    return table


def _whole(score: Estimate) -> str:
    return str(Estimate(*(np.round(score[:3]) + 0.0)))


def _profiles(results: dict[str, list[np.ndarray]]) -> pd.DataFrame:
    """Return the share of each method's runs above each score at which some share changes."""
    scores = np.unique(np.hstack([0, 100, *(x for runs in results.values() for x in runs)]))
    scores = np.append(scores[0] - 0.02 * np.ptp(scores), scores)
    above = {name: [x > scores[:, None] for x in runs] for name, runs in results.items()}
    return pd.DataFrame({name: _means(x).mean(axis=1) for name, x in above.items()}, scores)

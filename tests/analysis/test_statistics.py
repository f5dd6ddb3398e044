"""Intervals cover as often as they say, and several families are summed up as in the paper."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.analysis import aggregate, figures
from metarl_tf.analysis.curves import chance_of_beating, estimate, mean_and_interval
from metarl_tf.analysis.families import MEASURES, measured
from metarl_tf.analysis.runs import RunRecord
from metarl_tf.analysis.scores import places_of
from tests.cli.test_cli import cli  # noqa: F401

SEEDS = st.lists(st.integers(-50, 50), min_size=2, max_size=6, unique=True).map(np.array)


@pytest.mark.parametrize('n_seeds', [2, 3, 5, 10])
def test_an_interval_covers_as_it_says_and_the_seeds_range_does_not(n_seeds):
    samples = np.random.default_rng(0).normal(0, 1, (n_seeds, 20_000))
    _, low, high = mean_and_interval(samples)
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.006)
    assert n_seeds > 3 or np.mean((samples.min(0) < 0) & (samples.max(0) > 0)) < 0.76


def test_it_covers_less_where_a_seed_fails_now_and_then():
    rng, shape = np.random.default_rng(0), (3, 20_000)
    _, low, high = mean_and_interval(rng.normal(0, 5, shape) + 100 * (rng.random(shape) > 0.2))
    assert np.mean((low < 80) & (high > 80)) == pytest.approx(0.6, abs=0.1)


def test_an_interval_is_over_seeds_or_else_over_tasks():
    returns = np.random.default_rng(0).normal(3, 1, (400, 1))
    alone, both = estimate([returns]), estimate([returns, returns + 1])
    assert alone.high - alone.low == pytest.approx(2 * 1.96 / 20, rel=0.1)
    assert (str(alone).endswith('over tasks'), both.over_tasks) == (True, False)
    assert both.high - both.low == pytest.approx(12.706, rel=1e-4)


@given(SEEDS, SEEDS)
def test_places_and_chances_are_those_of_welch_and_of_mann_and_whitney(first, second):
    pair = estimate(first), estimate(second)
    test = scipy.stats.ttest_ind(first, second, equal_var=False)
    place = (1 if test.statistic > 0 else 2,) * 2 if test.pvalue < 0.05 else (1, 2)
    assert places_of(pair[0], pair) == place
    wins = scipy.stats.mannwhitneyu(first, second).statistic
    assert chance_of_beating(first, second) == pytest.approx(wins / len(first) / len(second))


@pytest.mark.parametrize('measure', ['IQM', 'Mean', 'Optimality gap', 'Median'])
def test_an_interval_over_families_covers_about_as_it_says(measure):
    rng = np.random.default_rng(0)
    families = [(20, 5), (50, 20), (60, 10), (80, 15), (100, 10)]
    truth = MEASURES[measure]([rng.normal(*each, 100_000) for each in families])
    runs = ([rng.normal(*each, 3) for each in families] for _ in range(400))
    found = (measured(measure, each, n_resamples=100) for each in runs)
    assert 0.91 < np.mean([x.low < truth < x.high for x in found]) < 0.99


@given(st.lists(st.lists(st.integers(-50, 150), min_size=4, max_size=4), min_size=1, max_size=5))
def test_the_iqm_is_the_trimmed_mean_and_a_family_with_more_seeds_weighs_no_more(scores):
    runs = list(np.array(scores, float))
    assert MEASURES['IQM'](runs) == pytest.approx(scipy.stats.trim_mean(np.ravel(scores), 0.25))
    for measure in MEASURES.values():
        assert measure([runs[0].repeat(2), *runs[1:]]) == pytest.approx(measure(runs))


def write_scores(folder, **scores):
    Path(folder).mkdir()
    rows = [
        (name, x) for name, each in ({'blind': [0], 'oracle': [100]} | scores).items() for x in each
    ]
    table = pd.DataFrame(rows, columns=['method', 'score']).assign(seed=1)
    table.to_csv(f'{folder}/scores.csv', index=False)


def test_comparisons_are_summed_up_in_one_page(cli):  # noqa: F811
    write_scores('a', ours=[90, 110], theirs=[40, 60], rare=[5, 6])
    write_scores('b', ours=[50, 70], theirs=[60, 80])
    assert 'ours' in cli('aggregate', 'a', 'b')
    table = aggregate(['a', 'b']).set_index('Method')
    assert table[['IQM', 'Mean', 'Optimality gap']].to_numpy().tolist() == [
        [80, 80, 22.5],
        [60, 60, 40],
    ]
    assert 'rare is left out' in Path('aggregate/index.html').read_text()
    chances = pd.read_csv('aggregate/chances.csv', index_col='Method')
    assert chances.loc['ours', 'theirs'] == pytest.approx((1 + 0.25) / 2, abs=0.006)
    assert {'aggregate.tex', 'iqm.svg', 'profile.pdf'} <= {
        x.name for x in Path('aggregate').iterdir()
    }

    write_scores('flat', blind=[None], oracle=[None], ours=[None])
    assert 'has no scores' in cli('aggregate', 'a', 'flat', status=2)
    assert 'has no scores.csv' in cli('aggregate', 'a', 'aggregate', status=2)
    write_scores('other', rare=[1, None])
    assert 'Row 5' in cli('aggregate', 'other', status=2)


def test_seeds_whose_times_never_overlap_still_have_a_mean_against_time():
    def run(start):
        columns = {'TotalEnvSteps': [10, 20], 'Time/Total': [start, start + 1], 'y': [start, 9]}
        return RunRecord('', Path(), pd.DataFrame(columns), {}, None)

    figure = figures.learning_curves({'a': [run(1), run(5)]}, {'a': 'C0'}, 'y', ['Time/Total'])
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[3, 3], [4, 9]]

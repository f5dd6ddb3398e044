"""What is said of a learning curve."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metarl_tf.analysis.advice import advice_on
from metarl_tf.analysis.curves import Estimate
from metarl_tf.analysis.runs import RunRecord
from metarl_tf.analysis.scores import _remarks
from metarl_tf.core.files import RETURN, STEPS

SHARES = np.linspace(0, 1, 50)


def run_with(returns):
    table = pd.DataFrame({STEPS: np.arange(len(returns)), RETURN: returns})
    return RunRecord('run', Path('progress.csv'), table, {}, None)


@pytest.mark.parametrize(
    ('curve', 'words'),
    [
        (0 * SHARES, 'did not rise'),
        (-SHARES, 'did not rise'),
        (SHARES, 'still rising'),
        (1 - np.exp(-8 * SHARES), None),
        (1 - np.exp(-80 * SHARES), None),
    ],
)
def test_the_advice_is_right_in_nine_noisy_runs_of_ten(curve, words):
    rng = np.random.default_rng(0)
    found = [advice_on('it', [run_with(curve + rng.normal(-50, 0.05, 50))]) for _ in range(100)]
    assert sum(x is None if words is None else words in (x or '') for x in found) >= 90


def test_a_few_epochs_say_nothing():
    assert advice_on('it', [run_with([1.0, 2.0, 3.0])]) is None


def test_a_method_that_is_no_better_than_blind_is_named():
    means = {'oracle': 10, 'good': 8, 'weak': 1, 'blind': 0}
    estimates = {name: Estimate(x, x - 1, x + 1) for name, x in means.items()}
    (remark,) = _remarks(dict.fromkeys(means, ()), estimates)
    assert remark.startswith('weak is not shown to be better than blind. Try')

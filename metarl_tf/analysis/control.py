"""The sections of a page that a control engineer reads: the plant's signals, limits and beliefs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metarl_tf.analysis import figures, signals
from metarl_tf.analysis.page import PAGE, Page, outputs_of, picture_files
from metarl_tf.analysis.tasks import label_of
from metarl_tf.core.files import Outputs
from metarl_tf.core.paired import Paired, paired
from metarl_tf.core.traces import TaskEstimates, Traces, how_well_known

Test = Mapping[str, np.ndarray]
"""The arrays that `MetaTestResult.save` writes."""

Seeds = Mapping[str, Sequence[Test]]
"""By a learner's name, the test of each of its seeds. The first learner is drawn."""

TABLES = ('controllers', 'actions', 'costs', 'estimates')
FIGURES = ('signals', 'beliefs')


def evaluation_outputs(folder: Path) -> Outputs:
    """Return the writer of an evaluation's page, and refuse a folder where it would do harm."""
    outputs = outputs_of(folder / PAGE, 'evaluation', 'Evaluation of')
    pictures = picture_files(FIGURES)
    outputs.check([PAGE, *pictures, *(f'{stem}.csv' for stem in ('returns', *TABLES))])
    return outputs


def write_evaluation(folder: Path, name: str, test: Test, controllers: Mapping[str, Test]) -> Path:
    """Write the page of one agent's evaluation, and return its path."""
    page = Page(f'Evaluation of {name}')
    explored, tested = test['exploration_returns'], test['test_returns']
    page.section('Returns', f'The mean over {len(tested):,} tasks. Tests have no noise.')
    kinds = ['exploring'] * explored.shape[1] + ['test'] * tested.shape[1]
    means = np.hstack([explored, tested]).mean(axis=0)
    table = {'Episode': range(1, len(kinds) + 1), 'Kind': kinds, 'Return': means}
    page.table(pd.DataFrame(table), 'returns')
    with figures.styled():
        add_sections(page, {'the agent': [test]}, controllers, {'the agent': 'C0'})
    evaluation_outputs(folder).write(page.files(PAGE))
    return folder / PAGE


def pairs(learners: Seeds, controllers: Mapping[str, Test]) -> Iterator[tuple[str, str, Paired]]:
    """Yield each learner against each controller."""
    for controller, theirs in controllers.items():
        for learner, tests in learners.items():
            own = np.array([*map(_returns, tests)])
            yield learner, controller, paired(own, _returns(theirs))


def add_sections(
    page: Page, learners: Seeds, controllers: Mapping[str, Test], colours: figures.Colours
) -> None:
    """Add those sections that the tests have something for. Call it within `figures.styled`."""
    everyone = {**learners, **{name: [test] for name, test in controllers.items()}}
    _add_pairs(page, learners, controllers)
    _add_actions(page, everyone)
    _add_costs(page, everyone)
    name, (test, *_) = next(iter(learners.items()))
    _add_signals(page, {name: test, **controllers}, colours)
    _add_estimates(page, learners)


def _returns(test: Test) -> np.ndarray:
    return test['test_returns'].mean(axis=1)


def _add_pairs(page: Page, learners: Seeds, controllers: Mapping[str, Test]) -> None:
    found = [*pairs(learners, controllers)]
    if not found:
        return
    page.section(
        'Against your controller',
        'Each controller met the same tasks from the same starts, with no exploring episode. The '
        "difference is the agent's return less the controller's, task by task. Its 95% interval "
        'allows for the draw of the tasks, and for that of the seeds if there are several.',
    )
    page.items([each.describe(learner, controller) for learner, controller, each in found])
    columns = ['Agent', 'Controller', 'Difference', 'Low', 'High', 'Share of tasks won']
    columns += ["Agent's worst tenth", "Controller's worst tenth"]
    rows = [(learner, controller, *each) for learner, controller, each in found]
    page.table(pd.DataFrame(rows, columns=columns), 'controllers')


def _add_actions(page: Page, everyone: Seeds) -> None:
    rows = []
    for name, tests in everyone.items():
        if traces := [*filter(None, map(Traces.from_arrays, tests))]:
            changes = np.mean([each.action_changes for each in traces], axis=0)
            shares = np.mean([each.shares_at_bounds for each in traces], axis=0)
            for i in np.flatnonzero(traces[0].is_continuous):
                rows.append((name, traces[0].action_names[i], changes[i], shares[i]))
    if rows:
        page.section(
            'Smoothness',
            "How far an action moves from one step to the next, in the env's units, and how often "
            'it is within 1% of its range from a bound. The setting smoothness lowers the first.',
        )
        columns = ['Who', 'Action', 'Mean change in a step', 'Share of steps at a bound']
        page.table(pd.DataFrame(rows, columns=columns), 'actions')


def _add_costs(page: Page, everyone: Seeds) -> None:
    rows: list[dict[str, Any]] = []
    for name, tests in everyone.items():
        if costs := [test['test_costs'] for test in tests if 'test_costs' in test]:
            row = {'Who': name, 'Mean cost': np.mean(costs)}
            row['Share of episodes with a cost'] = np.mean(np.greater(costs, 0))
            if 'cost_limit' in tests[0]:
                limit = row['Limit'] = float(tests[0]['cost_limit'])
                n_held = sum(each.mean() <= limit for each in costs)
                in_some = f'in {n_held} of {len(costs)} seeds'
                row['Held'] = {0: 'no', len(costs): 'yes'}.get(n_held, in_some)
            rows.append(row)
    if rows:
        page.section(
            'Costs',
            "The sum of info['cost'] in a test episode. A limit is on its mean over the tasks, and "
            'is no guarantee for any one of them.',
        )
        page.table(pd.DataFrame(rows), 'costs')


def _add_signals(page: Page, tests: Mapping[str, Test], colours: figures.Colours) -> None:
    agent = next(iter(tests))
    traces = {name: x for name, test in tests.items() if (x := Traces.from_arrays(test))}
    if agent not in traces:
        return
    returns = _returns(tests[agent])
    order = returns.argsort()
    tasks = {'A typical task': order[len(order) // 2], 'The worst task': order[0]}
    page.section(
        'Observations and actions',
        f'The last episode, on the tasks where {agent} has its median return and its lowest. At '
        f'most {signals.MOST_ROWS} entries of each are drawn.',
    )
    named = {title: json.loads(tests[agent]['tasks'][i]) for title, i in tasks.items()}
    page.items([f'{title}: {label_of(x):.300}' for title, x in named.items() if x is not None])
    figure = signals.episodes(traces, tasks, colours.get(agent, 'C0'))
    page.figure(figure, 'signals', 'Observations and actions against time')


def _add_estimates(page: Page, learners: Seeds) -> None:
    by_name = {
        name: found
        for name, tests in learners.items()
        if (found := [*filter(None, map(TaskEstimates.from_arrays, tests))])
    }
    if not by_name:
        return
    rows = []
    for name, seeds in by_name.items():
        scores = np.mean([each.r_squared() for each in seeds], axis=0)
        for number, score in zip(seeds[0].names, scores, strict=True):
            rows.append((name, how_well_known(score), number, score))
    name, (estimates, *_) = next(iter(by_name.items()))
    page.section(
        'What the agent can work out',
        'R\N{SUPERSCRIPT TWO} is the share of the variance over tasks that its estimate explains '
        'at the end of a trial: 1 is exact, and 0 no better than the mean. The figure follows '
        f'{name} through its trials on three tasks, whose true values are dashed.',
    )
    columns = ['Who', 'How well', 'Number', 'R\N{SUPERSCRIPT TWO}']
    page.table(pd.DataFrame(rows, columns=columns), 'estimates')
    page.figure(signals.beliefs(estimates), 'beliefs', 'Estimates against the truth')

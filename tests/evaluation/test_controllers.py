"""A user's controller meets an agent's tasks and starts, and both are reported alike."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tank import PIController, pi_returns
from metarl_tf import TFTrainer
from metarl_tf.algos import RL2PPO
from metarl_tf.core.paired import paired
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.traces import Traces
from metarl_tf.envs import (
    GymEnv,
    MultiEnvWrapper,
    RandomTasks,
    RevealTask,
    RL2Env,
    TankEnv,
    normalize,
)
from metarl_tf.experiment import ConstructEnvsSampler, MetaEvaluator, SetTaskSampler
from tests.cli.test_cli import cli  # noqa: F401
from tests.cli.test_compare import in_process  # noqa: F401
from tests.toys import ToyEnv

PI = 'benchmarks.tank:PIController'


def tank():
    return TankEnv(max_episode_length=40)


def untrained(family, **settings):
    algo = RL2PPO(task_sampler=SetTaskSampler(family), meta_batch_size=2, **settings)
    TFTrainer(show_progress=False).setup(algo)
    return algo


def evaluate(family, controllers, **settings):
    evaluator = MetaEvaluator(test_task_sampler=SetTaskSampler(family), n_test_tasks=6)
    return evaluator.evaluate(untrained(family, **settings), controllers=controllers)


class FullOrOff:
    def reset(self):
        self.power = 0

    def act(self, observation):
        self.power = 20_000 - self.power
        return self.power


@pytest.mark.parametrize(
    'family', [tank, lambda: normalize(RL2Env(RevealTask(tank())), normalize_obs=True)]
)
def test_a_controller_has_the_agents_tasks_and_starts_in_the_plants_own_units(family):
    result = evaluate(family, {'pi': PIController})
    theirs = result.controllers['pi']
    seeds = result.episodes.episode_infos['seed'].reshape(6, 2)[:, 1]
    expected = pi_returns(result.tasks, seeds, env=tank())
    np.testing.assert_allclose(theirs.test_returns[:, 0], expected, rtol=1e-5)
    first = result.traces.observations[result.traces.starts]
    np.testing.assert_array_equal(theirs.traces.observations[theirs.traces.starts], first)
    assert first.shape == (6, 2)
    assert first.min() > 280
    assert np.abs(result.traces.actions - 5000).max() < 1000
    found = result.against('pi')
    assert found.difference == pytest.approx(result.test_returns.mean() - expected.mean(), 1e-4)
    assert 'pi beats the agent' in str(result)


def test_a_sampler_with_state_gives_a_controller_the_agents_tasks_too():
    class Moving:
        def __init__(self):
            self.family, self.seeds = SetTaskSampler(tank), itertools.count()

        def sample(self, n):
            return self.family.draw(n, next(self.seeds))

    evaluator = MetaEvaluator(test_task_sampler=Moving(), n_test_tasks=3)
    result = evaluator.evaluate(untrained(tank), controllers={'pi': PIController})
    assert result.controllers['pi'].tasks == result.tasks


def test_chatter_bounds_and_costs_are_reported():
    result = evaluate(tank, {'relay': FullOrOff}, cost_limit=0)
    relay = result.controllers['relay']
    assert relay.traces.action_changes.tolist() == [10_000]
    assert relay.traces.shares_at_bounds.tolist() == [1]
    assert result.traces.shares_at_bounds.tolist() == [0]
    costs = result.episodes.pad(result.episodes.env_infos['cost']).sum(axis=1)
    np.testing.assert_array_equal(result.costs, costs.reshape(6, 2))
    assert result.limit_held is False
    assert 'The limit of 0 did NOT hold' in str(result)
    assert 'The limit of 40 held' in str(evaluate(tank, None, cost_limit=40))


def test_a_controller_sees_and_gives_values_in_their_own_structure():
    observed = spaces.Dict({'gear': spaces.Discrete(3, start=1), 'speed': spaces.Box(0, 1, (2,))})
    acted = spaces.Dict({'gear': spaces.Discrete(3, start=1), 'gas': spaces.Box(0, 1, ())})

    class Echo:
        def act(self, observation):
            return {'gear': observation['gear'], 'gas': observation['speed'][1]}

    traces = evaluate(lambda: ToyEnv(observed, acted), {'echo': Echo}).controllers['echo'].traces
    assert traces.action_names.tolist() == ['gas', 'gear']
    assert traces.is_continuous.tolist() == [True, False]
    np.testing.assert_array_equal(traces.actions[:, 0], traces.observations[:, 4])
    np.testing.assert_array_equal(traces.actions[:, 1], traces.observations[:, :3].argmax(1) + 1)


@pytest.mark.parametrize(
    ('controllers', 'message'),
    [
        ([PIController], 'must be a dict'),
        ({'pi': PIController()}, 'class or a function'),
        ({'pi': dict}, r'needs act\(observation\)'),
        ({'pi': lambda: type('C', (), {'act': lambda *_: [1, 2]})()}, r'pi must return.*\[1, 2\]'),
        ({'pi': lambda: type('C', (), {'act': lambda *_: np.nan})()}, 'finite action'),
    ],
)
def test_a_faulty_controller_is_named(controllers, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MetaEvaluator(test_task_sampler=SetTaskSampler(tank)).evaluate_controllers(controllers)


@given(st.lists(st.lists(st.floats(-1, 1, width=32), min_size=1, max_size=5), min_size=1))
def test_a_change_of_action_is_never_counted_across_episodes(episodes):
    space = spaces.Box(-1, 1, (1,))
    actions = np.concatenate(episodes, dtype=np.float32)[:, None]
    traces = Traces.of(EnvSpec(space, space), [*map(len, episodes)], actions, actions)
    changes = [abs(b - a) for x in episodes for a, b in itertools.pairwise(x)]
    assert traces.action_changes[0] == pytest.approx(np.mean(changes or [0]), abs=1e-6)


def test_a_pair_worked_out_by_hand():
    found = paired(np.array([[1.0, 2, 6, 3]]), np.array([2.0, 1, 3, 2]))
    reach = 3.182446 * np.sqrt(8 / 3 / 4)
    assert found == pytest.approx((1, 1 - reach, 1 + reach, 0.75, 1, 1))
    assert np.isnan(paired(np.ones((1, 1)), np.zeros(1)).low)
    assert paired(np.ones((2, 3)), np.ones(3))[:4] == (0, 0, 0, 0)


@pytest.mark.parametrize(('n_seeds', 'seeds_spread'), [(1, 0), (3, 0.1), (3, 1), (5, 1)])
def test_the_paired_interval_covers_as_often_as_it_says(n_seeds, seeds_spread):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        hardness, edge = rng.normal(0, [[10], [1]], (2, 50))
        returns = hardness + edge + rng.normal(0, seeds_spread, (n_seeds, 1))
        found = paired(returns + rng.normal(0, 0.3, returns.shape), hardness)
        covered.append(found.low <= 0 <= found.high)
    assert 0.92 < np.mean(covered) < 0.985


@pytest.mark.usefixtures('no_xla')
def test_evaluate_prints_the_pair_and_writes_a_page(cli):  # noqa: F811
    small = ['--set', 'env.max_episode_length=20', '--set', 'meta_batch_size=4']
    cli('train', 'rl2-ppo', 'TankEnv', *small, '--set', 'cost_limit=5', '--epochs', 1, '--out', 'r')
    command = ['evaluate', 'r', '--tasks', 5, '--controller', f'<b>={PI}']
    printed = cli(*command, '--out', 'page')
    assert 'The controller <b> has a return' in printed
    assert 'The limit of 5 held' in printed
    assert 'cannot work out' in printed
    page = Path('page/index.html').read_text()
    assert '<b>' not in page
    assert page.count('<img') == 2
    figures = json.loads(cli(*command, '--json'))
    theirs = figures['controllers']['<b>']
    assert theirs['difference'] == pytest.approx(
        figures['average_return'] - theirs['average_return']
    )
    assert pd.read_csv('page/controllers.csv')['Difference'][0] == pytest.approx(
        theirs['difference']
    )
    assert [*figures['r_squared']] == ['gain', 'inlet', 'lag', 'tau']
    assert 'LABEL=module:Class' in cli('evaluate', 'r', '--controller', 'pi.py:PI', status=2)


@pytest.mark.usefixtures('in_process')
def test_compare_sets_a_controller_beside_each_method(cli):  # noqa: F811
    command = ['compare', 'TankEnv', '--set', 'env.max_episode_length=20', '--steps', 160]
    command += ['--set', 'meta_batch_size=4', '--methods', 'rl2-ppo', '--seeds', '1,']
    assert 'PIController beats rl2-ppo' in cli(*command, '--controller', PI)
    (row,) = pd.read_csv('comparison/controllers.csv').to_dict('records')
    assert row['Low'] < row['Difference'] < row['High'] < 0
    assert pd.read_csv('comparison/actions.csv')['Who'].tolist() == ['rl2-ppo', 'PIController']
    assert Path('comparison/signals.png').exists()


def run_alone(make_env):
    evaluator = MetaEvaluator(test_task_sampler=ConstructEnvsSampler([make_env]), n_test_tasks=1)
    return evaluator.evaluate_controllers({'pi': PIController})['pi']


def test_a_controller_keeps_a_time_limit_from_outside_normalize():
    result = run_alone(lambda: GymEnv(normalize(tank()), max_episode_length=7))
    assert result.episodes.lengths.tolist() == [7]


@pytest.mark.parametrize(
    'make_env', [lambda: RandomTasks(RevealTask(tank())), lambda: MultiEnvWrapper([tank(), tank()])]
)
def test_a_controller_is_not_left_on_one_task_where_a_wrapper_would_choose(make_env):
    with pytest.raises(ValueError, match='could not choose its tasks'):
        run_alone(make_env)

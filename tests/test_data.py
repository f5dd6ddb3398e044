import math
import pickle

import akro
import gymnasium
import numpy as np
import pytest
from dowel import tabular
from gymnasium import spaces as gs
from hypothesis import example, given
from hypothesis import strategies as st

from metarl_tf import (
    EnvSpec,
    EpisodeBatch,
    InOutSpec,
    StepType,
    TimeStep,
    log_multitask_performance,
    log_performance,
)
from metarl_tf.core import infos, spaces, trees
from metarl_tf.core.specs import as_env_spec
from metarl_tf.envs import PointEnv
from tests.toys import python

SPEC = EnvSpec(gs.Box(0, 1, (2,)), gs.Discrete(3))
SPACES = [
    (gs.Box(0, 255, (2, 3), np.uint8), 6),
    (gs.Box(-1, 1, (4,), np.float64), 4),
    (gs.Box(-1, 1, ()), 1),
    (gs.Discrete(3, start=-1), 3),
    (gs.MultiDiscrete([2, 5], start=[1, -2]), 7),
    (gs.MultiBinary((2, 2)), 4),
    (gs.Dict([('b', gs.Discrete(3)), ('a', gs.Box(0, 1, (4,), np.float64))]), 7),
    (gs.Tuple([gs.Discrete(2), gs.Dict(x=gs.MultiDiscrete([2, 2]))]), 6),
    (akro.Box(0, 1, (2,)), 2),
    (akro.Discrete(4), 4),
    (akro.Dict({'a': akro.Discrete(2), 'b': akro.Box(0, 1, (3,))}), 5),
]


def batch_of(lengths, rewards=None, **fields):
    steps = sum(lengths)
    defaults = {
        'observations': np.arange(2.0 * steps).reshape(steps, 2),
        'last_observations': -np.arange(2.0 * len(lengths)).reshape(-1, 2),
        'actions': np.zeros(steps, int),
        'step_types': np.ones(steps, int),
    }
    rewards = np.arange(steps) if rewards is None else rewards
    return EpisodeBatch(env_spec=SPEC, lengths=lengths, rewards=rewards, **defaults | fields)


@pytest.mark.parametrize(('original', 'width'), SPACES)
def test_spaces_become_akros_and_flatten_without_loss(original, width):
    space = InOutSpec(original, original).input_space
    assert isinstance(space, akro.Space)
    assert isinstance(spaces.to_gymnasium(space), gymnasium.Space)
    assert (space.flat_dim, space.dtype) == (width, original.dtype)
    assert pickle.loads(pickle.dumps(space)) == space
    original.seed(0)
    values = [original.sample() for _ in range(5)]
    flat = space.flatten_n(values)
    assert flat.shape == (5, width)
    for value, row in zip(values, flat, strict=True):
        np.testing.assert_array_equal(space.flatten(value), row)
        np.testing.assert_equal(
            spaces.rows_of(space, [space.unflatten(row)]), spaces.rows_of(space, [value])
        )
    rows = spaces.rows_of(space, values)
    np.testing.assert_array_equal(spaces.flat_rows(space, rows), flat)
    np.testing.assert_array_equal(space.flatten_n(spaces.values_of(space, rows)), flat)


def test_a_dicts_key_order_and_dtypes_do_not_matter_and_do_survive():
    parts = [('b', gs.Discrete(3)), ('a', gs.Box(0, 1, (4,), np.float64))]
    first, second = (spaces.to_akro(gs.Dict(order)) for order in (parts, parts[::-1]))
    value = {'b': 2, 'a': np.arange(4.0)}
    assert first.flatten(value).tolist() == second.flatten(value).tolist() == [0, 1, 2, 3, 0, 0, 1]
    assert first['a'].dtype == np.float64


def test_env_spec_takes_an_env_and_explains_none():
    assert as_env_spec(PointEnv()).max_episode_length == 100
    assert as_env_spec(gymnasium.make('CartPole-v1')).max_episode_length == 500
    for spec in (PointEnv().spec, gymnasium.make('CartPole-v1').spec):
        with pytest.raises(TypeError, match='pass the env itself'):
            as_env_spec(spec)
    with pytest.raises(TypeError, match='Expected a space'):
        EnvSpec(gs.Text(5), gs.Discrete(2))


def test_termination_wins_a_tie_with_the_time_limit():
    types = [StepType.get_step_type(*args) for args in [(1, 3, 0), (2, 3, 0), (3, 3, 0), (3, 3, 1)]]
    assert types == [StepType.FIRST, StepType.MID, StepType.TIMEOUT, StepType.TERMINAL]


def test_a_time_step_is_checked_by_shape_and_not_by_bounds():
    fields = {'env_spec': SPEC, 'action': 1, 'reward': 0.0, 'step_type': StepType.TIMEOUT}
    step = TimeStep(observation=np.full(2, 9.0), next_observation=np.zeros(2), **fields)
    assert (step.last, step.timeout, step.terminal) == (True, True, False)
    with pytest.raises(ValueError, match=r'next_observation must have shape \(2,\)'):
        TimeStep(observation=np.zeros(2), next_observation=np.zeros(3), **fields)


@pytest.mark.parametrize(
    'fields',
    [
        {'rewards': np.zeros((3, 1))},
        {'actions': np.zeros(4)},
        {'last_observations': np.zeros((3, 2))},
        {'env_infos': {'a': {'b': np.zeros(2)}}},
    ],
)
def test_a_misshapen_batch_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        batch_of([2, 1], **fields)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6))
def test_splitting_and_joining_a_batch_loses_nothing(lengths):
    batch = batch_of(lengths, env_infos={'a': {'b': np.arange(sum(lengths))}})
    joined = EpisodeBatch.concatenate(*batch.split())
    np.testing.assert_equal(vars(joined) | {'env_spec': 0}, vars(batch) | {'env_spec': 0})
    np.testing.assert_array_equal(batch.padded_rewards[batch.valids > 0], batch.rewards)
    for episode, last in zip(batch.to_list(), batch.last_observations, strict=True):
        expected = [*episode['observations'][1:], last]
        np.testing.assert_array_equal(episode['next_observations'], expected)


values = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.text(max_size=2),
    st.lists(st.integers(0, 3), max_size=2),
    st.dictionaries(st.sampled_from('xy'), st.integers(0, 3)),
)
steps = st.lists(st.dictionaries(st.sampled_from('ab'), values), min_size=1, max_size=4)


@given(steps, steps)
@example([{'a': False}], [{'a': {}}])
def test_infos_stay_aligned_whatever_they_hold(first, second):
    parts = [infos.stack([infos.freeze(info) for info in part]) for part in (first, second)]
    sizes = []
    trees.apply(lambda x: sizes.append(len(x)), infos.concatenate(parts, [len(first), len(second)]))
    assert set(sizes) <= {len(first) + len(second)}


def test_performance_is_logged_in_raw_rewards_and_any_step_counts_as_success():
    batch = batch_of(
        [3, 3],
        rewards=np.zeros(6),
        raw_rewards=[1, 2, 4, 0, 0, 1],
        step_types=[0, 1, 2, 0, 1, 3],
        env_infos={'success': np.array([0, 1, 0, np.nan, np.nan, 0])},
    )
    assert log_performance(4, batch, 0.5, prefix='X') == [7, 1]
    assert tabular.as_dict == {
        'X/Iteration': 4,
        'X/NumEpisodes': 2,
        'X/AverageReturn': 4,
        'X/StdReturn': 3,
        'X/MaxReturn': 7,
        'X/MinReturn': 1,
        'X/AverageDiscountedReturn': 1.625,
        'X/AverageLength': 3,
        'X/TerminationRate': 0.5,
        'X/SuccessRate': 0.5,
    }


def test_each_named_task_is_logged_even_with_no_episodes():
    batch = batch_of([1, 2, 1], env_infos={'task_id': np.array([7, 8, 8, 7])})
    log_multitask_performance(0, batch, 1.0, {7: 'push', 9: 'pull'})
    returns = {k.split('/')[0]: v for k, v in tabular.as_dict.items() if '/AverageReturn' in k}
    assert math.isnan(returns.pop('pull'))
    assert returns == {'push': 1.5, 'Task #8': 3, 'Average': 2}


def test_importing_is_lazy_and_hides_the_old_gyms_banner():
    script = (
        'import sys, metarl_tf; assert "tensorflow" not in sys.modules;'
        'sys.modules["mujoco"] = None; import metarl_tf.algos, metarl_tf.envs as envs\n'
        'try: envs.HalfCheetahVelEnv()\n'
        'except ImportError as error: print(error)'
    )
    result = python('-c', script)
    assert 'gym' not in result.stderr.lower()
    assert 'pip install ".[mujoco]"' in result.stdout

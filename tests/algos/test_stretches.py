"""An RL2 epoch in several batches: trials pause for an update, and go on with their memory."""

import itertools
import math
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import StepType, TFTrainer, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.algos.shared import waves
from metarl_tf.algos.shared.sequences import Sequences, TrialForm
from metarl_tf.baselines import LinearFeatureBaseline
from metarl_tf.envs import PointEnv, RL2Env
from metarl_tf.experiment import ConstructEnvsSampler, SetTaskSampler
from metarl_tf.ops.returns import Cuts, trial_advantages
from metarl_tf.outcomes import outcomes
from metarl_tf.sampler import LocalSampler, MultiprocessingSampler, RL2Worker
from metarl_tf.sampler.plan import join_batches
from tests.toys import ToyEnv, progress, ragged, randomize, small_policy, train, weights

MIXED = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3))
SMALL = {'memory': 'GRU(8)', 'policy_args': {'encoder_sizes': (8,)}}


def ragged_env(**kwargs):
    return ToyEnv(limit=6, terminates=ragged, reward=lambda env, _: env.task * env.t, **kwargs)


def trial_sampler(make=ragged_env, memory='GRU(8)', cls=LocalSampler, **kwargs):
    """Return a sampler of trials of three episodes, and five tasks."""
    set_seed(0)
    tasks = SetTaskSampler(lambda: RL2Env(make())).sample(5)
    policy = randomize(small_policy(tasks[0](), memory))
    worker = {'worker_class': RL2Worker, 'worker_args': {'n_episodes_per_trial': 3}}
    return cls(policy, tasks, **worker | kwargs), tasks


def in_stretches(sampler, tasks, stretch, between=lambda: None):
    batches = [sampler.obtain_trials(tasks, stretch)]
    while sampler.unfinished:
        between()
        batches.append(sampler.obtain_trials(None, stretch))
    return batches


def by_slot(batch, values):
    """Return [S, ...] values in the order that a batch of whole trials has them."""
    return values[np.repeat(batch.episode_infos['slot'], batch.lengths).argsort(kind='stable')]


def assert_same_steps(batches, whole):
    joined = join_batches(batches)
    for name in ('observations', 'rewards', 'step_types'):
        np.testing.assert_array_equal(by_slot(joined, getattr(joined, name)), getattr(whole, name))
    np.testing.assert_allclose(*(np.sort(outcomes(x).returns) for x in (joined, whole)))


@pytest.mark.parametrize('stretch', [1, 4, 6])
@pytest.mark.parametrize('loses_envs', [False, True], ids=['live', 'replayed'])
@pytest.mark.parametrize(
    'make',
    [ragged_env, lambda: ragged_env(action_space=MIXED), lambda: PointEnv(max_episode_length=4)],
    ids=['ragged', 'mixed actions', 'native'],
)
def test_stretches_add_up_to_the_whole_trials(make, stretch, loses_envs):
    sampler, tasks = trial_sampler(make)
    whole = sampler.obtain_trials(tasks)
    sampler, tasks = trial_sampler(make)
    between = sampler.shutdown_worker if loses_envs else lambda: None
    batches = in_stretches(sampler, tasks, stretch, between)
    assert len(batches) > 1
    assert max(np.bincount(x.episode_infos['slot'], x.lengths).max() for x in batches) == stretch
    assert_same_steps(batches, whole)


def test_they_do_in_other_processes_too():
    sampler, tasks = trial_sampler()
    whole = sampler.obtain_trials(tasks)
    sampler, tasks = trial_sampler(cls=MultiprocessingSampler, n_workers=2)
    try:
        assert_same_steps(in_stretches(sampler, tasks, 2), whole)
    finally:
        sampler.shutdown_worker()


def test_a_trial_that_cannot_be_replayed_starts_again():
    steps = itertools.count()
    sampler, tasks = trial_sampler(
        lambda: ToyEnv(observation=lambda env: np.full(2, next(steps) / 1e4, 'f'))
    )
    sampler.obtain_trials(tasks, 8)
    sampler.shutdown_worker()
    with pytest.warns(UserWarning, match='5 episodes restart'):
        batch = sampler.obtain_trials(None, 8)
    assert batch.episode_infos['trial'].tolist() == [1] * 10
    assert batch.episode_infos['episode'].tolist() == [0, 1] * 5


@pytest.mark.parametrize('memory', ['GRU(8)', 'Transformer(width=8, n_heads=2, window=5)'])
@pytest.mark.parametrize('stretch', [3, 6])
def test_a_stretch_has_the_state_clock_and_next_input_that_the_whole_trial_has(memory, stretch):
    sampler, tasks = trial_sampler(memory=memory)
    policy, form = sampler.worker.agent, TrialForm(3, 5, stretch)
    whole = Sequences.of_trials(sampler.obtain_trials(tasks), policy.state_size, form)
    starts = whole.lengths.cumsum() - whole.lengths
    sampler, tasks = trial_sampler(memory=memory)
    for number, batch in enumerate(in_stretches(sampler, tasks, stretch)):
        part = Sequences.of_trials(batch, policy.state_size, form)
        slots, done = batch.episode_infos['slot'][part.first_episodes], number * stretch
        assert part.bootstraps.tolist() == (whole.lengths[slots] > done + stretch).tolist()
        spans = zip(starts[slots] + done, part.lengths + part.bootstraps, strict=True)
        places = np.concatenate([np.arange(start, start + n) for start, n in spans])
        np.testing.assert_array_equal(part.inputs, whole.inputs[places])
        np.testing.assert_allclose(part.clock, whole.clock[places])
        if number == 1:
            before = whole.inputs[starts[slots, None] + np.arange(done)]
            np.testing.assert_allclose(part.initial_states, policy(before)[1], atol=1e-4)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.integers(0, 35),
    st.floats(0.1, 1),
    st.floats(0, 1),
)
def test_true_values_leave_no_advantage_on_either_side_of_a_cut(lengths, cut, discount, gae_lambda):
    lengths = np.array(lengths)
    n, ends = lengths.sum(), lengths.cumsum()
    cut, rewards = 1 + cut % n, np.random.default_rng(0).normal(size=n)
    nothing = np.zeros(1)
    whole = Cuts(nothing, nothing, np.array([False]), episode_length=10)
    values = trial_advantages(rewards, 0 * rewards, lengths[None], discount, 1, whole)

    before = np.diff(np.minimum(ends, cut), prepend=0)
    is_inside = cut not in ends
    cuts = Cuts(nothing, np.append(values, 0)[[cut]], np.array([is_inside]), 10)
    found = trial_advantages(rewards[:cut], values[:cut], before[None], discount, gae_lambda, cuts)
    np.testing.assert_allclose(found, 0, atol=1e-9)
    if cut < n:
        cuts = whole._replace(earlier_steps=before[before > 0][-1:] * is_inside)
        after = (lengths - before)[None]
        found = trial_advantages(rewards[cut:], values[cut:], after, discount, gae_lambda, cuts)
        np.testing.assert_allclose(found, 0, atol=1e-9)


@given(st.integers(1, 20_000), st.integers(200, 5000))
def test_a_batch_has_about_its_steps_whatever_a_trials_length(trial_steps, steps_per_update):
    trials_at_once = waves.trials_to_fill(trial_steps, steps_per_update)
    stretch = waves.stretch_of(trial_steps, trials_at_once, steps_per_update)
    assert steps_per_update / 2 <= trials_at_once * stretch <= steps_per_update + trials_at_once
    assert trial_steps <= waves.LONGEST_STRETCH or stretch < trial_steps


class Counting(RL2PPO):
    """Notes the steps of each batch, and makes no update."""

    def train_once(self, itr, episodes):
        self.batches = [*vars(self).get('batches', ()), episodes]
        return {}


def batch_sizes(make, **settings):
    algo = Counting(task_sampler=SetTaskSampler(make), **SMALL | settings)
    train(algo, None, 1)
    return [len(batch.rewards) for batch in algo.batches]


def test_an_epoch_is_cut_into_even_batches():
    sizes = {'meta_batch_size': 8, 'steps_per_update': 20}
    assert batch_sizes(ToyEnv, **sizes) == [20] * 4
    assert batch_sizes(ToyEnv, **sizes, trials_at_once=4) == [20] * 4
    assert batch_sizes(ToyEnv, meta_batch_size=8, steps_per_update='epoch', trials_at_once=3) == [
        80
    ]


def test_episodes_that_end_early_make_fewer_batches_and_not_smaller_ones():
    def make():
        return ToyEnv(limit=50, terminates=ragged)

    sizes = batch_sizes(make, meta_batch_size=100, steps_per_update=200)
    assert 3 < len(sizes) < 8
    assert min(sizes) > 50


def test_stretches_of_unequal_lengths_add_up_to_the_whole_trials_too():
    sampler, tasks = trial_sampler()
    whole = sampler.obtain_trials(tasks)
    sampler, tasks = trial_sampler()
    batches = in_stretches(sampler, tasks, np.arange(1, 6))
    assert np.bincount(batches[0].episode_infos['slot'], batches[0].lengths).tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]
    assert_same_steps(batches, whole)


@pytest.mark.parametrize(('most_in_step', 'share'), [(waves._MOST_IN_STEP, 0.9), (math.inf, 0.1)])
def test_staggered_trials_show_the_start_of_an_episode_to_most_updates(
    monkeypatch, most_in_step, share
):
    monkeypatch.setattr(waves, '_MOST_IN_STEP', most_in_step)
    sizes = {'meta_batch_size': 20, 'trials_at_once': 20, 'steps_per_update': 400}
    tasks = SetTaskSampler(lambda: ToyEnv(limit=200))
    algo = Counting(task_sampler=tasks, episodes_per_trial=5, **SMALL | sizes)
    train(algo, None, 1)
    assert sum(len(batch.rewards) for batch in algo.batches) == 20 * 5 * 200
    has_start = [(batch.step_types == StepType.FIRST).any() for batch in algo.batches[10:40]]
    assert np.mean(has_start) == share


def test_episodes_that_end_within_a_stretch_are_not_staggered():
    def make():
        return ToyEnv(limit=1900, terminates=lambda env: env.t >= 120)

    assert batch_sizes(make, meta_batch_size=8) == [8 * 200, 8 * 40]


@pytest.mark.parametrize(
    ('episodes', 'copies', 'settings', 'expected'),
    [
        (8, 99, {}, 8),
        (11, 99, {}, 32),
        (11, 20, {}, 20),
        (11, 99, {'meta_batch_size': 12}, 12),
        (11, 99, {'baseline': LinearFeatureBaseline(RL2Env(ToyEnv(limit=500)))}, 8),
    ],
)
def test_long_trials_run_in_wider_waves_if_they_can_pause(episodes, copies, settings, expected):
    def make():
        env = ToyEnv(limit=500)
        env.max_live_copies = copies
        return env

    algo = RL2PPO(task_sampler=SetTaskSampler(make), episodes_per_trial=episodes, **settings)
    assert algo.trials_at_once == expected


def wave_sizes(make, **settings):
    """Return the number of trials in each wave of an epoch."""
    algo = Counting(task_sampler=SetTaskSampler(make), **SMALL | settings)
    train(algo, None, 1)
    slots = np.concatenate(
        [x.episode_infos['slot'][x.episode_infos['episode'] == 0] for x in algo.batches]
    )
    return np.diff([*np.flatnonzero(slots == 0), len(slots)]).tolist()


def test_a_wave_of_short_trials_grows_to_complete_its_batch():
    def short():
        return ToyEnv(limit=50, terminates=lambda env: env.t >= 5)

    def few_copies():
        env = short()
        env.max_live_copies = 12
        return env

    sizes = {'meta_batch_size': 80, 'steps_per_update': 400}
    assert wave_sizes(lambda: ToyEnv(limit=50), **sizes) == [4] * 20
    assert wave_sizes(short, **sizes) == [4, 16, 20, 40]
    assert max(wave_sizes(few_copies, **sizes)) <= 12
    assert wave_sizes(short, meta_batch_size=6, steps_per_update=100) == [1] * 6


def test_the_waves_of_a_users_own_batch_keep_one_size():
    def short():
        return PointEnv(max_episode_length=50, goal_range=(0, 0.01))

    class Own(gymnasium.Env):
        def __init__(self):
            self.point = point = short()
            self.observation_space, self.action_space = point.observation_space, point.action_space
            self.max_episode_length = 50
            self.sample_tasks = point.sample_tasks

        def set_task(self, task):
            self.point.set_task(task)

        def reset(self, **arguments):
            return self.point.reset(**arguments)

        def step(self, action):
            return self.point.step(action)

        def batched(self, n):
            return self.point.batched(n)

    sizes = {'meta_batch_size': 40, 'steps_per_update': 400}
    assert wave_sizes(Own, **sizes) == [4] * 10
    assert max(wave_sizes(short, **sizes)) > 4


def test_the_waves_mix_a_sorted_draw():
    class Sorted(ToyEnv):
        def sample_tasks(self, n):
            return list(range(n))

    algo = Counting(task_sampler=SetTaskSampler(Sorted), meta_batch_size=40, steps_per_update=100)
    train(algo, None, 1)
    tasks = [set(batch.episode_infos['given_task']) for batch in algo.batches]
    assert set().union(*tasks) == set(range(40))
    assert all(min(wave) < 20 <= max(wave) for wave in tasks)


@pytest.mark.parametrize(
    ('limit', 'ends_early', 'length'), [(60, True, 60), (60, False, 120), (30, True, 60)]
)
def test_a_chunk_is_half_of_a_long_trial_that_may_end_early(limit, ends_early, length):
    def make():
        return ToyEnv(limit=limit, terminates=lambda env: ends_early and env.task > 0)

    algo = RL2PPO(task_sampler=SetTaskSampler(make).fixed([-1, 1]), meta_batch_size=2, **SMALL)
    algo.compiled_update = lambda *_: {'Loss': 0.0, 'GradientNorm': 0.0}
    train(algo, None, 1)
    assert algo.capacities.sizes['chunk length'] == length


def test_trials_are_whole_where_they_cannot_pause():
    robot = ToyEnv()
    robot.lock = threading.Lock()
    sizes = {'meta_batch_size': 4, 'steps_per_update': 10, 'trials_at_once': 2}
    assert batch_sizes(ToyEnv, **sizes) == [10] * 4
    assert batch_sizes(lambda: robot, **sizes) == [20, 20]
    assert batch_sizes(ToyEnv, baseline=LinearFeatureBaseline(RL2Env(ToyEnv())), **sizes) == [
        20,
        20,
    ]


def test_so_are_those_of_one_robot_behind_several_wrappers():
    robot = ToyEnv()
    robot.lock = threading.Lock()
    tasks = ConstructEnvsSampler([lambda: gymnasium.Wrapper(robot) for _ in range(40)])
    algo = Counting(task_sampler=tasks, meta_batch_size=4, steps_per_update=10, trials_at_once=2)
    train(algo, None, 1)
    assert [batch.lengths.tolist() for batch in algo.batches] == [[5] * 4] * 2


def test_the_clock_and_the_room_are_those_of_the_runs_time_limit():
    sampler, tasks = trial_sampler()
    batch, form = sampler.obtain_trials(tasks, 4), TrialForm(3, 5, stretch=4, time_limit=12)
    sequences = Sequences.of_trials(batch, 8, form)
    assert sequences.most_trials == 5 * 3 * 12 / 4
    assert sequences.clock[:, 1].max() == pytest.approx(3 / 12)


def test_more_trials_at_once_than_an_epoch_has_are_refused():
    with pytest.raises(ValueError, match='trials_at_once is 9, but an epoch has only 4 trials'):
        RL2PPO(task_sampler=SetTaskSampler(ToyEnv), meta_batch_size=4, trials_at_once=9)


@pytest.mark.usefixtures('no_xla')
def test_such_a_run_resumes_exactly_compiles_once_and_logs_whole_epochs():
    def build():
        set_seed(1)
        sizes = {'meta_batch_size': 6, 'steps_per_update': 12, 'trials_at_once': 3}
        steps = {'decay_epochs': 4, 'learning_rate': 0.01}
        tasks = SetTaskSampler(ragged_env)
        return RL2PPO(task_sampler=tasks, optimizer_args=steps, **SMALL | sizes)

    unbroken = train(build(), None, 3, folder='unbroken').algo
    assert unbroken.optimizer.updates > 6
    assert unbroken.compiled_update.experimental_get_tracing_count() == 1
    rows = [dict(row) for row in progress('unbroken')]
    assert [row['Evaluation/NumEpisodes'] for row in rows] == ['12'] * 3
    rates = [float(row['Policy/LearningRate']) for row in rows]
    assert rates == pytest.approx([0.01, 0.0075, 0.005], rel=0.1)  # `braking_kl` brakes a little.

    train(build(), None, 3, folder='broken', callbacks=[lambda *_: True])
    with TFTrainer('broken', show_progress=False) as trainer:
        trainer.restore('broken')
        trainer.resume()
    np.testing.assert_array_equal(weights(trainer.algo.policy), weights(unbroken.policy))
    assert progress('broken') == progress('unbroken')

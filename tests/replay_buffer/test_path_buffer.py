import copy
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf.core.spaces import network_input
from metarl_tf.envs import RL2Env, normalize
from metarl_tf.experiment import Snapshotter
from metarl_tf.replay_buffer import PathBuffer, ring
from metarl_tf.replay_buffer.transitions import Renormalizer, transitions_of
from metarl_tf.sampler import FragmentWorker, LocalSampler
from metarl_tf.saving import get_state, set_state
from tests.toys import MIXED, ToyEnv, counter, ragged, small_policy


def numbered(start, length):
    numbers = np.arange(start, start + length)
    return {'number': numbers, 'x': np.stack([numbers, -numbers], 1) / 2}


def draw(buffer, size=2000):
    return buffer.sample_transitions(size, np.random.default_rng(0))


@pytest.fixture(scope='module', autouse=True)
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ring, 'CHUNK_BYTES', 100)  # Four rows of `numbered`.
        yield


@given(st.integers(8, 30), st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1))
def test_it_holds_the_newest_transitions_and_their_episodes_across_the_wrap(capacity, episodes):
    buffer, paths, total = PathBuffer(capacity), [], 0
    for length, singly in episodes:
        path = numbered(total, length)
        for t in range(length if singly else 0):
            buffer.add_transition({k: v[t] for k, v in path.items()}, last=t == length - 1)
            buffer = copy.deepcopy(buffer)
        if not singly:
            buffer.add_path(path)
        paths.append(tuple(path['number']))
        total += length

    rows, oldest = draw(buffer), max(total - capacity, 0)
    assert buffer.n_transitions_stored == total - oldest
    assert set(rows['number']) == set(range(oldest, total))
    np.testing.assert_array_equal(rows['x'][:, 1], -rows['number'] / 2)
    assert (rows['x'].dtype, rows['number'].dtype) == (np.float32, np.int64)
    rng = np.random.default_rng(0)
    for _ in range(10):
        assert tuple(buffer.sample_path(rng)['number']) in [p for p in paths if p[0] >= oldest]
    np.testing.assert_equal(draw(pickle.loads(pickle.dumps(buffer))), rows)


def test_fragments_from_several_envs_are_joined_into_episodes():
    env = ToyEnv(limit=7, observation=counter, terminates=ragged)
    sampler = LocalSampler(small_policy(env), env, n_envs=3, worker_class=FragmentWorker)
    buffer, lengths = PathBuffer(60), set()
    for _ in range(20):
        buffer.add_episode_batch(sampler.obtain_samples(0, 8))
    for _ in range(100):
        path = buffer.sample_path()
        steps = np.arange(len(path['rewards']))
        np.testing.assert_allclose(path['observations'][:, 0], steps / 100)
        np.testing.assert_allclose(path['next_observations'][:, 0], (steps + 1) / 100)
        assert not path['terminals'][:-1].any()
        assert path['terminals'][-1] or len(steps) == 7
        lengths.add(len(steps))
    assert max(lengths) > 3


def test_a_batch_larger_than_the_buffer_leaves_its_last_steps():
    env, buffer = ToyEnv(limit=9, observation=counter), PathBuffer(4)
    buffer.add_episode_batch(LocalSampler(small_policy(env), env).obtain_samples())
    assert set((100 * draw(buffer)['observations'][:, 0]).round()) == {5, 6, 7, 8}
    with pytest.raises(ValueError, match='no whole episode'):
        buffer.sample_path()


@pytest.mark.parametrize('wrap', [lambda env: env, RL2Env], ids=['plain', 'rl2'])
@pytest.mark.parametrize('normalized', [False, True])
@pytest.mark.parametrize(
    ('space', 'dtype'),
    [
        (spaces.Box(0, 255, (2, 3), np.uint8), np.uint8),
        (spaces.Box(999, 1001, (2,), np.float64), np.float32),
        (spaces.Discrete(3, start=4), np.int64),
        (spaces.MultiDiscrete([2, 5]), np.int64),
        (MIXED, np.float32),
    ],
)
def test_stored_transitions_become_what_the_policy_would_see(space, dtype, normalized, wrap):
    env = wrap(normalize(ToyEnv(space), scale_reward=3, normalize_obs=normalized))
    policy = small_policy(env, init_std=5)
    policy.statistics['observation'].update(np.array([[1.0], [5.0]]))
    sampler = LocalSampler(policy, env)
    batch = sampler.obtain_samples(0, 10)
    stored = transitions_of(batch)
    renormalizer = Renormalizer(sampler.env_spec, sampler.probe().pipeline)
    rows, seen = renormalizer(stored), env.spec.observation_space
    for name in ('observations', 'next_observations'):
        np.testing.assert_allclose(rows[name], network_input(seen, getattr(batch, name)), atol=1e-3)
    assert (stored['rewards'][0], rows['rewards'][0]) == (1, 3)
    assert np.abs(rows['actions']).max() == 1 < np.abs(batch.actions).max()
    assert wrap is RL2Env or stored['observations'].dtype == dtype
    assert renormalizer.transition_bytes == ring.row_bytes(stored)


def test_memory_follows_what_is_stored_and_not_the_capacity():
    tracemalloc.start()
    buffer = PathBuffer(10**15)
    for _ in range(200):
        buffer.add_path({'x': np.zeros((500, 42))})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * 100_000 * 42 * 4


def test_a_snapshot_writes_what_is_new_and_drops_what_is_gone():
    buffer, snapshotter, written = PathBuffer(200), Snapshotter('run'), []
    for epoch in range(40):
        before = {(p, p.stat().st_mtime_ns) for p in Path('run/snapshots/chunks').glob('*')}
        buffer.add_path(numbered(10 * epoch, 10))
        snapshotter.save_snapshot(epoch, {'buffer': buffer})
        after = {(p, p.stat().st_mtime_ns) for p in Path('run/snapshots/chunks').glob('*')}
        written.append(len(after - before))
        if epoch == 30:
            buffer = snapshotter.load()['buffer']
    assert max(written) <= 5
    assert 50 <= len(after) <= 56
    shutil.move('run', 'moved')
    np.testing.assert_equal(draw(Snapshotter('moved').load()['buffer']), draw(buffer))
    assert draw(Snapshotter('moved').load(itr=38)['buffer'])['number'].min() == 190


def test_state_that_has_been_overwritten_is_refused_rather_than_wrong():
    buffer = PathBuffer(4)
    buffer.add_path(numbered(0, 4))
    state = get_state(buffer)
    buffer.add_path(numbered(4, 4))
    with pytest.raises(RuntimeError, match='dropped'):
        set_state(PathBuffer(4), state)


@pytest.mark.parametrize(
    ('path', 'message'),
    [
        ({'number': [1]}, 'holds'),
        ({'number': [1], 'x': [[1.0]]}, r'shape \(2,\)'),
        ({'number': [1.5], 'x': [[1, 2]]}, 'int64'),
        ({'number': [1, 2], 'x': [[1, 2]]}, 'one length'),
        ({'number': ['a'], 'x': [[1, 2]]}, 'numbers'),
        ({}, 'one length'),
        (numbered(0, 6), 'capacity'),
    ],
)
def test_a_path_that_does_not_fit_is_refused_and_changes_nothing(path, message):
    buffer = PathBuffer(5)
    with pytest.raises(ValueError, match='empty'):
        buffer.sample_transitions(1)
    buffer.add_path(numbered(0, 2))
    with pytest.raises((TypeError, ValueError), match=message):
        buffer.add_path(path)
    assert set(draw(buffer)['number']) == {0, 1}
    buffer.clear()
    assert not len(buffer)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(1, 20))
def test_sampling_by_a_column_gives_its_values_turns_and_is_uniform_within_each(groups, capacity):
    buffer = PathBuffer(capacity)
    for number, group in enumerate(groups):
        buffer.add_transition({'number': number, 'group': group})
    rows = buffer.sample_transitions(6000, np.random.default_rng(0), by='group')
    held = np.array(groups[-capacity:])
    n_groups = len(set(held))
    assert (np.sort(rows['group'].reshape(-1, n_groups)) == np.unique(held)).all()
    assert (np.array(groups)[rows['number']] == rows['group']).all()
    shares = np.bincount(rows['number'] - max(len(groups) - capacity, 0)) / 6000
    np.testing.assert_allclose(shares, 1 / n_groups / np.bincount(held)[held], atol=0.02)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 10))
def test_a_window_is_a_run_of_one_episode_whose_start_is_held(lengths, size):
    buffer = PathBuffer(20)
    for i, length in enumerate(lengths):
        buffer.add_path({'episode': np.full(length, i), 'step': np.arange(length)})
    rows, places = buffer.sample_windows(1500, size, np.random.default_rng(0))
    episodes, real = rows['episode'][:, 0], places >= 0
    assert (rows['episode'] == episodes[:, None]).all()
    assert (rows['step'] == places)[real].all()
    assert (np.diff(places) == 1)[real[:, 1:]].all()
    np.testing.assert_array_equal(real.sum(axis=1), np.minimum(lengths, size)[episodes])
    held = [i for i in range(len(lengths)) if sum(lengths[i:]) <= 20]
    seen = set(zip(rows['episode'][real], places[real], strict=True))
    assert seen == {(i, step) for i in held for step in range(lengths[i])}


def test_a_focus_on_rewards_draws_its_share_of_windows_around_them():
    buffer, rng = PathBuffer(1000), np.random.default_rng(0)
    buffer.add_path({'rewards': np.zeros(400)})
    assert not buffer.sample_windows(9, 4, rng, 0.5)[0]['rewards'].any()
    buffer.add_path({'rewards': -1.0 * (np.arange(400) == 77)})
    for focus in (0, 0.3, 1):
        rewards = buffer.sample_windows(2000, 4, rng, focus)[0]['rewards']
        assert rewards.any(axis=1).mean() == pytest.approx(focus, abs=0.03)


def test_windows_join_the_fragments_of_an_episode():
    env, buffer = ToyEnv(limit=7, observation=counter), PathBuffer(100)
    with pytest.raises(ValueError, match='no episode'):
        buffer.sample_windows(1, 1)
    sampler = LocalSampler(small_policy(env), env, n_envs=3, worker_class=FragmentWorker)
    for _ in range(7):
        buffer.add_episode_batch(sampler.obtain_samples(0, 6))
    rows, places = buffer.sample_windows(20, 7)
    assert (places == np.arange(7)).all()
    np.testing.assert_allclose(100 * rows['observations'][..., 0], places, atol=1e-5)

"""A Gymnasium `VectorEnv` gives what copies of its env would."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from metarl_tf import check_env
from metarl_tf.envs import FromVectorEnv, RL2Env, VaryAttributes
from metarl_tf.envs.wrapper import has_tasks
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.sampler import FragmentWorker, LocalSampler, RL2Worker
from tests.toys import randomize, small_policy

TASKS = [{'force_mag': force} for force in (3.0, 6.0, 10.0, 20.0)]


def pole():
    return gymnasium.make('CartPole-v1', max_episode_steps=25)


def poles(mode='sync', **options):
    def make(n):
        return gymnasium.make_vec('CartPole-v1', n, mode, options, max_episode_steps=25)

    return FromVectorEnv(make, lambda rng: {'force_mag': rng.uniform(3.0, 20.0)})


def assert_same(first, second):
    for name in ('observations', 'last_observations', 'actions', 'rewards', 'step_types'):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize(
    ('mode', 'autoreset'),
    [('sync', 'NextStep'), ('sync', 'Disabled'), ('async', 'NextStep')],
)
@pytest.mark.filterwarnings('ignore:.*fork')
def test_ragged_trials_on_their_own_tasks_are_those_of_copies(mode, autoreset):
    def trials(family, tasks):
        updates = SetTaskSampler(lambda: RL2Env(family())).fixed(tasks).updates
        sampler = LocalSampler(policy, updates, worker_class=RL2Worker, seed=1)
        batches = [sampler.obtain_samples(0) for _ in range(2)]
        sampler.shutdown_worker()
        return batches[1]

    def vector():
        return poles(mode, autoreset_mode=AutoresetMode(autoreset))

    policy = small_policy(RL2Env(pole()), memory=True)
    randomize(policy)
    expected = trials(lambda: VaryAttributes(pole(), {'force_mag': (3.0, 20.0)}), TASKS)
    assert np.ptp(expected.lengths) > 5
    assert_same(trials(vector, TASKS), expected)
    if mode == 'sync':
        assert not np.array_equal(trials(vector, TASKS[::-1]).observations, expected.observations)


def fragments(env, steps):
    policy = small_policy(pole())
    randomize(policy)
    sampler = LocalSampler(policy, env, worker_class=FragmentWorker, n_envs=3, seed=1)
    return [sampler.obtain_samples(0, steps) for _ in range(8)]


def test_copies_that_wait_in_mid_episode_go_on_from_where_they_were():
    for pair in zip(fragments(poles(), 10), fragments(pole, 10), strict=True):
        assert_same(*pair)


def test_they_cannot_wait_if_episodes_do_not_repeat_but_can_keep_in_step():
    class Unseeded(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=next(seeds))

    seeds = iter(range(10**6))
    env = FromVectorEnv(lambda n: SyncVectorEnv([lambda: Unseeded(pole())] * n))
    assert sum(len(batch.rewards) for batch in fragments(env, 9)) == 72
    with pytest.raises(ValueError, match='multiple of n_envs'):
        fragments(env, 10)


def test_it_passes_the_check_and_a_copy_keeps_its_task():
    assert check_env(poles) == []
    env = poles()
    env.set_task({'force_mag': 1.25})
    assert env.max_episode_length == 25
    assert copy.deepcopy(env).batched(2).vector.get_attr('force_mag') == (1.25, 1.25)


def test_a_vector_env_serves_again_once_it_is_free():
    env = poles()
    first = env.batched(8)
    assert env.batched(8) is not first
    first.close()
    assert env.batched(2) is not first
    assert env.batched(7) is first
    env.close()
    assert first.vector.closed


def test_without_draw_task_it_is_no_family():
    assert has_tasks(poles())
    assert not has_tasks(FromVectorEnv(lambda n: SyncVectorEnv([pole] * n)))


def test_what_cannot_serve_is_refused():
    class Maskless(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(ValueError, match='NEXT_STEP'):
        poles(autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(TypeError, match='function from a number of copies'):
        FromVectorEnv(SyncVectorEnv([pole]))
    with pytest.raises(TypeError, match='VectorEnv of 1 copies'):
        FromVectorEnv(lambda n: SyncVectorEnv([pole] * 2))
    with pytest.raises(TypeError, match='set_tasks='):
        poles().set_task(0.5)
    with pytest.raises(AttributeError, match='force_mug'):
        poles().set_task({'force_mug': 0.5})
    with pytest.raises(ValueError, match='cannot reset single copies'):
        fragments(FromVectorEnv(lambda n: Maskless([pole] * n)), 30)
    with pytest.raises(Exception, match='list of seeds'):
        FromVectorEnv(lambda n: gymnasium.make_vec('CartPole-v1', n)).reset(seed=0)

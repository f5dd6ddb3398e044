"""The members of garage's steps, batches, buffers and networks, and its hand-written policies."""

import pickle

import numpy as np
import pytest

from metarl_tf import compat

pytestmark = pytest.mark.usefixtures('no_xla')


class Homing:
    def get_action(self, observation):
        return np.clip([0.25, 0] - observation, -0.1, 0.1), {'x': observation[0]}


class Counting:
    def reset(self, do_resets=None):
        self.seen = []

    def get_action(self, observation):
        self.seen.append(observation)
        return np.random.uniform(-0.1, 0.1, 2), {'count': len(self.seen)}


class CountingOnGaragesBase(Counting, compat.Policy):
    def __init__(self):
        self.given = None

    def set_param_values(self, values):
        self.given = values


def point():
    return compat.PointEnv(goal=(5, 5), max_episode_length=4)


def test_a_policy_with_only_get_action_samples():
    batch = compat.LocalSampler(Homing(), point()).obtain_samples(0, 8, None)
    np.testing.assert_allclose(batch.padded_agent_infos['x'], [[0, 0.1, 0.2, 0.25]] * 2, atol=1e-6)
    np.testing.assert_allclose(batch.actions_list[1][:, 0], [0.1, 0.1, 0.05, 0], atol=1e-6)
    assert [len(each) for each in batch.observations_list] == [4, 4]
    assert batch.episode_infos_by_episode['slot'].tolist() == [0, 1]
    worker = compat.DefaultWorker(seed=1, max_episode_length=4, worker_number=0)
    worker.update_agent(Homing())
    worker.update_env(point())
    assert np.array_equal(worker.rollout().actions, batch.actions_list[0])


@pytest.mark.parametrize('kind', [Counting, CountingOnGaragesBase])
def test_each_episode_has_its_own_memory_and_noise_by_the_seed(kind):
    policy = kind()
    first, again = (
        compat.LocalSampler(policy, point(), n_envs=3, seed=1).obtain_samples(0, 24, policy)
        for _ in range(2)
    )
    assert first.padded_agent_infos['count'].tolist() == [[1, 2, 3, 4]] * 6
    assert np.array_equal(first.actions, again.actions)
    assert len(np.unique(first.actions)) == 48


def test_memory_lasts_from_fragment_to_fragment_and_parameters_reach_the_policy():
    policy = CountingOnGaragesBase()
    sampler = compat.LocalSampler(policy, point(), n_envs=2, worker_class=compat.FragmentWorker)
    counts = [sampler.obtain_samples(0, 6, (7,)).agent_infos['count'].tolist() for _ in range(2)]
    assert counts == [[1, 2, 3] * 2, [4, 1, 2] * 2]
    assert policy.given == (7,)


@pytest.mark.parametrize('wrap', [lambda env: env, compat.GymEnv, compat.normalize, compat.RL2Env])
def test_a_step_is_five_values_and_an_env_step(wrap):
    env, action = wrap(point()), np.array([0.1, 0], np.float32)
    env.reset()
    env.step(action)
    start, _ = env.reset(seed=0)
    steps = [env.step(action) for _ in range(4)]
    assert [step.step_type.name for step in steps] == ['FIRST', 'MID', 'MID', 'TIMEOUT']
    observation, reward, terminated, truncated, info = last = steps[-1]
    assert isinstance(last, compat.EnvStep)
    assert (last.reward, last.terminal, last.timeout) == (reward, terminated, truncated)
    assert last.observation is observation
    assert last.env_info is info
    assert pickle.loads(pickle.dumps(last)).reward == reward
    step = compat.TimeStep.from_env_step(steps[0], start, {}, {})
    assert (step.first, step.reward) == (True, steps[0][1])
    assert step.observation is start
    assert step.next_observation is steps[0][0]


def test_a_clone_has_the_weights_and_not_the_variables_and_values_are_a_column():
    qf = compat.ContinuousMLPQFunction(point().spec, hidden_sizes=[3], output_b_init='ones')
    clone, inputs = qf.clone('target'), np.random.default_rng(0).normal(size=(2, 4, 2))
    values = qf.get_qval(*inputs)
    assert values.shape == (4, 1)
    qf.set_weights([0 * weights for weights in qf.get_weights()])
    assert np.array_equal(clone.get_qval(*inputs), values)
    assert (clone.name, pickle.loads(pickle.dumps(clone)).name) == ('target', 'target')


def test_sample_timesteps():
    buffer = compat.PathBuffer(capacity_in_transitions=10)
    buffer.add_path({'rewards': [[0], [1]], 'terminals': [[0], [1]], 'actions': [[5], [6]]})
    steps = buffer.sample_timesteps(20)
    assert np.array_equal(steps.actions[:, 0], steps.rewards + 5)
    assert np.array_equal(steps.step_types, compat.StepType.MID + steps.rewards)

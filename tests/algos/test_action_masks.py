"""No method takes an action that a mask forbids, or learns as if it might have."""

import gymnasium
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import check_env, load_agent
from metarl_tf.algos import RL2SAC
from metarl_tf.core import action_masks
from metarl_tf.core.spaces import to_akro
from metarl_tf.envs import RevealTask, RL2Env
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.sampler import LocalSampler
from tests.toys import ToyEnv, progress, sample, small_algo, small_policy, train

ON_POLICY = ('ppo', 'trpo', 'rl2_ppo', 'rl2_trpo', 'varibad', 'maml_ppo', 'maml_trpo')


class Strict(ToyEnv):
    """Allows `n_allowed` options of each choice, drawn anew at each step, and fails on others."""

    def __init__(self, counts=5, n_allowed=2, in_observation=False):
        actions = spaces.MultiDiscrete(counts) if np.ndim(counts) else spaces.Discrete(counts)
        self.counts, self.n_allowed = np.ravel(counts), n_allowed
        seen = spaces.Box(-1, 1, (2,))
        if in_observation:
            seen = spaces.Dict(x=seen, action_mask=spaces.MultiBinary(int(self.counts.sum())))
        super().__init__(seen, actions, reward=lambda env, action: float(np.sum(action)))

    def reset(self, **arguments):
        return self.masked(super().reset(**arguments)[0])

    def step(self, action):
        assert all(mask[i] for mask, i in zip(self.masks, np.ravel(action), strict=True))
        observation, *outcome, _ = super().step(action)
        observation, info = self.masked(observation)
        return observation, *outcome, info

    def masked(self, observation):
        order = self.np_random.permutation
        self.masks = tuple(np.int8(order(n) < self.n_allowed) for n in self.counts)
        if isinstance(observation, dict):
            return observation | {'action_mask': np.concatenate(self.masks)}, {}
        return observation, {'action_mask': self.masks if len(self.masks) > 1 else self.masks[0]}


def play(act, env, observe=lambda *outcome: None):
    observation, info = env.reset(seed=0)
    for step in range(5):
        observation, reward, *_, info = env.step(act(observation, info.get('action_mask')))
        observe(observation, reward, False, step == 4)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('name', [*ON_POLICY, 'novelty_ppo', 'rl2_sac'])
def test_training_testing_and_the_agent_keep_to_the_mask_and_the_entropy_is_of_what_is_left(name):
    algo, env = small_algo(name, Strict)
    train(algo, env, 1, folder='run')
    assert 0.3 < float(dict(progress('run')[0])['Policy/Entropy']) <= np.log(2) + 1e-6
    if algo.task_sampler:
        result = MetaEvaluator(test_task_sampler=algo.task_sampler, n_test_tasks=2).evaluate(algo)
        assert (result.episodes.agent_infos['forbidden'].sum(axis=1) == 3).all()
    agent = load_agent('run')
    for _ in range(3):
        play(agent.act, Strict(), agent.observe)
    for epoch in ('last', 'best'):
        with pytest.raises(ValueError, match='trained with action masks'):
            load_agent('run', epoch=epoch).act(np.zeros(2))


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('name', ['ppo', 'rl2_ppo', 'maml_ppo'])
def test_a_step_with_no_choice_teaches_the_policy_nothing(name):
    def change(make):
        algo, env = small_algo(name, make)
        before = algo.policy.head.logit_layer.biases[0].numpy()
        train(algo, env, 1)
        return np.abs(algo.policy.head.logit_layer.biases[0].numpy() - before).max()

    assert change(lambda: Strict(n_allowed=1)) < 1e-6 < 1e-4 < change(Strict)


@pytest.mark.usefixtures('eager')
def test_mamls_agent_takes_the_step_that_training_would():
    train(*small_algo('maml_ppo', lambda: Strict(n_allowed=1)), 1, folder='run')
    agent = load_agent('run')
    for _ in range(2):
        play(agent.act, Strict(n_allowed=1), agent.observe)
    assert (agent.state['n_steps'], np.abs(agent.latent).max()) == (1, 0)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('episodes', [1, 2])
def test_sac_replays_the_mask_of_each_observation_and_asks_for_no_more_entropy_than_it_leaves(
    episodes,
):
    def family():
        return Strict(n_allowed=1, in_observation=True)

    sizes = {'meta_batch_size': 2, 'steps_per_epoch': 1, 'n_train_steps': 2, 'min_buffer_size': 1}
    plain = {'episodes_per_trial': episodes, 'normalize_args': {'normalize_obs': False}}
    algo = RL2SAC(task_sampler=SetTaskSampler(family), buffer_batch_size=2, **sizes | plain)
    train(algo, None, 1)
    rows = algo.replay.sample(4, np.random.default_rng(0))
    np.testing.assert_array_equal(rows['forbidden'], 1 - rows['observations'][..., :5])
    assert float(algo._masked_entropy(rows)) == pytest.approx(algo.target_entropy)


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('in_observation', [False, True])
@pytest.mark.parametrize('counts', [4, (2, 4, 3)])
def test_the_exports_keep_to_it_too(counts, in_observation):
    def family():
        return Strict(counts, 1, in_observation)

    assert [each for each in check_env(family) if each.kind == 'error'] == []
    train(*small_algo('rl2_ppo', family), 1, folder='run')
    agent = load_agent('run')
    play(agent.act, family(), agent.observe)
    agent.export('agent.tflite')
    step, env = Interpreter('agent.tflite').get_signature_runner(), family()
    inputs = {name: np.zeros(x['shape'], 'f') for name, x in step.get_input_details().items()}

    def act(*_):
        outputs = step(**inputs | {'action_mask': np.concatenate(env.masks, dtype='f')})
        assert outputs['valid']
        return outputs['action']

    play(act, env)
    assert not step(**inputs)['valid']


@pytest.mark.usefixtures('eager')
def test_so_does_an_onnx_file():
    import onnxruntime

    train(*small_algo('ppo', lambda: Strict((2, 4), 1)), 1, folder='run')
    load_agent('run').export('agent.onnx')
    session = onnxruntime.InferenceSession('agent.onnx')
    inputs = {each.name: np.zeros(each.shape, 'f') for each in session.get_inputs()}
    mask = {'action_mask': np.float32([0, 1, 0, 0, 1, 0])}
    assert session.run(['action'], inputs | mask)[0].tolist() == [1, 2]
    assert not session.run(['valid'], inputs)[0]


def test_a_mask_may_come_late_and_pass_a_wrapper_that_flattens_it():
    def late(env):
        return {'action_mask': [0, 1]} if env.t == 3 else {}

    batch = sample(ToyEnv(action_space=spaces.Discrete(2), info=late), steps=5, n_envs=1)
    assert batch.agent_infos['forbidden'][:, 0].tolist() == [False] * 3 + [True, False]
    env = gymnasium.Wrapper(RL2Env(Strict(in_observation=True)))
    assert sample(env, steps=20).agent_infos['forbidden'].any(axis=1).all()


def test_the_oracles_wrapper_keeps_a_mask_that_was_in_the_observation():
    env = RevealTask(Strict(in_observation=True))
    env.set_task(0.5)
    assert env.reset(seed=0)[1]['action_mask'].tolist() == env.unwrapped.masks[0].tolist()


@pytest.mark.parametrize('n_envs', [2, 3])
def test_an_observation_may_have_an_array_for_each_choice(n_envs):
    class Nested(gymnasium.ObservationWrapper):
        def observation(self, observation):
            return {'action_mask': self.unwrapped.masks}

    env = Nested(Strict((3, 3), 1, in_observation=True))
    env.observation_space = spaces.Dict(action_mask=spaces.Tuple([spaces.MultiBinary(3)] * 2))
    batch = sample(env, steps=10, n_envs=n_envs)
    assert (batch.agent_infos['forbidden'].sum(axis=1) == 4).all()


def test_a_mask_that_allows_nothing_or_does_not_fit_is_an_error():
    def env(mask, terminates=lambda env: False):
        def info(env):
            return {'action_mask': mask if env.t == 2 else [1, 1]}

        return ToyEnv(action_space=spaces.Discrete(2), info=info, terminates=terminates)

    with pytest.raises(ValueError, match='allows nothing at step 2 of an episode'):
        sample(env([0, 0]), steps=5)
    with pytest.raises(ValueError, match='a 0 or a 1 for each of its 2 options'):
        sample(env([1, 1, 1]), steps=5)
    assert len(sample(env([0, 0], lambda env: env.t == 2), steps=2, n_envs=1).rewards) == 2
    assert 'allows no action' in check_env(env([0, 0]))[0].problem


def test_taxi_is_never_told_to_do_what_it_cannot():
    env = gymnasium.make(next(name for name in gymnasium.registry if name.startswith('Taxi-')))
    batch = LocalSampler(small_policy(env), env).obtain_samples(0, 1000)
    masks = np.array([env.unwrapped.action_mask(int(state)) for state in batch.observations])
    assert masks[np.arange(len(masks)), batch.actions].all()
    assert masks.mean() < 0.7


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=3))
def test_flags_keep_their_choice_and_option(mask):
    space = to_akro(spaces.MultiDiscrete([len(choice) for choice in mask]))
    forbidden = action_masks.forbidden(space, action_masks.allowed(space, mask)[None])
    by_choice = forbidden.reshape(len(mask), -1)
    assert [np.flatnonzero(~x).tolist() for x in by_choice] == [
        np.flatnonzero(x).tolist() for x in mask
    ]
    assert action_masks.leaves_no_choice(space, forbidden)[0] != all(map(any, mask))

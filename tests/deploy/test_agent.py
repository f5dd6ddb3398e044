import pickle
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces, wrappers

from metarl_tf import TFTrainer, load_agent, load_policy
from metarl_tf.algos import PPO, RL2PPO, RL2SAC
from metarl_tf.core.spaces import network_input
from metarl_tf.envs import GymEnv, PointEnv, RL2Env, TaskOnehotWrapper, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotError
from metarl_tf.policies import GaussianMLPPolicy
from tests.toys import RunningPeak, ToyEnv, python, randomize, small_algo, small_policy, weights

BOX = spaces.Box(np.array([0, -0.1], 'f'), np.array([2, 0.1], 'f'))


def continuous():
    return ToyEnv(
        spaces.Box(3, 5, (2, 2)), BOX, None, lambda e, a: 3 * a[0] * e.task, info=lambda e: {}
    )


def discrete():
    observations = spaces.Dict(b=spaces.Discrete(3), a=spaces.Box(0, 1, (2,), np.float64))
    ends = lambda env: env.t == 3  # noqa: E731
    return ToyEnv(observations, spaces.Discrete(3, start=1), None, lambda e, a: a * e.task, ends)


def choices():
    actions = spaces.MultiDiscrete([2, 4], start=[1, -1])
    return ToyEnv(None, actions, None, lambda e, a: a.sum() * e.task)


def scene():
    eye = spaces.Box(0, 255, (30, 26, 2), np.uint8)
    observations = spaces.Dict(a=spaces.Discrete(2), eye=eye)
    return ToyEnv(observations, BOX, None, lambda e, a: a[0] * e.task)


def standardize(env):
    return normalize(env, scale_reward=0.5, normalize_obs=True, normalize_reward=True)


def squashed():
    return dict.fromkeys(('squash', 'std_share_network', 'embed_apart'), True) | {
        'use_changes': 'effects'
    }


def own_parts():
    return {'cell': keras.layers.LSTMCell(4), 'trunk': keras.Sequential([keras.layers.Dense(3)])}


CASES = {
    'normalize inside': (continuous, lambda env: RL2Env(standardize(env)), True, dict),
    'normalize outside': (continuous, lambda env: standardize(RL2Env(env)), True, dict),
    'discrete': (discrete, lambda env: RL2Env(standardize(env)), True, dict),
    'own parts': (continuous, RL2Env, True, own_parts),
    'lstm and choices': (choices, RL2Env, True, lambda: {'memory': 'LSTM(4)'}),
    'transformer': (continuous, RL2Env, True, lambda: {'memory': 'Transformer(8, window=5)'}),
    'own memory': (choices, RL2Env, True, lambda: {'memory': RunningPeak(3)}),
    'pictures': (scene, lambda env: normalize(RL2Env(env), normalize_obs='vectors'), True, dict),
    'rl2_sac': (continuous, lambda env: RL2Env(standardize(env)), 'rl2_sac', squashed),
    'varibad': (discrete, standardize, 'varibad', None),
    'ppo with memory': (discrete, RL2Env, False, dict),
    'ppo': (continuous, GymEnv, False, None),
    'td3': (continuous, standardize, 'td3', None),
    'sac': (continuous, GymEnv, 'sac', None),
    'pearl': (continuous, standardize, 'pearl', None),
    'diayn': (continuous, GymEnv, 'diayn', None),
    'te_ppo': (continuous, lambda env: TaskOnehotWrapper(standardize(env), 1, 3), 'te_ppo', None),
}


def save(make, wrap, meta=True, parts=dict):
    """Save a run with random weights and real statistics, and return its algorithm and tasks."""
    tasks = SetTaskSampler(lambda: GymEnv(wrap(make()), max_episode_length=4))
    env = tasks.sample(1)[0]()
    # Larger weights in the convolutions would push each action to its bound.
    scale = 0.1 if make is scene else 0.5
    policy = randomize(small_policy(env, **{'memory': bool(parts)} | (parts or dict)()), scale)
    sizes = {'task_sampler': tasks, 'meta_batch_size': 8, 'episodes_per_trial': 3}
    if meta == 'rl2_sac':
        algo = RL2SAC(policy=policy, **sizes)
    elif isinstance(meta, str):
        algo, env = small_algo(meta, lambda bare=env: bare)
        randomize(algo.policy)
        tasks = algo.task_sampler if meta == 'varibad' else tasks
    else:
        algo = RL2PPO(env_spec=env, policy=policy, **sizes) if meta else PPO(env, policy)
    trainer = TFTrainer('run')
    trainer.setup(algo, env)
    trainer.obtain_episodes(0, 100)
    trainer.save()
    return algo, tasks


def play(agent, env, seeds, noisy=0):
    """Return each (observation, action, reward, done, next observation). Episodes last 4 steps."""
    steps = []
    for episode, seed in enumerate(seeds):
        agent.deterministic = episode >= noisy
        observation, _ = env.reset(seed=int(seed))
        for t in range(4):
            action = agent.act(observation)
            result = env.step(action)
            agent.observe(*result[:4])
            steps.append((observation, action, result[1], result[2] or t == 3, result[0]))
            observation = result[0]
            if result[2]:
                break
    return steps


@pytest.mark.parametrize('case', [case for case in CASES if case not in ('diayn', 'te_ppo')])
def test_the_agent_acts_as_the_evaluator_does_and_unpickles_nothing(case, monkeypatch):
    algo, tasks = save(*CASES[case])
    result = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=3, n_exploration_eps=2).evaluate(
        algo
    )
    for path in Path('run').rglob('*.pkl'):
        path.unlink()
    monkeypatch.setattr(pickle, 'Unpickler', None)
    agent, env = load_agent('run'), CASES[case][0]()
    for i, task in enumerate(result.tasks):
        trial = result.episodes.select(result.episodes.episode_infos['slot'] == i)
        env.set_task(task)
        agent.new_task(seed=trial.episode_infos['noise_seed'][0])
        rewards = [step[2] for step in play(agent, env, trial.episode_infos['seed'], noisy=2)]
        assert len(set(rewards)) > 1
        np.testing.assert_allclose(
            rewards, trial.raw_rewards, atol=1e-5 * case.startswith('own'), rtol=0
        )


LITERT = """
import sys
sys.modules['tensorflow'] = None
import numpy as np
from ai_edge_litert.interpreter import Interpreter

step = Interpreter('agent.tflite').get_signature_runner()
state = np.zeros(step.get_input_details()['state']['shape'], np.float32)
trial, actions = np.load('trial.npz'), []
for t in range(len(trial['done'])):
    result = step(state=state, **{name: np.array(trial[name][t]) for name in trial})
    state = result['next_state']
    actions.append(result['action'])
np.save('actions.npy', actions)
"""


@pytest.mark.parametrize(
    ('case', 'deterministic'),
    [
        *((c, c != 'te_ppo') for c in CASES),
        ('normalize inside', False),
        ('discrete', False),
        ('pearl', False),
        ('diayn', False),
    ],
)
def test_both_exports_act_as_the_agent_does(case, deterministic):
    save(*CASES[case])
    agent, env = load_agent('run', deterministic), CASES[case][0]()
    agent.new_task({'te_ppo': 1, 'diayn': 2 if deterministic else None}.get(case), seed=5)
    agent.export('agent.tflite', format='litert')
    agent.export('model', format='saved_model')
    env.set_task(0.7)
    steps = play(agent, env, range(4), noisy=0 if deterministic else 4)
    observations, actions, rewards, dones, following = zip(*steps, strict=True)
    space = agent.env_spec.observation_space
    trial = {
        'observation': np.array(observations)
        if space.shape
        else network_input(space, observations),
        'reward': np.array([0, *rewards[:-1]], 'f'),
        'done': np.array([0, *dones[:-1]], 'f'),
    }
    if case == 'pearl':
        trial['next_observation'] = np.array([following[0], *following[:-1]])
    if not deterministic:
        noise = agent.policy.actor().noise(5)
        trial['noise'] = np.array([next(noise) for _ in steps])
    np.savez('trial.npz', **trial)
    python('-c', LITERT)
    np.testing.assert_allclose(np.load('actions.npy'), actions, atol=1e-5, rtol=0)

    model = tf.saved_model.load('model')
    step = model.signatures['serving_default']
    state = tf.zeros(step.structured_input_signature[1]['state'].shape)
    for t, action in enumerate(actions):
        result = step(state=state, **{name: tf.constant(x[t]) for name, x in trial.items()})
        state = result['next_state']
        np.testing.assert_allclose(result['action'], action, atol=1e-5, rtol=0)


@pytest.mark.parametrize('deterministic', [True, False])
def test_an_export_names_each_part_of_an_action(deterministic):
    parts = {'arm': spaces.Tuple([BOX, spaces.Discrete(3, start=2)]), 'keys': spaces.MultiBinary(3)}
    make = lambda: ToyEnv(None, spaces.Dict(parts), None)  # noqa: E731
    save(make, lambda env: standardize(RL2Env(env)))
    agent = load_agent('run', deterministic)
    agent.new_task(seed=5)
    agent.export('agent.tflite')
    step, noise = Interpreter('agent.tflite').get_signature_runner(), agent.policy.actor().noise(5)
    inputs = {name: np.zeros(x['shape'], 'f') for name, x in step.get_input_details().items()}
    for observation, action, reward, *_ in play(agent, make(), [0], noisy=1 - deterministic):
        inputs |= {} if deterministic else {'noise': next(noise)}
        result = step(**inputs | {'observation': observation})
        inputs |= {'state': result['next_state'], 'reward': np.array(reward, 'f')}
        np.testing.assert_allclose(result['action_arm_0'], action['arm'][0], atol=1e-5)
        assert result['action_arm_1'] == action['arm'][1]
        assert result['action_keys'].tolist() == action['keys'].tolist()


class Halving(gymnasium.Wrapper):
    def step(self, action):
        action *= 0.5
        return self.env.step(action)


class Paying(gymnasium.Wrapper):
    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, self.unwrapped.task, *rest


@pytest.mark.parametrize(
    ('wrap', 'culprit'),
    [
        (lambda env: Halving(RL2Env(env)), 'Halving'),
        (
            lambda env: RL2Env(wrappers.TransformObservation(normalize(env), np.sqrt, None)),
            'TransformObservation',
        ),
        (lambda env: RL2Env(Halving(env)), None),
        (
            lambda env: Paying(
                wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(RL2Env(env)), 9)
            ),
            None,
        ),
    ],
)
def test_only_a_wrapper_that_cannot_be_replayed_is_refused(wrap, culprit):
    save(continuous, wrap)
    assert isinstance(load_policy('run'), keras.Model)
    if culprit:
        with pytest.raises(SnapshotError, match=f'trained with {culprit} outside'):
            load_agent('run')
    else:
        assert BOX.contains(load_agent('run').act(np.full((2, 2), 4)))


class Mine(GaussianMLPPolicy):
    pass


def test_initializers_need_no_pickle_and_a_users_policy_class_can_be_passed_in():
    env = PointEnv()
    inits = {
        'hidden_w_init': tf.random_normal_initializer(),
        'hidden_b_init': tf.zeros_initializer(),
    }
    for cls in (GaussianMLPPolicy, Mine):
        trainer = TFTrainer(cls.__name__)
        trainer.setup(PPO(env, cls(env, hidden_sizes=range(3, 5), **inits)), env)
        trainer.save()
        loaded = load_policy(cls.__name__, custom_objects={'Mine': Mine})
        assert type(loaded) is cls
        np.testing.assert_array_equal(weights(loaded), weights(trainer.algo.policy))
    with pytest.raises(SnapshotError, match='your own Mine'):
        load_agent('Mine')


def test_an_agent_that_runs_past_the_training_limit_sees_no_false_end():
    save(continuous, RL2Env)
    agent, env = load_agent('run', deterministic=True), RL2Env(continuous())
    wrapped, _ = env.reset(seed=0)
    actor, state = agent.policy.actor(), np.zeros((1, 8), 'f')
    for _ in range(9):
        expected, state, _ = actor.step(wrapped[None], state, np.zeros(2, 'f'))
        action = agent.act(wrapped[:4].reshape(2, 2))
        np.testing.assert_array_equal(action, expected[0].clip(BOX.low, BOX.high))
        wrapped, *outcome = env.step(action)[:4]
        agent.observe(wrapped[:4].reshape(2, 2), *outcome)


def test_misuse_of_an_agent_gets_a_clear_error():
    save(continuous, RL2Env)
    agent, observation = load_agent('run'), np.full((2, 2), 4.0)
    with pytest.raises(RuntimeError, match='call act first'):
        agent.observe(observation, 0, False, False)
    for bad in (np.zeros(8), observation * np.nan, (observation, {})):
        with pytest.raises(ValueError, match='observation of the bare env'):
            agent.act(bad)
    agent.act(observation)
    with pytest.raises(RuntimeError, match='call observe'):
        agent.act(observation)
    with pytest.raises(ValueError, match='no tasks or skills'):
        agent.new_task(1)
    with pytest.raises(ValueError, match='litert'):
        agent.export('x', format='torch')

"""An export traces a user's actor, which is plain NumPy."""

import re

import keras
import numpy as np
import pytest

from metarl_tf import load_agent
from metarl_tf.algos import Algorithm
from metarl_tf.envs import BanditEnv, normalize
from metarl_tf.envs.wrapper import sample_tasks
from metarl_tf.policies import Actor, Policy
from metarl_tf.sampler import RL2Worker
from tests.deploy.test_as_evaluated import STORED, Exported, play, point, save
from tests.toys import ROOT

pytestmark = pytest.mark.usefixtures('eager')


class UpperBound(Actor):
    """Its state is a dict that holds integers, and does not start from zeros."""

    observes, state_size, noise_size = True, 0, 0

    def initial_state(self, n, tasks=None):
        return {'wins': np.ones((n, 5), 'f'), 'pulls': np.ones((n, 5), np.int64)}

    def step(self, observations, state, noise):
        pulls = state['pulls']
        bonus = np.sqrt(np.log(pulls.sum(axis=1, keepdims=True)) / pulls)
        return np.argmax(state['wins'] / pulls + bonus - np.arange(5) / 64, axis=1), state, {}

    def observe(self, state, steps):
        wins = state['wins'] + steps.actions * steps.rewards[:, None]
        return {'wins': wins, 'pulls': state['pulls'] + steps.actions.astype(np.int64)}


class Climber(Actor):
    """Turns where the reward falls, and goes home at an episode's end."""

    observes, state_size, noise_size = True, 4, 2

    def step(self, observations, state, noise):
        heading = np.clip(state[:, :2] - observations + 0.5, -1, 1)
        return heading + state[:, 2:] + 0.3 * noise, state, {}

    def observe(self, state, steps):
        moved = steps.next_observations - steps.observations
        moved = np.where(steps.reward_changes[:, None] < 0, -moved[:, ::-1], moved)
        return np.concatenate([state[:, :2] + moved, state[:, 2:]], axis=1)

    def end_episode(self, state):
        return np.concatenate([np.zeros_like(state[:, :2]), np.tanh(state[:, :2])], axis=1)


class Branching(Climber):
    def step(self, observations, state, noise):
        return (noise if state.any() else -noise), state, {}


class Editing(Climber):
    def observe(self, state, steps):
        state = state.copy()
        state[:, 0] = steps.rewards
        return state


ACTORS = {cls.__name__: cls for cls in (UpperBound, Climber, Branching, Editing)}


@keras.saving.register_keras_serializable('tests')
class Scripted(Policy):
    saved = ('statistics',)

    def __init__(self, env_spec, kind):
        super().__init__(env_spec)
        self.kind = kind

    def actor(self):
        return ACTORS[self.kind]()


class Idle(Algorithm):
    worker_class, episodes_per_trial = RL2Worker, 3

    def __init__(self, policy):
        self.policy = policy

    def train(self, trainer):
        raise NotImplementedError


def agent_of(kind, env, **settings):
    save(Idle(Scripted(env_spec=env, kind=kind)), env)
    return load_agent('run', **settings)


@pytest.mark.parametrize('path', ['agent.tflite', 'agent'])
def test_an_actor_with_a_tree_of_state_exports(path):
    agent = agent_of('UpperBound', env := BanditEnv(5), deterministic=True)
    agent.export(path)
    exported = Exported(path)
    assert exported.shapes.keys() == {'observation', 'reward', 'done', 'state'}
    env.set_task(sample_tasks(env, 1, seed=0)[0])
    for seed in range(30):
        observation, _ = env.reset(seed=seed)
        action = agent.act(observation)
        assert exported.act(observation) == action
        outcome = env.step(action)[:4]
        agent.observe(*outcome)
        exported.observe(*outcome)
    assert len({*agent.state['pulls']}) > 2


def test_an_export_explores_and_takes_the_next_observation_if_its_actor_reads_that():
    agent = agent_of('Climber', normalize(point()))
    agent.export('agent.tflite')
    (exported := Exported('agent.tflite')).new_task(place=1)
    assert 'next_observation' in exported.shapes
    returns = play(agent, point(), [0] * 4)
    assert len({*returns}) == 3
    np.testing.assert_allclose(play(exported, point(), [0] * 4), returns, atol=1e-5)


@pytest.mark.parametrize(('kind', 'words'), [('Branching', 'branches'), ('Editing', 'in place')])
def test_what_a_graph_cannot_do_is_refused_with_the_remedy(kind, words):
    with pytest.raises(TypeError, match=f'{kind} cannot be exported.*{words}.*np.where'):
        agent_of(kind, point()).export('agent.tflite')


def test_the_manuals_actor_exports_as_it_is_written():
    page = (ROOT / 'docs/extending.md').read_text('utf-8')
    (code,) = (x for x in re.findall(r'```python\n(.*?)```', page, re.S) if 'class TallyActor' in x)
    names = {'__name__': '__main__'}
    exec(code[: code.index('tasks = SetTaskSampler')], names)
    env = BanditEnv()
    save(Idle(names['TallyPolicy'](env_spec=env)), env)
    agent = load_agent('run', n_exploration_eps=9)
    agent.export('agent.tflite')
    (exported := Exported('agent.tflite')).new_task(place=1)
    env.set_task(sample_tasks(env, 1, seed=0)[0])
    np.testing.assert_array_equal(*(play(x, env, range(12)) for x in (agent, exported)))
    assert np.count_nonzero(agent.state) > 1
    np.testing.assert_array_equal(exported.inputs['state'][: len(agent.state)], agent.state)


def test_a_skills_code_as_the_state_starts_that_skill():
    agent = load_agent(STORED / 'format_2/diayn', deterministic=True)
    agent.export('agent.tflite')
    exported, observation, actions = Exported('agent.tflite'), np.ones(2, 'f'), set()
    for skill, code in enumerate(np.eye(agent.num_tasks)):
        agent.new_task(skill)
        action = exported.call(observation=observation, state=code)['action']
        np.testing.assert_allclose(action, agent.act(observation), atol=1e-6)
        actions.add(action.tobytes())
    assert len(actions) == agent.num_tasks > 1

"""Sampling, evaluation and deployment use one actor in one way, and the last needs no Keras."""

import json

import numpy as np
import pytest

from metarl_tf import TFTrainer, load_agent
from metarl_tf.core import trees
from metarl_tf.core.contracts import Actor
from metarl_tf.envs import PointEnv, normalize
from metarl_tf.experiment import FixedTaskSampler, MetaEvaluator
from metarl_tf.sampler import LocalSampler, RL2Worker
from tests.toys import ALGORITHMS, MAML, python, randomize, small_algo

CALLS = ('step', 'observe', 'end_episode')


def point():
    return PointEnv(never_done=True, max_episode_length=2)


def unboxed(value):
    """MAML's state holds arrays of lists."""
    return value.tolist() if getattr(value, 'dtype', None) == 'O' else value


def saved(name):
    """Return an algorithm with random weights, and its env. Its run is in a folder of its name."""
    algo, env = small_algo(name, lambda: normalize(point(), normalize_obs=True))
    randomize(algo.policy).statistics['observation'].update(np.array([[0, 0], [0.3, 0.4]]))
    trainer = TFTrainer(name, show_progress=False)
    trainer.setup(algo, env)
    trainer.save()
    return algo, env


@pytest.mark.filterwarnings('ignore:MAML learns from|The agent adapts after')
@pytest.mark.parametrize('name', ALGORITHMS)
def test_every_actor_is_called_in_one_order_with_the_same_inputs(name, monkeypatch):
    algo, env = saved(name)
    kind, calls = type(algo.policy.actor()), []
    for method in CALLS:
        real = getattr(kind, method)

        def spy(self, *arguments, method=method, real=real):
            calls.append((method, arguments[:2]))
            return real(self, *arguments)

        monkeypatch.setattr(kind, method, spy, raising=False)
    assert issubclass(kind, Actor)

    def calls_of(run):
        calls.clear()
        run()
        return list(calls)

    def deploy():
        agent.new_task(0 if agent.num_tasks else None)
        agent.deterministic = True
        for _ in range(2):
            observation, _ = bare.reset()
            for _ in range(2):
                observation, *outcome, _ = bare.step(agent.act(observation))
                agent.observe(observation, *outcome)

    agent, bare, tasks = load_agent(name), point(), FixedTaskSampler([env])
    bare.goal = env.unwrapped.goal
    quiet = {
        'deterministic': True,
        'tasks_in_turn': True,
        'keep_memory': algo.episodes_per_trial > 1,
    }
    sampler = LocalSampler(algo.policy, [env], worker_class=RL2Worker, worker_args=quiet)
    evaluator = MetaEvaluator(
        test_task_sampler=tasks, n_exploration_eps=1, deterministic_exploration=True
    )
    sampled, deployed = calls_of(sampler.obtain_samples), calls_of(deploy)
    evaluated = calls_of(lambda: evaluator.evaluate(algo))
    step = ['step', 'observe'] if name in ('pearl', *MAML) else ['step']
    for found in (sampled, evaluated, deployed):
        assert [method for method, _ in found] == [*step, *step, 'end_episode'] * 2
    if name != 'diayn':  # Its agent keeps a skill, where sampling draws one for each episode.
        np.testing.assert_equal(*(trees.apply(unboxed, calls) for calls in (deployed, sampled)))


ACTS = """
import json, sys
from metarl_tf import load_agent
actions = {}
for name in sys.argv[1:]:
    agent = load_agent(name, deterministic=False, seed=1)
    agent.new_task(1 if agent.num_tasks else None)
    actions[name] = agent.act([0.1, 0.2]).tolist()
print(json.dumps([actions, sorted({'keras', 'tensorflow'} & sys.modules.keys())]))
"""


def test_an_agent_loads_neither_tensorflow_nor_keras_and_acts_as_its_keras_model_does():
    expected = {}
    for name in (name for name in ALGORITHMS if name not in MAML):  # They take gradients.
        saved(name)
        agent = load_agent(name, deterministic=False, seed=1)
        assert agent.policy.weights
        agent.new_task(1 if agent.num_tasks else None)
        expected[name] = agent.act([0.1, 0.2]).tolist()
    assert json.loads(python('-c', ACTS, *expected).stdout) == [expected, []]


def test_an_agent_takes_up_changes_to_its_model_and_outlives_its_stored_actor(monkeypatch):
    saved('ppo')
    agent = load_agent('ppo')
    before = agent.act([0.1, 0.2])
    monkeypatch.setattr('metarl_tf.actors.frozen._PARTS', {})
    np.testing.assert_array_equal(load_agent('ppo').act([0.1, 0.2]), before)
    randomize(agent.policy, 0.01)
    agent.new_task()
    assert (agent.act([0.1, 0.2]) != before).all()

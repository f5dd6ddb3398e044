"""With its defaults, a loaded or exported agent does what the evaluator measured."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

from metarl_tf import TFTrainer, load_agent
from metarl_tf.algos import MAMLPPO, MAMLTRPO, PEARL, RL2PPO, RL2SAC, RL2TRPO, VariBAD
from metarl_tf.comparison.methods import meta_learners
from metarl_tf.envs import BanditEnv, PointEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.sampler import MultiprocessingSampler
from tests.toys import ToyEnv, randomize, small_algo

pytestmark = pytest.mark.usefixtures('no_xla')

META_LEARNERS = list(meta_learners().values())
STORED = Path(__file__).parents[1] / 'stored_runs'


def point():
    return PointEnv(never_done=True, max_episode_length=3, start_range=(-1, 1))


def save(algo, env=None):
    randomize(algo.policy, 0.1)
    trainer = TFTrainer('run', show_progress=False)
    trainer.setup(algo, env)
    trainer.save()


def evaluated(cls, make=point, trial=3, **settings):
    """Save a run that has an evaluator, and return what that finds."""
    tasks = SetTaskSampler(make)
    evaluator = MetaEvaluator(
        test_task_sampler=tasks, n_test_tasks=2, n_test_episodes=3, **settings
    )
    algo = cls(task_sampler=tasks, episodes_per_trial=trial, meta_evaluator=evaluator)
    save(algo)
    return evaluator.evaluate(algo)


def trials(result, make=point):
    """Yield an env on each task, the seeds of its episodes, that of its noise, and its returns."""
    infos = result.episodes.episode_infos
    for i, task in enumerate(result.tasks):
        env, own = make(), infos['slot'] == i
        env.set_task(task)
        yield env, infos['seed'][own].tolist(), infos['noise_seed'][own][0], result.returns[i]


def play(agent, env, seeds):
    """Return each episode's return."""
    returns = np.zeros(len(seeds))
    for episode, seed in enumerate(seeds):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            agent.observe(observation, reward, terminated, truncated)
            returns[episode] += reward
            done = terminated or truncated
    return returns


class Exported:
    """An export, with the methods of an agent."""

    def __init__(self, path):
        if path.endswith('.tflite'):
            self.step = Interpreter(path).get_signature_runner()
            self.shapes = {name: x['shape'] for name, x in self.step.get_input_details().items()}
        elif path.endswith('.onnx'):
            import onnxruntime

            session = onnxruntime.InferenceSession(path)
            names = [output.name for output in session.get_outputs()]
            self.step = lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))
            self.shapes = {each.name: each.shape for each in session.get_inputs()}
        else:
            self.model = tf.saved_model.load(path)
            self.step = self.model.signatures['serving_default']
            self.shapes = {k: x.shape for k, x in self.step.structured_input_signature[1].items()}
        self.new_task()

    def new_task(self, place=0):
        self.inputs = {name: np.zeros(shape, 'f') for name, shape in self.shapes.items()}
        self.inputs['state'][-1] = place

    def call(self, **changes):
        given = self.inputs | changes
        outputs = self.step(**{name: np.asarray(given[name], 'f') for name in self.shapes})
        return {name: np.asarray(value) for name, value in outputs.items()}

    def act(self, observation):
        outputs = self.call(observation=observation)
        assert outputs['valid']
        self.inputs['state'] = outputs['next_state']
        return outputs['action'][()]

    def observe(self, observation, reward, terminated, truncated):
        done = terminated or truncated
        self.inputs |= {'next_observation': observation, 'reward': reward, 'done': done}


@pytest.mark.parametrize(
    ('cls', 'settings'),
    [
        *((cls, {}) for cls in META_LEARNERS),
        (PEARL, {'n_exploration_eps': 4}),
        (RL2PPO, {'n_exploration_eps': 0}),
        (RL2PPO, {'deterministic_exploration': True}),
        (RL2SAC, {'trial': 1}),
    ],
)
def test_the_loaded_agent_gets_the_evaluators_returns(cls, settings):
    assert {RL2PPO, RL2TRPO, RL2SAC, VariBAD, PEARL, MAMLPPO, MAMLTRPO} <= {*META_LEARNERS}
    result = evaluated(cls, **settings)
    agent = load_agent('run')
    assert agent.n_exploration_eps == result.n_exploration_eps
    for env, seeds, noise_seed, returns in trials(result):
        agent.new_task(seed=noise_seed)
        np.testing.assert_allclose(play(agent, env, seeds), returns, atol=1e-6)


@pytest.mark.parametrize('name', ['ppo', 'sac'])
def test_an_agent_that_does_not_adapt_has_no_noise_and_cannot_explore(name):
    save(*small_algo(name, point))
    assert len({*play(load_agent('run'), point(), [0, 0, 0])}) == 1
    with pytest.raises(ValueError, match='no use for exploring'):
        load_agent('run', n_exploration_eps=1)


def test_it_can_be_told_otherwise():
    evaluated(RL2PPO)
    usual, longer = (play(load_agent('run', n_exploration_eps=n), point(), [0] * 5) for n in (2, 3))
    assert (len({*usual}), len({*longer})) == (3, 4)
    quiet = [play(load_agent('run', True, seed=seed), point(), [0] * 5) for seed in (1, 2)]
    np.testing.assert_array_equal(*quiet)
    assert len({*quiet[0]}) == 5  # Its memory carries on.
    with pytest.raises(ValueError, match='no effect with deterministic=True'):
        load_agent('run', True, n_exploration_eps=1)


@pytest.mark.parametrize(
    ('cls', 'make', 'settings', 'path'),
    [
        (PEARL, point, {}, 'agent.tflite'),
        (PEARL, point, {}, 'agent'),
        (RL2SAC, point, {}, 'agent.tflite'),
        (VariBAD, point, {'deterministic_exploration': True}, 'agent.tflite'),
        (RL2PPO, point, {'n_exploration_eps': 0}, 'agent.tflite'),
        (RL2PPO, BanditEnv, {'n_exploration_eps': 9}, 'agent.tflite'),
    ],
)
def test_the_export_gets_the_evaluators_returns(cls, make, settings, path):
    result = evaluated(cls, make, **settings)
    env, seeds, noise_seed, returns = next(trials(result, make))
    agent = load_agent('run')
    agent.new_task(seed=noise_seed)
    agent.export(path)
    exported = Exported(path)
    assert 'noise' not in exported.shapes
    exported.new_task(place=1)  # The start of the evaluator's noise.
    np.testing.assert_allclose(play(exported, env, seeds), returns, atol=1e-4)

    if not settings:  # From zeros, each task has noise of its own, and then none.
        found = []
        for _ in range(3):
            exported.new_task()
            found.append(play(exported, env, [0] * 4))
        assert len({each[0] for each in found}) == 3
        assert all(each[1] != each[2] == each[3] for each in found)


def test_maml_is_exported_only_once_it_has_adapted():
    env, seeds, noise_seed, returns = next(trials(evaluated(MAMLPPO)))
    agent = load_agent('run')
    agent.new_task(seed=noise_seed)
    for seed in seeds[:2]:
        with pytest.raises(ValueError, match=r'has not adapted.*for 2 episodes'):
            agent.export('agent.tflite')
        play(agent, env, [seed])
    assert not Path('agent.tflite').exists()
    agent.export('agent.tflite')
    np.testing.assert_allclose(play(Exported('agent.tflite'), env, seeds[2:]), returns[2:], 1e-5)

    load_agent('run', n_exploration_eps=0).export('agent.tflite')
    assert abs(play(Exported('agent.tflite'), env, seeds[2:3])[0] - returns[2]) > 1e-4
    with pytest.raises(ValueError, match='a multiple of 2'):
        load_agent('run', n_exploration_eps=3)


@pytest.mark.parametrize('epoch', ['last', 'best'])
@pytest.mark.parametrize(
    'folder', sorted(STORED.glob('format_[12]/*')), ids=lambda p: p.parent.name + p.name
)
def test_a_stored_run_explores_as_it_was_evaluated(folder, epoch):
    exploring = {'pearl': 2, 'maml_ppo': 2, 'maml_trpo': 2, 'varibad': 1}
    expected = exploring.get(folder.name, int(folder.name.startswith('rl2')))
    agent = load_agent(folder, epoch=epoch)
    assert (agent.n_exploration_eps, agent.deterministic) == (expected, not expected)


@pytest.mark.parametrize('name', ['pearl', 'maml_ppo'])
def test_a_best_policy_that_was_copied_alone_still_explores(name):
    shutil.copytree(STORED / 'format_2' / name, 'run', ignore=shutil.ignore_patterns('last_*'))
    assert load_agent('run', epoch='best').n_exploration_eps == 2


@pytest.mark.parametrize('path', ['agent.tflite', 'agent'])
def test_an_export_reports_a_reading_that_is_not_finite_and_is_unharmed(path):
    evaluated(PEARL)
    load_agent('run').export(path)
    exported = Exported(path)
    play(exported, point(), [0])
    for name in ('observation', 'next_observation', 'reward', 'done'):
        for bad in (np.nan, np.inf, -np.inf):
            reading = np.zeros(exported.shapes[name], 'f')
            reading.flat[0] = bad
            outputs = exported.call(**{name: reading})
            assert not outputs['valid']
            assert not outputs['action'].any()
            np.testing.assert_array_equal(outputs['next_state'], exported.inputs['state'])
    assert exported.act(np.zeros(2)).all()


def test_a_plain_export_minds_its_observation_but_not_the_reward():
    save(*small_algo('ppo', BanditEnv))
    load_agent('run').export('agent.tflite')
    exported = Exported('agent.tflite')
    assert exported.call(reward=np.nan)['valid']
    outputs = exported.call(observation=np.full(exported.shapes['observation'], np.nan))
    assert (outputs['valid'], outputs['action']) == (False, 0)


@pytest.mark.parametrize('path', ['agent', 'agent.tflite', 'agent.onnx'])
def test_the_action_of_an_invalid_call_is_the_first_that_the_mask_allows(path):
    actions = spaces.MultiDiscrete([2, 4], start=[0, 10])
    save(*small_algo('ppo', lambda: ToyEnv(action_space=actions)))
    agent = load_agent('run')
    agent.needs_mask = True
    agent.export(path)
    exported = Exported(path)
    outputs = exported.call(observation=[np.nan, 0], action_mask=[0, 1, 0, 0, 1, 1])
    assert (outputs['valid'], outputs['action'].tolist()) == (False, [1, 12])
    outputs = exported.call(action_mask=[0, 0, 0, 1, np.nan, 1])
    assert (outputs['valid'], outputs['action'].tolist()) == (False, [0, 11])


def test_without_a_mask_each_part_of_an_invalid_calls_action_is_at_rest():
    parts = {'arm': spaces.Box(np.float32([1, -1]), 2), 'gear': spaces.Discrete(3, start=-1)}
    actions = spaces.Dict(parts, lamps=spaces.MultiBinary(2))
    save(*small_algo('ppo', lambda: ToyEnv(action_space=actions)))
    load_agent('run').export('agent')
    outputs = Exported('agent').call(observation=[np.nan, 0])
    assert [outputs[f'action_{name}'].tolist() for name in actions] == [[1, 0], -1, [0, 0]]


@pytest.mark.filterwarnings('ignore::RuntimeWarning')
def test_an_agent_refuses_a_reading_that_overflows_and_is_unharmed():
    save(*small_algo('rl2_ppo', point))
    agent = load_agent('run')
    agent.observe(agent.act(np.zeros(2)), 1e300, False, False)
    before = agent.state
    with pytest.raises(FloatingPointError, match='no finite action'):
        agent.act(np.zeros(2))
    np.testing.assert_array_equal(agent.state, before)


@pytest.mark.parametrize('cls', [RL2PPO, PEARL, MAMLPPO])
def test_the_evaluators_time_limit_holds_or_is_refused(cls):
    tasks = SetTaskSampler(lambda: PointEnv(never_done=True, max_episode_length=6))
    algo = cls(task_sampler=tasks, max_episode_length=3, episodes_per_trial=3)
    TFTrainer(show_progress=False).setup(algo)

    def lengths(limit):
        evaluator = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=1, max_episode_length=limit)
        return {*evaluator.evaluate(algo).episodes.lengths}

    assert [*map(lengths, (None, 2, 5, 6))] == [{3}, {2}, {5}, {6}]
    with pytest.raises(ValueError, match=r'is 7, but .* after 6 steps'):
        lengths(7)


@pytest.mark.parametrize('name', ['max_episode_length', 'seed', 'n_envs', 'n_workers'])
def test_the_evaluator_refuses_sampler_arguments_that_it_would_replace(name):
    where = {'sampler_cls': MultiprocessingSampler, 'sampler_args': {name: 2}, 'n_workers': 1}
    with pytest.raises(ValueError, match=name):
        MetaEvaluator(test_task_sampler=SetTaskSampler(point), **where)


def test_an_agents_latent_is_its_memory_without_its_last_inputs():
    agent = load_agent(STORED / 'format_2/rl2_sac')
    agent.act(np.ones(2))
    assert agent.state.shape == (7 + 8,)
    np.testing.assert_array_equal(agent.latent, agent.state[7:])

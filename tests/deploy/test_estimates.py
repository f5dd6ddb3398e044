"""What an agent takes its task to be, in Python and in each kind of export."""

import dataclasses

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from metarl_tf import TFTrainer, load_agent
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.algos import RL2PPO, RL2SAC
from metarl_tf.algos.shared import task_prediction
from metarl_tf.envs import BanditEnv, TankEnv
from metarl_tf.experiment import Budget, MetaEvaluator, SetTaskSampler
from tests.toys import ToyEnv, randomize, small_algo, train


class Thermometer(ToyEnv):
    """It shows the task's `kelvin` at the first step alone, and never its `hidden` numbers."""

    def __init__(self):
        space = spaces.Box(0, 400, (1,))
        super().__init__(space, limit=4, observation=Thermometer.reading)

    def reading(self):
        return np.float32([self.task['room']['kelvin'] if self.t == 0 else 300])

    def sample_tasks(self, n):
        rng = self.np_random
        return [
            {
                'room': {'kelvin': rng.uniform(280, 320), 'floor': int(rng.integers(3))},
                'hidden': rng.normal(size=(1, 2)),
                'name': 'lab',
            }
            for _ in range(n)
        ]

    task = None

    def reset(self, **arguments):
        self.task = self.task or self.sample_tasks(1)[0]
        return super().reset(**arguments)


@pytest.mark.usefixtures('no_xla')
@pytest.mark.parametrize(
    ('cls', 'settings', 'steps'),
    [
        (RL2PPO, {'meta_batch_size': 64, 'steps_per_update': 128}, 8000),
        (RL2SAC, {'n_train_steps': 25, 'buffer_batch_size': 32, 'steps_per_epoch': 1}, 4000),
    ],
)
def test_it_works_out_what_shows_and_no_more(cls, settings, steps):
    tasks = SetTaskSampler(Thermometer)
    algo = cls(task_sampler=tasks, **settings)
    train(algo, None, Budget(steps=steps), folder='run')
    result = MetaEvaluator(test_task_sampler=tasks).evaluate(algo)
    scores = dict(zip(result.estimates.names, result.estimates.r_squared(), strict=True))
    assert scores.pop('room.kelvin') > 0.9
    assert [*scores] == ['hidden[0][0]', 'hidden[0][1]', 'room.floor']
    assert max(scores.values()) < 0.2
    assert 'it works out room.kelvin' in str(result)

    agent = load_agent('run')
    assert agent.task_estimate is None
    agent.act([310.0])
    agent.observe([300.0], 1.0, False, True)
    assert agent.task_estimate['room']['kelvin'] == pytest.approx(310, abs=4)
    assert agent.task_estimate['hidden'].shape == (1, 2)
    agent.new_task()
    assert agent.task_estimate is None


@given(st.integers(1, 16), st.integers(0, 12), st.integers(0, 100))
def test_unmixing_gives_back_the_numbers_whatever_the_labels(size, n_labels, seed):
    numbers = np.random.default_rng(seed).normal(size=(3, size))
    targets = task_prediction.targets_of(numbers, size, [['a', 'b', 'c']] * n_labels)
    found = targets @ task_prediction.unmixing(size, size, n_labels)
    np.testing.assert_allclose(found, numbers, atol=1e-5)


@dataclasses.dataclass
class Load:
    mass: float
    places: list


def test_an_estimator_names_reads_and_rebuilds_any_nesting():
    parts = ((('mass',), ()), (('places', 1), (2,)))
    estimator = TaskEstimator(np.zeros((1, 3)), np.zeros(3), parts)
    assert estimator.names == ['mass', 'places[1][0]', 'places[1][1]']
    numbers = estimator.numbers_of(Load(2, ['door', [3, 4]]))
    np.testing.assert_equal(estimator.as_task(numbers), {'mass': 2, 'places': {1: np.r_[3, 4]}})
    np.testing.assert_equal(estimator.numbers_of({'mass': 1}), [1, np.nan, np.nan])
    assert TaskEstimator(np.zeros((1, 1)), np.zeros(1), (((), ()),)).as_task(np.r_[5.0]) == 5


def onnx_step(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    size = next(x.shape for x in session.get_inputs() if x.name == 'state')
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True)), size


def litert_step(path):
    runner = Interpreter(path).get_signature_runner()
    return runner, runner.get_input_details()['state']['shape']


def saved_model_step(path):
    function = tf.saved_model.load(path).signatures['serving_default']
    return function, function.structured_input_signature[1]['state'].shape


LOADERS = {'a.onnx': onnx_step, 'a.tflite': litert_step, 'a': saved_model_step}


def check_export(path, env, **options):
    """Play three episodes with the agent of `run`, and hold its export to each step."""
    agent = load_agent('run', deterministic=True, **options)
    agent.export(path)
    step, size = LOADERS[path](path)
    state, reward, done = np.zeros(size, np.float32), 0, False
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        while True:
            inputs = {'observation': agent.env_spec.observation_space.flatten(observation)}
            inputs |= {'reward': reward, 'done': done, 'state': state}
            outputs = step(**{name: np.asarray(x, np.float32) for name, x in inputs.items()})
            action, state = agent.act(observation), outputs['next_state']
            assert outputs['valid']
            np.testing.assert_allclose(outputs['action'], action, rtol=2e-3, atol=1e-4)
            assert ('task_estimate' in outputs) == (agent.estimator is not None)
            if agent.estimator is not None:
                expected = agent.estimator.numbers_of(agent.task_estimate)
                np.testing.assert_allclose(outputs['task_estimate'], expected, rtol=2e-3, atol=1e-3)
            observation, reward, terminated, truncated, _ = env.step(action)
            agent.observe(observation, reward, terminated, truncated)
            if done := terminated or truncated:
                break
    return step, inputs


def save_with_random_weights(family, **settings):
    algo = RL2PPO(task_sampler=SetTaskSampler(family), meta_batch_size=4, **settings)
    trainer = train(algo, None, 1, folder='run')
    randomize(algo.policy, 0.1)
    randomize(algo.task_predictor, 0.1)
    trainer.save()


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize(
    ('path', 'memory'),
    [
        *(('a.onnx', memory) for memory in ('gru', 'lstm', 'Transformer(16, 2, 2, 4)')),
        ('a.tflite', 'gru'),
        ('a', 'gru'),
    ],
)
def test_an_export_acts_and_estimates_as_the_agent_does(path, memory):
    def tank():
        return TankEnv(max_episode_length=4)

    save_with_random_weights(tank, memory=memory)
    step, inputs = check_export(path, tank())
    inputs['observation'][0] = np.nan
    outputs = step(**{name: np.asarray(x, np.float32) for name, x in inputs.items()})
    assert not outputs['valid']
    np.testing.assert_array_equal(outputs['next_state'], inputs['state'])


@pytest.mark.usefixtures('eager')
def test_onnx_has_discrete_actions_and_explores_with_its_own_noise():
    save_with_random_weights(BanditEnv)
    check_export('a.onnx', BanditEnv())
    load_agent('run').export('b.onnx')
    step, size = onnx_step('b.onnx')
    blank = dict.fromkeys(('reward', 'done'), np.zeros((), np.float32))
    blank |= {'observation': np.zeros(1, np.float32), 'state': np.zeros(size, np.float32)}
    assert len({step(**blank)['action'].item() for _ in range(30)}) > 2


@pytest.mark.parametrize('name', ['varibad', 'rl2_sac', 'sac'])
def test_other_methods_export_to_onnx(name):
    def make_env():
        return TankEnv(max_episode_length=3)

    algo, env = small_algo(name, make_env)
    trainer = TFTrainer('run', show_progress=False)
    trainer.setup(algo, env)
    randomize(algo.policy, 0.01)
    trainer.save()
    check_export('a.onnx', make_env())

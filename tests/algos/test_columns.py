"""The task, and columns of one's own, in the rows of a loss and in a baseline's paths."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.baselines import Baseline, ContinuousMLPBaseline, RecurrentBaseline
from metarl_tf.envs import RL2Env
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.ops.losses import masked_mean
from tests.toys import ToyEnv, progress, ragged, small_algo, small_policy, train, weights

SMALL = {'memory': 'GRU(8)', 'policy_args': {'encoder_sizes': (8,), 'head_sizes': (8,)}}
ONE_STEP = {'max_optimization_epochs': 1, 'n_minibatches': 1}


class Paying(ToyEnv):
    """Its task is one number from 100 to 200, which it pays at every step."""

    def __init__(self, **kwargs):
        super().__init__(reward=lambda env, action: env.task, **{'terminates': ragged} | kwargs)

    def sample_tasks(self, n):
        return self.np_random.uniform(100, 200, n).tolist()


def rows_seen(algo, env, n_epochs=1):
    """Train, and return the real steps of the last rows that the loss was given."""
    seen, loss = [], algo.loss
    algo.loss = lambda rows: seen.append(rows) or loss(rows)
    train(algo, env, n_epochs)
    rows = seen[-1]
    real = rows['mask'].numpy() > 0
    columns = {
        k: x for k, x in rows.items() if tf.is_tensor(x) and x.shape[: real.ndim] == real.shape
    }
    return rows, {name: x.numpy()[real] for name, x in columns.items()}


@pytest.mark.parametrize('name', ['rl2_ppo', 'rl2_trpo', 'varibad', 'maml_ppo'])
@pytest.mark.usefixtures('eager')
def test_each_step_has_its_own_task_standardised(name):
    steps = {'cg_iters': 1} if 'trpo' in name else ONE_STEP
    algo, env = small_algo(name, Paying, optimizer_args=steps)
    rows, steps = rows_seen(algo, env)
    assert rows['tasks'].shape == (*rows['mask'].shape, 1)
    drawn = np.unique(steps['rewards'])
    assert len(drawn) == algo.meta_batch_size
    expected = (steps['rewards'] - drawn.mean()) / drawn.std()
    np.testing.assert_allclose(steps['tasks'][:, 0], expected, atol=1e-4)


@dataclasses.dataclass
class Motor:
    name: str
    gain: float


@pytest.mark.parametrize(
    ('form', 'signs'),
    [
        (lambda x: {'b': np.array([[x, -x]], 'f'), 'a': {'mass': 3}, 'c': 'push'}, [0, 1, -1]),
        (lambda x: [Motor('left', -x), (x, [0.1, x])], [-1, 1, 0, 1]),
        (lambda x: np.full(5000, x), [1] * 5000),
        (lambda x: {'x': x, 'lost': np.nan, 'endless': np.inf}, [0, 0, 1]),
        (lambda x: f'task {x}', []),
        (lambda x: {'env': object(), 'data': b'12', 'none': None, 'empty': []}, []),
    ],
    ids=['a dict', 'a nest', 'thousands', 'not finite', 'names', 'no numbers'],
)
@pytest.mark.usefixtures('eager')
def test_a_task_of_any_form_gives_its_numbers(form, signs):
    tasks = SetTaskSampler(ToyEnv).fixed([form(x) for x in (1.0, 3.0)])
    algo = RL2PPO(task_sampler=tasks, meta_batch_size=2, optimizer_args=ONE_STEP, **SMALL)
    assert algo.task_size == len(signs)
    rows, _ = rows_seen(algo, None)
    assert rows['tasks'].shape == (2, 10, len(signs))
    assert sorted(rows['tasks'][:, 0].numpy().round(4).tolist()) == sorted(
        [signs, [-sign for sign in signs]]
    )


@pytest.mark.usefixtures('eager')
def test_a_task_of_another_form_than_the_rest_is_at_their_mean():
    class OneIsOdd(ToyEnv):
        def sample_tasks(self, n):
            return [{'x': [1, 1]}, {'x': [3, 3]}, {'x': [5]}, 'spare'][:n]

    algo, env = small_algo('rl2_ppo', OneIsOdd, optimizer_args=ONE_STEP)
    first = rows_seen(algo, env)[0]['tasks'][:, 0].numpy()
    np.testing.assert_allclose(sorted(first[:, 0]), [-(2**0.5), 0, 0, 2**0.5], atol=1e-5)


class Predicting(RL2PPO):
    saved = (*RL2PPO.saved, 'predictor')

    def __init__(self, weight=1.0, **kwargs):
        super().__init__(**kwargs)
        self.weight, self.predictor = weight, keras.layers.Dense(self.task_size)
        self.predictor.build((None, self.memory_size))

    def loss(self, rows):
        loss, metrics = super().loss(rows)
        memory = self.step_memory(rows)
        memory = self.weight * memory + (1 - self.weight) * tf.stop_gradient(memory)
        errors = tf.reduce_sum((self.predictor(memory) - rows['tasks']) ** 2, -1)
        error = masked_mean(errors[:, 1:], rows['mask'][:, 1:])
        return loss + error, metrics | {'TaskError': error}


def glimpse():
    """Show the task at the first step only, among noise, and pay nothing."""

    def observe(env):
        return np.float32([env.task * (env.t == 0), env.np_random.normal()])

    return ToyEnv(spaces.Box(-9, 9, (2,)), limit=6, reward=lambda e, a: 0.0, observation=observe)


@pytest.mark.usefixtures('no_xla')
def test_a_loss_on_the_task_teaches_the_memory_to_keep_it():
    def last_error(weight, **settings):
        set_seed(0)
        sizes = {'meta_batch_size': 32, 'episodes_per_trial': 1}
        settings |= sizes | SMALL | {'optimizer_args': {'learning_rate': 0.02}}
        algo = Predicting(weight, task_sampler=SetTaskSampler(glimpse), **settings)
        errors = []
        train(algo, None, 15, callbacks=[lambda _, row: errors.append(row['Policy/TaskError'])])
        return errors[-1]

    assert last_error(0.0) < 0.05  # The built-in loss does it, and this head only reads the memory.
    assert last_error(1.0, task_loss_weight=0) < 0.05  # So does the subclass's loss alone.
    assert last_error(0.0, task_loss_weight=0) > 0.4  # The control: only the head learns.


@pytest.mark.usefixtures('eager')
def test_the_statistics_resume_exactly_and_never_see_a_test_task():
    tasks = SetTaskSampler(Paying)
    evaluator = MetaEvaluator(test_task_sampler=tasks.fixed([1e9]), n_test_tasks=1)
    sizes = {'meta_batch_size': 3, 'optimizer_args': ONE_STEP, 'n_epochs_per_eval': 1}
    algo = Predicting(task_sampler=tasks, meta_evaluator=evaluator, **sizes | SMALL)
    trainer = train(algo, None, 1, folder='run')
    forks = [TFTrainer(name, show_progress=False) for name in ('fork', 'forgetful')]
    for fork in forks:
        fork.restore('run')
    forks[1].algo.task_moments = None
    for each in (trainer, *forks):
        each.resume(2)
    assert progress('run') == progress('fork') != progress('forgetful')
    np.testing.assert_array_equal(weights(forks[0].algo.predictor), weights(algo.predictor))
    assert algo.task_moments['count'] == 6
    assert 100 < algo.task_moments['mean'][0] < 200


@pytest.mark.parametrize('name', ['rl2_ppo', 'rl2_trpo'])
@pytest.mark.usefixtures('no_xla')
def test_a_critic_that_is_told_the_task_predicts_what_another_cannot(name):
    def explained(sees_task):
        set_seed(0)
        make = lambda: Paying(limit=1)  # noqa: E731
        sizes = {'meta_batch_size': 64, 'episodes_per_trial': 1}
        algo, env = small_algo(name, make, baseline=RecurrentBaseline(sees_task=sees_task), **sizes)
        train(algo, env, 12, folder=f'run{sees_task}')
        return float(dict(progress(f'run{sees_task}')[-1])['Baseline/ExplainedVariance'])

    assert explained(sees_task=True) > 0.8
    assert explained(sees_task=False) < 0.2


def test_a_told_critic_is_refused_where_there_are_no_tasks():
    with pytest.raises(ValueError, match=r"takes \['tasks'\], but PPO has only"):
        small_algo('ppo', ToyEnv, baseline=RecurrentBaseline(sees_task=True))


@pytest.mark.usefixtures('eager')
def test_a_critic_of_the_wrong_width_is_told_the_right_one():
    baseline = ContinuousMLPBaseline(RL2Env(ToyEnv()), num_tasks=3)
    with pytest.raises(ValueError, match='num_tasks must be 1'):
        train(*small_algo('rl2_ppo', ToyEnv, baseline=baseline))


def steps_taken(episodes):
    return {'taken': episodes.env_infos['t'], 'pair': np.stack([episodes.rewards] * 2, 1)}


def counting():
    return ToyEnv(terminates=ragged, reward=lambda env, a: env.t, info=lambda env: {'t': env.t})


@pytest.mark.parametrize('name', ['ppo', 'rl2_ppo', 'te_ppo', 'maml_ppo'])
@pytest.mark.usefixtures('eager')
def test_a_column_of_ones_own_keeps_in_step_with_the_others(name):
    algo, env = small_algo(name, counting, optimizer_args=ONE_STEP)
    algo.step_columns = steps_taken
    _, steps = rows_seen(algo, env)
    assert len(set(steps['rewards'])) > 2
    np.testing.assert_array_equal(steps['taken'], steps['rewards'])
    np.testing.assert_array_equal(steps['pair'][:, 1], steps['rewards'])


@pytest.mark.usefixtures('eager')
def test_a_baseline_of_ones_own_can_read_the_task_and_such_a_column():
    class Cheating(Baseline):
        inputs = ('tasks', 'taken')

        def predict(self, path):
            assert path['tasks'].shape == (len(path['taken']), 1)
            return path['taken']

        def fit(self, paths):
            pass

    class Counting(RL2PPO):
        baseline_inputs = (*RL2PPO.baseline_inputs, 'taken')
        step_columns = staticmethod(steps_taken)

    env = RL2Env(counting())
    parts = {'policy': small_policy(env, memory=True), 'baseline': Cheating(env)}
    tasks = SetTaskSampler(lambda: RL2Env(counting()))
    sizes = {'meta_batch_size': 3, 'episodes_per_trial': 1, 'optimizer_args': ONE_STEP}
    train(Counting(task_sampler=tasks, discount=0, **parts | sizes), None, 1, folder='run')
    assert dict(progress('run')[-1])['Baseline/ExplainedVariance'] == '1.0'


@pytest.mark.parametrize(
    ('columns', 'message'),
    [
        (lambda episodes: {'x': episodes.lengths}, r"'x' is int64 of shape \(8,\).*np\.repeat"),
        (lambda episodes: {'x': episodes.rewards.astype(str)}, 'must give numbers'),
        (lambda episodes: {'returns': episodes.rewards}, "'returns', which rows has already"),
        (lambda episodes: None, 'must return a dict'),
    ],
)
def test_a_column_that_cannot_be_one_is_refused(columns, message):
    algo, env = small_algo('rl2_ppo', ToyEnv)
    algo.step_columns = columns
    with pytest.raises((ValueError, TypeError), match=message):
        train(algo, env)


def test_a_policy_with_no_memory_has_no_memory_size():
    with pytest.raises(ValueError, match='step_features'):
        _ = small_algo('ppo', ToyEnv)[0].memory_size

"""No step is spent for nothing, and limits hold however long a run is asked to be."""

import time

import keras
import numpy as np
import pytest
from gymnasium import spaces

from metarl_tf import TFTrainer
from metarl_tf.algos import PPO, RL2PPO, Algorithm, NoveltyPPO
from metarl_tf.analysis import load_runs
from metarl_tf.experiment import Budget, SetTaskSampler
from metarl_tf.optimizers.descent import Descent
from metarl_tf.replay_buffer import PathBuffer
from tests.toys import ToyEnv, known_autoencoder, progress, small_algo, small_policy, train


def rates(folder='run'):
    return [float(dict(row)['Policy/LearningRate']) for row in progress(folder)]


def one_step_an_epoch(**settings):
    steps = {'learning_rate': 1.0, 'max_optimization_epochs': 1, 'n_minibatches': 1}
    return small_algo('ppo', ToyEnv, optimizer_args=steps | settings)


@pytest.mark.parametrize(
    'falling',
    [
        {'decay_epochs': 2},
        {'learning_rate': keras.optimizers.schedules.PolynomialDecay(1.0, 2, 0.0)},
    ],
)
@pytest.mark.usefixtures('no_xla')
def test_a_run_that_is_made_longer_goes_on_learning(falling):
    trainer = train(*one_step_an_epoch(**falling), 2, folder='run')
    trainer.resume(4, callbacks=[lambda *_: True])  # Its update has been traced already.
    with TFTrainer(show_progress=False) as trainer:
        trainer.restore('run')
        trainer.resume()
    # A Keras schedule counts whole steps, and its rate is logged after the step.
    expected = [1, 0.5, 0.5, 0.25] if 'decay_epochs' in falling else [0.5, 0, 0.5, 0]
    assert rates() == pytest.approx(expected)


@pytest.mark.usefixtures('eager')
def test_a_decay_that_outlasts_the_longer_run_is_left_alone():
    train(*one_step_an_epoch(decay_epochs=4), 1, folder='run').resume(4)
    assert rates() == pytest.approx([1, 0.75, 0.5, 0.25])


@pytest.mark.usefixtures('eager')
def test_one_that_does_not_is_stretched_no_further_than_to_the_new_end():
    train(*one_step_an_epoch(decay_epochs=4), 1, folder='run').resume(5)
    assert rates() == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])


@pytest.mark.usefixtures('eager')
def test_a_cosine_that_rounds_to_zero_before_the_runs_end_is_stretched_too():
    cosine = keras.optimizers.schedules.CosineDecay(1e-3, 20_000)
    trainer = train(*one_step_an_epoch(learning_rate=cosine), 1)
    trainer.algo.optimizer.keras_optimizer.iterations.assign(20_000)
    trainer.resume(2)
    assert trainer.algo.optimizer.rate == pytest.approx(5e-4, rel=0.01)


@pytest.mark.usefixtures('eager')
def test_more_epochs_at_a_rate_that_has_run_out_are_refused():
    trainer = train(*one_step_an_epoch(decay_epochs=1), 3, callbacks=[lambda *_: True])
    trainer.resume()
    for more in (4, Budget(steps=1000)):
        with pytest.raises(ValueError, match=r'fallen to zero.*warm_start'):
            trainer.resume(more)
    assert trainer.epochs_done == 3


@pytest.mark.parametrize('name', ['td3', 'rl2_sac'])
@pytest.mark.parametrize('length', [2, Budget(steps=100)])
def test_a_run_that_would_end_before_its_first_update_is_refused(name, length):
    with pytest.raises(ValueError, match=r'after 160 env steps.*after 161.*min_buffer_size'):
        train(*small_algo(name, ToyEnv, min_buffer_size=161), length, folder='run')


def test_so_is_a_budget_of_minutes_that_has():
    with pytest.raises(ValueError, match=r'spent after 80 env steps.*min_buffer_size'):
        train(*small_algo('td3', ToyEnv, min_buffer_size=500), Budget(minutes=1e-9))


@pytest.mark.usefixtures('eager')
def test_episodes_that_end_early_do_not_put_off_rl2_sacs_first_update():
    def short():
        return ToyEnv(terminates=lambda env: True)

    rows = []
    algo, env = small_algo('rl2_sac', short, min_buffer_size=80, n_train_steps=1)
    train(algo, env, callbacks=[lambda _, metrics: rows.append(metrics)])
    assert [row['QFunction/GradientSteps'] for row in rows] == [1, 2]
    assert [row['TotalEnvSteps'] for row in rows] == [80, 96]


def test_a_budget_of_steps_that_is_never_spent_is_refused():
    class Resting(Algorithm):
        policy = small_policy(ToyEnv())

        def train(self, trainer):
            for _ in trainer.step_epochs():
                pass

    with pytest.raises(ValueError, match='took no env step'):
        train(Resting(), ToyEnv(), Budget(steps=10))


@pytest.mark.parametrize('name', ['sac', 'rl2_sac', 'varibad', 'pearl'])
def test_a_budget_whose_replay_would_outgrow_the_memory_is_refused(name):
    buffer = {'replay_buffer': PathBuffer(10**12)}
    buffer = {'replay_buffer_size': 10**12} if name == 'pearl' else buffer
    with pytest.raises(ValueError, match='GB'):
        train(*small_algo(name, ToyEnv, **buffer), Budget(steps=10**12))


@pytest.mark.usefixtures('eager')
def test_a_budget_of_minutes_is_refused_once_an_epoch_has_shown_its_pace():
    algo, env = small_algo('td3', ToyEnv, replay_buffer=PathBuffer(10**14))
    with pytest.raises(ValueError, match='GB'):
        train(algo, env, Budget(minutes=1e12), folder='run')
    assert len(progress('run')) == 1


def test_a_batch_that_would_outgrow_the_memory_is_refused_before_it_is_sampled():
    camera = spaces.Box(0, 255, (200, 200, 3), np.uint8)
    env = ToyEnv(camera, limit=100_000)
    with pytest.raises(ValueError, match=r'40,000,000 steps.*GB'):
        train(PPO(env, small_policy(env)), env, batch_size=40_000_000)
    tasks = SetTaskSampler(lambda: ToyEnv(camera, limit=100_000))
    with pytest.raises(ValueError, match=r'40,000,000 steps.*GB'):
        train(RL2PPO(task_sampler=tasks, meta_batch_size=200), None)


@pytest.mark.usefixtures('no_xla')
def test_a_budget_lowers_the_rate_of_each_baseline():
    env = ToyEnv()
    algo = NoveltyPPO(env, small_policy(env), autoencoders=[known_autoencoder(env)])
    train(algo, env, Budget(steps=80))
    for baseline in (algo.baseline, algo.novelty_baseline):
        assert float(baseline.optimizer.keras_optimizer.learning_rate) == pytest.approx(5e-4)


@pytest.mark.parametrize('name', ['ppo', 'td3'])
@pytest.mark.usefixtures('no_xla')
def test_compiling_is_charged_to_no_budget(name, monkeypatch):
    def traced_for_an_hour(*args):
        late[0] += 3600
        return apply(*args)

    late, apply, clock = [0], Descent.apply, time.perf_counter
    monkeypatch.setattr(time, 'perf_counter', lambda: clock() + late[0])
    monkeypatch.setattr(Descent, 'apply', traced_for_an_hour)
    trainer = train(*small_algo(name, ToyEnv), 2, folder='run')
    first, second = load_runs('run')['Time/Compiling']
    assert first > 3600
    assert second == 0
    assert Budget(minutes=60).spent(trainer) < 1

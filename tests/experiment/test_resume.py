"""A resumed run equals an unbroken one, whatever broke it."""

import os
import shutil
import signal
import time
from pathlib import Path

import keras
import numpy as np
import pytest

from metarl_tf import TFTrainer, load_policy, set_seed
from metarl_tf.algos import RL2PPO, Algorithm
from metarl_tf.envs import PointEnv, RL2Env
from metarl_tf.experiment import SnapshotError
from tests.stored_runs.make import FROM_LOGS, LOG, actions_of
from tests.toys import (
    ALGORITHMS,
    Robot,
    progress,
    python,
    small_algo,
    small_policy,
    stateful_run,
    train,
    train_in_two_halves,
    train_stateful_run,
    weights,
)

SELDOM_COLLECTING = 'import gc; gc.set_threshold(50_000)'  # As conftest.py has it.
RESUME = """
import signal, sys
from metarl_tf import TFTrainer
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits 'ignore'.
for folder in sys.argv[2:]:
    trainer = TFTrainer()
    trainer.restore(folder)
    trainer.resume(int(sys.argv[1]))
"""
NO_XLA = """
import metarl_tf, tensorflow as tf
function = tf.function
tf.function = lambda *args, **kwargs: function(*args, **kwargs | {'jit_compile': False})
tf.config.optimizer.set_experimental_options({'disable_meta_optimizer': True})
"""


def resume(folder, n_epochs, into=None, **replacements):
    set_seed(99)
    trainer = TFTrainer(into, show_progress=False)
    trainer.restore(folder, **replacements)
    trainer.resume(n_epochs)
    return trainer


def assert_same_run(first, second):
    assert progress(first) == progress(second)
    assert weights(load_policy(first)).tobytes() == weights(load_policy(second)).tobytes()


UNDER_XLA = ('rl2_ppo', 'sac')


def moved(name):
    return f'déplacé ici [{name}]'


def assert_a_new_process_finishes(names, script):
    result = python('-c', SELDOM_COLLECTING + script, 6, *map(moved, names))
    assert 'Warning' not in result.stderr
    for name in names:
        assert len(progress(f'whole {name}')) == 6
        assert_same_run(f'whole {name}', moved(name))


def test_three_epochs_a_new_process_and_three_more_equal_six(trained_run):
    names = [name for name in ALGORITHMS if name not in UNDER_XLA]
    for name in names:
        trained_run(name, f'whole {name}')
        trained_run(name, moved(name), n_epochs=3)
    assert_a_new_process_finishes(names, NO_XLA + RESUME)


def test_so_do_they_under_xla():
    for name in UNDER_XLA:
        train_in_two_halves(name, moved(name), f'whole {name}')
    assert_a_new_process_finishes(UNDER_XLA, RESUME)


@pytest.mark.usefixtures('no_xla')
@pytest.mark.slow
def test_signals_leave_a_run_that_resumes_to_the_same_result():
    train_stateful_run('ppo', 'run', 10_000, [lambda trainer, metrics: True])
    codes = []
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        process = python('-c', NO_XLA + RESUME, 10_000, 'run', wait=False)
        for _ in range(4):
            assert process.stdout.readline(), process.stderr.read()
        if number == signal.SIGTERM:
            with pytest.raises(RuntimeError, match='another trainer'):
                resume('run', 10_000)
        time.sleep(0.003 * len(codes))
        os.kill(process.pid, number)
        try:
            process.communicate(timeout=60)
        finally:
            process.kill()
        codes.append(process.returncode)
    assert codes == [-2, -9, 143]
    total = len(progress('run')) + 2
    resume('run', total)
    train_stateful_run('ppo', 'whole', total)
    assert_same_run('run', 'whole')


def test_restoring_into_another_folder_forks_with_the_history(trained_run):
    trained_run('rl2_ppo', 'origin')
    before = {path: path.read_bytes() for path in Path('origin').rglob('*.*') if path.is_file()}
    resume('origin', 6, into='fork', from_epoch=5)
    assert_same_run('origin', 'fork')
    assert before == {path: path.read_bytes() for path in before}
    assert len(list(Path('fork/meta_test').iterdir())) == 3


@pytest.mark.usefixtures('no_xla')
def test_an_env_that_cannot_be_pickled_trains_and_resumes_when_given_again():
    for folder, n_epochs in [('whole', 4), ('run', 2)]:
        set_seed(0)
        seen = []
        with pytest.warns(UserWarning, match=r'restore\(run_dir, env=') as caught:
            train(
                *small_algo('ppo', Robot),
                n_epochs,
                folder=folder,
                callbacks=[
                    lambda *_, seen=seen: seen.append(sum('pickled' in str(w) for w in caught))
                ],
            )
        assert seen == [1] * n_epochs
    with pytest.raises(SnapshotError, match=r'could not be pickled.*env='):
        resume('run', 4)
    with pytest.warns(UserWarning, match='cannot be pickled'):
        resume('run', 4, env=Robot())
    assert_same_run('run', 'whole')


def test_replacements_stand_in_for_the_whole_file_of_pickles(trained_run):
    trained_run('rl2_ppo', 'whole')
    trained_run('rl2_ppo', 'run', n_epochs=3)
    set_seed(7)
    algo = stateful_run('rl2_ppo', None).algo
    for path in Path('run').rglob('objects.pkl'):
        path.unlink()
    with pytest.raises(SnapshotError, match='meta_evaluator='):
        resume('run', 6, task_sampler=algo.task_sampler)
    resume('run', 6, task_sampler=algo.task_sampler, meta_evaluator=algo.meta_evaluator)
    assert_same_run('run', 'whole')


class Drifting(Algorithm):
    """A user's algorithm that builds its own policy, and names its state."""

    saved = ('optimizer', 'total')

    def __init__(self, env, rate):
        self.policy, self.total = small_policy(env), 0.0
        self.optimizer = keras.optimizers.Adam(rate)
        self.optimizer.build(self.policy.trainable_variables)

    def train(self, trainer):
        for epoch in trainer.step_epochs():
            self.total += trainer.obtain_episodes(epoch).rewards.mean()
            self.total += self.policy.get_action(np.zeros(2))[0].sum()
            self.optimizer.apply([v + self.total for v in self.policy.trainable_variables])


def test_a_users_algorithm_resumes_exactly():
    for folder, n_epochs in [('whole', 4), ('run', 2)]:
        set_seed(0)
        env = PointEnv(max_episode_length=5)
        train(Drifting(env, 0.1), env, n_epochs, folder=folder)
    resume('run', 4)
    assert_same_run('run', 'whole')


class InTurn:
    """A user's task sampler that keeps count."""

    def __init__(self):
        self.count = 0

    def sample(self, n):
        self.count += n
        return [RL2Env(PointEnv((self.count - i, 0), max_episode_length=3)) for i in range(n)]


@pytest.mark.usefixtures('eager')
def test_a_users_task_sampler_carries_on_where_it_was():
    for folder, n_epochs in [('whole', 2), ('run', 1)]:
        set_seed(0)
        env = RL2Env(PointEnv())
        sizes = {'task_sampler': InTurn(), 'meta_batch_size': 2, 'episodes_per_trial': 2}
        sizes['optimizer_args'] = {'max_optimization_epochs': 1, 'n_minibatches': 1}
        algo = RL2PPO(env_spec=env, policy=small_policy(env, memory=True), **sizes)
        train(algo, None, n_epochs, folder=folder)
    assert resume('run', 2).algo.task_sampler.count == 4
    assert_same_run('run', 'whole')


@pytest.mark.slow
def test_a_script_that_is_gone_is_not_needed():
    Path('script.py').write_text("""
import keras
from metarl_tf import TFTrainer, configure, set_seed
from metarl_tf.algos import PPO
from metarl_tf.envs import PointEnv
from metarl_tf.policies import GaussianMLPPolicy

class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

class Windy(PointEnv):
    def step(self, action):
        return super().step(action + 0.01)

class Cautious(PPO):
    def surrogate(self, ratio, advantages):
        return 0.5 * super().surrogate(ratio, advantages)

configure(threads=1)
for folder, n_epochs in [('whole', 3), ('run', 1)]:
    set_seed(0)
    env = Windy(max_episode_length=5)
    trunk = keras.Sequential([Doubled(), keras.layers.Dense(3)])
    trainer = TFTrainer(folder)
    trainer.setup(Cautious(env, GaussianMLPPolicy(env, trunk=trunk)), env)
    trainer.train(n_epochs, 20)
""")
    python('script.py')
    Path('script.py').unlink()
    algo = resume('run', 3).algo
    assert type(algo).__name__ == 'Cautious'
    assert progress('run') == progress('whole')

    with pytest.raises(SnapshotError, match=r'Doubled.*custom_objects='):
        load_policy('whole')
    doubled = type(algo.policy.body.trunk.model.layers[0])
    policy = load_policy('whole', custom_objects={'Doubled': doubled})
    np.testing.assert_array_equal(weights(policy), weights(algo.policy))


STORED = sorted((Path(__file__).parents[1] / 'stored_runs').glob('format_*/*'))


def test_every_algorithm_has_a_stored_run():
    assert {folder.name for folder in STORED} == {*ALGORITHMS, *FROM_LOGS}


def name_of(folder):
    return f'{folder.parent.name}/{folder.name}'


@pytest.mark.parametrize('folder', STORED, ids=name_of)
def test_a_stored_run_opens_and_acts(folder):
    np.testing.assert_allclose(actions_of(folder), np.loadtxt(folder / 'actions.txt'), atol=1e-5)


NEW_COLUMNS = {'ActionChange', 'ActionsAtBounds'}
A_FEW = ('format_1/rl2_ppo', 'format_1/td3', 'format_2/pearl', 'format_2/varibad')


@pytest.mark.parametrize(
    'folder',
    [pytest.param(x, marks=() if name_of(x) in A_FEW else pytest.mark.slow) for x in STORED],
    ids=name_of,
)
@pytest.mark.usefixtures('no_xla')
def test_a_stored_run_resumes(folder):
    shutil.copytree(folder, 'run')
    shutil.copy(LOG, '.')
    before, expected = progress('run'), dict(progress(folder / 'continued')[-1])
    resume('run', len(before) + 1)
    for old, now in zip(before, map(dict, progress('run')), strict=False):
        assert [(key, now[key]) for key, _ in old] == old
    row = dict(progress('run')[-1])
    assert {key.rpartition('/')[2] for key in row.keys() - expected.keys()} <= NEW_COLUMNS
    # Conjugate gradients magnify the rounding that differs between CPUs, as AVX2 and AVX-512 do.
    tolerance = 5e-2 if 'trpo' in folder.name else 1e-2
    for key in row.keys() & expected.keys():
        wanted = pytest.approx(float(expected[key] or 0), rel=tolerance, abs=1e-3, nan_ok=True)
        assert float(row[key] or 0) == wanted, key


@pytest.mark.slow
def test_a_run_takes_its_own_threads_unless_others_were_chosen():
    train(*small_algo('ppo', PointEnv), 1, folder='run')
    code = """
import warnings
from metarl_tf import TFTrainer, configure
from metarl_tf.core import runtime
warnings.simplefilter('ignore')
configure(threads={})
TFTrainer().restore('run')
print(runtime.settings()['threads'])
"""
    assert [python('-c', code.format(x)).stdout.strip() for x in (None, 3)] == ['1', '3']

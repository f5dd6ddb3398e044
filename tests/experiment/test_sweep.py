import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.loopback import ray_cluster
from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import Algorithm
from metarl_tf.envs import PointEnv
from metarl_tf.experiment import SnapshotConfig, SnapshotError, sweep
from metarl_tf.experiment.grid import grid_points
from metarl_tf.policies import GaussianMLPPolicy
from tests.toys import progress, small_algo, train


def make_launcher():
    class Drift(Algorithm):
        """Its weights and its count show which epochs have really been done."""

        saved = ('count',)

        def __init__(self, policy, step):
            self.policy, self.step, self.count = policy, step, 0

        def train(self, trainer):
            for epoch in trainer.step_epochs():
                bias = self.policy.head.mean_layer.biases[0]
                bias.assign(bias + self.step * trainer.obtain_episodes(epoch).rewards.mean())
                self.count += 1

    def launcher(ctxt, step, note, seed):
        def trouble(trainer, metrics):
            with Path(ctxt.snapshot_dir, 'epochs').open('a') as file:
                file.write(str(trainer.epochs_done))
            if trainer.epochs_done == 2 and step == 0.2:
                raise ValueError(note)
            if trainer.epochs_done == 2 and step == 0.3:
                os._exit(1)

        env = PointEnv(max_episode_length=5)
        algo, trainer = Drift(GaussianMLPPolicy(env, hidden_sizes=()), step), TFTrainer(ctxt)
        trainer.setup(algo, env)
        trainer.train(4, 10, callbacks=[] if note is None else [trouble])
        return {'count': algo.count, 'note': note}

    return launcher


@pytest.mark.slow
def test_a_sweep_survives_failures_skips_what_finished_and_resumes_the_rest():
    launcher, grid = make_launcher(), {'step': [0.1, 0.2, 0.3], 'note': ['=1+1']}
    with pytest.warns(UserWarning, match='2 of 3 runs failed'):
        table = sweep(wrap_experiment(launcher), grid, seeds=[5], log_dir='s', n_workers=3)
    assert list(table.status) == ['finished', 'failed', 'failed']
    assert list(table.error[1:].str[:16]) == ['ValueError: =1+1', 'Its process was ']
    assert 'Traceback' in Path(table.folder[1], 'output.log').read_text()

    # On Ray this time, and with a launcher that is not decorated.
    with ray_cluster(2) as cluster:
        table = sweep(launcher, grid, seeds=[5], log_dir='s', address=cluster.address)
    assert list(table.status) == ['finished'] * 3
    assert list(table['count']) == [4] * 3  # The launcher's own objects hold the resumed state.
    assert list(table.TotalEnvSteps) == [40] * 3
    assert [Path(folder, 'epochs').read_text() for folder in table.folder] == ['1234'] * 3
    stored = pd.read_csv('s/results.csv')
    assert set(stored.note) == set(stored['result/note']) == {"'=1+1"}
    for step, folder in zip(table.step, table.folder, strict=True):
        set_seed(5)
        launcher(SnapshotConfig('alone'), step, None, 5)
        assert progress(folder) == progress('alone')


@pytest.mark.parametrize(
    ('grid', 'seeds', 'message'),
    [
        ({'step': 0.1, 'note': [1]}, [1], 'must be a list'),
        ({'stepp': [1], 'note': [1]}, [1], 'does not fit'),
        ({'step': [1, 1], 'note': [1]}, [1], 'share the folder'),
        ({'step': [1], 'note': [1], 'seed': [1]}, [1], 'seeds='),
        ({'step': [1], 'note': [1]}, 3, 'seeds must be a list'),
        ({'step': range(10**6), 'note': range(10**6)}, [1], 'at most 100,000'),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_made(grid, seeds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(make_launcher(), grid, seeds)
    assert not list(Path().iterdir())


@given(st.lists(st.text().filter(lambda text: ' at 0x' not in text), min_size=1, unique=True))
def test_every_value_gets_a_folder_of_its_own_inside_the_sweeps(values):
    names = list(grid_points({'x': values}, [1]))
    assert len(names) == len(values)
    assert all(name.count('/') == 1 and name.startswith('x=') and len(name) < 130 for name in names)


@pytest.mark.usefixtures('no_xla')
def test_a_script_that_resumes_by_itself_refuses_other_settings():
    config = SnapshotConfig('run', resume=True)
    train(*small_algo('trpo', PointEnv), 1, folder=config)
    for seed, changes, message in ((0, {'discount': 0.5}, 'discount was 0.99'), (1, {}, 'seed')):
        set_seed(seed)
        with pytest.raises(SnapshotError, match=message):
            train(*small_algo('trpo', PointEnv, **changes), 2, folder=config)
    assert len(progress('run')) == 1

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from metarl_tf import TFTrainer, load_agent, load_policy
from metarl_tf.algos import Algorithm
from metarl_tf.experiment import SnapshotConfig, SnapshotError, Snapshotter
from tests.toys import ToyEnv, progress, small_policy, train

pytestmark = pytest.mark.usefixtures('no_xla')


class Counting(Algorithm):
    """Its policy's greedy action is a tenth of the epochs done. The best is 0.3."""

    def __init__(self, policy):
        self.policy = policy

    def train(self, trainer):
        for epoch in trainer.step_epochs():
            trainer.obtain_episodes(epoch)
            self.policy.head.mean_layer.biases[0].assign([(epoch + 1) / 10])


def near_best(env, action):
    return -abs(action[0] - 0.3)


def run(n_epochs, config='run', **kwargs):
    env = ToyEnv(reward=near_best)
    policy = small_policy(env, init_std=1e-4, output_w_init='zeros')
    return train(Counting(policy), env, n_epochs, folder=config, **kwargs)


def epochs_in(folder, **kwargs):
    return round(10 * load_agent(folder, **kwargs).act(np.zeros(2))[0])


def resume(n_epochs, **kwargs):
    trainer = TFTrainer('run', show_progress=False)
    trainer.restore('run', **kwargs)
    trainer.resume(n_epochs)


def kept(folder='run'):
    names = sorted(path.name for path in Path(folder, 'snapshots').glob('*'))
    return [name.replace('_00000', ' ').partition('.')[0] for name in names]


@pytest.mark.parametrize(
    ('mode', 'gap', 'expected'),
    [
        ('last', 1, ['best 3', 'last 4', 'last 5']),
        ('all', 1, ['best 3', *(f'epoch {i}' for i in range(6))]),
        ('gap', 2, ['best 3', 'epoch 0', 'epoch 2', 'epoch 4']),
        ('gap_and_last', 3, ['best 3', 'epoch 0', 'epoch 3', 'last 4', 'last 5']),
        ('none', 1, []),
    ],
)
def test_each_mode_keeps_what_it_says(mode, gap, expected):
    run(5, SnapshotConfig('run', mode, gap))
    assert kept() == expected
    for kind, epoch in map(str.split, expected):
        assert epochs_in('run', epoch='best' if kind == 'best' else int(epoch)) == int(epoch)


def test_saved_snapshots_and_the_best_outlast_a_resume():
    trainer = run(5, callbacks=[lambda trainer, _: trainer.epochs_done == 1 and trainer.save()])
    trainer.save()
    resume(8)
    assert kept() == ['best 3', 'epoch 1', 'epoch 5', 'last 7', 'last 8']


def test_a_gap_resume_drops_the_rows_that_it_repeats():
    run(5, SnapshotConfig('run', 'gap', 3))
    before = progress('run')
    resume(5)
    assert progress('run') == before


def test_nothing_is_lost_to_a_fresh_run_or_to_going_back(capsys):
    run(4)
    Path('run/notes.txt').write_text('mine')
    trainer = TFTrainer('run')
    trainer.setup(Counting(small_policy(ToyEnv())), ToyEnv())
    trainer.train(2, 5)
    assert 'moved the run that was there aside' in capsys.readouterr().out
    assert (epochs_in('run/earlier/1'), len(progress('run/earlier/1'))) == (4, 4)
    assert Path('run/notes.txt').read_text() == 'mine'
    Path('run/meta_test').mkdir()
    for epoch in (1, 2):
        Path(f'run/meta_test/epoch_00000{epoch}.npz').touch()
    resume(1, from_epoch=1)
    assert [path.name for path in Path('run/meta_test').iterdir()] == ['epoch_000001.npz']
    assert Path('run/earlier/2/meta_test/epoch_000002.npz').exists()
    assert (len(progress('run')), len(progress('run/earlier/2'))) == (1, 2)
    assert (epochs_in('run'), epochs_in('run/earlier/2')) == (1, 2)


def test_a_restored_run_does_not_write_over_one_that_replaced_it():
    run(2)
    trainer = TFTrainer('run')
    trainer.restore('run')
    run(3)
    with pytest.raises(SnapshotError, match='Another run'):
        trainer.resume(5)


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize('name', ['manifest.json', 'arrays.npz', 'objects.pkl'])
def test_a_damaged_file_is_named_and_the_last_whole_snapshot_is_used(name):
    run(3)
    path = Path('run/snapshots/last_000003', name)
    data = path.read_bytes()
    positions = np.random.default_rng(0).integers(25, len(data), 15)
    for damaged in [b'', data[: len(data) // 2], *(flip(data, i) for i in positions)]:
        path.write_bytes(damaged)
        trainer = TFTrainer()
        with pytest.warns(UserWarning, match=f'last_000003/{name} is damaged.*last_000002'):
            trainer.restore('run')
        assert trainer.epochs_done == 2
    shutil.copytree('run', 'alone')
    shutil.rmtree('alone/snapshots/last_000002')
    with pytest.raises(SnapshotError, match=f'{name} is damaged.*no whole snapshot'):
        TFTrainer().restore('alone')
    trainer.resume(4)
    assert (epochs_in('run'), len(progress('run'))) == (4, 4)


def test_a_write_that_fails_at_any_point_is_explained_and_the_run_resumes(monkeypatch):
    run(3, 'whole')
    run(1, 'start')
    real = os.fsync
    for failing in range(1, 100):
        shutil.rmtree('run', ignore_errors=True)
        shutil.copytree('start', 'run')
        calls = []

        def fsync(descriptor, calls=calls, failing=failing):
            calls.append(real(descriptor))
            if len(calls) >= failing:
                raise OSError(errno.ENOSPC, 'No space left on device')

        monkeypatch.setattr(os, 'fsync', fsync)
        try:
            resume(2)
        except OSError as error:
            message = str(error)
        else:
            break
        finally:
            monkeypatch.setattr(os, 'fsync', real)
        assert 'No space left on device. Snapshots that were already there are intact' in message
        resume(3)
        assert (progress('run'), epochs_in('run')) == (progress('whole'), 3)
    assert 10 < failing < 99


def test_a_second_trainer_is_refused_only_while_the_first_trains():
    def intrude(trainer, metrics):
        with pytest.raises(RuntimeError, match='another trainer is writing'):
            run(1)
        assert epochs_in('run') == trainer.epochs_done

    with run(2, callbacks=[intrude]):
        resume(3)
    assert len(progress('run')) == 3


@pytest.mark.parametrize('load', [load_agent, load_policy, TFTrainer().restore])
def test_a_folder_that_cannot_be_loaded_gets_its_cause_and_remedy(load):
    with pytest.raises(FileNotFoundError, match=r'no folder run\. Give the snapshot_dir'):
        load('run')
    Path('run').mkdir()
    with pytest.raises(SnapshotError, match=r'holds no snapshot\. Give the snapshot_dir'):
        load('run')
    run(1)
    path = Path('run/snapshots/last_000001/manifest.json')
    path.write_text(json.dumps(json.loads(path.read_text()) | {'format_version': 99}))
    with pytest.raises(SnapshotError, match=r'format 99, which is newer.*Upgrade metarl_tf'):
        load('run')


def test_a_snapshotter_can_be_used_alone():
    snapshotter = Snapshotter('run', 'gap', 2)
    for itr in range(4):
        snapshotter.save_snapshot(itr, {'file': np.arange(itr), 'function': lambda n=itr: n})
    assert snapshotter.load()['file'].tolist() == [0, 1]
    assert snapshotter.load('run', 0)['function']() == 0
    with pytest.raises(SnapshotError, match='Its latest are after 0, 2'):
        snapshotter.load(itr=1)

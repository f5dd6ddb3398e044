"""Every algorithm gives the same run under every sampler, even if that changes at each epoch."""

import shutil

import pytest

from benchmarks.loopback import ray_cluster
from metarl_tf import TFTrainer, set_seed
from metarl_tf.experiment import SnapshotConfig
from metarl_tf.sampler import LocalSampler, MultiprocessingSampler, RaySampler
from tests.toys import ALGORITHMS, batch_size_of, progress, stateful_run, weights

pytestmark = [pytest.mark.usefixtures('no_xla'), pytest.mark.filterwarnings('ignore:There are')]


@pytest.mark.parametrize('names', [ALGORITHMS[:5], ALGORITHMS[5:]], ids=' '.join)
@pytest.mark.slow
def test_a_run_that_moves_between_samplers_equals_a_local_one(names):
    with ray_cluster(2) as cluster:
        places = [
            {'sampler_cls': MultiprocessingSampler, 'n_workers': 3},
            {'sampler_cls': RaySampler, 'sampler_args': {'address': cluster.address}},
            {'sampler_cls': MultiprocessingSampler, 'n_workers': 1},
        ]
        for name in names:

            def copy(trainer, metrics, name=name):
                if trainer.epochs_done == 1:
                    shutil.copytree(f'whole {name}', name)

            whole = stateful_run(name, f'whole {name}')
            algo, env, worker = whole.algo, whole.sampler.envs, type(whole.sampler.worker)
            whole.train(5, batch_size_of(algo), callbacks=[copy])
            expected = weights(algo.policy).tobytes()
            # At first this winds the algorithm back, so any state that it missed would show.
            for epochs, where in zip((2, 3, 5), places, strict=True):
                trainer = TFTrainer(SnapshotConfig(name, resume=True), show_progress=False)
                trainer.setup(algo, env, worker_class=worker, **where)
                trainer.train(epochs, batch_size_of(algo))
            assert progress(name) == progress(f'whole {name}'), name
            assert weights(algo.policy).tobytes() == expected


def test_restore_moves_a_run_to_another_sampler(trained_run):
    trained_run('ppo', 'whole', n_epochs=3)
    set_seed(7)
    where = {'sampler_cls': MultiprocessingSampler, 'sampler_args': {'timeout': 50}}
    stateful_run('ppo', 'moved', **where).train(1, 40)
    trainer = TFTrainer(show_progress=False)
    with pytest.raises(ValueError, match='n_envs is part of the run'):
        trainer.restore('moved', sampler_args={'n_envs': 9})
    trainer.restore('moved', n_workers=3)
    assert (trainer.sampler.arguments['timeout'], trainer.sampler.n_workers) == (50, 3)
    trainer.resume(2)
    trainer.restore('moved', sampler_cls=LocalSampler)
    trainer.resume(3)
    assert type(trainer.sampler) is LocalSampler
    assert progress('moved') == progress('whole')

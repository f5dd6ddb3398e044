"""Where the rollout loop runs makes no difference, whatever happens to the workers."""

import os
import random
import signal
import socket
import sys
import threading
import time
import warnings
from concurrent.futures import Future
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest

from benchmarks.loopback import ray_cluster, ray_on_loopback
from metarl_tf import TFTrainer, set_seed
from metarl_tf.core.engines import _LocalProcess
from metarl_tf.envs import PointEnv, RL2Env
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler
from metarl_tf.policies import GaussianMLPPolicy
from metarl_tf.sampler import (
    FragmentWorker,
    LocalSampler,
    MultiprocessingSampler,
    RaySampler,
)
from metarl_tf.sampler.parallel import remote
from metarl_tf.saving import get_state, set_state
from tests.toys import (
    Robot,
    progress,
    python,
    randomize,
    small_algo,
    small_policy,
    train,
)

pytestmark = pytest.mark.usefixtures('no_xla')


def point(on_step=lambda env: None, on_close=lambda: None, **kwargs):
    """Return the constructor of an env that a worker can load without this module."""

    class Hooked(PointEnv):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, info | {'pid': os.getpid()} | (on_step(self) or {})

        def close(self):
            on_close()

    return lambda: Hooked(**{'max_episode_length': 6} | kwargs)


def once(marker, act):
    """Return a hook that acts in mid-episode, in one worker, the first time that it can."""
    marker, trainer = Path(marker).absolute(), os.getpid()

    def hook(env):
        if env.elapsed_steps == 3 and os.getpid() != trainer and marker.exists():
            try:
                marker.unlink()
            except FileNotFoundError:
                return
            act()

    return hook


def batches(sampler, *sizes):
    try:
        return [sampler.obtain_samples(0, size) for size in sizes or [None]]
    finally:
        sampler.shutdown_worker()


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        for name in ('observations', 'actions', 'rewards', 'lengths'):
            assert getattr(one, name).tobytes() == getattr(other, name).tobytes()


def alive(pids):
    running = (psutil.Process(int(pid)) for pid in pids if psutil.pid_exists(int(pid)))
    return [process for process in running if process.status() != psutil.STATUS_ZOMBIE]


def test_a_worker_has_no_tensorflow_one_thread_and_no_gpu_and_leaves_tidily():
    def look(env):
        import threadpoolctl

        threads = max(pool['num_threads'] for pool in threadpoolctl.threadpool_info())
        gpus = os.environ['CUDA_VISIBLE_DEVICES']
        return {'seen': f'{"tensorflow" in sys.modules} {threads} [{gpus}]'}

    folder = Path.cwd()
    make = point(look, lambda: (folder / f'closed {os.getpid()}').touch(), max_episode_length=1)
    (batch,) = batches(MultiprocessingSampler(small_policy(make()), make(), n_envs=4, n_workers=2))
    assert set(batch.env_infos['seen']) == {'False 1 []'}
    assert len(pids := set(batch.env_infos['pid']) - {os.getpid()}) == 2
    assert all(Path(f'closed {pid}').exists() for pid in pids)
    assert not alive(pids)


def test_a_worker_that_evaluates_has_no_tensorflow_either():
    seen = Path('seen').absolute()
    make = point(lambda env: seen.with_name(f'{"tensorflow" in sys.modules} {os.getpid()}').touch())
    train(*small_algo('td3', make), 1, 6, sampler_cls=MultiprocessingSampler, n_workers=1)
    assert [path.name for path in Path().glob('True *')] == [f'True {os.getpid()}']
    assert len(list(Path().glob('False *'))) == 1


def test_wide_layers_sum_in_the_same_order_on_any_number_of_threads():
    import threadpoolctl

    policy = randomize(GaussianMLPPolicy(PointEnv(), hidden_sizes=(1000, 1030)), 0.03)
    found = []
    for threads in (1, 2):
        with threadpoolctl.threadpool_limits(threads):
            found.append(batches(LocalSampler(policy, point(), n_envs=2)))
    assert_same(*found)


def test_a_keras_trunk_goes_to_the_workers_with_its_new_weights():
    class Double(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    trunk = keras.Sequential([keras.Input((2,)), Double(), keras.layers.Dense(3)])
    policy = small_policy(PointEnv(), trunk=trunk)
    local = LocalSampler(policy, point(), n_envs=2)
    parallel = MultiprocessingSampler(policy, point(), n_envs=2, n_workers=1)
    for _ in range(2):
        expected, found = (each.obtain_samples().agent_infos['mean'] for each in (local, parallel))
        np.testing.assert_allclose(found, expected, atol=1e-6)
        randomize(policy)
    parallel.shutdown_worker()


@pytest.mark.parametrize('late', [False, True])
def test_envs_that_draw_from_the_global_generators_are_independent_of_their_company(late):
    class Ambient(PointEnv):
        def __init__(self):
            super().__init__(np.random.uniform(size=2), max_episode_length=9)

        def step(self, action):
            draws = not late or self.elapsed_steps > 5
            return super().step(action + (np.random.normal() * random.random() / 9 if draws else 0))

    policy, fragments = small_policy(PointEnv()), {'worker_class': FragmentWorker, 'n_envs': 3}
    before = np.random.get_state()[1].copy(), random.getstate()
    expected = batches(local := LocalSampler(policy, Ambient, **fragments), 12, 9, 12)
    assert np.array_equal(np.random.get_state()[1], before[0])
    assert random.getstate() == before[1]
    parallel = MultiprocessingSampler(policy, Ambient, n_workers=2, **fragments)
    assert_same(batches(parallel, 12, 9, 12), expected)
    set_state(resumed := LocalSampler(policy, Ambient, **fragments), get_state(local))
    with warnings.catch_warnings(action='error'):
        assert_same(batches(resumed, 12), batches(local, 12))


def test_a_meta_evaluator_gives_the_same_in_processes_of_its_own_or_of_the_algorithm():
    make = point()
    tasks = SetTaskSampler(lambda: RL2Env(make()))
    algo, env = small_algo('rl2_ppo', make)
    tests = {'test_task_sampler': tasks, 'n_test_tasks': 5}
    expected = MetaEvaluator(**tests).evaluate(algo)
    own = MetaEvaluator(**tests, sampler_cls=MultiprocessingSampler, n_workers=2).evaluate(algo)
    with TFTrainer() as trainer:
        trainer.setup(algo, env, sampler_cls=MultiprocessingSampler, n_workers=2)
        training = set(trainer.obtain_episodes(0).env_infos['pid'])
        shared = MetaEvaluator(**tests).evaluate(algo)
        assert set(shared.episodes.env_infos['pid']) == training
        assert len(alive(training)) == 2
    assert not alive([*training, *own.episodes.env_infos['pid']])
    assert_same([own.episodes, shared.episodes], [expected.episodes] * 2)


def survives(act, message, **setup):
    """Check that a run whose worker is lost in its second epoch equals an undisturbed one."""
    for folder, where in (('calm', {}), ('troubled', setup)):
        set_seed(1)
        algo, env = small_algo('td3', point(once('armed', act)), n_envs=4)
        arm = [lambda trainer, _: Path('armed').touch() if trainer.epochs_done == 1 else None]
        Path('armed').unlink(missing_ok=True)
        with warnings.catch_warnings(record=True, action='always') as caught:
            train(algo, env, 3, 20, folder, arm, **where)
    assert [
        str(each.message)[: len(message)] for each in caught if 'worker' in str(each.message)
    ] == [message]
    assert progress('troubled') == progress('calm')


@pytest.mark.parametrize(
    ('act', 'message'),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 'A worker died'),
        (lambda: time.sleep(100), 'A worker gave no answer in 3 s'),
    ],
    ids=['killed', 'hung'],
)
def test_a_worker_that_is_lost_in_mid_rollout_changes_nothing(act, message):
    where = {'sampler_cls': MultiprocessingSampler, 'n_workers': 2, 'sampler_args': {'timeout': 3}}
    survives(act, message, **where)


def test_a_worker_that_dies_just_as_it_is_looked_at_is_replaced(monkeypatch):
    class DiesUnseen(Future):
        looks = 0

        def done(self):
            self.looks += 1
            return self.looks > 1

    def submit(process, function, *args):
        if function is remote.serve and not doomed:
            doomed.append(DiesUnseen())
            doomed[0].set_exception(OSError('gone'))
            return doomed[0]
        return really_submit(process, function, *args)

    doomed, really_submit = [], _LocalProcess.submit
    monkeypatch.setattr(_LocalProcess, 'submit', submit)
    policy = small_policy(PointEnv())
    with pytest.warns(UserWarning, match='A worker died'):
        found = batches(MultiprocessingSampler(policy, [point()]))
    assert_same(found, batches(LocalSampler(policy, [point()])))


@pytest.mark.filterwarnings('ignore:A worker')
def test_a_share_that_always_fails_is_given_up():
    tally = Path('tally').absolute()

    def crash(env):
        tally.write_text(tally.read_text() + 'x')
        os._exit(1)

    tally.touch()
    sampler = MultiprocessingSampler(small_policy(PointEnv()), [point(crash)], max_retries=1)
    with pytest.raises(RuntimeError, match='failed 2 times'):
        sampler.obtain_samples()
    assert tally.read_text() == 'xx'


@pytest.mark.parametrize('sampler_cls', [LocalSampler, MultiprocessingSampler])
def test_an_envs_exception_comes_back_once_with_its_traceback_and_its_task(sampler_cls):
    class Odd(ArithmeticError):
        def __init__(self, first, second):
            super().__init__(f'{first} and {second}')

    tally = Path('tally').absolute()

    def break_a_joint(env):
        if env.goal[0] == 7 and env.elapsed_steps == 2:
            tally.write_text(tally.read_text() + 'x')
            raise Odd('this', 'that') if env.goal[1] else KeyError('joint')

    for goal, kind, text in (((7, 0), KeyError, 'joint'), ((7, 1), Exception, 'this and that')):
        tally.write_text('')
        tasks = SetTaskSampler(point(break_a_joint)).fixed([{'goal': (1, 1)}, {'goal': goal}])
        with pytest.raises(kind, match=text) as caught:
            batches(sampler_cls(small_policy(PointEnv()), tasks.updates))
        assert 'break_a_joint' in str(caught.getrepr())
        assert 'step 2 of an episode (env slot 1' in caught.value.__notes__[0]
        assert f"{{'goal': {goal}}}" in caught.value.__notes__[0]
        assert tally.read_text() == 'x'


def test_what_cannot_work_is_refused_early_and_idle_workers_are_told_of():
    algo, _ = small_algo('ppo', PointEnv)
    with pytest.raises(TypeError, match=r'cannot be sent to a worker.*a function that builds'):
        TFTrainer().setup(algo, Robot(), sampler_cls=MultiprocessingSampler)
    for bad in ({'n_workers': 0}, {'n_workers': 10**6}, {'timeout': -1}, {'address': 'no port'}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            RaySampler(algo.policy, PointEnv(), **bad)
    with pytest.warns(UserWarning, match='Add sampler_cls=MultiprocessingSampler'):
        TFTrainer().setup(algo, PointEnv(), n_workers=2)
    with pytest.warns(UserWarning, match='1 env slots'):
        batches(MultiprocessingSampler(algo.policy, [PointEnv()], n_workers=5))


UNGUARDED = """
import os, sys, time
from pathlib import Path
from types import SimpleNamespace
from metarl_tf import EnvSpec
from metarl_tf.envs import PointEnv
from metarl_tf.core.moments import Statistics
from metarl_tf.sampler import MultiprocessingSampler, RaySampler

class Still:
    state_size = 0
    def noise(self, seed):
        return iter(lambda: 0, 1)
    def step(self, observations, state, noise):
        return 0 * observations, state, {}

class Stuck(PointEnv):
    def step(self, action):
        Path(FOLDER, f'worker {os.getpid()}').touch()
        sum(range(10**12))  # Holds on to the GIL.

FOLDER, env = os.getcwd(), PointEnv()
spec = EnvSpec(env.observation_space, env.action_space)
policy = SimpleNamespace(actor=Still, env_spec=spec, statistics=Statistics())
where = {'address': address for address in sys.argv[1:]}
cls = RaySampler if where else MultiprocessingSampler
cls(policy, lambda: Stuck(), n_envs=2, n_workers=2, **where).obtain_samples()
"""


def assert_workers_die_with_a_script(*arguments):
    Path('script.py').write_text(UNGUARDED)
    trainer = python('script.py', *arguments, wait=False)
    while len(workers := [path.name.split()[1] for path in Path().glob('worker *')]) < 2:
        assert trainer.poll() is None, trainer.stderr.read()
        time.sleep(0.05)
    processes = alive(workers) + psutil.Process(trainer.pid).children(recursive=True)
    trainer.kill()
    trainer.wait()
    deadline = time.monotonic() + 10
    while (left := alive(process.pid for process in processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert not left


def test_no_worker_outlives_a_script_that_has_no_guard_and_is_killed():
    assert_workers_die_with_a_script()


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(('127.0.0.1', 0))
        address = f'127.0.0.1:{unused.getsockname()[1]}'
        with pytest.raises(ConnectionError, match=f'Nothing answers at {address}'):
            batches(RaySampler(small_policy(PointEnv()), PointEnv(), address=address))


@pytest.mark.slow
def test_with_no_address_ray_starts_here_and_stops_with_the_sampler(monkeypatch):
    import ray

    monkeypatch.delenv('RAY_ADDRESS', raising=False)
    policy = small_policy(PointEnv())
    with ray_on_loopback():
        found = batches(RaySampler(policy, point(), n_envs=3))
    assert not ray.is_initialized()
    assert os.getpid() not in found[0].env_infos['pid']
    assert_same(found, batches(LocalSampler(policy, point(), n_envs=3)))


@pytest.mark.slow
def test_ray_with_too_few_cores_a_killed_trainer_and_a_node_that_goes():
    with ray_cluster(1, 1) as cluster:
        where = {'address': cluster.address}
        crowd = {'n_envs': 3, 'n_workers': 3, 'start_timeout': 4}
        with pytest.raises(TimeoutError, match=r'of 3 workers have not started after 4 s.*has 2'):
            batches(RaySampler(small_policy(PointEnv()), PointEnv(), **crowd, **where))
        assert_workers_die_with_a_script(cluster.address)

        (second,) = cluster.worker_nodes
        stuck, node = Path('stuck').absolute(), second.node_id

        def wait_on_the_second_node():
            import ray

            if ray.get_runtime_context().get_node_id() != node:
                stuck.with_name('armed').touch()  # Left for the other worker.
            else:
                stuck.touch()
                time.sleep(100)

        def remove_it():
            while not stuck.exists():
                time.sleep(0.05)
            cluster.remove_node(second, allow_graceful=False)

        threading.Thread(target=remove_it, daemon=True).start()
        # No replacement finds room, so the head's worker does both shares from then on.
        survives(
            wait_on_the_second_node, 'A worker died', sampler_cls=RaySampler, sampler_args=where
        )

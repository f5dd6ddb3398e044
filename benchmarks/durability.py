"""Whether a run survives being killed, what its snapshots cost, and how fast its agent acts.

python -m benchmarks.durability kills snapshot_cost latency
"""

import argparse
import csv
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import results
from benchmarks.sides import ours
from benchmarks.versus.workloads import WORKLOADS
from metarl_tf import TFTrainer, configure, load_agent, load_policy, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig
from metarl_tf.policies import GaussianGRUPolicy

KILLS = 50


def set_up(folder: Path, family: Callable[[], Any]) -> TFTrainer:
    set_seed(1)
    tasks = SetTaskSampler(
        lambda: normalize(RL2Env(GymEnv(family(), max_episode_length=10)), normalize_obs=True)
    )
    spec = tasks.sample(1)[0]().spec
    algo = RL2PPO(
        env_spec=spec,
        policy=GaussianGRUPolicy(spec, hidden_dim=64),
        task_sampler=tasks,
        meta_batch_size=4,
        episodes_per_trial=2,
        optimizer_args={'decay_epochs': 1000},
        meta_evaluator=MetaEvaluator(test_task_sampler=tasks, n_test_tasks=2),
        n_epochs_per_eval=3,
    )
    trainer = TFTrainer(folder, show_progress=False)
    trainer.setup(algo)
    return trainer


def rows_of(folder: Path) -> list[dict[str, str]]:
    with (folder / 'progress.csv').open(newline='') as file:
        return [{k: v for k, v in row.items() if 'Time' not in k} for row in csv.DictReader(file)]


def resume_forever(folder: Path, reports: Connection) -> None:
    trainer = TFTrainer(show_progress=False)
    trainer.restore(folder)
    reports.send('restored')
    trainer.resume(100_000, callbacks=[lambda *_: reports.send('epoch')])


def kills(scratch: Path) -> dict[str, Any]:
    """Kill a run with SIGKILL again and again, and compare it with one that was left alone.

    The kills take turns: at a random moment as the resume prepares the folder, at a random moment
    of its first few epochs, and at a random moment just after a save has begun.
    """
    killed, whole, rng = scratch / 'killed', scratch / 'whole', np.random.default_rng(0)
    set_up(killed, PointEnv).train(1)
    # Each process is forked from one that has imported TensorFlow, but has not started it.
    context = multiprocessing.get_context('forkserver')
    context.set_forkserver_preload(['benchmarks.durability', 'tensorflow_probability.python'])
    partial, in_mid_save = killed / 'snapshots/.partial', 0
    for moment in itertools.islice(itertools.cycle(['start', 'epoch', 'save']), KILLS):
        reports, sender = context.Pipe(duplex=False)
        process = context.Process(target=resume_forever, args=(killed, sender))
        process.start()
        sender.close()
        for _ in range(1 if moment == 'start' else 2):
            reports.recv()  # Raises if the resume has failed.
        while moment == 'save' and not partial.exists() and process.is_alive():
            time.sleep(1e-4)
        time.sleep(rng.uniform(0, {'start': 0.05, 'epoch': 0.1, 'save': 0.002}[moment]))
        process.kill()
        process.join()
        in_mid_save += partial.exists()

    trainer = TFTrainer(show_progress=False)
    trainer.restore(killed)
    n_epochs = trainer.epochs_done + 3
    trainer.resume(n_epochs)
    set_up(whole, PointEnv).train(n_epochs)
    first, second = (
        b''.join(weight.tobytes() for weight in load_policy(folder).get_weights())
        for folder in (killed, whole)
    )
    return {
        'kills': KILLS,
        'in_mid_save': in_mid_save,
        'epochs': n_epochs,
        'rows': len(rows_of(killed)),
        'same_weights': first == second,
        'same_csv': rows_of(killed) == rows_of(whole),
    }


def snapshot_cost(scratch: Path) -> dict[str, Any]:
    """Train the HalfCheetahVel timing workload with and without snapshots, in turns."""
    workload = argparse.Namespace(**WORKLOADS['rl2_ppo_cheetah'].job)
    seconds: dict[str, list[float]] = {'none': [], 'last': []}
    for repeat, mode in itertools.product(range(3), seconds):
        set_seed(1)
        config = SnapshotConfig(scratch / f'{mode}_{repeat}', mode)
        trainer, times = TFTrainer(config, show_progress=False), []
        trainer.setup(ours.rl2(workload).algo)
        trainer.train(41, callbacks=[lambda *_, times=times: times.append(time.perf_counter())])
        seconds[mode].append(round((times[-1] - times[0]) / 40, 4))
    ratio = statistics.median(seconds['last']) / statistics.median(seconds['none'])
    return {'seconds_an_epoch': seconds, 'added_percent': round(100 * (ratio - 1), 1)}


def latency(scratch: Path) -> dict[str, Any]:
    """`act` and `observe`, transforms included, against the policy alone in eager Keras."""
    set_up(scratch, HalfCheetahVelEnv).train(1)
    agent, observation = load_agent(scratch), np.zeros(17)
    inputs, state = np.zeros((1, 25), np.float32), np.zeros((1, 64), np.float32)

    def through_agent() -> None:
        agent.act(observation)
        agent.observe(observation, 0.0, False, False)

    def microseconds(step: Callable[[], Any]) -> float:
        return round(statistics.median(timeit.repeat(step, number=200, repeat=7)) / 200 * 1e6, 1)

    ours, keras = microseconds(through_agent), microseconds(lambda: agent.policy(inputs, state))
    return {'agent_us': ours, 'eager_keras_us': keras, 'ratio': round(ours / keras, 4)}


def main() -> None:
    benchmarks = {function.__name__: function for function in (kills, snapshot_cost, latency)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('names', nargs='+', choices=benchmarks)
    parser.add_argument('--threads', type=int)
    args = parser.parse_args()
    configure(threads=args.threads)
    for name in args.names:
        Path('data').mkdir(exist_ok=True)  # The system's scratch folder may be in memory.
        with tempfile.TemporaryDirectory(dir='data') as scratch:
            figures = benchmarks[name](Path(scratch))
        results.store('durability', name, figures)
        print(name, json.dumps(figures), flush=True)


if __name__ == '__main__':
    main()

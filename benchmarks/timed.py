"""Time our side of a workload, in a process of its own.

The last line of output is a JSON list of the seconds that each epoch took. The line before it is
the memory, in MB, that an epoch after the first adds to the process at its peak (Linux only).
"""

import argparse
import ctypes
import gc
import json
import time
from pathlib import Path
from typing import Any

from benchmarks.task_embedding import garages_settings
from metarl_tf import TFTrainer, configure, set_seed
from metarl_tf.algos import PPO, RL2PPO, RL2TRPO, NoveltyPPO
from metarl_tf.baselines import ContinuousMLPBaseline, LinearFeatureBaseline
from metarl_tf.embeddings import TrajectoryAutoencoder
from metarl_tf.envs import (
    FourWayMazeEnv,
    GymEnv,
    HalfCheetahVelEnv,
    PointEnv,
    RL2Env,
    round_robin_strategy,
)
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.policies import GaussianGRUPolicy, GaussianMLPPolicy
from metarl_tf.sampler import FragmentWorker, LocalSampler


def set_up_rl2(trainer: TFTrainer, args: argparse.Namespace) -> None:
    """Use garage's shape: a bare GRU of 64, a linear baseline, and full-batch passes."""
    steps, on_cheetah = args.steps, args.env == 'cheetah'
    tasks = SetTaskSampler(
        lambda: RL2Env(
            GymEnv(HalfCheetahVelEnv(), max_episode_length=steps)
            if on_cheetah
            else PointEnv(never_done=True, max_episode_length=steps)
        )
    )
    spec = tasks.sample(1)[0]().spec
    shared: dict[str, Any] = {
        'env_spec': spec,
        'policy': GaussianGRUPolicy(spec, hidden_dim=64, encoder_sizes=(), head_sizes=()),
        'baseline': LinearFeatureBaseline(spec),
        'task_sampler': tasks,
        'meta_batch_size': args.trials,
        'episodes_per_trial': 4,
    }
    if args.algo == 'rl2_ppo':
        passes = {'batch_size': None, 'max_optimization_epochs': 10}
        trainer.setup(RL2PPO(optimizer_args=passes, **shared))
    else:
        trainer.setup(RL2TRPO(**shared))


def set_up_ppo(trainer: TFTrainer) -> None:
    """Use Stable-Baselines3's shape: two tanh networks of 64 x 64, 10 passes in steps of 64."""
    env = GymEnv('HalfCheetah-v5')
    passes = {'learning_rate': 3e-4, 'max_optimization_epochs': 10, 'minibatch_steps': 64}
    baseline = ContinuousMLPBaseline(env, optimizer_args=passes | {'max_grad_norm': 0.5})
    algo = PPO(env, GaussianMLPPolicy(env, init_std=1.0), baseline, n_envs=8, optimizer_args=passes)
    trainer.setup(algo, env, worker_class=FragmentWorker)


def set_up_novelty(trainer: TFTrainer, n_autoencoders: int) -> None:
    """Use the defaults on a maze, whose steps cost so little that the update weighs the most."""
    env = FourWayMazeEnv()
    autoencoders = [TrajectoryAutoencoder(env) for _ in range(n_autoencoders)]
    for autoencoder in autoencoders:
        autoencoder.fit(LocalSampler(GaussianMLPPolicy(env), env).obtain_samples(0, 1000))
    trainer.setup(NoveltyPPO(env, GaussianMLPPolicy(env), autoencoders=autoencoders), env)


def peak_megabytes() -> float:
    return int(Path('/proc/self/status').read_text().partition('VmHWM:')[2].split()[0]) / 1024


def reset_peak() -> float:
    """Give back the memory that compiling used, which would hide how an epoch's own grows."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path('/proc/self/clear_refs').write_text('5')
    return peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('algo', choices=['rl2_ppo', 'rl2_trpo', 'ppo', 'te_ppo', 'novelty_ppo'])
    parser.add_argument('env', choices=['cheetah', 'point', 'maze'])
    parser.add_argument('n_epochs', type=int)
    parser.add_argument('--trials', type=int, default=10)
    parser.add_argument('--steps', type=int, default=100, help='of an episode')
    parser.add_argument('--autoencoders', type=int, default=3)
    parser.add_argument('--threads', type=int)
    args = parser.parse_args()
    configure(threads=args.threads)

    set_seed(1)
    trainer = TFTrainer(show_progress=False)
    if args.algo == 'ppo':
        set_up_ppo(trainer)
    elif args.algo == 'novelty_ppo':
        set_up_novelty(trainer, args.autoencoders)
    elif args.algo == 'te_ppo':
        trainer.setup(*garages_settings(round_robin_strategy))
    else:
        set_up_rl2(trainer, args)
    seconds, start, before = [], time.perf_counter(), 0.0

    def note(*_: Any) -> None:
        nonlocal start, before
        seconds.append(time.perf_counter() - start)
        before = before or reset_peak()
        start = time.perf_counter()

    trainer.train(
        args.n_epochs,
        {'ppo': 8 * 2048, 'te_ppo': 4096, 'novelty_ppo': 4000}.get(args.algo),
        callbacks=[note],
    )
    print(peak_megabytes() - before)
    print(json.dumps(seconds))


if __name__ == '__main__':
    main()

"""Where each algorithm's epoch goes, and how far it is from the floor, on one thread.

    python -m benchmarks.profiling  # Or name some workloads.

The floor is MuJoCo's own stepping, and the update's matrix products at the rate of one large one.
"""

import collections
import sys
import tempfile
import time
import timeit
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from tensorflow.python.eager import execute

from benchmarks import results
from benchmarks.sides import ours
from benchmarks.sides.our_defaults import FAMILIES
from benchmarks.versus import running
from benchmarks.versus.workloads import CHEETAH, WORKLOADS
from metarl_tf import TFTrainer, algos, configure, envs, policies, set_seed
from metarl_tf.actors.network import NetworkActor
from metarl_tf.baselines import RecurrentBaseline
from metarl_tf.envs.batch.wrapped import WrappedBatch
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.saving import trainable_variables

SECONDS = 3
spent: collections.Counter[str] = collections.Counter()


def meter(part: str, owner: Any, name: str) -> None:
    """Add the time of every call of a function to a part."""
    function = getattr(owner, name)

    def metered(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        spent[part] += time.perf_counter() - start
        return result

    setattr(owner, name, metered)


def soft(name: str) -> ours.Run:
    """Return SAC or DIAYN at their default sizes, with TD3's cycle of 250 steps and 50 updates."""
    env = envs.GymEnv(CHEETAH)
    cycle = {'steps_per_epoch': 2, 'n_train_steps': 50, 'min_buffer_size': 250, 'start_steps': 0}
    second = 8 if name == 'diayn' else policies.TanhGaussianMLPPolicy(env)
    algo = getattr(algos, name.upper())(env, second, num_evaluation_episodes=0, **cycle)
    return ours.Run(algo, env, 250)


def default() -> ours.Run:
    """Return RL2-PPO as it is built from its tasks alone."""
    return ours.Run(algos.RL2PPO(task_sampler=SetTaskSampler(FAMILIES['endless_point'])))


def work(name: str, algo: Any, steps: float) -> list[tuple[Any, float]]:
    """Return each network with its rows an epoch. A gradient counts as three passes forward."""
    if name == 'pearl':
        learner, policy, updates = algo.learner, algo.policy, algo.num_steps_per_epoch
        rows, context = (
            updates * 16 * size for size in (algo.batch_size, algo.embedding_batch_size)
        )
        passes = [(policy.inner, 3), (learner.qf, 2 * (3 + 2)), (learner.vf, 1 + 3)]
        return [(policy.context_encoder, 3 * context)] + [(net, n * rows) for net, n in passes]
    if name == 'rl2_sac':
        rows = algo.n_train_steps * algo.buffer_batch_size * algo.replay.length
        after_action = [(head.hidden, 2 * rows) for head in algo.qf.heads]  # For the actor's loss.
        return [(algo.policy, 3 * rows), (algo.qf, (1 + 3) * rows), *after_action]
    if name in ('td3', 'sac', 'diayn'):
        rows = algo.steps_per_epoch * algo.n_train_steps * algo.buffer_batch_size
        actor, critic = (1 + 3 / 2, 2 + 6 + 2 / 2) if name == 'td3' else (1 + 3, 2 + 6 + 4)
        return [(algo.policy, actor * rows), (algo.qf, critic * rows)]
    if hasattr(algo.optimizer, 'cg_iters'):  # A product with the Hessian is four passes.
        passes = [(algo.policy, 1 + 3 + 4 * algo.optimizer.cg_iters + 1)]
    else:  # Novelty's gradient is a second pass backward.
        gradient = 5 if name == 'novelty_3' else 3
        passes = [
            (getattr(algo.policy, 'inner', algo.policy), 1 + gradient * algo.optimizer.passes)
        ]
    for baseline in (algo.baseline, getattr(algo, 'novelty_baseline', None)):
        if hasattr(baseline, 'model'):  # A head on the policy is trained with it.
            owner = algo if isinstance(baseline, RecurrentBaseline) else baseline
            passes.append((baseline.model, 1 + 3 * owner.optimizer.passes))
    if name == 'te_ppo':
        passes.append((algo.inference, 1 + 3 * algo.inference_optimizer.passes))
    passes += [(autoencoder, 1) for autoencoder in getattr(algo, 'autoencoders', ())]
    return [(network, n * steps) for network, n in passes]


def kernel_size(network: Any) -> int:
    return sum(int(np.prod(v.shape)) for v in trainable_variables(network) if 'kernel' in v.name)


def profile(name: str, flops_per_second: float) -> dict[str, Any]:
    set_seed(1)
    if name == 'default_epoch':
        run = default()
    elif name in WORKLOADS:
        job = SimpleNamespace(**WORKLOADS[name].job)
        run = ours.BUILDERS[job.algo](job)
    else:
        run = soft(name)
    rows: list[dict[str, Any]] = []

    def note(_: TFTrainer, row: dict[str, Any]) -> bool:
        rows.append({'epoch': row['Time/Epoch'], 'total': row['TotalEnvSteps'], **spent})
        spent.clear()
        return len(rows) > 3 and sum(row['epoch'] for row in rows[1:]) > SECONDS

    trainer = TFTrainer(show_progress=False)
    trainer.setup(run.algo, run.env, worker_class=run.worker_class)
    trainer.train(1000, run.batch_size, callbacks=[note])
    steps = (rows[-1]['total'] - rows[0]['total']) / (len(rows) - 1)
    flops = sum(2 * kernel_size(network) * n for network, n in work(name, run.algo, steps))
    parts = ('epoch', 'env', 'physics', 'acting', 'updating')
    seconds = {part: float(np.median([row.get(part, 0) for row in rows[1:]])) for part in parts}
    seconds['products'] = flops / flops_per_second
    title = WORKLOADS[name].title if name in WORKLOADS else f'{name.upper()} 250:50, HalfCheetah'
    return {'title': title} | {part: round(value, 5) for part, value in seconds.items()}


def with_cache() -> dict[str, Any]:
    """Race to the bandit's target twice, with the cache of compiled programs."""
    with tempfile.TemporaryDirectory() as folder:
        run = running.Run('bandit', WORKLOADS['bandit'], 'ours', 1, 1, cache=Path(folder))
        cold, warm = (running.execute(run, Path(sys.executable)) for _ in range(2))
    scores = [[score for *_, score in report['scores']] for report in (cold, warm)]
    return {
        'cold': cold['first_update'],
        'warm': warm['first_update'],
        'same': scores[0] == scores[1],
    }


def main() -> None:
    configure(threads=1)
    meter('env', WrappedBatch, 'step')
    meter('physics', mujoco, 'mj_step')
    meter('acting', NetworkActor, 'step')
    meter('updating', execute, 'execute')
    square = np.ones((1024, 1024), np.float32)
    rate = 2 * 1024**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=10))
    names = ['default_epoch', 'rl2_ppo_cheetah', 'rl2_ppo_point', 'rl2_trpo', 'te_ppo', 'ppo']
    names += ['trpo', 'novelty_3', 'td3', 'sac', 'diayn', 'pearl', 'rl2_sac']
    for name in sys.argv[1:] or names:
        order = names.index(name)
        figures = profile(name, rate) | {'order': order, 'gflops': round(rate / 1e9)}
        results.store('profile', name, figures)
        print(figures, flush=True)
    if not sys.argv[1:]:
        results.store('compiling', 'cache', with_cache())


if __name__ == '__main__':
    main()

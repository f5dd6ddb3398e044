"""Time garage's PyTorch TD3 or PEARL. Runs in garage's own environment, on Python 3.8.

Usage: garage_torch.py td3 EPOCHS THREADS MODEL_XML CYCLES STEPS UPDATES
       garage_torch.py pearl EPOCHS THREADS MODEL_XML WIDTH UPDATES
The last line of output is a JSON list of the seconds that each epoch took. With PEARL, the line
before it gives those of each epoch's updates. Neither evaluates, and nor does our side.
"""

import json
import sys
import tempfile
import time
import types

import numpy as np
import torch
from garage.envs import GymEnv
from garage.experiment import SnapshotConfig
from garage.experiment.deterministic import set_seed
from garage.experiment.task_sampler import SetTaskSampler
from garage.np.exploration_policies import AddGaussianNoise
from garage.replay_buffer import PathBuffer
from garage.sampler import FragmentWorker, LocalSampler
from garage.torch.algos import PEARL, TD3, td3
from garage.torch.algos.pearl import PEARLWorker
from garage.torch.policies import DeterministicMLPPolicy, TanhGaussianMLPPolicy
from garage.torch.q_functions import ContinuousMLPQFunction
from garage.trainer import Trainer
from garage_rl2 import CheetahVel, Timed


class TimedTrainer(Timed, Trainer):
    pass


def run_td3(trainer, n_epochs, cycles, steps, updates):
    env = GymEnv(CheetahVel(), max_episode_length=1000)
    sizes = {'hidden_sizes': [400, 300], 'hidden_nonlinearity': torch.relu}
    policy = DeterministicMLPPolicy(env.spec, output_nonlinearity=torch.tanh, **sizes)
    noisy = AddGaussianNoise(env.spec, policy, 10**6, max_sigma=0.1, min_sigma=0.1)
    sampler = LocalSampler(
        agents=noisy,
        envs=env,
        max_episode_length=1000,
        n_workers=1,
        worker_class=FragmentWorker,
        worker_args={'n_envs': 1, 'timesteps_per_call': steps},
    )
    algo = TD3(
        env.spec,
        policy,
        ContinuousMLPQFunction(env.spec, **sizes),
        ContinuousMLPQFunction(env.spec, **sizes),
        PathBuffer(10**6),
        sampler,
        exploration_policy=noisy,
        grad_steps_per_env_step=updates,
        steps_per_epoch=cycles,
        buffer_batch_size=100,
        min_buffer_size=100,
        update_after=100,
    )
    algo._eval_env, algo._evaluate_policy = env, lambda: None
    td3.log_performance = lambda *args, **kwargs: None
    trainer.setup(algo, env)
    trainer.train(n_epochs=n_epochs, batch_size=steps)
    assert trainer.total_env_steps == n_epochs * cycles * steps
    assert len(algo._episode_qf_losses) == n_epochs * cycles * updates


def run_pearl(trainer, n_epochs, width, updates):
    tasks = SetTaskSampler(CheetahVel, wrapper=lambda env, _: GymEnv(env, max_episode_length=200))
    envs = tasks.sample(16)
    spec, sizes = PEARL.augment_env_spec(envs[0](), 5), [width] * 3
    policy = TanhGaussianMLPPolicy(spec, hidden_sizes=sizes)
    algo = PEARL(
        envs,
        policy,
        ContinuousMLPQFunction(spec, hidden_sizes=sizes),
        ContinuousMLPQFunction(PEARL.get_env_spec(envs[0](), 5, 'vf'), hidden_sizes=sizes),
        LocalSampler(
            None, envs[0](), max_episode_length=200, n_workers=1, worker_class=PEARLWorker
        ),
        num_train_tasks=16,
        num_test_tasks=1,
        test_env_sampler=tasks,
        latent_dim=5,
        encoder_hidden_sizes=[min(width, 200)] * 3,
        meta_batch_size=16,
        batch_size=256,
        embedding_batch_size=100,
        embedding_mini_batch_size=100,
        num_steps_per_epoch=updates,
        num_initial_steps=200,
        num_tasks_sample=5,
        num_steps_prior=400,
        num_extra_rl_steps_posterior=600,
    )
    algo._evaluator = types.SimpleNamespace(evaluate=lambda algo: None)
    train_once, seconds = algo._train_once, []

    def timed():
        start = time.perf_counter()
        train_once()
        seconds.append(time.perf_counter() - start)

    algo._train_once = timed
    trainer.setup(algo, envs[0]())
    trainer.train(n_epochs=n_epochs, batch_size=256)
    assert np.isclose(trainer.total_env_steps, 16 * 200 + n_epochs * 5000)
    print(json.dumps(seconds))


if __name__ == '__main__':
    set_seed(1)
    torch.set_num_threads(int(sys.argv[3]))
    with tempfile.TemporaryDirectory() as folder:
        timer = TimedTrainer(SnapshotConfig(folder, 'none', 1))
        run = {'td3': run_td3, 'pearl': run_pearl}[sys.argv[1]]
        run(timer, int(sys.argv[2]), *map(int, sys.argv[5:]))
    print(json.dumps(timer.seconds))

"""Time our TD3 or PEARL on HalfCheetah, in a process of its own.

Usage: timed_replay.py td3 EPOCHS CYCLES STEPS UPDATES
       timed_replay.py pearl EPOCHS WIDTH UPDATES
The last line of output is a JSON list of the seconds that each epoch took. The line before it gives
all but those of sampling.
"""

import json
import sys
from typing import Any

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import PEARL, TD3
from metarl_tf.envs import GymEnv, HalfCheetahVelEnv
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.policies import ContinuousMLPPolicy, TanhGaussianMLPPolicy


def td3(cycles: int, steps: int, updates: int) -> tuple[Any, Any, int]:
    env = GymEnv('HalfCheetah-v5')
    algo = TD3(
        env,
        ContinuousMLPPolicy(env, hidden_sizes=(400, 300)),
        steps_per_epoch=cycles,
        n_train_steps=updates,
        start_steps=100,
        min_buffer_size=100,
        num_evaluation_episodes=0,
    )
    return algo, env, steps


def pearl(width: int, updates: int) -> tuple[Any, None, None]:
    envs = SetTaskSampler(lambda: GymEnv(HalfCheetahVelEnv(), max_episode_length=200)).sample(16)
    algo = PEARL(
        envs,
        TanhGaussianMLPPolicy(PEARL.augment_env_spec(envs[0](), 5), hidden_sizes=[width] * 3),
        encoder_hidden_sizes=[min(width, 200)] * 3,
        meta_batch_size=16,
        batch_size=256,
        embedding_batch_size=100,
        num_steps_per_epoch=updates,
        num_initial_steps=200,
        num_tasks_sample=5,
        num_steps_prior=400,
        num_steps_posterior=0,
        num_extra_rl_steps_posterior=600,
    )
    return algo, None, None


def main(name: str, n_epochs: int, *sizes: int) -> None:
    set_seed(1)
    algo, env, batch_size = {'td3': td3, 'pearl': pearl}[name](*sizes)
    trainer, rows = TFTrainer(show_progress=False), []
    trainer.setup(algo, env)
    trainer.train(n_epochs, batch_size, callbacks=[lambda _, row: rows.append(row)])
    print(json.dumps([row['Time/Epoch'] - row['Time/Sampling'] for row in rows]))
    print(json.dumps([row['Time/Epoch'] for row in rows]))


if __name__ == '__main__':
    main(sys.argv[1], *map(int, sys.argv[2:]))

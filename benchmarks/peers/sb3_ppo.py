"""Time Stable-Baselines3's PPO on HalfCheetah, at its defaults with 8 envs.

Usage: sb3_ppo.py EPOCHS THREADS
The last line of output is a JSON list of the seconds that each epoch took.
"""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

torch.set_num_threads(int(sys.argv[2]))
model = PPO('MlpPolicy', make_vec_env('HalfCheetah-v5', n_envs=8, seed=1), seed=1, device='cpu')
assert (model.n_steps, model.batch_size, model.n_epochs) == (2048, 64, 10)
seconds = []
for epoch in range(int(sys.argv[1])):
    start = time.perf_counter()
    model.learn(8 * 2048, reset_num_timesteps=epoch == 0)
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))

"""Time the TD3 of Stable-Baselines3, or of SBX, which has the same interface, on HalfCheetah.

Usage: sb3_td3.py {sb3,sbx} EPOCHS CYCLES STEPS UPDATES [THREADS]
An epoch is CYCLES cycles, each of STEPS env steps and UPDATES updates. The last line of output is a
JSON list of the seconds that each epoch took.
"""

import importlib
import json
import sys
import time

import numpy as np
import torch
from stable_baselines3.common.noise import NormalActionNoise

n_epochs, cycles, steps, updates, *threads = map(int, sys.argv[2:])
torch.set_num_threads(*threads or [1])
model = importlib.import_module({'sb3': 'stable_baselines3', 'sbx': 'sbx'}[sys.argv[1]]).TD3(
    'MlpPolicy',
    'HalfCheetah-v5',
    policy_kwargs={'net_arch': [400, 300]},
    batch_size=100,
    learning_starts=100,
    train_freq=steps,
    gradient_steps=updates,
    action_noise=NormalActionNoise(np.zeros(6), np.full(6, 0.1)),
    seed=1,
    device='cpu',
)
seconds = []
for epoch in range(n_epochs):
    start, before = time.perf_counter(), model._n_updates
    model.learn(cycles * steps, reset_num_timesteps=epoch == 0)
    model.predict(np.zeros(17))  # JAX returns before its last updates are done.
    seconds.append(time.perf_counter() - start)
    assert epoch == 0 or model._n_updates - before == cycles * updates
print(json.dumps(seconds))

"""What `train` adds to each algorithm's own defaults. `--set` changes any of them.

Keys are the algorithm's arguments, apart from these: `policy` and `normalize` hold the arguments of
those; `memory` is the policy's; `n_train_tasks` is how many tasks of a family are trained on;
`batch_size` is that of `TFTrainer.train`, except for PEARL, which has its own; and `epochs` is the
default of `--epochs`. The learning rates' decay depends on that, and is in `building`.
"""

from typing import Any

_SCALED = {'normalize_obs': 'vectors', 'normalize_reward': True}
_ON_POLICY = {'epochs': 100, 'batch_size': 4000, 'normalize': _SCALED}
_OFF_POLICY = {'epochs': 50, 'batch_size': 50}

PRESETS: dict[str, dict[str, Any]] = {
    'rl2-ppo': {'epochs': 200},
    'rl2-trpo': {'epochs': 200},
    'rl2-sac': {'epochs': 40},
    'pearl': {'epochs': 40, 'episodes_per_trial': 2},  # As many as the others, to be compared.
    'varibad': {'epochs': 200},
    'maml-ppo': {'epochs': 200},
    'maml-trpo': {'epochs': 200},
    'te-ppo': _ON_POLICY | {'n_train_tasks': 8, 'latent_dim': 2},
    'ppo': _ON_POLICY,
    'trpo': _ON_POLICY,
    'novelty-ppo': _ON_POLICY | {'epochs': 40, 'n_policies': 4},
    'td3': _OFF_POLICY,
    'sac': _OFF_POLICY,
    'diayn': _OFF_POLICY | {'skills_num': 8},
}

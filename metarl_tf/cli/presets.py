"""The settings that `train` starts from. `--set` changes any of them.

Keys are the algorithm's arguments, apart from these: `policy` and `normalize` hold the arguments of
those; `n_train_tasks` is how many tasks of a family are trained on; `batch_size` is that of
`TFTrainer.train`, except for PEARL, which has its own; and `epochs` is the default of `--epochs`.
RL2's `meta_batch_size` and the learning rates' decay depend on the run, and are in `building`.
"""

from typing import Any

_SCALED = {'normalize_obs': True, 'normalize_reward': True}
_ON_POLICY = {'epochs': 100, 'batch_size': 4000, 'normalize': _SCALED}
_OFF_POLICY = {'epochs': 50, 'batch_size': 50}
_RL2 = {
    'epochs': 200,
    'normalize': _SCALED,
    'episodes_per_trial': 2,
    'discount': 0.97,
    'gae_lambda': 0.9,
    'n_epochs_per_eval': 10,
}

PRESETS: dict[str, dict[str, Any]] = {
    'rl2-ppo': _RL2 | {'optimizer_args': {'learning_rate': 3e-3, 'n_minibatches': 4}},
    'rl2-trpo': _RL2,
    'pearl': {
        'epochs': 40,
        'n_train_tasks': 100,
        'normalize': _SCALED,
        'latent_dim': 5,
        'use_next_obs_in_context': True,
        'num_steps_per_epoch': 500,
        'discount': 0.98,
        'reward_scale': 20.0,
        'n_epochs_per_eval': 2,
    },
    'te-ppo': _ON_POLICY | {'n_train_tasks': 8, 'latent_dim': 2},
    'ppo': _ON_POLICY,
    'trpo': _ON_POLICY,
    'novelty-ppo': _ON_POLICY | {'epochs': 40, 'n_policies': 4},
    'td3': _OFF_POLICY,
    'sac': _OFF_POLICY,
    'diayn': _OFF_POLICY | {'skills_num': 8},
}

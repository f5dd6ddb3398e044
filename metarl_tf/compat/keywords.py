"""The table of old keywords. An entry applies only to a call that does not take the old word."""

RENAMED = {
    'decay_period': 'total_timesteps',
    'embedding': 'encoder',
    'embedding_ent_coeff': 'encoder_ent_coeff',
    'env_name': 'env',
    'evaluate_every_n_epochs': 'n_epochs_per_eval',
    'exploration_policy_clip': 'policy_noise_clip',
    'exploration_policy_sigma': 'policy_noise',
    'exploration_strategy': 'exploration_policy',
    'grad_steps_per_env_step': 'n_train_steps',
    'gradient_steps_per_itr': 'n_train_steps',
    'hvp_reg_coeff': 'reg_coeff',
    'latent_space': 'output_space',
    'max_epochs': 'max_optimization_epochs',
    'max_eval_path_length': 'max_episode_length_eval',
    'max_path_length': 'max_episode_length',
    'n_epoch_cycles': 'steps_per_epoch',
    'n_exploration_traj': 'n_exploration_eps',
    'n_paths_per_trial': 'n_episodes_per_trial',
    'n_test_rollouts': 'n_test_episodes',
    'num_evaluation_trajectories': 'num_evaluation_episodes',
    'num_grad_updates': 'n_inner_steps',
    'qf1': 'qf',
    'reward_scaling': 'reward_scale',
    'rollout_batch_size': 'n_envs',
    'size_in_transitions': 'capacity_in_transitions',
    'tf_optimizer_cls': 'optimizer',
    'update_actor_interval': 'actor_update_period',
}

_REASONS = {
    'name scope sess': 'TensorFlow 2 has no variable scopes and no sessions',
    'is_tf_worker': 'every worker can run every policy',
    'max_cpus': 'use configure(threads=)',
    'plot pause_for_plot': 'there is no live plot; render a loaded agent instead',
    'store_episodes store_paths': 'snapshots hold no episodes',
    'archive_launch_repo': 'the repository is never copied; variant.json has the settings',
    'x_axis': "TensorBoard's axis is always TotalEnvSteps",
    'smooth_return': "a logged return is of its own epoch's episodes alone",
    'use_deterministic_evaluation': 'evaluation never has noise',
    'clip_return clip_pos_returns': "the critics' targets are never clipped",
    'max_action': 'actions are clipped to the bounds of their space',
    'exploration_noise': 'the noise is that of exploration_policy',
    'update_after': 'updates wait for min_buffer_size alone',
    'replay_buffer_size': 'the capacity is that of replay_buffer',
    'time_horizon': 'the buffer holds episodes of any length',
    'fixed_horizon': 'a time limit always bootstraps',
    'max_kl_step kl_constraint': 'only TRPO has a trust region, and it is a hard one',
    'lr_clip_range': 'only PPO clips the likelihood ratio',
    'use_neg_logli_entropy': 'the entropy is always the exact one',
    'tolerance': 'every pass over the batch is made',
    'callback verbose': 'use train(callbacks=) and progress.csv',
    'subsample_factor num_slices': 'the whole batch is used at once',
    'adaptive_std std_hidden_sizes std_hidden_nonlinearity std_nonlinearity': (
        'the deviation has no network of its own; see std_share_network'
    ),
    'std_output_nonlinearity std_parameterization': (
        'the deviation is an exponential, within min_std and max_std'
    ),
    'recurrent_nonlinearity forget_bias hidden_state_init hidden_state_init_trainable '
    'cell_state_init cell_state_init_trainable': (
        'the memory has the usual gates and starts from zeros; pass cell= for another'
    ),
    'use_trust_region num_seq_inputs normalize_inputs normalize_outputs': (
        'a baseline is fitted to standardised returns by plain gradient descent'
    ),
    'obs_alpha reward_alpha': 'the statistics are those of all the steps so far',
    'flatten_obs flatten_input': 'policies flatten observations themselves',
    'is_image': 'use normalize_obs, or a trunk= that rescales its input',
    'arena_size': 'the plane has no edge',
    'random_init': "a Meta-World task fixes its objects' places",
    'max_obs_dim': "all of Meta-World's observations have one width",
    'task_space': 'the encoder knows the tasks',
    'test_task_names': "results are logged under the env's own task names",
}

MEANINGLESS = {word: reason for words, reason in _REASONS.items() for word in words.split()}
"""For each keyword that has no meaning here, why."""

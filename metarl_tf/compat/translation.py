"""Turning an old call's keywords and values into the core's, and warning of what is ignored."""

import typing
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras

from metarl_tf import optimizers, sampler
from metarl_tf.compat.notices import ignore, warn_once
from metarl_tf.compat.old_envs import modern_env
from metarl_tf.core import checks

Arguments = dict[str, Any]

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
"""The new name of each old keyword. It applies only to a call that does not take the old one."""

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

_PYTORCH: dict[str, Any] = {
    'xavier_uniform_': 'glorot_uniform',
    'xavier_normal_': 'glorot_normal',
    'kaiming_uniform_': 'he_uniform',
    'kaiming_normal_': 'he_normal',
    'orthogonal_': 'orthogonal',
    'zeros_': 'zeros',
    'ones_': 'ones',
    'eye_': 'identity',
    'normal_': keras.initializers.RandomNormal(0, 1),
    'uniform_': keras.initializers.RandomUniform(0, 1),
    'leakyrelu': 'leaky_relu',
    'identity': 'linear',
}
_SAME_NAME = 'relu tanh sigmoid elu gelu selu silu softplus softsign leaky_relu'
_OPTIMIZER_NAMES = ('adam', 'adamw', 'adagrad', 'adadelta', 'rmsprop', 'sgd')
_PYTORCH |= {name: name for name in (*_SAME_NAME.split(), *_OPTIMIZER_NAMES)}

_OPTIMIZERS = (optimizers.FirstOrderOptimizer, optimizers.ConjugateGradientOptimizer)
_NESTED: dict[str, tuple[type, ...]] = {
    'optimizer_args': _OPTIMIZERS,
    'inference_optimizer_args': _OPTIMIZERS,
    'sampler_args': (sampler.RaySampler,),
    'worker_args': (sampler.RL2Worker, sampler.FragmentWorker, sampler.PEARLWorker),
}
_ENVS = ('env', 'envs', 'eval_env', 'env_constructor', 'env_constructors')


def translate(arguments: Mapping[str, Any], *targets: Any) -> Arguments:
    """Return old arguments as the `targets`, classes or functions, take them. Unknown ones stay."""
    taken = {
        name: p.annotation for target in targets for name, p in checks.parameters(target).items()
    }
    given = dict(arguments)
    for holder in ('tf_optimizer_args', 'regressor_args', 'learning_rate'):
        if isinstance(given.get(holder), Mapping):  # These held more keywords.
            given |= given.pop(holder)
    translated: Arguments = {}
    for old, value in given.items():
        name = RENAMED[old] if old not in taken and RENAMED.get(old) in taken else old
        if name not in taken and name in MEANINGLESS:
            ignore(name, MEANINGLESS[name])
            continue
        if name in _NESTED and isinstance(value, Mapping):
            value = translate(value, *_NESTED[name])
        elif name in _ENVS:
            value = modern_env(value)
        elif isinstance(value, float) and value.is_integer() and _is_count(taken.get(name)):
            value = int(value)
        value = modern_value(old, value)
        if _is_given(translated.get(name)) and _is_given(value) and translated[name] != value:
            raise ValueError(f'{name} is given twice, in two spellings. Give it once.')
        if name not in translated or _is_given(value):
            translated[name] = value
    return translated


def modern_value(keyword: str, value: Any) -> Any:
    """Return Keras's name for an old activation, initialiser or optimiser, or else the value."""
    if not callable(value):
        return value
    named = value if hasattr(value, '__qualname__') else type(value)
    module = getattr(named, '__module__', None) or ''
    name = getattr(named, '__name__', '').lower()
    if module.partition('.')[0] == 'torch':
        if name not in _PYTORCH:
            raise ValueError(f"{keyword} is PyTorch's {named.__name__}, which has no twin here.")
        if _PYTORCH[name] == 'leaky_relu':
            warn_once("leaky_relu has TensorFlow's slope of 0.2 here, not PyTorch's.")
        return _PYTORCH[name]
    if module.startswith('tensorflow.python.training'):
        name = name.removesuffix('optimizer').replace('gradientdescent', 'sgd')
        return name if name in _OPTIMIZER_NAMES else value
    return value


class Old:
    """A mixin that translates a constructor's arguments for the core class, which is listed last.

    Attributes:
        positional: The old order of the positional arguments, if it is not the core's.
        passes_on_to: Another class that takes the core class's `**kwargs`.
        meaningless: Keywords that have no meaning for this class alone, and why.
        saved_as: The core class, which a snapshot's manifest names in its place.
    """

    positional: ClassVar[tuple[str, ...]] = ()
    passes_on_to: ClassVar[tuple[type, ...]] = ()
    meaningless: ClassVar[Mapping[str, str]] = {}
    saved_as: ClassVar[type]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(__package__) and len(cls.__bases__) > 1:
            cls.saved_as = cls.__bases__[-1]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = self.positional or tuple(checks.parameters(self.saved_as))
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise TypeError(f'Give the arguments of {type(self).__name__} by keyword, once each.')
        arguments = self.adjust(dict(zip(names, args, strict=False)) | kwargs)
        for name in arguments.keys() & self.meaningless.keys():
            ignore(name, self.meaningless[name])
            del arguments[name]
        arguments = translate(arguments, self.saved_as, *self.passes_on_to)
        super().__init__(**self.with_old_defaults(arguments))

    @classmethod
    def with_old_defaults(cls, arguments: Arguments) -> Arguments:
        """Add the defaults that old scripts count on, where those are not the library's."""
        return arguments

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        """Make the changes that `RENAMED` cannot express, before it is applied."""
        return arguments


class Movable(Old):
    """A class that had PyTorch's `to`."""

    def to(self, device: Any = None) -> Self:
        """Do nothing: TensorFlow places its own variables."""
        if device is not None:
            warn_once('The device of to() is ignored: use configure(device=) first.')
        return self


def _is_count(annotation: Any) -> bool:
    if typing.get_origin(annotation) is Sequence:
        return False
    return annotation is int or any(map(_is_count, typing.get_args(annotation)))


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and not value)

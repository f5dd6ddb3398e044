"""The algorithms, under their old spellings.

garage's meta-learners are given a policy, or for PEARL a list of tasks. Such a call keeps its tasks
as they are, and gets the defaults of garage and the papers that are listed here.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from metarl_tf import algos
from metarl_tf.algos.pearl import RATES
from metarl_tf.algos.ppo import RECURRENT_STEPS
from metarl_tf.algos.rl2 import PLAIN
from metarl_tf.compat.notices import ignore
from metarl_tf.compat.old_envs import modern_env
from metarl_tf.compat.translation import Arguments, Movable
from metarl_tf.core import checks
from metarl_tf.core.specs import InOutSpec
from metarl_tf.evaluation.meta_evaluator import check_meta_evaluator
from metarl_tf.optimizers import FirstOrderOptimizer

_RL2_DEFAULTS = {
    'normalize_args': False,
    'discount': 0.99,
    'gae_lambda': 0.95,
    'steps_per_update': 'epoch',
}
_MAML_DEFAULTS = {'normalize_args': False, 'discount': 0.99, 'inner_lr': 0.1, 'meta_batch_size': 20}
_PEARL_DEFAULTS = {
    'normalize_args': False,
    'use_next_obs_in_context': False,
    'use_reward_change_in_context': False,
    'scale_context': False,
    'embedding_batch_size': 32,
    'latent_dim': 5,
    'kl_lambda': 0.1,
    'task_loss_weight': 0.0,
    'num_steps_posterior': 0,
    'num_extra_rl_steps_posterior': 100,
    'num_steps_per_epoch': 500,
    'discount': 0.95,
    'reward_scale': 10.0,
    'soft_target_tau': 0.01,
    'n_epochs_per_eval': 1,
    **dict.fromkeys(RATES, 1e-3),
}


class PPO(Movable, algos.PPO):
    pass


class TRPO(Movable, algos.TRPO):
    pass


class TEPPO(Movable, algos.TEPPO):
    pass


class TD3(Movable, algos.TD3):
    pass


class SAC(Movable, algos.SAC):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if 'optimizer' in arguments:
            arguments['policy_optimizer'] = arguments['qf_optimizer'] = arguments.pop('optimizer')
        return arguments


class MTSAC(Movable, algos.MTSAC):
    pass


class PEARL(Movable, algos.PEARL):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if arguments.get('test_env_sampler') is None and arguments.pop('num_test_tasks', None):
            ignore(
                'num_test_tasks', "there is no test_env_sampler; use the evaluator's n_test_tasks"
            )
        if not arguments.get('use_information_bottleneck', True) and arguments.pop('kl_lambda', 0):
            ignore('kl_lambda', 'there is no information bottleneck')
        return arguments

    @classmethod
    def with_old_defaults(cls, arguments: Arguments) -> Arguments:
        if arguments.get('env') is None:
            return arguments
        defaults = dict(_PEARL_DEFAULTS)
        if not arguments.get('use_information_bottleneck', True):
            del defaults['kl_lambda']
        if not arguments.get('observe_reward', True):
            del defaults['use_next_obs_in_context']
        return defaults | arguments

    @staticmethod
    def get_env_spec(env_spec: Any, latent_dim: int, module: str) -> Any:
        spec = algos.PEARL.get_env_spec(env_spec, latent_dim, module)
        return spec if module == 'vf' else InOutSpec(spec.observation_space, spec.action_space)

    @property
    def evaluator(self) -> Any:
        """The meta-evaluator. It may be set."""
        return self.meta_evaluator

    @evaluator.setter
    def evaluator(self, evaluator: Any) -> None:
        self.meta_evaluator = check_meta_evaluator(evaluator)
        self.record(meta_evaluator=evaluator)


class _MAML(Movable):
    positional = ('env', 'policy', 'value_function', 'sampler', 'task_sampler', 'inner_lr')
    meaningless: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(('value_function', 'baseline'), 'a linear baseline is fitted to each task'),
        **dict.fromkeys(('center_adv', 'positive_adv'), "each task's advantages are standardised"),
        **dict.fromkeys(
            ('entropy_method', 'use_softplus_entropy', 'stop_entropy_gradient'),
            'policy_ent_coeff weighs the plain entropy in the outer objective',
        ),
    }

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if 'env' in arguments:
            arguments['env_spec'] = modern_env(arguments.pop('env'))
        return arguments

    @classmethod
    def with_old_defaults(cls, arguments: Arguments) -> Arguments:
        return arguments if arguments.get('policy') is None else _MAML_DEFAULTS | arguments

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Take garage's `batch_size`, the steps of one task, for `episodes_per_step`."""
        this: Any = self
        if batch_size is not None and this.max_episode_length:
            per_step = math.ceil(checks.count('batch_size', batch_size) / this.max_episode_length)
            slots = this.meta_batch_size * per_step
            checks.count('meta_batch_size x episodes_per_step', slots, maximum=checks.MAX_TASKS)
            this.n_envs = this.training_sampler.n_envs = slots
            this.episodes_per_step = this.policy.episodes_per_step = per_step
            this.episodes_per_trial = this.n_inner_steps * per_step + 1
            for part in (this, this.policy):
                part.record(episodes_per_step=per_step, episodes_per_trial=this.episodes_per_trial)
            batch_size = None
        super().check_plan(n_epochs, batch_size)  # type: ignore[misc]


class MAMLPPO(_MAML, algos.MAMLPPO):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if 'outer_lr' in arguments:
            rate = {'learning_rate': arguments.pop('outer_lr')}
            arguments['optimizer_args'] = rate | dict(arguments.get('optimizer_args') or {})
        return super().adjust(arguments)

    @classmethod
    def with_old_defaults(cls, arguments: Arguments) -> Arguments:
        return super().with_old_defaults(_with_steps(arguments, {'learning_rate': 1e-3}))


class MAMLTRPO(_MAML, algos.MAMLTRPO):
    meaningless: ClassVar[Mapping[str, str]] = {
        **_MAML.meaningless,
        'outer_lr': 'max_kl_step sets the size of the outer step',
    }


@dataclass(frozen=True)
class _InnerAlgorithm:
    """The arguments of an RL2 algorithm that has no tasks yet. `RL2` supplies them."""

    cls: type
    arguments: Arguments


class _RL2(Movable):
    positional = (
        *('meta_batch_size', 'task_sampler', 'env_spec', 'policy', 'baseline', 'sampler'),
        'episodes_per_trial',
    )

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if not args and not kwargs.keys() & {'task_sampler', 'meta_batch_size'}:
            return _InnerAlgorithm(cls, kwargs)
        return super().__new__(cls)

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        """Beside `rl2_max_path_length`, `max_path_length` is the length of a whole trial."""
        if 'rl2_max_path_length' in arguments:
            limit = arguments['max_episode_length'] = arguments.pop('rl2_max_path_length')
            episodes, rest = divmod(trial := arguments.pop('max_path_length', limit), limit)
            if rest:
                raise ValueError(
                    f'max_path_length is that of a whole trial, so it must be a multiple of an '
                    f"episode's {limit}, but it is {trial}."
                )
            arguments.setdefault('episodes_per_trial', episodes)
        return arguments

    @classmethod
    def with_old_defaults(cls, arguments: Arguments) -> Arguments:
        return arguments if arguments.get('policy') is None else _RL2_DEFAULTS | arguments


class RL2PPO(_RL2, algos.RL2PPO):
    @classmethod
    def with_old_defaults(cls, arguments: Arguments) -> Arguments:
        if arguments.get('policy') is not None:
            arguments = PLAIN | arguments
        steps = RECURRENT_STEPS | {'optimizer': 'adam'}
        return super().with_old_defaults(_with_steps(arguments, steps))


class RL2TRPO(_RL2, algos.RL2TRPO):
    pass


def RL2(*, inner_algo: Any, max_path_length: int, **kwargs: Any) -> Any:
    """Return the RL2 algorithm that has the settings of a PPO or a TRPO, and these tasks."""
    if isinstance(inner_algo, _InnerAlgorithm):
        cls, arguments = inner_algo.cls, inner_algo.arguments
    elif isinstance(inner_algo, algos.PPO | algos.TRPO):
        cls, arguments = (
            RL2PPO if isinstance(inner_algo, algos.PPO) else RL2TRPO,
            inner_algo.arguments,
        )
        arguments['max_path_length'] = arguments.pop('max_episode_length') or max_path_length
    else:
        raise TypeError(f'inner_algo must be a PPO or a TRPO, but got {inner_algo!r}.')
    return cls(**arguments | kwargs, rl2_max_path_length=max_path_length)


def _with_steps(arguments: Arguments, defaults: Mapping[str, Any]) -> Arguments:
    """Add defaults to the `optimizer_args` of a call that brings its policy."""
    if arguments.get('policy') is None:
        return arguments
    optimizer = arguments.get('optimizer') or FirstOrderOptimizer
    if not hasattr(optimizer, 'settings'):  # The core class refuses it.
        return arguments
    steps = optimizer.settings(arguments.get('optimizer_args'), defaults)
    return arguments | {'optimizer_args': steps}

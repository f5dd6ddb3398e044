"""From a command's settings to an algorithm and the env to train it on."""

import math
import pkgutil
import warnings
from typing import Any

import gymnasium
import keras

from metarl_tf import envs, policies
from metarl_tf.core import checks
from metarl_tf.envs.probing import own_episode_length
from metarl_tf.envs.wrapper import has_tasks, spec_of
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.experiment import Budget
from metarl_tf.memories.choosing import read_call
from metarl_tf.recipes.presets import built_in_methods, is_meta_learner, method_class, name_of
from metarl_tf.recipes.problem import (
    N_TEST_TASKS,
    EnvRecipe,
    held_out_tasks,
    require_tasks,
    training_tasks,
)
from metarl_tf.saving.trust import unknown_to_keras
from metarl_tf.tasks import ConstructEnvsSampler, SetTaskSampler, WideningTaskSampler

_OBJECTS = ('env_spec', 'task_sampler', 'sampler', 'meta_evaluator', 'autoencoders', 'trials')
"""Arguments that the command makes itself."""


class Builder:
    """Prepares a run's env and tasks, and builds its algorithm.

    It gives a class those of `env_spec`, `task_sampler`, `meta_evaluator`, `policy_args` and
    `normalize_args` that it takes. A class that takes a `policy` but cannot build one gets an
    `MLPPolicy`, or a `RecurrentPolicy` if a memory is named.

    Args:
        algo: That of a `Method`.
        bare: The env. With `trials` there may be none.
        settings: A preset with the user's changes, less its `epochs`.
        length: The epochs that learning rates fall to zero over, where they do; or a `Budget`,
            which needs no schedules.
        n_tests: How many test tasks are kept out of training.
        meta_tests: Whether a meta-learner is tested on those as it trains.
        trials: Logged trials to learn from. A method that takes no tasks only tests on the env.

    Attributes:
        env: What the trainer is set up with.
        batch_size: That of `TFTrainer.train`.
        tests_are_unseen: Whether the family has enough tasks for that.
    """

    tests_are_unseen = True

    def __init__(
        self,
        algo: Any,
        bare: EnvRecipe | None,
        settings: dict[str, Any],
        length: int | Budget,
        n_tests: int = N_TEST_TASKS,
        meta_tests: bool = True,
        trials: Any = None,
    ) -> None:
        self._cls, self._settings, self._meta_tests = method_class(algo), dict(settings), meta_tests
        name = name_of(algo)
        self._n_epochs = None if isinstance(length, Budget) else length
        self._takes, self._is_meta = checks.parameters(self._cls), is_meta_learner(self._cls)
        own, preset = self._settings, self._cls.preset
        self._policy_args = self._take_policy_args(name)
        self._scaling = own.pop('normalize', {})
        if not (self._scaling is False and 'normalize_args' in self._takes):
            checks.keywords('normalize', self._scaling, envs.normalize)
        self.batch_size: Any = None if 'batch_size' in self._takes else own.pop('batch_size', None)
        self._widen_above = own.pop('widen_above', None) if self._is_meta and bare else None
        wraps_itself = 'normalize_args' in self._takes
        self._trials, self._tasks, self._tests = trials, list[Any](), list[Any]()
        self._recipe: Any = bare
        if bare is not None:
            self._recipe = bare if wraps_itself else bare.but(normalize=self._scaling or None)
            self._read_env(name, n_tests)
        for key in own:
            checks.choice('Each key of --set', key, [*self._takes, 'batch_size', 'n_train_tasks'])
            if key in _OBJECTS:
                raise ValueError(f'{key} is an object, so it can be given only in a script.')
        checks.check_flags(self._cls, own)
        is_blind = self._tasks and not (self._is_meta or preset.multi_task)
        self.env: Any = self._recipe.but(random_tasks=self._tasks) if is_blind else self._recipe
        if trials is not None and not self._is_meta:
            self.env = None

    def algo(self, **more: Any) -> Any:
        """Return a new algorithm."""
        parts = {'normalize_args': self._scaling, 'policy_args': self._policy_arguments()}
        if self._trials is not None:
            parts |= {'trials': self._trials} | (self._task_parts() if self._recipe else {})
        else:
            parts |= self._task_parts() if self._is_meta else {'env_spec': self._env_spec()}
        if 'policy_args' not in self._takes and 'policy' in self._takes:
            given = parts['policy_args']
            cls = policies.RecurrentPolicy if 'memory' in given else policies.MLPPolicy
            parts['policy'] = cls(self._spec, **checks.keywords('policy', given, cls.__init__))
        taken = {name: part for name, part in parts.items() if name in self._takes}
        return self._cls(**taken | self._settings | self._schedules() | more)

    def _take_policy_args(self, name: str) -> dict[str, Any]:
        """Remove `policy.NAME` and `memory` from the settings, and return them as one dict."""
        arguments = _group('policy', self._settings.pop('policy', {}))
        # Keras builds and calls what a config names, and these may be from another's run.
        if unknown := sorted(set(unknown_to_keras(arguments))):
            raise ValueError(
                f"The policy's settings name {unknown[0]}, which the command does not build. Give "
                "the name of one of Keras's initialisers, or build the policy in a script."
            )
        if 'memory' in self._settings:
            if 'policy_args' in self._takes and 'memory' not in self._takes:
                others = (k for k, cls in built_in_methods().items() if takes_memory(cls))
                raise ValueError(f'{name} has no memory. These take one: {", ".join(others)}.')
            if 'memory' in arguments:
                raise ValueError('Give --set memory or --set policy.memory, not both.')
            if self._takes.keys() & {'policy', 'policy_args'}:
                arguments = arguments | {'memory': self._settings.pop('memory')}
        if arguments and not self._takes.keys() & {'policy', 'policy_args'}:
            raise ValueError(f'{name} builds its own policy, so leave out --set policy.NAME.')
        return arguments

    def _read_env(self, name: str, n_tests: int) -> None:
        """Take the env's spec and draw its tasks, or refuse it."""
        own, preset = self._settings, self._cls.preset
        # A trial of one episode needs no tasks: the memory then serves as in a plain POMDP.
        has_trials = self._is_meta and own.get('episodes_per_trial') != 1 and self._trials is None
        needs_tasks = preset.multi_task or has_trials or self._widen_above is not None
        with self._recipe() as env:
            self._spec = spec_of(env)
            if self._spec.max_episode_length is None:
                _check_episodes_end(env, self._recipe.label)
            if needs_tasks or 'n_train_tasks' in own:
                require_tasks(env, name)
            if has_tasks(env):
                self._draw_tasks(env, own.pop('n_train_tasks', preset.n_train_tasks), n_tests)

    def _draw_tasks(self, env: gymnasium.Env, n_tasks: int, n_tests: int) -> None:
        checks.count('n_train_tasks', n_tasks, maximum=100_000)
        self._tests = held_out_tasks(env, n_tests)
        self._tasks, self.tests_are_unseen = training_tasks(env, n_tasks, n_tests)
        if not self.tests_are_unseen:
            warnings.warn(
                'The family has few tasks, so its test tasks are not unseen.', stacklevel=2
            )

    def _policy_arguments(self) -> dict[str, Any]:
        """Return the policy's arguments, with a memory of the user's, `module:Class`, built."""
        memory = self._policy_args.get('memory')
        if not (isinstance(memory, str) and ':' in memory):
            return self._policy_args
        name, args, kwargs = read_call(memory)
        return self._policy_args | {'memory': pkgutil.resolve_name(name)(*args, **kwargs)}

    def _env_spec(self) -> Any:
        """Return the spec, or for a multi-task method a new env of all the tasks."""
        if not self._cls.preset.multi_task:
            return self._spec
        tasks = SetTaskSampler(self._recipe).fixed(self._tasks).updates
        self.env = envs.MultiEnvWrapper([task() for task in tasks], mode='vanilla')
        return self.env

    def _task_parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {} if 'normalize_args' in self._takes else {'env_spec': self._spec}
        if not self._tasks:
            return parts | {'task_sampler': ConstructEnvsSampler([self._recipe])}
        family = SetTaskSampler(self._recipe)
        if self._meta_tests:
            parts['meta_evaluator'] = MetaEvaluator(test_task_sampler=family.fixed(self._tests))
        tasks: Any = family.fixed(self._tasks)
        if self._widen_above is not None:
            tasks = WideningTaskSampler(tasks, checks.number('widen_above', self._widen_above))
        return parts | {'task_sampler': tasks}

    def _schedules(self) -> dict[str, Any]:
        """Return the settings that make the learning rates fall to zero by the last epoch."""
        preset, n_epochs = self._cls.preset, self._n_epochs
        if not preset.rates_fall:
            return {}
        if 'optimizer_args' in self._takes:
            given = _group('optimizer_args', self._settings.get('optimizer_args', {}))
            return {'optimizer_args': {'decay_epochs': n_epochs} | given} if n_epochs else {}
        in_force = {name: p.default for name, p in self._takes.items()} | self._settings
        rates = {
            name: checks.positive(name, getattr(rate, 'initial_learning_rate', rate))
            for name, rate in in_force.items()
            if name.endswith('_lr')
        }
        if n_epochs is None:
            return rates
        updates = math.prod(checks.count(name, in_force[name]) for name in preset.updates_per_epoch)
        if self._trials is not None and self._recipe is not None:
            return rates  # The updates before the first epoch would use up a schedule.
        decay = keras.optimizers.schedules.PolynomialDecay
        return {name: decay(rate, n_epochs * updates, 0.0) for name, rate in rates.items()}


def takes_memory(cls: type) -> bool:
    """Return whether a method's default policy can be given a memory."""
    return 'memory' in checks.parameters(cls)


def _check_episodes_end(env: gymnasium.Env, label: str) -> None:
    try:
        own_episode_length(env)
    except ValueError:
        raise ValueError(
            f'{label} has no time limit, and is not seen to end its own episodes. '
            'Add --set max_episode_length=N.'
        ) from None


def _group(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f'Set one of the arguments of {name} as {name}.KEY=VALUE.')
    return value

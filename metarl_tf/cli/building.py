"""From a preset's settings to an algorithm and the env to train it on."""

import inspect
import math
import pkgutil
import warnings
from typing import Any

import gymnasium
import keras

from metarl_tf import algos, envs, policies
from metarl_tf.algos.pearl import DEFAULTS, N_TRAIN_TASKS, RATES
from metarl_tf.cli.presets import PRESETS
from metarl_tf.cli.problem import (
    N_DEFAULT_TASKS,
    N_TEST_TASKS,
    EnvRecipe,
    held_out_tasks,
    require_tasks,
    training_tasks,
)
from metarl_tf.core import checks
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs.probing import own_episode_length
from metarl_tf.envs.wrapper import has_tasks, spec_of
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.memories.choosing import read_call, read_memory
from metarl_tf.saving.trust import unknown_to_keras
from metarl_tf.tasks import ConstructEnvsSampler, SetTaskSampler

CLASSES: dict[str, Any] = {
    'rl2-ppo': algos.RL2PPO,
    'rl2-trpo': algos.RL2TRPO,
    'rl2-sac': algos.RL2SAC,
    'pearl': algos.PEARL,
    'varibad': algos.VariBAD,
    'maml-ppo': algos.MAMLPPO,
    'maml-trpo': algos.MAMLTRPO,
    'te-ppo': algos.TEPPO,
    'ppo': algos.PPO,
    'trpo': algos.TRPO,
    'novelty-ppo': algos.NoveltyPPO,
    'td3': algos.TD3,
    'sac': algos.SAC,
    'diayn': algos.DIAYN,
}
_WITH_MEMORY = ('rl2-ppo', 'rl2-trpo', 'rl2-sac', 'varibad', 'ppo', 'trpo', 'novelty-ppo')
_PEARL_RATE = 3e-3


class Builder:
    """Prepares a run's env and tasks, and builds its algorithm.

    Args:
        name: The algorithm's, as in `PRESETS`.
        bare: The env.
        settings: A preset with the user's changes, less its `epochs`.
        n_epochs: What learning rates fall to zero over, where they do. With None the run is left
            to a `Budget`, so rates have no schedule, and there is no meta-evaluator.
        n_tests: How many test tasks are kept out of training.

    Attributes:
        env: What the trainer is set up with.
        batch_size: That of `TFTrainer.train`.
        tests_are_unseen: Whether the family has enough tasks for that.
    """

    tests_are_unseen = True

    def __init__(
        self,
        name: str,
        bare: EnvRecipe,
        settings: dict[str, Any],
        n_epochs: int | None,
        n_tests: int = N_TEST_TASKS,
    ) -> None:
        self._cls, self._n_epochs, self._settings = CLASSES[name], n_epochs, dict(settings)
        own, is_meta = self._settings, 'task_sampler' in checks.parameters(self._cls)
        self._policy_args = _group('policy', own.pop('policy', {}))
        # Keras builds and calls what a config names, and these may be from another's run.
        if unknown := sorted(set(unknown_to_keras(self._policy_args))):
            raise ValueError(
                f"The policy's settings name {unknown[0]}, which the command does not build. Give "
                "the name of one of Keras's initialisers, or build the policy in a script."
            )
        if 'memory' in own:
            if name not in _WITH_MEMORY:
                raise ValueError(
                    f'{name} has no memory. These take one: {", ".join(_WITH_MEMORY)}.'
                )
            self._policy_args = self._policy_args | {'memory': own.pop('memory')}
        self._scaling = checks.keywords('normalize', own.pop('normalize', {}), envs.normalize)
        self.batch_size: Any = None if name == 'pearl' else own.pop('batch_size', None)
        self._recipe = bare if is_meta else bare.but(normalize=self._scaling or None)
        special = {'te-ppo': self._te_ppo, 'diayn': self._diayn}
        self._parts = self._meta if is_meta else special.get(name, self._plain)

        is_recurrent_sac = name == 'rl2-sac' and own.get('episodes_per_trial') == 1
        needs_tasks = is_meta or name == 'te-ppo'
        with self._recipe() as env:
            self._spec, self._tasks, self._tests = spec_of(env), list[Any](), list[Any]()
            if self._spec.max_episode_length is None:
                try:
                    own_episode_length(env)
                except ValueError:
                    raise ValueError(
                        f'{bare.label} has no time limit, and is not seen to end its own episodes. '
                        'Add --set max_episode_length=N.'
                    ) from None
            if (needs_tasks and not is_recurrent_sac) or 'n_train_tasks' in own:
                require_tasks(env, name)
            if has_tasks(env):
                usual = N_TRAIN_TASKS if name == 'pearl' else N_DEFAULT_TASKS
                self._draw_tasks(env, own.pop('n_train_tasks', usual), n_tests)
        self._latent_dim: Any = own.pop('latent_dim') if name == 'te-ppo' else None
        for key in own:
            checks.choice('Each key of --set', key, checks.parameters(self._cls) | PRESETS[name])
            if key in ('env_spec', 'task_sampler', 'sampler', 'meta_evaluator', 'autoencoders'):
                raise ValueError(f'{key} is an object, so it can be given only in a script.')
        blind = self._tasks and not needs_tasks
        self.env: Any = self._recipe.but(random_tasks=self._tasks) if blind else self._recipe

    def algo(self, **more: Any) -> Any:
        """Return a new algorithm."""
        return self._cls(**self._parts() | self._settings | self._schedules() | more)

    def _draw_tasks(self, env: gymnasium.Env, n_tasks: int, n_tests: int) -> None:
        checks.count('n_train_tasks', n_tasks, maximum=100_000)
        self._tests = held_out_tasks(env, n_tests)
        self._tasks, self.tests_are_unseen = training_tasks(env, n_tasks, n_tests)
        if not self.tests_are_unseen:
            warnings.warn(
                'The family has few tasks, so its test tasks are not unseen.', stacklevel=2
            )

    def _policy(self, cls: Any, *args: Any, **defaults: Any) -> Any:
        for key in self._policy_args:
            known = checks.parameters(cls) | checks.parameters(policies.MLPPolicy)
            checks.choice('Each key of --set policy.KEY', key, known)
        settings = defaults | self._policy_settings()
        if 'memory' in settings:
            settings['memory'] = read_memory(settings['memory'], self._spec.max_episode_length)
        return cls(*args, **settings)

    def _policy_settings(self) -> dict[str, Any]:
        """Return the policy's arguments, with a memory of the user's, `module:Class`, built."""
        memory = self._policy_args.get('memory')
        if not (isinstance(memory, str) and ':' in memory):
            return self._policy_args
        name, args, kwargs = read_call(memory)
        return self._policy_args | {'memory': pkgutil.resolve_name(name)(*args, **kwargs)}

    def _plain(self) -> dict[str, Any]:
        cls = policies.RecurrentPolicy if 'memory' in self._policy_args else policies.MLPPolicy
        actors = {
            algos.TD3: policies.ContinuousMLPPolicy,
            algos.SAC: policies.TanhGaussianMLPPolicy,
        }
        return {
            'env_spec': self._spec,
            'policy': self._policy(actors.get(self._cls, cls), self._spec),
        }

    def _meta(self) -> dict[str, Any]:
        parts: dict[str, Any] = {
            'policy_args': self._policy_settings(),
            'normalize_args': self._scaling,
        }
        if not self._tasks:
            return parts | {'task_sampler': ConstructEnvsSampler([self._recipe])}
        family = SetTaskSampler(self._recipe)
        if self._n_epochs is not None:
            parts['meta_evaluator'] = MetaEvaluator(test_task_sampler=family.fixed(self._tests))
        return parts | {'task_sampler': family.fixed(self._tasks)}

    def _diayn(self) -> dict[str, Any]:
        spec = self._cls.augment_env_spec(self._spec, self._settings['skills_num'])
        inner = self._policy(policies.TanhGaussianMLPPolicy, spec, hidden_sizes=(128, 128))
        return {'env_spec': self._spec, 'inner_policy': inner}

    def _te_ppo(self) -> dict[str, Any]:
        tasks = SetTaskSampler(self._recipe).fixed(self._tasks).updates
        self.env = env = envs.MultiEnvWrapper([task() for task in tasks], mode='vanilla')
        encoder = GaussianMLPEmbedding(
            algos.TEPPO.get_encoder_spec(env.task_space, self._latent_dim)
        )
        cls = policies.GaussianMLPTaskEmbeddingPolicy
        return {'env_spec': env.spec, 'policy': self._policy(cls, env.spec, encoder)}

    def _schedules(self) -> dict[str, Any]:
        """Return learning rates that fall to zero by the last epoch, for the meta-algorithms."""
        if self._cls is algos.PEARL:
            rates = dict.fromkeys(RATES, _PEARL_RATE)
            counts = {'num_steps_per_epoch': DEFAULTS['num_steps_per_epoch'][0]}
        elif self._cls is algos.RL2SAC:
            usual = inspect.signature(self._cls).parameters
            rates = {key: usual[key].default for key in usual if key.endswith('_lr')}
            counts = {key: usual[key].default for key in ('steps_per_epoch', 'n_train_steps')}
        elif self._n_epochs and self._cls in (algos.RL2PPO, algos.VariBAD, algos.MAMLPPO):
            given = _group('optimizer_args', self._settings.get('optimizer_args', {}))
            return {'optimizer_args': {'decay_epochs': self._n_epochs} | given}
        else:
            return {}
        rates = {key: checks.positive(key, self._settings.get(key, x)) for key, x in rates.items()}
        if self._n_epochs is None:
            return rates
        each = math.prod(checks.count(key, self._settings.get(key, n)) for key, n in counts.items())
        decay = keras.optimizers.schedules.PolynomialDecay
        return {key: decay(rate, self._n_epochs * each, 0.0) for key, rate in rates.items()}


def _group(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f'Set one of the arguments of {name} as {name}.KEY=VALUE.')
    return value

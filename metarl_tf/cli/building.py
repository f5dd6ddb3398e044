"""From a preset's settings to an algorithm and the env to train it on."""

import warnings
from typing import Any

import gymnasium
import keras

from metarl_tf import algos, envs, policies
from metarl_tf.cli.presets import PRESETS
from metarl_tf.cli.problem import EnvRecipe, held_out_tasks, require_tasks, training_tasks
from metarl_tf.core import checks
from metarl_tf.embeddings import GaussianMLPEmbedding
from metarl_tf.envs.wrapper import has_tasks, spec_of
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.tasks import SetTaskSampler

CLASSES: dict[str, Any] = {
    'rl2-ppo': algos.RL2PPO,
    'rl2-trpo': algos.RL2TRPO,
    'pearl': algos.PEARL,
    'te-ppo': algos.TEPPO,
    'ppo': algos.PPO,
    'trpo': algos.TRPO,
    'novelty-ppo': algos.NoveltyPPO,
    'td3': algos.TD3,
    'sac': algos.SAC,
    'diayn': algos.DIAYN,
}
_PEARL_RATES = ('policy_lr', 'qf_lr', 'vf_lr', 'context_lr')
_PEARL_RATE = 2e-3
_DEFAULT_TASKS = 1000
_RL2_STEPS = 12_800  # Short episodes get more trials, so that an epoch has about this many steps.


class Builder:
    """Prepares a run's env and tasks, and builds its algorithm.

    Args:
        name: The algorithm's, as in `PRESETS`.
        bare: The env.
        settings: A preset with the user's changes, less its `epochs`.
        n_epochs: What learning rates fall to zero over, where they do.

    Attributes:
        env: What the trainer is set up with.
        batch_size: That of `TFTrainer.train`.
    """

    def __init__(self, name: str, bare: EnvRecipe, settings: dict[str, Any], n_epochs: int) -> None:
        self._cls, self._n_epochs, self._settings = CLASSES[name], n_epochs, dict(settings)
        own, is_rl2 = self._settings, name.startswith('rl2')
        self._policy_args = _group('policy', own.pop('policy', {}))
        scaling = checks.keywords('normalize', own.pop('normalize', {}), envs.normalize)
        self.batch_size: Any = None if name == 'pearl' else own.pop('batch_size', None)
        self._recipe = bare.but(rl2=is_rl2, normalize=scaling or None)
        special = {'rl2': self._rl2, 'pearl': self._pearl, 'te': self._te_ppo, 'diayn': self._diayn}
        self._parts = special.get(name.partition('-')[0], self._plain)

        needs_tasks = is_rl2 or name in ('pearl', 'te-ppo')
        with self._recipe() as env:
            self._spec, self._tasks, self._tests = spec_of(env), list[Any](), list[Any]()
            if self._spec.max_episode_length is None:
                raise ValueError(f'{bare.name} has no time limit. Add --set max_episode_length=N.')
            if needs_tasks or 'n_train_tasks' in own:
                require_tasks(env, name)
            if has_tasks(env):
                self._draw_tasks(env, own.pop('n_train_tasks', _DEFAULT_TASKS))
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

    def _draw_tasks(self, env: gymnasium.Env, n_tasks: int) -> None:
        checks.count('n_train_tasks', n_tasks, maximum=100_000)
        self._tests, (self._tasks, disjoint) = held_out_tasks(env), training_tasks(env, n_tasks)
        if not disjoint:
            warnings.warn(
                'The family has few tasks, so its test tasks are not unseen.', stacklevel=2
            )

    def _policy(self, cls: Any, *args: Any, **defaults: Any) -> Any:
        for key in self._policy_args:
            known = checks.parameters(cls) | checks.parameters(policies.GaussianMLPPolicy)
            checks.choice('Each key of --set policy.KEY', key, known)
        return cls(*args, **defaults | self._policy_args)

    def _plain(self) -> dict[str, Any]:
        discrete = isinstance(self._spec.action_space, gymnasium.spaces.Discrete)
        cls = policies.CategoricalMLPPolicy if discrete else policies.GaussianMLPPolicy
        actors = {
            algos.TD3: policies.ContinuousMLPPolicy,
            algos.SAC: policies.TanhGaussianMLPPolicy,
        }
        return {
            'env_spec': self._spec,
            'policy': self._policy(actors.get(self._cls, cls), self._spec),
        }

    def _meta(self, argument: str) -> dict[str, Any]:
        family = SetTaskSampler(self._recipe)
        evaluator = MetaEvaluator(test_task_sampler=family.fixed(self._tests))
        return {argument: family.fixed(self._tasks), 'meta_evaluator': evaluator}

    def _rl2(self) -> dict[str, Any]:
        discrete = isinstance(self._spec.action_space, gymnasium.spaces.Discrete)
        cls = policies.CategoricalGRUPolicy if discrete else policies.GaussianGRUPolicy
        episodes = checks.count('episodes_per_trial', self._settings['episodes_per_trial'])
        trials = _RL2_STEPS // (episodes * (self._spec.max_episode_length or 1))
        return self._meta('task_sampler') | {
            'meta_batch_size': min(max(trials, 32), 1000),
            'env_spec': self._spec,
            'policy': self._policy(cls, self._spec),
        }

    def _inner_policy(self, width: int) -> Any:
        spec = self._cls.augment_env_spec(self._spec, width)
        return self._policy(policies.TanhGaussianMLPPolicy, spec, hidden_sizes=(128, 128))

    def _pearl(self) -> dict[str, Any]:
        return self._meta('env') | {
            'inner_policy': self._inner_policy(self._settings['latent_dim'])
        }

    def _diayn(self) -> dict[str, Any]:
        inner = self._inner_policy(self._settings['skills_num'])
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
        settings = self._settings
        if self._cls is algos.RL2PPO:
            given = _group('optimizer_args', settings['optimizer_args'])
            return {'optimizer_args': {'decay_epochs': self._n_epochs} | given}
        if self._cls is not algos.PEARL:
            return {}
        updates = self._n_epochs * checks.count(
            'num_steps_per_epoch', settings['num_steps_per_epoch']
        )
        decay = keras.optimizers.schedules.PolynomialDecay
        return {
            name: decay(checks.positive(name, settings.get(name, _PEARL_RATE)), updates, 0.0)
            for name in _PEARL_RATES
        }


def _group(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f'Set one of the arguments of {name} as {name}.KEY=VALUE.')
    return value

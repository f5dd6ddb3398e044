"""MAML (Finn et al. 2017): weights from which a few policy-gradient steps learn a new task.

The meta-gradient is ProMP's low-variance curvature estimator (Rothfuss et al. 2019), which gives
the exploring actions credit for the step that they lead to. Unlike in ProMP, no penalty holds the
exploring policy near the previous epoch's. Each episode is a finite-horizon problem, as in both
papers. `policies.maml` has the inner step, and `maml_learner` takes it over whole batches.

Axes: M tasks, T a chunk of the steps of one task's episodes, P the flat trainable weights.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import Preset, withheld
from metarl_tf.algos.maml_learner import Adaptation, mean_over_steps, table_by_task
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.on_policy import OnPolicy
from metarl_tf.algos.shared.settings import TaskSettings, optimizer_arguments
from metarl_tf.core import action_masks, checks, pictures, spaces
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, Fraction, Positive
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes
from metarl_tf.core.runtime import compile_function, explain_exhaustion, operand
from metarl_tf.core.specs import EnvSpec, smallest_limit
from metarl_tf.networks.settings import fingerprint, layers_in
from metarl_tf.ops.chunks import Capacities, Table
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import clipped_surrogate, masked_mean
from metarl_tf.ops.returns import task_advantages
from metarl_tf.optimizers import ConjugateGradientOptimizer, FirstOrderOptimizer
from metarl_tf.optimizers.first_order import Plan, read_metrics
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import MAMLPolicy, MLPPolicy, Policy
from metarl_tf.sampler import Sampler
from metarl_tf.saving import trainable_variables

_EPISODES_PER_STEP = 20
_CONTINUOUS_INNER_LR = 0.15
_DISCRETE_INNER_LR = 3.0
"""Logits hardly move under a short step, so discrete actions take a longer one."""

_SHORT_EPISODE = 100
"""The time limit up to which the defaults are those of short episodes."""


@dataclass(kw_only=True)
class MAMLSettings(TaskSettings):
    """The settings that MAML has under PPO and under TRPO alike. `MAMLPPO` describes them."""

    memory: Any = withheld('It adapts through its weights, and has no memory. Use RL2PPO.')
    meta_batch_size: Count | None = None
    episodes_per_step: Count | None = None
    episodes_per_trial: Count | None = None
    n_inner_steps: Count = 1
    inner_lr: float | Sequence[float] | None = None
    first_order: bool = False
    discount: Fraction = 0.95
    gae_lambda: Fraction = 1.0
    policy_ent_coeff: float = 0.0
    optimizer_args: Mapping[str, Any] | None = None
    n_envs: int | None = withheld('It has one env for each episode of each task.')

    def resolve(self) -> None:
        """Fit the inner step to the actions, and the batch to the time limit."""
        if not self.observe_reward:
            raise ValueError(
                'MAML adapts by a gradient of the reward, so it must observe that. Use RL2PPO, '
                'RL2SAC, VariBAD or PEARL.'
            )
        if isinstance(self.policy, MAMLPolicy):
            self.policy = self.policy.inner
        super().resolve()
        if self.inner_lr is None:
            is_continuous = spaces.is_float_box(self.env_spec.action_space)
            self.inner_lr = _CONTINUOUS_INNER_LR if is_continuous else _DISCRETE_INNER_LR
        if self.meta_batch_size is None:
            self.meta_batch_size = round(self.by_time_limit(short=20, long=5))
        self.episodes_per_step = _episodes_per_step(
            self.episodes_per_step, self.episodes_per_trial, self.n_inner_steps
        )
        self.episodes_per_trial = self.n_inner_steps * self.episodes_per_step + 1
        self.n_envs = checks.count(
            'meta_batch_size x episodes_per_step',
            self.meta_batch_size * self.episodes_per_step,
            maximum=checks.MAX_TASKS,
        )

    def by_time_limit(self, short: float, long: float) -> float:
        """Return `short` for a time limit of up to 100 steps, `long` from 200, or one between.

        Long episodes leave time for few outer updates, so each is made cheaper and larger.
        """
        steps = max(self.time_limit or 0, _SHORT_EPISODE)
        share = min(math.log2(steps / _SHORT_EPISODE), 1)
        return short ** (1 - share) * long**share

    def default_policy(self) -> MLPPolicy:
        """Return an `MLPPolicy`."""
        return self.build_policy(MLPPolicy, self.env_spec)

    def check_policy(self) -> None:
        """Refuse anything but a policy. `MAMLPolicy` refuses one that cannot be adapted."""
        if not isinstance(self.policy, Policy):
            raise TypeError(f"MAML's policy must be an MLPPolicy, but got {self.policy!r}.")


class _MAML(OnPolicy):
    """All of MAML but the outer update, which a subclass supplies as `_update`."""

    saved: ClassVar[tuple[str, ...]] = ('policy', 'optimizer', 'capacities', *OnPolicy.saved)
    policy: MAMLPolicy
    training_sampler: Sampler
    optimizer: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.exploration_policy = self.policy
        self.policy = MAMLPolicy(
            self.exploration_policy,
            inner_lr=self.inner_lr,
            n_inner_steps=self.n_inner_steps,
            episodes_per_step=self.episodes_per_step,
            discount=self.discount,
            gae_lambda=self.gae_lambda,
        )
        self.max_episode_length = smallest_limit(
            self.max_episode_length, self.env_spec.max_episode_length
        )
        self.capacities = Capacities()
        self._compiled_for: int | None = None

    @classmethod
    def misfit(cls, spec: EnvSpec, observe_reward: bool = True) -> str | None:
        """Return why it cannot learn an env with these spaces, if it cannot."""
        if spec.action_space.shape is None or pictures.pictures_in(spec.observation_space):
            return 'it takes no pictures, and no Dict or Tuple of actions'
        return None if observe_reward else 'it must observe the reward'

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and refuse tasks that are wrapped otherwise than its env."""
        trials.check_tasks(sampler, trials.first_task(self))
        if sampler.worker.unit.fragments or sampler.worker.unit.deterministic:
            raise ValueError('MAML learns from whole episodes with noise: use the default worker.')
        super().setup(sampler)

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a `batch_size` other than the steps that one task's gradient step is taken on."""
        steps = self.episodes_per_step * (self.max_episode_length or 1)
        if batch_size not in (None, steps):
            raise ValueError(
                f'batch_size is {batch_size}, but MAML takes each gradient step on '
                f'episodes_per_step x max_episode_length = {steps} steps. Leave it out.'
            )

    def train(self, trainer: TrainerServices) -> None:
        """Adapt to `meta_batch_size` new tasks, and then improve the meta-learned weights."""
        for epoch in trainer.step_epochs():
            with explain_exhaustion('meta_batch_size or episodes_per_step'):
                tables = self._adapt(trainer, epoch)
                plan = self._plan(seeding.generator(trainer.seed, 'minibatches', epoch))
                metrics = read_metrics(self.compiled_update(tables, plan), 'policy')
            for name, value in metrics.items():
                tabular.record(f'Policy/{name}', value)
            self.meta_test(trainer, epoch)

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return the adapted policies' loss on a chunk of steps, and scalars to log.

        Args:
            rows: The episodes after the last gradient step: `observations`, `actions`, `rewards`,
                `advantages`, `mask`, `old_parameters`, `tasks` and any `step_columns`, each
                [M, T, ...]. And each task's adapted `weights`, [M, P], through which gradients
                reach the meta-learned ones.
        """
        parameters = self.policy.parameters(rows['weights'], rows['observations'])
        head = self.policy.head
        mask = rows['mask']
        ratio = self.policy.ratio(parameters, rows['old_parameters'], rows)
        entropy = masked_mean(head.entropy(head.density_in(rows, parameters)), mask)
        gain = masked_mean(self.surrogate(ratio, rows['advantages']), mask)
        metrics = {'KL': self._adaptation.divergence(rows, parameters), 'Entropy': entropy}
        return -gain - operand(self.policy_ent_coeff) * entropy, metrics

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """Return each step's objective, given how much likelier its action has become."""
        return ratio * advantages

    @property
    def _adaptation(self) -> Adaptation:
        return Adaptation(self.policy, self.first_order)

    def _compile_if_layers_changed(self) -> None:
        key = fingerprint(layers_in(self.policy))
        if key != self._compiled_for:
            self.compiled_step = compile_function(self._adaptation.step)
            self.compiled_update = compile_function(self._update)
            self._compiled_for = key

    def _adapt(self, trainer: TrainerServices, epoch: int) -> list[Table]:
        """Sample before each gradient step and after the last, and return those batches."""
        self._compile_if_layers_changed()
        policy = self.policy
        tasks = trials.tasks_of_batch(self, trainer.seed, epoch)
        task_numbers = np.arange(len(tasks), dtype=np.int32)
        envs = [task for task in tasks for _ in range(self.episodes_per_step)]
        weights = np.tile(policy.flat_weights(), (len(tasks), 1))
        agent: Any = policy.inner
        tables = []
        for step in range(policy.n_inner_steps + 1):
            # Episodes are sampled whole, so asking for one step in each env gives one episode each.
            episodes = trainer.obtain_episodes(epoch, len(envs), agent, envs)
            is_last = step == policy.n_inner_steps
            tables.append(self._table(episodes, is_last))
            mean_return = outcomes(episodes).returns.mean()
            tabular.record(f'Evaluation/Step{step}/AverageReturn', mean_return)
            if not is_last:
                rate = tf.constant(policy.rate(step), tf.float32)
                weights = self.compiled_step(weights, tables[-1], task_numbers, rate).numpy()
                agent = policy.on_tasks(weights)
        self.training_sampler.worker.update_agent(policy.inner)
        log_episodes(epoch, episodes, self.discount)
        return tables

    def _table(self, episodes: EpisodeBatch, is_last: bool) -> Table:
        """Return a batch with each task's steps as one sequence. Only the last reaches `loss`."""
        policy = self.policy
        inputs = spaces.network_input(self.env_spec.observation_space, episodes.observations)
        lengths = episodes.lengths.reshape(self.meta_batch_size, -1)
        columns = {
            'observations': inputs,
            'actions': policy.head.events(episodes.actions),
            'rewards': episodes.rewards,
            'advantages': task_advantages(
                inputs, episodes.rewards, lengths, policy.discount, policy.gae_lambda
            ),
            'mask': np.ones(len(inputs)),
            'old_parameters': {
                k: x for k, x in episodes.agent_infos.items() if k not in ('state', FORBIDDEN)
            },
            **action_masks.column_of(episodes.agent_infos),
        }
        shared: Rows = {}
        if is_last:
            columns |= self._users_columns(episodes, taken=[*columns, 'tasks', 'weights'])
            shared = self._read_tasks(episodes, slice(0, None, self.episodes_per_step))
        limit = self.max_episode_length and self.episodes_per_step * self.max_episode_length
        return table_by_task(columns, shared, lengths.sum(axis=1), limit, self.capacities)

    def _objective(self, tables: list[Table], tasks: tf.Tensor) -> tuple[tf.Tensor, Scalars]:
        """Return `loss` over all the steps of these tasks, of which -1 is padding."""

        def of_chunk(rows: Rows) -> tuple[tf.Tensor, Scalars]:
            loss, metrics = self.loss(rows)
            return loss, {name: tf.stop_gradient(value) for name, value in metrics.items()}

        weights = self._adaptation.adapted_weights(tables, tasks)
        return mean_over_steps(of_chunk, tables[-1], tasks, weights)

    def _plan(self, rng: np.random.Generator) -> Any:
        """Return whatever `_update` needs beside the batches."""
        return None

    def _update(self, tables: list[Table], plan: Any) -> Scalars:
        """Change the meta-learned weights. This is compiled."""
        raise NotImplementedError


class MAMLPPO(_MAML):
    """MAML whose outer update is PPO's, which is ProMP. It needs only its tasks.

    Args:
        task_sampler: The training tasks, which it wraps in `normalize`.
        env_spec: By default, the policy's.
        policy: An `MLPPolicy` with no trunk. `algo.policy` is a `MAMLPolicy` around it. If it was
            not built for the wrapped tasks' spaces, the tasks are taken as they are.
        policy_args: The arguments of the default one.
        sampler: A sampler of your own making. By default the trainer builds one.
        normalize_args: The arguments of `normalize`. By default it scales observations and
            rewards. With False the tasks are taken as they are.
        meta_batch_size: The tasks of an epoch. By default 20, which falls to 5 as the time limit
            grows from 100 steps to 200.
        episodes_per_step: The episodes that a gradient step is taken on; 20 by default. In
            training, as many follow the last step.
        episodes_per_trial: Or else `n_inner_steps` x `episodes_per_step` + 1: all the exploring
            episodes, and a test.
        n_inner_steps: The gradient steps on each task, in training.
        inner_lr: Their size, or a size for each in turn. The last size serves for all later steps,
            including any that a test takes beyond `n_inner_steps`. By default 0.15 for a float Box
            of actions and 3 for others.
        first_order: Take the derivative of an inner step to be 1. It is faster, and learns less.
        max_episode_length: A time limit. The env's applies instead if it is smaller.
        discount: The discount factor.
        gae_lambda: GAE's lambda.
        policy_ent_coeff: The weight of the adapted policies' entropy in the outer objective.
        meta_evaluator: Measures adaptation to test tasks while training.
        n_epochs_per_eval: It does so after every this many epochs.
        lr_clip_range: The likelihood ratio gains nothing beyond 1 plus or minus this.
        optimizer_args: The arguments of `FirstOrderOptimizer`, whose `batch_size` here counts
            tasks. By default there are 2 passes of 5 minibatches, at a rate of 1e-3, which rises
            to 3e-3 as the time limit grows from 100 steps to 200.
    """

    preset = Preset(epochs=200, rates_fall=True)

    @dataclass(kw_only=True)
    class Settings(MAMLSettings):
        """Its settings and their defaults."""

        lr_clip_range: Positive = 0.2

        def resolve(self) -> None:
            """Complete the optimiser's arguments."""
            super().resolve()
            defaults = {
                'learning_rate': self.by_time_limit(short=1e-3, long=3e-3),
                'max_optimization_epochs': 2,
                'n_minibatches': 5,
                'max_grad_norm': 0.5,
            }
            self.optimizer_args = optimizer_arguments(
                'optimizer_args', FirstOrderOptimizer, self.optimizer_args, defaults
            )
            if self.optimizer_args['minibatch_steps']:
                raise ValueError(
                    "minibatch_steps would cut up a task's episodes. Use batch_size, which counts "
                    'tasks, or n_minibatches.'
                )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.optimizer = FirstOrderOptimizer(**self.optimizer_args)
        self.optimizer.build([self.policy])

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """Return each step's clipped objective."""
        return clipped_surrogate(ratio, advantages, self.lr_clip_range)

    def _plan(self, rng: np.random.Generator) -> Plan:
        numbers = np.arange(self.meta_batch_size)
        return self.optimizer.plan(numbers, None, rng, len(numbers))

    def _update(self, tables: list[Table], plan: Plan) -> Scalars:
        def loss(chosen: Rows) -> tuple[tf.Tensor, Scalars]:
            return self._objective(tables, tf.where(chosen['mask'] > 0, chosen['task'], -1))

        # The optimiser's rows are the tasks, so that a minibatch holds all of a task's episodes.
        tasks = {'task': tf.range(self.meta_batch_size), 'mask': tf.ones(self.meta_batch_size)}
        return self.optimizer.minimize(loss, tasks, plan)


class MAMLTRPO(_MAML):
    """MAML whose outer update is TRPO's, as in the paper.

    Args:
        max_kl_step: The bound on how far the adapted policies move, in mean KL divergence.
        optimizer_args: The arguments of `ConjugateGradientOptimizer`.
        **kwargs: The other arguments of `MAMLPPO`, but for `lr_clip_range`.
    """

    preset = Preset(epochs=200)

    @dataclass(kw_only=True)
    class Settings(MAMLSettings):
        """Its settings and their defaults."""

        max_kl_step: Positive = 0.01

        def resolve(self) -> None:
            """Complete the optimiser's arguments."""
            super().resolve()
            self.optimizer_args = optimizer_arguments(
                'optimizer_args', ConjugateGradientOptimizer, self.optimizer_args
            )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.optimizer = ConjugateGradientOptimizer(**self.optimizer_args)

    def _update(self, tables: list[Table], plan: None) -> Scalars:
        tasks = tf.range(self.meta_batch_size)

        def loss_and_divergence() -> tuple[tf.Tensor, tf.Tensor]:
            loss, metrics = self._objective(tables, tasks)
            return loss, metrics['KL']

        constraint = self._adaptation.constraint(tables, tasks)
        step = self.optimizer.minimize(
            loss_and_divergence, constraint, self.max_kl_step, trainable_variables(self.policy)
        )
        _, metrics = self._objective(tables, tasks)
        return metrics | step


def _episodes_per_step(per_step: int | None, per_trial: int | None, n_inner_steps: int) -> int:
    """Return the episodes of a gradient step, from either way of giving them, or the default."""
    if per_trial is not None:
        checks.count('episodes_per_trial', per_trial, n_inner_steps + 1)
    if per_step is None:
        per_step = _EPISODES_PER_STEP if per_trial is None else (per_trial - 1) // n_inner_steps
    expected = n_inner_steps * per_step + 1
    if per_trial not in (None, expected):
        raise ValueError(
            f'episodes_per_trial is {per_trial}, but a trial of MAML is n_inner_steps x '
            f'episodes_per_step + 1 = {expected} episodes. Leave it out.'
        )
    return per_step

"""MAML (Finn et al. 2017): weights from which a few policy-gradient steps learn a new task.

The meta-gradient is ProMP's low-variance curvature estimator (Rothfuss et al. 2019), which gives
the exploring actions credit for the step that they lead to. Unlike in ProMP, no penalty holds the
exploring policy near its last self. Each episode is a finite-horizon problem, as in both papers.

Axes: M tasks, T a chunk of the steps of one task's episodes, P the flat trainable weights.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.heads import Parameters
from metarl_tf.algorithm import Preset, withheld
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.on_policy import OnPolicy
from metarl_tf.algos.shared.settings import TaskSettings, optimizer_arguments
from metarl_tf.core import checks, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, Fraction, Positive
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes
from metarl_tf.core.runtime import compile_function, explain_exhaustion
from metarl_tf.core.specs import EnvSpec, smallest_limit
from metarl_tf.networks.settings import fingerprint, layers_in
from metarl_tf.ops import chunks
from metarl_tf.ops.chunks import Capacities, Spans, Table
from metarl_tf.ops.linear import flatten
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import clipped_surrogate, masked_mean
from metarl_tf.ops.returns import task_advantages
from metarl_tf.optimizers import ConjugateGradientOptimizer, FirstOrderOptimizer
from metarl_tf.optimizers.conjugate_gradient import Constraint
from metarl_tf.optimizers.first_order import Plan, read_metrics
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import MAMLPolicy, MLPPolicy, Policy
from metarl_tf.sampler import Sampler
from metarl_tf.saving import trainable_variables

_EPISODES_PER_STEP = 20
_CONTINUOUS_INNER_LR, _DISCRETE_INNER_LR = 0.15, 3.0
"""Logits hardly move under a short step, so discrete actions take a longer one."""

_SHORT_EPISODE = 100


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
        self.episodes_per_step = _per_step(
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
        """Refuse what is no policy. `MAMLPolicy` refuses one that cannot be adapted."""
        if not isinstance(self.policy, Policy):
            raise TypeError(f"MAML's policy must be an MLPPolicy, but got {self.policy!r}.")


class _MAML(OnPolicy):
    """MAML, short of its outer optimiser."""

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
        limits = self.max_episode_length, self.env_spec.max_episode_length
        self.max_episode_length = smallest_limit(*limits)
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
        """Adapt to `meta_batch_size` new tasks, and then improve the weights that began them."""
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
        head, mask = self.policy.head, rows['mask']
        ratio = self.policy.ratio(parameters, rows['old_parameters'], rows)
        entropy = masked_mean(head.entropy(head.density(parameters)), mask)
        gain = masked_mean(self.surrogate(ratio, rows['advantages']), mask)
        metrics = {'KL': self._divergence(rows, parameters), 'Entropy': entropy}
        return -gain - self.policy_ent_coeff * entropy, metrics

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """Return each step's objective, given how much likelier its action has become."""
        return ratio * advantages

    def _adapt(self, trainer: TrainerServices, epoch: int) -> list[Table]:
        """Sample before each gradient step and after the last, and return those batches."""
        if self._compiled_for != (key := fingerprint(layers_in(self.policy))):
            self.compiled_step = compile_function(self._inner_step)
            self.compiled_update, self._compiled_for = compile_function(self._update), key
        policy, found = self.policy, list[Table]()
        drawn = trials.tasks_of_batch(self, trainer.seed, epoch)
        slots = [task for task in drawn for _ in range(self.episodes_per_step)]
        weights = np.tile(policy.flat_weights(), (len(drawn), 1))
        for step in range(policy.n_inner_steps + 1):
            if step:
                every, rate = np.arange(len(drawn), dtype=np.int32), policy.rate(step - 1)
                weights = self.compiled_step(weights, found[-1], every, rate).numpy()
            agent = policy.on_tasks(weights) if step else policy.inner
            # A quota of one step makes each slot do exactly one episode.
            episodes = trainer.obtain_episodes(epoch, len(slots), agent, slots)
            found.append(self._table(episodes, is_last=step == policy.n_inner_steps))
            tabular.record(
                f'Evaluation/Step{step}/AverageReturn', outcomes(episodes).returns.mean()
            )
        self.training_sampler.worker.update_agent(policy.inner)
        log_episodes(epoch, episodes, self.discount)
        return found

    def _table(self, episodes: EpisodeBatch, is_last: bool) -> Table:
        """Return a batch with each task's steps as one sequence. Only the last reaches `loss`."""
        policy, n = self.policy, self.meta_batch_size
        inputs = spaces.network_input(self.env_spec.observation_space, episodes.observations)
        lengths, horizon = episodes.lengths.reshape(n, -1), (policy.discount, policy.gae_lambda)
        columns = {
            'observations': inputs,
            'actions': policy.head.events(episodes.actions),
            'rewards': episodes.rewards,
            'advantages': task_advantages(inputs, episodes.rewards, lengths, *horizon),
            'mask': np.ones(len(inputs)),
            'old_parameters': {k: x for k, x in episodes.agent_infos.items() if k != 'state'},
        }
        shared = {}
        if is_last:
            columns |= self._users_columns(episodes, taken=[*columns, 'tasks', 'weights'])
            shared['tasks'] = self._task_numbers(episodes, self.episodes_per_step)

        steps = np.int32(lengths.sum(axis=1))
        limit = self.max_episode_length and self.episodes_per_step * self.max_episode_length
        most = limit or chunks.room_for(int(steps.max()), None, self.capacities)
        is_full = chunks.HEADROOM * steps.max() >= most
        length = most if is_full else min(max(steps.max() / 4, 4 * chunks.SHORTEST_CHUNK), most)
        length = self.capacities.keep(f'chunk length of {most}', length)
        spans = Spans(
            starts=np.int32(steps.cumsum() - steps),
            lengths=steps,
            states=np.zeros((n, 0), np.float32),
            state_size=0,
            state_names=(),
            chunk_length=length,
            most_chunks=math.ceil(most / length),
        )
        owners = np.arange(n, dtype=np.int32).repeat(steps)
        columns, owners = tf.nest.map_structure(
            lambda x: chunks.padded(x, n * most), (columns, owners)
        )
        return Table(columns, shared, owners, spans)

    def _inner_step(
        self, weights: tf.Tensor, table: Table, tasks: tf.Tensor, rate: float
    ) -> tf.Tensor:
        """Return the [M, P] weights of these tasks after one gradient step on their episodes."""
        if not table.cuts_sequences:
            return self.policy.inner_step(weights, table.chunk(tasks), rate, self.first_order)

        def share(number: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
            rows = table.chunk(tasks, number)
            steps = tf.cast(tf.maximum(table.lengths(tasks), 1), weights.dtype)
            stepped = self.policy.inner_step(weights, rows, rate, self.first_order)
            return (tf.reduce_sum(rows['mask'], 1) / steps)[:, None] * stepped

        return chunks.differentiable_sum(share, table.n_chunks(tasks), weights)

    def _adapted(self, tables: list[Table], tasks: tf.Tensor) -> tf.Tensor:
        """Take the inner steps again, so that the [M, P] weights after them have a gradient."""
        start = flatten(trainable_variables(self.policy))
        weights = tf.tile(start[None], (tasks.shape[0], 1))
        for step, explored in enumerate(tables[:-1]):
            weights = self._inner_step(weights, explored, tasks, self.policy.rate(step))
        return weights

    def _objective(self, tables: list[Table], tasks: tf.Tensor) -> tuple[tf.Tensor, Scalars]:
        """Return `loss` over all the steps of these tasks, of which -1 is padding."""

        def of_chunk(rows: Rows) -> tuple[tf.Tensor, Scalars]:
            loss, metrics = self.loss(rows)
            return loss, {name: tf.stop_gradient(value) for name, value in metrics.items()}

        return _mean(of_chunk, tables[-1], tasks, self._adapted(tables, tasks))

    def _divergence(self, rows: Rows, parameters: Parameters) -> tf.Tensor:
        old, new = map(self.policy.head.density, (rows['old_parameters'], parameters))
        return masked_mean(old.kl_divergence(new), rows['mask'])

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
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
            With False the tasks are taken as they are.
        meta_batch_size: The tasks of an epoch. By default 20, which falls to 5 as the time limit
            grows from 100 steps to 200.
        episodes_per_step: The episodes that a gradient step is taken on; 20 by default. In
            training, as many follow the last step.
        episodes_per_trial: Another way to give that: all the exploring episodes, and one more.
        n_inner_steps: The gradient steps on each task, in training.
        inner_lr: Their size, or a size for each in turn. The last serves for all later steps, those
            that a test takes beyond `n_inner_steps` too. By default 0.15 for a float Box of
            actions and 3 for others.
        first_order: Take the derivative of an inner step to be 1. It is faster, and learns less.
        max_episode_length: A time limit. The env's applies instead if it is smaller.
        discount: The discount factor.
        gae_lambda: GAE's lambda.
        policy_ent_coeff: The weight of the adapted policies' entropy in the outer objective.
        meta_evaluator: Measures adaptation to test tasks while training.
        n_epochs_per_eval: It does so after every this many epochs.
        lr_clip_range: The likelihood ratio gains nothing beyond 1 plus or minus this.
        optimizer_args: Those of `FirstOrderOptimizer`, whose `batch_size` here counts tasks. By
            default there are 2 passes of 5 minibatches, at a rate of 1e-3, which rises to 3e-3 as
            the time limit grows from 100 steps to 200.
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

        n = self.meta_batch_size
        return self.optimizer.minimize(loss, {'task': tf.range(n), 'mask': tf.ones(n)}, plan)


class MAMLTRPO(_MAML):
    """MAML whose outer update is TRPO's, as in the paper.

    Args:
        max_kl_step: The bound on how far the adapted policies move, in mean KL divergence.
        optimizer_args: Those of `ConjugateGradientOptimizer`.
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
        table, tasks = tables[-1], tf.range(self.meta_batch_size)

        def loss_and_divergence() -> tuple[tf.Tensor, tf.Tensor]:
            loss, metrics = self._objective(tables, tasks)
            return loss, metrics['KL']

        def parameters(rows: Rows) -> Parameters:
            return self.policy.parameters(rows['weights'], rows['observations'])

        # A product is cheaper from the distributions than from the weights, but needs them all.
        if table.cuts_sequences:
            constraint = Constraint(
                lambda: [self._adapted(tables, tasks)],
                lambda weights: _mean(
                    lambda x: self._divergence(x, parameters(x)), table, tasks, weights[0]
                ),
            )
        else:
            rows = table.chunk(tasks)
            constraint = Constraint(
                lambda: tf.nest.flatten(
                    parameters(rows | {'weights': self._adapted(tables, tasks)})
                ),
                lambda flat: self._divergence(
                    rows, tf.nest.pack_sequence_as(rows['old_parameters'], flat)
                ),
            )
        step = self.optimizer.minimize(
            loss_and_divergence, constraint, self.max_kl_step, trainable_variables(self.policy)
        )
        return self._objective(tables, tasks)[1] | step


def _mean(
    function: Callable[[Rows], Any], table: Table, tasks: tf.Tensor, weights: tf.Tensor
) -> Any:
    """Average a function of a chunk and the tasks' [M, P] `weights` over those tasks' steps."""
    if not table.cuts_sequences:
        return function(table.chunk(tasks) | {'weights': weights})

    def share(number: tf.Tensor, weights: tf.Tensor) -> Any:
        rows = table.chunk(tasks, number) | {'weights': weights}
        steps = tf.cast(tf.reduce_sum(table.lengths(tasks)), weights.dtype)
        return tf.nest.map_structure(
            lambda x: tf.reduce_sum(rows['mask']) / steps * x, function(rows)
        )

    return chunks.differentiable_sum(share, table.n_chunks(tasks), weights)


def _per_step(per_step: int | None, per_trial: int | None, n_steps: int) -> int:
    """Return `episodes_per_step`, given that, `episodes_per_trial`, both or neither."""
    if per_trial is not None:
        explored = checks.count('episodes_per_trial', per_trial, n_steps + 1) - 1
        per_step = explored // n_steps if per_step is None else per_step
    per_step = checks.optional_count('episodes_per_step', per_step) or _EPISODES_PER_STEP
    if per_trial not in (None, whole := n_steps * per_step + 1):
        raise ValueError(
            f'episodes_per_trial is {per_trial}, but a trial of MAML is n_inner_steps x '
            f'episodes_per_step + 1 = {whole} episodes. Leave it out.'
        )
    return per_step

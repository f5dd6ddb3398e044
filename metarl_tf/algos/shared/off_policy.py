"""What TD3 and SAC share: cycles of sampling and updating, twin critics, and evaluation."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm, Preset
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.replay import Feed, Updates, by_update
from metarl_tf.algos.shared.settings import PolicySettings, Rate, TimeLimit
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    PositiveFraction,
)
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes, log_performance
from metarl_tf.core.runtime import operand
from metarl_tf.core.specs import check_same_spaces, smallest_limit
from metarl_tf.envs.copying import CopyError
from metarl_tf.evaluation.evaluator import Evaluator
from metarl_tf.networks.body import activity_penalty
from metarl_tf.networks.target import Target
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import td_targets
from metarl_tf.optimizers.descent import Descent
from metarl_tf.policies import Policy, UniformRandomPolicy
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import FragmentWorker, Sampler
from metarl_tf.sampler.workers import MAX_LIVE_ENVS
from metarl_tf.saving import trainable_variables
from metarl_tf.saving.chunks import Arrays

DEFAULT_CYCLE = 50
"""The env steps of a cycle, if `train` is given no `batch_size`."""

MIN_BUFFER_SIZE = 1000
"""The transitions that updates wait for by default."""

MAX_MINIBATCH = 2**20


class OffPolicy(Algorithm):
    """An actor and twin critics that learn from a replay buffer. Its arguments serve TD3 and SAC.

    An epoch is `steps_per_epoch` cycles, each of `batch_size` env steps (an argument of `train`; 50
    by default) and then `n_train_steps` updates. It ends with an evaluation that has no noise.

    Args:
        env_spec: An `EnvSpec` or an env, with a float Box of actions.
        policy: The actor.
        policy_args: The arguments of the default actor.
        qf: A critic. By default a `ContinuousMLPQFunction` with the policy's hidden sizes.
        qf2: The other critic. By default, one built like `qf`.
        replay_buffer: By default a `PathBuffer` of a million transitions.
        sampler: A sampler of your own making. By default the trainer builds one.
        steps_per_epoch: The cycles of an epoch.
        n_train_steps: The updates of a cycle. By default, one for each of its env steps.
        buffer_batch_size: The transitions of an update.
        min_buffer_size: Updates wait until the buffer holds this many transitions. By default,
            1,000, or its capacity if that is less.
        start_steps: Cycles that start before this many env steps take random actions.
        uniform_random_policy: The policy of those cycles. By default a `UniformRandomPolicy`.
        discount: The discount factor.
        reward_scale: A factor for the rewards that the critics learn.
        target_update_tau: The share of the way that target networks move at a time.
        policy_optimizer: A Keras optimiser's class or name, or a function from `learning_rate=`
            to an optimiser.
        qf_optimizer: The same for the critics.
        policy_lr: A learning rate, or a Keras schedule, which counts gradient steps.
        qf_lr: The same for the critics.
        policy_weight_decay: Each step shrinks the kernels by this times the learning rate.
        qf_weight_decay: The same for the critics.
        n_envs: The number of env copies that share a cycle's steps. By default, as many as there is
            room for full episodes in a cycle, from 1 to 32.
        max_episode_length: A time limit. The env's applies instead if it is smaller.
        num_evaluation_episodes: With 0, `Evaluation/*` is of the training episodes, noise included.
        eval_env: The env to evaluate on, wrapped like the training env; or a function that builds
            one, or a list. By default, copies of the training env.
        max_episode_length_eval: The time limit of evaluation. By default, that of training.
    """

    saved: ClassVar[tuple[str, ...]] = (
        'target_qfs',
        'policy_descent',
        'qf_descent',
        'env_steps',
        'n_updates',
    )
    worker_class = FragmentWorker
    preset: ClassVar[Preset | None] = Preset(
        epochs=50, batch_size=DEFAULT_CYCLE, update_seconds=1.5e-3
    )

    @dataclass(kw_only=True)
    class Settings(PolicySettings):
        """Its settings and their defaults."""

        positional: ClassVar[tuple[str, ...]] = (
            'env_spec',
            'policy',
            'qf',
            'qf2',
            'replay_buffer',
            'sampler',
        )

        qf: Any = None
        qf2: Any = None
        replay_buffer: PathBuffer | None = None
        steps_per_epoch: Count = 20
        n_train_steps: Count | None = None
        buffer_batch_size: Annotated[int, checks.whole(maximum=MAX_MINIBATCH)] = 100
        min_buffer_size: CountOrZero | None = None
        start_steps: CountOrZero = 1000
        uniform_random_policy: UniformRandomPolicy | None = None
        discount: Fraction = 0.99
        reward_scale: Positive = 1.0
        target_update_tau: PositiveFraction = 0.005
        policy_optimizer: Any = 'adam'
        qf_optimizer: Any = 'adam'
        policy_lr: Rate = 1e-3
        qf_lr: Rate = 1e-3
        policy_weight_decay: NonNegative | None = 0.0
        qf_weight_decay: NonNegative | None = 0.0
        n_envs: Annotated[int, checks.whole(maximum=MAX_LIVE_ENVS)] | None = None
        num_evaluation_episodes: Annotated[int, checks.whole(0, checks.MAX_TASKS)] = 10
        eval_env: Any = None
        max_episode_length_eval: TimeLimit | None = None

        def resolve(self) -> None:
            """Build the default critics and buffer."""
            super().resolve()
            self.qf, self.qf2 = twin_critics(self.network(), self.qf, self.qf2)
            self.replay_buffer, self.min_buffer_size = buffer_and_minimum(
                self.replay_buffer, self.min_buffer_size
            )
            evaluation_is_set = self.eval_env is not None or self.max_episode_length_eval
            if evaluation_is_set and not self.num_evaluation_episodes:
                raise ValueError(
                    'eval_env and max_episode_length_eval have no effect with '
                    'num_evaluation_episodes=0.'
                )

        def network(self) -> Policy:
            """Return the policy whose observations the critics share."""
            return self.policy

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.max_episode_length = smallest_limit(
            self.max_episode_length, self.env_spec.max_episode_length
        )
        self._random_policy = _random_policy(self.uniform_random_policy, self.policy)
        critics = (self.qf, self.qf2)
        self.target_qfs = [Target(critic) for critic in critics]
        self.policy_descent = Descent(
            'policy',
            [self._network()],
            self.policy_optimizer,
            self.policy_lr,
            self.policy_weight_decay,
        )
        self.qf_descent = Descent(
            'qf', critics, self.qf_optimizer, self.qf_lr, self.qf_weight_decay
        )
        self.env_steps = self.n_updates = 0
        self.updates = Updates(self._update, [self.policy, *critics])
        self._evaluator: Evaluator | None = None

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and prepare the envs of evaluation."""
        check_layers(self)
        super().setup(sampler)
        self.replay_buffer.serve(sampler.env_spec, sampler.probe().pipeline)
        limit = self.max_episode_length_eval or self.max_episode_length
        steps = self.num_evaluation_episodes * (limit or 1)
        checks.count('num_evaluation_episodes x the time limit', steps, 0, checks.MAX_BATCH_STEPS)
        self._feed = Feed(sampler)
        self._evaluator = None
        try:
            if self.num_evaluation_episodes:
                self._evaluator = Evaluator(
                    self.policy,
                    sampler,
                    self.eval_env,
                    n_episodes=self.num_evaluation_episodes,
                    max_episode_length=limit,
                    seed=seeding.derive(sampler.seed, 'evaluation'),
                )
        except CopyError as error:
            warnings.warn(
                f'{error}, so Evaluation/* is of the training episodes, noise included. Give a '
                'separate eval_env, or num_evaluation_episodes=0 to accept that.',
                stacklevel=3,
            )
        self.evaluates_last = self._evaluator is not None

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a run whose transitions would not fit in memory."""
        if not self.env_steps:  # A run that is under way cannot change its settings.
            self._check_eval_limit()
        self._feed.check_room(self.replay_buffer, n_epochs * self.epoch_steps(batch_size))

    def _check_eval_limit(self) -> None:
        asked = self.max_episode_length_eval
        applied = self._evaluator.max_episode_length if self._evaluator else asked
        if asked not in (None, applied):
            raise ValueError(
                f'max_episode_length_eval is {asked}, but the env ends its episodes '
                f'after {applied} steps. Give an eval_env with a longer time limit, or leave it '
                'out.'
            )

    def epoch_steps(self, batch_size: int | None) -> int:
        """Return the env steps of an epoch."""
        return self.steps_per_epoch * (batch_size or DEFAULT_CYCLE)

    @property
    def steps_before_update(self) -> int:
        """The transitions that the buffer still needs, to reach `min_buffer_size`."""
        return max(self.min_buffer_size - len(self.replay_buffer), 0)

    def train(self, trainer: TrainerServices) -> None:
        """Do each epoch's cycles, and then log and evaluate."""
        try:
            for epoch in trainer.step_epochs():
                finished = []
                for _ in range(self.steps_per_epoch):
                    batch = self._cycle(trainer)
                    if batch.episode_infos['finished'].any():
                        finished.append(batch)
                self.updates.log()
                tabular.record('ReplayBuffer/Size', len(self.replay_buffer))
                self._log_returns(epoch, EpisodeBatch.concatenate(*(finished or [batch])))
        finally:
            if self._evaluator is not None:
                self._evaluator.close()

    def qf_loss(self, rows: Rows, next_values: tf.Tensor) -> tuple[tf.Tensor, Scalars]:
        """Return the critics' summed squared errors, and scalars to log.

        Args:
            rows: `observations`, `actions`, `rewards`, `next_observations` and `terminals`, each
                [B, ...], flat and normalised.
            next_values: [B], of the next observations.
        """
        rewards = operand(self.reward_scale) * rows['rewards']
        targets = td_targets(rewards, rows['terminals'], next_values, self.discount)
        values = [qf(rows['observations'], rows['actions']) for qf in (self.qf, self.qf2)]
        loss = sum(tf.reduce_mean((value - targets) ** 2) for value in values)
        loss += sum(activity_penalty(qf.trunk, rows['observations']) for qf in (self.qf, self.qf2))
        return loss, {'AverageQ': tf.reduce_mean(values), 'AverageTarget': tf.reduce_mean(targets)}

    def _network(self) -> Policy:
        """Return the policy whose observations the critics share."""
        return self.policy

    def _explorer(self) -> Any:
        """Return what acts once the random steps are over."""
        return self.policy

    def _cycle(self, trainer: TrainerServices) -> EpisodeBatch:
        """Sample, store, make the updates if the buffer is full enough, and return the batch."""
        steps = trainer.batch_size or DEFAULT_CYCLE
        agent = self._random_policy if self.env_steps < self.start_steps else self._explorer()
        batch = self._feed.obtain(trainer, steps, agent)
        self._store(batch)
        self.env_steps += len(batch.rewards)
        if not self.steps_before_update:
            rng = seeding.generator(trainer.seed, 'replay', self.env_steps)
            spec = self.env_spec
            floats_each = 2 * spec.observation_space.flat_dim + 3 * spec.action_space.flat_dim + 2
            self.updates.run(
                self.n_train_steps or steps,
                4 * floats_each * self.buffer_batch_size,
                lambda n_updates: self._minibatches(n_updates, rng),
            )
        return batch

    def _store(self, batch: EpisodeBatch) -> None:
        self.replay_buffer.add_episode_batch(batch)

    def _sample(self, size: int, rng: np.random.Generator) -> Arrays:
        return self.replay_buffer.sample_transitions(size, rng)

    def _minibatches(self, n_updates: int, rng: np.random.Generator) -> Arrays:
        """Return the rows of some updates, [K, B, ...], with what `_draw` adds."""
        sampled = self._sample(n_updates * self.buffer_batch_size, rng)
        rows = by_update(self._feed(sampled), n_updates)
        rows |= self._draw(rows['actions'].shape, rng)
        self.n_updates += n_updates
        return rows

    def _log_returns(self, epoch: int, explored: EpisodeBatch) -> None:
        log_performance(epoch, explored, self.discount, 'Exploration')
        evaluated = explored
        if self._evaluator is not None:
            evaluated = self._evaluator.episodes(self._evaluation_states())
        self._log_evaluation(epoch, evaluated)

    def _evaluation_states(self) -> np.ndarray | None:
        """Return the actor's states that evaluation's episodes start from in turn, if not blank."""
        return None

    def _log_evaluation(self, epoch: int, episodes: EpisodeBatch) -> None:
        log_episodes(epoch, episodes, self.discount)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        """Return the noise and the other columns that `_update` needs, for [K, B, A] actions."""
        raise NotImplementedError

    def _update(self, rows: Rows) -> Scalars:
        """Take one gradient step. This is compiled."""
        raise NotImplementedError


def twin_critics(policy: Policy, qf: Any, qf2: Any) -> tuple[Any, Any]:
    """Return two different critics for a policy: those given, or else defaults."""
    if qf is None:
        sizes = policy.arguments.get('hidden_sizes') or (256, 256)
        latent_dim = policy.arguments.get('latent_dim', 0)
        qf = ContinuousMLPQFunction(policy.env_spec, hidden_sizes=sizes, latent_dim=latent_dim)
    for name, critic in (('qf', qf), ('qf2', qf if qf2 is None else qf2)):
        if not isinstance(critic, ContinuousMLPQFunction):
            raise TypeError(f'{name} must be a ContinuousMLPQFunction, but got {critic!r}.')
        check_same_spaces(name, critic.env_spec, 'the policy', policy.env_spec)
    qf2 = qf.twin() if qf2 is None else qf2
    check_own_weights(policy=policy, qf=qf, qf2=qf2)
    return qf, qf2


def check_own_weights(**models: Any) -> None:
    """Refuse models that share weights, which two losses would pull at."""
    n_if_unshared = sum(len(trainable_variables(model)) for model in models.values())
    if len(trainable_variables(*models.values())) < n_if_unshared:
        *others, last = models
        raise ValueError(
            f'The {", ".join(others)} and {last} must each have weights of their own, but some are '
            'shared. Build each critic, and each trunk and memory, separately.'
        )


def check_actor(method: str, policy: Any, expected: type) -> None:
    """Refuse a policy of any other class than the one that an algorithm can train."""
    if not isinstance(policy, expected):
        raise TypeError(
            f"{method}'s policy must be a {expected.__name__}, on a float Box of "
            f'actions, but got {type(policy).__name__}. For Discrete actions, use PPO or RL2SAC.'
        )


def buffer_and_minimum(buffer: PathBuffer | None, given: int | None) -> tuple[PathBuffer, int]:
    """Return the `replay_buffer` and the `min_buffer_size` that were given, or their defaults."""
    buffer = PathBuffer(1_000_000) if buffer is None else buffer
    buffer.awaits_env = True
    capacity = buffer.capacity
    size = min(MIN_BUFFER_SIZE, capacity) if given is None else given
    if size > capacity:
        raise ValueError(
            f'min_buffer_size is {size:,}, but the buffer holds at most {capacity:,} transitions, '
            'so no update would ever be made.'
        )
    return buffer, size


def _random_policy(given: UniformRandomPolicy | None, policy: Policy) -> UniformRandomPolicy:
    random = UniformRandomPolicy(policy.env_spec) if given is None else given
    check_same_spaces('uniform_random_policy', random.env_spec, 'the policy', policy.env_spec)
    random.statistics = policy.statistics  # Its steps count for `normalize` too.
    return random

"""What TD3 and SAC share: cycles of sampling and updating, twin critics, and evaluation."""

import warnings
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import Algorithm
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.replay import Feed, Updates
from metarl_tf.core import checks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes, log_performance
from metarl_tf.core.specs import as_env_spec, check_same_spaces, smallest_limit
from metarl_tf.envs.probing import CopyError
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
        qf: A critic. By default a `ContinuousMLPQFunction` with the policy's hidden sizes.
        qf2: The other. By default, one built like `qf`.
        replay_buffer: By default a `PathBuffer` of a million transitions.
        sampler: A sampler of your own making. By default the trainer builds one.
        steps_per_epoch: The cycles of an epoch.
        n_train_steps: The updates of a cycle. By default, one for each of its env steps.
        buffer_batch_size: The transitions of an update.
        min_buffer_size: Updates wait until the buffer holds this many transitions. By default,
            1,000, or its capacity if that is less.
        start_steps: Cycles that start before this many env steps take random actions.
        uniform_random_policy: What takes them. By default a `UniformRandomPolicy`.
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

    def __init__(
        self,
        env_spec: Any,
        policy: Policy,
        qf: ContinuousMLPQFunction | None = None,
        qf2: ContinuousMLPQFunction | None = None,
        replay_buffer: PathBuffer | None = None,
        sampler: Sampler | None = None,
        *,
        steps_per_epoch: int = 20,
        n_train_steps: int | None = None,
        buffer_batch_size: int = 100,
        min_buffer_size: int | None = None,
        start_steps: int = 1000,
        uniform_random_policy: UniformRandomPolicy | None = None,
        discount: float = 0.99,
        reward_scale: float = 1.0,
        target_update_tau: float = 0.005,
        policy_optimizer: Any = 'adam',
        qf_optimizer: Any = 'adam',
        policy_lr: Any = 1e-3,
        qf_lr: Any = 1e-3,
        policy_weight_decay: float = 0.0,
        qf_weight_decay: float = 0.0,
        n_envs: int | None = None,
        max_episode_length: int | None = None,
        num_evaluation_episodes: int = 10,
        eval_env: Any = None,
        max_episode_length_eval: int | None = None,
    ) -> None:
        self.env_spec = spec = as_env_spec(env_spec)
        check_same_spaces('the policy', policy.env_spec, 'env_spec', spec)
        self.policy, self.sampler = policy, sampler
        self.qf, self.qf2 = twin_critics(self._network(), qf, qf2)
        self.replay_buffer, self.min_buffer_size = take_buffer(replay_buffer, min_buffer_size)
        self.record(
            env_spec=spec,
            qf=self.qf,
            qf2=self.qf2,
            replay_buffer=self.replay_buffer,
            min_buffer_size=self.min_buffer_size,
            sampler=None,
        )

        self.steps_per_epoch = checks.count('steps_per_epoch', steps_per_epoch)
        self.n_train_steps = checks.optional_count('n_train_steps', n_train_steps)
        self.buffer_batch_size = checks.count(
            'buffer_batch_size', buffer_batch_size, maximum=MAX_MINIBATCH
        )
        self.start_steps = checks.count('start_steps', start_steps, minimum=0)
        self._random_policy = _random_policy(uniform_random_policy, policy)
        self.discount = checks.number('discount', discount, 0, 1)
        self.reward_scale = checks.positive('reward_scale', reward_scale)
        self.tau = checks.positive('target_update_tau', target_update_tau, high=1)
        self.n_envs = checks.optional_count('n_envs', n_envs, MAX_LIVE_ENVS)
        self.max_episode_length = smallest_limit(max_episode_length, spec.max_episode_length)
        self.num_evaluation_episodes = checks.count(
            'num_evaluation_episodes', num_evaluation_episodes, 0, checks.MAX_TASKS
        )
        self.eval_env, self._eval_limit = eval_env, smallest_limit(max_episode_length_eval)
        if not num_evaluation_episodes and (eval_env is not None or self._eval_limit):
            raise ValueError(
                'eval_env and max_episode_length_eval have no effect with '
                'num_evaluation_episodes=0.'
            )

        critics = (self.qf, self.qf2)
        self.target_qfs = [Target(critic) for critic in critics]
        self.policy_descent = Descent(
            'policy', [self._network()], policy_optimizer, policy_lr, policy_weight_decay
        )
        self.qf_descent = Descent('qf', critics, qf_optimizer, qf_lr, qf_weight_decay)
        self.env_steps = self.n_updates = 0
        self.updates = Updates(self._update, [policy, *critics])
        self._evaluator: Evaluator | None = None

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and prepare the envs of evaluation."""
        check_layers(self)
        super().setup(sampler)
        self.replay_buffer.serve(sampler.env_spec, sampler.probe().pipeline)
        steps = self.num_evaluation_episodes * (self._eval_limit or self.max_episode_length or 1)
        checks.count('num_evaluation_episodes x the time limit', steps, 0, checks.MAX_BATCH_STEPS)
        self._feed, self._evaluator = Feed(sampler), None
        try:
            if self.num_evaluation_episodes:
                self._evaluator = Evaluator(
                    self.policy,
                    sampler,
                    self.eval_env,
                    n_episodes=self.num_evaluation_episodes,
                    max_episode_length=self._eval_limit or self.max_episode_length,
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
        applied = self._evaluator.max_episode_length if self._evaluator else self._eval_limit
        if self._eval_limit not in (None, applied):
            raise ValueError(
                f'max_episode_length_eval is {self._eval_limit}, but the env ends its episodes '
                f'after {applied} steps. Give an eval_env with a longer time limit, or leave it '
                'out.'
            )

    def epoch_steps(self, batch_size: int | None) -> int:
        """Return the env steps of an epoch."""
        return self.steps_per_epoch * (batch_size or DEFAULT_CYCLE)

    @property
    def steps_before_update(self) -> int:
        """What the buffer lacks of `min_buffer_size`."""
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
                self._log_returns(epoch, EpisodeBatch.concatenate(*finished or [batch]))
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
        rewards = self.reward_scale * rows['rewards']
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
        steps = trainer.batch_size or DEFAULT_CYCLE
        agent = self._random_policy if self.env_steps < self.start_steps else self._explorer()
        batch = self._feed.obtain(trainer, steps, agent)
        self._store(batch)
        self.env_steps += len(batch.rewards)
        if not self.steps_before_update:
            rng = seeding.generator(trainer.seed, 'replay', self.env_steps)
            width = 2 * self.env_spec.observation_space.flat_dim
            width += 3 * self.env_spec.action_space.flat_dim + 2
            self.updates.run(
                self.n_train_steps or steps,
                4 * width * self.buffer_batch_size,
                lambda n_updates: self._minibatches(n_updates, rng),
            )
        return batch

    def _store(self, batch: EpisodeBatch) -> None:
        self.replay_buffer.add_episode_batch(batch)

    def _sample(self, size: int, rng: np.random.Generator) -> Arrays:
        return self.replay_buffer.sample_transitions(size, rng)

    def _minibatches(self, n_updates: int, rng: np.random.Generator) -> Arrays:
        """Return the rows of some updates, [K, B, ...], with what `_draw` adds."""
        shape = (n_updates, self.buffer_batch_size)
        rows = self._feed(self._sample(shape[0] * shape[1], rng))
        rows = {name: values.reshape(shape + values.shape[1:]) for name, values in rows.items()}
        rows |= self._draw(rows['actions'].shape, rng)
        self.n_updates += n_updates
        return rows

    def _log_returns(self, epoch: int, explored: EpisodeBatch) -> None:
        log_performance(epoch, explored, self.discount, 'Exploration')
        evaluator, states = self._evaluator, self._evaluation_states()
        self._log_evaluation(epoch, explored if evaluator is None else evaluator.episodes(states))

    def _evaluation_states(self) -> np.ndarray | None:
        """Return the actor's states that evaluation's episodes start from in turn, if not blank."""
        return None

    def _log_evaluation(self, epoch: int, episodes: EpisodeBatch) -> None:
        log_episodes(epoch, episodes, self.discount)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        """Return all else that `_update` needs, noise above all, for [K, B, A] actions."""
        raise NotImplementedError

    def _update(self, rows: Rows) -> Scalars:
        """Take one gradient step. This is compiled."""
        raise NotImplementedError


def twin_critics(policy: Policy, qf: Any, qf2: Any) -> tuple[Any, Any]:
    """Return two different critics for a policy: those given, or else defaults."""
    if qf is None:
        sizes = policy.arguments.get('hidden_sizes') or (256, 256)
        qf = ContinuousMLPQFunction(policy.env_spec, hidden_sizes=sizes)
    for name, critic in (('qf', qf), ('qf2', qf if qf2 is None else qf2)):
        if not isinstance(critic, ContinuousMLPQFunction):
            raise TypeError(f'{name} must be a ContinuousMLPQFunction, but got {critic!r}.')
        check_same_spaces(name, critic.env_spec, 'the policy', policy.env_spec)
    qf2 = qf.twin() if qf2 is None else qf2
    check_own_weights(policy=policy, qf=qf, qf2=qf2)
    return qf, qf2


def check_own_weights(**models: Any) -> None:
    """Refuse models that share weights, which two losses would pull at."""
    apart = sum(len(trainable_variables(model)) for model in models.values())
    if len(trainable_variables(*models.values())) < apart:
        *others, last = models
        raise ValueError(
            f'The {", ".join(others)} and {last} must each have weights of their own, but some are '
            'shared. Build each critic, and each trunk and memory, separately.'
        )


def check_policy(algo: Algorithm, policy: Any, expected: type) -> None:
    """Refuse a policy of any other class than the one that an algorithm can train."""
    if not isinstance(policy, expected):
        raise TypeError(
            f"{type(algo).__name__}'s policy must be a {expected.__name__}, on a float Box of "
            f'actions, but got {type(policy).__name__}. For Discrete actions, use PPO or RL2SAC.'
        )


def take_buffer(buffer: Any, given: int | None) -> tuple[PathBuffer, int]:
    """Return the `replay_buffer` and the `min_buffer_size` that were given, or their defaults."""
    buffer = PathBuffer(1_000_000) if buffer is None else buffer
    if not isinstance(buffer, PathBuffer):
        raise TypeError(f'replay_buffer must be a PathBuffer, but got {buffer!r}.')
    buffer.awaits_env = True
    capacity = buffer.capacity
    size = min(MIN_BUFFER_SIZE, capacity) if given is None else given
    size = checks.count('min_buffer_size', size, minimum=0)
    if size > capacity:
        raise ValueError(
            f'min_buffer_size is {size:,}, but the buffer holds at most {capacity:,} transitions, '
            'so no update would ever be made.'
        )
    return buffer, size


def _random_policy(given: Any, policy: Policy) -> UniformRandomPolicy:
    random = UniformRandomPolicy(policy.env_spec) if given is None else given
    if not isinstance(random, UniformRandomPolicy):
        raise TypeError(f'uniform_random_policy must be a UniformRandomPolicy; got {given!r}.')
    check_same_spaces('uniform_random_policy', random.env_spec, 'the policy', policy.env_spec)
    random.statistics = policy.statistics  # Its steps count for `normalize` too.
    return random

"""PEARL (Rakelly et al. 2019): off-policy meta-learning on a belief about the task.

Unlike in the paper's code, tasks are collected side by side, and every episode of a posterior
collection is drawn from the posterior, the first included. The latent also learns to predict the
task, and multiplies the observation.

`pearl_tasks` has the training tasks and their buffers, and `pearl_learner` the compiled update.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import keras
import numpy as np
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.belief import ContextFormat
from metarl_tf.algorithm import Algorithm, Preset, withheld
from metarl_tf.algos.pearl_learner import Learner, critics_for, encoder_for, value_spec
from metarl_tf.algos.pearl_tasks import (
    N_TRAIN_TASKS,
    TaskReplay,
    count_tasks,
    tasks_of_family,
    tasks_of_list,
)
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.replay import Feed, Updates
from metarl_tf.algos.shared.settings import Rate, TaskSettings, Widths
from metarl_tf.algos.shared.task_reader import latent_dim_for, targets_of_set
from metarl_tf.algos.shared.trials import first_task
from metarl_tf.core import checks, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    PositiveFraction,
    TaskCount,
)
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes, log_performance
from metarl_tf.core.room import check_room
from metarl_tf.core.specs import EnvSpec, as_env_spec
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.ops.beliefs import encoding_size
from metarl_tf.policies import ContextConditionedPolicy, TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import augment, check_fits, check_inner
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.replay_buffer.path_buffer import BOOKKEEPING_BYTES
from metarl_tf.sampler import PEARLWorker, Sampler
from metarl_tf.saving.chunks import Arrays
from metarl_tf.tasks import FixedTaskSampler
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import check_task_sampler, draw_tasks
from metarl_tf.transforms.pipeline import check_same_transforms

RATES = ('policy_lr', 'qf_lr', 'vf_lr', 'context_lr')

_FALLING_RATE = keras.optimizers.schedules.InverseTimeDecay(3e-3, 2000, 1.0)
_KL_LAMBDA = 0.005
_TASK_LOSS_WEIGHT = 100.0
"""It competes with the critics' loss, which grows with the square of `reward_scale`."""

_WITHOUT_REWARD = {
    'use_next_obs_in_context': True,
    'use_reward_change_in_context': False,
    'use_zero_rewards_in_context': True,
}
"""What the context must be if the agent does not observe the reward."""

_HORIZONS_PER_EPISODE = 12
"""How many times the default discount's horizon, 1 / (1 - discount), fits in an episode."""


class PEARL(Algorithm):
    """An encoder infers a latent from a task's transitions, and SAC acts and learns on it.

    An epoch collects episodes on some tasks, and then makes `num_steps_per_epoch` updates. Each
    count of env steps is for one task, and is rounded up to whole episodes.

    Args:
        task_sampler: A family to draw the training tasks from. They are wrapped in `normalize`,
            unless an `inner_policy` or a `qf` was built for other spaces than that gives.
        env: Or else the training tasks themselves: what a task sampler's `sample` returned, a list
            of envs, or a `FixedTaskSampler`. They are wrapped in the same way.
        policy_args: The arguments of the default `inner_policy`.
        normalize_args: The arguments of `normalize`. By default it scales observations and
            rewards. With False the tasks are taken as they are.
        episodes_per_trial: The episodes of a meta-test, its last included. The first acts on the
            prior, and often leaves the task in doubt, so by default a second explores too.
        observe_reward: If false, only the critics see the reward. The context then has the next
            observation in its place, and the agent runs where no reward can be measured.
        inner_policy: A `TanhGaussianMLPPolicy` on the spec from `augment_env_spec`. By default it
            has two layers of 128, and the same `latent_dim`.
        qf: A `ContinuousMLPQFunction` on the same spec. By default it has the policy's sizes and
            `latent_dim`.
        vf: The value network: a `ContinuousMLPQFunction` on the spec from
            `get_env_spec(..., 'vf')`. By default it has the sizes of `qf`.
        sampler: A sampler of your own making. By default the trainer builds one.
        qf2: The twin of `qf`. By default it is built in the same way.
        num_train_tasks: How many tasks to train on. By default, all of a finite set, or else 100.
        latent_dim: The width of the latent. By default, one for each of a task's numbers, from 5
            to 16.
        encoder_hidden_sizes: The widths of the encoder's hidden layers.
        policy_class: `ContextConditionedPolicy` or a subclass.
        encoder_class: `MLPEncoder` or a subclass.
        use_information_bottleneck: Make the latent a Gaussian belief. If false it is the mean of
            the transitions' encodings, with no noise to explore by.
        kl_lambda: The weight of the beliefs' KL divergences from the prior, which are summed over
            the meta-batch; 0.005 by default.
        task_loss_weight: That of the latent's error in predicting the numbers of its task. By
            default 100; but 0 without `use_zero_rewards_in_context`, where the agent explores by
            draws from the prior, and the loss would leave those unlike any task's latent.
        use_next_obs_in_context: Show the encoder the next observation. Tasks that differ in their
            dynamics need this.
        use_reward_change_in_context: Show the encoder the change in the reward since the step
            before, which the paper does not. Under a dense reward, the change tells which way the
            goal lies. By default it is shown whenever the reward is.
        use_zero_rewards_in_context: If false, only rewarded steps change the belief, so the agent
            explores from the prior until it finds a sparse reward. Updates then leave out the
            tasks on which it has found none.
        scale_context: Divide each of the encoder's inputs by its usual size, so that small changes
            count for as much as the rest.
        critic_reward_key: The critics learn from this entry of each step's `info`, which
            `normalize` does not scale. The context keeps the env's reward, so the agent needs the
            entry in training alone.
        num_initial_steps: Env steps on every task before the first update, from the prior.
        num_tasks_sample: The tasks that an epoch collects on. Their context buffers start afresh.
        num_steps_prior: Env steps with latents from the prior.
        num_steps_posterior: Env steps with latents from the posterior.
        num_extra_rl_steps_posterior: More posterior steps, kept out of the context buffer.
        update_post_train: A posterior is inferred anew after this many full episodes' steps.
        replay_buffer_size: The capacity of each task's buffers.
        num_steps_per_epoch: The updates of an epoch.
        meta_batch_size: The tasks of an update, drawn with replacement.
        batch_size: The transitions of each task that the actor and the critics learn from.
        embedding_batch_size: The transitions of each task that its posterior is inferred from.
        embedding_mini_batch_size: If given, it must equal `embedding_batch_size`.
        discount: The discount factor. By default 1 - 12 / the time limit, from 0.8 to 0.99.
        reward_scale: A factor for the rewards. The entropy has a weight of 1, so this sets how
            random the policy is.
        soft_target_tau: The share of the way that the target value network moves at each update.
        optimizer_class: A Keras optimiser's class or name.
        policy_lr: A learning rate, or a Keras schedule, which counts updates. By default it is
            3e-3 / (1 + updates / 2,000).
        qf_lr: The same for the critics.
        vf_lr: The same for the value network.
        context_lr: The same for the encoder.
        policy_mean_reg_coeff: The weight of a penalty on the square of the Gaussian's mean.
        policy_std_reg_coeff: The same for the log of its deviation.
        policy_pre_activation_coeff: The same for its samples, before the tanh.
        max_episode_length: A time limit. The env's applies instead if it is smaller.
        meta_evaluator: Measures adaptation to test tasks while training.
        test_env_sampler: Or else the test tasks, on which a default `MetaEvaluator` is built.
        num_test_tasks: How many test tasks to draw. By default, all of a finite set.
        n_epochs_per_eval: It evaluates after every this many epochs.

    Attributes:
        replay_buffers: For each task, all that was collected on it.
        context_buffers: For each task, what its posterior is inferred from.
    """

    saved = ('policy', 'learner', 'replay_buffers', 'context_buffers')
    worker_class = PEARLWorker
    policy: ContextConditionedPolicy
    training_sampler: Sampler
    preset = Preset(
        epochs=40,
        n_train_tasks=N_TRAIN_TASKS,
        rates_fall=True,
        updates_per_epoch=('num_steps_per_epoch',),
        update_seconds=1e-3,
    )

    @dataclass(kw_only=True)
    class Settings(TaskSettings):
        """Its settings and their defaults."""

        positional = ('env', 'inner_policy', 'qf', 'vf', 'sampler')

        env_spec: Any = withheld('It takes that from its tasks.')
        policy: Any = withheld('It builds that around inner_policy, so give that.')
        task_sampler: Any = None
        env: Any = None
        num_train_tasks: TaskCount | None = None
        episodes_per_trial: Count = 3

        inner_policy: Any = None
        qf: Any = None
        qf2: Any = None
        vf: Any = None
        latent_dim: Count | None = None
        encoder_hidden_sizes: Widths = (64, 64)
        policy_class: type[ContextConditionedPolicy] = ContextConditionedPolicy
        encoder_class: type[MLPEncoder] = MLPEncoder
        use_information_bottleneck: bool = True
        kl_lambda: NonNegative | None = None
        task_loss_weight: NonNegative | None = None
        use_next_obs_in_context: bool = True
        use_reward_change_in_context: bool | None = None
        use_zero_rewards_in_context: bool = True
        scale_context: bool = True
        critic_reward_key: str | None = None

        num_initial_steps: Count = 100
        num_tasks_sample: TaskCount = 10
        num_steps_prior: CountOrZero = 100
        num_steps_posterior: CountOrZero = 1
        num_extra_rl_steps_posterior: CountOrZero = 1
        update_post_train: Count = 1
        replay_buffer_size: Count = 1_000_000

        num_steps_per_epoch: Count = 1000
        meta_batch_size: Annotated[int, checks.whole(maximum=MAX_MINIBATCH)] = 16
        batch_size: Count = 16
        embedding_batch_size: Count = 128
        embedding_mini_batch_size: Count | None = None
        discount: Fraction | None = None
        reward_scale: Positive = 14.0
        soft_target_tau: PositiveFraction = 0.02
        optimizer_class: Any = 'adam'
        policy_lr: Rate = _FALLING_RATE
        qf_lr: Rate = _FALLING_RATE
        vf_lr: Rate = _FALLING_RATE
        context_lr: Rate = _FALLING_RATE
        policy_mean_reg_coeff: NonNegative = 1e-3
        policy_std_reg_coeff: NonNegative = 1e-3
        policy_pre_activation_coeff: NonNegative = 0.0

        test_env_sampler: Any = None
        num_test_tasks: TaskCount | None = None
        n_epochs_per_eval: Count = 2

        @property
        def tasks(self) -> Any:
            """The task sampler to train on."""
            return self.task_sampler if self.env is None else self.env

        def resolve(self) -> None:
            """Fix the training tasks, fit the discount to them, and build the networks."""
            if (self.env is None) == (self.task_sampler is None):
                raise TypeError('PEARL needs its tasks once: as task_sampler, or as a list in env.')
            self._resolve_context()
            self._check_sizes()
            if self.env is None:
                self.task_sampler = tasks_of_family(self.task_sampler, self.num_train_tasks)
            else:
                self.env = tasks_of_list(self.env, self.num_train_tasks)
            self.num_train_tasks = count_tasks(self.tasks, self.num_train_tasks)
            self.latent_dim = self._latent_size
            self.meta_evaluator = _meta_evaluator(
                self.meta_evaluator, self.test_env_sampler, self.num_test_tasks
            )
            self.test_env_sampler = self.num_test_tasks = None
            super().resolve()
            if self.discount is None:
                fitted = 1 - _HORIZONS_PER_EPISODE / (self.time_limit or math.inf)
                self.discount = min(max(fitted, 0.8), 0.99)
            self.qf, self.qf2, self.vf = critics_for(self.policy, self.qf, self.qf2, self.vf)

        def given_policy(self) -> Any:
            """Return the inner policy that the user gave, if any."""
            return self.inner_policy

        def given_spec(self) -> EnvSpec | None:
            """Return the spec that the user's inner policy or critic was built on, if any."""
            return super().given_spec() or getattr(self.qf, 'env_spec', None)

        def network_spec(self, spec: EnvSpec) -> EnvSpec:
            """Return the spec with the latent after the observation."""
            return augment(spec, self._latent_size)

        def default_policy(self) -> ContextConditionedPolicy:
            """Return the inner policy with a new encoder."""
            spec = self.env_spec
            if self.inner_policy is None:
                shape = {'hidden_sizes': (128, 128), 'latent_dim': self.latent_dim}
                self.inner_policy = self.build_policy(
                    TanhGaussianMLPPolicy, self.network_spec(spec), **shape
                )
            inner = check_inner('inner_policy', self.inner_policy)
            check_fits('inner_policy', inner.env_spec, spec, self._latent_size)

            # A user's `policy_class` need not take the last two flags, unless they are turned off.
            flags: dict[str, Any] = {
                'use_next_obs': self.use_next_obs_in_context,
                'use_reward_change': self.use_reward_change_in_context,
            }
            if not self.use_zero_rewards_in_context:
                flags['use_zero_rewards'] = False
            if not self.observe_reward:
                flags['use_reward'] = False
            is_gaussian = self.use_information_bottleneck
            encoder = encoder_for(
                inner,
                ContextFormat(spec, **flags),
                encoder_class=self.encoder_class,
                output_size=encoding_size(self._latent_size, is_gaussian),
                hidden_sizes=self.encoder_hidden_sizes,
                scale_inputs=self.scale_context,
            )
            return self.policy_class(
                self._latent_size, encoder, inner, is_gaussian, env_spec=spec, **flags
            )

        @property
        def _latent_size(self) -> int:
            return self.latent_dim or latent_dim_for(self.tasks, least=5)

        def _resolve_context(self) -> None:
            if self.use_reward_change_in_context is None:
                self.use_reward_change_in_context = self.observe_reward
            for name, needed in _WITHOUT_REWARD.items():
                if not self.observe_reward and getattr(self, name) != needed:
                    raise ValueError(f'observe_reward=False needs {name}={needed}. Leave it out.')
            if self.kl_lambda and not self.use_information_bottleneck:
                raise ValueError('kl_lambda has no effect with use_information_bottleneck=False.')
            if self.kl_lambda is None:
                self.kl_lambda = _KL_LAMBDA if self.use_information_bottleneck else 0.0
            if self.task_loss_weight is None:
                self.task_loss_weight = _TASK_LOSS_WEIGHT * self.use_zero_rewards_in_context

        def _check_sizes(self) -> None:
            for name in (
                'num_initial_steps',
                'num_steps_prior',
                'num_steps_posterior',
                'num_extra_rl_steps_posterior',
            ):
                total = getattr(self, name) * self.num_tasks_sample
                checks.count(f'{name} x num_tasks_sample', total, 0, checks.MAX_BATCH_STEPS)
            if not self.num_steps_prior + self.num_steps_posterior:
                raise ValueError(
                    'The context needs num_steps_prior or num_steps_posterior above 0.'
                )
            for name in ('batch_size', 'embedding_batch_size'):
                checks.count(name, getattr(self, name), 1, MAX_MINIBATCH // self.meta_batch_size)
            if self.embedding_mini_batch_size not in (None, self.embedding_batch_size):
                raise ValueError(
                    f'embedding_mini_batch_size is {self.embedding_mini_batch_size}, but must '
                    f'equal embedding_batch_size, {self.embedding_batch_size}: it is for recurrent '
                    'encoders.'
                )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.env is not None:
            self.task_sampler = self.env
        self.learner = Learner(
            self.policy,
            self.qf,
            self.qf2,
            self.vf,
            optimizer_class=self.optimizer_class,
            rates={name.removesuffix('_lr'): getattr(self, name) for name in RATES},
            regularizers=(
                self.policy_mean_reg_coeff,
                self.policy_std_reg_coeff,
                self.policy_pre_activation_coeff,
            ),
            discount=self.discount,
            reward_scale=self.reward_scale,
            soft_target_tau=self.soft_target_tau,
            kl_lambda=self.kl_lambda,
            task_loss_weight=self.task_loss_weight,
        )
        tasks = range(self.num_train_tasks)
        self.replay_buffers = [PathBuffer(self.replay_buffer_size) for _ in tasks]
        self.context_buffers = [PathBuffer(self.replay_buffer_size) for _ in tasks]
        self.worker_args = {'accum_context': False}
        self.updates = Updates(self.learner.step, [self.policy, self.qf, self.qf2, self.vf])

    @classmethod
    def misfit(cls, spec: EnvSpec, observe_reward: bool = True) -> str | None:
        """Return why it cannot learn an env with these spaces, if it cannot."""
        return None if spaces.is_float_box(spec.action_space) else 'it needs a float Box of actions'

    @staticmethod
    def augment_env_spec(env_spec: Any, latent_dim: int) -> EnvSpec:
        """Return the spec of `inner_policy` and `qf`, which take an observation and a latent."""
        return augment(env_spec, latent_dim)

    @staticmethod
    def get_env_spec(env_spec: Any, latent_dim: int, module: str) -> EnvSpec:
        """Return the spec of 'vf', or one whose widths are the inputs and outputs of 'encoder'."""
        if checks.choice('module', module, ('vf', 'encoder')) == 'vf':
            return value_spec(env_spec, latent_dim)
        context = ContextFormat(as_env_spec(env_spec), use_next_obs=False, use_reward_change=False)
        inputs = spaces.Box(-np.inf, np.inf, (context.width,))
        outputs = spaces.Box(-np.inf, np.inf, (2 * latent_dim,))
        return EnvSpec(inputs, outputs)

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, and refuse an env that is wrapped otherwise than the tasks."""
        if sampler.n_envs is not None:
            raise ValueError(
                'PEARL has one env for each task, so give num_tasks_sample, not n_envs.'
            )
        given = sampler.probe().wrappers
        check_same_transforms("setup's env", given, 'the tasks', first_task(self).wrappers)
        check_layers(self)
        super().setup(sampler)
        self._feed = Feed(sampler)

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a second `batch_size`, and a run whose transitions would not fit in memory."""
        if batch_size not in (None, self.batch_size):
            raise ValueError(
                f"train got batch_size={batch_size}, but PEARL's own is {self.batch_size}, and its "
                'num_steps arguments set how much it samples. Leave it out.'
            )
        buffers = self.replay_buffers
        n_unseen = sum(not len(buffer) for buffer in buffers)
        # A task's initial steps go into both of its buffers.
        initial = 2 * n_unseen * self._in_whole_episodes(self.num_initial_steps)
        room = sum(buffer.capacity - len(buffer) for buffer in buffers + self.context_buffers)
        check_room(
            min(initial + n_epochs * self.epoch_steps(batch_size), room),
            self._feed.transition_bytes + BOOKKEEPING_BYTES,
            'Lower replay_buffer_size, or train for fewer steps.',
        )

    def epoch_steps(self, batch_size: int | None) -> int:
        """Return the env steps of an epoch after the first."""
        counts = self.num_steps_prior, self.num_steps_posterior, self.num_extra_rl_steps_posterior
        return self.num_tasks_sample * sum(map(self._in_whole_episodes, counts))

    def train(self, trainer: TrainerServices) -> None:
        """Collect on some tasks, update on all, and evaluate when that is due."""
        self._tasks = self.wrap_tasks(self._training_tasks(trainer.seed))
        given = [update.task for update in self._tasks]
        self._replay = TaskReplay(
            replay_buffers=self.replay_buffers,
            context_buffers=self.context_buffers,
            feed=self._feed,
            policy=self.policy,
            context_size=self.embedding_batch_size,
            critic_reward_key=self.critic_reward_key,
            task_targets=targets_of_set(given) if self.task_loss_weight else None,
        )
        for epoch in trainer.step_epochs():
            rng = seeding.generator(trainer.seed, 'PEARL', epoch)
            self._collect_on_unseen_tasks(trainer)
            self._collect_epoch(trainer, rng)
            self._fit_context_scales(epoch, rng)
            self._learn(rng)
            tabular.record('ReplayBuffer/Size', sum(map(len, self.replay_buffers)))
            self.meta_test(trainer, epoch)

    def _training_tasks(self, seed: int) -> Sequence[EnvUpdate]:
        n_tasks = len(self.replay_buffers)
        if isinstance(self.task_sampler, FixedTaskSampler):
            return self.task_sampler.updates[:n_tasks]
        return draw_tasks(self.task_sampler, n_tasks, seeding.derive(seed, 'training tasks'))

    def _in_whole_episodes(self, steps: int) -> int:
        limit = self.max_episode_length or 1
        return math.ceil(steps / limit) * limit

    def _collect_on_unseen_tasks(self, trainer: TrainerServices) -> None:
        unseen = np.flatnonzero([not len(buffer) for buffer in self.replay_buffers])
        for start in range(0, len(unseen), self.num_tasks_sample):
            tasks = unseen[start : start + self.num_tasks_sample]
            self._collect(trainer, tasks, self.num_initial_steps)

    def _collect_epoch(self, trainer: TrainerServices, rng: np.random.Generator) -> None:
        """Give some tasks a fresh context, collect on them, and log those episodes."""
        tasks = np.resize(rng.permutation(len(self.replay_buffers)), self.num_tasks_sample)
        for task in tasks:
            self.context_buffers[task].clear()
        prior = self._collect(trainer, tasks, self.num_steps_prior)
        posterior = self._collect(trainer, tasks, self.num_steps_posterior, context_rng=rng)
        posterior += self._collect(
            trainer, tasks, self.num_extra_rl_steps_posterior, context_rng=rng, as_context=False
        )
        if prior:
            episodes = EpisodeBatch.concatenate(*prior)
            log_performance(trainer.step_itr, episodes, self.discount, 'Prior')
        episodes = EpisodeBatch.concatenate(*(posterior or prior))
        log_episodes(trainer.step_itr, episodes, self.discount)

    def _collect(
        self,
        trainer: TrainerServices,
        tasks: np.ndarray,
        steps: int,
        *,
        context_rng: np.random.Generator | None = None,
        as_context: bool = True,
    ) -> list[EpisodeBatch]:
        """Sample and store at least `steps` env steps on each task, side by side.

        Latents come from the prior or, with `context_rng`, from the posterior of a context that it
        draws. The posterior is inferred anew for each batch.
        """
        most_at_once = steps
        if context_rng is not None:
            most_at_once = self.update_post_train * (self.max_episode_length or 1)
        batches = []
        taken = np.zeros(len(tasks), int)
        while (taken < steps).any():
            unfinished = np.flatnonzero(taken < steps)
            chosen = tasks[unfinished]
            steps_each = min(most_at_once, steps - int(taken[unfinished].max()))
            batch = self._feed.obtain(
                trainer,
                steps_each * len(chosen),
                env_update=[self._tasks[task] for task in chosen],
                states=self._beliefs(chosen, context_rng),
            )
            for slot, task in enumerate(chosen):
                episodes = batch.select(batch.episode_infos['slot'] == slot)
                taken[unfinished[slot]] += len(episodes.rewards)
                self._replay.add(task, episodes, as_context=as_context)
            batches.append(batch)
        return batches

    def _beliefs(self, tasks: np.ndarray, context_rng: np.random.Generator | None) -> np.ndarray:
        """Return the actor's state for each task. Zeros are the prior."""
        if context_rng is None or not all(len(self.context_buffers[task]) for task in tasks):
            return np.zeros((len(tasks), self.policy.state_size), np.float32)
        return self.policy.states_after(self._replay.context(tasks, context_rng))

    def _fit_context_scales(self, epoch: int, rng: np.random.Generator) -> None:
        """Keep the sizes of the encoder's inputs as a running mean over the epochs."""
        pace = self.training_sampler.pace
        if self.policy.context_encoder.input_sizes is not None and pace:
            tasks = rng.integers(len(self.replay_buffers), size=self.meta_batch_size)
            self.policy.fit_scales(self._replay.context(tasks, rng), share=pace / (epoch + 1))

    def _learn(self, rng: np.random.Generator) -> None:
        candidates = self._replay.tasks_with_evidence(rng)

        def minibatches(n_updates: int) -> Arrays:
            drawn = rng.integers(len(candidates), size=(n_updates, self.meta_batch_size))
            return self._replay.minibatches(candidates[drawn], self.batch_size, rng)

        spec = self.env_spec
        transitions = self.meta_batch_size * (self.batch_size + self.embedding_batch_size)
        floats_each = 2 * (spec.observation_space.flat_dim + spec.action_space.flat_dim + 1)
        self.updates.run(self.num_steps_per_epoch, 4 * floats_each * transitions, minibatches)
        self.updates.log()


def _meta_evaluator(given: Any, test_tasks: Any, n_tasks: int | None) -> MetaEvaluator | None:
    """Return the evaluator that was given, or one on `test_env_sampler`."""
    if test_tasks is None:
        if n_tasks is not None:
            raise ValueError('num_test_tasks has no effect without test_env_sampler.')
        return given
    if given is not None:
        raise ValueError('Give meta_evaluator or test_env_sampler, not both.')
    if n_tasks is None:
        check_task_sampler('test_env_sampler', test_tasks)
        if getattr(test_tasks, 'n_tasks', None) is None:
            raise ValueError('Give num_test_tasks, since test_env_sampler has no end of tasks.')
    return MetaEvaluator(test_task_sampler=test_tasks, n_test_tasks=n_tasks)

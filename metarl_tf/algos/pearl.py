"""PEARL (Rakelly et al. 2019): off-policy meta-learning on a belief about the task.

Unlike in the paper's code, tasks are collected side by side, and every episode of a posterior
collection is drawn from the posterior, the first included. `pearl_learner` has the losses.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import keras
import numpy as np
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.belief import ContextFormat
from metarl_tf.algorithm import Algorithm, Preset, withheld
from metarl_tf.algos.pearl_learner import Learner, critics_for, value_spec
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.replay import Feed, Updates
from metarl_tf.algos.shared.settings import Rate, TaskSettings, Widths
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
from metarl_tf.core.contracts import TrainerServices, Transitions
from metarl_tf.core.metrics import log_episodes, log_performance
from metarl_tf.core.room import check_room
from metarl_tf.core.specs import EnvSpec, as_env_spec
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.ops.beliefs import encoding_size
from metarl_tf.policies import ContextConditionedPolicy, TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import augment, check_fits, check_inner
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.replay_buffer.path_buffer import BOOKKEEPING_BYTES
from metarl_tf.replay_buffer.task_buffers import sample_by_task
from metarl_tf.sampler import PEARLWorker, Sampler
from metarl_tf.saving.chunks import Arrays
from metarl_tf.tasks import FixedTaskSampler
from metarl_tf.tasks.samplers import TaskSampler, check_task_sampler, draw_tasks, is_stateless
from metarl_tf.transforms.pipeline import check_same_transforms

N_TRAIN_TASKS = 100
"""How many tasks of an endless family are trained on, by default."""

RATES = ('policy_lr', 'qf_lr', 'vf_lr', 'context_lr')

_FALLING_RATE = keras.optimizers.schedules.InverseTimeDecay(3e-3, 2000, 1.0)
_KL_LAMBDA = 0.005

_WITHOUT_REWARD = {
    'use_next_obs_in_context': True,
    'use_reward_change_in_context': False,
    'use_zero_rewards_in_context': True,
}
"""What the context must be if the agent does not observe the reward."""

_COLLECTED = (
    'num_initial_steps',
    'num_steps_prior',
    'num_steps_posterior',
    'num_extra_rl_steps_posterior',
)

_HORIZONS = 12
"""How many times the default discount's horizon fits in an episode."""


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
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
            With False the tasks are taken as they are.
        episodes_per_trial: The episodes of a meta-test, its last included. The first acts on the
            prior, and often leaves the task in doubt, so by default a second explores too.
        observe_reward: If false, only the critics see the reward. The context then has the next
            observation in its place, and the agent runs where no reward can be measured.
        inner_policy: A `TanhGaussianMLPPolicy` on the spec from `augment_env_spec`. By default it
            has two layers of 128.
        qf: A `ContinuousMLPQFunction` on the same spec. By default it has the policy's sizes.
        vf: Another, on the spec from `get_env_spec(..., 'vf')`. By default it has those of `qf`.
        sampler: A sampler of your own making. By default the trainer builds one.
        qf2: The twin of `qf`. By default it is built in the same way.
        num_train_tasks: How many tasks to train on. By default, all of a finite set, or else 100.
        latent_dim: The width of the latent.
        encoder_hidden_sizes: The widths of the encoder's hidden layers.
        policy_class: `ContextConditionedPolicy` or a subclass.
        encoder_class: `MLPEncoder` or a subclass.
        use_information_bottleneck: Make the latent a Gaussian belief. If false it is the mean of
            the transitions' encodings, with no noise to explore by.
        kl_lambda: The weight of the beliefs' KL divergences from the prior, which are summed over
            the meta-batch; 0.005 by default.
        use_next_obs_in_context: Show the encoder the next observation. Tasks that differ in their
            dynamics need this.
        use_reward_change_in_context: Show it how the reward has changed since the step before,
            as the paper does not. Under a dense reward that tells which way the goal lies.
            By default it is shown wherever the reward is.
        use_zero_rewards_in_context: If false, only steps that were paid change the belief, so the
            agent explores from the prior until it finds a sparse reward. Updates then leave out
            the tasks on which it has not.
        scale_context: Divide each of the encoder's inputs by its usual size, so that small changes
            count for as much as the rest.
        critic_reward_key: The critics learn from this entry of each step's `info`, which
            `normalize` does not scale. The context keeps the env's reward, so the agent needs the
            entry in training alone.
        num_initial_steps: Env steps on every task before the first update, from the prior.
        num_tasks_sample: The tasks that an epoch collects on. Their context buffers start afresh.
        num_steps_prior: Env steps with latents from the prior.
        num_steps_posterior: Env steps with latents from the posterior.
        num_extra_rl_steps_posterior: More of those, kept out of the context buffer.
        update_post_train: A posterior is inferred anew after this many full episodes' steps.
        replay_buffer_size: The capacity of each task's buffers.
        num_steps_per_epoch: The updates of an epoch.
        meta_batch_size: The tasks of an update, drawn with replacement.
        batch_size: The transitions of each that the actor and the critics learn from.
        embedding_batch_size: The transitions of each that its posterior is from.
        embedding_mini_batch_size: If given, it must be the same.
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
        test_env_sampler: Builds one on these tasks instead, with two exploration episodes.
        num_test_tasks: How many of those to draw. By default, all of a finite set.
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
        latent_dim: Count = 5
        encoder_hidden_sizes: Widths = (64, 64)
        policy_class: type[ContextConditionedPolicy] = ContextConditionedPolicy
        encoder_class: type[MLPEncoder] = MLPEncoder
        use_information_bottleneck: bool = True
        kl_lambda: NonNegative | None = None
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
            tasks = _training_tasks(self.env, self.task_sampler, self.num_train_tasks)
            self.task_sampler, self.env = (tasks, None) if self.env is None else (None, tasks)
            self.num_train_tasks = _count_tasks(tasks, self.num_train_tasks)
            self.meta_evaluator = _meta_evaluator(
                self.meta_evaluator, self.test_env_sampler, self.num_test_tasks
            )
            self.test_env_sampler = self.num_test_tasks = None
            super().resolve()
            if self.discount is None:
                self.discount = min(max(1 - _HORIZONS / (self.time_limit or math.inf), 0.8), 0.99)
            self.qf, self.qf2, self.vf = critics_for(self.policy, self.qf, self.qf2, self.vf)

        def given_policy(self) -> Any:
            """Return the inner policy that the user gave, if any."""
            return self.inner_policy

        def given_spec(self) -> EnvSpec | None:
            """Return the spec that the user's inner policy or critic was built on, if any."""
            return super().given_spec() or getattr(self.qf, 'env_spec', None)

        def network_spec(self, spec: EnvSpec) -> EnvSpec:
            """Return the spec with the latent after the observation."""
            return augment(spec, self.latent_dim)

        def default_policy(self) -> ContextConditionedPolicy:
            """Return the inner policy with a new encoder."""
            spec, size = self.env_spec, self.latent_dim
            if self.inner_policy is None:
                self.inner_policy = self.build_policy(
                    TanhGaussianMLPPolicy, augment(spec, size), hidden_sizes=(128, 128)
                )
            trunk = check_inner('inner_policy', self.inner_policy).body.trunk
            check_fits('inner_policy', self.inner_policy.env_spec, spec, size)
            shown: dict[str, Any] = {
                'use_next_obs': self.use_next_obs_in_context,
                'use_reward_change': self.use_reward_change_in_context,
            }
            context = ContextFormat(spec, **shown, use_reward=self.observe_reward)

            # The user's subclasses are given only the options that are in use.
            options: dict[str, Any] = {}
            if self.scale_context:
                options['scale_inputs'] = True
            if isinstance(trunk, PictureEncoder):
                options['pictures'] = context.pictures(trunk.pictures)
            if not self.use_zero_rewards_in_context:
                shown['use_zero_rewards'] = False
            if not self.observe_reward:
                shown['use_reward'] = False
            is_gaussian = self.use_information_bottleneck
            encoder = self.encoder_class(
                context.width,
                encoding_size(size, is_gaussian),
                self.encoder_hidden_sizes,
                **options,
            )
            return self.policy_class(
                size, encoder, self.inner_policy, is_gaussian, env_spec=spec, **shown
            )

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

        def _check_sizes(self) -> None:
            for name in _COLLECTED:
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
        sizes = ContextFormat(as_env_spec(env_spec), False, False).width, 2 * latent_dim
        return EnvSpec(*(spaces.Box(-np.inf, np.inf, (size,)) for size in sizes))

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
        family, n_tasks = self.task_sampler, len(self.replay_buffers)
        self._tasks = self.wrap_tasks(
            family.updates[:n_tasks]
            if isinstance(family, FixedTaskSampler)
            else draw_tasks(family, n_tasks, seeding.derive(trainer.seed, 'training tasks'))
        )
        for epoch in trainer.step_epochs():
            rng = seeding.generator(trainer.seed, 'PEARL', epoch)
            unseen = np.flatnonzero([not len(buffer) for buffer in self.replay_buffers])
            for start in range(0, len(unseen), self.num_tasks_sample):
                tasks = unseen[start : start + self.num_tasks_sample]
                self._collect(trainer, tasks, self.num_initial_steps)
            self._collect_epoch(trainer, rng)
            if self.policy.context_encoder.input_sizes is not None and self.training_sampler.pace:
                tasks = rng.integers(n_tasks, size=self.meta_batch_size)
                share = self.training_sampler.pace / (epoch + 1)
                self.policy.fit_scales(self._context(tasks, rng), share)
            self._learn(rng)
            tabular.record('ReplayBuffer/Size', sum(map(len, self.replay_buffers)))
            self.meta_test(trainer, epoch)

    def _in_whole_episodes(self, steps: int) -> int:
        limit = self.max_episode_length or 1
        return math.ceil(steps / limit) * limit

    def _collect_epoch(self, trainer: TrainerServices, rng: np.random.Generator) -> None:
        tasks = np.resize(rng.permutation(len(self.replay_buffers)), self.num_tasks_sample)
        for task in tasks:
            self.context_buffers[task].clear()
        prior = self._collect(trainer, tasks, self.num_steps_prior)
        posterior = self._collect(trainer, tasks, self.num_steps_posterior, rng)
        posterior += self._collect(
            trainer, tasks, self.num_extra_rl_steps_posterior, rng, as_context=False
        )
        if prior:
            episodes = EpisodeBatch.concatenate(*prior)
            log_performance(trainer.step_itr, episodes, self.discount, 'Prior')
        log_episodes(trainer.step_itr, EpisodeBatch.concatenate(*posterior or prior), self.discount)

    def _collect(
        self,
        trainer: TrainerServices,
        tasks: np.ndarray,
        steps: int,
        rng: np.random.Generator | None = None,
        as_context: bool = True,
    ) -> list[EpisodeBatch]:
        """Sample and store steps of each task: from the posterior with `rng`, else the prior."""
        batches, taken = [], np.zeros(len(tasks), int)
        between = steps if rng is None else self.update_post_train * (self.max_episode_length or 1)
        while len(behind := np.flatnonzero(taken < steps)):
            chosen = tasks[behind]
            states = np.zeros((len(chosen), self.policy.state_size), np.float32)
            if rng is not None and all(len(self.context_buffers[task]) for task in chosen):
                states = self.policy.states_after(self._context(chosen, rng))
            quota = min(between, steps - int(taken[behind].max()))
            envs = [self._tasks[task] for task in chosen]
            batch = self._feed.obtain(trainer, quota * len(chosen), env_update=envs, states=states)
            for slot, task in enumerate(chosen):
                episodes = batch.select(batch.episode_infos['slot'] == slot)
                taken[behind[slot]] += len(episodes.rewards)
                self.replay_buffers[task].add_own_batch(episodes, **self._guidance(episodes))
                if as_context:
                    changes = np.diff(episodes.raw_rewards, prepend=0)
                    changes[episodes.starts] = 0
                    self.context_buffers[task].add_own_batch(episodes, reward_changes=changes)
            batches.append(batch)
        return batches

    def _guidance(self, episodes: EpisodeBatch) -> Arrays:
        """Return the column of rewards that only the critics see, if there is to be one."""
        if (key := self.critic_reward_key) is None:
            return {}
        found = np.asarray(episodes.env_infos.get(key))
        if found.ndim != 1 or found.dtype.kind not in 'biuf' or not checks.all_finite(found):
            raise ValueError(
                f"critic_reward_key is {key!r}, so every step's info needs a finite number under "
                f'that key. The keys are {sorted(episodes.env_infos)}.'
            )
        return {'critic_rewards': found.astype(np.float32)}

    def _context(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = sample_by_task(
            self.context_buffers, tasks, self.embedding_batch_size, rng, self._feed
        )
        rows['reward_changes'] *= self._feed.reward_scale
        return self.policy.transitions(Transitions(*map(rows.get, Transitions._fields)), np)

    def _known_tasks(self, rng: np.random.Generator) -> np.ndarray:
        """Return the tasks that have evidence in a context, or all if none has.

        The others' latents would come from the prior, and teach the policy to ignore its latent.
        """
        tasks = np.arange(len(self.replay_buffers))
        if self.policy.use_zero_rewards:
            return tasks
        rows = sample_by_task(
            self.context_buffers, tasks, self.embedding_batch_size, rng, self._feed
        )
        paid = rows['rewards'].any(axis=1)
        return tasks[paid] if paid.any() else tasks

    def _learn(self, rng: np.random.Generator) -> None:
        known = self._known_tasks(rng)

        def minibatches(n_updates: int) -> Arrays:
            tasks = known[rng.integers(len(known), size=(n_updates, self.meta_batch_size))]
            rows = sample_by_task(self.replay_buffers, tasks, self.batch_size, rng, self._feed)
            rows = {name: x.reshape(n_updates, -1, *x.shape[3:]) for name, x in rows.items()}
            rows['rewards'] = rows.pop('critic_rewards', rows['rewards'])
            return rows | {
                'context': self._context(tasks, rng),
                'noise': rng.standard_normal(rows['actions'].shape, np.float32),
                'latent_noise': rng.standard_normal((*tasks.shape, self.policy.latent_dim), 'f'),
            }

        spec, size = (
            self.env_spec,
            self.meta_batch_size * (self.batch_size + self.embedding_batch_size),
        )
        width = 2 * (spec.observation_space.flat_dim + spec.action_space.flat_dim + 1)
        self.updates.run(self.num_steps_per_epoch, 4 * width * size, minibatches)
        self.updates.log()


def _training_tasks(env: Any, family: Any, n_tasks: int | None) -> Any:
    """Return a task sampler that gives the same training tasks after a resume."""
    end_epoch = getattr(type(family if env is None else env), 'end_epoch', TaskSampler.end_epoch)
    if end_epoch is not TaskSampler.end_epoch:
        raise ValueError(
            'PEARL draws its tasks once, so a task sampler with an end_epoch would have no effect. '
            'For a curriculum, use an RL2 method, VariBAD or MAML.'
        )
    if env is None:
        if is_stateless(check_task_sampler('task_sampler', family)):
            return family
        env = draw_tasks(family, _count_tasks(family, n_tasks), seeding.next_seed('tasks'))
    if not isinstance(env, FixedTaskSampler | list | tuple):
        raise TypeError(
            'env must be a list of tasks, such as task_sampler.sample(num_train_tasks), but got '
            f'{env!r}. Or give the family itself, as task_sampler=.'
        )
    tasks = env if isinstance(env, FixedTaskSampler) else FixedTaskSampler(env)
    n_tasks = _count_tasks(tasks, n_tasks, 'env' if family is None else 'task_sampler')
    return tasks if n_tasks == tasks.n_tasks else FixedTaskSampler(tasks.updates[:n_tasks])


def _count_tasks(tasks: Any, n_tasks: int | None, name: str = 'task_sampler') -> int:
    available = getattr(tasks, 'n_tasks', None)
    if n_tasks and available and n_tasks > available:
        raise ValueError(f'num_train_tasks is {n_tasks}, but {name} has only {available} tasks.')
    return n_tasks or available or N_TRAIN_TASKS


def _meta_evaluator(given: Any, tasks: Any, n_tasks: int | None) -> MetaEvaluator | None:
    if tasks is None and n_tasks is not None:
        raise ValueError('num_test_tasks has no effect without test_env_sampler.')
    if tasks is None:
        return given
    if given is not None:
        raise ValueError('Give meta_evaluator or test_env_sampler, not both.')
    if (
        n_tasks is None
        and getattr(check_task_sampler('test_env_sampler', tasks), 'n_tasks', None) is None
    ):
        raise ValueError('Give num_test_tasks, since test_env_sampler has no end of tasks.')
    return MetaEvaluator(test_task_sampler=tasks, n_test_tasks=n_tasks)

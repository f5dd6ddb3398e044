"""PEARL (Rakelly et al. 2019): off-policy meta-learning on a belief about the task.

Unlike in the paper's code, tasks are collected side by side, and every episode of a posterior
collection is drawn from the posterior, the first included. `pearl_learner` has the losses.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.belief import ContextFormat
from metarl_tf.algorithm import Algorithm
from metarl_tf.algos.pearl_learner import Learner, value_spec
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.replay import Feed, Updates
from metarl_tf.algos.shared.tasks import first_task, record_policy, take_tasks
from metarl_tf.core import checks, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import TrainerServices, Transitions
from metarl_tf.core.metrics import log_episodes, log_performance
from metarl_tf.core.room import check_room
from metarl_tf.core.specs import EnvSpec, as_env_spec, smallest_limit
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.evaluation.meta_evaluator import check_meta_evaluator
from metarl_tf.networks.mlp import layer_sizes
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.ops.beliefs import encoding_size
from metarl_tf.policies import ContextConditionedPolicy, TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import augment, check_fits, check_inner
from metarl_tf.q_functions import ContinuousMLPQFunction
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.replay_buffer.path_buffer import BOOKKEEPING_BYTES
from metarl_tf.replay_buffer.task_buffers import sample_by_task
from metarl_tf.sampler import PEARLWorker, Sampler
from metarl_tf.saving.chunks import Arrays
from metarl_tf.tasks import FixedTaskSampler
from metarl_tf.tasks.samplers import check_task_sampler, draw_tasks, is_stateless
from metarl_tf.transforms.pipeline import check_same_transforms

N_TRAIN_TASKS = 100
"""How many tasks of an endless family are trained on, by default."""

RATES = ('policy_lr', 'qf_lr', 'vf_lr', 'context_lr')

DEFAULTS: dict[str, tuple[Any, Any]] = {
    'use_next_obs_in_context': (True, False),
    'use_reward_change_in_context': (True, False),
    'scale_context': (True, False),
    'embedding_batch_size': (128, 32),
    'kl_lambda': (0.005, 0.1),
    'num_steps_posterior': (1, 0),
    'num_extra_rl_steps_posterior': (1, 100),
    'num_steps_per_epoch': (1000, 500),
    'discount': (None, 0.95),
    'reward_scale': (14.0, 10.0),
    'soft_target_tau': (0.02, 0.01),
    'n_epochs_per_eval': (2, 1),
} | dict.fromkeys(RATES, (keras.optimizers.schedules.InverseTimeDecay(3e-3, 2000, 1.0), 1e-3))
"""The arguments that have one default beside `task_sampler`, and another beside `env`."""

_WITHOUT_REWARD = {
    'use_next_obs_in_context': True,
    'use_reward_change_in_context': False,
    'use_zero_rewards_in_context': True,
}

_HORIZONS = 12
"""How many times the default discount's horizon fits in an episode."""


class PEARL(Algorithm):
    """An encoder infers a latent from a task's transitions, and SAC acts and learns on it.

    An epoch collects episodes on some tasks, and then makes `num_steps_per_epoch` updates. Each
    count of env steps is for one task, and is rounded up to whole episodes.

    Give `task_sampler` or `env`. Where an argument has two defaults, they are for these in turn.

    Args:
        task_sampler: A family to draw the training tasks from. With no `inner_policy`, or with
            `normalize_args`, they are wrapped in `normalize`.
        env: The training tasks, wrapped only if there are `normalize_args`: what a task
            sampler's `sample` returned, a list of envs, or a `FixedTaskSampler`.
        policy_args: The arguments of the default `inner_policy`.
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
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
            the meta-batch: 0.005, or 0.1.
        use_next_obs_in_context: Show the encoder the next observation. Tasks that differ in their
            dynamics need this. True, or False.
        use_reward_change_in_context: Show it how the reward has changed since the step before,
            as the paper does not. Under a dense reward that tells which way the goal lies.
            True, or False.
        use_zero_rewards_in_context: If false, only steps that were paid change the belief, so the
            agent explores from the prior until it finds a sparse reward. Updates then leave out
            the tasks on which it has not.
        scale_context: Divide each of the encoder's inputs by its usual size, so that small changes
            count for as much as the rest. True, or False.
        critic_reward_key: The critics learn from this entry of each step's `info`, which
            `normalize` does not scale. The context keeps the env's reward, so the agent needs the
            entry in training alone.
        num_initial_steps: Env steps on every task before the first update, from the prior.
        num_tasks_sample: The tasks that an epoch collects on. Their context buffers start afresh.
        num_steps_prior: Env steps with latents from the prior.
        num_steps_posterior: Env steps with latents from the posterior: 1, or 0.
        num_extra_rl_steps_posterior: More of those, kept out of the context buffer: 1, or 100.
        update_post_train: A posterior is inferred anew after this many full episodes' steps.
        replay_buffer_size: The capacity of each task's buffers.
        num_steps_per_epoch: The updates of an epoch: 1,000, or 500.
        meta_batch_size: The tasks of an update, drawn with replacement.
        batch_size: The transitions of each that the actor and the critics learn from.
        embedding_batch_size: The transitions of each that its posterior is from: 128, or 32.
        embedding_mini_batch_size: If given, it must be the same.
        discount: The discount factor: 1 - 12 / the time limit, from 0.8 to 0.99; or 0.95.
        reward_scale: A factor for the rewards. The entropy has a weight of 1, so this sets how
            random the policy is: 14, or 10.
        soft_target_tau: The share of the way that the target value network moves at each update:
            0.02, or 0.01.
        optimizer_class: A Keras optimiser's class or name.
        policy_lr: A learning rate, or a Keras schedule, which counts updates. By default it is
            3e-3 / (1 + updates / 2,000), or 1e-3.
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
        n_epochs_per_eval: It evaluates after every this many epochs: 2, or 1.

    Attributes:
        replay_buffers: For each task, all that was collected on it.
        context_buffers: For each task, what its posterior is inferred from.
    """

    saved = ('policy', 'learner', 'replay_buffers', 'context_buffers')
    worker_class = PEARLWorker
    policy: ContextConditionedPolicy
    training_sampler: Sampler

    def __init__(
        self,
        env: Any = None,
        inner_policy: TanhGaussianMLPPolicy | None = None,
        qf: ContinuousMLPQFunction | None = None,
        vf: ContinuousMLPQFunction | None = None,
        sampler: Sampler | None = None,
        *,
        task_sampler: Any = None,
        policy_args: Mapping[str, Any] | None = None,
        normalize_args: Mapping[str, Any] | None = None,
        episodes_per_trial: int = 3,
        observe_reward: bool = True,
        qf2: ContinuousMLPQFunction | None = None,
        num_train_tasks: int | None = None,
        latent_dim: int = 5,
        encoder_hidden_sizes: Sequence[int] = (64, 64),
        policy_class: type[ContextConditionedPolicy] = ContextConditionedPolicy,
        encoder_class: type[MLPEncoder] = MLPEncoder,
        use_information_bottleneck: bool = True,
        kl_lambda: float | None = None,
        use_next_obs_in_context: bool | None = None,
        use_reward_change_in_context: bool | None = None,
        use_zero_rewards_in_context: bool = True,
        scale_context: bool | None = None,
        critic_reward_key: str | None = None,
        num_initial_steps: int = 100,
        num_tasks_sample: int = 10,
        num_steps_prior: int = 100,
        num_steps_posterior: int | None = None,
        num_extra_rl_steps_posterior: int | None = None,
        update_post_train: int = 1,
        replay_buffer_size: int = 1_000_000,
        num_steps_per_epoch: int | None = None,
        meta_batch_size: int = 16,
        batch_size: int = 16,
        embedding_batch_size: int | None = None,
        embedding_mini_batch_size: int | None = None,
        discount: float | None = None,
        reward_scale: float | None = None,
        soft_target_tau: float | None = None,
        optimizer_class: Any = 'adam',
        policy_lr: Any = None,
        qf_lr: Any = None,
        vf_lr: Any = None,
        context_lr: Any = None,
        policy_mean_reg_coeff: float = 1e-3,
        policy_std_reg_coeff: float = 1e-3,
        policy_pre_activation_coeff: float = 0.0,
        max_episode_length: int | None = None,
        meta_evaluator: MetaEvaluator | None = None,
        test_env_sampler: Any = None,
        num_test_tasks: int | None = None,
        n_epochs_per_eval: int | None = None,
    ) -> None:
        if (env is None) == (task_sampler is None):
            raise TypeError('PEARL needs its tasks once: as task_sampler, or as a list in env.')
        given = locals()
        chosen: dict[str, Any] = {
            name: defaults[env is not None] if given[name] is None else given[name]
            for name, defaults in DEFAULTS.items()
        }
        if not checks.flag('observe_reward', observe_reward):
            for name, needed in _WITHOUT_REWARD.items():
                if given[name] not in (None, needed):
                    raise ValueError(f'observe_reward=False needs {name}={needed}. Leave it out.')
            chosen |= _WITHOUT_REWARD
        if kl_lambda and not use_information_bottleneck:
            raise ValueError('kl_lambda has no effect with use_information_bottleneck=False.')
        chosen |= {} if use_information_bottleneck else {'kl_lambda': 0.0}
        tasks = _training_tasks(env, task_sampler, num_train_tasks)
        wrapping = normalize_args, False, observe_reward
        take_tasks(self, tasks, inner_policy, policy_args, *wrapping, as_they_are=env is not None)
        n_tasks = _count_tasks(tasks, num_train_tasks)
        self.sampler, live = sampler, first_task(self)
        self.env_spec, self._task_wrappers = live.spec, live.wrappers
        self.max_episode_length = smallest_limit(max_episode_length)
        if chosen['discount'] is None:
            limit = smallest_limit(max_episode_length, live.spec.max_episode_length) or math.inf
            chosen['discount'] = min(max(1 - _HORIZONS / limit, 0.8), 0.99)
        self.record(**chosen, **{'task_sampler' if env is None else 'env': tasks})
        self.meta_evaluator = _meta_evaluator(meta_evaluator, test_env_sampler, num_test_tasks)
        self.n_epochs_per_eval = checks.count('n_epochs_per_eval', chosen['n_epochs_per_eval'])
        self.episodes_per_trial = checks.count('episodes_per_trial', episodes_per_trial)

        if inner_policy is None:
            sizes = checks.keywords('policy_args', policy_args, TanhGaussianMLPPolicy.__init__)
            sizes.setdefault('hidden_sizes', (128, 128))
            inner_policy = TanhGaussianMLPPolicy(augment(live.spec, latent_dim), **sizes)
        check_inner('inner_policy', inner_policy)
        check_fits('inner_policy', inner_policy.env_spec, live.spec, latent_dim)
        flags = [bool(chosen[f'use_{x}_in_context']) for x in ('next_obs', 'reward_change')]
        context = ContextFormat(live.spec, flags[0], flags[1], use_reward=observe_reward)
        trunk = inner_policy.body.trunk
        found = trunk.pictures if isinstance(trunk, PictureEncoder) else []
        # A subclass of the encoder need know only of the options that are in use.
        options: dict[str, Any] = {
            'scale_inputs': bool(chosen['scale_context']),
            'pictures': context.pictures(found),
        }
        encoder = encoder_class(
            context.width,
            encoding_size(latent_dim, use_information_bottleneck),
            layer_sizes('encoder_hidden_sizes', encoder_hidden_sizes),
            **{name: value for name, value in options.items() if value},
        )
        used = {'use_zero_rewards': use_zero_rewards_in_context, 'use_reward': observe_reward}
        left_out: dict[str, Any] = {name: False for name in used if not used[name]}
        self.policy = policy_class(
            latent_dim,
            encoder,
            inner_policy,
            use_information_bottleneck,
            use_next_obs=flags[0],
            use_reward_change=flags[1],
            env_spec=live.spec,
            **left_out,
        )
        self.learner = learner = Learner(
            self.policy,
            qf,
            qf2,
            vf,
            optimizer_class=optimizer_class,
            rates={name.removesuffix('_lr'): chosen[name] for name in RATES},
            regularizers={
                'policy_mean_reg_coeff': policy_mean_reg_coeff,
                'policy_std_reg_coeff': policy_std_reg_coeff,
                'policy_pre_activation_coeff': policy_pre_activation_coeff,
            },
            discount=chosen['discount'],
            reward_scale=chosen['reward_scale'],
            soft_target_tau=chosen['soft_target_tau'],
            kl_lambda=chosen['kl_lambda'],
        )
        self.discount, self.critic_reward_key = learner.discount, critic_reward_key
        record_policy(self, 'inner_policy', inner_policy)
        self.record(sampler=None)
        self.record(qf=learner.qf, qf2=learner.qf2, vf=learner.vf)
        self.record(meta_evaluator=self.meta_evaluator, test_env_sampler=None, num_test_tasks=None)

        self.num_tasks_sample = side_by_side = checks.count(
            'num_tasks_sample', num_tasks_sample, 1, checks.MAX_TASKS
        )

        def steps(name: str, value: int, minimum: int = 0) -> int:
            total = checks.count(name, value, minimum) * side_by_side
            checks.count(f'{name} x num_tasks_sample', total, 0, checks.MAX_BATCH_STEPS)
            return value

        self.num_initial_steps = steps('num_initial_steps', num_initial_steps, 1)
        self.num_steps_prior = steps('num_steps_prior', num_steps_prior)
        self.num_steps_posterior, self.num_extra_steps = (
            steps(name, chosen[name])
            for name in ('num_steps_posterior', 'num_extra_rl_steps_posterior')
        )
        if not num_steps_prior + self.num_steps_posterior:
            raise ValueError('The context needs num_steps_prior or num_steps_posterior above 0.')
        self.update_post_train = checks.count('update_post_train', update_post_train)
        capacity = checks.count('replay_buffer_size', replay_buffer_size)
        self.replay_buffers = [PathBuffer(capacity) for _ in range(n_tasks)]
        self.context_buffers = [PathBuffer(capacity) for _ in range(n_tasks)]
        self.worker_args = {'accum_context': False}

        self.num_steps_per_epoch = checks.count(
            'num_steps_per_epoch', chosen['num_steps_per_epoch']
        )
        self.meta_batch_size = checks.count('meta_batch_size', meta_batch_size, 1, MAX_MINIBATCH)
        most = MAX_MINIBATCH // meta_batch_size
        self.batch_size = checks.count('batch_size', batch_size, 1, most)
        size = checks.count('embedding_batch_size', chosen['embedding_batch_size'], 1, most)
        self.context_size = size
        if embedding_mini_batch_size not in (None, size):
            raise ValueError(
                f'embedding_mini_batch_size is {embedding_mini_batch_size}, but must equal '
                f'embedding_batch_size, {size}: it is for recurrent encoders.'
            )
        critics = [learner.qf, learner.qf2, learner.vf]
        self.updates = Updates(learner.step, [self.policy, *critics])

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
        check_same_transforms("setup's env", given, 'the tasks', self._task_wrappers)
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
        counts = self.num_steps_prior, self.num_steps_posterior, self.num_extra_steps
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
        posterior += self._collect(trainer, tasks, self.num_extra_steps, rng, as_context=False)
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
        rows = sample_by_task(self.context_buffers, tasks, self.context_size, rng, self._feed)
        rows['reward_changes'] *= self._feed.reward_scale
        return self.policy.transitions(Transitions(*map(rows.get, Transitions._fields)), np)

    def _known_tasks(self, rng: np.random.Generator) -> np.ndarray:
        """Return the tasks that have evidence in a context, or all if none has.

        The others' latents would come from the prior, and teach the policy to ignore its latent.
        """
        tasks = np.arange(len(self.replay_buffers))
        if self.policy.use_zero_rewards:
            return tasks
        rows = sample_by_task(self.context_buffers, tasks, self.context_size, rng, self._feed)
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

        spec, size = self.env_spec, self.meta_batch_size * (self.batch_size + self.context_size)
        width = 2 * (spec.observation_space.flat_dim + spec.action_space.flat_dim + 1)
        self.updates.run(self.num_steps_per_epoch, 4 * width * size, minibatches)
        self.updates.log()


def _training_tasks(env: Any, family: Any, n_tasks: int | None) -> Any:
    """Return a task sampler that gives the same training tasks after a resume."""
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


def _count_tasks(tasks: Any, wanted: int | None, name: str = 'task_sampler') -> int:
    available = getattr(tasks, 'n_tasks', None)
    n_tasks = checks.optional_count('num_train_tasks', wanted, checks.MAX_TASKS)
    if n_tasks and available and n_tasks > available:
        raise ValueError(f'num_train_tasks is {n_tasks}, but {name} has only {available} tasks.')
    return n_tasks or available or N_TRAIN_TASKS


def _meta_evaluator(given: Any, tasks: Any, n_tasks: int | None) -> MetaEvaluator | None:
    if tasks is None and n_tasks is not None:
        raise ValueError('num_test_tasks has no effect without test_env_sampler.')
    if tasks is None:
        return check_meta_evaluator(given)
    if given is not None:
        raise ValueError('Give meta_evaluator or test_env_sampler, not both.')
    if (
        n_tasks is None
        and getattr(check_task_sampler('test_env_sampler', tasks), 'n_tasks', None) is None
    ):
        raise ValueError('Give num_test_tasks, since test_env_sampler has no end of tasks.')
    checks.optional_count('num_test_tasks', n_tasks, checks.MAX_TASKS)
    return MetaEvaluator(test_task_sampler=tasks, n_test_tasks=n_tasks)

"""RL2 trained by soft actor-critic: recurrent off-policy learning (Ni et al. 2022).

The actor has one memory, and the twin critics share another. Both learn to predict the task too.
Unlike in that paper, the critics see a clock, as values may stop at a trial's end, and the actor
steps beside the critics instead of after them, which saves a pass through their memory.
Discrete actions are summed over (Christodoulou 2019). On logged trials the actor is held near their
actions (Fujimoto and Gu 2021), and if it goes on online, they fill half of each minibatch.

Axes: K updates, N sequences, T steps, O flat observation, A flat action.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.algorithm import Preset
from metarl_tf.algos.rl2_sac_settings import RL2SACSettings
from metarl_tf.algos.sac import Tempered
from metarl_tf.algos.shared import closeness, smoothness, task_prediction, trials
from metarl_tf.algos.shared.cost_limit import CostLimit
from metarl_tf.algos.shared.log_replay import replay_of_logs
from metarl_tf.algos.shared.logs import Logs
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.rare_rewards import Guide, RareRewards
from metarl_tf.algos.shared.replay import Feed, Updates, by_update, named
from metarl_tf.algos.shared.task_reader import TaskReader
from metarl_tf.algos.shared.trial_replay import TrialReplay, check_inputs_last
from metarl_tf.core import checks, spaces, trees
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes
from metarl_tf.core.runtime import compile_function, operand
from metarl_tf.core.specs import EnvSpec, smallest_limit
from metarl_tf.logged import Unsampled
from metarl_tf.networks.body import activity_penalty
from metarl_tf.networks.heads import CategoricalHead, SquashedHead, masked
from metarl_tf.networks.target import Target
from metarl_tf.ops.linear import or_zeros
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean, td_targets, trial_targets, weight_penalty
from metarl_tf.optimizers.descent import Descent
from metarl_tf.sampler import RL2Worker, Sampler
from metarl_tf.saving import trainable_variables
from metarl_tf.saving.chunks import Arrays

_MINIBATCH_STEPS_OF_TRIALS = 1024
_MINIBATCH_STEPS_OF_WINDOWS = 512

_N_HELD_OUT = 16
"""The minibatches that measure an offline run."""

_HALVING_UPDATES, _LEAST_ONLINE_SHARE = 1000, 1 / 5
"""With logs, a rate that has no schedule halves in so many updates. Online, it stays at a fifth,
where the default `offline_updates` leave it."""

_HALVING_STEPS = 2000
"""Online, `closeness` has fallen to half after this many env steps."""

_SHORT_EPISODE = 4
"""In an episode of up to this many steps, a memory tells each step from the others."""


class RL2SAC(Tempered, TaskReader):
    """A policy with memory that learns to adapt from replayed trials. It needs only its tasks.

    An epoch is `steps_per_epoch` cycles, each of `meta_batch_size` trials on new tasks and then
    `n_train_steps` updates.

    The arguments that are not listed here are those of `RL2PPO` and of `SAC`.

    Args:
        env_spec: In place of `task_sampler`, an env with no tasks. Otherwise, the policy's.
        trials: What `load_trials` or `record_trials` returns. With no `task_sampler`, it learns
            from these alone, and needs no env. With one, it goes on from them.
        episodes_per_trial: By default 2; or that of the shortest of the `trials`, up to 4.
        closeness: How strongly the actor is held to the actions of the `trials`; 1 by default.
        offline_updates: With `trials` and tasks, the updates before the first env step; 4,000.
        held_out: With `trials` alone, the share that only measures it, as `HeldOut/*`; 0.1.
        policy: A `RecurrentPolicy`, with `squash=True` if the actions are a Box.
        qf: The twin critics. By default they have the policy's kind of memory, its sizes, and its
            product readout if it has one.
        meta_batch_size: The trials of a cycle. By default, as many as fill 600 steps; at least 2.
        n_train_steps: The updates of a cycle.
        window: The steps of a replayed sequence that are learned from, or 'trial' for all. By
            default it is 12 for a Box of actions in trials of over 16 steps, and else 'trial'.
        burn_in: Steps before the window, which only fill the memory; 4 by default.
        join_values: Whether values run across a trial's episodes, and stop at its end. By default
            they do with logs alone, or if a replayed sequence is longer than the time limit.
            Otherwise, and in a trial of one episode, each episode's value is its own, and goes on
            past the time limit.
        reward_focus: The share of sequences that are drawn around a reward that is not zero. It
            makes the critics optimistic where rewards come by chance.
        exploration_bonus: The weight of a bonus for nearing a place that pays in all tasks. It acts
            only while rewards are rare.
        buffer_batch_size: The sequences of an update. By default, as many as fill 1,024 steps, or
            512 with windows; at least 4.
        discount: By default 0.95; or 0.98 for a Box of actions and logs alone.
        memory_optimizer: The optimiser of both memories. `policy_optimizer` and `qf_optimizer`
            train the other layers.
        memory_lr: Its learning rate.
        smoothness: By default 0.2 if the time limit is over 100, and else 0. It does not rise.
        target_entropy: For Discrete actions, by default 0.2 of the most that there can be.
        initial_log_entropy: The log of alpha at the start; -2 by default.
    """

    saved: ClassVar[tuple[str, ...]] = (
        'target_qf',
        'policy_descent',
        'qf_descent',
        'memory_descent',
        'log_alpha',
        'alpha_descent',
        'task_predictors',
        'costs',
        'rare_rewards',
        *TaskReader.saved,
    )
    task_predictors: list[Any] | None = None
    costs: CostLimit | None = None
    rare_rewards: RareRewards | None = None
    _guide: Guide | None = None
    worker_class = RL2Worker
    warm_share = 1 / 5  # At the full rates, a warm start loses much of what it had learned.
    preset = Preset(
        epochs=40,
        rates_fall=True,
        updates_per_epoch=('steps_per_epoch', 'n_train_steps'),
        update_seconds=2.5e-3,
    )

    Settings = RL2SACSettings

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        policy, qf = self.policy, self.qf
        self.max_episode_length = smallest_limit(
            self.max_episode_length, self.env_spec.max_episode_length
        )
        self.logged_trials = self.trials
        self._is_offline = isinstance(self.task_sampler, Unsampled)
        self.target_qf = Target(qf)
        self.predicts_tasks = bool(self.task_loss_weight)
        if self.predicts_tasks:
            sizes = (model.body.memory.output_size for model in (policy, qf))
            self.task_predictors = [task_prediction.build_predictor(size) for size in sizes]
        of_actor, of_critics = self.task_predictors or (None, None)
        self._parts = {'Policy': (policy, of_actor), 'QFunction': (qf, of_critics)}
        self.memory_descent = Descent(
            'memory', [policy.body.memory, qf.body.memory], self.memory_optimizer, self.memory_lr
        )
        self.policy_descent = Descent(
            'policy',
            _variables_outside_memory(policy, of_actor),
            self.policy_optimizer,
            self.policy_lr,
        )
        self.qf_descent = Descent(
            'qf', _variables_outside_memory(qf, of_critics), self.qf_optimizer, self.qf_lr
        )
        if self.cost_limit is not None:
            self.costs = CostLimit()
        if self.exploration_bonus and (size := trials.own_vector_size(self)):
            self.rare_rewards = RareRewards(seeks_novelty=False, size=size)
        self._start_alpha(self.initial_log_entropy)
        self.updates = Updates(self._update, [policy, qf])

    @classmethod
    def misfit(cls, spec: EnvSpec, observe_reward: bool = True) -> str | None:
        """Return why it cannot learn an env with these spaces, if it cannot."""
        actions = spec.action_space
        fits = spaces.is_float_box(actions) or isinstance(actions, spaces.Discrete)
        return None if fits else 'it needs Discrete actions, or a float Box'

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, whose time limit sets the length of a replayed sequence."""
        trials.check_inputs(self, sampler)
        if self.episodes_per_trial == 1:
            check_inputs_last(sampler.probe(), 'With episodes_per_trial=1')
        check_layers(self)
        super().setup(sampler)
        self.replay_buffer.serve(sampler.env_spec, sampler.probe().pipeline)
        self._feed = Feed(sampler)
        self.replay = TrialReplay(
            self.replay_buffer,
            self._feed,
            self.episodes_per_trial,
            self.max_episode_length,
            window=None if self.window == 'trial' else self.window,
            burn_in=self.burn_in,
            reward_focus=self.reward_focus,
            join_values=self.join_values,
        )
        length = self.replay.length
        steps = (
            _MINIBATCH_STEPS_OF_TRIALS if self.window == 'trial' else _MINIBATCH_STEPS_OF_WINDOWS
        )
        self._n_sequences = self.buffer_batch_size or max(steps // length, 4)
        product = 'buffer_batch_size x the steps of a sequence'
        checks.count(product, self._n_sequences * length, maximum=MAX_MINIBATCH)
        if self.trials is not None:
            self._read_logs(Logs(self.trials, sampler.probe(), self.held_out or 0))

    def _read_logs(self, logs: Logs) -> None:
        logs.measure(self.policy.statistics)
        targets = self._read_logged_tasks(logs.columns.tasks)
        self._logs_have_tasks = targets is not None
        self._logged: Any = replay_of_logs(self.replay, logs, logs.training, targets)
        self._unseen = replay_of_logs(self.replay, logs, logs.held_out, targets)
        self._measure = compile_function(self.losses, xla=False)

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a `batch_size` that does not fit, and a run whose trials overflow memory."""
        trials.check_batch_size(self, batch_size)
        if not self._is_offline:
            self.replay.check_room(n_epochs * self.steps_per_epoch * self.meta_batch_size)

    def epoch_steps(self, batch_size: int | None) -> int:
        """Return the env steps of an epoch whose episodes run to their time limit."""
        return 0 if self._is_offline else self.steps_per_epoch * trials.batch_steps(self)

    @property
    def steps_before_update(self) -> int:
        """The transitions that the buffer still needs, to reach `min_buffer_size`."""
        return 0 if self._is_offline else max(self.min_buffer_size - len(self.replay_buffer), 0)

    def task_estimator(self) -> TaskEstimator | None:
        """Return what reads the task's numbers from the actor's memory, if it has learned that."""
        return self._estimator_from(self._parts['Policy'][1])

    def train(self, trainer: TrainerServices) -> None:
        """Do each epoch's cycles, and then log how they went."""
        for epoch in trainer.step_epochs():
            cycles = range(epoch * self.steps_per_epoch, (epoch + 1) * self.steps_per_epoch)
            if self._is_offline:
                self._offline_epoch(trainer, cycles)
            else:
                self._online_epoch(trainer, cycles)
            self.updates.log()
            self.meta_test(trainer, epoch)

    def _offline_epoch(self, trainer: TrainerServices, cycles: range) -> None:
        for number in cycles:
            self._learn(
                seeding.generator(trainer.seed, 'replay', number), number * self.n_train_steps
            )
        if self._unseen is not None:  # The same sequences in every epoch.
            rows = self._unseen.sample(_N_HELD_OUT * self._n_sequences, np.random.default_rng(0))
            critics, actor = self._measure(self._completed(rows, np.random.default_rng(0), 1.0))
            tabular.record('HeldOut/QFunctionLoss', float(critics['Loss']))
            tabular.record('HeldOut/ActionLoss', float(actor['ActionLoss']))

    def _online_epoch(self, trainer: TrainerServices, cycles: range) -> None:
        if self.offline_updates and cycles.start == 0:
            for done in range(0, self.offline_updates, self.n_train_steps):
                self._learn(seeding.generator(trainer.seed, 'logs', done), done)
        episodes = EpisodeBatch.concatenate(*(self._cycle(trainer, i) for i in cycles))
        tabular.record('ReplayBuffer/Size', len(self.replay_buffer))
        if self.costs is not None:
            tabular.record('Policy/CostPrice', self.costs.price)
        log_episodes(trainer.step_itr, episodes, self.discount)
        trials.log_trials(episodes, self.episodes_per_trial)

    def _learn(self, rng: np.random.Generator, n_done: int) -> None:
        """Make a cycle's updates, after `n_done` others."""
        if self.trials is not None:
            self._lower_rates(n_done)
        step_bytes = self._n_sequences * self.replay.sequence_bytes
        self.updates.run(self.n_train_steps, step_bytes, lambda n: self._minibatches(n, rng))

    def _lower_rates(self, n_updates: int) -> None:
        """Take smaller steps. With few new data, a stray step can ruin a trained agent."""
        least = _LEAST_ONLINE_SHARE if len(self.replay_buffer) else 0
        share = max(1 / (1 + n_updates / _HALVING_UPDATES), least)
        descents = self.policy_descent, self.qf_descent, self.memory_descent, self.alpha_descent
        for descent in filter(None, descents):
            descent.slow_down(share)

    def _cycle(self, trainer: TrainerServices, number: int) -> EpisodeBatch:
        """Sample trials, make the updates if the buffer is full enough, and return the trials."""
        # Until the first update, more trials make up for the episodes that end early.
        wanted = min(self.steps_before_update, trials.batch_steps(self))
        batches = [self._collect(trainer, trainer.seed, number)]
        while sum(len(batch.rewards) for batch in batches) < wanted:
            seed = seeding.derive(trainer.seed, 'more trials', len(batches))
            batches.append(self._collect(trainer, seed, number))
        episodes = EpisodeBatch.concatenate(*batches)
        self._guide = self._guide_after(episodes)
        if not self.steps_before_update:
            n_done = (self.offline_updates or 0) + number * self.n_train_steps
            self._learn(seeding.generator(trainer.seed, 'replay', number), n_done)
        return episodes

    def _guide_after(self, episodes: EpisodeBatch) -> Guide | None:
        """Take note of where some trials were paid, and return the bonus that is due now."""
        if self.rare_rewards is None:
            return None
        lengths = episodes.lengths.reshape(-1, self.episodes_per_trial).sum(axis=1)
        guide = self.rare_rewards.note(episodes, lengths)
        return guide and guide._replace(weight=self.exploration_bonus * guide.weight)

    def _collect(self, trainer: TrainerServices, seed: int, number: int) -> EpisodeBatch:
        """Sample a trial on each of `meta_batch_size` new tasks, and store them."""
        tasks = trials.tasks_of_batch(self, seed, number)
        episodes = self._feed.obtain(trainer, self.meta_batch_size, env_update=tasks)
        read = self._read_tasks(episodes, slice(0, None, self.episodes_per_trial))
        costs = None if self.costs is None else self.costs.charge(episodes, self.cost_limit)
        self.replay.add(episodes, read.get('task_targets'), costs=costs)
        return episodes

    def _minibatches(self, n_updates: int, rng: np.random.Generator) -> Arrays:
        """Return [K, N, ...] rows. With logs and trials of its own, each gives half of them."""
        n_own = len(self.replay_buffer)
        n_logged = 0 if self.trials is None else self._n_sequences // (2 if n_own else 1)
        parts = []
        if n_logged:
            rows = self._logged.sample(n_updates * n_logged, rng)
            parts.append(self._completed(rows, rng, 1 / (1 + n_own / _HALVING_STEPS)))
        if n_logged < self._n_sequences:
            rows = self.replay.sample(n_updates * (self._n_sequences - n_logged), rng, self._guide)
            parts.append(self._completed(rows, rng, 0.0))
        parts = [by_update(rows, n_updates) for rows in parts]
        return trees.apply(lambda *arrays: np.concatenate(arrays, axis=1), *parts)

    def _completed(self, rows: Arrays, rng: np.random.Generator, pull: float) -> Arrays:
        """Return sampled rows with all that `losses` reads. `pull` is that of their actions."""
        costs, mask = rows.pop('costs', np.float32(0)), rows['mask']
        if self.costs is not None:
            rows['rewards'] = rows['rewards'] - np.float32(self.costs.price) * costs
        shape = (*rows['clock'].shape[:2], self.env_spec.action_space.flat_dim)
        rows['noise'] = rng.standard_normal(shape, np.float32)
        if self.trials is not None:
            rows['pull'] = pull * mask
            rows['knows_task'] = mask * ('task_targets' in rows)
            rows['task_share'] = np.full_like(mask, self._share_with_tasks())
            rows.setdefault('task_targets', np.zeros((*mask.shape, task_prediction.WIDTH), 'f'))
        return rows

    def _share_with_tasks(self) -> float:
        """Return the share of its steps whose task is known, which scales the loss on the task.

        At its full weight, the first few tasks would undo what the memory has from the logs.
        """
        n_own, n_logged = len(self.replay_buffer), len(self.trials.columns.rewards)
        return 1.0 if self._logs_have_tasks else n_own / (n_own + n_logged)

    def losses(self, rows: Rows) -> tuple[Scalars, Scalars]:
        """Return the critics' scalars and the actor's, each with its `Loss`.

        Each loss is differentiated for its own model's weights alone.

        Args:
            rows: What `TrialReplay.sample` returns, and `noise`, [N, T + 1, A]. With logged trials,
                also each step's `pull` towards its action, whether it `knows_task`, and the
                `task_share` of all steps that do.
        """
        observations, clock, mask = rows['observations'], rows['clock'], rows['mask']
        features, actors_memory, _ = self.policy.body.run(observations)
        parameters = masked(self.policy.head(features), rows)
        actions, entropies = self._act(parameters, rows['noise'])
        bonuses = self.alpha * entropies

        soft_values = tf.reduce_min(self._target_values(observations, clock, actions), 0) + bonuses
        targets = self._targets(rows, soft_values)
        features, critics_memory, _ = self.qf.body.run(observations[:, :-1])
        situations = self.qf.situations_of(features, clock[:, :-1])
        values = self.qf.values(situations, rows['actions'])
        critics = {
            'Loss': masked_mean(tf.reduce_sum((values - targets) ** 2, 0), mask),
            'AverageQ': masked_mean(tf.reduce_mean(values, 0), mask),
            'AverageTarget': masked_mean(targets, mask),
        }

        chosen = actions[:, :-1]
        if 'pull' in rows and isinstance(self.policy.head, SquashedHead):
            chosen = closeness.with_bounded_slopes(chosen, self.policy.head, rows['pull'], mask)
        earned = tf.reduce_min(self.qf.values(situations, chosen), 0) + bonuses[:, :-1]
        actor = {
            'Loss': -masked_mean(earned, mask),
            'Entropy': masked_mean(entropies[:, :-1], mask),
            'Alpha': self.alpha,
        }
        if 'pull' in rows:
            taken = trees.apply(lambda x: x[:, :-1], parameters)
            pull, actor['ActionLoss'] = closeness.loss(self.policy.head, taken, rows)
            actor['Loss'] += operand(self.closeness) * pull
        if self.smoothness:
            means = tf.tanh(parameters['mean'][:, :-1])
            actor['ActionChange'] = smoothness.mean_change(means, clock[:, :-1], mask)
            actor['Loss'] += operand(self.smoothness) * actor['ActionChange']
        return (
            self._with_other_terms('QFunction', critics, critics_memory, rows),
            self._with_other_terms('Policy', actor, actors_memory[:, :-1], rows),
        )

    def _targets(self, rows: Rows, values: tf.Tensor) -> tf.Tensor:
        """Return the critics' targets, [N, T], given the observations' values, [N, T + 1]."""
        rewards, terminals = operand(self.reward_scale) * rows['rewards'], rows['terminals']
        if self.join_values:
            ends = rows['next_start'], rows['steps_left']
            return trial_targets(rewards, terminals, values, *ends, self.discount)
        # The memory never sees where an episode's last step led, so where it began stands in.
        following = tf.where(rows['before_reset'] > 0, values[:, :-1], values[:, 1:])
        return td_targets(rewards, terminals, following, self.discount)

    def _with_other_terms(
        self, part: str, scalars: Scalars, memory: tf.Tensor, rows: Rows
    ) -> Scalars:
        """Add to a model's loss its regularisers, and its memory's error in predicting the task."""
        (model, predictor), mask = self._parts[part], rows['mask']
        loss = scalars['Loss']
        loss += activity_penalty(model.body.trunk, rows['observations'][:, :-1], mask)
        loss += weight_penalty(trainable_variables(model))
        if predictor is None or 'task_targets' not in rows:
            return scalars | {'Loss': loss}
        known = rows.get('knows_task', mask)
        error = task_prediction.prediction_error(predictor(memory), rows['task_targets'], known)
        share = tf.reduce_mean(rows.get('task_share', 1.0))
        loss += operand(self.task_loss_weight) * share * error
        return scalars | {'Loss': loss, 'TaskLoss': error}

    def _act(self, parameters: Any, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the policy's actions and entropies, given its distributions' parameters.

        For a Box, both come from a sample. For Discrete actions, they are the probabilities and
        the exact entropy.
        """
        head = self.policy.head
        if isinstance(head, CategoricalHead):
            return tf.nn.softmax(parameters['logits']), head.density(parameters).entropy()
        return head.sample(parameters, noise), -head.log_prob(parameters, noise)

    def _target_values(
        self, observations: tf.Tensor, clock: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        """Return the target critics' values, [2, N, T + 1].

        The observation after a time limit ends a longer history than any that the critics learn
        from. If episodes are very short, the critics cannot guess the value of such a history, so
        they are shown it with one step left out.
        """
        values = self.target_qf(observations, clock, actions)
        length = self.replay.length
        is_plain_episode = self.episodes_per_trial == 1 and length == self.max_episode_length
        if not is_plain_episode or length > _SHORT_EPISODE:
            return values
        kept = [0, *range(2, length + 1)] if length > 1 else [1]
        shorter = self.target_qf(
            *(tf.gather(x, kept, axis=1) for x in (observations, clock, actions))
        )
        return tf.concat([values[..., :-1], shorter[..., -1:]], -1)

    def _masked_entropy(self, rows: Rows) -> Any:
        """Return the part of the entropy's target that masks take away, with the options."""
        if FORBIDDEN not in rows or self.target_entropy is None:
            return 0.0
        n_options = rows[FORBIDDEN].shape[-1]
        n_allowed = tf.maximum(n_options - tf.reduce_sum(rows[FORBIDDEN][:, :-1], -1), 1)
        lost = masked_mean(tf.math.log(n_options / n_allowed), rows['mask'])
        return operand(self.target_entropy) * lost / math.log(max(n_options, 2))

    def _update(self, rows: Rows) -> Scalars:
        """Take one gradient step. This is compiled."""
        with tf.GradientTape(persistent=True) as tape:
            critics, actor = self.losses(rows)
        gradients: dict[int, tf.Tensor] = {}
        for part, scalars in (('QFunction', critics), ('Policy', actor)):
            variables = trainable_variables(*self._parts[part])
            found = or_zeros(tape.gradient(scalars['Loss'], variables), variables)
            gradients |= zip(map(id, variables), found, strict=True)
        # The memories' optimiser has variables of both models.
        for descent in (self.qf_descent, self.policy_descent, self.memory_descent):
            descent.apply([gradients[id(variable)] for variable in descent.variables])
        self._tune_alpha(actor['Entropy'] + self._masked_entropy(rows))
        self.target_qf.follow(self.target_update_tau)
        return named('QFunction', critics) | named('Policy', actor)


def _variables_outside_memory(model: Any, predictor: Any) -> Callable[[], list[Any]]:
    """Return a function that lists the variables that are trainable, and not in the memory."""

    def variables() -> list[Any]:
        of_memory = set(map(id, trainable_variables(model.body.memory)))
        return [v for v in trainable_variables(model, predictor) if id(v) not in of_memory]

    return variables

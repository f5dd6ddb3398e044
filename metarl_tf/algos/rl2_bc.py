"""RL2's policy, trained to predict the actions of logged trials.

On a controller's logs that is behaviour cloning. On the histories of a learner it is Algorithm
Distillation (Laskin et al. 2022), and the agent then improves within a trial. As in that paper, a
long history is thinned to fewer episodes, so the agent learns faster than its teacher did. Unlike
there, the memory may be of any kind, and also predicts the task if the logs have that.

Axes: K updates, N sequences, T steps, O flat observation.
"""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.algorithm import Preset, withheld
from metarl_tf.algos.shared import task_prediction
from metarl_tf.algos.shared.logs import Logs, checked_trials, no_tasks
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.own_layers import check_layers
from metarl_tf.algos.shared.replay import Updates, by_update, named
from metarl_tf.algos.shared.settings import Rate
from metarl_tf.algos.shared.task_reader import TaskReader
from metarl_tf.algos.shared.trials import TrialSettings
from metarl_tf.core import action_masks, checks
from metarl_tf.core.checks import Count, Fraction, NonNegative
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.runtime import compile_function, operand
from metarl_tf.networks.body import activity_penalty
from metarl_tf.networks.heads import SquashedHead
from metarl_tf.ops import densities
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.optimizers.descent import Descent
from metarl_tf.policies import RecurrentPolicy
from metarl_tf.replay_buffer.transitions import Renormalizer
from metarl_tf.sampler import RL2Worker, Sampler
from metarl_tf.saving.chunks import Arrays

_TRIAL_STEPS, _MOST_EPISODES = 600, 10
"""By default a trial is thinned to as many episodes as fill this many steps, up to this many."""

_MINIBATCH_STEPS, _FEWEST_SEQUENCES = 2400, 8
_LEAST_STD = 0.05
"""A controller's actions have no noise, and a likelihood with none would drown the other loss."""

_RATE, _HALVING_UPDATES = 5e-3, 300


class RL2BC(TaskReader):
    """Clones logged trials. It needs no env: `trainer.setup(algo)` is enough.

    The arguments that are not listed here are those of `RL2PPO`.

    Args:
        trials: What `load_trials` or `record_trials` returns.
        policy: By default that of `RL2PPO`; or with `policy_args={'squash': True}`, of `RL2SAC`.
        episodes_per_trial: Of a longer logged trial it learns from so many, spread from the first
            to the last. By default as many as fill 600 steps, up to 10.
        window: The most steps of a sequence. A longer trial is learned in parts.
        held_out: The share of the trials that only measure it, as `HeldOut/*`.
        n_train_steps: The updates of an epoch.
        buffer_batch_size: The sequences of an update. By default, as many as fill 2,400 steps.
        policy_optimizer: A Keras optimiser's class or name.
        policy_lr: By default it starts at 5e-3, and halves in 300 updates and again by 900.
    """

    saved: ClassVar[tuple[str, ...]] = ('descent', 'task_predictor', *TaskReader.saved)
    task_predictor: Any = None
    worker_class = RL2Worker
    preset = Preset(epochs=20)

    @dataclass(kw_only=True)
    class Settings(TrialSettings):
        """Its settings and their defaults."""

        trials: Any
        task_sampler: Any = withheld(
            'It learns from trials alone. To test it, give meta_evaluator.'
        )
        meta_batch_size: Any = withheld('It samples no trials. Give buffer_batch_size.')
        episodes_per_trial: Count | None = None  # type: ignore[assignment]
        window: Count = 1000
        held_out: Fraction = 0.1
        n_train_steps: Count = 100
        buffer_batch_size: Count | None = None
        task_loss_weight: NonNegative = 0.5
        policy_optimizer: Any = 'muon_adam'
        policy_lr: Rate | None = None

        def resolve(self) -> None:
            """Fit the trial and the minibatch to the logs."""
            trials = checked_trials(self.trials)
            self.task_sampler = no_tasks(trials)
            logged = int(trials.episodes_by_trial.max())
            if self.episodes_per_trial is None:
                fitting = max(_TRIAL_STEPS // int(trials.columns.lengths.max()), 2)
                self.episodes_per_trial = min(logged, fitting, _MOST_EPISODES)
            checks.count('episodes_per_trial', self.episodes_per_trial, maximum=logged)
            super().resolve()
            self.window = self.memory_steps()
            if self.buffer_batch_size is None:
                self.buffer_batch_size = max(_MINIBATCH_STEPS // self.window, _FEWEST_SEQUENCES)
            steps = self.buffer_batch_size * self.window
            checks.count('buffer_batch_size x window', steps, maximum=MAX_MINIBATCH)
            if self.policy_lr is None:
                schedule = keras.optimizers.schedules.InverseTimeDecay
                self.policy_lr = schedule(_RATE, _HALVING_UPDATES, decay_rate=1.0)

        def memory_steps(self) -> int:
            """Return the steps of a sequence."""
            longest = int(self.trials.columns.lengths.max())
            return min(self.window, longest * (self.episodes_per_trial or 1))

        def policy_defaults(self) -> dict[str, Any]:
            """Return the default policy's arguments, which `warm_start` needs to be another's."""
            defaults = super().policy_defaults() | {'readout': 'product', 'head_sizes': ()}
            if defaults['use_changes']:
                defaults['min_std'] = _LEAST_STD
            if (self.policy_args or {}).get('squash'):
                defaults |= {'embed_apart': True, 'std_share_network': True}
            return defaults

        def check_policy(self) -> None:
            """Refuse a policy with no memory."""
            if not isinstance(self.policy, RecurrentPolicy):
                raise TypeError(f'policy must be a RecurrentPolicy, but got {self.policy!r}.')

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.logged_trials = self.trials
        self.predicts_tasks = bool(self.task_loss_weight and self.trials.columns.tasks)
        if self.predicts_tasks:
            memory_size = self.policy.body.memory.output_size
            self.task_predictor = task_prediction.build_predictor(memory_size)
        parts = [self.policy, self.task_predictor]
        self.descent = Descent('policy', parts, self.policy_optimizer, self.policy_lr)
        self.updates = Updates(self._update, [self.policy])
        self._measure = compile_function(lambda rows: self.loss(rows)[1], xla=False)

    def setup(self, sampler: Sampler) -> None:
        """Read the logs as the policy is to see them."""
        check_layers(self)
        super().setup(sampler)
        self._logs = Logs(self.trials, sampler.probe(), self.held_out)
        self._logs.measure(self.policy.statistics)
        self._renormalizer = Renormalizer(sampler.env_spec, sampler.probe().pipeline)
        self._task_targets = self._read_logged_tasks(self.trials.columns.tasks)

    def epoch_steps(self, batch_size: int | None) -> int:
        """Return 0: it takes no env steps."""
        return 0

    def task_estimator(self) -> TaskEstimator | None:
        """Return what reads the task's numbers from the policy's memory, if it has learned that."""
        return self._estimator_from(self.task_predictor)

    def train(self, trainer: TrainerServices) -> None:
        """Make each epoch's updates, and then measure the loss on the trials that are held out."""
        logs, size = self._logs, self.buffer_batch_size
        step_bytes = 8 * size * self.window * self.env_spec.observation_space.flat_dim
        for epoch in trainer.step_epochs():
            rng = seeding.generator(trainer.seed, 'minibatches', epoch)
            self.updates.run(self.n_train_steps, step_bytes, functools.partial(self._draw, rng))
            self.updates.log()
            if len(logs.held_out):  # The same sequences in every epoch.
                rows = self.sequences(np.resize(logs.held_out, 4 * size), np.random.default_rng(0))
                for name, value in self._measure(rows).items():
                    tabular.record(f'HeldOut/{name}', float(value))
            self.meta_test(trainer, epoch)

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return the loss of some `sequences`, and scalars to log."""
        policy, mask = self.policy, rows['mask']
        features, memory, _ = policy.body.run(rows['observations'])
        loss = -masked_mean(self._log_probs(policy.head(features), rows), mask)
        scalars = {'ActionLoss': loss}
        if 'task_targets' in rows:
            predictions = self.task_predictor(memory)
            error = task_prediction.prediction_error(predictions, rows['task_targets'], mask)
            loss += operand(self.task_loss_weight) * error
            scalars['TaskLoss'] = error
        return loss + activity_penalty(policy.body.trunk, rows['observations'], mask), scalars

    def sequences(self, trials: np.ndarray, rng: np.random.Generator) -> Arrays:
        """Return `observations`, `actions` and `mask`, [N, T, ...], from each of some trials.

        An observation has the action and the reward before it, and never its own.
        """
        logs = self._logs
        steps = np.full((len(trials), self.window + 1), -1)
        for row, trial in zip(steps, trials.tolist(), strict=True):
            own = np.append(-1, logs.steps_of(self._thinned(trial, rng)))
            # A part is centred on a step and then moved inside, so the start is often learned.
            start = np.clip(rng.integers(len(own)) - len(row) // 2, 0, max(len(own) - len(row), 0))
            row[: len(own) - start] = own[start : start + len(row)]
        previous, present = steps[:, :-1].ravel(), steps[:, 1:].ravel()
        raw = logs.raw_inputs(logs.columns.observations[present], previous)
        rows = {
            'observations': self._renormalizer.normalize(raw),
            'actions': self._events(logs.actions(present)),
            'mask': (present >= 0).astype(np.float32),
            **action_masks.column_of(logs.masks(present)),
        }
        rows = {name: x.reshape(len(trials), self.window, *x.shape[1:]) for name, x in rows.items()}
        if self._task_targets is not None:
            rows['task_targets'] = self._task_targets[trials, None]
        return rows

    def _thinned(self, trial: int, rng: np.random.Generator) -> np.ndarray:
        """Return one episode from each of `episodes_per_trial` equal parts of a trial."""
        total = self._logs.n_episodes[trial]
        edges = np.linspace(0, total, min(self.episodes_per_trial, total) + 1).astype(int)
        return self._logs.first_episodes[trial] + rng.integers(edges[:-1], edges[1:])

    def _draw(self, rng: np.random.Generator, n_updates: int) -> Arrays:
        trials = rng.choice(self._logs.training, n_updates * self.buffer_batch_size)
        return by_update(self.sequences(trials, rng), n_updates)

    def _events(self, actions: np.ndarray) -> np.ndarray:
        head = self.policy.head
        if isinstance(head, SquashedHead):
            return (actions.reshape(len(actions), -1) - head.center) / head.scale
        return head.events(actions).astype(np.float32)

    def _log_probs(self, parameters: Any, rows: Rows) -> tf.Tensor:
        head, actions = self.policy.head, rows['actions']
        if isinstance(head, SquashedHead):  # Its own density is zero at a bound, where logs lie.
            around = densities.Gaussian(tf.tanh(parameters['mean']), parameters['log_std'])
            return around.log_prob(actions)
        return head.density_in(rows, parameters).log_prob(actions)

    def _update(self, rows: Rows) -> Scalars:
        """Take one gradient step. This is compiled."""
        return named('Policy', self.descent.minimize(lambda: self.loss(rows)))

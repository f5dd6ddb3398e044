"""RL2 (Duan et al. 2016; Wang et al. 2016): a recurrent policy that adapts through its memory.

A trial is several episodes on one task. It is treated as a single finite-horizon problem: the
memory and the returns run across its episodes, and stop at its end. Unlike in the paper, an episode
that ends early does not bring the next one's rewards nearer (`ops.returns.trial_advantages`), and
the default baseline shares the policy's memory instead of having its own. Under PPO the memory also
learns to predict its task (Humplik et al. 2019), and a bonus helps to find rare rewards.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf

from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.algorithm import Preset
from metarl_tf.algos import trial_ppo
from metarl_tf.algos.shared import smoothness, task_prediction, waves
from metarl_tf.algos.shared.cost_limit import CostLimit
from metarl_tf.algos.shared.kinds import KindScales, has_several_kinds
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.trial_ppo import TrialPPO
from metarl_tf.algos.trpo import TRPO
from metarl_tf.baselines.baseline import Path
from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, Fraction, NonNegative
from metarl_tf.core.runtime import operand
from metarl_tf.memories import Transformer
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.sampler import RL2Worker

_SMOOTHNESS = 0.3

_STEPS_FOR_KINDS = 6400
"""The default batch for tasks of several kinds. A smaller one has too little of each."""

PLAIN = trial_ppo.PLAIN | {'task_loss_weight': 0.0, 'smoothness': 0.0, 'balance_kinds': False}
"""The settings that make `RL2PPO` plain PPO on whole trials, as it is in garage."""


@dataclass(kw_only=True)
class RL2Settings(waves.WaveSettings):
    """The settings that RL2 has under PPO and under TRPO alike."""

    gae_lambda: Fraction = 0.9

    def policy_defaults(self) -> dict[str, Any]:
        """Return the default policy's arguments. Its last layer reads a product readout."""
        return super().policy_defaults() | {'readout': 'product', 'head_sizes': ()}


class RL2PPO(TrialPPO):
    """RL2, optimised by PPO. It takes the arguments of `PPO`, all by keyword, and these.

    It needs only its tasks, which it wraps in `RL2Env` and `normalize`. Its defaults differ from
    those of `PPO`: `gae_lambda=0.9`, `braking_kl=0.01`, `halving_updates=100`,
    `bound_penalty=0.1`, and 2 passes of 2 minibatches by `MuonAdam` at a rate of 6e-3, or of
    3e-3 for a `Transformer`.

    Args:
        task_sampler: The training tasks.
        env_spec: By default, the policy's.
        policy: By default a `RecurrentPolicy` with `readout='product'` and `head_sizes=()`, and
            `use_changes` for a float Box of actions and no trunk: 'effects' if the time limit is
            over 100. If yours was not built for the wrapped tasks' spaces, the tasks are taken as
            they are.
        policy_args: The arguments of that default.
        memory: That default's memory. 'transformer' gets a window of a whole trial, up to 512.
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
            With False the tasks are taken as they are, and must be in `RL2Env` already.
        meta_batch_size: The trials of an epoch, each on a newly drawn task. By default, as many
            as fill 12,800 steps, from 32 to 1,000.
        episodes_per_trial: The episodes of a trial.
        steps_per_update: About how many env steps each update learns from; or 'epoch', for one
            update on all of an epoch's trials. By default 1,600.
        trials_at_once: How many run side by side, or more if episodes end early. If whole ones
            would pass `steps_per_update`, they pause for each update. By default, only trials of
            over 200 steps do, and those of over 4,000 run up to four times as many at once.
        discount: By default 0.95 for time limits up to 60 steps, rising to 0.99 at 300. In a trial
            of over two episodes it is at least 0.97.
        task_loss_weight: That of the memory's error in predicting the numbers of its task.
        exploration_bonus: The weight of a bonus that acts only while rewards are rare.
        early_entropy: The weight of an entropy bonus. By default 0.1, or 0.03 divided by the number
            of continuous entries in an action. Both bonuses fade with the learning rate.
        remove_luck: Give an episode no credit for the luck of where the next one starts.
        smoothness: The weight of a loss on how much continuous actions move from step to step; by
            default 0.3 if the time limit is over 100 and a trial has at most two episodes, and
            else 0. It rises from 0 to this as the learning rate falls. If no fall is planned, it
            has its full weight throughout.
        balance_kinds: Scale the rewards of each `info['task_name']` to the same size. An update is
            then by default 4 passes of 4 minibatches over 6,400 steps. By default it is on if the
            env has several `env_names`, as Meta-World's ML10 has.
        cost_limit: The most that `info['cost']` may add up to in an episode, on average.
        observe_reward: If false, the reward trains the policy but is never shown to it. The agent
            then adapts from its observations alone, and runs where no reward can be measured.
        meta_evaluator: Measures adaptation to test tasks while training.
        n_epochs_per_eval: It does so after every this many epochs.
    """

    saved: ClassVar[tuple[str, ...]] = (*TrialPPO.saved, 'task_predictor', 'costs', 'kind_scales')
    task_predictor: Any = None
    costs: CostLimit | None = None
    kind_scales: KindScales | None = None

    @dataclass(kw_only=True)
    class Settings(RL2Settings, TrialPPO.Settings):
        """Its settings and their defaults."""

        steps_per_update: Count | Literal['epoch'] | None = None  # type: ignore[assignment]
        task_loss_weight: NonNegative = 0.5
        smoothness: NonNegative | None = None
        balance_kinds: bool | None = None
        cost_limit: NonNegative | None = None

        def resolve(self) -> None:
            """Fit the batch to the kinds of task, and the smoothness to the trial."""
            if self.balance_kinds is None:
                self.balance_kinds = has_several_kinds(self.tasks)
            if self.steps_per_update is None:
                usual_steps = RL2Settings.steps_per_update
                self.steps_per_update = _STEPS_FOR_KINDS if self.balance_kinds else usual_steps
            super().resolve()
            usual = _SMOOTHNESS if self.can_settle and not self.searches else 0.0
            self.smoothness = smoothness.resolved(self.smoothness, usual, self.policy)

        def optimizer_defaults(self) -> dict[str, Any]:
            """Return the default optimiser, rate, passes and minibatches."""
            is_transformer = isinstance(self.policy.body.memory, Transformer)
            return {
                'optimizer': 'muon_adam',
                'learning_rate': 3e-3 if is_transformer else 6e-3,
                'max_optimization_epochs': 4 if self.balance_kinds else 2,
                'n_minibatches': 4 if self.balance_kinds else 2,
            }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.predicts_tasks = bool(self.task_loss_weight) and self.body.memory is not None
        if self.predicts_tasks:
            self.task_predictor = task_prediction.build_predictor(self.body.memory.output_size)
        if self.cost_limit is not None:
            self.costs = CostLimit()
        if self.balance_kinds:
            self.kind_scales = KindScales()

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return PPO's loss, with the error in predicting the task and the changes of action."""
        loss, metrics = super().loss(rows)
        mask = rows['mask']
        if 'task_targets' in rows:
            predictions = self.task_predictor(self.step_memory(rows))
            error = task_prediction.prediction_error(predictions, rows['task_targets'], mask)
            loss += operand(self.task_loss_weight) * error
            metrics['TaskLoss'] = error
        if self.smoothness:
            means = self._means(rows)
            change = smoothness.mean_change(means, rows['clock'], mask, rows.get('step_before'))
            spent = masked_mean(rows['spent_share'], mask)
            loss += operand(self.smoothness) * spent * change
            metrics['ActionChange'] = change
        return loss, metrics

    def task_estimator(self) -> TaskEstimator | None:
        """Return what reads the task's numbers from the policy's memory, if it has learned that."""
        return self._estimator_from(self.task_predictor)

    def _means(self, rows: Rows) -> tf.Tensor:
        """Return the means of the actions' continuous entries."""
        head = self.policy.head
        return tf.concat(head.continuous_means(head(self.step_features(rows))), -1)

    def _carried(self) -> dict[str, int]:
        width = spaces.continuous_size(self.policy.action_space) + 2
        return {'step_before': width} if self.smoothness else {}

    def _states_after(self, rows: Rows) -> Rows:
        states = super()._states_after(rows)
        if 'step_before' in rows:
            states['step_before'] = smoothness.last_step(self._means(rows), rows['clock'])
        return states

    def _shared_columns(self, episodes: EpisodeBatch, sequences: Sequences) -> Rows:
        # At its full weight from the start, smoothness would keep a body from finding its gait.
        spent = 1 - self.optimizer.planned_share if self.optimizer.has_plan else 1.0
        spent_share = np.full(len(sequences.lengths), spent)
        return super()._shared_columns(episodes, sequences) | {'spent_share': spent_share}

    def _estimate(
        self, episodes: EpisodeBatch, path: Path, sequences: Sequences, columns: Rows
    ) -> tuple[Rows, dict[str, float]]:
        if self.kind_scales is not None:
            balanced = self.kind_scales.balanced(episodes, sequences.rewards)
            sequences = replace(sequences, rewards=balanced)
        if self.costs is None:
            return super()._estimate(episodes, path, sequences, columns)
        costs = self.costs.charge(episodes, self.cost_limit)
        charged = replace(sequences, rewards=sequences.rewards - self.costs.price * costs)
        estimates, metrics = super()._estimate(episodes, path, charged, columns)
        return estimates, metrics | {'Policy/CostPrice': self.costs.price}

    def _trained_parts(self) -> list[Any]:
        return [*super()._trained_parts(), self.task_predictor]


class RL2TRPO(TRPO):
    """RL2, optimised by TRPO. It takes the arguments of `TRPO`, and those that `RL2PPO` adds.

    It lacks that class's bonuses, `remove_luck`, `smoothness`, `balance_kinds` and `cost_limit`.
    Nor does it predict its task, since that loss uses up the trust region. By default
    `discount=0.97` and `steps_per_update=3200`.
    """

    worker_class = RL2Worker
    experience = waves.Trials()
    preset = Preset(epochs=200)

    @dataclass(kw_only=True)
    class Settings(RL2Settings, TRPO.Settings):
        """Its settings and their defaults."""

        discount: Fraction = 0.97
        steps_per_update: Count | Literal['epoch'] = 3200

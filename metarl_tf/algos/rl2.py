"""RL2 (Duan et al. 2016; Wang et al. 2016): a recurrent policy that adapts through its memory.

A trial is several episodes on one task. It is treated as a single finite-horizon problem: the
memory and the returns run across its episodes, and stop at its end. Unlike in the paper, an episode
that ends early does not bring the next one's rewards nearer (`ops.returns.trial_advantages`), and
the default baseline shares the policy's memory instead of having its own. Under PPO the memory also
learns to predict its task (Humplik et al. 2019), and a bonus helps to find rare rewards.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf

from metarl_tf.algorithm import Preset
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.shared import task_prediction, trials, waves
from metarl_tf.algos.shared.rare_rewards import RareRewards
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.shared.waves import Trials
from metarl_tf.algos.trpo import TRPO
from metarl_tf.baselines.baseline import Path
from metarl_tf.core import pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, Fraction, NonNegative, Positive, TaskCount
from metarl_tf.core.specs import EnvSpec
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.sampler import RL2Worker

_HORIZONS = 100 / 3, 100
"""By default 1 / (1 - discount) is a third of the time limit, within these bounds."""

_DISCRETE_ENTROPY, _CONTINUOUS_ENTROPY = 0.1, 0.03
"""The default `early_entropy`. The second is shared between a continuous action's entries."""

PLAIN = {
    'steps_per_update': 'epoch',
    'braking_kl': None,
    'halving_updates': None,
    'task_loss_weight': 0.0,
    'exploration_bonus': 0.0,
    'early_entropy': 0.0,
}
"""The settings that make `RL2PPO` plain PPO on whole trials, as it is in garage."""


@dataclass(kw_only=True)
class RL2Settings(trials.TrialSettings):
    """The settings that RL2 has under PPO and under TRPO alike."""

    positional: ClassVar[tuple[str, ...]] = ()

    discount: Fraction = 0.97
    gae_lambda: Fraction = 0.9
    steps_per_update: Count | Literal['epoch'] = 'epoch'
    trials_at_once: TaskCount | None = None

    def resolve(self) -> None:
        """Choose as many trials to run side by side as fill the batch of an update."""
        super().resolve()
        most = self.meta_batch_size or 1
        if self.trials_at_once is None and self.steps_per_update == 'epoch':
            self.trials_at_once = most
        elif self.trials_at_once is None:
            filling = waves.trials_to_fill(self.trial_steps, int(self.steps_per_update))
            self.trials_at_once = min(filling, most)
        elif self.trials_at_once > most:
            raise ValueError(
                f'trials_at_once is {self.trials_at_once}, but an epoch has only {most} trials. '
                'Lower it, or raise meta_batch_size.'
            )


class RL2PPO(PPO):
    """RL2, optimised by PPO. It takes the arguments of `PPO`, all by keyword, and these.

    It needs only its tasks, which it wraps in `RL2Env` and `normalize`. Its defaults differ from
    those of `PPO`: `gae_lambda=0.9`, `braking_kl=0.01`, `halving_updates=100`, and 2 passes of 2
    minibatches by `MuonAdam` at a rate of 6e-3.

    Args:
        task_sampler: The training tasks.
        env_spec: By default, the policy's.
        policy: By default a `RecurrentPolicy` with `readout='product'` and `head_sizes=()`, and
            `use_changes=True` for a float Box of actions. If yours was not built for the wrapped
            tasks' spaces, the tasks are taken as they are.
        policy_args: The arguments of that default.
        memory: That default's memory. 'transformer' gets a window of a whole trial, up to 512.
        normalize_args: Those of `normalize`. By default it scales observations and rewards.
            With False the tasks are taken as they are, and must be in `RL2Env` already.
        meta_batch_size: The trials of an epoch, each on a newly drawn task. By default, as many
            as fill 12,800 steps, from 32 to 1,000.
        episodes_per_trial: The episodes of a trial.
        steps_per_update: About how many env steps each update learns from; or 'epoch', for one
            update on all of an epoch's trials.
        trials_at_once: How many run side by side. If whole ones would pass `steps_per_update`, they
            pause for each update. By default, only trials of over 200 steps do.
        discount: By default 0.97 for time limits up to 100 steps, rising to 0.99 at 300.
        task_loss_weight: That of the memory's error in predicting the numbers of its task.
        exploration_bonus: The weight of a bonus that acts only while rewards are rare.
        early_entropy: The weight of an entropy bonus. By default 0.1, or 0.03 divided by the number
            of continuous entries in an action. Both bonuses fade with the learning rate.
        observe_reward: If false, the reward trains the policy but is never shown to it. The agent
            then adapts from its observations alone, and runs where no reward can be measured.
        meta_evaluator: Measures adaptation to test tasks while training.
        n_epochs_per_eval: It does so after every this many epochs.
    """

    saved: ClassVar[tuple[str, ...]] = (*PPO.saved, 'task_predictor', 'rare_rewards')
    worker_class = RL2Worker
    experience = Trials()
    preset = Preset(epochs=200, rates_fall=True)
    task_predictor: Any = None
    rare_rewards: RareRewards | None = None

    @dataclass(kw_only=True)
    class Settings(RL2Settings, PPO.Settings):
        """Its settings and their defaults."""

        discount: Fraction | None = None  # type: ignore[assignment]
        steps_per_update: Count | Literal['epoch'] = 1600
        braking_kl: Positive | None = 0.01
        halving_updates: Count | None = 100
        task_loss_weight: NonNegative = 0.5
        exploration_bonus: NonNegative = 1.0
        early_entropy: NonNegative | None = None

        def resolve(self) -> None:
            """Fit the discount to the time limit, and the entropy bonus to the actions."""
            super().resolve()
            if self.discount is None:
                horizon = np.clip((self.time_limit or math.inf) / 3, *_HORIZONS)
                self.discount = round(1 - 1 / float(horizon), 4)
            if self.early_entropy is None:
                size = _continuous_size(self.env_spec)
                self.early_entropy = _CONTINUOUS_ENTROPY / size if size else _DISCRETE_ENTROPY

        def policy_defaults(self) -> dict[str, Any]:
            """Return the default policy's arguments. Its last layer reads a product readout."""
            return super().policy_defaults() | {'readout': 'product', 'head_sizes': ()}

        def optimizer_defaults(self) -> dict[str, Any]:
            """Return the default optimiser, rate, passes and minibatches."""
            return {
                'optimizer': 'muon_adam',
                'learning_rate': 6e-3,
                'max_optimization_epochs': 2,
                'n_minibatches': 2,
            }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.task_loss_weight and self.body.memory is not None:
            self.task_predictor = task_prediction.build_predictor(self.body.memory.output_size)
        if self.exploration_bonus and not pictures.pictures_in(self.env_spec.observation_space):
            self.rare_rewards = RareRewards(seeks_novelty=not _continuous_size(self.env_spec))

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return PPO's loss, with the early entropy and the error in predicting the task."""
        loss, metrics = super().loss(rows)
        mask = rows['mask']
        if self.early_entropy:
            weight = self.early_entropy * masked_mean(rows['planned_share'], mask)
            loss -= weight * metrics['Entropy']
        if 'task_targets' in rows:
            predictions = self.task_predictor(self.step_memory(rows))
            error = task_prediction.prediction_error(predictions, rows['task_targets'], mask)
            loss += self.task_loss_weight * error
            metrics['TaskLoss'] = error
        return loss, metrics

    def _trained_parts(self) -> list[Any]:
        return [*super()._trained_parts(), self.task_predictor]

    def _shared_columns(self, episodes: EpisodeBatch, sequences: Sequences) -> Rows:
        shared = super()._shared_columns(episodes, sequences)
        shared['planned_share'] = np.full(len(sequences.lengths), self.optimizer.planned_share)
        if self.task_predictor is not None and self.task_size and self.task_moments:
            n_varying = int(np.count_nonzero(self.task_moments['variance']))
            shared['task_targets'] = task_prediction.targets_of(shared['tasks'], n_varying)
        return shared

    def _estimate(
        self, episodes: EpisodeBatch, path: Path, sequences: Sequences, columns: Rows
    ) -> tuple[Rows, dict[str, float]]:
        estimates, metrics = super()._estimate(episodes, path, sequences, columns)
        if self.rare_rewards is None:
            return estimates, metrics
        known = np.hstack([path['features'], path['clock']])[sequences.is_step]
        weight, advantages = self.rare_rewards.advantages(episodes, sequences.lengths, known)
        weight *= self.exploration_bonus * self.optimizer.planned_share
        estimates['advantages'] = estimates['advantages'] + weight * advantages
        return estimates, metrics | {'Policy/ExplorationBonus': weight}


class RL2TRPO(TRPO):
    """RL2, optimised by TRPO. It takes the arguments of `TRPO`, and those that `RL2PPO` adds.

    It has neither of that class's bonuses, nor its `task_loss_weight`. By default it makes one
    update an epoch, with `discount=0.97`, and its policy has no readout.
    """

    worker_class = RL2Worker
    experience = Trials()
    preset = Preset(epochs=200)

    @dataclass(kw_only=True)
    class Settings(RL2Settings, TRPO.Settings):
        """Its settings and their defaults."""


def _continuous_size(spec: EnvSpec) -> int:
    """Return how many entries of an action are continuous."""
    leaves = spaces.leaves(spec.action_space).values()
    return sum(leaf.flat_dim for leaf in leaves if spaces.is_float_box(leaf))

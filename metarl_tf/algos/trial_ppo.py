"""What PPO needs to learn from trials, under RL2 and under VariBAD alike."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from metarl_tf.algorithm import Preset
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.rare_rewards import RareRewards
from metarl_tf.algos.shared.sequences import Estimates, Sequences, credit_for
from metarl_tf.algos.shared.start_luck import StartLuck
from metarl_tf.algos.shared.waves import Trials, WaveSettings
from metarl_tf.baselines.baseline import Path
from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, Fraction, NonNegative, Positive
from metarl_tf.core.runtime import operand
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.sampler import RL2Worker

_DISCRETE_ENTROPY, _CONTINUOUS_ENTROPY = 0.1, 0.03
"""The default `early_entropy`. The second is shared between a continuous action's entries."""

_SHORTEST_HORIZON, _LONGEST_HORIZON = 20, 100
"""By default 1 / (1 - discount) is a third of the time limit, within these bounds."""

_SEARCHING_HORIZON = 100 / 3
"""The shortest in a trial that is for searching, where exploring may pay several episodes later."""

PLAIN = {
    'steps_per_update': 'epoch',
    'braking_kl': None,
    'halving_updates': None,
    'exploration_bonus': 0.0,
    'early_entropy': 0.0,
    'bound_penalty': 0.0,
    'remove_luck': False,
}
"""The settings that leave out all that `TrialPPO` adds to `PPO`."""


class TrialPPO(PPO):
    """PPO on trials, with bonuses for exploring and a rate that falls by itself.

    `RL2PPO` describes the settings.
    """

    saved: ClassVar[tuple[str, ...]] = (*PPO.saved, 'rare_rewards', 'luck')
    worker_class = RL2Worker
    experience = Trials()
    preset = Preset(epochs=200, rates_fall=True)
    rare_rewards: RareRewards | None = None
    luck: StartLuck | None = None

    @dataclass(kw_only=True)
    class Settings(WaveSettings, PPO.Settings):
        """Its settings and their defaults."""

        discount: Fraction | None = None  # type: ignore[assignment]
        braking_kl: Positive | None = 0.01
        halving_updates: Count | None = 100
        bound_penalty: NonNegative = 0.1
        exploration_bonus: NonNegative = 1.0
        early_entropy: NonNegative | None = None
        remove_luck: bool = True

        @property
        def searches(self) -> bool:
            """Whether a trial has so many episodes that the agent must be searching for its task.

            Such an agent has to look further ahead, and to keep probing once its noise is off.
            """
            return self.episodes_per_trial > 2

        def resolve(self) -> None:
            """Fit the discount to the time limit, and the entropy bonus to the actions."""
            super().resolve()
            if self.discount is None:
                shortest = _SEARCHING_HORIZON if self.searches else _SHORTEST_HORIZON
                horizon = np.clip((self.time_limit or math.inf) / 3, shortest, _LONGEST_HORIZON)
                self.discount = round(1 - 1 / float(horizon), 4)
            if self.early_entropy is None:
                size = spaces.continuous_size(self.env_spec.action_space)
                self.early_entropy = _CONTINUOUS_ENTROPY / size if size else _DISCRETE_ENTROPY

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._own_size = trials.own_vector_size(self)
        if self.exploration_bonus and self._own_size:
            is_discrete = not spaces.continuous_size(self.env_spec.action_space)
            self.rare_rewards = RareRewards(seeks_novelty=is_discrete, size=self._own_size)
        if self.remove_luck and self._own_size and self.episodes_per_trial > 1:
            self.luck = StartLuck()

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return PPO's loss, with the early entropy.

        Until the first reward nothing opposes that bonus, so it pays for useful noise alone.
        """
        loss, metrics = super().loss(rows)
        if self.early_entropy:
            head, mask = self.policy.head, rows['mask']
            entropy = head.useful_entropy(head.density_in(rows, head(self.step_features(rows))))
            weight = operand(self.early_entropy) * masked_mean(rows['planned_share'], mask)
            loss -= weight * masked_mean(entropy, mask)
        return loss, metrics

    def _shared_columns(self, episodes: EpisodeBatch, sequences: Sequences) -> Rows:
        planned_share = np.full(len(sequences.lengths), self.optimizer.planned_share)
        return super()._shared_columns(episodes, sequences) | {'planned_share': planned_share}

    def _advantages(self, episodes: EpisodeBatch, path: Path, sequences: Sequences) -> Estimates:
        """Take the luck out of the advantages, but not out of the returns.

        The luck is fitted to the baseline's errors. If the baseline learned from it in turn, the
        two would feed each other without end wherever a start shows something of the task.
        """
        found = super()._advantages(episodes, path, sequences)
        if self.luck is None:
            return found
        raw = spaces.network_input(episodes.raw_observation_space, episodes.raw_observations)
        own = raw[:, : self._own_size]
        begins_trial = path['clock'][sequences.is_step, 0] == 0
        later_starts = np.delete(episodes.starts, sequences.first_episodes)
        luck = np.zeros(len(sequences.rewards))
        luck[later_starts - 1] = self.luck.predict(own[later_starts])
        self.luck.note(own[begins_trial], own[later_starts], found.advantages[later_starts - 1])
        unearned = credit_for(luck, sequences, self.discount, self.gae_lambda)
        return found._replace(advantages=found.advantages - unearned)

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

"""VariBAD (Zintgraf et al. 2020): PPO on the observation and a learned belief about the task.

The belief is trained apart from the policy, as a variational autoencoder of replayed trials: from
each prefix it must predict the whole trial, the future too. Unlike in the paper, the errors and
the KL are means over steps and not sums, so that one `kl_weight` suits trials of any length; every
decoder has a squared error; and the baseline sees a clock, since returns stop at a trial's end.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from metarl_tf import seeding
from metarl_tf.algorithm import Preset, withheld
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.policy_gradient import baseline_for
from metarl_tf.algos.shared.replay import Feed
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.shared.settings import Rate, Widths
from metarl_tf.algos.shared.task_reader import latent_dim_for
from metarl_tf.algos.shared.trial_replay import TrialReplay, check_inputs_last
from metarl_tf.algos.trial_ppo import TrialPPO
from metarl_tf.algos.varibad_learner import STEP, BeliefLearner
from metarl_tf.baselines import Baseline
from metarl_tf.core import checks, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, Fraction, NonNegative
from metarl_tf.ops.loops import Rows
from metarl_tf.policies import VariBADPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import Sampler

_BUFFER_STEPS = 200_000


class VariBAD(TrialPPO):
    """A policy that explores by how unsure it is of its task. It needs only its tasks.

    An epoch samples one trial on each of `meta_batch_size` new tasks. After each small batch of
    them it updates the policy on the beliefs that it acted on, and then the belief on replayed
    trials. The arguments that are not listed here are those of `PPO`, and those of `RL2PPO` for
    tasks, trials, the discount and the bonuses.

    Args:
        policy: A `VariBADPolicy`. By default it has `readout='product'`, and a `latent_dim` of one
            for each of a task's numbers, from 8 to 16.
        meta_batch_size: By default, as many trials as fill 4,000 steps; at least 10.
        steps_per_update: About how many env steps each batch has, in whole trials; or 'epoch'.
        decode_reward: Predict each reward.
        reward_inputs: From these parts of its step. Leave out any that no reward depends on.
        decode_state: Predict each next observation, which shows tasks that differ in dynamics.
        decoder_sizes: The widths of each decoder's hidden layers.
        kl_weight: The weight of each belief's KL divergence from the one before it.
        task_loss_weight: That of the belief's error in predicting the numbers of its task.
        replay_buffer: Keeps the trials. By default it holds 200,000 steps.
        n_train_steps: The belief's updates in an epoch whose episodes run to their time limit.
        buffer_batch_size: The trials of each.
        n_beliefs: The prefixes of a trial that an update decodes from.
        n_decoded: The steps of the trial that it decodes from each.
        encoder_optimizer: That of the encoder and the decoders.
        encoder_lr: Its learning rate.
        **kwargs: By default `gae_lambda=0.8` and `entropy_method='regularized'`, with 3 passes of
            4 minibatches by `MuonAdam` at a rate of 6e-3. A `baseline` is built on
            `policy.inner.env_spec`.
    """

    saved = (*TrialPPO.saved, 'learner')
    packs_pictures = False
    preset = Preset(epochs=200, rates_fall=True, update_seconds=3e-4)
    policy: VariBADPolicy

    @dataclasses.dataclass(kw_only=True)
    class Settings(TrialPPO.Settings):
        """Its settings and their defaults."""

        batch_steps, fewest_trials = 4000, 10
        can_pause = False

        steps_per_update: Count | Literal['epoch'] = 2000
        gae_lambda: Fraction = 0.8
        entropy_method: Literal['max', 'regularized', 'no_entropy'] = 'regularized'
        mirror: Any = withheld('A belief has no known mirror image.')
        decode_reward: bool = True
        reward_inputs: Sequence[str] = STEP
        decode_state: bool = True
        decoder_sizes: Widths = (64, 32)
        kl_weight: NonNegative = 0.01
        task_loss_weight: NonNegative = 0.5
        replay_buffer: PathBuffer | None = None
        n_train_steps: Count = 40
        buffer_batch_size: Count = 8
        n_beliefs: Count = 8
        n_decoded: Count = 16
        encoder_optimizer: Any = 'muon_adam'
        encoder_lr: Rate = 6e-3

        def resolve(self) -> None:
            """Build the buffer, and check what is decoded."""
            super().resolve()
            if self.replay_buffer is None:
                self.replay_buffer = PathBuffer(_BUFFER_STEPS)
            checks.count(
                'buffer_batch_size x n_beliefs x n_decoded',
                self.buffer_batch_size * self.n_beliefs * self.n_decoded,
                maximum=MAX_MINIBATCH,
            )
            if not self.decoder_sizes:
                raise ValueError(
                    'decoder_sizes must have a width, or no latent could favour a step.'
                )
            given = self.reward_inputs
            names = [given] if isinstance(given, str) else given
            self.reward_inputs = tuple(
                checks.choice('Each of reward_inputs', name, STEP) for name in names
            )
            if not self.decode_reward and self.reward_inputs != STEP:
                raise ValueError('reward_inputs have no effect with decode_reward=False.')
            checks.count('The number of reward_inputs', len(self.reward_inputs))

        def default_policy(self) -> VariBADPolicy:
            """Return a `VariBADPolicy`."""
            shape = {'latent_dim': latent_dim_for(self.tasks, least=8), 'readout': 'product'}
            return self.build_policy(VariBADPolicy, self.env_spec, **shape)

        def default_baseline(self) -> Baseline:
            """Return a baseline that sees the observation and the belief."""
            return baseline_for(self.policy.inner.env_spec, self.policy.inner.body)

        def check_policy(self) -> None:
            """Refuse a policy that holds no belief."""
            if not isinstance(self.policy, VariBADPolicy):
                raise TypeError(
                    f"VariBAD's policy must be a VariBADPolicy, but got {self.policy!r}."
                )

        def optimizer_defaults(self) -> dict[str, Any]:
            """Return the default optimiser, rate, passes and minibatches."""
            return {
                'optimizer': 'muon_adam',
                'learning_rate': 6e-3,
                'max_optimization_epochs': 3,
                'n_minibatches': 4,
            }

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.predicts_tasks = bool(self.task_loss_weight)
        self.learner = BeliefLearner(
            self.policy,
            self.reward_inputs if self.decode_reward else (),
            self.decode_state,
            self.decoder_sizes,
            self.kl_weight,
            self.task_loss_weight,
            self.encoder_optimizer,
            self.encoder_lr,
        )

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, whose time limit sets the length of a replayed trial."""
        super().setup(sampler)
        self.replay_buffer.serve(sampler.env_spec, sampler.probe().pipeline)
        check_inputs_last(sampler.probe(), 'Under VariBAD')
        self.replay = TrialReplay(
            self.replay_buffer, Feed(sampler), self.episodes_per_trial, self.max_episode_length
        )

    def check_plan(self, n_epochs: int, batch_size: int | None) -> None:
        """Refuse a `batch_size` that does not fit, and a run whose trials would not."""
        super().check_plan(n_epochs, batch_size)
        self.replay.check_room(n_epochs * self.meta_batch_size)

    def epoch_steps(self, batch_size: int | None) -> int:
        """Return the env steps of an epoch whose episodes run to their time limit."""
        return trials.batch_steps(self)

    def train_once(self, itr: int, episodes: EpisodeBatch) -> dict[str, float]:
        """Update the policy on a batch of trials, and then the belief on all that are kept."""
        metrics, learner = super().train_once(itr, episodes), self.learner
        rng = seeding.generator(self.seed, 'replay', self.optimizer.updates)
        shape = self.buffer_batch_size, self.n_beliefs, self.n_decoded
        n_waves = math.ceil(self.meta_batch_size / self.trials_at_once)
        n_batches = 1 if self.steps_per_update == 'epoch' else n_waves
        learner.updates.run(
            math.ceil(self.n_train_steps / n_batches),
            self.buffer_batch_size * self.replay.sequence_bytes,
            lambda n: learner.minibatches(self.replay, (n, *shape), rng),
        )
        return metrics | learner.updates.log()

    def decode_rewards(
        self, latents: Any, observations: Any, actions: Any, next_observations: Any
    ) -> np.ndarray:
        """Return [B, D]: the reward of each of D steps, if the task is each of [B, Z] latents.

        Observations and rewards are those of the bare env. Actions are in the policy's space.
        """
        if self.learner.reward_decoder is None:
            raise ValueError('It was trained with decode_reward=False, so it predicts no rewards.')
        if self.training_sampler is None:
            raise RuntimeError('Call trainer.setup or trainer.restore first.')
        pipeline = self.training_sampler.probe().pipeline

        def seen(values: Any) -> np.ndarray:
            rows = spaces.rows_of(pipeline.transforms[-1].inner.observation_space, values)
            rows, _ = pipeline.observations(rows, pipeline.initial_state(len(values)))
            flat = spaces.flat_rows(self.env_spec.observation_space, rows)
            return self.policy.bare(flat.astype(np.float32))[None]

        taken = spaces.network_input(self.env_spec.action_space, actions)[None]
        steps = dict(zip(STEP, (seen(observations), taken, seen(next_observations)), strict=True))
        rewards = self.learner.reward_decoder(steps, np.asarray(latents, np.float32)[None])
        return rewards.numpy()[0, ..., 0] / (pipeline.rewards(1.0) or np.inf)

    def _shared_columns(self, episodes: EpisodeBatch, sequences: Sequences) -> Rows:
        """Keep the trials for the belief too, now that their tasks have been read."""
        shared = super()._shared_columns(episodes, sequences)
        self.replay.add(episodes, shared.pop('task_targets', None), chained=False)
        return shared

    def _acting(self, policy: Any) -> Any:
        return policy.inner

    def _sequences(self, episodes: EpisodeBatch) -> Sequences:
        """Return the trials, with the beliefs as constants, so no gradient reaches the encoder."""
        sequences, infos = super()._sequences(episodes), episodes.agent_infos
        parts = self.policy.bare(sequences.inputs), infos['latent'], np.exp(infos['latent_log_std'])
        return dataclasses.replace(sequences, inputs=np.concatenate(parts, 1))

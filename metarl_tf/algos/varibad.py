"""VariBAD (Zintgraf et al. 2020): PPO on the observation and a learned belief about the task.

The belief is trained apart from the policy, as a variational autoencoder of replayed trials: from
each prefix it must predict the whole trial, the future too. Unlike in the paper, the errors and
the KL are means over steps and not sums, so that one `kl_weight` suits trials of any length; every
decoder has a squared error; and the baseline sees a clock, since returns stop at a trial's end.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.algos.ppo import PPO
from metarl_tf.algos.rl2 import Trials
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.off_policy import MAX_MINIBATCH
from metarl_tf.algos.shared.replay import Feed
from metarl_tf.algos.shared.sequences import Sequences
from metarl_tf.algos.shared.trial_replay import TrialReplay, check_inputs_last
from metarl_tf.algos.varibad_learner import STEP, BeliefLearner
from metarl_tf.core import checks, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.evaluation import MetaEvaluator
from metarl_tf.networks.mlp import layer_sizes
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.policies import VariBADPolicy
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import RL2Worker, Sampler

_BATCH = 4000, 10
"""The env steps of an epoch by default, and the fewest trials."""

_PPO_DEFAULTS = {'discount': 0.95, 'gae_lambda': 0.8}
_ENTROPY = {'entropy_method': 'regularized', 'policy_ent_coeff': 0.1}
"""Without it, a choice among discrete actions settles before the belief is worth acting on."""

_PPO_STEPS = {'learning_rate': 2e-3, 'max_optimization_epochs': 5, 'n_minibatches': 8}
_BUFFER_STEPS = 200_000


class VariBAD(PPO):
    """A policy that explores by how unsure it is of its task. It needs only its tasks.

    An epoch samples one trial on each of `meta_batch_size` new tasks, updates the policy on the
    beliefs that it acted on, and then the belief on replayed trials. The arguments that are not
    listed here are those of `RL2PPO`.

    Args:
        policy: A `VariBADPolicy`.
        meta_batch_size: By default, as many trials as fill 4,000 steps; at least 10.
        decode_reward: Predict each reward.
        reward_inputs: From these parts of its step. Leave out any that no reward depends on.
        decode_state: Predict each next observation, which shows tasks that differ in dynamics.
        decoder_sizes: The widths of each decoder's hidden layers.
        kl_weight: The weight of each belief's KL divergence from the one before it.
        replay_buffer: Keeps the trials. By default it holds 200,000 steps.
        n_train_steps: The belief's updates in an epoch.
        buffer_batch_size: The trials of each.
        n_beliefs: The prefixes of a trial that an update decodes from.
        n_decoded: The steps of the trial that it decodes from each.
        encoder_optimizer: That of the encoder and the decoders.
        encoder_lr: Its learning rate.
        **kwargs: By default `discount=0.95` and `gae_lambda=0.8`, with 5 passes of 8 minibatches
            at a rate of 2e-3, and for Discrete actions an entropy bonus of 0.1. A `baseline`
            is built on `policy.inner.env_spec`.
    """

    saved = (*PPO.saved, 'learner')
    worker_class = RL2Worker
    experience = Trials()
    packs_pictures = False
    policy: VariBADPolicy
    meta_batch_size: int

    def __init__(
        self,
        *,
        task_sampler: Any,
        policy: VariBADPolicy | None = None,
        policy_args: Mapping[str, Any] | None = None,
        memory: Any = None,
        normalize_args: Mapping[str, Any] | None = None,
        meta_batch_size: int | None = None,
        episodes_per_trial: int = 2,
        observe_reward: bool = True,
        decode_reward: bool = True,
        reward_inputs: Sequence[str] = STEP,
        decode_state: bool = True,
        decoder_sizes: Sequence[int] = (64, 32),
        kl_weight: float = 0.01,
        replay_buffer: PathBuffer | None = None,
        n_train_steps: int = 40,
        buffer_batch_size: int = 8,
        n_beliefs: int = 8,
        n_decoded: int = 16,
        encoder_optimizer: Any = 'adam',
        encoder_lr: Any = 6e-3,
        meta_evaluator: MetaEvaluator | None = None,
        n_epochs_per_eval: int = 10,
        **kwargs: Any,
    ) -> None:
        given = policy, policy_args, normalize_args, memory, episodes_per_trial, observe_reward
        limit = kwargs.get('max_episode_length')
        policy = trials.take_policy(self, task_sampler, *given, limit, cls=VariBADPolicy)
        if not isinstance(policy, VariBADPolicy):
            raise TypeError(f"VariBAD's policy must be a VariBADPolicy, but got {policy!r}.")
        if kwargs.get('mirror') is not None:
            raise ValueError('A belief has no known mirror image, so leave out mirror.')
        steps = FirstOrderOptimizer.settings(kwargs.pop('optimizer_args', None), _PPO_STEPS)
        defaults: dict[str, Any] = {'env_spec': policy.env_spec, **_PPO_DEFAULTS}
        if isinstance(policy.action_space, spaces.Discrete) and 'entropy_method' not in kwargs:
            defaults |= _ENTROPY
        super().__init__(policy=policy, optimizer_args=steps, **defaults | kwargs)
        sizes = meta_batch_size, episodes_per_trial, meta_evaluator, n_epochs_per_eval
        trials.plan_trials(self, *sizes, _BATCH)

        self.replay_buffer = PathBuffer(_BUFFER_STEPS) if replay_buffer is None else replay_buffer
        if not isinstance(self.replay_buffer, PathBuffer):
            raise TypeError(f'replay_buffer must be a PathBuffer, but got {replay_buffer!r}.')
        self.record(replay_buffer=self.replay_buffer)
        self.n_train_steps = checks.count('n_train_steps', n_train_steps)
        counts = {
            'buffer_batch_size': buffer_batch_size,
            'n_beliefs': n_beliefs,
            'n_decoded': n_decoded,
        }
        self._minibatch = [checks.count(*pair) for pair in counts.items()]
        checks.count(' x '.join(counts), math.prod(self._minibatch), maximum=MAX_MINIBATCH)
        if not (widths := layer_sizes('decoder_sizes', decoder_sizes)):
            raise ValueError('decoder_sizes must have a width, or no latent could favour a step.')
        names = [reward_inputs] if isinstance(reward_inputs, str) else reward_inputs
        inputs = tuple(checks.choice('Each of reward_inputs', name, STEP) for name in names)
        if not decode_reward and inputs != STEP:
            raise ValueError('reward_inputs have no effect with decode_reward=False.')
        checks.count('The number of reward_inputs', len(inputs))
        decoders = inputs if decode_reward else (), decode_state, widths
        weight = checks.number('kl_weight', kl_weight, low=0)
        self.learner = BeliefLearner(policy, *decoders, weight, encoder_optimizer, encoder_lr)

    def setup(self, sampler: Sampler) -> None:
        """Meet the sampler, whose time limit sets the length of a replayed trial."""
        super().setup(sampler)
        self.replay_buffer.serve(sampler.env_spec, sampler.probe().pipeline)
        check_inputs_last(sampler.probe(), 'Under VariBAD')
        sizes = self.episodes_per_trial, self.max_episode_length
        self.replay = TrialReplay(self.replay_buffer, Feed(sampler), *sizes)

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
        self.replay.add(episodes, chained=False)
        rng = seeding.generator(self.seed, 'replay', self.optimizer.updates)
        learner.updates.run(
            self.n_train_steps,
            self._minibatch[0] * self.replay.sequence_bytes,
            lambda n: learner.minibatches(self.replay, (n, *self._minibatch), rng),
        )
        learner.updates.log()
        return metrics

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

    def _acting(self, policy: Any) -> Any:
        return policy.inner

    def _sequences(self, episodes: EpisodeBatch) -> Sequences:
        """Return the trials, with the beliefs as constants, so no gradient reaches the encoder."""
        sequences, infos = super()._sequences(episodes), episodes.agent_infos
        parts = self.policy.bare(sequences.inputs), infos['latent'], np.exp(infos['latent_log_std'])
        return dataclasses.replace(sequences, inputs=np.concatenate(parts, 1))

"""The training of VariBAD's encoder, by decoders that predict a whole trial from each belief.

Axes: N trials, T time, B sampled beliefs, D decoded steps, O flat observation, A flat action,
Z latent.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.algos.shared import task_prediction
from metarl_tf.algos.shared.replay import Updates, by_update, named
from metarl_tf.algos.shared.trial_replay import TrialReplay
from metarl_tf.core.runtime import operand
from metarl_tf.core.specs import EnvSpec
from metarl_tf.networks.body import build_body
from metarl_tf.networks.mlp import MLP
from metarl_tf.ops.densities import Gaussian
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import masked_mean
from metarl_tf.optimizers.descent import Descent
from metarl_tf.policies import VariBADPolicy
from metarl_tf.saving.chunks import Arrays

STEP = ('observations', 'actions', 'next_observations')
"""What a decoder can be shown of a step."""


class Decoder(keras.layers.Layer):
    """Predicts `width` numbers of a step from a latent, and from the `inputs` among `STEP`.

    The first layer is the sum of a term for the latent and a term for each input, so that a step
    is encoded once for all latents.
    """

    saved = ('step_layers', 'latent_layer', 'hidden', 'output_layer')

    def __init__(
        self, policy: VariBADPolicy, inputs: Sequence[str], sizes: tuple[int, ...], width: int
    ) -> None:
        super().__init__()
        self.input_names = tuple(inputs)
        spec = policy.bare_spec
        actions_as_input = EnvSpec(spec.action_space, spec.action_space)
        self.step_layers = [
            build_body(actions_as_input if name == 'actions' else spec, 'pictures', sizes[:1], {})
            for name in inputs
        ]
        self.latent_layer = MLP(policy.latent_dim, sizes[:1])
        self.hidden = MLP(sizes[0], sizes[1:], 'relu')
        self.output_layer = MLP(sizes[-1], [width])
        self.built = True

    def call(self, steps: Rows, latents: tf.Tensor) -> tf.Tensor:
        """Map steps, each [N, D, ...], and [N, B, Z] latents to [N, B, D, width]."""
        pairs = zip(self.step_layers, self.input_names, strict=True)
        encoded = tf.add_n([layer(steps[name])[0] for layer, name in pairs])
        first = tf.nn.relu(self.latent_layer(latents)[:, :, None] + encoded[:, None])
        return self.output_layer(self.hidden(first))


class BeliefLearner:
    """Raises the evidence lower bound of each prefix of a trial. `VariBAD` has the arguments."""

    saved = ('reward_decoder', 'state_decoder', 'task_predictor', 'descent')
    task_predictor: Any = None

    def __init__(
        self,
        policy: VariBADPolicy,
        reward_inputs: Sequence[str],
        decode_state: bool,
        sizes: tuple[int, ...],
        kl_weight: float,
        task_loss_weight: float,
        optimizer: Any,
        learning_rate: Any,
    ) -> None:
        self.policy = policy
        self.kl_weight = kl_weight
        self.task_loss_weight = task_loss_weight
        observed = policy.bare_spec.observation_space.flat_dim
        self.reward_decoder = Decoder(policy, reward_inputs, sizes, 1) if reward_inputs else None
        self.state_decoder = Decoder(policy, STEP[:2], sizes, observed) if decode_state else None
        if task_loss_weight:
            self.task_predictor = task_prediction.build_predictor(policy.latent_dim)
        decoders = self.reward_decoder, self.state_decoder, self.task_predictor
        models = [policy.body, policy.belief_layer, *(x for x in decoders if x is not None)]
        self.descent = Descent('encoder', models, optimizer, learning_rate)
        self.updates = Updates(self._update, models)

    def minibatches(
        self, replay: TrialReplay, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Arrays:
        """Return the rows of `loss` for K updates, given (K, N, B, D)."""
        n_updates, n_trials, n_beliefs, n_decoded = shape
        n_rows = n_updates * n_trials
        trials = replay.steps(n_rows, rng)
        lengths = trials['mask'].sum(axis=1, keepdims=True)

        def spread(n: int) -> np.ndarray:
            """Draw a step from each of n equal parts of every trial."""
            return ((np.arange(n) + rng.random((n_rows, n))) / n * lengths).astype(np.int64)

        decoded = np.arange(n_rows)[:, None], spread(n_decoded)
        rows = {
            'trials': trials['observations'],
            'mask': trials['mask'],
            'prefixes': spread(n_beliefs),
            'noise': rng.standard_normal((n_rows, n_beliefs, self.policy.latent_dim)),
            'observations': self.policy.bare(trials['observations'][decoded]),
            'actions': trials['actions'][decoded],
            'rewards': trials['rewards'][decoded],
            'next_observations': self.policy.bare(trials['next_observations'][decoded]),
        }
        rows['changes'] = _divided_by_rms(rows['next_observations'] - rows['observations'])
        if self.task_predictor is not None and 'task_targets' in trials:
            rows['task_targets'] = trials['task_targets'][:, :1]
        return by_update(rows, n_updates)

    def loss(self, rows: Rows) -> tuple[tf.Tensor, Scalars]:
        """Return the decoders' mean squared errors plus the weighted other terms, and each.

        Args:
            rows: The `trials` as the policy saw them, [N, T, O], and `mask`, [N, T]. The steps
                whose beliefs are sampled, `prefixes`, [N, B], and their `noise`, [N, B, Z]. And of
                the steps that are decoded, each [N, D, ...]: `rewards`, those of `STEP`, and the
                observations' `changes`. Any `task_targets` are [N, 1, `task_prediction.WIDTH`].
        """
        beliefs = self.policy.beliefs(rows['trials'])
        # The first belief follows the prior, whose mean and log deviation are zeros.
        earlier = Gaussian(*(tf.pad(x[:, :-1], [(0, 0), (1, 0), (0, 0)]) for x in beliefs))
        scalars = {
            'KL': masked_mean(beliefs.kl_divergence(earlier), rows['mask']),
            'Std': masked_mean(tf.reduce_mean(tf.exp(beliefs.log_std), -1), rows['mask']),
        }
        chosen = tf.one_hot(tf.cast(rows['prefixes'], tf.int32), rows['mask'].shape[1])
        latents = chosen @ beliefs.mean + tf.exp(chosen @ beliefs.log_std) * rows['noise']
        errors = {}
        if self.reward_decoder is not None:
            rewards = self.reward_decoder(rows, latents)[..., 0]
            errors['RewardError'] = tf.reduce_mean((rewards - rows['rewards'][:, None]) ** 2)
        if self.state_decoder is not None:
            changes = self.state_decoder(rows, latents)
            errors['StateError'] = tf.reduce_mean((changes - rows['changes'][:, None]) ** 2)
        loss = sum(errors.values()) + operand(self.kl_weight) * scalars['KL']
        if 'task_targets' in rows:
            errors['TaskLoss'] = task_prediction.prediction_error(
                self.task_predictor(beliefs.mean), rows['task_targets'], rows['mask']
            )
            loss += operand(self.task_loss_weight) * errors['TaskLoss']
        return loss, scalars | errors

    def _update(self, rows: Rows) -> Scalars:
        return named('Belief', self.descent.minimize(lambda: self.loss(rows)))


def _divided_by_rms(changes: np.ndarray) -> np.ndarray:
    """Divide each entry of [N, D, O] changes by its root mean square.

    A slow plant's small changes then count for as much as a picture's large ones.
    """
    sizes = np.sqrt(np.square(changes).mean(axis=(0, 1)))
    return changes / np.where(sizes > 0, sizes, 1)

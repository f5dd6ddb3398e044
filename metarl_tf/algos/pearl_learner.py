"""PEARL's networks and its gradient step.

Axes: M tasks of the meta-batch, B transitions to learn from, N transitions of context, C the width
of one of those, Z latent.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.actors.belief import ContextFormat
from metarl_tf.algos.shared import task_prediction
from metarl_tf.algos.shared.off_policy import twin_critics
from metarl_tf.algos.shared.replay import named
from metarl_tf.core import spaces
from metarl_tf.core.runtime import operand
from metarl_tf.core.specs import EnvSpec, as_env_spec
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.networks.body import activity_penalty
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.networks.target import Target
from metarl_tf.ops.beliefs import kl_from_prior
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.ops.losses import td_targets
from metarl_tf.optimizers.descent import Descent, penalized_gradients
from metarl_tf.policies import ContextConditionedPolicy, TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import check_fits, check_latent_dim
from metarl_tf.q_functions import ContinuousMLPQFunction


class Learner:
    """Soft actor-critic with a value network. The encoder learns beside the critics.

    `rates` has the learning rates of 'policy', 'qf', 'vf' and 'context'. `regularizers` has the
    weights of the penalties on the policy's mean, log deviation and samples. `PEARL` describes the
    other arguments.
    """

    saved = (
        'target_vf',
        'task_predictor',
        'policy_descent',
        'qf_descent',
        'vf_descent',
        'context_descent',
    )
    task_predictor: Any = None

    def __init__(
        self,
        policy: ContextConditionedPolicy,
        qf: ContinuousMLPQFunction,
        qf2: ContinuousMLPQFunction,
        vf: ContinuousMLPQFunction,
        *,
        optimizer_class: Any,
        rates: dict[str, Any],
        regularizers: tuple[float, float, float],
        discount: float,
        reward_scale: float,
        soft_target_tau: float,
        kl_lambda: float,
        task_loss_weight: float,
    ) -> None:
        self.policy = policy
        self.qf, self.qf2, self.vf = qf, qf2, vf
        self.target_vf = Target(self.vf)
        self.task_loss_weight = task_loss_weight
        if task_loss_weight:
            self.task_predictor = task_prediction.build_predictor(policy.latent_dim)

        def descent(name: str, *models: Any) -> Descent:
            return Descent(name, models, optimizer_class, rates[name], argument='optimizer_class')

        self.policy_descent = descent('policy', policy.inner)
        self.qf_descent = descent('qf', self.qf, self.qf2)
        self.vf_descent = descent('vf', self.vf)
        self.context_descent = descent('context', policy.context_encoder, self.task_predictor)
        self.regularizers = regularizers
        self.kl_lambda = kl_lambda
        self.discount = discount
        self.reward_scale = reward_scale
        self.tau = soft_target_tau

    def step(self, rows: Rows) -> Scalars:
        """Take one gradient step. This is compiled.

        Args:
            rows: `context`, [M, N, C]; `latent_noise`, [M, Z]; and `observations`, `actions`,
                `rewards`, `next_observations`, `terminals` and `noise`, each [M B, ...]. Any
                `task_targets` are [M, `task_prediction.WIDTH`].
        """
        critics = self.qf_descent
        encoder = self.context_descent
        (_, latents, scalars), gradients = penalized_gradients(
            lambda: self.critic_loss(rows), critics.variables + encoder.variables
        )
        critics.apply(gradients[: len(critics.variables)])
        encoder.apply(gradients[len(critics.variables) :])

        # From here on the latents are constants, so the encoder learns from nothing else.
        (_, soft_values, actor), gradients = penalized_gradients(
            lambda: self.policy_loss(rows, latents), self.policy_descent.variables
        )
        self.policy_descent.apply(gradients)

        def value_loss() -> tuple[tf.Tensor, Scalars]:
            error = tf.reduce_mean((self.vf(rows['observations'], latents) - soft_values) ** 2)
            return error + activity_penalty(self.vf.trunk, rows['observations']), {}

        value = self.vf_descent.minimize(value_loss)
        self.target_vf.follow(self.tau)
        return scalars | named('Policy', actor) | named('ValueFunction', value)

    def critic_loss(self, rows: Rows) -> tuple[tf.Tensor, tf.Tensor, Scalars]:
        """Return the loss of the critics and the encoder, the [M B, Z] latents, and scalars."""
        means, variances = self.policy.posterior(rows['context'])
        if self.policy.probabilistic:
            latents = means + tf.sqrt(variances) * rows['latent_noise']
            divergences = kl_from_prior(means, variances, keras.ops)
        else:
            latents = means
            divergences = tf.zeros_like(means[:, 0])
        belief = {
            'KL': tf.reduce_mean(divergences),
            'Variance': tf.reduce_mean(variances),
            'MeanMagnitude': tf.reduce_mean(tf.abs(means)),
        }
        loss = operand(self.kl_lambda) * tf.reduce_sum(divergences)
        if 'task_targets' in rows:
            belief['TaskLoss'] = task_prediction.prediction_error(
                self.task_predictor(latents), rows['task_targets'], tf.ones_like(divergences)
            )
            loss += operand(self.task_loss_weight) * belief['TaskLoss']
        rows_per_task = rows['rewards'].shape[0] // means.shape[0]
        latents = tf.repeat(latents, rows_per_task, axis=0)

        next_values = self.target_vf(rows['next_observations'], tf.stop_gradient(latents))
        rewards = operand(self.reward_scale) * rows['rewards']
        targets = td_targets(rewards, rows['terminals'], next_values, self.discount)
        inputs = tf.concat([rows['observations'], latents], -1)
        values = [qf(inputs, rows['actions']) for qf in (self.qf, self.qf2)]
        error = sum(tf.reduce_mean((value - targets) ** 2) for value in values)
        scalars = named('QFunction', {'Loss': error, 'AverageQ': tf.reduce_mean(values)})
        loss += error
        loss += sum(activity_penalty(qf.trunk, inputs) for qf in (self.qf, self.qf2))
        return loss, tf.stop_gradient(latents), scalars | named('Encoder', belief)

    def policy_loss(self, rows: Rows, latents: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Scalars]:
        """Return the actor's loss, the [M B] soft values of its actions, and scalars."""
        head = self.policy.head
        inputs = tf.concat([rows['observations'], latents], -1)
        parameters, _ = self.policy.inner(inputs)
        actions = head.sample(parameters, rows['noise'])
        log_probs = head.log_prob(parameters, rows['noise'])
        values = tf.minimum(self.qf(inputs, actions), self.qf2(inputs, actions)) - log_probs
        penalties = (
            tf.reduce_mean(parameters['mean'] ** 2),
            tf.reduce_mean(parameters['log_std'] ** 2),
            tf.reduce_mean(tf.reduce_sum(head.gaussian.sample(parameters, rows['noise']) ** 2, -1)),
        )
        loss = activity_penalty(self.policy.inner.body.trunk, inputs) - tf.reduce_mean(values)
        loss += sum(operand(w) * x for w, x in zip(self.regularizers, penalties, strict=True))
        return loss, tf.stop_gradient(values), {'Loss': loss, 'Entropy': -tf.reduce_mean(log_probs)}


def encoder_for(
    inner: TanhGaussianMLPPolicy,
    context: ContextFormat,
    *,
    encoder_class: type[MLPEncoder],
    output_size: int,
    hidden_sizes: Sequence[int],
    scale_inputs: bool,
) -> MLPEncoder:
    """Return an encoder of a context's transitions. It reads pictures if the inner policy does."""
    options: dict[str, Any] = {}  # A user's subclass need not take the options that are not in use.
    if scale_inputs:
        options['scale_inputs'] = True
    if isinstance(inner.body.trunk, PictureEncoder):
        options['pictures'] = context.pictures(inner.body.trunk.pictures)
    return encoder_class(context.width, output_size, hidden_sizes, **options)


def critics_for(
    policy: ContextConditionedPolicy, qf: Any, qf2: Any, vf: Any
) -> tuple[ContinuousMLPQFunction, ContinuousMLPQFunction, ContinuousMLPQFunction]:
    """Return the twin critics and the value network: those that were given, or else defaults."""
    for name, critic in (('qf', qf), ('qf2', qf2)):
        if isinstance(critic, ContinuousMLPQFunction):
            check_fits(name, critic.env_spec, policy.env_spec, policy.latent_dim)
    qf, qf2 = twin_critics(policy.inner, qf, qf2)
    spec = value_spec(policy.env_spec, policy.latent_dim)
    return qf, qf2, _value_network(vf, spec, qf.arguments['hidden_sizes'])


def value_spec(env_spec: Any, latent_dim: int) -> EnvSpec:
    """Return the spec of a value network: a critic that takes the latent for its action."""
    spec = as_env_spec(env_spec)
    latents = spaces.Box(-np.inf, np.inf, (check_latent_dim(latent_dim),))
    return EnvSpec(spec.observation_space, latents, spec.max_episode_length)


def _value_network(vf: Any, spec: EnvSpec, hidden_sizes: Any) -> ContinuousMLPQFunction:
    if vf is None:
        return ContinuousMLPQFunction(spec, hidden_sizes=hidden_sizes)
    if not isinstance(vf, ContinuousMLPQFunction):
        raise TypeError(f'vf must be a ContinuousMLPQFunction, but got {vf!r}.')
    expected = spec.observation_space.flat_dim, spec.action_space.flat_dim
    given = vf.env_spec.observation_space.flat_dim, vf.env_spec.action_space.flat_dim
    if given != expected:
        raise ValueError(
            f'vf must take {expected[0]} observed and {expected[1]} latent inputs, but takes '
            f"{given[0]} and {given[1]}. Build it on PEARL.get_env_spec(env, latent_dim, 'vf')."
        )
    return vf

"""How an actor that learns from logs is held near their actions.

Axes: N sequences, T steps, A flat action.
"""

import math
from typing import Any

import tensorflow as tf

from metarl_tf.networks.heads import CategoricalHead, SquashedHead
from metarl_tf.ops.loops import Rows
from metarl_tf.ops.losses import masked_mean

_LEAST_SPREAD = 0.01

_STEEPEST = 1.0
"""The critics may draw an action about this many spreads from the logs', over `closeness`."""


def loss(head: Any, parameters: Any, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the loss that pulls a policy towards the rows' actions, and its distance from them."""
    if isinstance(head, CategoricalHead):
        distances = -tf.reduce_sum(rows['actions'] * tf.nn.log_softmax(parameters['logits']), -1)
    else:
        logged = (rows['actions'] - head.center) / head.scale
        distances = tf.reduce_mean((tf.tanh(parameters['mean']) - logged) ** 2, -1)
    distance = masked_mean(distances, rows['mask'])
    # Logs with little noise say little of other actions, so they pull harder.
    spread = tf.stop_gradient(tf.sqrt(distance) + _LEAST_SPREAD)
    return masked_mean(rows['pull'] * distances, rows['mask']) / (2 * spread), distance


def with_bounded_slopes(
    actions: tf.Tensor, head: SquashedHead, pull: tf.Tensor, mask: tf.Tensor
) -> tf.Tensor:
    """Return [N, T, A] actions, with a bound on the gradient that a mean loss gives each step.

    Where the logs are few and values large, as at an episode's start, the critics' slope is mostly
    error, and steep enough to overcome any one pull that suits the other steps. The agent would go
    where the logs never were. The bound widens as the `pull` fades, and with none there is none.
    """
    limit = _STEEPEST / (math.sqrt(actions.shape[-1]) * tf.reduce_sum(mask))

    @tf.custom_gradient
    def same(x: tf.Tensor) -> Any:
        def bounded(slopes: tf.Tensor) -> tf.Tensor:
            excess = tf.norm(slopes * head.scale, axis=-1) * pull / limit
            return slopes / tf.maximum(excess, 1)[..., None]

        return tf.identity(x), bounded

    return same(actions)

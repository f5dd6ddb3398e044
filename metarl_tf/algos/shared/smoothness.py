"""A loss on how much a policy's noise-free action changes from one step to the next.

It is the temporal term of Mysore et al. 2021, on the size of a change and not on its square. So it
pulls as hard on small chatter as on the large, quick moves that a gait needs.
"""

from typing import Any

import tensorflow as tf

from metarl_tf.core import spaces
from metarl_tf.ops.losses import masked_mean


def fits(policy: Any) -> bool:
    """Return whether a policy has continuous actions, and learns from whole sequences."""
    leaves = spaces.leaves(policy.action_space).values()
    return bool(policy.state_size) and any(map(spaces.is_float_box, leaves))


def check(smoothness: float, policy: Any) -> None:
    """Refuse a weight that could have no effect."""
    if smoothness and not fits(policy):
        raise ValueError(
            'smoothness needs continuous actions and a policy with memory, but got a '
            f'{type(policy).__name__} for {policy.action_space}. Leave it out.'
        )


def mean_change(actions: tf.Tensor, clock: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return the mean size of the changes within episodes, over the steps and the entries.

    Where a sequence is learned in several rows, the change from one row to the next is left out.

    Args:
        actions: [N, T, A], in units where the bounds are -1 and 1.
        clock: [N, T, 2]. Its last entry falls where an episode starts.
        mask: [N, T].
    """
    sizes = tf.reduce_mean(tf.abs(actions[:, 1:] - actions[:, :-1]), -1)
    goes_on = tf.cast(clock[:, 1:, -1] >= clock[:, :-1, -1], tf.float32)
    return masked_mean(sizes, goes_on * mask[:, 1:])

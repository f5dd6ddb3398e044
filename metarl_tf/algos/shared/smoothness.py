"""A loss on how much a policy's noise-free action changes from one step to the next.

It is the temporal term of Mysore et al. 2021, on the size of a change and not on its square. So it
pulls as hard on small chatter as on the large, quick moves that a gait needs.
"""

from typing import Any

import tensorflow as tf

from metarl_tf.core import spaces
from metarl_tf.ops.losses import masked_mean


def resolved(smoothness: float | None, usual: float, policy: Any) -> float:
    """Return the weight that was given, or else the usual one if that can have an effect."""
    fits = policy.state_size and spaces.continuous_size(policy.action_space)
    if smoothness is None:
        return usual if fits else 0.0
    if smoothness and not fits:
        raise ValueError(
            'smoothness needs continuous actions and a policy with memory, but got a '
            f'{type(policy).__name__} for {policy.action_space}. Leave it out.'
        )
    return smoothness


def mean_change(
    actions: tf.Tensor, clock: tf.Tensor, mask: tf.Tensor, before: tf.Tensor | None = None
) -> tf.Tensor:
    """Return the mean size of a step's change, over the entries. An episode's first step has none.

    Args:
        actions: [N, T, A], in units where the bounds are -1 and 1.
        clock: [N, T, 2]. Its last entry rises within an episode. Zeros stand for one episode.
        mask: [N, T].
        before: The `last_step` of the rows that these go on from. A row of zeros stands for none.
    """
    steps = _steps(actions, clock)
    before = tf.zeros_like(steps[:, 0]) if before is None else before
    previous = tf.concat([before[:, None], steps[:, :-1]], axis=1)
    sizes = tf.reduce_mean(tf.abs(actions - previous[..., :-2]), -1)
    goes_on = (clock[..., -1] > previous[..., -2]) | (clock[..., 0] == 0)
    return masked_mean(sizes * tf.cast(goes_on, tf.float32) * previous[..., -1], mask)


def last_step(actions: tf.Tensor, clock: tf.Tensor) -> tf.Tensor:
    """Return [N, A + 2]: what `mean_change` needs of these rows, to go on from them."""
    return _steps(actions, clock)[:, -1]


def _steps(actions: tf.Tensor, clock: tf.Tensor) -> tf.Tensor:
    """Return each step's action, its time in the episode, and a 1 that says that it took place."""
    times = clock[..., -1:]
    return tf.concat([actions, times, tf.ones_like(times)], -1)

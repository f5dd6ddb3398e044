"""Critics: Keras models that value an action."""

from metarl_tf.q_functions.continuous import ContinuousMLPQFunction

__all__ = ['ContinuousMLPQFunction']

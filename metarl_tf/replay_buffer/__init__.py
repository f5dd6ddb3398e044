"""Memories of past transitions."""

from metarl_tf.replay_buffer.path_buffer import PathBuffer

__all__ = ['PathBuffer']

"""Keras layers whose arithmetic is written once, and serves training, acting and the exports."""

from metarl_tf.networks.layer import Layer, Readout

__all__ = ['Layer', 'Readout']

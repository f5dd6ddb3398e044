"""Trained agents outside of training: loading them with no pickles, and exporting them."""

from metarl_tf.deploy.agent import Agent
from metarl_tf.deploy.loading import load_agent, load_policy

__all__ = ['Agent', 'load_agent', 'load_policy']

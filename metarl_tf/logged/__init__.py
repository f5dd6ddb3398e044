"""Trials that were logged: recording them, and reading them from Minari data sets and CSV files."""

from metarl_tf.logged.recording import record_trials
from metarl_tf.logged.trials import Trials, Unsampled, load_trials

__all__ = ['Trials', 'Unsampled', 'load_trials', 'record_trials']

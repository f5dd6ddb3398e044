"""Reading runs, and reporting on them. Nothing here imports TensorFlow, or unpickles."""

from metarl_tf.analysis.families import aggregate
from metarl_tf.analysis.report import write_report
from metarl_tf.analysis.runs import load_runs
from metarl_tf.analysis.tables import ProgressError

__all__ = ['ProgressError', 'aggregate', 'load_runs', 'write_report']

"""What an on-policy loss would be given, were a batch a single chunk."""

import numpy as np
import tensorflow as tf


def rows_of(algo, episodes):
    """Return the rows, and the baseline's metrics."""
    table, layout, metrics = algo._prepare(episodes)
    return table.chunk(tf.constant(np.int32(np.sort(layout.rows)))), metrics

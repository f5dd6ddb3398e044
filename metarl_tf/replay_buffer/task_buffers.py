"""A buffer for each of many tasks."""

from collections.abc import Callable, Sequence

import numpy as np

from metarl_tf.replay_buffer.path_buffer import PathBuffer
from metarl_tf.saving.chunks import Arrays


def sample_by_task(
    buffers: Sequence[PathBuffer],
    tasks: np.ndarray,
    size: int,
    rng: np.random.Generator,
    prepare: Callable[[Arrays], Arrays],
) -> Arrays:
    """Return [..., size, ...]: that many prepared transitions for each of [...] task numbers."""
    numbers, counts = np.unique(tasks, return_counts=True)
    parts = [
        buffers[n].sample_transitions(c * size, rng) for n, c in zip(numbers, counts, strict=True)
    ]
    rows = prepare({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    places = np.argsort(np.argsort(tasks, axis=None, kind='stable')).reshape(tasks.shape)
    return {k: v.reshape(tasks.size, size, *v.shape[1:])[places] for k, v in rows.items()}

"""One epoch's row of metrics."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dowel import logger, tabular

from metarl_tf.core import compile_cache
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.run_files import RETURN, SECONDS, STEPS
from metarl_tf.experiment.logs import scalars
from metarl_tf.experiment.run_state import Progress
from metarl_tf.experiment.snapshot import Contents
from metarl_tf.outcomes import outcomes


@dataclass
class Epoch:
    """What the trainer has seen of the present epoch. `agent` is the policy that sampled first."""

    start: float = field(default_factory=time.perf_counter)
    sampling_seconds: float = 0.0
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    agent: Contents | None = None

    def add(self, batch: EpisodeBatch, seconds: float) -> None:
        """Take note of a batch, and of how long it took to sample."""
        self.sampling_seconds += seconds
        self.steps += len(batch.rewards)
        if np.any(batch.episode_infos.get('finished', True)):
            self.returns += outcomes(batch).returns.tolist()

    def finish(self, progress: Progress) -> dict[str, Any]:
        """Count the epoch as done, and return its row: the common columns and `dowel.tabular`."""
        seconds = time.perf_counter() - self.start
        row = {
            'Epoch': progress.epoch,
            STEPS: progress.total_env_steps,
            RETURN: float(np.mean(self.returns)) if self.returns else float('nan'),
            **tabular.as_dict,
            SECONDS: progress.seconds + seconds,
            'Time/Epoch': seconds,
            'Time/Sampling': self.sampling_seconds,
            'Time/StepsPerSecond': self.steps / seconds,
        }
        # For outputs that the user has added to dowel's logger.
        tabular.as_dict.update(scalars(row))
        logger.log(tabular)
        logger.dump_all(progress.epoch)
        clear_table()
        compile_cache.save()  # Now, since a run may be killed, and a sweep's processes are.

        progress.epoch, progress.seconds = progress.epoch + 1, progress.seconds + seconds
        progress.last_return = float(row[RETURN])
        return row


def clear_table() -> None:
    """Empty `dowel.tabular`, without its warning about values that no output took."""
    tabular.mark_all()
    tabular.clear()

"""One epoch's row of metrics, and its line on the screen."""

import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dowel
import numpy as np
from dowel import logger, tabular
from tqdm import tqdm

from metarl_tf.core import compile_cache, runtime
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.files import RETURN, SECONDS, STEPS
from metarl_tf.experiment.logs import scalars
from metarl_tf.experiment.run_state import Progress
from metarl_tf.experiment.snapshot import Contents
from metarl_tf.outcomes import outcomes

_FROM_LOGS = {
    'Policy/ActionLoss': 'action loss',
    'HeldOut/ActionLoss': 'held out',
    'MetaTest/AverageReturn': 'test return',
}
"""What the screen shows of a run that learns from logged trials."""


@dataclass
class Epoch:
    """What the trainer has seen of the present epoch. `agent` is the policy that sampled first."""

    start: float = field(default_factory=runtime.training_clock)
    compiled_before: float = field(default_factory=runtime.compiling_seconds)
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
        seconds = runtime.training_clock() - self.start
        row = {
            'Epoch': progress.epoch,
            STEPS: progress.total_env_steps,
            RETURN: float(np.mean(self.returns)) if self.returns else float('nan'),
            **tabular.as_dict,
            SECONDS: progress.seconds + seconds,
            'Time/Epoch': seconds,
            'Time/Sampling': self.sampling_seconds,
            'Time/Compiling': runtime.compiling_seconds() - self.compiled_before,
            'Time/StepsPerSecond': self.steps / seconds,
        }
        # For outputs that the user has added to dowel's logger.
        tabular.as_dict.update(scalars(row))
        logger.log(tabular)
        logger.dump_all(progress.epoch)
        clear_table()
        compile_cache.save()  # Not only at exit, since a sweep ends its processes by a kill.

        progress.epoch += 1
        progress.seconds += seconds
        progress.last_return = float(row[RETURN])
        return row


def clear_table() -> None:
    """Empty `dowel.tabular`, without its warning about values that no output took."""
    tabular.mark_all()
    tabular.clear()


class _Bar(tqdm):
    """A bar with a thread lock. tqdm's own lock is a semaphore, which a killed process leaks."""


_Bar.set_lock(threading.RLock())


class Screen(dowel.LogOutput):
    """A progress bar on a terminal, and one plain line an epoch anywhere else.

    Args:
        done: The epochs that are already done.
        total: The epochs of the whole run, or 0 if it has a budget instead.
        silent: Show nothing.
    """

    def __init__(self, done: int, total: int, silent: bool) -> None:
        self._total = total
        self._silent = silent
        self._seconds: float | None = None
        self._first = done + 1
        self._bar = _Bar(
            initial=done if total else 0,
            total=total or 1,
            file=sys.stdout,
            disable=silent or not sys.stdout.isatty(),
            dynamic_ncols=True,
            bar_format=('epoch {n}/{total}' if total else '{percentage:.0f}%') + ' |{bar}| {desc}',
        )

    @property
    def types_accepted(self) -> tuple[type, ...]:
        """Messages, which are shown, and tables, of which `show` gives a summary."""
        return (str, dowel.TabularInput)

    def record(self, data: Any, prefix: str = '') -> None:
        """Show a message, unless the user's own `dowel.StdOutput` will."""
        is_shown_elsewhere = dowel.logger.has_output_type(dowel.StdOutput)
        if isinstance(data, str) and not (self._silent or is_shown_elsewhere):
            _Bar.write(prefix + data, file=sys.stdout)
            sys.stdout.flush()

    def show(self, done: int, metrics: Mapping[str, Any], spent: float | None) -> str:
        """Show that an epoch is done, and return its line. `spent` is the share of any budget."""
        # A running mean, which starts again after the first epoch, which is unlike the rest.
        seconds = metrics['Time/Epoch']
        if self._seconds is not None and done > self._first + 1:
            seconds = 0.9 * self._seconds + 0.1 * seconds
        self._seconds = seconds
        left = seconds * (self._total - done)
        if spent is not None:
            left = metrics[SECONDS] * max(1 / spent - 1, 0) if spent else 0
        figures = [
            f'return {metrics[RETURN]:.4g}',
            f'{metrics[STEPS]:,} steps',
            f'{metrics["Time/StepsPerSecond"]:,.0f} steps/s',
        ]
        if not metrics[STEPS] and _FROM_LOGS.keys() & metrics.keys():
            figures = [
                f'{words} {metrics[x]:.4g}' for x, words in _FROM_LOGS.items() if x in metrics
            ]
        summary = ', '.join([*figures, f'{tqdm.format_interval(left)} left'])
        count = f'{done}/{self._total}' if spent is None else done
        line = f'epoch {count}: {summary}'
        if not self._bar.disable:
            self._bar.set_description_str(summary, refresh=False)
            self._bar.update(1 if spent is None else min(spent, 1) - self._bar.n)
        elif not self._silent:
            print(line, flush=True)
        return line

    def close(self) -> None:
        """Leave the bar as it stands."""
        self._bar.close()

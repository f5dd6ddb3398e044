"""Logged trials as a replay for an off-policy learner, and the settings that go with those."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.algos.shared.logs import Logs, checked_trials, no_tasks
from metarl_tf.algos.shared.trial_replay import TrialReplay
from metarl_tf.algos.shared.trials import TrialSettings
from metarl_tf.core import checks
from metarl_tf.core.checks import Count, CountOrZero, Fraction, NonNegative
from metarl_tf.logged import Unsampled
from metarl_tf.replay_buffer import PathBuffer

_MOST_EPISODES = 4


@dataclass(kw_only=True)
class LogSettings(TrialSettings):
    """A method that may learn from logs, from tasks, or from both. `RL2SAC` describes these."""

    task_sampler: Any = None
    trials: Any = None
    episodes_per_trial: Count | None = None  # type: ignore[assignment]
    closeness: NonNegative | None = None
    offline_updates: CountOrZero | None = None
    held_out: Fraction | None = None

    @property
    def is_offline(self) -> bool:
        """Whether it has logs alone."""
        return isinstance(self.task_sampler, Unsampled)

    def resolve_logs(self) -> None:
        """Fit the trial to the logs, and refuse settings that could have no effect."""
        has_logs = self.trials is not None
        if has_logs:
            shortest = int(checked_trials(self.trials).episodes_by_trial.min())
            self.episodes_per_trial = self.episodes_per_trial or min(shortest, _MOST_EPISODES)
            name = 'With these trials, episodes_per_trial'
            checks.count(name, self.episodes_per_trial, maximum=shortest)
            if self.task_sampler is None and self.env_spec is None:
                self.task_sampler = no_tasks(self.trials)
        self.episodes_per_trial = self.episodes_per_trial or TrialSettings.episodes_per_trial
        self._default('closeness', 1.0, has_logs, 'trials')
        self._default('offline_updates', 4000, has_logs and not self.is_offline, 'trials and tasks')
        self._default('held_out', 0.1, self.is_offline, 'trials and no task_sampler')

    def _default(self, name: str, value: float, applies: bool, needs: str) -> None:
        if applies and getattr(self, name) is None:
            setattr(self, name, value)
        elif not applies and getattr(self, name) is not None:
            raise ValueError(f'{name} needs {needs}. Leave it out.')


def replay_of_logs(
    like: TrialReplay, logs: Logs, trials: np.ndarray, task_targets: np.ndarray | None
) -> TrialReplay | None:
    """Return a replay of some logged trials, if there are any. No snapshot holds its buffer.

    Args:
        like: A replay whose settings it takes.
        logs: The data.
        trials: The numbers of those to replay.
        task_targets: A row for each of all the trials, or None.
    """
    if not len(trials):
        return None
    replay = like.with_buffer(PathBuffer(2**62))
    replay.check_steps(len(logs.columns.rewards) * len(trials) // len(logs.n_episodes))
    for owners, batch in logs.batches(trials, like.episodes):
        own = None if task_targets is None else task_targets[owners]
        replay.add(batch, own, costs=batch.env_infos.get('cost'))
    return replay

"""How an epoch's trials are sampled as several small batches, with an update after each.

The trials run in waves of `trials_at_once`. Long ones pause after each stretch of steps, and go on
with the new weights and the memory that they had. All have ended by the end of the epoch, so a
snapshot holds no trial in flight.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algos.shared import trials
from metarl_tf.algos.shared.policy_gradient import Episodes
from metarl_tf.algos.shared.sequences import Sequences, TrialForm
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import Count, TaskCount
from metarl_tf.core.contracts import TrainerServices
from metarl_tf.core.metrics import log_episodes
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.env_pool import look_at
from metarl_tf.sampler.plan import join_batches
from metarl_tf.tasks.env_update import EnvUpdate
from metarl_tf.tasks.samplers import peek_task

LONGEST_STRETCH = 200
"""By default a trial pauses if it has more steps than this. No gradient crosses a pause.

Stretches of 50, on four times the trials, sample faster but learn a long cheetah worse."""

_LONG_TRIAL, _WIDENING = 4000, 4
"""Trials of more steps than this run in waves that are this many times as wide.

Their wave lasts for dozens of updates, which would fit the policy to its few tasks."""

_MOST_IN_STEP = 5
"""If an episode has more stretches than this, a wave's trials are staggered.

In step, they would show the start of an episode to few updates, and the others would undo it."""

_FULL = 0.75
"""A batch is complete at this share of the steps that it has when no episode ends early."""

_MOST_GROWTH = 4
"""A wave has at most this many times the trials whose lengths are known."""

_SMALLEST = 0.4
"""A batch takes in the rest of its epoch, if that is likely to be under this share of a batch."""


@dataclass(kw_only=True)
class WaveSettings(trials.TrialSettings):
    """How an epoch's trials are shared out between its updates. `RL2PPO` describes the settings.

    Attributes:
        can_pause: Whether the method can learn from a stretch of a trial.
    """

    positional: ClassVar[tuple[str, ...]] = ()
    can_pause: ClassVar[bool] = True

    steps_per_update: Count | Literal['epoch'] = 1600
    trials_at_once: TaskCount | None = None

    def resolve(self) -> None:
        """Choose as many trials to run side by side as fill the batch of an update."""
        super().resolve()
        most = self.meta_batch_size or 1
        if self.trials_at_once is None and self.steps_per_update == 'epoch':
            self.trials_at_once = most
        elif self.trials_at_once is None:
            filling = trials_to_fill(self.trial_steps, int(self.steps_per_update), self.can_pause)
            self.trials_at_once = min(self._widened(filling), most)
        elif self.trials_at_once > most:
            raise ValueError(
                f'trials_at_once is {self.trials_at_once}, but an epoch has only {most} trials. '
                'Lower it, or raise meta_batch_size.'
            )

    def _widened(self, n_trials: int) -> int:
        """Return more trials for a wave, if they are long and all of them can wait at a pause."""
        is_long = self.time_limit is not None and self.trial_steps > _LONG_TRIAL
        if not (is_long and self.can_pause) or _needs_whole_trials(self):
            return n_trials
        room = look_at(peek_task(self.tasks)).max_live_copies
        return max(n_trials, min(_WIDENING * n_trials, room))


class WaveForm(NamedTuple):
    """The size of a run's waves.

    Attributes:
        trials: Those of a wave, if episodes run to their time limit.
        most_trials: The most that a wave may grow to, if they do not.
        stretch: The steps after which a trial pauses, or None to sample each one whole.
        batch_steps: The steps of a full wave's stretch.
        staggers: Whether its trials are spread over the length of an episode.
    """

    trials: int
    most_trials: int
    stretch: int | None
    batch_steps: float
    staggers: bool = False

    def next_size(self, n_left: int, n_done: int, steps_done: int, steps_waiting: int) -> int:
        """Return the trials of the next wave, which leaves the rest to waves of about that size.

        A step of many envs costs little more than a step of one. So if the epoch's trials have been
        short so far, one wave has as many as are likely to complete the batch.
        """
        filling = (self.batch_steps - steps_waiting) * n_done / steps_done if n_done else 0
        most = min(self.most_trials, _MOST_GROWTH * n_done)
        n_waves = math.ceil(n_left / self.trials)
        if min(filling, most) >= self.trials + 1:
            n_waves = max(round(n_left / filling), math.ceil(n_left / most))
        return math.ceil(n_left / n_waves)


class Trials(Episodes):
    """An epoch has one trial on each of `meta_batch_size` new tasks, in one batch or several."""

    def check_sampler(self, algo: Any, sampler: Sampler) -> None:
        """Refuse tasks that lack RL2's inputs."""
        trials.check_inputs(algo, sampler)

    def check_batch_size(self, algo: Any, batch_size: int | None) -> None:
        """Refuse a `batch_size` other than the one that the trials amount to."""
        trials.check_batch_size(algo, batch_size)

    def epoch(self, algo: Any, trainer: TrainerServices, epoch: int) -> None:
        """Sample the trials, have the algorithm update on each batch, and log how it adapts."""
        algo.training_sampler.check_room(trials.batch_steps(algo))  # All are kept, for the logs.
        tasks = trials.tasks_of_batch(algo, trainer.seed, epoch)
        if len(tasks) > algo.trials_at_once:  # A draw may be sorted, as Meta-World's is by kind.
            order = seeding.generator(trainer.seed, 'waves', epoch).permutation(len(tasks))
            tasks = [tasks[i] for i in order]
        batches, metrics = [], []
        for batch in small_batches(trainer, tasks, self._wave_form(algo)):
            batches.append(batch)
            metrics.append(algo.train_once(epoch, batch))
        episodes = join_batches(batches)
        if len(batches) > 1:
            log_episodes(epoch, episodes, algo.discount)
            _log_updates(metrics)
        trials.log_trials(episodes, algo.episodes_per_trial)
        algo.meta_test(trainer, epoch)

    def cut(self, algo: Any, episodes: EpisodeBatch) -> Sequences:
        """Return the trials, or their stretches."""
        form = TrialForm(
            episodes=algo.episodes_per_trial,
            most_trials=algo.meta_batch_size,
            stretch=self._stretch(algo),
            time_limit=algo.max_episode_length,
            full_trials=None if algo.steps_per_update == 'epoch' else algo.trials_at_once,
        )
        return Sequences.of_trials(episodes, algo.body.state_size, form, algo.packs_pictures)

    def _wave_form(self, algo: Any) -> WaveForm:
        n = algo.trials_at_once
        if algo.steps_per_update == 'epoch':
            return WaveForm(trials=n, most_trials=n, stretch=None, batch_steps=math.inf)
        is_fixed = n == 1 or algo.training_sampler.probe().has_own_batch
        stretch, limit = self._stretch(algo), algo.max_episode_length or 0
        return WaveForm(
            trials=n,
            most_trials=n if is_fixed else algo.training_sampler.max_live_envs,
            stretch=stretch,
            batch_steps=min(n * self._trial_steps(algo), algo.steps_per_update),
            staggers=stretch is not None and limit > _MOST_IN_STEP * stretch,
        )

    def _trial_steps(self, algo: Any) -> int:
        limit = algo.max_episode_length or trials.TrialSettings.batch_steps
        return algo.episodes_per_trial * limit

    def _stretch(self, algo: Any) -> int | None:
        """Return the steps after which a trial pauses for an update, or None if it never does."""
        if algo.steps_per_update == 'epoch' or not algo.Settings.can_pause:
            return None
        if algo.whole_sequences or _needs_whole_trials(algo):
            return None
        trial_steps = self._trial_steps(algo)
        stretch = stretch_of(trial_steps, algo.trials_at_once, algo.steps_per_update)
        return stretch if stretch < trial_steps else None


def _needs_whole_trials(settings: Any) -> bool:
    # A baseline that forgets would be fitted to one part of the trials, and asked of the next.
    return bool(settings.baseline.fits_afresh or getattr(settings, 'mirror', None))


def _log_updates(metrics: list[dict[str, float]]) -> None:
    """Record the mean of each metric over an epoch's updates, and the sum of their steps."""
    for name in metrics[0] or ():  # A subclass's `train_once` may return nothing.
        values = [each[name] for each in metrics]
        tabular.record(name, sum(values) / (1 if name.endswith('GradientSteps') else len(values)))


def trials_to_fill(trial_steps: int, steps_per_update: int, can_pause: bool = True) -> int:
    """Return how many trials fill a batch: with a stretch each, or else whole."""
    n_stretches = math.ceil(trial_steps / LONGEST_STRETCH) if can_pause else 1
    return max(steps_per_update * n_stretches // trial_steps, 1)


def stretch_of(trial_steps: int, trials_at_once: int, steps_per_update: int) -> int:
    """Return the steps of each of the equal stretches that a wave's trials are sampled in."""
    return math.ceil(trial_steps / math.ceil(trial_steps * trials_at_once / steps_per_update))


def small_batches(
    trainer: TrainerServices, tasks: Sequence[EnvUpdate], form: WaveForm
) -> Iterator[EpisodeBatch]:
    """Yield the steps of one trial on each task. Each batch is sampled only when it is asked for.

    Where episodes end early, several stretches or waves make up a batch of about the usual size.
    """
    left = list(tasks)
    waiting: list[EpisodeBatch] = []
    epoch_steps = 0
    while left:
        n_started = len(tasks) - len(left)
        size = form.next_size(len(left), n_started, epoch_steps, _steps(waiting))
        wave, left = left[:size], left[size:]
        full_size = form.batch_steps * min(size / form.trials, 1)
        for part, n_paused in _stretches(trainer, wave, form):
            waiting.append(part)
            epoch_steps += len(part.rewards)
            steps_left = n_paused * (form.stretch or 0)
            steps_left += len(left) * epoch_steps // (n_started + size)
            if _steps(waiting) >= _FULL * full_size and steps_left >= _SMALLEST * full_size:
                yield join_batches(waiting)
                waiting = []
    yield join_batches(waiting)


def _steps(batches: list[EpisodeBatch]) -> int:
    return sum(len(batch.rewards) for batch in batches)


def _stretches(
    trainer: TrainerServices, tasks: Sequence[EnvUpdate], form: WaveForm
) -> Iterator[tuple[EpisodeBatch, int]]:
    """Yield each stretch of a wave's trials, with the number of those that have yet to end.

    Trials are staggered by going at unequal paces, from the second stretch until an episode ends.
    """
    paces = np.ceil(np.arange(1, len(tasks) + 1) * (form.stretch or 0) / len(tasks)).astype(int)
    is_spreading = form.staggers
    batch = trainer.obtain_trials(tasks, form.stretch)
    while True:
        n_paused = sum(each is not None for each in batch.episode_infos.get('resumes_from', ()))
        yield batch, n_paused
        if not n_paused:
            return
        is_spreading = is_spreading and not batch.episode_infos['finished'].any()
        batch = trainer.obtain_trials(None, paces if is_spreading else form.stretch)

"""How long a run goes on and at what learning rates, so that no step is spent for nothing."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from metarl_tf.experiment.budget import Budget
from metarl_tf.experiment.run_state import Run
from metarl_tf.optimizers import FirstOrderOptimizer
from metarl_tf.optimizers.descent import Descent
from metarl_tf.saving import Saveable, trainable_variables
from metarl_tf.saving.state import named_parts

MAX_IDLE_EPOCHS = 100
"""Under a budget of steps, the most epochs in a row that may take none."""


def length_of(run: Run) -> int | Budget:
    """Return the total that a run was last asked to reach."""
    progress = run.progress
    return progress.n_epochs if progress.budget is None else Budget(**progress.budget)


def check_length(run: Run, length: int | Budget, batch_size: int | None) -> None:
    """Refuse to go on to this total if that would outgrow the memory, or make no update."""
    algo, n_epochs = run.declared, _epochs_left(run, length, batch_size)
    algo.check_plan(1 if n_epochs is None else n_epochs, batch_size)
    epoch_steps = algo.epoch_steps(batch_size)
    if epoch_steps == 0 and isinstance(length, Budget) and length.steps:
        raise ValueError('This run takes no env steps, so give its length in epochs or minutes.')
    is_exact = not (isinstance(length, Budget) and length.minutes)
    if is_exact and n_epochs and epoch_steps and n_epochs * epoch_steps < algo.steps_before_update:
        raise ValueError(f'The run would end {_too_soon(run, n_epochs * epoch_steps)}')


def set_length(run: Run, length: int | Budget) -> None:
    """Give a run its total. A schedule that was to last to its end still does."""
    progress, rates, before = run.progress, Rates(run.algo), length_of(run)
    rates.set_epoch(progress.epoch)
    if not isinstance(before, Budget) and not isinstance(length, Budget):
        rates.extend(progress.epoch, before, length)
    if length != before and _epochs_left(run, length, None) != 0 and rates.have_run_out():
        raise ValueError(
            "The schedule of the policy's learning rate has fallen to zero, so more steps would "
            'teach it nothing. Start a new run from its weights: setup(algo, warm_start=run_dir).'
        )
    if isinstance(length, Budget):
        progress.n_epochs, progress.budget = 0, dataclasses.asdict(length)
        return
    if progress.budget:
        rates.follow_budget(None)
    progress.n_epochs, progress.budget = length, None


def paced_epochs(run: Run) -> Iterator[int]:
    """Yield the number of each remaining epoch, with its rates set. The caller counts it done."""
    progress, rates, length, n_idle = run.progress, Rates(run.algo), length_of(run), 0
    while _epochs_left(run, length, progress.batch_size) != 0:
        rates.set_epoch(progress.epoch)
        if isinstance(length, Budget):
            rates.follow_budget(1 - spent(run, length))
            check_length(run, length, progress.batch_size)  # Its epochs are known better by now.
        warm_up(run)
        run.sampler.pace, steps_before = rates.pace(), progress.total_env_steps
        yield progress.epoch
        n_idle = 0 if progress.total_env_steps > steps_before else n_idle + 1
        if n_idle == MAX_IDLE_EPOCHS and isinstance(length, Budget) and length.steps:
            raise ValueError(
                f'{n_idle} epochs in a row took no env step, so a budget of steps would never be '
                'spent. Sample with trainer.obtain_episodes, or give n_epochs or minutes.'
            )
    if isinstance(length, Budget) and run.declared.steps_before_update:
        raise ValueError(f'The budget was spent {_too_soon(run, 0)}')


def warm_up(run: Run) -> None:
    """Keep the rates of a warm start low at first, since full steps can undo what it has learned.

    A run on logs is left alone: it has its data from the start, and may update before it samples.
    """
    if run.warm_start is not None and run.declared.logged_trials is None:
        Rates(run.algo).warm_up(run.declared.warm_share)


def spent(run: Run, budget: Budget) -> float:
    """Return the share of a budget that a run has used."""
    return budget.share(run.progress.total_env_steps, run.progress.seconds)


def _epochs_left(run: Run, length: int | Budget, batch_size: int | None) -> int | None:
    """Return how many more epochs there are: under a budget an estimate, if there is one yet."""
    progress = run.progress
    if not isinstance(length, Budget):
        return length - progress.epoch
    if (share := spent(run, length)) >= 1:
        return 0
    if length.steps and (epoch_steps := run.declared.epoch_steps(batch_size)):
        return math.ceil((length.steps - progress.total_env_steps) / epoch_steps)
    return max(math.ceil(progress.epoch * (1 / share - 1)), 1) if share else None


def _too_soon(run: Run, more_steps: int) -> str:
    taken = run.progress.total_env_steps
    return (
        f'after {taken + more_steps:,} env steps, but its first update comes after '
        f'{taken + run.declared.steps_before_update:,}. Train for longer, or lower min_buffer_size.'
    )


_FULL_RATE = float(np.float32(5e-4))
"""A policy at this rate follows its statistics. One that starts faster is measured by its start."""

_ABOUT = 0.99
"""A schedule such as a cosine is zero in float32 a little before its end."""


class Rates:
    """The optimisers in an algorithm's state, and in that of its arguments."""

    def __init__(self, algo: Any) -> None:
        self._policy = algo.policy
        given = algo.arguments.values() if isinstance(algo, Saveable) else ()
        owners = [algo, *(x for x in given if isinstance(x, Saveable))]
        parts = {id(x): x for owner in owners for _, x in named_parts(owner)}.values()
        self._ours = [x for x in parts if isinstance(x, Descent | FirstOrderOptimizer)]
        wrapped = {id(x.keras_optimizer) for x in self._ours}
        self._users = [x for x in parts if isinstance(x, keras.Optimizer) and id(x) not in wrapped]

    def set_epoch(self, epoch: int) -> None:
        """Give the epoch's number to the optimisers whose rates may fall by epochs."""
        for optimizer in self._ours:
            if isinstance(optimizer, FirstOrderOptimizer):
                optimizer.epoch = epoch

    def follow_budget(self, share: float | None) -> None:
        """Have the rates with no schedule of their own follow what is left of a budget, if any."""
        for optimizer in self._ours:
            optimizer.follow_budget(share)

    def warm_up(self, share: float) -> None:
        """Have each rate rise to this share of itself, by the steps that it has taken."""
        for optimizer in self._ours:
            optimizer.warm_up(share)

    def pace(self) -> float:
        """Return how fast the policy's slowest part learns now, from 0 to 1."""
        if getattr(self._policy, 'weights', ()) and not trainable_variables(self._policy):
            return 0.0
        shares = [x.rate / max(x.first_rate, _FULL_RATE) for x in self._of_policy()]
        shares += [float(x.learning_rate) / _FULL_RATE for x in self._users]
        return min([*shares, 1.0])

    def extend(self, done: int, planned: int, n_epochs: int) -> None:
        """Stretch each schedule that lasts for the `planned` epochs, but not for `n_epochs`."""
        for optimizer in self._ours if done else ():
            last_epoch = done * optimizer.lifetime()
            if _ABOUT * planned <= last_epoch < n_epochs and planned < n_epochs:
                optimizer.stretch = (optimizer.stretch or 1) * n_epochs / last_epoch

    def have_run_out(self) -> bool:
        """Return whether the schedule of one of the policy's rates has fallen to zero."""
        return any(optimizer.lifetime() <= 1 for optimizer in self._of_policy())

    def _of_policy(self) -> list[Descent | FirstOrderOptimizer]:
        trained = set(map(id, trainable_variables(self._policy)))
        return [x for x in self._ours if not trained.isdisjoint(map(id, x.variables))]

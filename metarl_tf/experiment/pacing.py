"""How long a run goes on and at what learning rates, so that no step is spent for nothing."""

import dataclasses
import math
from collections.abc import Iterator

from metarl_tf.experiment.budget import Budget
from metarl_tf.experiment.rates import Rates
from metarl_tf.experiment.run_state import Run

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
    is_exact = not (isinstance(length, Budget) and length.minutes)
    if is_exact and n_epochs and epoch_steps and n_epochs * epoch_steps < algo.steps_before_update:
        raise ValueError(f'The run would end {_too_soon(run, n_epochs * epoch_steps)}')


def set_length(run: Run, length: int | Budget) -> None:
    """Give a run its total. A schedule that was to last to its end still does."""
    progress, rates, before = run.progress, Rates(run.algo), length_of(run)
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
        rates.scale(1.0)
    progress.n_epochs, progress.budget = length, None


def paced_epochs(run: Run) -> Iterator[int]:
    """Yield the number of each remaining epoch, with its rates set. The caller counts it done."""
    progress, rates, length, n_idle = run.progress, Rates(run.algo), length_of(run), 0
    while _epochs_left(run, length, progress.batch_size) != 0:
        if isinstance(length, Budget):
            rates.scale(1 - spent(run, length))
            check_length(run, length, progress.batch_size)  # Its epochs are known better by now.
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

"""Sampling in fragments, and carrying the episodes in flight from one to the next."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks, infos, spaces
from metarl_tf.core.batches import EpisodeBatch, StepType
from metarl_tf.core.contracts import Actor
from metarl_tf.core.outcomes import step_successes
from metarl_tf.sampler.job import Job
from metarl_tf.sampler.rollout import rollout
from metarl_tf.sampler.slot import Slot
from metarl_tf.sampler.workers import MAX_LIVE_ENVS, DefaultWorker, Share
from metarl_tf.tasks.env_update import EnvUpdate


class FragmentWorker(DefaultWorker):
    """Collects an exact number of steps, from episodes that carry on from one call to the next.

    The batch's `episode_infos` say which episodes `finished` in it, and give the `earlier_rewards`
    and `earlier_success` of each, so that logged returns are those of whole episodes.

    Args:
        n_envs: The number of slots, if the algorithm does not set it.
        timesteps_per_call: Each slot's steps are rounded up to a multiple of this.
        **kwargs: The arguments of `DefaultWorker`.
    """

    def __init__(
        self, *, n_envs: int | None = None, timesteps_per_call: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.n_envs = checks.optional_count('n_envs', n_envs, MAX_LIVE_ENVS)
        self.timesteps_per_call = checks.count('timesteps_per_call', timesteps_per_call)
        self.unit = dataclasses.replace(self.unit, fragments=True)
        self._slots: list[Slot] = []

    def shutdown(self) -> None:
        """Close the envs that the worker built. Episodes in flight can be replayed later."""
        self._slots = []
        super().shutdown()

    def _collect(self, jobs: Sequence[Job], actor: Actor) -> Share:
        multiple = self.timesteps_per_call
        slots, self._slots = self._slots, []  # A rollout that fails leaves none to trust.
        if not self._carry_on(slots, jobs):
            slots = self._reopen(jobs, actor)
        earlier = [job.flight if s.elapsed else None for s, job in zip(slots, jobs, strict=True)]
        for slot, job in zip(slots, jobs, strict=True):
            slot.actor = actor
            self.admit(slot.live)
            slot.start(dataclasses.replace(job, steps=-(-job.steps // multiple) * multiple))
        batch = _with_history(rollout(actor, slots), slots, earlier)
        self._slots = slots
        return Share(batch, [slot.trial for slot in slots], _flights(batch, slots, earlier))

    def _carry_on(self, slots: list[Slot], jobs: Sequence[Job]) -> bool:
        """Return whether the live envs stand exactly where the jobs start."""
        return len(slots) == len(jobs) and all(
            slot.job.env is job.env
            and (slot.job.slot, slot.trial) == (job.slot, job.trial)
            and slot.elapsed == (job.flight and len(job.flight['actions']))
            for slot, job in zip(slots, jobs, strict=True)
        )

    def _reopen(self, jobs: Sequence[Job], actor: Actor) -> list[Slot]:
        checks.count('With fragments, n_envs', len(jobs), maximum=MAX_LIVE_ENVS)
        slots = self._open_slots(jobs, actor)
        if len(slots) < len(jobs):
            raise ValueError(
                f'Fragments need {len(jobs)} live envs, but the env cannot be copied. Use '
                'n_envs=1, or pass a function that builds the env.'
            ) from self.pool.copy_error
        lost = [slot for slot in slots if slot.job.flight and not slot.replay(slot.job.flight)]
        self.pool.ambient.check()
        if lost:
            warnings.warn(
                f'The resume is inexact: {type(lost[0].live.env.unwrapped).__name__} did not '
                f'repeat itself from the same seed and actions, so {len(lost)} episodes restart.',
                stacklevel=2,
            )
        return slots

    def _jobs_by_hand(self, env: EnvUpdate, trial: int) -> list[Job]:
        n_envs = self.n_envs or 1
        slots = range(self._number * n_envs, (self._number + 1) * n_envs)
        return [Job(slot, env, self._seed, trial, n_slots=n_envs) for slot in slots]


def _with_history(batch: EpisodeBatch, slots: list[Slot], earlier: list[Any]) -> EpisodeBatch:
    """Tell of each episode whether it finished, and what it earned in earlier fragments."""
    flights = []
    for slot, flight in zip(slots, earlier, strict=True):
        flights += [flight] + [None] * (len(slot.log.lengths) - 1)
    history = {
        'finished': batch.step_types[batch.ends] >= StepType.TERMINAL,
        'earlier_rewards': infos.objects([f['rewards'] if f else np.zeros(0) for f in flights]),
        'earlier_success': np.array([bool(f and f['success']) for f in flights]),
    }
    return dataclasses.replace(batch, episode_infos=batch.episode_infos | history)


def _flights(batch: EpisodeBatch, slots: list[Slot], earlier: list[Any]) -> list[Any]:
    """Return, for each slot, all that is needed to replay and carry on its unfinished episode."""
    flights: list[Any] = []
    starts, successes, last = batch.starts, step_successes(batch), -1
    for slot, flight in zip(slots, earlier, strict=True):
        last += len(slot.log.lengths)
        if slot.elapsed is None:
            flights.append(None)
            continue
        steps = slice(starts[last], starts[last] + batch.lengths[last])
        actions = spaces.clip(batch.env_spec.action_space, batch.actions[steps])
        if flight and len(slot.log.lengths) == 1:
            actions = np.concatenate([flight['actions'], actions])
        history = batch.episode_infos
        flights.append(
            {
                'actions': actions,
                'rewards': np.concatenate(
                    [history['earlier_rewards'][last], batch.raw_rewards[steps]]
                ),
                'success': bool(
                    history['earlier_success'][last]
                    or (successes is not None and successes[steps].any())
                ),
                'observation': slot.observation,
                'raw_observation': slot.raw_observation,
                'state': slot.state,
            }
        )
    return flights

"""Sampling in fragments, and carrying unfinished episodes from one to the next."""

import dataclasses
import operator
import warnings
from typing import Any

import numpy as np

from metarl_tf.core import checks, infos, spaces, trees
from metarl_tf.core.batches import StepType
from metarl_tf.core.contracts import Actor
from metarl_tf.outcomes import step_successes
from metarl_tf.sampler.loop import Rollout
from metarl_tf.sampler.plan import Collected, Plan, Unfinished
from metarl_tf.sampler.workers import MAX_LIVE_ENVS, DefaultWorker

_NOTHING_YET: Unfinished = {'actions': (), 'rewards': np.zeros(0), 'success': False, 'state': None}


class FragmentWorker(DefaultWorker):
    """Collects an exact number of steps, from episodes that carry on from one call to the next.

    The batch's `episode_infos` say which episodes `finished` in it, and give the `earlier_rewards`
    and `earlier_success` of each, so that logged returns are those of whole episodes. If the steps
    do not record the actor's state, `earlier_state` is that at each one's start, or None if blank.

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
        self._rollouts: list[Rollout] = []

    def shutdown(self) -> None:
        """Close the envs that the worker built. Unfinished episodes can be replayed later."""
        self._rollouts = []
        super().shutdown()

    def _collect(self, plan: Plan, actor: Actor) -> Collected:
        if (multiple := self.timesteps_per_call) > 1:
            plan = dataclasses.replace(plan, steps=-(-plan.steps // multiple) * multiple)
        rollouts, self._rollouts = self._rollouts, []  # One that fails leaves none to trust.
        if not _stand_at(rollouts, plan, actor):
            rollouts = self._reopen(plan, actor)
        parts, done = [], 0
        for rollout in rollouts:
            rollout.plan, rollout.actor = plan.part(done, len(rollout.plan)), actor
            done += len(rollout.plan)
            self._time_limits(rollout.envs, actor)
            parts.append(_fragment(rollout))
        self._rollouts = rollouts
        return Collected.join(parts)

    def _reopen(self, plan: Plan, actor: Actor) -> list[Rollout]:
        checks.count('With fragments, n_envs', len(plan), maximum=MAX_LIVE_ENVS)
        rollouts = self._open(plan, actor)
        if sum(len(rollout.plan) for rollout in rollouts) < len(plan):
            raise ValueError(
                f'Fragments need {len(plan)} live envs, but {self.pool.copy_error}. Use n_envs=1, '
                'or pass a function that builds the env.'
            ) from self.pool.copy_error
        lost = sum(map(_replay, rollouts))
        self.pool.generators.check()
        if lost:
            name = type(rollouts[0].envs.envs[0].env.unwrapped).__name__
            warnings.warn(
                f'The resume is inexact: {name} did not repeat itself from the same seed and '
                f'actions, so {lost} episodes restart.',
                stacklevel=2,
            )
        return rollouts


def _stand_at(rollouts: list[Rollout], plan: Plan, actor: Actor) -> bool:
    """Return whether the live envs stand exactly where a plan starts."""
    envs = [env for rollout in rollouts for env in rollout.plan.envs]
    if len(envs) != len(plan) or not all(map(operator.is_, envs, plan.envs)):
        return False
    places = [x for r in rollouts for x in zip(r.plan.slots, r.trials, r.elapsed, strict=True)]
    elapsed = (len((each or _NOTHING_YET)['actions']) for each in plan.unfinished)
    same = places == list(zip(plan.slots, plan.trials, elapsed, strict=True))
    return same and rollouts[0].noise.size == actor.noise_size


def _fragment(rollout: Rollout) -> Collected:
    """Run a rollout on, and tell of each episode what it earned in earlier fragments."""
    plan, carried = rollout.plan, rollout.elapsed > 0
    batch = rollout.run()
    slots, starts = batch.episode_infos['slot'], batch.starts
    earlier = [_NOTHING_YET] * len(slots)
    for row, episode in zip(
        np.flatnonzero(carried).tolist(), slots.searchsorted(plan.slots[carried]), strict=True
    ):
        earlier[episode] = plan.unfinished[row] or _NOTHING_YET
    batch.episode_infos.update(
        finished=batch.step_types[batch.ends] >= StepType.TERMINAL,
        earlier_rewards=infos.objects([each['rewards'] for each in earlier]),
        earlier_success=np.array([each['success'] for each in earlier]),
    )

    if 'state' not in batch.agent_infos:
        batch.episode_infos['earlier_state'] = infos.objects([each['state'] for each in earlier])

    unfinished: list[Unfinished | None] = [None] * len(plan)
    space, successes = batch.env_spec.action_space, step_successes(batch)
    if space.shape is None:  # Kept flat, so that a snapshot has them as numbers.
        rows = spaces.rows_of(space, batch.actions, keep_floats=True)
        actions = spaces.flat_rows(space, spaces.clip(space, rows))
    else:
        actions = spaces.clip(space, batch.actions)
    for row in np.flatnonzero(rollout.elapsed).tolist():
        last = slots.searchsorted(plan.slots[row], 'right') - 1
        before, steps = earlier[last], slice(starts[last], starts[last] + batch.lengths[last])
        unfinished[row] = {
            'actions': np.concatenate([before['actions'], actions[steps]])
            if len(before['actions'])
            else actions[steps],
            'rewards': np.concatenate([before['rewards'], batch.raw_rewards[steps]]),
            'success': bool(
                before['success'] or (successes is not None and successes[steps].any())
            ),
            'observation': batch.last_observations[last],
            'raw_observation': batch.raw_last_observations[last],
            'state': trees.take(rollout.state, row),
        }
    return Collected(batch, rollout.trials.copy(), unfinished)


def _replay(rollout: Rollout) -> int:
    """Bring new envs to where episodes were left, by resetting them and repeating the actions.

    Returns:
        How many did not get there, and so are given up.
    """
    stored: Any = rollout.plan.unfinished
    if not any(stored):
        return 0
    lengths = np.array([len((each or _NOTHING_YET)['actions']) for each in stored])
    rollout.start_trials(np.arange(len(stored)))
    lost, anatomy = np.zeros(len(stored), bool), rollout.envs.envs[0]
    for step in range(lengths.max()):
        if len(rows := np.flatnonzero((lengths > step) & ~lost)):
            rollout.noise.next(rollout.actor, rows)
            taken = [stored[row]['actions'][step] for row in rows]
            actions = spaces.rows_of(anatomy.spec.action_space, taken)
            lost[rows] = rollout.step_envs(rows, actions).ended

    normalizer, space = anatomy.pipeline.observation_normalizer, anatomy.spec.observation_space
    raw_space = space if normalizer is None else normalizer.inner.observation_space
    for row in np.flatnonzero(lengths * ~lost):
        left, seen = stored[row], trees.take(rollout.seen, [row])
        both = seen[normalizer is not None], spaces.rows_of(raw_space, [left['raw_observation']])
        lost[row] = not np.array_equal(*(spaces.flat_rows(raw_space, x) for x in both))
        # It was normalised by the statistics of its own time.
        seen = seen._replace(observations=spaces.rows_of(space, [left['observation']]))
        rollout.seen = trees.put(rollout.seen, [row], seen)
        rollout.state = trees.put(rollout.state, row, left['state'])
    rollout.trials += lost
    rollout.elapsed[lost] = 0
    return int(lost.sum())

"""Stopping trials before their end, and carrying them on under the next plan.

A worker keeps the envs where they stopped. If those are gone, after a restore or the loss of a
process, new envs are brought to the same place by resetting them and repeating the actions.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.core import infos, spaces, trees
from metarl_tf.core.batches import EpisodeBatch, StepType
from metarl_tf.outcomes import step_costs, step_successes
from metarl_tf.sampler.loop import Rollout
from metarl_tf.sampler.plan import Collected, Plan, Unfinished

_NOT_BEGUN: Unfinished = {
    'actions': (),
    'episode': 0,
    'rewards': np.zeros(0),
    'success': False,
    'cost': 0.0,
    'state': None,
}
"""The form of an `Unfinished`: the trial's actions, the place of its last episode, that episode's
rewards, success and cost so far, and the actor's state. One that has begun has its `observation`
and `raw_observation` too."""


def stand_at(rollouts: Sequence[Rollout], plan: Plan) -> bool:
    """Return whether some rollouts' envs stand exactly where a plan starts."""
    envs = [env for rollout in rollouts for env in rollout.plan.envs]
    if len(envs) != len(plan) or not all(map(operator.is_, envs, plan.envs)):
        return False
    return [place for rollout in rollouts for place in _reached(rollout)] == _planned(plan)


def run_fragment(rollout: Rollout) -> Collected:
    """Run a rollout on. `FragmentWorker` describes what the batch's `episode_infos` gain."""
    plan = rollout.plan
    if not plan.steps.any():
        return Collected(None, rollout.trials.copy(), [None] * len(plan))
    carried = np.flatnonzero(rollout.in_mid_trial)
    batch = rollout.run()
    known = batch.episode_infos

    earlier = [_NOT_BEGUN] * len(batch.lengths)
    for row in carried.tolist():
        earlier[known['slot'].searchsorted(plan.slots[row])] = _begun(plan.unfinished[row])
    add_earlier_parts(batch, earlier)

    unfinished = _unfinished_trials(rollout, batch, earlier)
    if plan.pauses:
        known['resumes_from'] = np.full(len(batch.lengths), None)
        for slot, trial in zip(plan.slots.tolist(), unfinished, strict=True):
            if trial is not None:
                last = known['slot'].searchsorted(slot, 'right') - 1
                known['resumes_from'][last] = trial['observation']
    return Collected(batch, rollout.trials.copy(), unfinished)


def add_earlier_parts(batch: EpisodeBatch, earlier: Sequence[Unfinished] = ()) -> None:
    """Add to `episode_infos` what each episode had before this batch: by default, nothing."""
    known = batch.episode_infos
    earlier = earlier or [_NOT_BEGUN] * len(batch.lengths)
    known['finished'] = batch.step_types[batch.ends] >= StepType.TERMINAL
    known['earlier_rewards'] = infos.objects([each['rewards'] for each in earlier])
    known['earlier_success'] = np.array([each['success'] for each in earlier])
    known['earlier_cost'] = np.array([each['cost'] for each in earlier])
    if 'state' not in batch.agent_infos:
        known['earlier_state'] = infos.objects([each['state'] for each in earlier])


def replay(rollout: Rollout) -> int:
    """Bring a new rollout to where its plan's trials stopped.

    Returns:
        How many trials did not get there, and are given up.
    """
    plan = rollout.plan
    stored = [_begun(each) for each in plan.unfinished]
    n_steps = np.array([len(each['actions']) for each in stored])
    if not n_steps.any():
        return 0
    rollout.start_trials(np.arange(len(plan)))
    spec = rollout.envs.envs[0].spec
    for step in range(n_steps.max()):
        rows = np.flatnonzero((n_steps > step) & (rollout.trials == plan.trials))
        if len(rows):
            actions = [stored[row]['actions'][step] for row in rows]
            rollout.repeat(rows, spaces.rows_of(spec.action_space, actions))

    is_lost = np.array([*map(operator.ne, _reached(rollout), _planned(plan))])
    for row in np.flatnonzero((n_steps > 0) & ~is_lost).tolist():
        is_lost[row] = not _sees_again(rollout, row, stored[row]['raw_observation'])
        # The stored observation was normalised by the statistics of its own time.
        observation = spaces.rows_of(spec.observation_space, [stored[row]['observation']])
        seen = trees.take(rollout.seen, [row])._replace(observations=observation)
        rollout.seen = trees.put(rollout.seen, [row], seen)
        rollout.state = trees.put(rollout.state, row, stored[row]['state'])
    rollout.give_up(np.flatnonzero(is_lost))
    return int(is_lost.sum())


def _begun(trial: Unfinished | None) -> Unfinished:
    return _NOT_BEGUN | (trial or {})


def _planned(plan: Plan) -> list[tuple[int, ...]]:
    """Return where each slot is to start: its number, trial, episode, and that episode's steps."""
    stored = map(_begun, plan.unfinished)
    slots = zip(plan.slots.tolist(), plan.trials.tolist(), stored, strict=True)
    return [(slot, trial, each['episode'], len(each['rewards'])) for slot, trial, each in slots]


def _reached(rollout: Rollout) -> list[tuple[int, ...]]:
    """Return where each of a rollout's slots stands, in the form of `_planned`."""
    columns = rollout.plan.slots, rollout.trials, rollout.episodes, rollout.elapsed
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _unfinished_trials(
    rollout: Rollout, batch: EpisodeBatch, earlier: Sequence[Unfinished]
) -> list[Unfinished | None]:
    """Return the trial that each row has stopped in, given what each episode had before."""
    known, slots = batch.episode_infos, rollout.plan.slots
    starts, ends = batch.starts, batch.ends
    actions, successes, costs = _bounded_actions(batch), step_successes(batch), step_costs(batch)
    observations, raw_observations = _observations(rollout)
    found: list[Unfinished | None] = [None] * len(rollout.plan)
    for row in np.flatnonzero(rollout.in_mid_trial).tolist():
        # A slot's last episodes are those of this trial.
        slot_start, slot_end = known['slot'].searchsorted(slots[row] + np.arange(2))
        first = slot_start + known['trial'][slot_start:slot_end].searchsorted(rollout.trials[row])
        last = slot_end - 1
        taken = actions[starts[first] : ends[last] + 1]
        if len(earlier[first]['actions']):
            taken = np.concatenate([earlier[first]['actions'], taken])
        trial = _NOT_BEGUN | {
            'actions': taken,
            'episode': int(rollout.episodes[row]),
            'observation': observations[row],
            'raw_observation': raw_observations[row],
            'state': trees.take(rollout.state, row),
        }
        if rollout.elapsed[row]:  # Otherwise its next episode has only just been reset.
            steps = slice(starts[last], ends[last] + 1)
            succeeded = successes is not None and successes[steps].any()
            trial['rewards'] = np.concatenate([earlier[last]['rewards'], batch.raw_rewards[steps]])
            trial['success'] = bool(earlier[last]['success'] or succeeded)
            spent = 0.0 if costs is None else float(costs[steps].sum())
            trial['cost'] = earlier[last]['cost'] + spent
        found[row] = trial
    return found


def _bounded_actions(batch: EpisodeBatch) -> np.ndarray:
    """Return the actions as the envs got them. Dicts and tuples are flat, for snapshots."""
    space = batch.env_spec.action_space
    if space.shape is not None:
        return spaces.clip(space, batch.actions)
    rows = spaces.rows_of(space, batch.actions, keep_floats=True)
    return spaces.flat_rows(space, spaces.clip(space, rows))


def _raw_rows(rollout: Rollout) -> tuple[spaces.Space, trees.Tree]:
    """Return the space and the rows of the latest observations, as they were before `normalize`."""
    env = rollout.envs.envs[0]
    normalizer = env.pipeline.observation_normalizer
    if normalizer is None:
        return env.spec.observation_space, rollout.seen.observations
    return normalizer.inner.observation_space, rollout.seen.raw


def _observations(rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's latest observation, as the policy sees it and as it was before."""
    space = rollout.envs.envs[0].spec.observation_space
    seen = spaces.values_of(space, rollout.seen.observations)
    return seen, spaces.values_of(*_raw_rows(rollout))


def _sees_again(rollout: Rollout, row: int, raw_observation: Any) -> bool:
    space, rows = _raw_rows(rollout)
    now = spaces.flat_rows(space, trees.take(rows, [row]))
    return np.array_equal(now, spaces.flat_rows(space, spaces.rows_of(space, [raw_observation])))

"""The rollout loop: many envs in lockstep, with one call of the actor for each step."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.core import infos, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import Actor
from metarl_tf.sampler.slot import Slot

_CHECKS = frozenset({4, 64, 1024})
"""The steps after which to see if an env draws from the global generators, so as to waste few."""


def rollout(actor: Actor, slots: Sequence[Slot]) -> EpisodeBatch:
    """Run started slots until none wants another action, and return the episodes in slot order."""
    spec = slots[0].live.spec
    ticks: list[dict[str, np.ndarray]] = []
    while active := [slot for slot in slots if slot.running]:
        inputs = spaces.network_input(spec.observation_space, [s.observation for s in active])
        if not np.isfinite(inputs).all():
            slot = active[np.isfinite(inputs).all(axis=1).argmin()]
            raise slot.failure(f'returned the observation {slot.observation}')
        state = np.array([slot.state for slot in active])
        noise = np.array([next(slot.noise) for slot in active])
        actions, next_state, parameters = actor.step(inputs, state, noise)
        if not np.isfinite(actions).all():
            raise active[0].failure('was about to get an action that is not finite from the policy')
        owners = np.array([slot.job.slot for slot in active])
        ticks.append({'owners': owners, 'actions': actions, 'state': state, **parameters})

        # The envs get a copy of the actions, which they are free to edit.
        bounded = spaces.clip(spec.action_space, actions)
        for slot, action, row in zip(active, bounded, next_state, strict=True):
            slot.state = row
            slot.step(action)
        if len(ticks) in _CHECKS:
            slots[0].ambient.check()
    return _assemble(slots, ticks)


def _assemble(slots: Sequence[Slot], ticks: list[dict[str, np.ndarray]]) -> EpisodeBatch:
    columns = {key: np.concatenate([tick[key] for tick in ticks]) for key in ticks[0]}
    order = np.argsort(columns.pop('owners'), kind='stable')
    agent_infos = {key: column[order] for key, column in columns.items()}

    def joined(name: str) -> list[Any]:
        return list(itertools.chain.from_iterable(getattr(slot.log, name) for slot in slots))

    live = slots[0].live
    observations: dict[str, Any] = {
        name: spaces.stack(live.spec.observation_space, joined(name))
        for name in ('observations', 'last_observations')
    }
    if live.observation_normalizer is not None:
        space = live.observation_normalizer.inner.observation_space
        observations['raw_observation_space'] = space
        for name in ('raw_observations', 'raw_last_observations'):
            observations[name] = spaces.stack(space, joined(name))
    return EpisodeBatch(
        env_spec=dataclasses.replace(live.spec, max_episode_length=max(s.limit for s in slots)),
        actions=agent_infos.pop('actions'),
        rewards=np.array(joined('rewards')),
        raw_rewards=np.array(joined('raw_rewards')),
        step_types=np.array(joined('step_types'), np.int8),
        lengths=np.array(joined('lengths')),
        env_infos=infos.stack(joined('env_infos')),
        agent_infos=agent_infos,
        episode_infos=infos.stack(joined('episode_infos')),
        **observations,
    )

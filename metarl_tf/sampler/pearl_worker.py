"""Sampling on a belief about the task."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from metarl_tf import spaces
from metarl_tf.batches import TimeStep
from metarl_tf.sampler.slot import Job
from metarl_tf.sampler.workers import DefaultWorker, Share


class PEARLWorker(DefaultWorker):
    """Collects whole episodes with a `ContextConditionedPolicy`.

    `PEARL` gives each slot a belief. Otherwise they act on the policy's own `z`, in turn.

    Args:
        accum_context: Add each transition to the policy's `context`.
        **kwargs: The arguments of `DefaultWorker`. With `deterministic`, actions have no noise.
    """

    def __init__(self, *, accum_context: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.accum_context = accum_context

    def update_agent(self, agent_update: Any) -> None:
        """Take a policy, or new parameter values for the present one. None changes nothing."""
        if hasattr(agent_update, 'actor') and not hasattr(agent_update, 'belief_state'):
            raise TypeError(f'PEARLWorker needs a ContextConditionedPolicy; got {agent_update!r}.')
        super().update_agent(agent_update)

    def collect(self, jobs: Sequence[Job]) -> Share:
        """Do the jobs, which must be in slot order, with the agent's present weights."""
        own = self.agent.belief_state
        share = super().collect(
            [
                dataclasses.replace(job, state=own[job.slot % len(own)])
                if job.state is None
                else job
                for job in jobs
            ]
        )
        if self.accum_context:
            batch = share.batch
            actions = spaces.clip(batch.env_spec.action_space, batch.actions)
            for i, following in enumerate(batch.next_observations):
                step = TimeStep(
                    env_spec=batch.env_spec,
                    observation=batch.observations[i],
                    action=actions[i],
                    reward=batch.rewards[i],
                    next_observation=following,
                    step_type=batch.step_types[i],
                )
                self.agent.update_context(step)
        return share

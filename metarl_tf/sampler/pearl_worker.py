"""Sampling on a belief about the task."""

import dataclasses
from typing import Any

from metarl_tf.core import spaces
from metarl_tf.core.batches import EpisodeBatch, TimeStep
from metarl_tf.sampler.job import Job
from metarl_tf.sampler.workers import DefaultWorker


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

    def prepare(self, jobs: list[Job]) -> list[Job]:
        """Give the policy's own belief to the jobs that have none."""
        own = self.agent.belief_state
        return [
            dataclasses.replace(job, state=own[job.slot % len(own)]) if job.state is None else job
            for job in jobs
        ]

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Add the steps to the policy's context, if that was asked for."""
        if self.accum_context:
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
        return batch

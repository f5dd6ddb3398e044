"""The arithmetic of an agent. `Agent` runs it on arrays, and an export traces it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.transforms import Pipeline


class Situation(NamedTuple):
    """All that an agent carries from one call to the next. Each array has one row.

    Attributes:
        state: The actor's state.
        memory: The transforms' state.
        actions: The last action, as each transform got it and then as the env did.
        inputs: The observation that the actor last acted on.
        reward: The last reward that the actor observed.
        has_reward: Whether that reward was in this episode.
        task_estimate: The numbers that the actor last took its task to have, if it has any.
    """

    state: Tree
    memory: Tree
    actions: Any = None
    inputs: Any = None
    reward: Any = np.zeros(1, np.float32)
    has_reward: Any = np.zeros(1, bool)
    task_estimate: Any = None


@dataclass(frozen=True)
class Steps:
    """An actor behind its transforms, as functions from one `Situation` to the next.

    Attributes:
        policy_spec: The spaces above the transforms.
        start: The actor's state on a new task.
        keeps_memory: Whether an episode carries on from the state that the one before it left.
        xp: The array namespace of the transforms. Under any but NumPy, the values of a space that
            is not a Box come flat.
    """

    actor: Actor
    pipeline: Pipeline
    policy_spec: EnvSpec
    start: Tree
    keeps_memory: bool
    xp: Any = np

    @property
    def env_spec(self) -> EnvSpec:
        """The spaces beneath the transforms."""
        return self.pipeline.beneath(self.policy_spec)

    @property
    def needs_outcomes(self) -> bool:
        """Whether `observe` makes any difference."""
        return self.actor.observes or self.pipeline.has_rl2_inputs

    @property
    def needs_reward(self) -> bool:
        """Whether the reward that `observe` is given makes any difference."""
        return self.pipeline.shows_reward or self.actor.needs_reward

    def new_task(self) -> Situation:
        """Return the situation before a task's first step."""
        return Situation(self.start, self.pipeline.initial_state(1))

    def decide(
        self, now: Situation, observations: Tree, noise: Any, forbidden: Any = None
    ) -> tuple[Tree, Situation]:
        """Return the policy's actions, not clipped, and the situation to hand to `take`."""
        inputs = self._inputs(observations, now.memory)
        if forbidden is not None:
            noise = self.actor.masked_noise(noise, forbidden)
        actions, state, info = self.actor.step(inputs, now.state, noise)
        estimate = info.get('task_estimate') if getattr(self.actor, 'estimator', None) else None
        return actions, now._replace(state=state, inputs=inputs, task_estimate=estimate)

    def take(self, now: Situation, actions: Tree) -> Situation:
        """Pass clipped actions down the transforms. The env's are then the last of `actions`."""
        return now._replace(actions=self.pipeline.actions(actions, self.xp))

    def observe(self, now: Situation, observations: Tree, rewards: Any, dones: Any) -> Situation:
        """Take in what the last action brought. Only an actor that observes needs observations."""
        if not self.needs_outcomes:
            return now
        memory, rewards = self.pipeline.outcome(now.memory, now.actions, rewards, dones, self.xp)
        if not self.actor.observes:
            return now._replace(memory=memory)
        rewards = rewards.astype(np.float32)
        actions = spaces.flat_rows(self.policy_spec.action_space, now.actions[0], self.xp)
        step = Transitions(
            observations=now.inputs,
            actions=actions.astype(np.float32),
            rewards=rewards,
            next_observations=self._inputs(observations, memory),
            reward_changes=rewards - np.where(now.has_reward, now.reward, rewards),
        )
        state = self.actor.observe(now.state, step)
        return now._replace(state=state, memory=memory, reward=rewards, has_reward=np.ones(1, bool))

    def next_episode(self, now: Situation) -> Situation:
        """Return the situation that follows an episode's end."""
        state = self.actor.end_episode(now.state)
        memory = self.pipeline.end_episode(now.memory)
        if not self.keeps_memory:
            state = self.start
            memory = self.pipeline.initial_state(1)
        return now._replace(state=state, memory=memory, has_reward=np.zeros(1, bool))

    def _inputs(self, observations: Tree, memory: Tree) -> Any:
        seen, _ = self.pipeline.observations(observations, memory, self.xp)
        transforms = self.pipeline.transforms
        spec = transforms[0].outer if transforms else self.policy_spec
        return spaces.flat_rows(spec.observation_space, seen, self.xp).astype(np.float32)

"""An env's transforms, applied one after another."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.transforms.normalize import Normalize
from metarl_tf.transforms.rl2_inputs import RL2Inputs
from metarl_tf.transforms.transform import Transform


class Pipeline:
    """Transforms from the outside in. Its state is a list of theirs.

    Attributes:
        normalizers: The transforms of `normalize`, from the outside in.
        observation_normalizer: The normaliser that standardises observations, if any.
        reward_normalizer: The innermost normaliser that changes rewards, if any.
        normalizes_reward: Whether a normaliser keeps statistics of the rewards.
        has_rl2_inputs: Whether the policy is shown its previous step.
        shows_reward: Whether the policy is shown that step's reward.
    """

    def __init__(self, transforms: Iterable[Transform] = ()) -> None:
        self.transforms = list(transforms)
        self._upward = list(enumerate(self.transforms))[::-1]

        self.normalizers = [t for t in self.transforms if isinstance(t, Normalize)]
        inside_out = self.normalizers[::-1]
        self.observation_normalizer = next((t for t in inside_out if t.normalize_obs), None)
        self.reward_normalizer = next((t for t in inside_out if t.changes_rewards), None)
        self.normalizes_reward = any(t.normalize_reward for t in self.normalizers)

        rl2_inputs = [t for t in self.transforms if isinstance(t, RL2Inputs)]
        self.has_rl2_inputs = bool(rl2_inputs)
        self.shows_reward = any(t.observe_reward for t in rl2_inputs)

    def __str__(self) -> str:
        """Return the kinds and options of the transforms, as text to compare and to show."""
        return ', '.join(
            type(t).__name__ + ''.join(f' {k}={v}' for k, v in t.arguments.items() if k != 'inner')
            for t in self.transforms
        )

    def beneath(self, spec: EnvSpec) -> EnvSpec:
        """Return the spec of the bare env, given its spec above the transforms."""
        return self.transforms[-1].inner if self.transforms else spec

    def initial_state(self, n: int) -> list[Tree]:
        """Return the state of n rows that start on a task."""
        return [transform.initial_state(n) for transform in self.transforms]

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> tuple[Tree, Tree]:
        """Return the env's observations as the policy sees them, and as `normalize` got them.

        The second is None if nothing standardises them.
        """
        raw = None
        for i, transform in self._upward:
            if transform is self.observation_normalizer:
                raw = observations
            observations = transform.observations(observations, state[i], xp)
        return observations, raw

    def actions(self, actions: Any, xp: Any = np) -> list[Any]:
        """Return the policy's actions as each transform gets them, and last as the env does."""
        levels = [actions]
        for transform in self.transforms:
            levels.append(transform.actions(levels[-1], xp))
        return levels

    def rewards(self, rewards: Any) -> Any:
        """Return the env's rewards as the policy gets them."""
        for _, transform in self._upward:
            rewards = transform.rewards(rewards)
        return rewards

    def outcome(
        self, state: Tree, levels: list[Any], rewards: Any, dones: Any, xp: Any = np
    ) -> tuple[list[Tree], Any]:
        """Return the state after a step, and its rewards. `levels` is what `actions` returned."""
        state = list(state)
        for i, transform in self._upward:
            state[i] = transform.remember(state[i], levels[i], rewards, dones, xp)
            rewards = transform.rewards(rewards)
        return state, rewards

    def end_episode(self, state: Tree) -> list[Tree]:
        """Return the state after a step, had `outcome` been told that it ended the episode."""
        return [t.end_episode(part) for t, part in zip(self.transforms, state, strict=True)]

    def share(self, statistics: Statistics) -> None:
        """Use a policy's statistics from now on, and leave their updating to the sampler."""
        for transform in self.transforms:
            transform.share(statistics)


def check_same_transforms(name: str, given: str, other_name: str, other: str) -> None:
    """Refuse two envs, given as the text of their pipelines, that are not wrapped alike."""
    if given != other:
        raise ValueError(
            f'{name} is wrapped in [{given}], but {other_name} in [{other}]. Wrap both in the same '
            'way.'
        )

"""Changes to an env's observations, actions and rewards that a deployed agent can replay."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec, layers
from metarl_tf.envs.wrapper import Step, Wrapper
from metarl_tf.saving import Saveable


class Transform(Saveable):
    """One layer between an env and a policy. By itself it changes nothing.

    Its methods are called in the order of a step: `observation` on the way up to the policy,
    `action` on the way down, and `outcome` on the way up again. `encode` and `decode` hold the
    arithmetic of the first two. They take an array library, `xp`, so that an export can trace them.

    Attributes:
        inner: The spec beneath the layer.
        outer: The spec above it.
        memory: What it remembers of the previous step. It is replaced, never edited.
    """

    def __init__(self, inner: EnvSpec) -> None:
        self.inner = self.outer = inner
        self.memory: Any = None

    def observation(self, observation: Any) -> Any:
        """Return an observation as the layer above sees it."""
        return observation

    def action(self, action: Any) -> Any:
        """Return an action as the layer beneath takes it."""
        return action

    def outcome(self, reward: float, done: bool) -> float:
        """Take note of how a step went, and return its reward as the layer above sees it."""
        return reward

    def new_episode(self) -> None:
        """Take note that the env was reset."""

    def new_trial(self) -> None:
        """Forget the task."""

    def share(self, statistics: Statistics) -> None:
        """Use a policy's statistics from now on, and leave their updating to the sampler."""

    @property
    def reward_scale(self) -> float:
        """The factor that `outcome` applies."""
        return 1.0

    def encode(self, flat: Any, previous: list[Any], xp: Any = np) -> Any:
        """Transform a flat observation, given the previous flat action, reward and end flag."""
        return flat

    def decode(self, flat: Any, xp: Any = np) -> Any:
        """Transform a flat action."""
        return flat


class TransformedEnv(Wrapper):
    """An env seen through a `Transform`."""

    def __init__(self, env: gymnasium.Env, transform: Transform) -> None:
        super().__init__(env, transform.outer)
        self.transform = transform

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self.transform.new_episode()
        return self.transform.observation(observation), info

    def step(self, action: Any) -> Step:
        """Take a step."""
        transform = self.transform
        observation, reward, terminated, truncated, info = self.env.step(transform.action(action))
        reward = transform.outcome(float(reward), terminated or truncated)
        return transform.observation(observation), reward, terminated, truncated, info


def transforms_of(env: Any) -> Iterator[Transform]:
    """Yield the transforms of an env that change something, from the outside in."""
    for layer in layers(env):
        if isinstance(layer, TransformedEnv) and type(layer.transform) is not Transform:
            yield layer.transform


def describe_transforms(transforms: Iterable[Transform]) -> str:
    """Return the kinds and options of some transforms, as text to compare and to show."""
    return ', '.join(
        type(t).__name__ + ''.join(f' {k}={v}' for k, v in t.arguments.items() if k != 'inner')
        for t in transforms
    )


def check_same_transforms(name: str, given: str, other_name: str, other: str) -> None:
    """Refuse two envs, given as `describe_transforms` puts them, that are not wrapped alike."""
    if given != other:
        raise ValueError(
            f'{name} is wrapped in [{given}], but {other_name} in [{other}]. Wrap both in the same '
            'way.'
        )

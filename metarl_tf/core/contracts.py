"""The interfaces through which a lower layer uses a higher one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from metarl_tf.core.batches import EpisodeBatch


class Actor(Protocol):
    """The acting half of a policy: a function of explicit state and explicit noise.

    Axes: B envs, O flat observation, H state.
    """

    @property
    def state_size(self) -> int:
        """H. A blank state is all zeros."""

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the noise of one step after another. With no seed, what makes `step` greedy."""

    def step(
        self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Map [B, O] observations, [B, H] state and noise to actions, the next state and info."""


class Transitions(NamedTuple):
    """Flat steps, each [T, ...], as the policy saw them.

    `reward_changes` is each reward less the one before it, and 0 at an episode's first step.
    """

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    reward_changes: Any


class ObservingActor(Actor, Protocol):
    """An actor that learns of its task from whole transitions. Its methods take one state, [H]."""

    def observe(self, state: np.ndarray, steps: Transitions) -> np.ndarray:
        """Return the state after some steps. A sampler gives a whole episode's at its end."""

    def end_episode(self, state: np.ndarray) -> np.ndarray:
        """Return the state that the next episode on the same task starts from."""


class TaskActor(Actor, Protocol):
    """An actor that is told which task of a `MultiEnvWrapper` it is on."""

    def state_for(self, task: int) -> np.ndarray:
        """Return the state, [H], that an episode of a task starts from."""


class TrainerServices(Protocol):
    """What an algorithm's `train` may ask of the trainer."""

    step_itr: int
    seed: int

    @property
    def batch_size(self) -> int | None:
        """The `batch_size` that `train` was given."""

    @property
    def run_dir(self) -> Path | None:
        """The run folder, if there is one."""

    def step_epochs(self) -> Iterator[int]:
        """Yield each epoch's number, and log and save the epoch when the loop comes round."""

    def obtain_episodes(
        self,
        itr: int,
        batch_size: int | None = None,
        agent_update: Any = None,
        env_update: Any = None,
        *,
        states: np.ndarray | None = None,
    ) -> EpisodeBatch:
        """Sample with the current policy."""

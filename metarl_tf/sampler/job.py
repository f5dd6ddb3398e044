"""The work of one env slot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metarl_tf.tasks.env_update import EnvUpdate


@dataclass(frozen=True)
class Unit:
    """What the rollout loop collects at a time.

    Attributes:
        episodes: The episodes of a trial, through which the actor's state is kept.
        test_episodes: More episodes that end the trial. Each is free of noise, and starts from the
            state that the others left.
        deterministic: Leave out the noise in all episodes.
        keep_memory: If false, every episode starts from a blank state.
        fragments: Stop at the job's number of steps, even in mid-episode.
        tasks_in_turn: Take the tasks of a `MultiEnvWrapper` in turn, whatever its strategy.
    """

    episodes: int = 1
    test_episodes: int = 0
    deterministic: bool = False
    keep_memory: bool = True
    fragments: bool = False
    tasks_in_turn: bool = False


@dataclass(frozen=True)
class Job:
    """One slot's work. All of its randomness is derived from (seed, slot, trial).

    Attributes:
        slot: The slot's number.
        env: Its env.
        seed: The run seed.
        trial: The number of the trial to start, or of the one in flight.
        steps: Trials are started until this many steps have been taken.
        flight: The episode that the slot's last fragment left unfinished.
        state: The actor's state at a trial's start, if it is not blank.
        n_slots: How many slots there are, among which tasks that go in turn are dealt.
    """

    slot: int
    env: EnvUpdate
    seed: int
    trial: int = 0
    steps: int = 1
    flight: dict[str, Any] | None = None
    state: np.ndarray | None = None
    n_slots: int = 1

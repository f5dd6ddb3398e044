"""Which slot collects what."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from metarl_tf.core import trees
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.specs import longest_limit
from metarl_tf.tasks import EnvUpdate

Unfinished = dict[str, Any]
"""A trial that was stopped before its end, with what is needed to replay it and carry it on."""


@dataclass(frozen=True)
class Unit:
    """What the rollout loop collects at a time.

    Attributes:
        episodes: The episodes of a trial, through which the actor's state is kept.
        test_episodes: More episodes that end the trial. Each is free of noise, and starts from the
            state that the others left.
        deterministic: Leave out the noise in all episodes.
        keep_memory: If false, every episode starts from a blank state.
        fragments: Stop at the plan's number of steps, even in mid-episode.
        tasks_in_turn: Take the tasks of a `MultiEnvWrapper` in turn, whatever its strategy.
    """

    episodes: int = 1
    test_episodes: int = 0
    deterministic: bool = False
    keep_memory: bool = True
    fragments: bool = False
    tasks_in_turn: bool = False


@dataclass(frozen=True)
class Plan:
    """The work of some slots. All of a trial's randomness is derived from (seed, slot, trial).

    Attributes:
        seed: The run seed.
        n_slots: How many slots the whole batch has.
        one_source: Whether the whole batch's envs are one env on several tasks. This is known
            before the plan is split, so that every part of it is sampled in the same way.
        slots: The slots' numbers. This and all that follow have an entry for each slot.
        envs: Their envs.
        trials: The number of the trial to start, or of the unfinished one.
        steps: Trials are started until this many steps have been taken. With 0, the slot rests.
        unfinished: The trial that the slot's last plan stopped in, or None.
        states: The actor's state at each trial's start; None if it is blank.
        pauses: Each slot works on one trial only, and pauses it if its `steps` run out first.
    """

    seed: int
    n_slots: int
    one_source: bool
    slots: np.ndarray
    envs: Sequence[EnvUpdate]
    trials: np.ndarray
    steps: np.ndarray
    unfinished: Sequence[Unfinished | None]
    states: trees.Tree = None
    pauses: bool = False

    @classmethod
    def of(cls, seed: int, envs: Sequence[EnvUpdate], **fields: Any) -> Self:
        """Return a plan with a slot for each env: by default its first trial, and only that."""
        n = len(envs)
        source = envs[0].source
        defaults: dict[str, Any] = {
            'one_source': all(env.source is source and env.wrapper is None for env in envs),
            'slots': np.arange(n),
            'trials': np.zeros(n, np.int64),
            'steps': np.ones(n, np.int64),
            'unfinished': [None] * n,
        }
        return cls(seed, n, envs=envs, **defaults | fields)

    def __len__(self) -> int:
        return len(self.slots)

    def part(self, start: int, size: int) -> Self:
        """Return the plan of `size` successive slots, or of as many as there are."""
        if start == 0 and size >= len(self):
            return self
        span = slice(start, start + size)
        names = ('slots', 'envs', 'trials', 'steps', 'unfinished')
        parts = {name: getattr(self, name)[span] for name in names}
        return dataclasses.replace(self, **parts, states=trees.take(self.states, span))


class Collected(NamedTuple):
    """What a worker returns.

    Attributes:
        batch: The episodes, or None if all of the worker's slots rested.
        trials: The next plan's `trials`.
        unfinished: The next plan's `unfinished`.
    """

    batch: EpisodeBatch | None
    trials: np.ndarray
    unfinished: list[Unfinished | None]

    @classmethod
    def join(cls, parts: Sequence['Collected']) -> 'Collected':
        """Return what was collected for successive slots as one."""
        if len(parts) == 1:
            return parts[0]
        batches = [part.batch for part in parts if part.batch is not None]
        return cls(
            batch=join_batches(batches) if batches else None,
            trials=np.concatenate([part.trials for part in parts]),
            unfinished=[each for part in parts for each in part.unfinished],
        )


def join_batches(batches: Sequence[EpisodeBatch]) -> EpisodeBatch:
    """Return batches as one, whose time limit is the longest of theirs."""
    if len(batches) == 1:
        return batches[0]
    longest = longest_limit(batch.env_spec for batch in batches)
    spec = dataclasses.replace(batches[0].env_spec, max_episode_length=longest)
    return dataclasses.replace(EpisodeBatch.concatenate(*batches), env_spec=spec)

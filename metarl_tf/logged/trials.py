"""Logged trials in memory, and the stand-in for the env that a learner of them lacks."""

import functools
import hashlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import gymnasium
import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.specs import EnvSpec, as_env_spec, check_same_spaces
from metarl_tf.logged.columns import Columns
from metarl_tf.logged.datasets import find_dataset, read_dataset
from metarl_tf.saving import Saveable
from metarl_tf.tasks import EnvSource, EnvUpdate, FixedTaskSampler

Named = str | Sequence[str]


class Trials(Saveable):
    """Trials that were logged, in the plant's own units. `load_trials` is the same call.

    A Minari data set needs only its path. Reading one runs none of its code. For a CSV file, the
    other arguments name the columns, in any letter case. Each row has an observation, the action
    that was then taken, and the reward for that action. Columns named `cost` and `terminated` are
    read too, if they are there.

    Args:
        path: A CSV file; or the folder of a Minari data set, or its id on this machine.
        env_spec: The plant's env or `EnvSpec`. A CSV file needs this or `action_bounds`.
        observation: A column for each entry of an observation.
        action: A column for each entry of an action.
        action_bounds: The least and the most of continuous actions, as numbers or lists.
        reward: The column of the rewards.
        episode: One whose value changes where an episode starts. With None, a trial is one episode.
        trial: One that does so where the plant may have changed. With None, each episode does.
        step: One of steps or of times, which must rise evenly. By default 'step', if it is there.
        task: Columns of what is known of each trial's plant, for a memory to learn to predict.
        action_mask: A column for each option of discrete actions, with 1 where it was legal.
        digest: If given, other data than had this `digest` is refused.

    Attributes:
        columns: Its arrays.
        env_spec: Its spaces. If no time limit is known, that is the length of the longest episode.
        digest: A SHA-256 of the values, which is the same for the same trials in any file.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        env_spec: Any = None,
        *,
        observation: Named = (),
        action: Named = (),
        action_bounds: tuple[Any, Any] | None = None,
        reward: str = 'reward',
        episode: str | None = 'episode',
        trial: str | None = None,
        step: str | None = None,
        task: Named = (),
        action_mask: Named = (),
        digest: str | None = None,
    ) -> None:
        path, given = Path(path).expanduser(), None if env_spec is None else as_env_spec(env_spec)
        observed, acted, told, masks = map(_listed, (observation, action, task, action_mask))
        if path.is_file():
            from metarl_tf.logged.tables import Names, read_log  # pandas is slow to import.

            if not (observed and acted):
                raise ValueError(f'Name the columns of {path}, with observation= and action=.')
            names = Names(observed, acted, reward, episode, trial, step, told, masks)
            self.columns = read_log(path, names, _spec_of(given, observed, acted, action_bounds))
        else:
            path = find_dataset(path)
            others = action_bounds, trial, step, reward != 'reward', episode != 'episode'
            if any((observed, acted, told, masks, *others)):
                raise ValueError(f'{path} is a Minari data set, so it has no columns to name.')
            self.columns = read_dataset(path)
            if given is not None:
                check_same_spaces(str(path), self.columns.spec, 'env_spec', given)

        spec = given or self.columns.spec
        limit = spec.max_episode_length or int(self.columns.lengths.max())
        self.env_spec = EnvSpec(spec.observation_space, spec.action_space, limit)
        self.digest = _digest(self.columns)
        if digest not in (None, self.digest):
            raise ValueError(f'{path} has changed, so it is not the data of this run.')
        self.record(path=str(path.resolve()), env_spec=given, digest=self.digest)
        self.record(observation=observed, action=acted, task=told, action_mask=masks)

    def __len__(self) -> int:
        return int(self.columns.trials[-1]) + 1

    def __repr__(self) -> str:
        return (
            f'Trials({len(self):,} trials, {len(self.returns):,} episodes, '
            f'{len(self.columns.rewards):,} steps, a mean return of {self.returns.mean():.4g})'
        )

    @property
    def arguments_in_force(self) -> dict[str, Any]:
        """A run is known by its data, wherever that lies."""
        return {'digest': self.digest}

    @property
    def has_masks(self) -> bool:
        """Whether the log says which actions were legal."""
        return self.columns.illegal is not None

    @property
    def returns(self) -> np.ndarray:
        """The return of each episode."""
        lengths = self.columns.lengths
        return np.add.reduceat(self.columns.rewards, lengths.cumsum() - lengths, dtype=np.float64)

    @property
    def episodes_by_trial(self) -> np.ndarray:
        """How many episodes each trial has."""
        return np.bincount(self.columns.trials)


def load_trials(path: str | os.PathLike[str], env_spec: Any = None, **columns: Any) -> Trials:
    """Read trials from a Minari data set or a CSV file. `Trials` describes the arguments."""
    return Trials(path, env_spec, **columns)


class Unsampled(FixedTaskSampler, Saveable):
    """The tasks of a run that has no env: one that has some spaces, and cannot be stepped.

    Args:
        env_spec: The spaces of the logged trials.
        task: One of their tasks, which shows what form those have.
    """

    def __init__(self, env_spec: EnvSpec, task: Any = None) -> None:
        super().__init__([EnvUpdate(EnvSource(functools.partial(_NoEnv, env_spec)), task)])


class _NoEnv(gymnasium.Env):
    def __init__(self, spec: EnvSpec) -> None:
        self.observation_space = spaces.to_gymnasium(spec.observation_space)
        self.action_space = spaces.to_gymnasium(spec.action_space)
        self.max_episode_length = spec.max_episode_length

    def set_task(self, task: Any) -> None:
        pass

    def reset(self, **_: Any) -> NoReturn:
        raise RuntimeError('This run learns from logged trials, and has no env to sample.')


def _listed(names: Named) -> list[str]:
    return [names] if isinstance(names, str) else [*names]


def _spec_of(
    given: EnvSpec | None, observed: list[str], acted: list[str], bounds: tuple[Any, Any] | None
) -> EnvSpec:
    """Return the spec of a CSV file."""
    if given is not None and bounds is None:
        return given
    if given is not None or bounds is None:
        raise ValueError(
            'A CSV file does not say what the actions may be, so give either env_spec or '
            'action_bounds=(low, high).'
        )
    try:
        low, high = (np.broadcast_to(np.float32(bound), len(acted)) for bound in bounds)
    except (TypeError, ValueError):
        low = high = np.zeros(1, np.float32)
    if not (low < high).all():
        raise ValueError(
            f'action_bounds must be (low, high), each a number or {len(acted)} of them, but got '
            f'{bounds!r}.'
        )
    return EnvSpec(spaces.Box(-math.inf, math.inf, (len(observed),)), spaces.Box(low, high))


def _digest(columns: Columns) -> str:
    found = hashlib.sha256(json.dumps(columns.tasks, sort_keys=True).encode())
    for array in columns:
        if isinstance(array, np.ndarray):
            found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()

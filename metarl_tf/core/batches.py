"""Single steps and batches of episodes.

Axes: N episodes, S steps of all the episodes laid end to end, T the longest episode.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metarl_tf.core import infos, trees
from metarl_tf.core.infos import Infos
from metarl_tf.core.spaces import Space
from metarl_tf.core.specs import EnvSpec, as_env_spec

CLOCK_SIZE = 2
"""A step's clock is the shares of its trial and of its episode that lie before it."""


class StepType(enum.IntEnum):
    """Where a step lies in its episode. An episode's only step is TERMINAL or TIMEOUT."""

    FIRST = 0
    MID = 1
    TERMINAL = 2
    """The env terminated: nothing follows. This wins over a time limit on the same step."""
    TIMEOUT = 3
    """The episode was cut short: values bootstrap from its last observation."""

    @classmethod
    def get_step_type(cls, step_cnt: int, max_episode_length: int | None, done: bool) -> 'StepType':
        """Return the type of an episode's `step_cnt`-th step; `done` means terminated."""
        if step_cnt < 1:
            raise ValueError(f'step_cnt counts from 1, but got {step_cnt}.')
        if done:
            return cls.TERMINAL
        if max_episode_length is not None and step_cnt >= max_episode_length:
            return cls.TIMEOUT
        return cls.FIRST if step_cnt == 1 else cls.MID


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeStep:
    """One transition. Its values are checked by shape, not by bounds."""

    env_spec: EnvSpec
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    step_type: StepType
    env_info: dict[str, Any] = field(default_factory=dict)
    agent_info: dict[str, Any] = field(default_factory=dict)
    episode_info: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spec = as_env_spec(self.env_spec)
        object.__setattr__(self, 'env_spec', spec)
        object.__setattr__(self, 'step_type', StepType(self.step_type))
        check_values('observation', self.observation, spec.observation_space)
        check_values('next_observation', self.next_observation, spec.observation_space)
        check_values('action', self.action, spec.action_space)
        _check_shape('reward', self.reward, ())

    @property
    def first(self) -> bool:
        """Whether the step is of type FIRST."""
        return self.step_type is StepType.FIRST

    @property
    def mid(self) -> bool:
        """Whether the step is of type MID."""
        return self.step_type is StepType.MID

    @property
    def terminal(self) -> bool:
        """Whether the env terminated."""
        return self.step_type is StepType.TERMINAL

    @property
    def timeout(self) -> bool:
        """Whether the episode was cut short."""
        return self.step_type is StepType.TIMEOUT

    @property
    def last(self) -> bool:
        """Whether the episode ended, in either way."""
        return self.terminal or self.timeout


_BY_STEP = ('observations', 'actions', 'rewards', 'step_types', 'raw_observations', 'raw_rewards')
_BY_EPISODE = ('last_observations', 'raw_last_observations', 'lengths')


@dataclass(frozen=True, eq=False, kw_only=True)
class EpisodeBatch:
    """Episodes laid end to end, with no padding. Values are checked by shape, not by bounds.

    Attributes:
        env_spec: The spec of the env that was sampled.
        observations: [S, ...], as the policy saw them. Dicts and tuples are an array of objects.
        last_observations: [N, ...], what followed each episode's last action.
        actions: [S, ...], as sampled. The env got them clipped to its bounds.
        rewards: [S].
        step_types: [S], values of `StepType`.
        lengths: [N].
        env_infos: [S, ...] for each key of the env's `info`.
        agent_infos: [S, ...] for the distribution's parameters and the actor's `state`.
        episode_infos: [N, ...]. Samplers give `slot`, `trial`, `episode` (its place in the trial),
            `seed` (given to `reset`), `noise_seed`, and the `task` of a `MultiEnvWrapper`. In
            training, `given_task` is what a task sampler gave to `set_task`.
        raw_observations: `observations` as they were before `normalize`.
        raw_last_observations: `last_observations` as they were before `normalize`.
        raw_rewards: `rewards` as they were before `normalize`.
        raw_observation_space: The space of `raw_observations`.
    """

    env_spec: EnvSpec
    observations: np.ndarray
    last_observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    step_types: np.ndarray
    lengths: np.ndarray
    env_infos: Infos = field(default_factory=dict)
    agent_infos: Infos = field(default_factory=dict)
    episode_infos: Infos = field(default_factory=dict)
    raw_observations: Any = None
    raw_last_observations: Any = None
    raw_rewards: Any = None
    raw_observation_space: Space = None

    def __post_init__(self) -> None:
        spec = as_env_spec(self.env_spec)
        object.__setattr__(self, 'env_spec', spec)
        if self.raw_observation_space is None:
            object.__setattr__(self, 'raw_observation_space', spec.observation_space)
        for name in (*_BY_STEP, *_BY_EPISODE):
            value = getattr(self, name)
            if value is None:
                value = getattr(self, name.removeprefix('raw_'))
            object.__setattr__(self, name, np.asarray(value))

        lengths = self.lengths
        if lengths.ndim != 1 or lengths.dtype.kind not in 'iu' or (lengths < 1).any():
            raise ValueError(f'lengths must be a vector of positive integers, but got {lengths}.')
        steps, episodes = int(lengths.sum()), len(lengths)
        check_values('observations', self.observations, spec.observation_space, steps)
        check_values('last_observations', self.last_observations, spec.observation_space, episodes)
        check_values('actions', self.actions, spec.action_space, steps)
        for name in ('rewards', 'raw_rewards', 'step_types'):
            _check_shape(name, getattr(self, name), (steps,))
        _check_infos('env_infos', self.env_infos, steps)
        _check_infos('agent_infos', self.agent_infos, steps)
        _check_infos('episode_infos', self.episode_infos, episodes)

    @classmethod
    def concatenate(cls, *batches: 'EpisodeBatch') -> 'EpisodeBatch':
        """Return the episodes of all the batches, in order."""
        if not batches:
            raise ValueError('concatenate needs at least one batch.')
        if len(batches) == 1:
            return batches[0]
        steps, episodes = [len(b.rewards) for b in batches], [len(b.lengths) for b in batches]
        return cls(
            env_spec=batches[0].env_spec,
            raw_observation_space=batches[0].raw_observation_space,
            env_infos=infos.concatenate([b.env_infos for b in batches], steps),
            agent_infos=infos.concatenate([b.agent_infos for b in batches], steps),
            episode_infos=infos.concatenate([b.episode_infos for b in batches], episodes),
            **{
                name: np.concatenate([getattr(b, name) for b in batches])
                for name in (*_BY_STEP, *_BY_EPISODE)
            },
        )

    def select(self, episodes: Sequence[int] | np.ndarray) -> 'EpisodeBatch':
        """Return the episodes with the given indices, or those where a mask is true."""
        lengths = self.lengths[episodes]
        shifts = self.starts[episodes] - (np.cumsum(lengths) - lengths)
        steps = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return type(self)(
            env_spec=self.env_spec,
            raw_observation_space=self.raw_observation_space,
            env_infos=trees.apply(lambda x: x[steps], self.env_infos),
            agent_infos=trees.apply(lambda x: x[steps], self.agent_infos),
            episode_infos=trees.apply(lambda x: x[episodes], self.episode_infos),
            **{name: getattr(self, name)[steps] for name in _BY_STEP},
            **{name: getattr(self, name)[episodes] for name in _BY_EPISODE},
        )

    def split(self) -> list['EpisodeBatch']:
        """Return one batch for each episode."""
        return [self.select([i]) for i in range(len(self.lengths))]

    def to_list(self) -> list[dict[str, Any]]:
        """Return one dict of arrays for each episode."""
        names = (*_BY_STEP, 'next_observations', 'env_infos', 'agent_infos', 'episode_infos')
        return [{name: getattr(episode, name) for name in names} for episode in self.split()]

    def pad(self, values: np.ndarray) -> np.ndarray:
        """Return [S, ...] values as [N, T, ...], with zeros after each episode's end."""
        return pad(values, self.lengths)

    @property
    def starts(self) -> np.ndarray:
        """[N]: the index of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def ends(self) -> np.ndarray:
        """[N]: the index of each episode's last step."""
        return np.cumsum(self.lengths) - 1

    @property
    def terminals(self) -> np.ndarray:
        """[S]: where the env terminated."""
        return self.step_types == StepType.TERMINAL

    @property
    def next_observations(self) -> np.ndarray:
        """[S, ...]: what followed each action."""
        following = np.roll(self.observations, -1, axis=0)
        following[self.ends] = self.last_observations
        return following

    @property
    def valids(self) -> np.ndarray:
        """[N, T]: one at real steps and zero at padding."""
        return self.pad(np.ones(len(self.rewards), np.float32))

    @property
    def padded_observations(self) -> np.ndarray:
        """[N, T, ...]."""
        return self.pad(self.observations)

    @property
    def padded_actions(self) -> np.ndarray:
        """[N, T, ...]."""
        return self.pad(self.actions)

    @property
    def padded_rewards(self) -> np.ndarray:
        """[N, T]."""
        return self.pad(self.rewards)

    @property
    def padded_agent_infos(self) -> Infos:
        """[N, T, ...] for each key."""
        return trees.apply(self.pad, self.agent_infos)

    @property
    def padded_env_infos(self) -> Infos:
        """[N, T, ...] for each key."""
        return trees.apply(self.pad, self.env_infos)

    @property
    def observations_list(self) -> list[np.ndarray]:
        """Each episode's observations."""
        return np.split(self.observations, self.starts[1:])

    @property
    def actions_list(self) -> list[np.ndarray]:
        """Each episode's actions."""
        return np.split(self.actions, self.starts[1:])

    @property
    def episode_infos_by_episode(self) -> Infos:
        """`episode_infos`, under garage's name."""
        return self.episode_infos


def pad(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return sequences laid end to end, [S, ...], as [N, T, ...] with zeros after their ends."""
    mask = length_mask(lengths)
    padded = np.zeros((*mask.shape, *values.shape[1:]), values.dtype)
    padded[mask] = values
    return padded


def length_mask(lengths: np.ndarray) -> np.ndarray:
    """Return [N, T]: true at the steps that each sequence has."""
    return np.arange(lengths.max(initial=0)) < lengths[:, None]


def _check_shape(name: str, value: Any, expected: tuple[int, ...]) -> None:
    if np.shape(value) != expected:
        raise ValueError(f'{name} must have shape {expected}, but has shape {np.shape(value)}.')


def check_values(name: str, values: Any, space: Space, *leading: int) -> None:
    """Refuse values that are neither in the space's own shape nor flattened."""
    if isinstance(values, np.ndarray) and values.shape == (*leading, space.flat_dim):
        return
    if space.shape is not None:
        _check_shape(name, values, (*leading, *space.shape))
    elif leading:
        _check_shape(name, values, leading)
    else:
        _check_shape(f'The flattened {name}', space.flatten(values), (space.flat_dim,))


def _check_infos(name: str, columns: Infos, size: int) -> None:
    for key, column in columns.items():
        if isinstance(column, dict):
            _check_infos(f'{name}[{key!r}]', column, size)
        elif np.shape(column)[:1] != (size,):
            raise ValueError(
                f'{name}[{key!r}] must have {size} rows, but has shape {np.shape(column)}.'
            )

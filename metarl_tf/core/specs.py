"""Descriptions of what goes into and comes out of an env or a network."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, spaces
from metarl_tf.core.spaces import Space, to_akro


@dataclass(frozen=True)
class InOutSpec:
    """The input and output spaces of a network."""

    input_space: Space
    output_space: Space

    def __post_init__(self) -> None:
        object.__setattr__(self, 'input_space', to_akro(self.input_space))
        object.__setattr__(self, 'output_space', to_akro(self.output_space))


@dataclass(frozen=True)
class EnvSpec:
    """An env's spaces, as akro's, and its time limit."""

    observation_space: Space
    action_space: Space
    max_episode_length: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, 'observation_space', to_akro(self.observation_space))
        object.__setattr__(self, 'action_space', to_akro(self.action_space))
        object.__setattr__(self, 'max_episode_length', smallest_limit(self.max_episode_length))


def as_env_spec(env_spec: Any) -> EnvSpec:
    """Return the `EnvSpec` meant by an `env_spec=` argument, which may also be an env."""
    if type(env_spec) is EnvSpec:
        return env_spec
    # The `spec` of a Gymnasium wrapper around one of ours has our wrapper's spaces, not its own.
    is_stale = getattr(env_spec, 'additional_wrappers', ())
    has_spaces = hasattr(env_spec, 'observation_space') and hasattr(env_spec, 'action_space')
    if is_stale or not has_spaces:
        cls = type(env_spec)
        kind = 'None' if env_spec is None else f'{cls.__module__}.{cls.__name__}'
        raise TypeError(
            f"env_spec must be an EnvSpec or an env, but got {kind}. A bare Gymnasium env's .spec "
            "is Gymnasium's own or None: pass the env itself, or GymEnv(env).spec."
        )
    return EnvSpec(env_spec.observation_space, env_spec.action_space, time_limit(env_spec))


def time_limit(env: Any) -> int | None:
    """Return the smallest of the time limits that an env and its wrappers have now."""
    limits: list[int | None] = []
    for layer in layers(env):
        if isinstance(layer, gymnasium.Wrapper) and 'env_spec' in vars(layer):
            # One of our wrappers speaks for all that is beneath it.
            return smallest_limit(*limits, vars(layer)['env_spec'].max_episode_length)
        limits.append(_own_limit(layer))
    return smallest_limit(*limits)


def check_same_spaces(name: str, spec: EnvSpec, other_name: str, other: EnvSpec) -> None:
    """Refuse two specs unless a network built for one can act in the other."""
    for kind in ('observation_space', 'action_space'):
        ours, theirs = getattr(spec, kind), getattr(other, kind)
        same = ours == theirs if kind == 'action_space' else _read_alike(ours, theirs)
        if not same:
            raise ValueError(
                f'The {kind} of {name} is {ours}, but that of {other_name} is {theirs}. Take '
                'env_spec from the env with all of its wrappers on, RL2Env and normalize included.'
            )


def space_changes(before: EnvSpec, now: EnvSpec) -> list[str]:
    """Return each sign that the numbers of two specs mean different things.

    Those are other parts, shapes or choices, and other bounds, which are all that a space says of
    its units. An observation's infinite bound says nothing.
    """
    changes = []
    if not _same_parts(before.observation_space, now.observation_space, _same_readings):
        changes.append(
            f'the observations were {before.observation_space}, but are {now.observation_space}'
        )
    if not _same_parts(before.action_space, now.action_space, _same_values):
        changes.append(f'the actions were {before.action_space}, but are {now.action_space}')
    return changes


def smallest_limit(*limits: Any) -> int | None:
    """Return the smallest of some time limits. None and infinity mean no limit."""
    given = [limit for limit in limits if limit is not None and limit != float('inf')]
    return min((checks.count('max_episode_length', limit) for limit in given), default=None)


def longest_limit(specs: Iterable[EnvSpec]) -> int | None:
    """Return the longest of some specs' time limits, or None if one of them has no limit."""
    limits = [spec.max_episode_length or 0 for spec in specs]
    return max(limits) if all(limits) else None


def layers(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers from the outside in, and then the env itself."""
    yield env
    while isinstance(env, gymnasium.Wrapper):
        env = env.env
        yield env


def _own_limit(layer: Any) -> int | None:
    if isinstance(layer, gymnasium.wrappers.TimeLimit):
        return layer._max_episode_steps
    # A Gymnasium wrapper's `spec` copies that of the env beneath it, which is slow.
    inherits_spec = getattr(type(layer), 'spec', None) is gymnasium.Wrapper.spec
    spec = None if inherits_spec else getattr(layer, 'spec', None)
    if isinstance(spec, EnvSpec):
        return spec.max_episode_length
    return getattr(layer, 'max_episode_length', None)


def _read_alike(first: Space, second: Space) -> bool:
    """Return whether two observation spaces are flattened alike. A vector may stand for any."""
    if any(isinstance(x, spaces.Box) and len(x.shape) <= 1 for x in (first, second)):
        return first.flat_dim == second.flat_dim
    return _same_parts(first, second, _same_layout)


def _same_parts(first: Space, second: Space, same_leaf: Callable[[Space, Space], bool]) -> bool:
    ours, theirs = spaces.leaves(first), spaces.leaves(second)
    return list(ours) == list(theirs) and all(map(same_leaf, ours.values(), theirs.values()))


def _same_layout(first: Space, second: Space) -> bool:
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return [n for n in first.shape if n != 1] == [n for n in second.shape if n != 1]
    return type(first) is type(second) and all(
        np.array_equal(getattr(first, name, ()), getattr(second, name, ()))
        for name in ('n', 'nvec', 'start')
    )


def _same_readings(first: Space, second: Space) -> bool:
    if not _same_layout(first, second):
        return False
    ours, theirs = _bounds(first), _bounds(second)
    both = np.isfinite(ours) & np.isfinite(theirs)
    return np.allclose(ours[both], theirs[both], atol=0)


def _same_values(first: Space, second: Space) -> bool:
    return _same_layout(first, second) and np.allclose(_bounds(first), _bounds(second), atol=0)


def _bounds(space: Space) -> np.ndarray:
    """Return a Box's low and then high bounds, flat. The largest float32 stands for infinity."""
    if not isinstance(space, spaces.Box):
        return np.zeros(0)
    bounds = np.concatenate([space.low.ravel(), space.high.ravel()], dtype=np.float64)
    return np.where(abs(bounds) < np.finfo(np.float32).max, bounds, np.copysign(np.inf, bounds))

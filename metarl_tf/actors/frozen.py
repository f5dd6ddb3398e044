"""A policy as workers and deployed agents hold it, without TensorFlow."""

import dataclasses
from typing import Any, Self

import numpy as np

from metarl_tf.actors import belief, heads, latent, layers, memories, network, pictures, varibad
from metarl_tf.core import spaces
from metarl_tf.core.contracts import Actor, actor_of
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec

_PARTS: dict[str, Any] = {
    name: kind
    for module in (belief, heads, latent, layers, memories, network, pictures, varibad)
    for name, kind in vars(module).items()
    if dataclasses.is_dataclass(kind) and kind.__module__ == module.__name__
}
"""What the built-in actors are made of. Each holds arrays and numbers, and runs nothing else."""


@dataclasses.dataclass(frozen=True)
class FrozenPolicy:
    """The acting half of a policy, with its spec and its statistics."""

    acting: Actor
    env_spec: EnvSpec
    statistics: Statistics

    @classmethod
    def of(cls, policy: Any) -> Self:
        """Return a policy as it is now."""
        return cls(actor_of(policy), policy.env_spec, policy.statistics)

    def actor(self) -> Actor:
        """Return the acting half."""
        return self.acting

    def describe(self) -> dict[str, Any] | None:
        """Return it as plain data, or None if a part of it is not built in."""
        try:
            acting = _describe(self.acting)
        except TypeError:
            return None
        return {'actor': acting, 'env_spec': self.env_spec, 'moments': self.statistics.moments}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self | None:
        """Invert `describe`, or return None if that was of actors with other parts than today's."""
        statistics = Statistics()
        statistics.moments = description['moments']
        try:
            actor, spec = _build(description['actor']), description['env_spec']
        except (KeyError, TypeError):
            return None
        if isinstance(actor, network.NetworkActor) and getattr(actor.body, 'use_changes', False):
            # A stored actor may lack this.
            actor = dataclasses.replace(actor, memory_start=spec.observation_space.flat_dim + 1)
        return cls(actor, spec, statistics)


def _describe(value: Any) -> Any:
    if _PARTS.get(name := type(value).__name__) is type(value):
        return {
            name: {f.name: _describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        }
    if isinstance(value, list):
        return [*map(_describe, value)]
    plain = tuple | np.ndarray | np.number | int | float | str | None
    if isinstance(value, plain | EnvSpec | spaces.Dict | spaces.Tuple):
        return value
    raise TypeError(f'{value!r} is not built in.')


def _build(value: Any) -> Any:
    if not isinstance(value, dict):
        return [*map(_build, value)] if isinstance(value, list) else value
    ((name, fields),) = value.items()
    return _PARTS[name](**{key: _build(part) for key, part in fields.items()})

"""A policy as workers and deployed agents hold it, without TensorFlow."""

import dataclasses
from typing import Any, Self

import numpy as np

from metarl_tf.actors import belief, heads, latent, layers, network, pictures
from metarl_tf.actors.arrays import Frozen, is_arithmetic
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.core import spaces
from metarl_tf.core.contracts import Actor, actor_of
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec

_PARTS: dict[str, Any] = {
    name: part
    for module in (belief, heads, latent, layers, network, pictures)
    for name, part in vars(module).items()
    if dataclasses.is_dataclass(part) or is_arithmetic(part)
    if part.__module__ == module.__name__
}
"""The classes and functions of the built-in actors. A stored actor may name nothing else."""


@dataclasses.dataclass(frozen=True)
class FrozenPolicy:
    """The acting half of a policy, with its spec and its statistics."""

    acting: Actor
    env_spec: EnvSpec
    statistics: Statistics

    @classmethod
    def of(cls, policy: Any, estimator: TaskEstimator | None = None) -> Self:
        """Return a policy as it is now. With an `estimator`, each step gives a `task_estimate`."""
        actor = actor_of(policy)
        if estimator is not None and isinstance(actor, network.NetworkActor):
            actor = dataclasses.replace(actor, estimator=estimator)
        return cls(actor, policy.env_spec, policy.statistics)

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
        """Invert `describe`, or return None if it names parts that this release does not have."""
        statistics = Statistics()
        statistics.moments = description['moments']
        try:
            return cls(_build(description['actor']), description['env_spec'], statistics)
        except (KeyError, TypeError):
            return None


def _describe(value: Any) -> Any:
    """Return an actor or a part of one as plain data, or raise TypeError if it is not built in."""
    if isinstance(value, Frozen):
        functions = {method: _name_of(function) for method, function in value.functions}
        return {'functions': functions, 'fields': {k: _describe(x) for k, x in vars(value).items()}}
    if isinstance(value, list):
        return [_describe(item) for item in value]
    plain = tuple | np.ndarray | np.number | int | float | str | None
    if isinstance(value, plain | EnvSpec | spaces.Dict | spaces.Tuple):
        return value
    name = _name_of(type(value))
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {'class': name, 'fields': {k: _describe(x) for k, x in fields.items()}}


def _name_of(part: Any) -> str:
    name = part.__name__
    if _PARTS.get(name) is not part:
        raise TypeError(f'{part!r} is not built in.')
    return name


def _build(value: Any) -> Any:
    """Invert `_describe`."""
    if isinstance(value, list):
        return [_build(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: _build(part) for name, part in value['fields'].items()}
    if 'class' in value:
        return _PARTS[value['class']](**fields)
    functions = tuple((method, _PARTS[name]) for method, name in value['functions'].items())
    return Frozen.of(functions, fields)

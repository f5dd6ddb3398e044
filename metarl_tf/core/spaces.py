"""akro spaces that mix with Gymnasium's, keep their dtypes, and cover Gymnasium's kinds.

akro is built on the old `gym`, so its own classes reject Gymnasium's spaces. Each leaf space here
is an instance of both libraries' classes. `Dict` and `Tuple` cannot be, and are akro's only.

Flattening makes discrete values one-hot, and takes a `Dict`'s keys in sorted order.
"""

import contextlib
import functools
import io
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core.imports import deferred

# The old gym prints a banner as it loads, and akro would take seconds to load TensorFlow.
with contextlib.redirect_stderr(io.StringIO()), deferred('tensorflow'):
    import akro
    import gym

__all__ = ['Box', 'Dict', 'Discrete', 'MultiBinary', 'MultiDiscrete', 'Tuple']

Space = Any


class _Flat(akro.Space):
    """akro's interface, for a class that defines `flatten_n` and `unflatten`."""

    def flatten(self, x: Any) -> np.ndarray:
        return self.flatten_n([x])[0]

    def unflatten_n(self, xs: Iterable[np.ndarray]) -> np.ndarray:
        return stack(self, [self.unflatten(x) for x in xs])

    def concat(self, other: Space) -> Space:
        raise TypeError(f'{type(self).__name__} spaces cannot be joined; put them in a Tuple.')

    def to_tf_placeholder(self, name: str, batch_dims: int) -> Any:
        raise TypeError('TensorFlow 2 has no placeholders; use keras.Input.')

    to_theano_tensor = to_tf_placeholder


class Box(gymnasium.spaces.Box, akro.Box):
    """An array within bounds."""

    @property
    def flat_dim(self) -> int:
        """The width of a flattened value."""
        return self.low.size


class Discrete(gymnasium.spaces.Discrete, _Flat, akro.Discrete):
    """One of n integers, counted from `start`."""

    @property
    def flat_dim(self) -> int:
        """The width of a flattened value."""
        return int(self.n)

    def flatten(self, x: Any) -> np.ndarray:
        """Return one value, one-hot."""
        return (self._values == x).astype(np.float32)

    def flatten_n(self, xs: Sequence[Any]) -> np.ndarray:
        """Return [N] values as [N, n], one-hot."""
        return self.flatten(np.reshape(xs, (-1, 1)))

    def unflatten(self, x: np.ndarray) -> Any:
        """Invert `flatten`."""
        return (np.argmax(x) + self.start).astype(self.dtype)

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return np.arange(self.start, self.start + self.n)


class MultiDiscrete(gymnasium.spaces.MultiDiscrete, _Flat):
    """An array of discrete values."""

    @property
    def flat_dim(self) -> int:
        """The width of a flattened value."""
        return int(self.nvec.sum())

    def flatten_n(self, xs: Sequence[Any]) -> np.ndarray:
        """Return each value as its parts' one-hot codes, side by side."""
        parts = (np.asarray(xs) - self.start).reshape(len(xs), -1)
        codes = [parts[:, i, None] == np.arange(n) for i, n in enumerate(self.nvec.flat)]
        return np.concatenate(codes, axis=1, dtype=np.float32)

    def unflatten(self, x: np.ndarray) -> np.ndarray:
        """Invert `flatten`."""
        parts = [np.argmax(code) for code in np.split(x, np.cumsum(self.nvec)[:-1])]
        return (np.reshape(parts, self.shape) + self.start).astype(self.dtype)


class MultiBinary(gymnasium.spaces.MultiBinary, _Flat):
    """An array of zeros and ones."""

    @property
    def flat_dim(self) -> int:
        """The width of a flattened value."""
        return int(np.prod(self.shape))

    def flatten_n(self, xs: Sequence[Any]) -> np.ndarray:
        """Return values as [N, flat_dim]."""
        return np.reshape(xs, (len(xs), -1))

    def unflatten(self, x: np.ndarray) -> np.ndarray:
        """Invert `flatten`."""
        return np.reshape(x, self.shape).astype(self.dtype)


class Dict(akro.Dict):
    """Named spaces."""

    def __init__(self, spaces: Mapping[str, Space]) -> None:
        parts = OrderedDict((key, to_akro(spaces[key])) for key in sorted(spaces, key=str))
        gym.spaces.Dict.__init__(self, parts)  # akro's constructor would make every Box float32.


class Tuple(akro.Tuple):
    """A sequence of spaces."""

    def __init__(self, spaces: Iterable[Space]) -> None:
        gym.spaces.Tuple.__init__(self, [to_akro(space) for space in spaces])


def to_akro(space: Space) -> Space:
    """Return a Gymnasium, gym or akro space as one of this module's."""
    if isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary | Dict | Tuple):
        return space
    for kind in __all__:
        if isinstance(space, getattr(gymnasium.spaces, kind) | getattr(gym.spaces, kind)):
            return from_description(kind, **describe(kind, space))
    raise TypeError(f'Expected a space ({", ".join(__all__)}), but got {space!r}.')


def to_gymnasium(space: Space) -> Space:
    """Return one of this module's spaces as a space that Gymnasium's wrappers accept."""
    if isinstance(space, Dict):
        return gymnasium.spaces.Dict({k: to_gymnasium(s) for k, s in space.spaces.items()})
    if isinstance(space, Tuple):
        return gymnasium.spaces.Tuple(map(to_gymnasium, space.spaces))
    return space


def describe(kind: str, space: Space) -> dict[str, Any]:
    """Return the constructor arguments of a space of the given kind."""
    if kind in ('Dict', 'Tuple'):
        return {'spaces': dict(space.spaces) if kind == 'Dict' else list(space.spaces)}
    if kind == 'MultiBinary':
        return {'n': space.n}
    fields = {
        'Box': ('low', 'high'),
        'Discrete': ('n', 'start'),
        'MultiDiscrete': ('nvec', 'start'),
    }
    return {name: getattr(space, name, None) for name in fields[kind]} | {'dtype': space.dtype.name}


def from_description(kind: str, **arguments: Any) -> Space:
    """Invert `describe`."""
    return globals()[__all__[__all__.index(kind)]](**arguments)


def snapshot(space: Space, value: Any) -> Any:
    """Return a copy of a value, in the space's dtypes, that the env cannot change afterwards."""
    if space.shape is not None:
        return np.array(value, space.dtype)
    if isinstance(space, Dict):
        return {key: snapshot(part, value[key]) for key, part in space.spaces.items()}
    return tuple(snapshot(part, x) for part, x in zip(space.spaces, value, strict=True))


def stack(space: Space, values: Sequence[Any]) -> np.ndarray:
    """Return N values as one array. Dicts and tuples go in an array of objects."""
    if space.shape is None:
        return np.fromiter(values, object, len(values))
    return np.array(values, space.dtype)


def network_input(space: Space, values: Any) -> np.ndarray:
    """Return N values as networks take them: float32, [N, flat_dim]."""
    return np.asarray(space.flatten_n(values), np.float32)


def clip(space: Space, actions: np.ndarray) -> np.ndarray:
    """Return a copy of N actions that lies within the space's bounds."""
    if isinstance(space, Box):
        return np.minimum(np.maximum(actions, space.low), space.high, dtype=space.dtype)
    return actions.copy()


def center_and_scale(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat affine map from [-1, 1] to a Box: the identity where it has no such range."""
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    finite = is_finite(space).ravel()
    low, high = np.where(finite, low, -1), np.where(finite, high, 1)
    scale = np.where(high > low, (high - low) / 2, 1)
    return ((high + low) / 2).astype(np.float32), scale.astype(np.float32)


def flat_dtype(space: Space) -> Any:
    """Return the type in which a wrapper keeps a space's flat values, with its own after them."""
    return np.float64 if space.dtype == np.float64 else np.float32


def is_float_box(space: Space) -> bool:
    """Return whether a space is one of continuous values."""
    return isinstance(space, Box) and space.dtype.kind == 'f'


def is_finite(space: Box) -> np.ndarray:
    """Return which entries have two real bounds. The largest float32 stands for 'none'."""
    largest = np.finfo(np.float32).max
    return (space.low > -largest) & (space.high < largest)

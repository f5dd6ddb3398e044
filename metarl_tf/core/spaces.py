"""akro spaces that mix with Gymnasium's, keep their dtypes, and cover Gymnasium's kinds.

akro is built on the old `gym`, so its own classes reject Gymnasium's spaces. Each leaf space here
is an instance of both libraries' classes. `Dict` and `Tuple` cannot be, and are akro's only.

Flattening makes discrete values one-hot, and takes a `Dict`'s keys in sorted order.
"""

import contextlib
import functools
import io
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import trees
from metarl_tf.core.imports import deferred

# The old gym prints a banner as it loads, and akro would take seconds to load TensorFlow.
with contextlib.redirect_stderr(io.StringIO()), deferred('tensorflow'):
    import akro
    import gym

__all__ = ['Box', 'Dict', 'Discrete', 'MultiBinary', 'MultiDiscrete', 'Tuple']

Space = Any


class MisfitError(ValueError):
    """Values do not fit their space. The argument completes the sentence 'Got a value ...'."""

    def __str__(self) -> str:
        return f'Got a value {self.args[0]}.'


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
        return _one_hot(self, self._values == x, x)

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
        return np.concatenate([_one_hot(self, code, xs) for code in codes], axis=1)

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
        if unread := unreadable_keys(spaces):
            kept = [key for key in spaces if key not in unread]
            raise TypeError(
                f'No network can read the part {unread[0]!r}, of the kind '
                f'{type(spaces[unread[0]]).__name__}. Leave it out: '
                f'gymnasium.wrappers.FilterObservation(env, {kept}).'
            )
        parts = OrderedDict((key, to_akro(spaces[key])) for key in sorted(spaces, key=str))
        gym.spaces.Dict.__init__(self, parts)  # akro's constructor would make every Box float32.


class Tuple(akro.Tuple):
    """A sequence of spaces."""

    def __init__(self, spaces: Iterable[Space]) -> None:
        gym.spaces.Tuple.__init__(self, [to_akro(space) for space in spaces])


def _one_hot(space: Space, matches: np.ndarray, values: Any) -> np.ndarray:
    if np.count_nonzero(matches) * matches.shape[-1] != matches.size:
        raise ValueError(f'Expected values of {space}, but got {np.squeeze(values)}.')
    return matches.astype(np.float32)


def to_akro(space: Space) -> Space:
    """Return a Gymnasium, gym or akro space as one of this module's."""
    if isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary | Dict | Tuple):
        return space
    for kind in __all__:
        if isinstance(space, getattr(gymnasium.spaces, kind) | getattr(gym.spaces, kind)):
            return from_description(kind, **describe(kind, space))
    raise TypeError(f'Expected a space ({", ".join(__all__)}), but got {space!r}.')


def unreadable_keys(parts: Mapping[str, Space]) -> list[str]:
    """Return the keys of a Dict's parts that are of none of this module's kinds, such as text."""
    kinds = tuple(getattr(home.spaces, kind) for home in (gymnasium, gym) for kind in __all__)
    return [key for key, part in parts.items() if not isinstance(part, (*kinds, akro.Space))]


def action_fault(space: Space) -> str | None:
    """Say why no policy can take the actions of a space, if none can."""
    for path, leaf in leaves(space).items():
        if isinstance(leaf, Box) and not is_float_box(leaf):
            where = f' of the part {path!r}' if path else ''
            return (
                f'No policy takes the actions {leaf}{where}. '
                'Make that a MultiDiscrete, or a Box of floats.'
            )
    return None if leaves(space) else f'There is nothing to choose in the actions {space}.'


def to_gymnasium(space: Space, declared: Any = None) -> Space:
    """Return one of this module's spaces as a space that Gymnasium's wrappers accept.

    A `Dict`'s keys come in the order that they have in `declared`, if that has the same ones.
    """
    if not isinstance(space, Dict | Tuple):
        return space
    parts = space.spaces
    given = getattr(declared, 'spaces', ())
    if isinstance(space, Tuple):
        like = given if isinstance(given, Sequence) and len(given) == len(parts) else parts
        return gymnasium.spaces.Tuple(map(to_gymnasium, parts, like))
    like = given if isinstance(given, Mapping) and given.keys() == parts.keys() else parts
    return gymnasium.spaces.Dict([(key, to_gymnasium(parts[key], like[key])) for key in like])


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


def rows_of(
    space: Space, values: Sequence[Any] | np.ndarray, keep_floats: bool = False
) -> trees.Tree:
    """Return N values as `checked_rows` does. Dicts and tuples may come flat."""
    if space.shape is None:
        if _are_flat(space, values):
            return unflat_rows(space, np.asarray(values))
        return _by_part(
            space, lambda key, part: rows_of(part, [v[key] for v in values], keep_floats)
        )
    rows = np.array(values)
    if keep_floats and is_float_box(space):
        return rows.reshape(len(values), *space.shape)
    return checked_rows(space, rows, len(values))


def checked_rows(space: Space, rows: trees.Tree, n: int) -> trees.Tree:
    """Return a copy of n rows, in the space's dtypes: an array, or a dict or a tuple of them.

    Raises:
        MisfitError: If they have another shape, or a value that the space would have to change.
    """
    if space.shape is None:
        return _by_part(space, lambda key, part: checked_rows(part, rows[key], n))
    rows = np.asarray(rows)
    shape = (n, *space.shape)
    if rows.shape != shape:
        if np.squeeze(rows).shape != tuple(size for size in shape if size != 1):
            raise MisfitError(f'of shape {rows.shape[1:]}, not the {space.shape} of its space')
        rows = rows.reshape(shape)
    if space.dtype.kind == 'f':
        return rows.astype(space.dtype)
    with np.errstate(invalid='ignore'):
        whole = rows.astype(space.dtype)
    wrong = whole != rows
    if not isinstance(space, Box):
        low, high = integer_range(space)
        wrong |= (rows < low) | (rows >= high)
    if wrong.any():
        raise MisfitError(f'with {rows[wrong][0]}, which its space, {space}, cannot hold')
    return whole


def integer_range(space: Space) -> tuple[Any, Any]:
    """Return the least value of a discrete space, and one more than the greatest."""
    if isinstance(space, MultiBinary):
        return 0, 2
    if isinstance(space, Box):
        return space.low, space.high + 1.0
    sizes = space.nvec if isinstance(space, MultiDiscrete) else space.n
    return space.start, space.start + sizes


def flat_rows(space: Space, rows: trees.Tree, xp: Any = np) -> Any:
    """Return rows as [N, flat_dim], with discrete values one-hot. A tensor is one-hot already."""
    if xp is not np:
        return xp.reshape(rows, (-1, space.flat_dim))
    if isinstance(space, Box):
        return rows.reshape(len(rows), -1)
    if space.shape is not None:
        return space.flatten_n(rows)
    parts = _by_part(space, lambda key, part: flat_rows(part, rows[key]))
    return np.concatenate([*parts.values()] if isinstance(parts, dict) else parts, axis=1)


def unflat_rows(space: Space, flat: np.ndarray) -> trees.Tree:
    """Invert `flat_rows`."""
    found = leaves(space).values()
    parts = np.split(flat, np.cumsum([leaf.flat_dim for leaf in found])[:-1], 1)
    rows = (
        leaf.unflatten_n(x)
        if isinstance(leaf, Discrete | MultiDiscrete)
        else x.reshape(-1, *leaf.shape).astype(leaf.dtype)
        for leaf, x in zip(found, parts, strict=True)
    )
    return from_leaves(space, rows)


def leaves(space: Space) -> dict[str, Space]:
    """Return the parts that are no Dict or Tuple, in the flat order, by paths such as 'arm/0'."""
    if space.shape is not None:
        return {'': space}
    parts = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
    return {
        f'{key}/{path}' if path else str(key): leaf
        for key, part in parts
        for path, leaf in leaves(part).items()
    }


def leaf_rows(space: Space, rows: trees.Tree) -> list[np.ndarray]:
    """Return the array that each of `leaves` has in some rows."""
    if space.shape is not None:
        return [rows]
    parts = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
    return [array for key, part in parts for array in leaf_rows(part, rows[key])]


def from_leaves(space: Space, arrays: Iterator[Any]) -> trees.Tree:
    """Invert `leaf_rows`."""
    if space.shape is not None:
        return next(arrays)
    return _by_part(space, lambda _, part: from_leaves(part, arrays))


def side_by_side(parts: Sequence[Any], dtype: Any, xp: Any = np) -> Any:
    """Join [N, ...] columns in a dtype; tensors in float32, which is all that an export takes."""
    if xp is np:
        return np.concatenate(parts, axis=1, dtype=dtype)
    return xp.concatenate([xp.cast(part, 'float32') for part in parts], 1)


def values_of(space: Space, rows: trees.Tree) -> np.ndarray:
    """Return rows as an `EpisodeBatch` holds them: dicts and tuples in an array of objects."""
    if space.shape is not None:
        return rows
    parts = _by_part(space, lambda key, part: values_of(part, rows[key]))
    if isinstance(parts, tuple):
        return stack(space, list(zip(*parts, strict=True)))
    return stack(
        space, [dict(zip(parts, x, strict=True)) for x in zip(*parts.values(), strict=True)]
    )


def _are_flat(space: Space, values: Sequence[Any] | np.ndarray) -> bool:
    first = values[0] if len(values) else None
    return isinstance(first, np.ndarray) and first.shape == (space.flat_dim,) and first.dtype != 'O'


def _by_part(space: Space, function: Callable[[Any, Space], Any]) -> Any:
    if isinstance(space, Dict):
        return {key: function(key, part) for key, part in space.spaces.items()}
    return tuple(function(i, part) for i, part in enumerate(space.spaces))


def stack(space: Space, values: Sequence[Any]) -> np.ndarray:
    """Return N values as one array. Dicts and tuples go in an array of objects."""
    if space.shape is None:
        return np.fromiter(values, object, len(values))
    return np.array(values, space.dtype)


def network_input(space: Space, values: Any) -> np.ndarray:
    """Return N values as networks take them: float32, [N, flat_dim]."""
    if space.shape is None and len(values):
        is_flat = _are_flat(space, values)
        return np.asarray(values if is_flat else flat_rows(space, rows_of(space, values)), 'f')
    return np.asarray(space.flatten_n(values), np.float32)


def clip(space: Space, actions: trees.Tree) -> trees.Tree:
    """Return a copy of N rows of actions, within the space's bounds and in its dtypes."""
    if isinstance(space, Box):
        return np.minimum(np.maximum(actions, space.low), space.high, dtype=space.dtype)
    if space.shape is None:
        return _by_part(space, lambda key, part: clip(part, actions[key]))
    return actions.astype(space.dtype)


def at_rest(space: Space) -> trees.Tree:
    """Return the action that does least: the nearest to zero, or each first choice."""
    parts = (
        np.clip(0, leaf.low, leaf.high).astype(leaf.dtype)
        if isinstance(leaf, Box)
        else np.full(leaf.shape, getattr(leaf, 'start', 0), leaf.dtype)
        for leaf in leaves(space).values()
    )
    return from_leaves(space, map(np.asarray, parts))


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


def continuous_size(space: Space) -> int:
    """Return how many of a space's entries are those of a float Box."""
    return sum(leaf.flat_dim for leaf in leaves(space).values() if is_float_box(leaf))


def is_float_box(space: Space) -> bool:
    """Return whether a space is one of continuous values."""
    return isinstance(space, Box) and space.dtype.kind == 'f'


def is_finite(space: Box) -> np.ndarray:
    """Return which entries have two real bounds. The largest float32 stands for 'none'."""
    largest = np.finfo(np.float32).max
    return (space.low > -largest) & (space.high < largest)

"""How one attribute of `VaryAttributes` is drawn, and what it is then set to."""

import inspect
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metarl_tf.envs.robot_gaps import GAPS, RobotGaps
from metarl_tf.envs.vary import mujoco_edits
from metarl_tf.envs.vary.attributes import Attribute, first_name
from metarl_tf.envs.vary.wirings import Wirings

_ORIGINALS = '_metarl_tf_originals'
_MOST_READ = 1000
"""No more choices than this are looked through."""

_MOST_REDRAWS = 10_000


class Shared(NamedTuple):
    """A range from which all the entries of an array get the same draw."""

    low: float
    high: float


class Variation:
    """One varied attribute, and what it is drawn from.

    Attributes:
        source: A range, a list of choices or a function.
        is_factor: Whether a draw multiplies `original`, rather than replaces it.
        original: The attribute's value before any task was set.
        neutral: The entry of a task that leaves the attribute at `original`.
        edit: The part of a MuJoCo model that the attribute is, if it is one.
        gap: The name of the attribute of `RobotGaps` that it is, if it is one.
        choices_shape: The leading axes along which each entry gets a choice of its own.
    """

    # Stored runs may hold one that lacks these.
    edit: mujoco_edits.Edit | None = None
    gap: str | None = None
    choices_shape: tuple[int, ...] = ()

    def __init__(self, env: gymnasium.Env, path: str, source: Any, is_factor: bool) -> None:
        self.attribute = Attribute(env, path)
        self.source = source
        self.is_factor = is_factor
        self.attribute.own_container(env)
        self.edit = mujoco_edits.locate(env, self.attribute)
        owner = self.attribute.owner(env)
        if isinstance(owner, RobotGaps) and first_name(path) in GAPS:
            self.gap = first_name(path)

        # First values are kept on the env, in case it is wrapped again while it is on some task.
        originals = vars(owner).setdefault(_ORIGINALS, {})
        self.original = originals.setdefault(path, self.attribute.read(env))
        self.is_numeric = is_numeric(self.original)
        if not self.is_numeric and (is_factor or isinstance(source, tuple)):
            raise TypeError(
                f'{path} is {self.original!r:.80}, not a number. Give a list of choices.'
            )
        self.neutral = np.ones(np.shape(self.original))[()] if is_factor else self.original

        if path == self.gap == 'action_wiring' and isinstance(source, str):
            GAPS[path].check(owner, self.original)
            self.source = source = Wirings(len(self.original), source)
        is_list = isinstance(source, Sequence | np.ndarray) and not isinstance(source, str)
        if isinstance(source, tuple):
            self._check_range(env)
        elif is_list and len(source):
            self._read_choices(env)
        elif not callable(source):
            raise TypeError(
                f'{path} needs a range (low, high), a list or a function, but got {source!r}.'
            )

    def _check_range(self, env: gymnasium.Env) -> None:
        path, source = self.attribute.path, self.source
        if len(source) != 2 or not all(map(is_numeric, source)):
            raise TypeError(f'A range for {path} must be (low, high), but got {source!r}.')
        if isinstance(source, Shared) and any(map(np.ndim, source)):
            raise TypeError(f'A shared range for {path} must be two numbers, but got {source!r}.')
        if np.any(np.greater(*source)):
            raise ValueError(f'The range for {path} must be (low, high), but got {source!r}.')
        for bound in source:
            self.value(env, bound)
        self.value(env, self.draw(np.random.default_rng(0)))

    def _read_choices(self, env: gymnasium.Env) -> None:
        """Refuse a choice that the attribute cannot take, and set `choices_shape`."""
        choices = list(self.source[:_MOST_READ])
        for choice in choices:
            self.value(env, choice)
        if self.is_numeric:
            shape = np.shape(self.original)
            self.choices_shape = shape[: len(shape) - max(map(np.ndim, choices))]

    def bounds(self) -> tuple[Any, Any] | None:
        """Return the least and the most that is drawn, if that is known."""
        if isinstance(self.source, tuple):
            return self.source[0], self.source[1]
        if callable(self.source) or not self.is_numeric:
            return None
        if isinstance(self.source, range):
            choices = [self.full(self.source[0]), self.full(self.source[-1])]
        elif len(self.source) <= _MOST_READ:
            choices = [self.full(choice) for choice in self.source]
        else:
            return None
        return np.min(choices, axis=0), np.max(choices, axis=0)

    def draw(self, rng: np.random.Generator, extreme: bool = False) -> Any:
        """Return an entry of a task. With `extreme`, a range gives only numbers near its ends."""
        drawn = self._draw_once(rng, extreme)
        if self._draws_moments_apart():
            for _ in range(_MOST_REDRAWS):
                moments = drawn * self.original if self.is_factor else drawn
                is_sound = mujoco_edits.is_inertia(moments)[..., None]
                if is_sound.all():
                    break
                drawn = np.where(is_sound, drawn, self._draw_once(rng, extreme))
        return drawn

    def _draws_moments_apart(self) -> bool:
        """Return whether a body's three moments of inertia get a draw each, which may not fit."""
        if self.edit is None or self.edit.field != 'body_inertia':
            return False
        shape = np.shape(self.original)
        if shape[-1:] != (3,) or np.prod(shape) != 3 * len(self.edit.rows):
            return False
        is_range = isinstance(self.source, tuple) and not isinstance(self.source, Shared)
        return is_range or self.choices_shape == shape

    def _draw_once(self, rng: np.random.Generator, extreme: bool) -> Any:
        if callable(self.source):
            return self.full(call_source(self.source, rng))
        if not isinstance(self.source, tuple):
            return self._choose(rng)
        low, high = self.source
        if self.gap and GAPS[self.gap].whole and not self.is_factor:
            return int(rng.integers(low, high, endpoint=True))
        shape = () if isinstance(self.source, Shared) else np.shape(self.original)
        if extreme:  # The very ends are never drawn, so a mass may range from 0.
            return self.full(low + np.subtract(high, low) * rng.choice([1e-6, 1 - 1e-6], shape))
        return self.full(rng.uniform(low, high, size=shape or None))

    def _choose(self, rng: np.random.Generator) -> Any:
        if not self.choices_shape:
            return self.full(self.source[rng.integers(len(self.source))])
        shape = np.shape(self.original)
        picks = rng.integers(len(self.source), size=self.choices_shape)
        each = shape[picks.ndim :]
        if self.is_factor and np.any(self.original):
            # A factor on zero, such as the world's mass, would make one task look like several.
            picks *= np.reshape(self.original, (*picks.shape, -1)).any(axis=-1)
        return np.reshape([np.broadcast_to(self.source[i], each) for i in picks.flat], shape)

    def full(self, given: Any) -> Any:
        """Return an entry of a task in the attribute's shape, so that all tasks have one width."""
        shape = np.shape(self.original) if self.is_numeric else ()
        return np.full(shape, given) if shape and np.ndim(given) < len(shape) else given

    def value(self, env: gymnasium.Env, given: Any) -> Any:
        """Return what the attribute is set to for an entry of a task, in the form that it has."""
        path = self.attribute.path
        original = self.original
        if not self.is_numeric:
            return given
        if not (is_numeric(given) and np.isfinite(given).all()):
            raise ValueError(f'{path} must be finite numbers, but got {given!r:.80}.')
        try:
            value = np.broadcast_to(given, np.shape(original))
        except ValueError:
            raise ValueError(
                f'{path} has the shape {np.shape(original)}, but got {given!r:.80}.'
            ) from None
        value = value * original if self.is_factor else value
        if self.gap:
            GAPS[self.gap].check(self.attribute.owner(env), value)
        if not isinstance(original, np.ndarray):
            return type(original)(value.tolist()) if value.ndim else value.item()
        if original.dtype.kind != 'f' and np.any(value % 1):
            raise ValueError(f'{path} holds whole numbers, so give it a list of choices.')
        return value.astype(original.dtype)


def is_numeric(value: Any) -> bool:
    """Return whether a value is a number, or an array, list or tuple of numbers."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_numeric, value))
    return isinstance(value, numbers.Real) or getattr(value, 'dtype', np.dtype('O')).kind in 'biuf'


def call_source(function: Any, rng: np.random.Generator) -> Any:
    """Return a draw from a function, which is given the generator if it takes an argument."""
    return function(rng) if _takes_an_argument(function) else function()


def _takes_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # A built-in function with no signature.
        pass
    return False

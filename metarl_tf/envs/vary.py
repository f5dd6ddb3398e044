"""A task family from any env, with no subclass."""

import collections
import copy
import difflib
import inspect
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.specs import layers
from metarl_tf.envs import mujoco_edits
from metarl_tf.envs.attributes import Attribute, first_name
from metarl_tf.envs.robot_gaps import GAPS, RobotGaps, with_gaps
from metarl_tf.envs.wrapper import Wrapper, find_attribute, has_tasks, spec_of

INNER = 'inner'
"""The key under which a task holds one of the family beneath, if that is not a dict."""

_ORIGINALS = '_metarl_tf_originals'
_MOST_READ = 1000
"""No more choices than this are looked through."""


class Shared(NamedTuple):
    """A range from which all the entries of an array get the same draw."""

    low: float
    high: float


class VaryAttributes(Wrapper):
    """Makes each task a setting of some of the env's attributes: `{'g': 7.3, 'm': 1.1}`.

    An attribute is named by a path: `'g'`, `'model.opt.gravity[2]'`, `'model.geom_friction[:, 0]'`
    or `'model.body.torso.mass'`. Any env has those of `RobotGaps` too, such as `'action_delay'`.
    What it is drawn from is one of these:

    - A tuple, `(low, high)`: uniformly. Each entry of an array gets a draw of its own.
    - `Shared(low, high)`: the same, with one draw for the whole array.
    - A list: one of its items.
    - A function: its result. It is given a NumPy generator if it takes an argument.

    If the env is a task family already, each task also holds one of that.

    Args:
        env: The env to wrap.
        attributes: What each attribute's value is drawn from.
        factors: For others, what a factor is drawn from. It multiplies the value that the env had
            at first, so factors never compound.

    Attributes:
        task: The present values and factors. At first they leave the env as it is.
    """

    num_tasks = None  # Not that of a family beneath.

    def __init__(
        self,
        env: gymnasium.Env,
        attributes: Mapping[str, Any] | None = None,
        *,
        factors: Mapping[str, Any] | None = None,
    ) -> None:
        spec = spec_of(env)
        for name, given in (('attributes', attributes), ('factors', factors)):
            if not isinstance(given, Mapping | None):
                raise TypeError(f"{name} must be a dict, such as {{'g': (5, 15)}}; got {given!r}.")
        attributes, factors = dict(attributes or {}), dict(factors or {})
        if not (attributes or factors):
            raise ValueError("Give an attribute to vary, such as {'g': (5, 15)}.")
        for path in attributes.keys() & factors.keys():
            raise ValueError(f'{path} is in both attributes and factors. Give it once.')
        super().__init__(env := with_gaps(env, {*map(first_name, attributes | factors)}), spec)
        self.variations = {
            path: _Variation(env, path, source, is_factor=path in factors)
            for path, source in (attributes | factors).items()
        }
        self.task = {path: variation.neutral for path, variation in self.variations.items()}
        self._values: dict[str, Any] = {}

    def sample_tasks(self, num_tasks: int) -> list[dict[str, Any]]:
        """Draw tasks."""
        checks.count('num_tasks', num_tasks, 0, checks.MAX_TASKS)
        inner: list[Any] = [{}] * num_tasks
        if has_tasks(self.env):
            inner = find_attribute(self.env, 'sample_tasks')(num_tasks)
        return [
            (dict(task) if isinstance(task, Mapping) else {INNER: task})
            | {path: variation.draw(self.np_random) for path, variation in self.variations.items()}
            for task in inner
        ]

    def set_task(self, task: Mapping[str, Any]) -> None:
        """Switch to a task. An attribute that it leaves out goes back to its first value."""
        if not isinstance(task, Mapping):
            raise TypeError(f'The task must be a dict of {list(self.variations)}; got {task!r}.')
        rest = {key: value for key, value in task.items() if key not in self.variations}
        if rest and not has_tasks(self.env):
            key = next(iter(rest))
            (nearest,) = difflib.get_close_matches(str(key), list(self.variations), 1, cutoff=0)
            raise ValueError(f'The task has {key!r}, which is not varied. Is it {nearest!r}?')
        own = {path: task.get(path, each.neutral) for path, each in self.variations.items()}
        self._values = {path: self.variations[path].value(self.env, own[path]) for path in own}
        if rest:
            find_attribute(self.env, 'set_task')(rest.get(INNER, rest))
        self.task = rest | {path: self.variations[path].whole(own[path]) for path in own}
        self._apply()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. Attributes that the env's own reset overwrites are set again."""
        self._mend()
        result = self.env.reset(seed=seed, options=options)
        self._mend()
        return result

    def _mend(self) -> None:
        if self._values and not all(map(_equal, self._read(), self._applied)):
            self._apply()

    def _read(self) -> list[Any]:
        return [variation.attribute.read(self.env) for variation in self.variations.values()]

    def _apply(self) -> None:
        edits: dict[Any, list[Any]] = collections.defaultdict(list)
        for path, value in self._values.items():
            variation = self.variations[path]
            variation.attribute.write(self.env, copy.deepcopy(value))
            if found := variation.attribute.mujoco_model(self.env):
                edit = variation.edit or mujoco_edits.locate(self.env, variation.attribute)
                edits[found[0]].append(edit)
        for model, own in edits.items():
            mujoco_edits.refresh(model, own)
        _mend_cartpole(self.env.unwrapped, self.variations)
        self._applied = self._read()


def varied_ranges(env: gymnasium.Env) -> dict[str, tuple[Any, Any]]:
    """Return the least and the most that each varied attribute is drawn as, where that is known."""
    return {
        path: bounds
        for layer in layers(env)
        if isinstance(layer, VaryAttributes)
        for path, variation in layer.variations.items()
        if (bounds := variation.bounds())
    }


class _Variation:
    """How one attribute is drawn and set."""

    # Stored runs may hold one that lacks these.
    edit: mujoco_edits.Edit | None = None
    gap: str | None = None

    def __init__(self, env: gymnasium.Env, path: str, source: Any, is_factor: bool) -> None:
        self.attribute, self.source, self.is_factor = Attribute(env, path), source, is_factor
        self.attribute.own_container(env)
        self.edit = mujoco_edits.locate(env, self.attribute)
        # Kept on the env, in case it is wrapped again when it is on some task.
        originals = vars(owner := self.attribute.owner(env)).setdefault(_ORIGINALS, {})
        if isinstance(owner, RobotGaps) and first_name(path) in GAPS:
            self.gap = first_name(path)
        self.original = original = originals.setdefault(path, self.attribute.read(env))
        self.is_numeric = _is_numeric(original)
        if not self.is_numeric and (is_factor or isinstance(source, tuple)):
            raise TypeError(f'{path} is {original!r:.80}, not a number. Give a list of choices.')
        self.neutral = np.ones(np.shape(original))[()] if is_factor else original
        if isinstance(source, tuple):
            if len(source) != 2 or not all(map(_is_numeric, source)):
                raise TypeError(f'A range for {path} must be (low, high), but got {source!r}.')
            if isinstance(source, Shared) and any(map(np.ndim, source)):
                raise TypeError(
                    f'A shared range for {path} must be two numbers, but got {source!r}.'
                )
            if np.any(np.greater(*source)):
                raise ValueError(f'The range for {path} must be (low, high), but got {source!r}.')
            for bound in source:
                self.value(env, bound)
            samples = [self.draw(np.random.default_rng(0))]
        elif (
            isinstance(source, Sequence | np.ndarray)
            and not isinstance(source, str)
            and len(source)
        ):
            samples = list(source[:_MOST_READ])
        elif callable(source):
            samples = []
        else:
            raise TypeError(
                f'{path} needs a range (low, high), a list or a function, but got {source!r}.'
            )
        for sample in samples:
            self.value(env, sample)

    def bounds(self) -> tuple[Any, Any] | None:
        if isinstance(self.source, tuple):
            return self.source[0], self.source[1]
        if callable(self.source) or not self.is_numeric:
            return None
        is_range = isinstance(self.source, range)
        if not is_range and len(self.source) > _MOST_READ:
            return None
        ends = (self.source[0], self.source[-1]) if is_range else self.source
        choices = [*map(self.whole, ends)]
        return np.min(choices, axis=0), np.max(choices, axis=0)

    def draw(self, rng: np.random.Generator) -> Any:
        if isinstance(self.source, tuple):
            low, high = self.source
            if self.gap and GAPS[self.gap].whole and not self.is_factor:
                return int(rng.integers(low, high, endpoint=True))
            shape = () if isinstance(self.source, Shared) else np.shape(self.original)
            return self.whole(rng.uniform(low, high, size=shape or None))
        if not callable(self.source):
            return self.whole(self.source[rng.integers(len(self.source))])
        return self.whole(self.source(rng) if _takes_an_argument(self.source) else self.source())

    def whole(self, given: Any) -> Any:
        """Return an entry of a task in the attribute's shape, so that all tasks have one width."""
        shape = np.shape(self.original) if self.is_numeric else ()
        return np.full(shape, given) if shape and np.ndim(given) < len(shape) else given

    def value(self, env: gymnasium.Env, given: Any) -> Any:
        """Return what the attribute is set to for an entry of a task, in the form that it has."""
        path, original = self.attribute.path, self.original
        if not self.is_numeric:
            return given
        if not (_is_numeric(given) and np.isfinite(given).all()):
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


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, numbers.Real) or getattr(value, 'dtype', np.dtype('O')).kind in 'biuf'


def _equal(first: Any, second: Any) -> bool:
    return np.array_equal(first, second) if _is_numeric(first) else first == second


def _takes_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # A built-in function with no signature.
        pass
    return False


def _mend_cartpole(core: Any, varied: Mapping[str, Any]) -> None:
    """Work out again the two attributes that Gymnasium's CartPole derives in its constructor."""
    module = sys.modules.get('gymnasium.envs.classic_control.cartpole')
    if module and isinstance(core, module.CartPoleEnv):
        derived = {
            'total_mass': core.masspole + core.masscart,
            'polemass_length': core.masspole * core.length,
        }
        vars(core).update({name: derived[name] for name in derived if name not in varied})

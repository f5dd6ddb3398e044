"""A task family from any env, with no subclass."""

import collections
import contextlib
import copy
import difflib
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks
from metarl_tf.core.specs import layers
from metarl_tf.envs.robot_gaps import with_gaps
from metarl_tf.envs.stability import check_physics
from metarl_tf.envs.vary import mujoco_edits
from metarl_tf.envs.vary.attributes import Method, first_name
from metarl_tf.envs.vary.variation import Variation, is_numeric
from metarl_tf.envs.wrapper import Step, Wrapper, find_attribute, has_tasks, sample_tasks, spec_of

INNER = 'inner'
"""The key under which a task holds one of the family beneath, if that is not a dict."""

_EXTREME_TASKS = 40
"""How many tasks the constructor tries on a MuJoCo model, to find any that it cannot take."""


class VaryAttributes(Wrapper):
    """Makes each task a setting of some of the env's attributes: `{'g': 7.3, 'm': 1.1}`.

    An attribute is named by a path: `'g'`, `'model.opt.gravity[2]'`, `'model.geom_friction[:, 0]'`
    or `'model.body.torso.mass'`. Any env has those of `RobotGaps` too, such as `'action_delay'`.
    What it is drawn from is one of these:

    - A tuple, `(low, high)`: uniformly. Each entry of an array gets a draw of its own.
    - `Shared(low, high)`: the same, with one draw for the whole array.
    - A list: one of its items. Each entry of an array gets a draw of its own, unless the items are
      whole arrays.
    - A function: its result. It is given a NumPy generator if it takes an argument.
    - For `'action_wiring'`, any of the words in `'swapped+reversed+dead'`.

    If the env is a task family already, each task also holds one of that family's.

    Args:
        env: The env to wrap.
        attributes: What each attribute's value is drawn from.
        factors: For others, what a factor is drawn from. It multiplies the value that the env had
            at first, so factors never compound.
        then: The name of a method of the env to call after the attributes are set, for what it
            works out from them. It may be a path, `'plant.update'`, or a function of the env.

    Attributes:
        task: The present values and factors. At first they leave the env as it is.
    """

    num_tasks = None  # Hides the count of a finite family beneath.
    # Stored runs may hold one that lacks these.
    then: Any = None
    _inner_keys: Collection[str] = ()

    def __init__(
        self,
        env: gymnasium.Env,
        attributes: Mapping[str, Any] | None = None,
        *,
        factors: Mapping[str, Any] | None = None,
        then: str | Callable[[gymnasium.Env], Any] | None = None,
    ) -> None:
        spec = spec_of(env)
        for name, given in (('attributes', attributes), ('factors', factors)):
            if not isinstance(given, Mapping | None):
                raise TypeError(f"{name} must be a dict, such as {{'g': (5, 15)}}; got {given!r}.")
        attributes, factors = dict(attributes or {}), dict(factors or {})
        if not (attributes or factors):
            raise ValueError("Give an attribute to vary, such as {'g': (5, 15)}.")
        if twice := attributes.keys() & factors.keys():
            raise ValueError(f'{twice.pop()} is in both attributes and factors. Give it once.')
        env = with_gaps(env, {first_name(path) for path in attributes | factors})
        super().__init__(env, spec)
        self.variations = {
            path: Variation(env, path, source, is_factor=path in factors)
            for path, source in (attributes | factors).items()
        }
        self.task = {path: variation.neutral for path, variation in self.variations.items()}
        self.then = then if then is None or callable(then) else Method(env, then)
        self._values: dict[str, Any] = {}
        if has_tasks(env) and isinstance(example := sample_tasks(env, 1, seed=0)[0], Mapping):
            self._inner_keys = [path for path in self.variations if path in example]
        self._try_extremes()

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
        values = self._values_for(own)
        self._check_compiles(values)
        self._set_inner_task(task, values)
        self._values = values
        self.task = rest | {path: self.variations[path].full(own[path]) for path in own}
        self._apply()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. Attributes that the env's own reset overwrites are set again."""
        self._apply_if_overwritten()
        result = self.env.reset(seed=seed, options=options)
        self._apply_if_overwritten()
        return result

    def step(self, action: Any) -> Step:
        """Take a step. It raises if the task has made a MuJoCo simulation blow up."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        check_physics(self.env)
        return observation, reward, terminated, truncated, info  # type: ignore[return-value]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the attributes alone at each reset, for a while."""
        values, self._values = self._values, {}
        try:
            yield
        finally:
            self._values = values

    def _set_inner_task(self, task: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        """Give any family beneath its own part of a task, with the `values` that replace others."""
        if rest := {key: value for key, value in task.items() if key not in self.variations}:
            replaced = {key: values[key] for key in self._inner_keys}
            find_attribute(self.env, 'set_task')(rest.get(INNER, rest | replaced))

    def _try_extremes(self) -> None:
        """Refuse ranges and choices that lead to a MuJoCo model which could not be compiled."""
        fields = {path: each.edit.field for path, each in self.variations.items() if each.edit}
        # A user's function is not called here, and it may be what keeps its whole field sound.
        skipped = {fields[path] for path in fields if callable(self.variations[path].source)}
        tried = {path: self.variations[path] for path in fields if fields[path] not in skipped}
        rng = np.random.default_rng(0)
        for _ in range(_EXTREME_TASKS):
            task = {path: variation.draw(rng, extreme=True) for path, variation in tried.items()}
            self._check_compiles(self._values_for(task))

    def _values_for(self, task: Mapping[str, Any]) -> dict[str, Any]:
        return {path: self.variations[path].value(self.env, task[path]) for path in task}

    def _check_compiles(self, values: Mapping[str, Any]) -> None:
        """Refuse values that MuJoCo's compiler would refuse. The model is left as it was."""
        variations = [self.variations[path] for path in values]
        edited = [(each.attribute, each.edit) for each in variations if each.edit]
        with contextlib.ExitStack() as stack:
            for attribute, _ in edited:
                stack.callback(attribute.write, self.env, attribute.read(self.env))
                attribute.write(self.env, values[attribute.path])
            for attribute, edit in edited:
                found = attribute.mujoco_model(self.env)
                if found and (rule := mujoco_edits.broken_rule(found[0], edit)):
                    raise ValueError(
                        f'{attribute.path} has a value that MuJoCo could not compile: {rule}. '
                        'Draw it from a narrower range, or from other choices.'
                    )

    def _apply_if_overwritten(self) -> None:
        if self._values and not all(map(_equal, self._read(), self._applied)):
            self._apply()

    def _read(self) -> list[Any]:
        return [variation.attribute.read(self.env) for variation in self.variations.values()]

    def _apply(self) -> None:
        edits_by_model: dict[Any, list[Any]] = collections.defaultdict(list)
        for path, value in self._values.items():
            variation = self.variations[path]
            variation.attribute.write(self.env, copy.deepcopy(value))
            if found := variation.attribute.mujoco_model(self.env):
                model, _ = found
                edit = variation.edit or mujoco_edits.locate(self.env, variation.attribute)
                edits_by_model[model].append(edit)
        for model, edits in edits_by_model.items():
            mujoco_edits.refresh(model, edits)
        _refresh_cartpole(self.env.unwrapped, self.variations)
        if self.then is not None:
            self.then(self.env)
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


def _equal(first: Any, second: Any) -> bool:
    return np.array_equal(first, second) if is_numeric(first) else first == second


def _refresh_cartpole(core: Any, varied: Mapping[str, Any]) -> None:
    """Work out again the two attributes that Gymnasium's CartPole derives in its constructor."""
    module = sys.modules.get('gymnasium.envs.classic_control.cartpole')
    if module and isinstance(core, module.CartPoleEnv):
        derived = {
            'total_mass': core.masspole + core.masscart,
            'polemass_length': core.masspole * core.length,
        }
        vars(core).update({name: derived[name] for name in derived if name not in varied})

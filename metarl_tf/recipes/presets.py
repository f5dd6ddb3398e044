"""The methods that the command knows, and what it adds to each one's own defaults.

Both follow from the classes: every algorithm that `metarl_tf.algos` exports has a name here, and
its `preset` says how it is run. `--set` changes any key of a preset. `normalize` holds the
arguments of that wrapper; `n_train_tasks` is how many tasks of a family are trained on;
`batch_size` is that of `TFTrainer.train`; and `epochs` is the default of `--epochs`.
"""

import importlib.util
import pkgutil
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from metarl_tf import algos
from metarl_tf.algorithm import Algorithm, Preset
from metarl_tf.core import checks
from metarl_tf.memories.choosing import BUILT_IN
from metarl_tf.recipes.syntax import split_commas
from metarl_tf.tasks.wrapping import SCALED


def _is_method(value: Any) -> bool:
    is_algorithm = isinstance(value, type) and issubclass(value, Algorithm)
    return is_algorithm and value is not Algorithm and value.preset is not None


def _built_in_name(cls: type) -> str:
    """Return 'rl2-ppo' for `RL2PPO`."""
    return re.sub(r'(?<=.)(ppo|trpo|sac|bc)$', r'-\1', cls.__name__.lower())


def built_in_methods() -> dict[str, Any]:
    """Return the library's methods by their names, in the order of `metarl_tf.algos.__all__`."""
    exported = (getattr(algos, name) for name in algos.__all__)
    return {_built_in_name(cls): cls for cls in exported if _is_method(cls)}


class Method(NamedTuple):
    """An algorithm with some settings, under a label.

    Attributes:
        algo: A built-in name, `module:Class`, a class, or a function of `task_sampler`.
        items: Its own settings, as for `--set`.
    """

    label: str
    algo: Any
    items: tuple[str, ...] = ()


def read_method(text: str, other_names: Collection[str] = ()) -> Method:
    """Read `LABEL=NAME(KEY=VALUE, ...)`, of which only the name is needed.

    The name is `module:Class`, built in or one of `other_names`. The last two may be followed by a
    colon and a memory, in place of the brackets.
    """
    label, call = '', text.strip()
    if '=' in call.partition('(')[0]:
        label, _, call = (part.strip() for part in call.partition('='))
    name, _, memory = call.partition(':')
    if memory and name in (*PRESETS, *other_names) and not _is_in_module(name, memory):
        return Method(label or call, name, (f'memory={memory}',))
    if not (found := re.fullmatch(r'([\w.:-]+)\s*(?:\((.*)\))?', call)):
        raise ValueError(
            "A method is written like rl2-ppo, 'short=rl2-ppo(discount=0.9)' or module:Class, with "
            f'no path, but got {text!r}.'
        )
    items = split_commas(found[2] or '')
    if not all('=' in item for item in items):
        raise ValueError(f'Write each setting of a method as KEY=VALUE, but got {text!r}.')
    return Method(label or call, found[1], tuple(items))


def _is_in_module(name: str, rest: str) -> bool:
    """Return whether a user has a module of a method's name, and what follows is not a memory."""
    is_memory = ':' in rest or rest.partition('(')[0].strip().lower() in BUILT_IN
    return not is_memory and importlib.util.find_spec(name) is not None


class _Function:
    """A user's function from a task sampler to an algorithm, which stands in for a class."""

    preset = Preset()
    misfit = Algorithm.misfit

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, task_sampler: Any) -> Any:
        if 'task_sampler' in checks.parameters(self._function):
            return self._function(task_sampler=task_sampler)
        return self._function(task_sampler)


def method_class(algo: Any) -> Any:
    """Return the class that a `Method`'s `algo` stands for."""
    if isinstance(algo, str) and ':' not in algo:
        methods = built_in_methods()
        if algo not in methods:
            raise ValueError(
                f'ALGO must be module:Class, or one of {", ".join(map(repr, methods))}, but got '
                f'{algo!r}.{checks.suggestion(algo, methods)}'
            )
        return methods[algo]
    found = pkgutil.resolve_name(algo) if isinstance(algo, str) else algo
    if callable(found) and not isinstance(found, type):
        return _Function(found)
    if not _is_method(found):
        raise TypeError(
            f'{name_of(algo)} must be a subclass of metarl_tf.algos.Algorithm that has a preset, '
            f'or a function of task_sampler, but is {found!r}.'
        )
    return found


def is_a(algo: Any, kind: Any) -> bool:
    """Return whether a `Method`'s `algo` is a class of some kind, however it is named."""
    cls = method_class(algo)
    return isinstance(cls, type) and issubclass(cls, kind)


def name_of(algo: Any) -> str:
    """Return a `Method`'s `algo` as text."""
    if isinstance(algo, str):
        return algo
    named = algo if hasattr(algo, '__qualname__') else type(algo)
    return f'{named.__module__}:{named.__qualname__}'


def is_meta_learner(cls: type) -> bool:
    """Return whether a method is given a family of tasks."""
    return 'task_sampler' in checks.parameters(cls)


def _settings_in_preset(cls: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {'epochs': cls.preset.epochs}
    if not (is_meta_learner(cls) or 'trials' in checks.parameters(cls)):
        if 'batch_size' not in checks.parameters(cls):
            settings['batch_size'] = cls.preset.batch_size
        if cls.preset.normalizes:
            settings['normalize'] = dict(SCALED)
    if cls.preset.multi_task:
        settings['n_train_tasks'] = cls.preset.n_train_tasks
    return settings


PRESETS = {name: _settings_in_preset(cls) for name, cls in built_in_methods().items()}


def preset_of(algo: Any) -> dict[str, Any]:
    """Return the settings that a run of a method starts from, before `--set`."""
    return dict(PRESETS.get(name_of(algo)) or _settings_in_preset(method_class(algo)))

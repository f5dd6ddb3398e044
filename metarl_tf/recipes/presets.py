"""The methods that the command knows, and what it adds to each one's own defaults.

Both follow from the classes: every algorithm that `metarl_tf.algos` exports has a name here, and
its `preset` says how it is run. `--set` changes any key of a preset. `normalize` holds the
arguments of that wrapper; `n_train_tasks` is how many tasks of a family are trained on;
`batch_size` is that of `TFTrainer.train`; and `epochs` is the default of `--epochs`.
"""

import pkgutil
import re
from typing import Any

from metarl_tf import algos
from metarl_tf.algorithm import Algorithm
from metarl_tf.core import checks
from metarl_tf.tasks.wrapping import SCALED


def _is_method(value: Any) -> bool:
    is_algorithm = isinstance(value, type) and issubclass(value, Algorithm)
    return is_algorithm and value is not Algorithm and value.preset is not None


def _name_of(cls: type) -> str:
    """Return 'rl2-ppo' for `RL2PPO`."""
    return re.sub(r'(?<=.)(ppo|trpo|sac|bc)$', r'-\1', cls.__name__.lower())


def built_in_methods() -> dict[str, Any]:
    """Return the library's methods by their names, in the order of `metarl_tf.algos.__all__`."""
    exported = (getattr(algos, name) for name in algos.__all__)
    return {_name_of(cls): cls for cls in exported if _is_method(cls)}


def method_class(name: str) -> Any:
    """Return the class that a built-in method's name or `module:Class` stands for."""
    if ':' not in name:
        methods = built_in_methods()
        if name not in methods:
            raise ValueError(
                f'ALGO must be module:Class, or one of {", ".join(map(repr, methods))}, but got '
                f'{name!r}.{checks.suggestion(name, methods)}'
            )
        return methods[name]
    cls = pkgutil.resolve_name(name)
    if not _is_method(cls):
        raise TypeError(
            f'{name} must be a subclass of metarl_tf.algos.Algorithm that has a preset, but is '
            f'{cls!r}.'
        )
    return cls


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


def preset_of(name: str) -> dict[str, Any]:
    """Return the settings that a run of a method starts from, before `--set`."""
    return dict(PRESETS.get(name) or _settings_in_preset(method_class(name)))

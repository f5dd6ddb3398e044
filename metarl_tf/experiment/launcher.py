"""`wrap_experiment`, which gives each call of a launcher a run folder of its own."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from metarl_tf.core import checks
from metarl_tf.core.files import check_folder
from metarl_tf.experiment.snapshotter import SnapshotConfig, StrPath


@dataclass(frozen=True)
class ExperimentContext(SnapshotConfig):
    """What a launcher gets as its first argument, to hand to `TFTrainer`.

    Attributes:
        parameters: The launcher's other arguments, which go into `variant.json`.
        launcher: The function itself, whose code is part of what the run is.
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    launcher: Callable[..., Any] | None = field(default=None, kw_only=True)


def wrap_experiment(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate a launcher, `f(ctxt, ...)`, so that it is called without its first argument.

    Use it bare or with options. A call can override the options with a dict as its only positional
    argument: `launcher({'log_dir': 'runs/a'}, seed=2)`.

    Args:
        function: The launcher.
        **options: `name` (by default the function's), `prefix` ('experiment'), `log_dir` (by
            default `data/local/<prefix>/<name>`), `name_parameters` ('passed' or 'all' adds the
            launcher's arguments to the name), `snapshot_mode`, `snapshot_gap`, `resume` and
            `ignore_edits` (see `SnapshotConfig`), and `use_existing_dir`. Unless that or `resume`
            is true, a folder in use gets a suffix: `_1`, `_2`...
    """
    _check_options(options)
    if function is None:
        return functools.partial(wrap_experiment, **options)
    signature = inspect.signature(function)
    name = getattr(function, '__name__', 'launcher')  # A partial has none.
    if not signature.parameters:
        raise TypeError(f'{name} must take the context, ctxt, as its first argument.')

    @functools.wraps(function)
    def launch(overrides: Mapping[str, Any] | None = None, /, **kwargs: Any) -> Any:
        if not isinstance(overrides, Mapping | None):
            raise TypeError(f'Pass the arguments of {name} by keyword.')
        bound = signature.bind(None, **kwargs)
        bound.apply_defaults()
        parameters = dict(list(bound.arguments.items())[1:])  # All but the context.
        chosen: dict[str, Any] = {'name': name} | options | _check_options(overrides)
        return function(_context(function, kwargs, parameters, **chosen), **kwargs)

    launch.is_launcher = True  # type: ignore[attr-defined]
    return launch


def _check_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    return checks.keywords('wrap_experiment', options, _context)


@checks.with_flags
def _context(
    launcher: Callable[..., Any],
    passed: Mapping[str, Any],
    parameters: Mapping[str, Any],
    /,
    *,
    name: str,
    prefix: str = 'experiment',
    log_dir: StrPath | None = None,
    name_parameters: str | None = None,
    snapshot_mode: str = 'last',
    snapshot_gap: int = 1,
    use_existing_dir: bool = False,
    resume: bool = False,
    ignore_edits: bool = False,
) -> ExperimentContext:
    """Make the folder of one call of a launcher. `parameters` are `passed` with the defaults."""
    resuming = {'resume': resume, 'ignore_edits': ignore_edits}
    SnapshotConfig('', snapshot_mode, snapshot_gap, **resuming)  # Checked before a folder is made.
    if name_parameters is not None:
        kind = checks.choice('name_parameters', name_parameters, ('passed', 'all'))
        pairs = (passed if kind == 'passed' else parameters).items()
        name += ''.join(re.sub(r'[^\w.=+-]', '-', f'_{key}={value}') for key, value in pairs)
    base = Path('data', 'local', prefix, name) if log_dir is None else Path(log_dir)
    base = base.expanduser().absolute()
    check_folder('log_dir', base if use_existing_dir or resume else base.parent)
    for number in itertools.count():
        folder = base.with_name(f'{base.name}_{number}') if number else base
        try:
            folder.mkdir(parents=True, exist_ok=use_existing_dir or resume)
            break
        except FileExistsError:
            # An empty folder that the user named was made for this run.
            if log_dir is not None and not number and folder.is_dir() and not any(folder.iterdir()):
                break
    return ExperimentContext(
        str(folder), snapshot_mode, snapshot_gap, parameters, launcher=launcher, **resuming
    )

"""Which envs `evaluate` and `render` build on the word of a run's `variant.json` alone.

Those are the built-in families, and registered Gymnasium ids with settings that are only numbers.
Any other name can be any function, and text can name a file or a module. The user must give these.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metarl_tf import envs
from metarl_tf.recipes.syntax import merged, parse_settings, parse_value, parse_variations

_FAMILIES = {
    name
    for name in envs.__all__
    if getattr(envs, name).__module__.startswith(f'{envs.__name__}.families.')
}


def check_stored_env(
    run: Path,
    stored: Mapping[str, Any],
    env: str | None,
    vary: Sequence[str],
    settings: Sequence[str],
) -> None:
    """Refuse what a run says of its env, where that may run code and the user has not said it too.

    Args:
        run: The run folder.
        stored: The options of the `train` command that it claims to come from.
        env: The user's `--env`.
        vary: The user's `--vary`.
        settings: The user's `--set`.
    """
    name = stored.get('env', '')
    if not stored or env not in (None, name):
        return
    flags = []
    if name not in _FAMILIES:
        if env is None and (':' in name or name in envs.__all__):
            flags += ['--env', name]
        flags += _flags('--set', _text_arguments(stored.get('set', ()), settings))
    if not vary and not all(map(_is_plain_variation, stored.get('vary', ()))):
        flags += _flags('--vary', stored['vary'])
    if flags:
        shown = shlex.join(flag if flag.isprintable() else ascii(flag) for flag in flags)
        raise ValueError(
            f'The env that {run} names may run code or open files, so it must be on the command '
            f'line too. If you trust it, add: {shown}'
        )


def _text_arguments(stored: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return `--set` items for the env's stored arguments that hold text, and are not given."""
    own = parse_settings(given).get('env', {})
    arguments = merged(parse_settings(stored), {'env': own})['env']
    if not (isinstance(own, dict) and isinstance(arguments, dict)):
        return []  # Building the env refuses that.
    return [
        f'env.{key}={_as_text(value)}'
        for key, value in arguments.items()
        if not _is_numbers(value) and own.get(key) != value
    ]


def _is_plain_variation(item: str) -> bool:
    """Return whether an item of `--vary` gives numbers to an attribute, and not to Python's own."""
    if '=' not in item:  # It calls a method.
        return False
    found = parse_variations([item])
    return '__' not in item and (_is_numbers(found) or 'action_wiring' in found.attributes)


def _is_numbers(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_numbers, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float | None)


def _as_text(value: Any) -> str:
    """Invert `parse_value`."""
    return value if isinstance(value, str) and parse_value(value.strip()) == value else repr(value)


def _flags(option: str, items: Sequence[str]) -> list[str]:
    return [word for item in items for word in (option, item)]

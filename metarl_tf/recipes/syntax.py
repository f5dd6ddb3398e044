"""The text of `--set`, `--vary` and `--methods`."""

import ast
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from metarl_tf.envs import Shared

_WORDS = {'true': True, 'false': False, 'none': None, 'null': None}
_GROUPS = {'policy_args': 'policy', 'normalize_args': 'normalize'}
"""An algorithm's own names for two groups of settings. Either name sets the same entries."""

_ARGUMENT = 'env.'
_VARY = 'NAME=LOW:HIGH, NAME=LOW:HIGH:shared or NAME=A,B,C, with *= in place of = for factors'


def parse_value(text: str) -> Any:
    """Return a Python literal's value, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return text


def parse_settings(items: Iterable[str]) -> dict[str, Any]:
    """Return `KEY=VALUE` items as a dict. A key with dots sets an entry of a nested one."""
    settings: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition('=')
        first, *others = key.strip().split('.')
        *groups, name = parts = [_GROUPS.get(first, first), *others]
        if not (equals and all(map(str.isidentifier, parts))):
            raise ValueError(f'--set takes KEY=VALUE, such as discount=0.95, but got {item!r}.')
        entry = {name: parse_value(text.strip())}
        for group in reversed(groups):
            entry = {group: entry}
        settings = merged(settings, entry)
    return settings


def merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return nested dicts as one, in which the second's values win."""
    both = (k for k in first if isinstance(first[k], dict) and isinstance(second.get(k), dict))
    return first | second | {key: merged(first[key], second[key]) for key in both}


def split_commas(text: str) -> list[str]:
    """Return the parts of a list that are between commas outside all brackets."""
    parts, depth = [''], 0
    for character in text:
        depth += (character in '([{') - (character in ')]}')
        if character == ',' and depth == 0:
            parts.append('')
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def varied_path(item: str) -> str:
    """Return the attribute that an item of `--vary` is about."""
    return item.partition('=')[0].strip().removesuffix('*').strip()


def check_commas(items: Iterable[str]) -> None:
    """Refuse a range with a bare comma, such as 0,1:0,3, which may be meant for 0.1:0.3."""
    for item in items:
        text = item.partition('=')[2]
        if ':' in text and ',' in re.sub(r'[(\[].*?[)\]](?=\s*(:|$))', '', text):
            raise ValueError(
                f'--vary got a comma in the range {text!r}. Write decimals with a point, as in '
                '0.1:0.3, and the bounds of an array in brackets, as in [0,1]:[2,3].'
            )


class Variations(NamedTuple):
    """What the items of `--vary` stand for: arguments of `VaryAttributes` and `VaryArguments`."""

    attributes: dict[str, Any]
    factors: dict[str, Any]
    then: str | None
    arguments: dict[str, Any]


def parse_variations(items: Iterable[str]) -> Variations:
    """Read the items of `--vary`."""
    items = [item.strip() for item in items]
    calls = [item for item in items if item.endswith('()') and '=' not in item]
    attributes: dict[str, Any] = {}
    factors: dict[str, Any] = {}
    for item in (item for item in items if item not in calls):
        name, _, text = (part.strip() for part in item.partition('='))
        path = varied_path(item)
        if path in attributes | factors:
            raise ValueError(f'--vary has {path} twice. Give it once.')
        is_words = path == 'action_wiring' and text[:1].isalpha()
        source = text if is_words else _parse_source(text)
        if not (path and text and source):
            raise ValueError(f'--vary takes {_VARY}, but got {item!r}.')
        if name.endswith('*') and path.startswith(_ARGUMENT):
            raise ValueError(f'An argument has no first value to multiply, so use = in {item!r}.')
        target = factors if name.endswith('*') else attributes
        target[path] = source
    of_constructor = [path for path in attributes if path.startswith(_ARGUMENT)]
    arguments = {path.removeprefix(_ARGUMENT): attributes.pop(path) for path in of_constructor}
    if len(calls) > 1 or (calls and not (attributes or factors)):
        raise ValueError(f'--vary calls one method, after it sets some attributes; got {items}.')
    return Variations(
        attributes, factors, calls[0].removesuffix('()') if calls else None, arguments
    )


def _parse_source(text: str) -> Any:
    """Return the choices, the range or the `Shared` range that text stands for, or else None."""
    parts = [parse_value(part.strip()) for part in text.split(':')]
    if len(parts) == 1:
        if isinstance(parts[0], tuple | list):
            return list(parts[0])
        return [parse_value(choice) for choice in text.split(',')]
    low, high, *rest = parts
    if isinstance(low, str) or isinstance(high, str):
        return None
    if rest == ['shared']:
        return Shared(low, high)
    return None if rest else (low, high)

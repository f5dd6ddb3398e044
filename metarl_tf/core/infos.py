"""Turning envs' `info` dicts, whose keys come and go, into aligned arrays."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Infos = dict[str, Any]
"""Arrays with a common first axis, or nested dicts of them."""

_IMMUTABLE = frozenset({float, int, bool, str, type(None), np.float64, np.float32, np.bool_})


def freeze(info: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy of one step's info that the env cannot change afterwards."""
    if not info:
        return {}
    return {k: v if type(v) in _IMMUTABLE else _freeze_value(v) for k, v in info.items()}


def _freeze_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return freeze(value)
    return copy.copy(value) if isinstance(value, np.ndarray | list) else value


def stack(infos: Sequence[Mapping[str, Any]]) -> Infos:
    """Return one array for each key. Steps that lack a key get NaN, False, 0 or None, by dtype."""
    keys = dict.fromkeys(itertools.chain.from_iterable(infos))
    return {key: _column([info.get(key) for info in infos]) for key in keys}


def _column(values: list[Any]) -> Any:
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, dict) for value in present):
        return stack([value or {} for value in values])
    try:
        array = np.array(present)
    except ValueError:  # The values differ in shape.
        array = np.empty(0, object)
    if not present or array.dtype.kind not in 'biuf':
        return objects(values)
    if len(present) == len(values):
        return array
    column = _blank(array, len(values))
    column[[value is not None for value in values]] = array
    return column


def concatenate(parts: Sequence[Infos], sizes: Sequence[int]) -> Infos:
    """Join infos of the given sizes, filling the gaps as `stack` does."""
    joined: Infos = {}
    for key in dict.fromkeys(key for part in parts for key in part):
        given = [part.get(key) for part in parts]
        present = [column for column in given if column is not None and not _is_blank(column)]
        if not present:
            joined[key] = np.full(sum(sizes), None)
            continue
        if all(isinstance(value, dict) for value in present):
            joined[key] = concatenate([x if isinstance(x, dict) else {} for x in given], sizes)
            continue
        like = present[0] if isinstance(present[0], np.ndarray) else objects([])
        columns = [
            _blank(like, size) if column is None or _is_blank(column) else _rows(column, size)
            for column, size in zip(given, sizes, strict=True)
        ]
        try:
            joined[key] = np.concatenate(columns)
        except ValueError:  # The parts differ in shape.
            joined[key] = objects([row for column in columns for row in column])
    return joined


def objects(values: Sequence[Any]) -> np.ndarray:
    """Return a one-dimensional array of the values, whatever they are."""
    return np.fromiter(values, object, len(values))


def _rows(column: Any, size: int) -> np.ndarray:
    if not isinstance(column, dict):
        return column
    parts = {key: _rows(part, size) for key, part in column.items()}
    return objects([{key: part[i] for key, part in parts.items()} for i in range(size)])


def _is_blank(column: Any) -> bool:
    """Return whether it holds nothing but None, which says nothing of the column's type."""
    is_objects = isinstance(column, np.ndarray) and column.dtype.kind == 'O'
    return is_objects and all(value is None for value in column)


def _blank(like: np.ndarray, size: int) -> np.ndarray:
    fill = {'f': np.nan, 'O': None, 'U': ''}.get(like.dtype.kind, 0)
    return np.full((size, *like.shape[1:]), fill, like.dtype)

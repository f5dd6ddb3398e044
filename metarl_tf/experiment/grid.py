"""The points of a sweep, and the names of their folders."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks
from metarl_tf.describing import as_json

MAX_RUNS = 100_000


def grid_points(grid: Any, seeds: Sequence[int]) -> dict[str, dict[str, Any]]:
    """Return the arguments of each run, with its seed, by the path of its folder in the sweep's."""
    if not _is_list(seeds) or not len(seeds):
        raise TypeError(f'seeds must be a list of integers, such as [1, 2, 3]; got {seeds!r}.')
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if not _is_list(values) or not len(values):
                raise TypeError(f'grid[{name!r}] must be a list of values, but got {values!r}.')
        size = math.prod(map(len, grid.values()))
        settings: Any = (dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values()))
    elif _is_list(grid) and grid and all(isinstance(point, Mapping) for point in grid):
        size = len(grid)
        settings = grid
    else:
        raise TypeError(f'grid must be a dict of lists, or a list of dicts, but got {grid!r}.')
    checks.count('The number of runs', size * len(seeds), maximum=MAX_RUNS)
    seeds = [checks.count('Each of seeds', seed, 0, 2**32 - 1) for seed in seeds]

    points: dict[str, dict[str, Any]] = {}
    for setting in settings:
        if 'seed' in setting:
            raise ValueError('Give the seeds as seeds=, not in the grid.')
        for seed in seeds:
            name = f'{folder_name(setting)}/seed={seed}'
            if name in points:
                raise ValueError(
                    f'Two runs would share the folder {name}. Leave out repeats, and put names in '
                    'the grid in place of objects that print alike.'
                )
            points[name] = {**setting, 'seed': seed}
    return points


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str | bytes)


def folder_name(setting: Mapping[str, Any]) -> str:
    """Return a name that is the same at every call, and is safe on any file system."""
    described = dict(sorted(as_json(setting).items()))
    text = ','.join(f'{name}={value}' for name, value in described.items()) or 'default'
    if ' at 0x' in text:
        raise ValueError(
            f'{text} would have another name the next time. Put names in the grid, and look the '
            'objects up in the launcher.'
        )
    safe = re.sub(r'[^\w.,=+-]+', '_', text, flags=re.ASCII)[:100]
    digest = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:8]
    return text if safe == text else f'{safe}-{digest}'

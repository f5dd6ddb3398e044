"""Finding runs, and grouping those that differ only by their seed."""

import collections
import functools
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metarl_tf.analysis.progress import read_progress
from metarl_tf.analysis.tables import respelled
from metarl_tf.core import checks, identity
from metarl_tf.core.files import META_TEST, PROGRESS, RECORD, VARIANT, VARIED

MAX_RUNS = 10_000

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SEED_SUFFIX = re.compile(r'([/_,-]?seed[=_-]?\d+|[/_-]s?\d+|^\d+)$')


@dataclass
class RunRecord:
    """What a run folder holds.

    Attributes:
        name: Its path, from the folder that all the runs are in.
        file: Its table of progress.
        progress: One row an epoch.
        variant: What `variant.json` holds. Empty if there is none.
        tests: The arrays of its latest evaluation on test tasks, if it has one.
        group: The name of the runs that differ from it only by their seed.
    """

    name: str
    file: Path
    progress: pd.DataFrame
    variant: dict[str, Any]
    tests: dict[str, np.ndarray] | None
    group: str = ''

    def with_spellings(self, columns: Iterable[str]) -> 'RunRecord':
        """Return the run with these names for the columns that it has in another letter case."""
        names = respelled([*self.progress], columns)
        return replace(self, progress=self.progress.set_axis(names, axis='columns'))

    @property
    def seed(self) -> Any:
        """The run seed, if it is known."""
        return self.variant.get('seed')

    @property
    def varied(self) -> dict[str, Any]:
        """The [low, high] of each attribute that was varied in training."""
        pairs = ((key.partition('.'), text) for key, text in _flatten(self.variant))
        return {path: json.loads(text) for (group, _, path), text in pairs if group == VARIED}

    @functools.cached_property
    def essentials(self) -> dict[str, Any]:
        """The settings that bear on what is learned, flat, with dots in the keys."""
        return {key: x for key, x in _flatten(self.variant) if identity.is_essential(key)}


@checks.with_flags
def load_runs(*paths: Paths, ignore_edits: bool = False) -> pd.DataFrame:
    """Return the epochs of some runs as one frame, with their `run`, `group` and `seed`.

    A run has only the rows that it has logged, and NaN in the columns that it lacks.

    Args:
        *paths: Run folders, folders with runs beneath them, or CSV files; or lists of those.
        ignore_edits: Group runs although their launchers, their envs or the code of those differ.
    """
    frames = []
    for run in read_runs(*paths, ignore_edits=ignore_edits):
        labels = {'run': run.name, 'group': run.group, 'seed': run.seed}
        logged = run.progress.rename(columns={name: f'logged/{name}' for name in labels})
        frames.append(pd.concat([pd.DataFrame(labels, logged.index), logged], axis=1))
    return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)


def read_runs(*paths: Paths, ignore_edits: bool = False) -> list[RunRecord]:
    """Return the runs at some paths, each once, with their groups."""
    given = [x for each in paths for x in ([each] if isinstance(each, str | os.PathLike) else each)]
    files: dict[Path, Path] = {}
    named = set()
    for each in given:
        path = Path(os.path.abspath(Path(each).expanduser()))  # noqa: PTH100
        if not path.exists():
            raise FileNotFoundError(f'There is no {path}.')
        named.add(path)
        found = [path] if path.is_file() else list(_find(path))
        if not found:
            raise FileNotFoundError(f'There is no {PROGRESS} in {path} or beneath it.')
        files |= {file.resolve(): file for file in found}
    if not 0 < len(files) <= MAX_RUNS:
        raise ValueError(f'Give from 1 to {MAX_RUNS:,} runs, not {len(files):,}.')

    places = {f: f.parent if f.name == PROGRESS else f.with_suffix('') for f in files.values()}
    root = os.path.commonpath([place.parent for place in places.values()])
    runs = [
        _read(file, place.relative_to(root).as_posix(), is_named=file in named)
        for file, place in places.items()
    ]
    _group(runs, Path(root).name, ignore_edits)
    return runs


def groups_of(runs: Iterable[RunRecord]) -> dict[str, list[RunRecord]]:
    """Return runs by the name of their group."""
    groups = collections.defaultdict(list)
    for run in runs:
        groups[run.group].append(run)
    return dict(groups)


def read_test(path: Path) -> dict[str, np.ndarray] | None:
    """Return the arrays that `MetaTestResult.save` wrote, and all `returns` as one."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            returns = [arrays[f'{kind}_returns'] for kind in ('exploration', 'test')]
            return dict(arrays) | {'returns': np.concatenate(returns, axis=1)}
    except (ValueError, KeyError, OSError, EOFError, zipfile.BadZipFile):
        warnings.warn(f'{path} is left out: it is damaged or half written.', stacklevel=2)
        return None


def _find(folder: Path) -> Iterator[Path]:
    seen = set(folder.resolve().parents)  # A link that leads back up is a loop.
    for place, folders, names in os.walk(folder, followlinks=True):
        here = Path(place)
        real = Path(place).resolve()
        if real in seen or PROGRESS in names:
            folders.clear()  # What a run has moved aside is in there.
            if real not in seen:
                yield here / PROGRESS
        else:
            for name in names:
                if not (here / name).exists():
                    warnings.warn(f'{here / name} is left out: it is a broken link.', stacklevel=2)
        seen.add(real)
        folders[:] = [path.name for path in sorted((here / x for x in folders), key=_order)]


def _order(path: Path) -> tuple[Any, ...]:
    """Sort numbers by their value. Links go last, so that `latest` does not rename a run."""
    parts = [int(part) if part.isdecimal() else part for part in re.split(r'(\d+)', path.name)]
    return path.is_symlink(), *parts


def _read(file: Path, name: str, *, is_named: bool) -> RunRecord:
    """Read a run. Its own record counts, unless the user has named the CSV file itself."""
    is_folder = file.name == PROGRESS
    variant = _read_variant(file.with_name(VARIANT)) if is_folder else {}
    tests = _read_tests(file.with_name(META_TEST)) if is_folder else None
    record = file.with_name(RECORD)
    progress = read_progress(record if record.exists() and not is_named else file)
    return RunRecord(name.encode(errors='replace').decode(), file, progress, variant, tests)


def _read_variant(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        warnings.warn(f'{path} is left out: it is not JSON settings ({error}).', stacklevel=2)
        return {}


def _flatten(settings: Mapping[str, Any], prefix: str = '') -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f'{prefix}{key}.')
        elif isinstance(value, str | list):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key, re.sub(r' at 0x[0-9a-f]+', '', text)
        else:
            yield prefix + key, value


def _read_tests(folder: Path) -> dict[str, np.ndarray] | None:
    paths = sorted(folder.glob('epoch_*.npz'), key=lambda path: path.stem, reverse=True)
    return next(filter(None, map(read_test, paths)), None)


def _alike(runs: list[RunRecord], ignore_edits: bool) -> list[list[RunRecord]]:
    """Return the sets of runs that are the same run but for their seed."""
    equal = collections.defaultdict(list)  # So that most runs need no comparing.
    for run in runs:
        equal[json.dumps(run.essentials, sort_keys=True)].append(run)
    sets: list[list[RunRecord]] = []
    for members in equal.values():
        for known in sets:
            first, other = known[0].variant, members[0].variant
            # An earlier release recorded no code, and less of the rest.
            is_mixed = ('code' in first) != ('code' in other)
            options = {'ignore_edits': ignore_edits or is_mixed, 'shared_only': is_mixed}
            if not any(identity.differences(first, other, any_seed=True, **options)):
                known += members
                break
        else:
            sets.append(members)
    return sets


def _group(runs: list[RunRecord], root: str, ignore_edits: bool) -> None:
    """Give each run its group, by its settings.

    Where the settings are unknown, or alike runs share a seed, the folders' names decide too.
    """
    stems = {run.name: _SEED_SUFFIX.sub('', run.name) or root for run in runs}
    groups = collections.defaultdict(list)
    for number, members in enumerate(_alike(runs, ignore_edits)):
        seeds = {json.dumps(run.seed) for run in members}
        trusted = members[0].essentials and len(seeds) == len(members)
        for run in members:
            groups[number, None if trusted else stems[run.name]].append(run)

    def label(members: list[RunRecord]) -> str:
        names = list(dict.fromkeys(stems[run.name] for run in members))
        return ', '.join(names if len(names) <= 2 else [*names[:2], '...'])

    shared = collections.Counter(map(label, groups.values()))
    for members in groups.values():
        for run in members:
            run.group = label(members) if shared[label(members)] == 1 else members[0].name

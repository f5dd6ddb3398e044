"""Keeping a comparison's folder to runs that had the same terms, the same budget and one test."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from metarl_tf.analysis.runs import read_runs
from metarl_tf.analysis.tasks import last_value
from metarl_tf.core import identity
from metarl_tf.core.files import PROGRESS, STEPS, read_variant, replace_synced
from metarl_tf.experiment.grid import folder_name
from metarl_tf.experiment.snapshotter import stored_snapshots
from metarl_tf.experiment.sweeps import stored_outcome

TERMS = 'comparison.json'


def claim(
    root: Path, terms: dict[str, Any], methods: Mapping[str, dict[str, Any]], ignore_edits: bool
) -> None:
    """Write down the terms and each method's record, and refuse a folder whose runs had others.

    A method is not compared until one of its runs has a result or a snapshot.
    """
    before = _stored_terms(root)
    path = root / TERMS
    if not before and path.exists():
        raise ValueError(
            f'{path} is not the terms of a comparison, so it is kept. Move it away, or write to '
            'another folder.'
        )
    begun = {
        name: x for name, x in before.items() if isinstance(x, dict) and _has_begun(root, name)
    }
    for name, record in begun.items():
        stored = {key: before.get(key) for key in terms} | record
        now = terms | methods.get(name, record)
        if 'code' not in record:  # An earlier release kept only the command's own words.
            stored, now = ({key: each[key] for key in (*terms, 'set')} for each in (stored, now))
        found = list(identity.differences(stored, now, ignore_edits=ignore_edits))
        if 'code' not in record and name in methods:
            found += _changed_defaults(root, name, methods[name]['algo'])
        if found:
            raise ValueError(f'{root} holds other runs of {name}: {identity.explain(found)}')
    root.mkdir(parents=True, exist_ok=True)
    replace_synced(path, json.dumps({**terms, **begun, **methods}, indent=2).encode())


def check_as_scored(run: Path, n_tests: int) -> None:
    """Refuse a finished run that has been trained or tested again since, as a script can do."""
    if (outcome := stored_outcome(run)) is None:
        return
    if (run / PROGRESS).exists():
        (record,) = read_runs(run)
        n_tasks = len(record.tests['returns']) if record.tests else 0
        if last_value(record, STEPS) == outcome.get(STEPS) and n_tasks == n_tests:
            return
    raise ValueError(
        f'{run} has changed since it finished, so it has not had the same budget and test as the '
        'other runs. Move that folder away, and repeat the command to do the run again.'
    )


def check_not_compared(run: Path) -> None:
    """Refuse to train in the folder of one of a comparison's runs."""
    method = run.expanduser().resolve().parent
    if method.name.startswith('method=') and _stored_terms(method.parent):
        raise ValueError(
            f'{run} belongs to the comparison in {method.parent}, whose runs must all have the '
            'same budget and test. To finish it, repeat the compare command. To train its agent '
            f'further, give train --from {run} and another folder.'
        )


def _changed_defaults(
    root: Path, method: str, settings: dict[str, Any]
) -> Iterator[identity.Difference]:
    """Yield the numbers and flags in which a method's stored runs differ from its settings."""
    now = {name: x for name, x in settings.items() if isinstance(x, int | float)}
    for run in _runs_of(root, method):
        stored = read_variant(run).get('algo', {})
        before = {name: x for name, x in stored.items() if isinstance(x, int | float)}
        yield from identity.differences({'algo': before}, {'algo': now}, shared_only=True)


def _runs_of(root: Path, method: str) -> Iterator[Path]:
    return (root / folder_name({'method': method})).glob('seed=*')


def _has_begun(root: Path, method: str) -> bool:
    runs = _runs_of(root, method)
    return any(stored_outcome(run) or stored_snapshots(run, 'epoch') for run in runs)


def _stored_terms(root: Path) -> dict[str, Any]:
    """Return the terms of the comparison in a folder: none, if it holds no comparison."""
    with contextlib.suppress(OSError, ValueError):
        terms = json.loads((root / TERMS).read_bytes())
        if isinstance(terms, dict) and terms.keys() >= {'env', 'test_vary', 'n_tests'}:
            return terms
    return {}

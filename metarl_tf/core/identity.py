"""Whether two runs are the same run.

A run's *record* is JSON data, such as `variant.json`. Sweeps, comparisons, `resume=True` and
reports all compare records with `differences`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

Record = Mapping[str, Any]

_ABSENT: Any = object()

_INCIDENTAL = re.compile(
    r'(run_id|n_epochs|budget|runtime|snapshots|versions|parameters\.from|warm_start\.run_dir'
    r'|sampler\.(class|arguments\.(n_workers|\w*timeout|max_retries|address|cpus_per_worker))'
    r'|(parameters|launcher|code|algo\.meta_evaluator)(\..+)?'
    r'\.((n_|num_)?epochs|n_workers|sampler_cls|sampler_args|show_progress))(\..+)?',
    re.IGNORECASE,
)
"""The keys that say how long a run is and where it runs, which make it no other run."""

_FROM_THE_SEED = re.compile(
    r'(.+\.)?(seed|drawn_tasks|written_seeds(\.\d+)?)|warm_start\.run_id', re.IGNORECASE
)
"""What differs between the seeds of one run. Only a report's groups overlook it."""

_EDITABLE = re.compile(
    r'(code|launcher|parameters|envs?|wrappers|drawn_tasks|warm_start'
    r'|algo\.(task_sampler|meta_evaluator|eval_env|env))(\..+)?'
)
"""The keys that `ignore_edits` waives. An algorithm's other settings always matter."""

_SCHEDULE = re.compile(r'.+\.decay_(epochs|steps)')
_FUNCTION = re.compile(r'code\.(.+?)\.(instructions|integers|written_seeds)(\.\d+)?')


class Difference(NamedTuple):
    """One value that two records disagree on. Its `key` is its path, with dots."""

    key: str
    before: Any
    now: Any

    def __str__(self) -> str:
        name = self.key.removeprefix('code.')
        if function := _FUNCTION.fullmatch(self.key):
            return f'{function[1]} has been edited'
        if self.before is _ABSENT:
            return f'{name} is new'
        if self.now is _ABSENT:
            return f'{name} is gone'
        return f'{name} was {self.before!r:.60}, not {self.now!r:.60}'


def differences(
    before: Record,
    now: Record,
    *,
    ignore_edits: bool = False,
    any_seed: bool = False,
    shared_only: bool = False,
) -> Iterator[Difference]:
    """Yield what makes two records those of different runs. A longer run is the same run.

    Args:
        before: The record of a stored run.
        now: The record of the run that is asked for.
        ignore_edits: The user says that the launcher, the env and their code do what they did.
        any_seed: Take runs that differ only by their seed for the same.
        shared_only: Compare only what both records have, since one is known to be incomplete.
    """
    for found in _compare('', before, now, shared_only):
        is_excused = (
            _INCIDENTAL.fullmatch(found.key)
            or _follows_length(found, before, now)
            or (any_seed and _FROM_THE_SEED.fullmatch(found.key))
            or (ignore_edits and _EDITABLE.fullmatch(found.key))
        )
        if not is_excused:
            yield found


def explain(found: Iterable[Difference]) -> str:
    """Return the end of a refusal: what differs, and what the user can do."""
    found = sorted(found, key=lambda each: each.key.startswith('code.'))
    texts = list(dict.fromkeys(map(str, found)))
    listed = '; '.join(texts[:5])
    if len(texts) > 5:
        listed += f'; and {len(texts) - 5} more'
    advice = f'{listed}. Put that back, or use another folder.'
    if all(_EDITABLE.fullmatch(each.key) for each in found):
        advice += ' If that changes no result, say so with ignore_edits=True (--ignore-edits).'
    return advice


def is_essential(key: str) -> bool:
    """Return whether a value of a record bears on what is learned, whatever the seed."""
    return not (_INCIDENTAL.fullmatch(key) or _FROM_THE_SEED.fullmatch(key))


def _compare(key: str, before: Any, now: Any, shared_only: bool) -> Iterator[Difference]:
    if before == now:
        return
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if not (isinstance(before, Mapping) and isinstance(now, Mapping)):
        yield Difference(key, before, now)
    elif before.get('class') != now.get('class'):
        yield Difference(f'{key}.class', before.get('class'), now.get('class'))
    else:
        # An algorithm or a network may have gained or lost a setting in a later release.
        may_differ = shared_only or ('class' in before and not _EDITABLE.fullmatch(key))
        for name in {**before, **now}:
            if (name in before and name in now) or not may_differ:
                path = f'{key}.{name}' if key else name
                values = before.get(name, _ABSENT), now.get(name, _ABSENT)
                yield from _compare(path, *values, shared_only)


def _follows_length(found: Difference, before: Record, now: Record) -> bool:
    """Return whether a number has changed just as the run's length has, and so stands for it."""
    old_length, new_length = _length(before), _length(now)
    if not (old_length and type(found.before) is int and type(found.now) is int):
        return False
    if new_length and _SCHEDULE.fullmatch(found.key):
        return found.before * new_length == found.now * old_length
    # A sweep does not know the new length, which the trainer checks when the launcher runs.
    if found.before != old_length or new_length not in (found.now, None):
        return False
    if found.key.startswith(('launcher.', 'parameters.')):
        return True
    code = before['code'] if isinstance(before.get('code'), Mapping) else {}
    # These functions call `train`. The envs and lambdas that they define do not.
    trainers = [
        name for name, entry in code.items() if isinstance(entry, Mapping) and 'integers' in entry
    ]
    return any(
        found.key.startswith(f'code.{name}.') and not found.key.startswith(f'code.{name}.<locals>')
        for name in trainers
    )


def _length(record: Record) -> int | None:
    budget = record.get('budget')
    length = budget.get('steps') if isinstance(budget, Mapping) else record.get('n_epochs')
    return length if isinstance(length, int) else None

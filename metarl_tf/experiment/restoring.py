"""Bringing a run back from a snapshot: by building it anew, or into objects that exist."""

import inspect
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from metarl_tf.core import checks, runtime, seeding
from metarl_tf.experiment.run_state import REPLACEABLE, Progress, Run
from metarl_tf.experiment.snapshot import DamagedSnapshotError, Snapshot, SnapshotError
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.sampler import check_sampler_cls
from metarl_tf.saving import Saveable, get_state, set_state
from metarl_tf.saving.codec import Decoder, UnavailableError
from metarl_tf.tasks.samplers import is_stateless

_WHAT_IS_SAMPLED = inspect.signature(Sampler).parameters.keys() - {'n_workers'}
"""The arguments of a sampler that bear on its results. The others only say where it runs."""


def open_run(snapshot: Snapshot, replacements: Mapping[str, Any]) -> Decoder:
    """Return a snapshot's entries, with the algorithm built and the process set up as it was."""
    entries = snapshot.entries(trusted=True, replacements=replacements)
    if 'algo' not in snapshot.manifest['entries']:
        raise SnapshotError(f'{snapshot.folder} holds a policy alone. Open it with load_agent.')
    _match_threads(entries['runtime']['threads'])
    stored = snapshot.manifest['entries']
    for name in replacements:
        if name != 'env' and stored.get(name) is None:
            raise ValueError(f'The run has no {name} to replace.')
    for name in (name for name in ('policy', *REPLACEABLE, 'algo') if name in stored):
        try:
            entries[name]
        except (UnavailableError, DamagedSnapshotError) as error:
            remedy = f' Pass it again: restore(run_dir, {name}=...).' if name in REPLACEABLE else ''
            raise SnapshotError(
                f'The {name} of {snapshot.folder} cannot be restored: '
                f'{str(error).rstrip(".")}.{remedy}'
            ) from error
    if entries['algo'].policy is not entries['policy']:  # The algorithm built its own.
        set_state(entries['algo'].policy, get_state(entries['policy']))
    if not replacements.keys() & {'env', 'task_sampler'}:
        # These are the run's own envs, though `setup` may look at a task with other bounds.
        entries['algo'].policy.trained_under = None
    return entries


def moved_sampler(
    stored: Mapping[str, Any],
    sampler_cls: type[Sampler] | None,
    sampler_args: Mapping[str, Any] | None,
    n_workers: int | None,
) -> tuple[type[Sampler], dict[str, Any]]:
    """Return the class and arguments of a stored sampler, with the changes of `restore`."""
    sampler_cls, arguments = check_sampler_cls(sampler_cls or stored['class']), stored['arguments']
    if not issubclass(sampler_cls, stored['class']):
        arguments = {name: arguments[name] for name in arguments.keys() & _WHAT_IS_SAMPLED}
    given = checks.keywords('sampler_args', sampler_args, sampler_cls)
    for name in given.keys() & _WHAT_IS_SAMPLED:
        if given[name] != arguments.get(name):
            raise ValueError(f'{name} is part of the run, so sampler_args cannot change it.')
    return sampler_cls, arguments | given | ({} if n_workers is None else {'n_workers': n_workers})


def fill_run(run: Run, snapshot: Snapshot) -> None:
    """Load a snapshot's state into a run that has just been set up with the same settings."""
    nodes, algo = snapshot.manifest['entries'], run.algo
    live = {name: getattr(run.declared, name) for name in ('policy', *REPLACEABLE) if name != 'env'}
    entries = snapshot.entries(trusted=True, replacements=live | {'env': run.sampler.envs})
    stored_sampler, own = nodes['sampler']['arguments'], run.sampler.arguments
    states: list[tuple[Any, Any]] = []
    differences = [
        *match_settings(nodes['run']['seed'], run.seed, 'the seed', states),
        *match_settings(nodes['policy'], algo.policy, 'policy', states),
        *match_settings(nodes['algo'], algo, 'algo', states),
        *match_settings({k: stored_sampler[k] for k in ('seed', 'n_envs')}, own, 'sampler', states),
    ]
    if differences:
        raise SnapshotError(
            f'The run in {snapshot.folder.parent.parent} cannot be resumed, since it had other '
            f'settings: {"; ".join(differences[:5])}. Put them back, or use another folder.'
        )
    _match_threads(entries['runtime']['threads'])
    for target, state in states:
        set_state(target, entries.decode(state))
    # These two name no state, so all of theirs is taken from their pickles.
    if not isinstance(algo, Saveable):
        vars(algo).update(vars(entries['algo']))
    if live['task_sampler'] is not None and not is_stateless(live['task_sampler']):
        vars(live['task_sampler']).update(vars(entries.decode(nodes['task_sampler'])))
    set_state(run.sampler, entries.decode(nodes['sampler']['state']))
    set_state(seeding.root, entries['seeding'])
    run.progress = Progress(**entries['progress'])


def match_settings(node: Any, live: Any, path: str, states: list[tuple[Any, Any]]) -> list[str]:
    """Return how a stored value's plain settings differ from a live one's.

    Each object within it is added to `states`, with its stored state, after its own arguments.
    """
    kind = node.get('$') if isinstance(node, dict) else None
    if kind == 'object' and isinstance(live, Saveable):
        name = node['class'].get('name', '').rpartition(':')[2]
        if name != vars(type(live)).get('saved_as', type(live)).__name__:
            return [f'{path} was a {name}, not a {type(live).__name__}']
        found = match_settings(node['arguments'], live.arguments, path, states)
        states += [(live, node['state'])] if 'state' in node else []
        return found
    if kind not in (None, 'tuple'):
        return []
    node = node['items'] if kind == 'tuple' else node
    if isinstance(node, dict) and isinstance(live, Mapping):
        pairs = [(key, node[key], live.get(key)) for key in node]
    elif isinstance(node, list) and isinstance(live, list | tuple) and len(node) == len(live):
        pairs = list(zip(map(str, range(len(node))), node, live, strict=True))
    else:
        same = isinstance(live, type(None) | str | numbers.Number | np.generic) and node == live
        return [] if same else [f'{path} was {node!r:.60}, not {live!r:.60}']
    return [each for key, a, b in pairs for each in match_settings(a, b, f'{path}.{key}', states)]


def _match_threads(threads: int) -> None:
    if threads != (current := runtime.settings()['threads']):
        try:
            runtime.configure(threads=threads)
        except RuntimeError:
            warnings.warn(
                f'The run used {threads} threads and this process uses {current}, so it will not '
                f'repeat bit for bit. Call configure(threads={threads}) first.',
                stacklevel=4,
            )

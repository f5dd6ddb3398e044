"""Bringing a run back from a snapshot: by building it anew, or into objects that exist."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.algorithm import as_algorithm
from metarl_tf.core import checks, identity, runtime
from metarl_tf.core.files import read_variant
from metarl_tf.describing import Describer
from metarl_tf.experiment.in_place import fill, is_fillable
from metarl_tf.experiment.run_state import REPLACEABLE, Progress, Run
from metarl_tf.experiment.snapshot import DamagedSnapshotError, Snapshot, SnapshotError
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.sampler import Sampler
from metarl_tf.sampler.sampler import check_sampler_cls
from metarl_tf.saving import Saveable, get_state, set_state
from metarl_tf.saving.codec import Decoder, Encoder, UnavailableError
from metarl_tf.saving.migrations import reads_stacks_as_vectors, stacks_as_vectors
from metarl_tf.saving.state import SETTINGS
from metarl_tf.tasks import SetTaskSampler
from metarl_tf.tasks.earlier_pictures import StacksAsVectors
from metarl_tf.transforms import Pipeline
from metarl_tf.transforms.meaning import Meaning

_WHAT_IS_SAMPLED = inspect.signature(Sampler).parameters.keys() - {'n_workers'}
"""The arguments of a sampler that bear on its results. The others only say where it runs."""

_UNKNOWN: Any = object()

OR_RESTORE = 'Or go on with trainer.restore(run_dir), which builds all of the run as it was.'
"""A remedy that works even if this release's defaults would build other networks."""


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
    _read_trials(snapshot, entries)
    has_vectors = reads_stacks_as_vectors(stored, entries.decode)
    for name in ('policy', *REPLACEABLE, 'algo'):
        if name not in stored:
            continue
        try:
            with stacks_as_vectors(has_vectors):
                entries[name]  # This builds it.
        except (UnavailableError, DamagedSnapshotError) as error:
            remedy = f' Pass it again: restore(run_dir, {name}=...).' if name in REPLACEABLE else ''
            raise SnapshotError(
                f'The {name} of {snapshot.folder} cannot be restored: '
                f'{str(error).rstrip(".")}.{remedy}'
            ) from error
    algo = entries['algo']
    if has_vectors:
        _keep_stacks_as_vectors(algo)
    if algo.policy is not entries['policy']:  # The algorithm built its own.
        set_state(algo.policy, get_state(entries['policy']))
    algo.policy.trained_under, algo.policy.trained_on = stored_meaning(stored, entries.decode)
    if not replacements.keys() & {'env', 'task_sampler'}:
        # These are the run's own envs, though `setup` may look at a task with other bounds.
        algo.policy.trained_on = None
        if isinstance(getattr(algo, 'replay_buffer', None), PathBuffer):
            algo.replay_buffer.units = None
    _widen_states(entries['sampler']['state'], algo.policy)
    return entries


def _read_trials(snapshot: Snapshot, entries: Decoder) -> None:
    """Read the logged trials that a run names, if any, and refuse others than it had."""
    digest = find_node(snapshot.manifest['entries'], 'trials', 'arguments', 'digest')
    try:
        if digest is not None and getattr(entries['trials'], 'digest', None) != digest:
            raise ValueError('Those that were given are other data.')
    except (OSError, ValueError) as error:
        raise SnapshotError(
            f'The trials of {snapshot.folder} cannot be restored. {error} If they have moved, pass '
            'them again: restore(run_dir, trials=load_trials(...)), or resume --trials.'
        ) from error


def _keep_stacks_as_vectors(algo: Any) -> None:
    """Have the envs that are built from now on read stacks of frames as vectors too."""
    declared = as_algorithm(algo)
    algo.wrap_tasks = StacksAsVectors(declared.wrap_tasks)
    if declared.eval_env is not None:
        algo.eval_env = StacksAsVectors()(declared.eval_env)
        if isinstance(algo, Saveable):
            algo.record(eval_env=declared.eval_env)


def stored_meaning(nodes: dict[str, Any], decode: Callable[[Any], Any]) -> Meaning:
    """Return the transforms of a stored run's env, and the spaces beneath them."""
    spec = find_node(nodes, 'policy', 'arguments', 'env_spec')
    meaning = Meaning.of(decode(spec), Pipeline(decode(nodes['agent']['transforms'])))
    # The agent's spaces are those of a recent task, and the policy's of the one that `setup` saw.
    at_setup = find_node(nodes, 'policy', 'state', SETTINGS, 'trained_on')
    return meaning._replace(spec=decode(at_setup) or meaning.spec)


def class_name(node: dict[str, Any]) -> str:
    """Return the name of the class of a manifest's `object`."""
    return node['class'].get('name', '').rpartition(':')[2]


def find_node(node: Any, *path: str) -> Any:
    """Return what lies at a path within a manifest's node, or None."""
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def moved_sampler(
    stored: Mapping[str, Any],
    sampler_cls: type[Sampler] | None,
    sampler_args: Mapping[str, Any] | None,
    n_workers: int | None,
) -> tuple[type[Sampler], dict[str, Any]]:
    """Return the class and arguments of a stored sampler, with the changes of `restore`."""
    sampler_cls = check_sampler_cls(sampler_cls or stored['class'])
    arguments = stored['arguments']
    if not issubclass(sampler_cls, stored['class']):
        arguments = {name: arguments[name] for name in arguments.keys() & _WHAT_IS_SAMPLED}
    given = checks.keywords('sampler_args', sampler_args, sampler_cls)
    for name in given.keys() & _WHAT_IS_SAMPLED:
        if given[name] != arguments.get(name):
            raise ValueError(f'{name} is part of the run, so sampler_args cannot change it.')
    if n_workers is not None:
        given['n_workers'] = n_workers
    return sampler_cls, arguments | given


def fill_run(run: Run, snapshot: Snapshot, differences: Sequence[identity.Difference]) -> None:
    """Load a snapshot's state into a run that has just been set up, unless the two differ."""
    nodes = snapshot.manifest['entries']
    algo = run.algo
    run_dir = snapshot.run_dir
    live = {name: getattr(run.declared, name) for name in ('policy', *REPLACEABLE) if name != 'env'}
    entries = snapshot.entries(trusted=True, replacements=live | {'env': run.sampler.envs})
    is_saveable = isinstance(algo, Saveable)
    objects = {'policy': algo.policy, 'algo': algo if is_saveable else None}
    objects |= {name: live[name] for name in ('task_sampler', 'meta_evaluator')}
    env = run.sampler.probe()
    if misfit := stored_meaning(nodes, entries.decode).misfit(Meaning.of(env.spec, env.pipeline)):
        raise SnapshotError(
            f'The run in {run_dir} was trained {misfit} Or use another folder. {OR_RESTORE}'
        )
    if differences:
        raise SnapshotError(
            f'{run_dir} holds another run: {identity.explain(differences)} {OR_RESTORE}'
        )
    _match_threads(entries['runtime']['threads'])
    try:
        decoded = [(target, entries.decode(node)) for target, node in _states(nodes, objects)]
    except UnavailableError as error:
        raise SnapshotError(
            f"The run in {run_dir} cannot be resumed, since an object's state is lost: {error}. "
            'Call restore, which takes a task_sampler= and a meta_evaluator= in place of its own.'
        ) from error
    for target, state in decoded:
        if not isinstance(target, Saveable):
            _fill_pickled(target, state, live.values())
            continue
        try:
            set_state(target, state)
        except (ValueError, TypeError) as error:
            raise SnapshotError(
                f'The run in {run_dir} cannot be resumed, since its {type(target).__name__} had '
                f'other parts or shapes. Build it as it was, or use another folder. {OR_RESTORE}'
            ) from error
    if not is_saveable:  # It names no state, so every attribute is taken from its pickle.
        vars(algo).update(vars(entries['algo']))
    sampler_state = entries.decode(nodes['sampler']['state'])
    _widen_states(sampler_state, algo.policy)
    set_state(run.sampler, sampler_state)
    set_state(seeding.root, entries['seeding'])
    run.progress = Progress(**entries['progress'])


def _states(node: Any, live: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each object within a live value, with the node of its stored state or its pickle.

    The objects among an object's arguments come before it.
    """
    kind = node.get('$') if isinstance(node, dict) else None
    if kind == 'object' and isinstance(live, Saveable):
        if class_name(node) == vars(type(live)).get('saved_as', type(live)).__name__:
            yield from _states(node['arguments'], live.arguments)
            if 'state' in node:
                yield live, node['state']
    elif kind in ('pickle', 'missing') and _may_have_state(live):
        pickled = node.get('attributes') if kind == 'missing' else node
        if pickled:
            yield live, pickled
    elif kind == 'tuple':
        yield from _states(node['items'], live)
    elif kind is None and isinstance(node, dict) and isinstance(live, Mapping):
        for key in live:
            yield from _states(node.get(key), live[key])
    elif isinstance(node, list) and isinstance(live, list | tuple) and len(node) == len(live):
        for pair in zip(node, live, strict=True):
            yield from _states(*pair)


def _may_have_state(value: Any) -> bool:
    """Return whether a pickled argument may have changed in the run. Envs are the script's own."""
    if type(value) is SetTaskSampler:
        return value.env is not None  # The user holds the env that draws the tasks.
    return is_fillable(value) and not isinstance(value, gymnasium.Env)


def _fill_pickled(live: Any, stored: Any, shared: Iterable[Any]) -> None:
    """Fill an object from its unpickled twin, or from those attributes that could be pickled."""
    if not isinstance(stored, dict) and type(stored).__name__ != type(live).__name__:
        raise SnapshotError(
            f'The run cannot be resumed, since it had a {type(stored).__name__} where this one has '
            f'a {type(live).__name__}. Put that back, or use another folder.'
        )
    if hasattr(stored, 'saved'):
        set_state(live, get_state(stored))
        return
    attributes = stored if isinstance(stored, dict) else vars(stored)
    if type(live) is SetTaskSampler:
        attributes = {'env': attributes['env']} if attributes['env'] is not None else {}
    fill(live, attributes, stored, shared)


def _widen_states(sampler_state: dict[str, Any], policy: Any) -> None:
    """Pad the states of unfinished episodes that hold only the first pieces of a user's memory."""
    for episode in sampler_state.get('unfinished', {}).values():
        state = episode['state']
        if isinstance(state, np.ndarray) and len(state) < getattr(policy, 'state_size', 0):
            episode['state'] = np.pad(state, (0, policy.state_size - len(state)))


def _match_threads(threads: int) -> None:
    runtime.prefer_threads(threads)
    if threads != (current := runtime.settings()['threads']):
        warnings.warn(
            f'The run used {threads} threads and this process uses {current}, so it will not '
            f'repeat bit for bit. For that, call configure(threads={threads}) first.',
            stacklevel=4,
        )


def differences_from(snapshot: Snapshot, run: Run, ignore_edits: bool) -> list[identity.Difference]:
    """Return how a run differs from the one that wrote a snapshot."""
    variant = read_variant(snapshot.run_dir)
    if 'code' in variant:
        return [*identity.differences(variant, run.record(), ignore_edits=ignore_edits)]
    # The folder has no full record, so the settings in the two runs' snapshots are compared.
    before = _record_in(snapshot.manifest['entries'])
    now = _record_in(Encoder(with_state=False).entries(run.entries({})))
    return [*identity.differences(before, now, ignore_edits=ignore_edits, shared_only=True)]


def stored_settings(nodes: dict[str, Any]) -> dict[str, Any]:
    """Return the plain values within a manifest's nodes, as a `Describer` gives them."""
    return Describer().describe(_plain(nodes))


def _record_in(entries: dict[str, Any]) -> dict[str, Any]:
    sampler = {name: entries['sampler']['arguments'][name] for name in ('seed', 'n_envs')}
    return stored_settings(
        {
            'seed': entries['run']['seed'],
            'policy': entries['policy'],
            'algo': entries['algo'],
            'sampler': sampler,
            'n_epochs': entries['progress']['n_epochs'],
            'budget': entries['progress'].get('budget'),
        }
    )


def _plain(node: Any) -> Any:
    """Leave out pickles, arrays, Keras parts and specs, which cannot be compared as they are."""
    if isinstance(node, list):
        items = [_plain(item) for item in node]
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
    if not isinstance(node, dict):
        return node
    match node.get('$'):
        case None:
            parts = {key: _plain(part) for key, part in node.items()}
            return {key: part for key, part in parts.items() if part is not _UNKNOWN}
        case 'tuple':
            return _plain(node['items'])
        case 'object' if not class_name(node).endswith('Spec'):
            return {'class': class_name(node), **_plain(node['arguments'])}
    return _UNKNOWN

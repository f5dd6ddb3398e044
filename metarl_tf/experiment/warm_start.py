"""Starting a new run from the networks and statistics of another, which is read as data."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from metarl_tf.core import identity
from metarl_tf.core.files import read_variant
from metarl_tf.core.specs import check_same_spaces
from metarl_tf.describing import Describer
from metarl_tf.experiment.restoring import (
    OR_RESTORE,
    class_name,
    find_node,
    stored_meaning,
    stored_settings,
)
from metarl_tf.experiment.snapshot import SnapshotError
from metarl_tf.experiment.snapshotter import StrPath, open_snapshot
from metarl_tf.networks.target import Target
from metarl_tf.replay_buffer import PathBuffer
from metarl_tf.saving import Saveable, get_state, set_state
from metarl_tf.saving.names import is_ours
from metarl_tf.saving.state import SETTINGS, UNLISTED, named_parts, parts_of, unlisted_parts
from metarl_tf.transforms.meaning import Meaning

Place = tuple[str, ...]
"""The keys that lead to a node of a snapshot's manifest."""


class WarmStart:
    """The last snapshot of a run that another starts from.

    Attributes:
        folder: That run's folder.
        origin: What the new run records of it.
    """

    def __init__(self, run_dir: StrPath) -> None:
        snapshot = open_snapshot(run_dir)
        self.folder = snapshot.run_dir.absolute()
        self.origin = {
            'run_dir': str(self.folder),
            'run_id': read_variant(self.folder).get('run_id'),
            'epoch': snapshot.manifest['epoch'],
        }
        self._nodes = snapshot.manifest['entries']
        self._decode = snapshot.entries(trusted=False).decode
        self._meaning = stored_meaning(self._nodes, self._decode)

    def fill(self, algo: Any, wrappers: str) -> None:
        """Load all of an algorithm's networks or, if one does not fit, none."""
        self._check_env(algo.policy, wrappers)
        learned = dict(_learned(algo))
        if self._find('algo', 'arguments', 'fixed_alpha') is not None:  # log_alpha was not learned.
            learned.pop(('algo', 'state', 'log_alpha'), None)
        nodes = {
            path: self._find(*path) for path in learned if not isinstance(learned[path], Target)
        }
        found = {path: node for path, node in nodes.items() if node is not None}
        if ('policy', 'state') not in found:
            raise SnapshotError(f'The policy of {self.folder} is stored only as a pickle.')
        self._check_networks(algo)
        before = {path: get_state(learned[path], settings=False) for path in found}
        try:
            for path, node in found.items():
                set_state(learned[path], self._decode(_without_settings(node)))
        except (ValueError, TypeError) as error:
            for each, state in before.items():
                set_state(learned[each], state)
            raise SnapshotError(
                f'The {_name(path)} of {self.folder} does not fit this one: its weights have other '
                f'shapes. Build it as that run did. {OR_RESTORE}'
            ) from error
        for part in learned.values():
            if isinstance(part, Target):
                part.follow(1.0)
        if lacking := sorted(map(_name, nodes.keys() - found)):
            warnings.warn(
                f'The run in {self.folder} has no {", ".join(lacking)}, which starts afresh.',
                stacklevel=3,
            )

    def _check_env(self, policy: Any, wrappers: str) -> None:
        if misfit := self._meaning.misfit(Meaning(wrappers, getattr(policy, 'trained_on', None))):
            raise SnapshotError(f'The run in {self.folder} was trained {misfit} {OR_RESTORE}')
        if spec := self._find('policy', 'arguments', 'env_spec'):
            stored = self._decode(spec)
            name = f'the policy of {self.folder}'
            try:
                check_same_spaces(name, stored, 'this one', policy.env_spec)
            except ValueError as error:
                raise SnapshotError(f'{error} {OR_RESTORE}') from None

    def _check_networks(self, algo: Any) -> None:
        changes = _network_changes(self._nodes['policy'], algo.policy, 'policy')
        for name, part in _networks_given(algo):
            if node := self._find('algo', 'arguments', name):
                changes += _network_changes(node, part, name)
        if isinstance(baseline := getattr(algo, 'baseline', None), Saveable):
            node = self._find('algo', 'arguments', 'baseline')
            changes += _activation_changes(node, baseline, 'baseline')
        if changes:
            raise SnapshotError(
                f'The weights of {self.folder} would compute something else here: '
                f'{"; ".join(changes[:5])}. Build the networks as that run did.'
            )

    def _find(self, *path: str) -> Any:
        return find_node(self._nodes, *path)


def _without_settings(node: Any) -> Any:
    """Drop what says which weights are frozen, regularised or constrained. The new run decides."""
    if not isinstance(node, dict):
        return node
    return {key: _without_settings(part) for key, part in node.items() if key != SETTINGS}


def _learned(algo: Any) -> Iterator[tuple[Place, Any]]:
    """Yield each network, temperature and target, with the place of its state in a snapshot."""
    yield ('policy', 'state'), algo.policy
    in_state = dict(_networks_in(algo, ('algo', 'state')))
    yield from ((path, part) for path, part in in_state.items() if part is not algo.policy)
    for name, part in _networks_given(algo):
        if not any(part is other for other in in_state.values()):
            yield ('algo', 'arguments', name, 'state'), part


def _networks_given(algo: Any) -> Iterator[tuple[str, Any]]:
    """Yield the networks among an algorithm's arguments, but for the policy and its parts."""
    of_policy = {id(part) for _, part in named_parts(algo.policy)}
    for name, value in (algo.arguments if isinstance(algo, Saveable) else {}).items():
        if isinstance(value, keras.Layer) and id(value) not in of_policy:
            yield name, value


def _networks_in(part: Any, path: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(part, keras.Layer | keras.Variable | Target):
        yield path, part
    elif not isinstance(part, keras.Optimizer | PathBuffer):
        for name, inner in (parts_of(part) or {}).items():
            yield from _networks_in(inner, (*path, name))
        for name, inner in unlisted_parts(part).items():
            yield from _networks_in(inner, (*path, UNLISTED, name))


def _name(path: Place) -> str:
    return '.'.join(key for key in path if key not in ('algo', 'arguments', 'state', UNLISTED))


_FREE_ARGUMENTS = re.compile(
    r'\w+_init|name|(init|learn|min|max)_std|inner_lr|n_inner_steps|episodes_per_step|discount'
    r'|gae_lambda|hidden_dim'
)
"""The arguments of our networks that bear only on shapes, or on how they start and learn."""

_FREE_KEYS = re.compile(
    r'name|trainable|dtype|seed|rate|\w*(initializer|regularizer|constraint|dropout)'
)
"""The keys of a Keras layer's config that do not change what its weights compute."""


def _network_changes(node: Any, live: Any, path: str) -> list[str]:
    """Return how a live network, or one of its arguments, differs from a stored one."""
    kind = node.get('$') if isinstance(node, dict) else None
    if kind == 'keras':
        if not isinstance(live, keras.Layer):
            return [f'{path} was a {node["config"]["class_name"]}, not {live!r:.60}']
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(live)))
        return _layer_changes(node['config'], config, path)
    if kind != 'object' or not isinstance(live, Saveable):
        return _value_changes(node, live, path)
    if not _is_of_kind(live, class_name(node), is_stored_ours=node['class']['$'] == 'class'):
        return [f'{path} was a {class_name(node)}, not a {type(live).__name__}']
    stored = node['arguments']
    given = live.arguments
    return [
        change
        for name in stored
        if name in given and not _is_free(name, stored[name], given[name])
        for change in _network_changes(stored[name], given[name], f'{path}.{name}')
    ]


def _activation_changes(node: Any, live: Saveable, path: str) -> list[str]:
    """Return how the nonlinearities differ, for an object that holds a network of its own."""
    stored = find_node(node, 'arguments') or {}
    names = [name for name in live.arguments if name in stored and name.endswith('nonlinearity')]
    return _value_changes({name: stored[name] for name in names}, live.arguments, path)


def _value_changes(node: Any, live: Any, path: str) -> list[str]:
    before = stored_settings({path: node})
    now = Describer().describe({path: live}) if before else {}
    return [str(each) for each in identity.differences(before, now, shared_only=True)]


def _is_free(name: str, stored: Any, given: Any) -> bool:
    """Return whether an argument may differ, as long as the weights' shapes do not."""
    if name in ('trunk', 'memory') and (stored is None or given is None):
        return isinstance(stored or given, str)  # None may stand for the same built-in layer.
    return bool(_FREE_ARGUMENTS.fullmatch(name))


def _is_of_kind(live: Any, name: str, is_stored_ours: bool) -> bool:
    """Return whether a network's class is the stored one, or extends it.

    Any two of the library's classes pass, since the shapes of their states tell them apart.
    """
    is_named = any(cls.__name__ == name for cls in type(live).__mro__)
    return is_named or (is_stored_ours and is_ours(type(live)))


def _layer_changes(stored: dict[str, Any], config: dict[str, Any], path: str) -> list[str]:
    before, now = list(_layers(stored)), list(_layers(config))
    kinds = [', '.join(kind for kind, _ in layers) for layers in (before, now)]
    if kinds[0] != kinds[1]:
        return [f'{path} had the layers [{kinds[0]}], not [{kinds[1]}]']
    return [
        f'the {key} of a {kind} in {path} was {old[key]!r:.60}, not {new[key]!r:.60}'
        for (kind, old), (_, new) in zip(before, now, strict=True)
        for key in old
        if key in new and old[key] != new[key]
    ]


def _layers(value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the class of each layer in a Keras config that computes, with its plain settings."""
    if isinstance(value, list):
        for item in value:
            yield from _layers(item)
    if not (isinstance(value, dict) and isinstance(value.get('config'), dict)):
        return
    kind = value.get('class_name', '')
    config = {key: x for key, x in value['config'].items() if not _FREE_KEYS.fullmatch(key)}
    if kind in ('Sequential', 'Functional'):  # The rest of a model's config only names its layers.
        yield from _layers(config['layers'])
    elif kind not in ('InputLayer', 'Dropout') and not kind.startswith('__'):
        yield kind, {key: x for key, x in config.items() if '{' not in json.dumps(x)}
        yield from _layers(list(config.values()))

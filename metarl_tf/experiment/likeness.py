"""Whether a stored network's weights would compute the same in one that was built anew."""

import json
import re
from collections.abc import Iterator
from typing import Any

import keras

from metarl_tf.core import identity
from metarl_tf.describing import Describer
from metarl_tf.experiment.restoring import class_name, find_node
from metarl_tf.experiment.resuming import stored_settings
from metarl_tf.saving import Saveable
from metarl_tf.saving.names import is_ours

_FREE_ARGUMENTS = re.compile(
    r'\w+_init|name|(init|learn|min|max)_std|inner_lr|n_inner_steps|episodes_per_step|discount'
    r'|gae_lambda|hidden_dim'
)
"""The arguments of our networks that bear only on shapes, or on how they start and learn."""

_FREE_KEYS = re.compile(
    r'name|trainable|dtype|seed|rate|\w*(initializer|regularizer|constraint|dropout)'
)
"""The same for the configs of Keras layers."""


def network_changes(node: Any, live: Any, path: str) -> list[str]:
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
    stored, given = node['arguments'], live.arguments
    return [
        change
        for name in stored
        if name in given and not _is_free(name, stored[name], given[name])
        for change in network_changes(stored[name], given[name], f'{path}.{name}')
    ]


def activation_changes(node: Any, live: Saveable, path: str) -> list[str]:
    """Do the same for an object that has a network among other things, as a baseline does."""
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
    """Return whether a class is the stored one or extends it. Ours differ in their state too."""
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
    if kind in ('Sequential', 'Functional'):  # The rest of theirs is the names of their layers.
        yield from _layers(config['layers'])
    elif kind not in ('InputLayer', 'Dropout') and not kind.startswith('__'):
        yield kind, {key: x for key, x in config.items() if '{' not in json.dumps(x)}
        yield from _layers(list(config.values()))

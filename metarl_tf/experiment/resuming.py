"""Whether the run that a script has set up is the one in its folder."""

from typing import Any

from metarl_tf.core import identity
from metarl_tf.describing import Describer
from metarl_tf.experiment.restoring import class_name
from metarl_tf.experiment.run_folder import RunFolder
from metarl_tf.experiment.run_state import Run
from metarl_tf.experiment.snapshot import Snapshot
from metarl_tf.saving.codec import Encoder

_UNKNOWN: Any = object()


def differences_from(snapshot: Snapshot, run: Run, ignore_edits: bool) -> list[identity.Difference]:
    """Return how a run differs from the one that wrote a snapshot."""
    variant = RunFolder(snapshot.folder.parent.parent).variant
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
            return {key: x for key in node if (x := _plain(node[key])) is not _UNKNOWN}
        case 'tuple':
            return _plain(node['items'])
        case 'object' if not class_name(node).endswith('Spec'):
            return {'class': class_name(node), **_plain(node['arguments'])}
    return _UNKNOWN

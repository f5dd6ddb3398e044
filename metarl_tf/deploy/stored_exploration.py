"""How the agent of a snapshot with no `exploration` entry was evaluated.

That is worked out from the stored arguments of the algorithm and its evaluator. They are only read:
nothing is built from them.
"""

import contextlib
from typing import Any

from metarl_tf.core.exploration import exploration_settings
from metarl_tf.experiment.snapshot import Snapshot, SnapshotError
from metarl_tf.experiment.snapshotter import StrPath, open_snapshot

_PEARL_TRIAL = 3
"""The episodes of PEARL's meta-test, in a run that does not say."""


def infer_exploration(snapshot: Snapshot, run_dir: StrPath) -> dict[str, Any]:
    """Return an agent's `exploration_settings`: none, if the length of its trials is not stored."""
    nodes = snapshot.manifest['entries']
    if 'algo' not in nodes:  # A best policy is stored alone.
        with contextlib.suppress(SnapshotError):
            nodes = open_snapshot(run_dir).manifest['entries']
    trial = _arguments(nodes.get('algo')).get('episodes_per_trial') or _trial_of(nodes['policy'])
    evaluator = _arguments(nodes.get('meta_evaluator'))
    return exploration_settings(
        trial, evaluator.get('n_exploration_eps'), evaluator.get('deterministic_exploration', False)
    )


def _trial_of(policy: Any) -> int:
    """Return the episodes of a trial, as far as a stored policy shows them."""
    arguments = _arguments(policy)
    if 'n_inner_steps' in arguments:
        return arguments['n_inner_steps'] * arguments['episodes_per_step'] + 1
    return _PEARL_TRIAL if 'context_encoder' in arguments else 1


def _arguments(node: Any) -> dict[str, Any]:
    """Return a stored object's arguments: none, if it is absent or a pickle."""
    return node.get('arguments', {}) if isinstance(node, dict) else {}

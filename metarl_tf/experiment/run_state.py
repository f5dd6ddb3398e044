"""What a snapshot holds of a run, and how a run is built again from one."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from metarl_tf import runtime, seeding
from metarl_tf.experiment.snapshot import Contents, DamagedSnapshotError, Snapshot, SnapshotError
from metarl_tf.sampler import LocalSampler
from metarl_tf.saving import build, get_state, set_state
from metarl_tf.saving.codec import Decoder, UnavailableError

REPLACEABLE = ('task_sampler', 'meta_evaluator', 'env')
"""The entries that hold users' envs, and that `restore` can be given instead."""


@dataclass
class Progress:
    """How far a run has got, and how far it is to go."""

    epoch: int = 0
    n_epochs: int = 0
    batch_size: int | None = None
    total_env_steps: int = 0
    seconds: float = 0.0
    last_return: float = float('nan')


def agent_entries(algo: Any, sampler: LocalSampler) -> dict[str, Any]:
    """Return all that `load_agent` needs."""
    live = sampler.probe()
    return {
        'policy': algo.policy,
        'agent': {
            'transforms': [build(type(t), t.arguments) for t in live.transforms],
            'keeps_memory': getattr(algo, 'episodes_per_trial', 1) > 1,
            'max_episode_length': sampler.env_spec.max_episode_length,
            'interfering_wrapper': live.interfering_wrapper,
        },
    }


def run_contents(algo: Any, sampler: LocalSampler, progress: Progress, **facts: Any) -> Contents:
    """Encode a whole run as it stands."""
    task_sampler = getattr(algo, 'task_sampler', None)
    arguments = {k: v for k, v in sampler.arguments.items() if k not in ('agents', 'envs')}
    return Contents(
        {
            **agent_entries(algo, sampler),
            'task_sampler': task_sampler,
            'meta_evaluator': getattr(algo, 'meta_evaluator', None),
            # A meta-algorithm draws its envs anew.
            'env': sampler.envs if task_sampler is None else None,
            'algo': algo,
            'sampler': {
                'class': type(sampler),
                'arguments': arguments,
                'state': get_state(sampler),
            },
            'progress': asdict(progress),
            'seeding': get_state(seeding.root),
            'runtime': runtime.settings(),
            **facts,
        }
    )


def report_failures(contents: Contents) -> None:
    """Say what a snapshot has to leave out, and how to resume all the same."""
    for path, reason in contents.failures.items():
        entry = path.partition('/')[0]
        if entry == 'policy':
            raise ValueError(
                f'{path} cannot be saved ({reason}). Give your Keras parts a get_config method, or '
                "use snapshot_mode='none'."
            )
        remedy = (
            f'To resume, pass it again: restore(run_dir, {entry}=...).'
            if entry in REPLACEABLE
            else 'load_agent will work, but the run cannot be resumed. Subclass '
            'metarl_tf.algos.Algorithm and list its state in `saved`.'
        )
        warnings.warn(f'{path} cannot be pickled ({reason}). {remedy}', stacklevel=4)


def open_run(snapshot: Snapshot, replacements: Mapping[str, Any]) -> Decoder:
    """Return a snapshot's entries, with the algorithm built and the process set up as it was."""
    entries = snapshot.entries(trusted=True, replacements=replacements)
    if 'algo' not in snapshot.manifest['entries']:
        raise SnapshotError(f'{snapshot.folder} holds a policy alone. Open it with load_agent.')
    _match_threads(entries['runtime']['threads'])
    for name in ('policy', *REPLACEABLE, 'algo'):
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
    return entries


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

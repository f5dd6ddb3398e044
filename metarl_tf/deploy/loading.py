"""Reading a policy from a run folder, without running any code that the folder holds."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.core import checks
from metarl_tf.deploy.agent import Agent
from metarl_tf.experiment.snapshot import Snapshot, SnapshotError
from metarl_tf.experiment.snapshotter import StrPath, open_snapshot
from metarl_tf.saving.codec import Decoder, UnavailableError
from metarl_tf.saving.migrations import stored_exploration


def load_policy(
    run_dir: StrPath, *, epoch: int | str = 'last', custom_objects: Mapping[str, Any] | None = None
) -> Any:
    """Return a run's policy as a Keras model, with the statistics of `normalize` in it.

    Args:
        run_dir: A run folder.
        epoch: A number of completed epochs, 'last' or 'best'.
        custom_objects: By name, any Keras classes of your own that the policy is made of.
    """
    return _policy(open_snapshot(run_dir, epoch).entries(trusted=False), run_dir, custom_objects)


@checks.with_flags
def load_agent(
    run_dir: StrPath,
    deterministic: bool | None = None,
    *,
    epoch: int | str = 'last',
    seed: int | None = None,
    n_exploration_eps: int | None = None,
    custom_objects: Mapping[str, Any] | None = None,
) -> Agent:
    """Return a run's agent, for the env beneath the library's wrappers. Nothing is unpickled.

    Args:
        run_dir: A run folder.
        deterministic: True always takes the mode of the policy's distribution, and False always
            samples it. By default the agent does as the run's evaluator: a meta-learner explores
            each task with noise, and then acts on what it found with no noise. Any other agent
            never uses noise.
        epoch: A number of completed epochs, 'last' or 'best'.
        seed: Seeds the sampling. By default, the run seed of this process.
        n_exploration_eps: How many episodes explore. By default, as many as the run's
            `meta_evaluator` had, or else one fewer than a trial.
        custom_objects: By name, any Keras classes of your own that the policy is made of.
    """
    if deterministic is not None and n_exploration_eps is not None:
        raise ValueError(
            f'n_exploration_eps has no effect with deterministic={deterministic}, which holds in '
            'every episode. Give one of them.'
        )
    snapshot = open_snapshot(run_dir, epoch)
    entries = snapshot.entries(trusted=False)
    settings = dict(_entry(entries, 'agent', run_dir))
    if 'exploration' in settings:
        settings |= settings.pop('exploration')
    elif settings['keeps_memory']:
        settings |= stored_exploration(_fullest_entries(snapshot, run_dir))
    if wrapper := settings.pop('interfering_wrapper'):
        raise SnapshotError(
            f'The policy of {run_dir} was trained with {wrapper} outside normalize or RL2Env. That '
            'wrapper changes observations or actions, and an agent cannot replay it. Train with it '
            'inside them, or use load_policy on an env that is wrapped as in training.'
        )
    normalizers = settings.pop('wrappers_with_statistics', ())
    if 'estimator' in settings:
        settings['estimator'] = TaskEstimator(**settings['estimator'])
    # The stored actor stands for the Keras model, which takes seconds to load.
    description = settings.pop('actor', None)
    frozen = None
    if description and entries.is_plain('policy'):
        frozen = FrozenPolicy.from_description(description)
    load_model = functools.partial(_policy, entries, run_dir, custom_objects)
    if frozen is not None:
        settings['load_model'] = load_model
    agent = Agent(frozen or load_model(), **settings, deterministic=deterministic, seed=seed)
    for name in normalizers:
        if name != 'NormalizeReward' or agent.needs_reward:
            raise SnapshotError(
                f'The policy of {run_dir} was trained under {name}, whose running statistics are '
                'not in the run, so an agent would misread its env. Use load_policy, on an env '
                'under that wrapper. Or train again with normalize in its place.'
            )
    if n_exploration_eps is not None:
        agent.n_exploration_eps = n_exploration_eps
    return agent


def _fullest_entries(snapshot: Snapshot, run_dir: StrPath) -> dict[str, Any]:
    """Return a snapshot's entries, or the last snapshot's if this one holds only a best policy."""
    if 'algo' not in snapshot.manifest['entries']:
        with contextlib.suppress(SnapshotError):
            snapshot = open_snapshot(run_dir)
    return snapshot.manifest['entries']


def _policy(entries: Decoder, run_dir: StrPath, custom_objects: Mapping[str, Any] | None) -> Any:
    import keras

    with keras.saving.custom_object_scope(dict(custom_objects or {})):
        return _entry(entries, 'policy', run_dir)


def _entry(entries: Decoder, name: str, run_dir: StrPath) -> Any:
    try:
        return entries[name]
    except UnavailableError as error:
        raise SnapshotError(
            f'The {name} of {run_dir} cannot be loaded without running code from the folder: '
            f'{error}. Pass your Keras classes as custom_objects=, or, if you trust the folder, '
            'use TFTrainer.restore.'
        ) from error

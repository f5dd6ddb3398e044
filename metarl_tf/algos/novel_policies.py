"""A sequence of policies for one task, each unlike those before it."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metarl_tf import seeding
from metarl_tf.algos.novelty_ppo import NoveltyPPO
from metarl_tf.core import checks
from metarl_tf.core.files import replace_synced
from metarl_tf.deploy import load_policy
from metarl_tf.embeddings import TrajectoryAutoencoder
from metarl_tf.experiment.budget import Budget
from metarl_tf.experiment.snapshot import FORMAT_VERSION, SnapshotError
from metarl_tf.experiment.snapshotter import SnapshotConfig, StrPath, stored_snapshots
from metarl_tf.saving import get_state, set_state
from metarl_tf.saving.codec import Decoder, Encoder
from metarl_tf.trainer import Callback, TFTrainer

AUTOENCODER = 'autoencoder.json'
_SAMPLER_ARGUMENTS = ('sampler_cls', 'sampler_args', 'n_workers')
"""The arguments of `setup` that `restore` takes too."""


class NovelPolicy(NamedTuple):
    """One policy of a sequence, with its run folder and the autoencoder of its states."""

    run_dir: Path
    policy: Any
    autoencoder: TrajectoryAutoencoder


@checks.with_flags
def train_novel_policies(
    snapshot_config: SnapshotConfig | StrPath,
    env: Any,
    make_algo: Callable[[list[TrajectoryAutoencoder]], NoveltyPPO],
    *,
    n_policies: int,
    n_epochs: int | Budget,
    batch_size: int,
    autoencoder_args: Mapping[str, Any] | None = None,
    autoencoder_steps: int = 20_000,
    callbacks: Sequence[Callback] = (),
    show_progress: bool = True,
    **setup: Any,
) -> list[NovelPolicy]:
    """Train a policy, fit an autoencoder to its states, and repeat.

    Called again on the same folder, it keeps the finished policies, resumes the one that was cut
    short, and adds any more that are asked for. Each policy's seed is derived from the run seed.

    Args:
        snapshot_config: A launcher's `ctxt`, or a folder. The runs go in `policy_0`, `policy_1`...
        env: What `TFTrainer.setup` takes.
        make_algo: Maps the earlier policies' autoencoders to a `NoveltyPPO` with a new policy.
        n_policies: How many there are to be.
        n_epochs: The epochs of each, or its `Budget`.
        batch_size: The env steps of an epoch.
        autoencoder_args: Arguments of `TrajectoryAutoencoder`.
        autoencoder_steps: The env steps that each is fitted to, sampled with the policy's noise.
        callbacks: As for `TFTrainer.train`. One that stops a run moves on to the next policy.
        show_progress: As for `TFTrainer`.
        **setup: More arguments for `TFTrainer.setup`.
    """
    if not isinstance(snapshot_config, SnapshotConfig):
        snapshot_config = SnapshotConfig(snapshot_config)
    if snapshot_config.snapshot_mode == 'none':
        raise ValueError("The policies are kept in snapshots, so snapshot_mode cannot be 'none'.")
    checks.count('autoencoder_steps', autoencoder_steps, maximum=checks.MAX_BATCH_STEPS)
    found: list[NovelPolicy] = []

    def train_one(folder: Path, seed: int) -> None:
        """Start or resume a policy's run, and then fit and save its autoencoder."""
        seeding.set_seed(seed)
        config = dataclasses.replace(snapshot_config, snapshot_dir=folder)
        with TFTrainer(config, show_progress=show_progress) as trainer:
            if stored_snapshots(folder, 'epoch', 'last'):
                sampling = {name: setup[name] for name in _SAMPLER_ARGUMENTS if name in setup}
                trainer.restore(folder, env=env, **sampling)
            else:
                trainer.setup(_next_algo(make_algo, found), env, **setup)
            # Built first, so that bad arguments cost no training.
            with seeding.seeded_globals(seed):
                spec = trainer.sampler.env_spec
                autoencoder = TrajectoryAutoencoder(spec, **(autoencoder_args or {}))
            trainer.resume(n_epochs, batch_size, callbacks=callbacks)
        with seeding.seeded_globals(seed):
            _fit(autoencoder, trainer, autoencoder_steps)
        save_autoencoder(autoencoder, folder)

    run_seed = seeding.get_seed()
    callers_seeding = get_state(seeding.root)
    try:
        for number in range(checks.count('n_policies', n_policies)):
            folder = Path(snapshot_config.snapshot_dir, f'policy_{number}').expanduser()
            if not (folder / AUTOENCODER).exists():
                train_one(folder, seeding.derive(run_seed, 'novel policy', number))
            found.append(NovelPolicy(folder, load_policy(folder), load_autoencoder(folder)))
    finally:
        set_state(seeding.root, callers_seeding)
    return found


def save_autoencoder(autoencoder: TrajectoryAutoencoder, run_dir: StrPath) -> None:
    """Keep an autoencoder in a run folder, as plain JSON."""
    entries = Encoder(inline_arrays=True).entries({'autoencoder': autoencoder})
    stored = {'format_version': FORMAT_VERSION, 'entries': entries}
    replace_synced(Path(run_dir, AUTOENCODER).expanduser(), json.dumps(stored).encode())


def load_autoencoder(run_dir: StrPath) -> TrajectoryAutoencoder:
    """Return the autoencoder that `train_novel_policies` fitted to a run's policy."""
    path = Path(run_dir, AUTOENCODER).expanduser()
    try:
        stored = json.loads(path.read_bytes())
        if stored['format_version'] <= FORMAT_VERSION:
            return Decoder(stored['entries'])['autoencoder']
    except (KeyError, TypeError, ValueError) as error:
        raise SnapshotError(f'{path} is damaged ({error}). Delete it to fit it again.') from error
    raise SnapshotError(f'{path} was written by a later version. Upgrade metarl_tf.')


def _next_algo(make_algo: Any, found: list[NovelPolicy]) -> Any:
    algo = make_algo([each.autoencoder for each in found])
    if len(getattr(algo, 'autoencoders', ())) < len(found):
        raise ValueError('make_algo must give its argument to NoveltyPPO, as autoencoders=.')
    return algo


def _fit(autoencoder: TrajectoryAutoencoder, trainer: TFTrainer, steps: int) -> None:
    limit = trainer.algo.max_episode_length
    sampler = trainer.sampler.sibling(
        trainer.algo.policy, trainer.sampler.envs, max_episode_length=limit
    )
    try:
        autoencoder.fit(sampler.obtain_samples(0, steps))
    finally:
        sampler.shutdown_worker()

"""Trials as Minari data sets. Each episode's metadata has its `trial`, and its `task` as JSON."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import action_masks, checks, spaces, trees
from metarl_tf.core.imports import require
from metarl_tf.core.room import check_bytes
from metarl_tf.core.specs import EnvSpec
from metarl_tf.deploy.episodes import Step
from metarl_tf.describing import as_json
from metarl_tf.logged.columns import MAX_STEPS, Columns, as_column, flat_masks, outside_bounds
from metarl_tf.outcomes import cost_in

_METADATA = 'metadata.json'


class Episode(NamedTuple):
    """One episode to write."""

    trial: int
    task: Any
    seed: int
    steps: list[Step]


def find_dataset(name: Path) -> Path:
    """Return the folder with the files of a data set, given its own folder or its local id."""
    by_id = require('minari', 'A data set', 'minari.storage.datasets_root_dir').get_dataset_path
    for folder in (name / 'data', name):
        if (folder / _METADATA).is_file():
            return folder
    if not name.exists() and ((folder := by_id(str(name)) / 'data') / _METADATA).is_file():
        return folder
    raise FileNotFoundError(
        f'{name} is no CSV file, and no Minari data set on this machine. To fetch one that is '
        'published, run: minari download ID.'
    )


def read_dataset(folder: Path) -> Columns:
    """Read a data set. An episode whose metadata names no trial is a trial by itself."""
    storage, metadata = _open(folder)
    spec = EnvSpec(storage.observation_space, storage.action_space, _time_limit(metadata))
    n_steps = checks.count(f'The steps of {folder}', storage.total_steps, maximum=MAX_STEPS)
    n_episodes = checks.count(f'The episodes of {folder}', storage.total_episodes, 1, n_steps)
    known = [*storage.get_episode_metadata(range(n_episodes))]
    lengths = np.array([each['total_steps'] for each in known], np.int64)
    if lengths.sum() != n_steps or lengths.min() < 1:
        raise ValueError(f'{folder} is damaged: its episodes do not have its {n_steps:,} steps.')

    labels = [str(each.get('trial', f'episode {i}')) for i, each in enumerate(known)]
    numbers = {label: i for i, label in enumerate(dict.fromkeys(labels))}
    trials = np.array([numbers[label] for label in labels])
    order = trials.argsort(kind='stable')
    lengths, trials = lengths[order], trials[order]
    firsts = order[np.flatnonzero(np.diff(trials, prepend=-1))]
    tasks = [_task_of(known[i]) for i in firsts]

    steps: dict[str, np.ndarray] = {}
    ends: list[tuple[np.ndarray, bool]] = []
    last_illegal = np.zeros((n_episodes, spec.action_space.flat_dim), bool)
    start = 0
    for episode, length in zip(storage.get_episodes(order.tolist()), lengths, strict=True):
        own = _read_episode(spec, episode, length, f'Episode {episode["id"]} of {folder}')
        last_illegal[len(ends)] = own.pop('last_illegal', False)
        ends.append((own.pop('last_observation'), bool(episode['terminations'][-1])))
        for name, values in own.items():
            if name not in steps:
                remedy = 'Keep fewer of its episodes.'
                check_bytes(f'{folder} would be read whole', n_steps * values[:1].nbytes, remedy)
                steps[name] = np.zeros((n_steps, *values.shape[1:]), values.dtype)
            steps[name][start : start + length] = values
        start += length
    last_observations, terminated = map(np.array, zip(*ends, strict=True))
    return Columns(
        spec=spec,
        observations=steps['observations'],
        last_observations=last_observations,
        actions=steps['actions'],
        rewards=steps['rewards'],
        costs=steps.get('costs'),
        lengths=lengths,
        terminated=terminated,
        trials=trials,
        tasks=None if any(task is None for task in tasks) else tasks,
        illegal=steps.get('illegal'),
        last_illegal=last_illegal if 'illegal' in steps else None,
    )


def write_dataset(folder: Path, spec: EnvSpec, episodes: Iterable[Episode]) -> None:
    """Write a new data set. It appears only once it is whole."""
    minari = require('minari', 'Recording trials')
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f'{folder} is there already, and is kept. Record to a new folder.')
    folder.parent.mkdir(parents=True, exist_ok=True)
    name = re.sub(r'[^\w-]', '_', folder.resolve().name)
    known, lengths = [], []

    def buffers() -> Iterable[Any]:
        for episode in episodes:
            task = {} if episode.task is None else {'task': json.dumps(as_json(episode.task))}
            known.append({'trial': episode.trial} | task)
            lengths.append(len(episode.steps))
            yield minari.data_collector.EpisodeBuffer(seed=episode.seed, **_arrays(spec, episode))

    with tempfile.TemporaryDirectory(prefix=f'.{name}', dir=folder.parent) as unfinished:
        observed, acted = map(spaces.to_gymnasium, (spec.observation_space, spec.action_space))
        data = Path(unfinished, 'data').absolute()  # Minari misreads a relative path.
        storage = _storage_class().new(data, observed, acted, jpeg_encoding=False)
        storage.update_episodes(buffers())
        storage.update_episode_metadata(known)
        limit = spec.max_episode_length  # Some tasks may have had a longer one.
        storage.update_metadata(
            {
                'dataset_id': name if re.search(r'-v\d+$', name) else f'{name}-v0',
                'minari_version': minari.__version__,
                'max_episode_length': limit and max(limit, *lengths),
            }
        )
        folder.mkdir(exist_ok=True)
        shutil.move(data, folder / 'data')


def _storage_class() -> Any:
    return require('minari', 'A data set', 'minari.dataset.minari_storage').MinariStorage


def _open(folder: Path) -> tuple[Any, dict[str, Any]]:
    metadata = _storage_class().read_raw_metadata(folder)
    if not {'observation_space', 'action_space'} <= metadata.keys():
        raise ValueError(
            f'{folder} does not state its spaces, so Minari would run the code of its env to find '
            'them. If you trust it, load it with Minari and save it again.'
        )
    return _storage_class().read(folder), metadata


def _time_limit(metadata: dict[str, Any]) -> int | None:
    of_env = json.loads(metadata.get('env_spec') or '{}').get('max_episode_steps')
    return metadata.get('max_episode_length', of_env)


def _task_of(metadata: dict[str, Any]) -> Any:
    task = metadata.get('task')
    try:
        return json.loads(task) if isinstance(task, str) else as_json(task)
    except ValueError:  # It is a name.
        return task


def _read_episode(spec: EnvSpec, episode: dict[str, Any], length: int, name: str) -> dict[str, Any]:
    """Return an episode's columns and what followed its last step, and refuse unsound values."""
    try:
        seen = spaces.checked_rows(spec.observation_space, episode['observations'], length + 1)
        actions = spaces.checked_rows(spec.action_space, episode['actions'], length)
    except spaces.MisfitError as error:
        raise ValueError(f'{name} has a value {error.args[0]}.') from None
    observations = as_column(spec.observation_space, seen)
    found = {
        'observations': observations,
        'actions': as_column(spec.action_space, actions),
        'rewards': np.asarray(episode['rewards'], np.float32),
    }
    if isinstance(costs := (episode['infos'] or {}).get('cost'), np.ndarray):
        # Minari's infos begin with that of the reset.
        found['costs'] = costs[-length:].reshape(length, -1).sum(axis=1, dtype=np.float32)
    for kind, values in found.items():
        if not (is_finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
            raise ValueError(
                f'{name} has {kind} that are not finite, at step {is_finite.argmin()}.'
            )
    if (is_outside := outside_bounds(spec.action_space, actions)).any():
        raise ValueError(
            f'{name} has an action outside {spec.action_space}, at step {is_outside.argmax()}: '
            f'{trees.take(actions, is_outside.argmax())}.'
        )
    masks = action_masks.given_with(episode['observations'], episode['infos'])
    if masks is not None and action_masks.fits(spec.action_space):
        illegal = _illegal(spec.action_space, flat_masks(masks), length + 1, name)
        found |= {'illegal': illegal[:-1], 'last_illegal': illegal[-1]}
    return found | {'observations': observations[:-1], 'last_observation': observations[-1].copy()}


def _illegal(space: spaces.Space, masks: np.ndarray, n_observations: int, name: str) -> np.ndarray:
    """Return the options that an episode's masks rule out, with a row for each observation."""
    shape = int(n_observations), space.flat_dim
    if masks.shape != shape or not np.isin(masks, (0, 1)).all():
        raise ValueError(
            f'{name} needs an {action_masks.KEY} of zeros and ones with the shape {shape}: a row '
            f'for the reset, and one for each step. It has {masks!r:.200}.'
        )
    return masks == 0


def _arrays(spec: EnvSpec, episode: Episode) -> dict[str, Any]:
    """Return the arguments of Minari's `EpisodeBuffer`."""
    steps = episode.steps
    observations = [*(step.observation for step in steps), steps[-1].next_observation]
    return {
        'observations': spaces.rows_of(spec.observation_space, observations),
        'actions': spaces.rows_of(spec.action_space, [step.action for step in steps]),
        'rewards': np.array([step.reward for step in steps]),
        'terminations': np.array([step.terminated for step in steps]),
        'truncations': np.array([step.truncated for step in steps]),
        'infos': _infos(spec.action_space, steps) or None,
    }


def _infos(space: spaces.Space, steps: list[Step]) -> dict[str, np.ndarray]:
    """Return an episode's costs and action masks, if it has any. The first row is the reset's."""
    infos = {}
    costs = [cost_in(step.info) for step in steps]
    if any(cost is not None for cost in costs):
        infos['cost'] = np.array([0.0, *(cost or 0.0 for cost in costs)])
    last_mask = action_masks.given_with(steps[-1].next_observation, steps[-1].info)
    masks = [*(step.action_mask for step in steps), last_mask]
    if action_masks.fits(space) and any(mask is not None for mask in masks):
        everything = np.ones(space.flat_dim, bool)
        rows = [everything if x is None else action_masks.allowed(space, x) for x in masks]
        infos[action_masks.KEY] = np.array(rows, np.int8)
    return infos

"""The command `record`, and what `train` and `resume` do with `--trials`."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metarl_tf.cli.playing import Player
from metarl_tf.core import checks
from metarl_tf.envs.wrapper import has_tasks
from metarl_tf.experiment.restoring import find_node
from metarl_tf.experiment.snapshotter import open_snapshot
from metarl_tf.logged import Trials, record_trials
from metarl_tf.recipes.problem import N_DEFAULT_TASKS, EnvRecipe, env_settings, training_tasks
from metarl_tf.tasks import EnvPoolSampler, SetTaskSampler

_LISTS = ('observation', 'action', 'task', 'action_mask')


def record(
    actor: str,
    path: Path,
    env: str | None,
    vary: Sequence[str],
    settings: Sequence[str],
    **options: Any,
) -> Trials:
    """Record a run's agent or a controller, on the family's training tasks."""
    if Path(actor).is_dir():
        player = Player(Path(actor), env, vary, settings)
        plant, trained = player.env, player.agent.max_episode_length
        if trained and (player.limit or math.inf) > trained:
            raise ValueError(f'{actor} is recorded for at most the {trained} steps it trained on.')
    elif env is None:
        raise ValueError(f'{actor} is no run folder, so name the env of a controller with --env.')
    else:
        plant = EnvRecipe.take(env, vary, False, env_settings(settings))()
    with contextlib.closing(plant):
        tasks: Any = EnvPoolSampler([plant])
        if has_tasks(plant):
            tasks = SetTaskSampler(lambda: plant).fixed(training_tasks(plant, N_DEFAULT_TASKS)[0])
        return record_trials(actor, tasks, path, **options)


def take_trials(path: str, settings: dict[str, Any], plant: EnvRecipe | None) -> Trials:
    """Read `--trials`, and remove the `trials.NAME` items that say how from the settings."""
    given = checks.keywords('trials', settings.pop('trials', None), Trials.__init__)
    for name in _LISTS:
        if isinstance(given.get(name), str):
            given[name] = [column.strip() for column in given[name].split(',')]
    if plant is None:
        return Trials(path, **given)
    with contextlib.closing(plant()) as env:
        return Trials(path, env, **given)


def moved_trials(run: Path, path: str) -> Trials:
    """Read the trials of a run from another place, with the columns that the run named."""
    snapshot = open_snapshot(run)
    stored = find_node(snapshot.manifest['entries'], 'trials', 'arguments')
    if stored is None:
        raise ValueError(f'{run} does not learn from logged trials, so leave out --trials.')
    return Trials(**snapshot.entries(trusted=True).decode(stored) | {'path': path})

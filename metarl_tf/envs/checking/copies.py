"""Checking that a copy of an env acts as the env does."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import gymnasium

from metarl_tf.envs.copying import CopyError, UnfaithfulError, UnrepeatableError
from metarl_tf.envs.multi_env import every_layer
from metarl_tf.envs.probing import Episode, Prober, differ, held_still
from metarl_tf.envs.wrapper import find_attribute, sample_tasks
from metarl_tf.saving import pickling
from metarl_tf.saving.names import is_ours

_MOST_STEPS = 50
_MOST_SECONDS = 1.0


def try_a_copy(
    env: gymnasium.Env, duplicate: Callable[..., gymnasium.Env], task: Any = None
) -> CopyError | None:
    """Play a few steps of an env and of a copy, from one seed, and return the copy's fault.

    A second copy is stepped in between, in case copies share any state. Neither copy is closed,
    since that could close something which they share with the env.

    Args:
        env: The env.
        duplicate: Makes a copy.
        task: The task that the env is on, if it is known. The steps are then played on another
            task, to test the copy's `set_task` too, and the env is put back on this one.
    """
    name = type(env.unwrapped).__name__
    try:
        twin = duplicate(env)
        if all(is_ours(type(layer)) and 'step' not in vars(layer) for layer in every_layer(env)):
            return None
        neighbour = duplicate(env)
    except Exception as error:  # Users' envs fail to copy with errors of any kind.
        return CopyError(f'{name} cannot be copied ({type(error).__name__}: {error})')

    other_task = _another_task(env, task)

    def play(played: gymnasium.Env, steps: int, **options: Any) -> Episode | None:
        """Return the episode of seed 0, or None if the env raises."""
        with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
            stack.enter_context(held_still(played))
            if other_task is not None:
                set_task = find_attribute(played, 'set_task')
                stack.callback(set_task, task)
                set_task(other_task)
            return Prober(played, steps).play(0, **options)
        return None

    def repeats(played: gymnasium.Env, episode: Episode, **options: Any) -> bool:
        again = play(played, len(episode.rewards), **options)
        return again is not None and not differ(episode, again)

    def step_neighbour() -> None:
        with held_still(neighbour):
            Prober(neighbour, 1).play(1)

    original = play(env, _MOST_STEPS, deadline=time.monotonic() + _MOST_SECONDS)
    if original is None:  # Sampling will meet the same error, and say where it arose.
        return None
    if repeats(twin, original, midway=step_neighbour):
        return None
    if repeats(env, original):
        return UnfaithfulError(
            f'a copy of {name} acts otherwise than the original, as when an attribute is a view '
            "of its simulator's data or a handle to one simulator"
        )
    return UnrepeatableError(f'{name} does not repeat itself, so its copies cannot be checked')


def _another_task(env: gymnasium.Env, task: Any) -> Any:
    """Return a task of the env that differs from the given one, or None if none is found."""
    if task is None:
        return None
    with contextlib.suppress(Exception):  # The env may be no family, or unable to draw two tasks.
        for drawn in sample_tasks(env, 2, seed=1):
            if pickling.dumps(drawn) != pickling.dumps(task):
                return drawn
    return None

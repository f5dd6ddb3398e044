"""Playing an env with repeatable random actions, to see what makes a difference to it."""

import contextlib
import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.envs.copying import copy_env
from metarl_tf.envs.multi_env import every_layer, multi_env_of
from metarl_tf.envs.stability import check_physics
from metarl_tf.envs.transformed import TransformedEnv
from metarl_tf.envs.wrapper import (
    find_attribute,
    sample_tasks,
    seed_spaces_with_globals,
    spec_of,
)
from metarl_tf.saving import pickling
from metarl_tf.saving.names import is_ours
from metarl_tf.transforms import Normalize

_NO_TASK = object()
_COPY_STEPS, _COPY_SECONDS = 50, 1.0
_OWN_EPISODES, _OWN_SECONDS = 3, 10.0


class CopyError(ValueError):
    """An env cannot be copied."""


class UnfaithfulError(CopyError):
    """Its copy acts otherwise than it does."""


class UnrepeatableError(CopyError):
    """It does not repeat itself, so its copy cannot be compared with it."""


@dataclass
class Episode:
    """What an env returned, as it returned it: one more observation than rewards."""

    observations: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    ended: bool = False

    def first_difference(self, other: 'Episode') -> int | None:
        """Return the first step at which two episodes part, within the length of the shorter."""
        steps = [zip(e.observations, [0.0, *e.rewards], strict=True) for e in (self, other)]
        for step, pair in enumerate(zip(*steps, strict=False)):
            if not _same(*pair):
                return step
        return None


class Prober:
    """Plays episodes of an env, of at most so many steps."""

    def __init__(self, env: gymnasium.Env, most_steps: int) -> None:
        self.env, self.spec = env, spec_of(env)
        self._limit = min(self.spec.max_episode_length or most_steps, most_steps)
        self._actions = copy.deepcopy(spaces.to_gymnasium(self.spec.action_space))

    def play(
        self,
        seed: int,
        steps: int | None = None,
        deadline: float = math.inf,
        late_task: Any = _NO_TASK,
        midway: Callable[[], None] | None = None,
    ) -> Episode:
        """Play the episode of a seed, with `late_task` set after its reset.

        Odd seeds hold each action for a while, which gets further than dithering does.
        `midway` is called before the first step and before the third.
        """
        env, episode = self.env, Episode()
        self._actions.seed(seed)
        for layer in every_layer(env):
            if isinstance(layer, TransformedEnv):
                layer.memory = None  # What RL2Env carries over is no fault of the env.
        # A strategy that takes the tasks in turn would not repeat itself.
        turn = {'options': {'task': seed % multi.num_tasks}} if (multi := multi_env_of(env)) else {}
        result = env.reset(seed=seed, **turn)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f'reset returned {result!r:.80}, not (observation, info)')
        episode.observations.append(copy.deepcopy(result[0]))
        if late_task is not _NO_TASK:
            find_attribute(env, 'set_task')(late_task)
        for step in range(min(steps or self._limit, self._limit)):
            if step % (25 if seed % 2 else 1) == 0:
                action = self._actions.sample()
            if midway is not None and step in (0, 2):
                midway()
            outcome = env.step(copy.deepcopy(action))
            check_physics(env)
            if len(outcome) != 5:
                raise TypeError(f'step returned {len(outcome)} values, not 5')
            episode.observations.append(copy.deepcopy(outcome[0]))
            episode.rewards.append(float(outcome[1]))
            episode.ended = bool(outcome[2] or outcome[3])
            if episode.ended or time.monotonic() > deadline:
                break
        return episode


@contextlib.contextmanager
def held_still(env: gymnasium.Env) -> Iterator[None]:
    """Seed the global generators and freeze `normalize`, which would hide or feign differences."""
    found = every_layer(env)
    seed_spaces_with_globals(found)
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeding.seeded_globals(0))
        for layer in found:
            if isinstance(layer, TransformedEnv) and isinstance(layer.transform, Normalize):
                stack.callback(setattr, layer.transform, 'frozen', layer.transform.frozen)
                layer.transform.frozen = True
        yield


def try_a_copy(
    env: gymnasium.Env, duplicate: Callable[..., gymnasium.Env], task: Any = None
) -> CopyError | None:
    """Play a few steps of an env and of a copy, from one seed, and return the copy's fault.

    A second copy is stepped in between, in case they share anything. Neither is closed, since that
    could close what they share with the env.

    Args:
        env: The env.
        duplicate: Makes a copy.
        task: The task that the env is on, if that is known. The trial is then on another.
    """
    name = type(env.unwrapped).__name__
    try:
        twin = duplicate(env)
        if all(is_ours(type(layer)) and 'step' not in vars(layer) for layer in every_layer(env)):
            return None
        neighbour = duplicate(env)
    except Exception as error:  # Users' envs fail to copy with errors of any kind.
        return CopyError(f'{name} cannot be copied ({type(error).__name__}: {error})')

    others = []
    with contextlib.suppress(Exception):  # It may be no family, or one that cannot draw two.
        drawn = () if task is None else sample_tasks(env, 2, seed=1)
        others = [each for each in drawn if pickling.dumps(each) != pickling.dumps(task)]

    def play(played: gymnasium.Env, steps: int, **options: Any) -> Episode | None:
        with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
            stack.enter_context(held_still(played))
            for other in others[:1]:
                stack.callback(set_task := find_attribute(played, 'set_task'), task)
                set_task(other)
            return Prober(played, steps).play(0, **options)
        return None

    def repeats(played: gymnasium.Env, first: Episode, **options: Any) -> bool:
        again = play(played, len(first.rewards), **options)
        return again is not None and not differ(first, again)

    def disturb() -> None:
        with held_still(neighbour):
            Prober(neighbour, 1).play(1)

    first = play(env, _COPY_STEPS, deadline=time.monotonic() + _COPY_SECONDS)
    if first is None or repeats(twin, first, midway=disturb):  # Sampling says where an env raises.
        return None
    if repeats(env, first):
        return UnfaithfulError(
            f'a copy of {name} acts otherwise than the original, as when an attribute is a view '
            "of its simulator's data or a handle to one simulator"
        )
    return UnrepeatableError(f'{name} does not repeat itself, so its copies cannot be checked')


def own_episode_length(env: gymnasium.Env) -> int:
    """Return the longest of a few random episodes of an env that has no time limit, if all end."""
    refusal = ValueError(
        f'{type(env.unwrapped).__name__} has no time limit, and is not seen to end its own '
        f'episodes within {checks.MAX_OPEN_EPISODE:,} steps. Give max_episode_length to GymEnv, '
        'the algorithm or the sampler.'
    )
    deadline = time.monotonic() + _OWN_SECONDS
    try:
        with held_still(twin := copy_env(env)):
            prober, lengths = Prober(twin, checks.MAX_OPEN_EPISODE), list[int]()
            for seed in range(_OWN_EPISODES):
                if not (episode := prober.play(2 * seed, deadline=deadline)).ended:
                    break
                lengths.append(len(episode.rewards))
    except Exception as error:  # What cannot be copied, a robot say, is not tried.
        raise refusal from error
    if len(lengths) < _OWN_EPISODES:
        raise refusal
    return max(lengths)


def differ(first: Episode, second: Episode) -> bool:
    """Return whether two episodes differ, in length or at any step."""
    return len(first.rewards) != len(second.rewards) or first.first_difference(second) is not None


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(
            itertools.starmap(_same, zip(first, second, strict=True))
        )
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == 'f')

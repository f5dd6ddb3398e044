"""Playing an env with repeatable random actions, to see what makes a difference to it."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from metarl_tf import seeding
from metarl_tf.core import action_masks, checks, spaces, trees
from metarl_tf.envs.copying import copy_env
from metarl_tf.envs.multi_env import every_layer, multi_env_of
from metarl_tf.envs.stability import check_physics
from metarl_tf.envs.transformed import TransformedEnv
from metarl_tf.envs.wrapper import find_attribute, seed_spaces_with_globals, spec_of
from metarl_tf.transforms import Normalize

_NO_TASK = object()
_OWN_EPISODES = 3
_OWN_SECONDS = 10.0
_HELD_STEPS = 25


@dataclass
class Episode:
    """What an env returned, as it returned it: one more observation than rewards."""

    observations: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    ended: bool = False

    def first_difference(self, other: 'Episode') -> int | None:
        """Return the first step at which two episodes differ, within the length of the shorter."""
        steps = [zip(e.observations, [0.0, *e.rewards], strict=True) for e in (self, other)]
        for step, pair in enumerate(zip(*steps, strict=False)):
            if not trees.are_equal(*pair):
                return step
        return None


class Prober:
    """Plays episodes of an env, of at most `most_steps` steps."""

    def __init__(self, env: gymnasium.Env, most_steps: int) -> None:
        self.env = env
        self.spec = spec_of(env)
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
        """Play one episode with random actions.

        Args:
            seed: Seeds the reset and the actions. An odd seed holds each action for a while, which
                gets further from the start than a new action at each step does.
            steps: Stop after this many steps.
            deadline: Stop once `time.monotonic()` has passed this.
            late_task: A task to set after the reset.
            midway: Called before the first step and before the third.
        """
        env = self.env
        episode = Episode()
        self._actions.seed(seed)
        for layer in every_layer(env):
            if isinstance(layer, TransformedEnv):
                layer.memory = None  # What RL2Env carries over is no fault of the env.
        if multi := multi_env_of(env):
            # The seed picks the task, since a strategy that takes tasks in turn would not repeat.
            result = env.reset(seed=seed, options={'task': seed % multi.num_tasks})
        else:
            result = env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f'reset returned {result!r:.80}, not (observation, info)')
        episode.observations.append(copy.deepcopy(result[0]))
        mask = action_masks.given_with(*result)
        if late_task is not _NO_TASK:
            find_attribute(env, 'set_task')(late_task)
        for step in range(min(steps or self._limit, self._limit)):
            if mask is not None and action_masks.fits(self.spec.action_space):
                action = action_masks.sample(self._actions, mask)
            elif seed % 2 == 0 or step % _HELD_STEPS == 0:
                action = self._actions.sample()
            if midway is not None and step in (0, 2):
                midway()
            outcome = env.step(copy.deepcopy(action))
            check_physics(env)
            if len(outcome) != 5:
                raise TypeError(f'step returned {len(outcome)} values, not 5')
            episode.observations.append(copy.deepcopy(outcome[0]))
            mask = action_masks.given_with(outcome[0], outcome[4])
            episode.rewards.append(float(outcome[1]))
            episode.ended = bool(outcome[2] or outcome[3])
            if episode.ended or time.monotonic() > deadline:
                break
        return episode


@contextlib.contextmanager
def held_still(env: gymnasium.Env) -> Iterator[None]:
    """Seed the global generators and freeze `normalize`, so that an episode can be repeated."""
    env_layers = every_layer(env)
    seed_spaces_with_globals(env_layers)
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeding.seeded_globals(0))
        for layer in env_layers:
            if isinstance(layer, TransformedEnv) and isinstance(layer.transform, Normalize):
                stack.callback(setattr, layer.transform, 'frozen', layer.transform.frozen)
                layer.transform.frozen = True
        yield


def own_episode_length(env: gymnasium.Env) -> int:
    """Return the longest of a few random episodes of an env that has no time limit, if all end."""
    refusal = ValueError(
        f'{type(env.unwrapped).__name__} has no time limit, and is not seen to end its own '
        f'episodes within {checks.MAX_OPEN_EPISODE:,} steps. Give max_episode_length to GymEnv, '
        'the algorithm or the sampler.'
    )
    deadline = time.monotonic() + _OWN_SECONDS
    lengths = []
    try:
        twin = copy_env(env)
        with held_still(twin):
            prober = Prober(twin, checks.MAX_OPEN_EPISODE)
            for i in range(_OWN_EPISODES):
                episode = prober.play(seed=2 * i, deadline=deadline)
                if not episode.ended:
                    break
                lengths.append(len(episode.rewards))
    except Exception as error:  # An env that cannot be copied, such as a robot, is not stepped.
        raise refusal from error
    if len(lengths) < _OWN_EPISODES:
        raise refusal
    return max(lengths)


def differ(first: Episode, second: Episode) -> bool:
    """Return whether two episodes differ, in length or at any step."""
    return len(first.rewards) != len(second.rewards) or first.first_difference(second) is not None

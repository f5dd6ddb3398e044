"""MAML's actors, whose weights differ by row.

Axes: B rows, M tasks, P the trainable weights of one policy, laid end to end.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metarl_tf.actors.arrays import Frozen
from metarl_tf.actors.network import NetworkActor
from metarl_tf.core import action_masks, infos, trees
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.core.infos import Infos
from metarl_tf.core.trees import Tree


@dataclass(frozen=True)
class Template:
    """An actor, and where its weights lie: a path such as 'head/log_std', and a shape, for each."""

    actor: NetworkActor
    layout: list[tuple[str, tuple[int, ...]]]

    def __call__(self, weights: np.ndarray) -> NetworkActor:
        """Return the actor of B rows that have these [B, P] weights. They are not copied."""
        actor = self.actor
        start = 0
        for path, shape in self.layout:
            stop = start + math.prod(shape)
            actor = _replaced(actor, path.split('/'), weights[:, start:stop].reshape(-1, *shape))
            start = stop
        return actor


@dataclass(frozen=True)
class TaskWeightsActor(Actor):
    """Acts with [M, P] weights. Each row of them serves `slots_per_task` consecutive envs."""

    template: Template
    weights: np.ndarray
    slots_per_task: int
    noise_size: int
    state_size = 0

    def select(self, slots: np.ndarray) -> Any:
        """Return the actor of these slots."""
        return self.template(self.weights[slots // self.slots_per_task])


class Experience(NamedTuple):
    """Episodes laid end to end: the actions are as sampled, and `lengths` has one for each."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    forbidden: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class AdaptingActor(Actor):
    """Takes a gradient step in each row that has explored for `episodes_per_step` more episodes.

    For each row, the state has:

    - `weights`, and `n_steps`, the gradient steps that have led to them;
    - `episodes`, a list of the episodes since the last gradient step;
    - `steps`, a list of this episode's steps, and `taken`, the last action and its noise;
    - `n_idle`, a count of the episodes with no noise, from which nothing can be learned.

    Attributes:
        weights: [P], the meta-learned weights that a task starts from.
        descend: Maps one row's [P] weights, its episodes and its `n_steps` to the next weights.
    """

    template: Template
    weights: np.ndarray
    descend: Callable[[np.ndarray, Experience, int], np.ndarray]
    episodes_per_step: int
    noise_size: int
    state_size = 0
    observes = True
    takes_masks = True

    def __reduce__(self) -> Any:
        raise TypeError('Its gradient step is a traced function. Send its model instead.')

    def initial_state(self, n: int, tasks: np.ndarray | None = None) -> Tree:
        """Return rows that have the meta-learned weights, and have seen nothing."""
        counts = dict.fromkeys(('n_steps', 'n_idle'), np.zeros(n, np.int64))
        lists = dict.fromkeys(('episodes', 'steps', 'taken'), _lists([()] * n))
        return {'weights': np.tile(self.weights, (n, 1)), **counts, **lists}

    def draw_noise(self, source: Any, steps: int) -> np.ndarray:
        """Return the next [steps, noise_size] of the kind of noise that the head takes."""
        return self.template.actor.draw_noise(source, steps)

    def step(
        self, observations: np.ndarray, state: Tree, noise: np.ndarray
    ) -> tuple[np.ndarray, Tree, Infos]:
        """Act on each row's own weights, and note the actions before they are clipped."""
        actor = self.template(state['weights'])
        actions, _, info = actor.step(observations, noise[:, :0], noise)
        taken = _lists(zip(actions, noise, strict=True))
        return actions, state | {'taken': taken}, info

    def observe(self, state: Tree, steps: Transitions) -> Tree:
        """Add each row's step to its episode."""
        rows = zip(steps.observations, steps.rewards, state['taken'], strict=True)
        latest = _lists([(observation, reward, *taken)] for observation, reward, taken in rows)
        return state | {'steps': state['steps'] + latest}

    def end_episode(self, state: Tree) -> Tree:
        """Keep each row's episode, and take a gradient step in those that then have enough."""
        state = trees.copy(state)
        for row, steps in enumerate(state['steps']):
            if not steps:
                continue
            state['steps'][row] = []
            observations, rewards, actions, noise = map(np.array, zip(*steps, strict=True))
            forbidden = noise < action_masks.ABSENT / 2  # As `masked_noise` has left it.
            if not noise[~forbidden].any():
                state['n_idle'][row] += 1
                continue
            episode = Experience(
                observations, actions, rewards, forbidden, np.array([len(rewards)])
            )
            episodes = [*state['episodes'][row], episode]
            if len(episodes) == self.episodes_per_step:
                state['weights'][row] = self.descend(
                    state['weights'][row], trees.concatenate(episodes), state['n_steps'][row]
                )
                state['n_steps'][row] += 1
                episodes = []
            state['episodes'][row] = episodes
        has_idled = state['n_idle'] == max(self.episodes_per_step, 2)
        if (has_idled & (state['n_steps'] == 0)).any():
            warnings.warn(
                'MAML learns from the noise in its actions, and these episodes had none, so it has '
                'not adapted. Let it explore with deterministic=False.',
                stacklevel=2,
            )
        return state

    def recorded(self, state: Tree) -> Infos:
        """Return the number of gradient steps so far."""
        return {'inner_steps': state['n_steps']}

    def latent(self, state: Tree) -> np.ndarray:
        """Return [B, P]: how far the weights have moved."""
        return state['weights'] - self.weights


def _lists(rows: Any) -> np.ndarray:
    """Return an array of lists, which `+` joins row by row."""
    return infos.objects([list(row) for row in rows])


def _replaced(part: Any, path: list[str], value: np.ndarray) -> Any:
    """Return a copy of an actor, or of a part of one, with another value at a path within it."""
    if not path:
        return value
    key, *rest = path
    if isinstance(part, list):
        return [_replaced(x, rest, value) if i == int(key) else x for i, x in enumerate(part)]
    change = {key: _replaced(getattr(part, key), rest, value)}
    if isinstance(part, Frozen):
        return part.replace(**change)
    return dataclasses.replace(part, **change)

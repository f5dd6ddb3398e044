"""What sampling, evaluation and deployment ask of an env and an actor, and a method of a trainer.

Axes: B rows, O flat observation, H state.
"""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from metarl_tf.core import action_masks
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.infos import Infos
from metarl_tf.core.trees import Tree

BatchStep = tuple[Tree, np.ndarray, np.ndarray, np.ndarray, Infos]
"""Observations, rewards, terminated, truncated and infos, each [B, ...]."""


class EnvBatch(Protocol):
    """Copies of an env, stepped as arrays. An env supplies one from a method `batched(n)`.

    `rows` is an integer array of the copies that a call is for, and all other arguments and results
    have one entry for each. Values of a Dict or a Tuple are a dict or a tuple of arrays. A batch
    never resets a row by itself, and need not apply a time limit.
    """

    def set_tasks(self, rows: np.ndarray, tasks: Sequence[Any]) -> None:
        """Switch each row to a task, as from `sample_tasks`. Only a task family needs this."""

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        """Start episodes, each of which depends on its task, seed and actions alone."""

    def step(self, rows: np.ndarray, actions: Tree) -> BatchStep:
        """Return observations, rewards, terminated, truncated, and a dict of arrays as the info."""


class Transitions(NamedTuple):
    """Flat steps, each [B, ...], as the policy saw them.

    `reward_changes` is each reward less the one before it, and 0 at an episode's first step.
    """

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    reward_changes: Any


class Actor:
    """The acting half of a policy: functions of explicit state and explicit noise, on B rows.

    The state is a tree of arrays with a leading row axis, which is replaced and never edited.
    Sampling, evaluation and deployment all call `initial_state` for a new task; `step` and then,
    if the actor `observes`, `observe` for each step; and `end_episode` after an episode's last.

    Attributes:
        state_size: H, for an actor whose state is one [B, H] array.
        noise_size: The width of one step's noise. Zero noise makes `step` greedy.
        observes: Whether it learns of its task from whole transitions.
        needs_task: Whether it must be told, because its blank state means nothing.
        takes_masks: Whether it chooses the options whose logits and noise add up to the most, so
            that `masked_noise` keeps it to an action mask.
    """

    state_size: int
    noise_size: int
    observes = False
    needs_task = False
    takes_masks = False

    @property
    def num_tasks(self) -> int:
        """How many tasks or skills it can be told to take, by `state_of`."""
        return 0

    @property
    def needs_reward(self) -> bool:
        """Whether the rewards that `observe` is given make any difference."""
        return self.observes

    def initial_state(self, n: int, tasks: np.ndarray | None = None) -> Tree:
        """Return the state of n rows that start on a task, which a multi-task env may number."""
        return np.zeros((n, self.state_size), np.float32)

    def state_of(self, task: int) -> Tree:
        """Return the state of one row that is told to take a task or a skill."""
        raise ValueError('This policy has no tasks or skills to choose from.')

    def state_at(self, latent: Any) -> Tree:
        """Return the state of one row that acts on exactly this latent."""
        raise ValueError('latent= is for task embedding, and this policy is of another kind.')

    def select(self, slots: np.ndarray) -> Self:
        """Return the actor whose rows are these env slots. It differs only if weights do."""
        return self

    def step(
        self, observations: np.ndarray, state: Tree, noise: np.ndarray
    ) -> tuple[np.ndarray, Tree, Infos]:
        """Map [B, O] observations, the state and noise to actions, the next state and info."""
        raise NotImplementedError

    def observe(self, state: Tree, steps: Transitions) -> Tree:
        """Return the state once each row's action has had its outcome."""
        return state

    def end_episode(self, state: Tree) -> Tree:
        """Return the state that the next episode on the same task starts from."""
        return state

    def recorded(self, state: Tree) -> Infos:
        """Return what a batch's `agent_infos` keep of the state before each step."""
        return {'state': state}

    def latent(self, state: Tree) -> np.ndarray:
        """Return [B, Z]: what the state makes of the task."""
        return state

    def noise_source(self, seed: Any) -> Any:
        """Return what `draw_noise` draws one trial's noise from."""
        return np.random.default_rng(seed)

    def draw_noise(self, source: Any, steps: int) -> np.ndarray:
        """Return the next [steps, noise_size] of noise, which is standard normal by default."""
        return source.standard_normal((steps, self.noise_size), np.float32)

    def masked_noise(self, noise: np.ndarray, forbidden: np.ndarray) -> np.ndarray:
        """Return [B, noise_size] noise with which `step` chooses none of some options."""
        if self.takes_masks:
            return noise + action_masks.shifts(forbidden)
        warnings.warn(
            'The env gives an action mask, but this controller or actor takes none, so its '
            'actions may be illegal.',
            stacklevel=1,
        )
        return noise

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield one row's noise for one step after another. With no seed, zeros."""
        source = None if seed is None else self.noise_source(seed)
        while True:
            if source is None:
                yield np.zeros(self.noise_size, np.float32)
            else:
                yield from self.draw_noise(source, 32)


class _PlainActor(Actor):
    """A user's object that has only `state_size`, `noise(seed)` and `step`."""

    def __init__(self, plain: Any) -> None:
        self.state_size, self.noise_size = plain.state_size, np.size(next(plain.noise(None)))
        vars(self).update(step=plain.step, noise_source=plain.noise)

    def draw_noise(self, source: Any, steps: int) -> np.ndarray:
        return np.reshape([next(source) for _ in range(steps)], (steps, self.noise_size))


def actor_of(policy: Any) -> Actor:
    """Return a policy's actor, with its present weights."""
    actor = policy.actor()
    return actor if isinstance(actor, Actor) else _PlainActor(actor)


def exploration_episodes(episodes_per_trial: int, n_exploration_eps: int | None) -> int:
    """Return how many episodes explore: as many as asked for, or else all of a trial but one.

    An agent on a new task first explores, with its policy's noise. Each later episode is a test: it
    has no noise, and starts from the state that exploring left.
    """
    return episodes_per_trial - 1 if n_exploration_eps is None else n_exploration_eps


def exploration_settings(
    episodes_per_trial: int, n_exploration_eps: int | None, deterministic_exploration: bool
) -> dict[str, Any]:
    """Return the arguments with which an `Agent` does as an evaluator with these settings does.

    An agent whose trial is one episode has none, since it takes nothing from one to the next.
    """
    if episodes_per_trial == 1:
        return {}
    return {
        'n_exploration_eps': exploration_episodes(episodes_per_trial, n_exploration_eps),
        'deterministic_exploration': bool(deterministic_exploration),
    }


class TrainerServices(Protocol):
    """What an algorithm's `train` may ask of the trainer."""

    step_itr: int
    seed: int

    @property
    def batch_size(self) -> int | None:
        """The `batch_size` that `train` was given."""

    @property
    def run_dir(self) -> Path | None:
        """The run folder, if there is one."""

    def step_epochs(self) -> Iterator[int]:
        """Yield each epoch's number, and log and save the epoch when the loop comes round."""

    def obtain_episodes(
        self,
        itr: int,
        batch_size: int | None = None,
        agent_update: Any = None,
        env_update: Any = None,
        *,
        states: Tree = None,
    ) -> EpisodeBatch:
        """Sample with the current policy."""

    def obtain_trials(
        self, tasks: Sequence[Any] | None = None, stretch: int | np.ndarray | None = None
    ) -> EpisodeBatch:
        """Sample a trial on each task, or the next stretch of each, with the current policy."""

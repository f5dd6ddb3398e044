"""Logged trials as a learner sees them: with RL2's inputs, and its actions in the policy's units.

Axes: S steps, N episodes, M trials, O flat observation with RL2's inputs.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import action_masks, pictures, spaces
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import EpisodeBatch, StepType
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import check_same_spaces
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.logged import Trials, Unsampled
from metarl_tf.transforms import Normalize, RL2Inputs

_STEPS_AT_ONCE = 2**16


def checked_trials(trials: Any) -> Trials:
    """Return `trials` if a method can learn from them."""
    if not isinstance(trials, Trials):
        raise TypeError(f'trials must be what load_trials returns, but got {trials!r}.')
    if pictures.pictures_in(trials.env_spec.observation_space):
        raise ValueError('Logs of pictures cannot be learned from. Log features of them instead.')
    return trials


def no_tasks(trials: Trials) -> Unsampled:
    """Return the task sampler of a run that has only these trials."""
    tasks = trials.columns.tasks
    return Unsampled(trials.env_spec, tasks and tasks[0])


class Logs:
    """Some trials, behind the transforms of an env. It has no state of its own.

    Args:
        trials: The data.
        env: It has `RL2Env`, with at most `normalize` outside that.
        held_out: The share of the trials that are not to be learned from.

    Attributes:
        training: The numbers of the trials to learn from.
        held_out: Those of the others. They follow from the data alone.
        starts: [N], the first step of each episode.
        n_episodes: [M], those of each trial.
        first_episodes: [M], the first episode of each trial.
    """

    def __init__(self, trials: Trials, env: Anatomy, held_out: float) -> None:
        *outer, self._rl2 = env.pipeline.transforms
        is_plain = isinstance(self._rl2, RL2Inputs) and all(isinstance(x, Normalize) for x in outer)
        if env.interfering_wrapper or not is_plain:
            raise ValueError(
                f"Logs are in the plant's units, so with trials the tasks must be bare, or in "
                f'RL2Env and then normalize, but got {env.env}.'
            )
        check_same_spaces('the trials', trials.env_spec, 'the tasks', self._rl2.inner)
        self._env = env
        self.columns = columns = trials.columns
        self.starts = columns.lengths.cumsum() - columns.lengths
        self.n_episodes = trials.episodes_by_trial
        self.first_episodes = self.n_episodes.cumsum() - self.n_episodes
        self._is_last = np.zeros(len(columns.rewards), bool)
        self._is_last[columns.lengths.cumsum() - 1] = True
        order = seeding.generator(0, trials.digest).permutation(len(trials))
        n_held = min(math.ceil(held_out * len(trials)), len(trials) // 2)
        self.held_out, self.training = np.sort(order[:n_held]), np.sort(order[n_held:])

    def steps_of(self, episodes: np.ndarray) -> np.ndarray:
        """Return the numbers of some episodes' steps, laid end to end."""
        lengths = self.columns.lengths[episodes]
        shifts = self.starts[episodes] - (lengths.cumsum() - lengths)
        return np.arange(lengths.sum()) + shifts.repeat(lengths)

    def raw_inputs(self, observations: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return [S, O], not normalised, given the step before each, or -1 where there was none."""
        columns, spec = self.columns, self._rl2.inner
        actions = spaces.rows_of(spec.action_space, columns.actions[previous])
        state = self._rl2.remember(
            None, actions, columns.rewards[previous], self._is_last[previous]
        )
        state[previous < 0] = 0
        flat = spaces.network_input(spec.observation_space, observations)
        return np.hstack([flat, state], dtype=np.float32)

    def actions(self, steps: np.ndarray) -> np.ndarray:
        """Return some steps' actions as the policy would have chosen them."""
        actions, outer = self.columns.actions[steps], self._env.spec.action_space
        if not spaces.is_float_box(outer):
            return actions
        center, scale = spaces.center_and_scale(self._rl2.inner.action_space)
        new_center, new_scale = spaces.center_and_scale(outer)
        flat = (actions.reshape(len(steps), -1) - center) / scale * new_scale + new_center
        return spaces.clip(outer, flat.reshape(actions.shape))

    def masks(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return some steps' `forbidden` options, if any. A logged action is never one."""
        columns, space = self.columns, self._rl2.inner.action_space
        if columns.illegal is None:
            return {}
        is_taken = spaces.network_input(space, columns.actions[steps]) > 0
        return {FORBIDDEN: action_masks.forbidden(space, is_taken | ~columns.illegal[steps])}

    def _last_masks(self, episodes: np.ndarray) -> dict[str, np.ndarray]:
        illegal, space = self.columns.last_illegal, self._rl2.inner.action_space
        if illegal is None:
            return {}
        return {FORBIDDEN: action_masks.forbidden(space, ~illegal[episodes])}

    def measure(self, statistics: Statistics) -> None:
        """Give a new policy's `normalize` the sizes of the observations and rewards."""
        pipeline = self._env.pipeline
        if statistics['observation'].count or statistics['reward'].count:
            return
        for _, batch in self.batches(self.training, episodes_per_trial=None):
            if pipeline.observation_normalizer is not None:
                statistics['observation'].update(batch.raw_observations)
            if pipeline.normalizes_reward:
                statistics['reward'].update(batch.raw_rewards)

    def batches(
        self, trials: np.ndarray, episodes_per_trial: int | None
    ) -> Iterator[tuple[np.ndarray, EpisodeBatch]]:
        """Yield some trials as batches, each with the numbers of its trials. Nothing is normalised.

        A trial of more than `episodes_per_trial` is cut into several, whose last two may overlap.
        """
        owners, groups = [], []
        for trial in trials.tolist():
            first, total = self.first_episodes[trial], self.n_episodes[trial]
            size = episodes_per_trial or total
            for start in np.minimum(np.arange(0, total, size), total - size):
                owners.append(trial)
                groups.append(first + start + np.arange(size))
        sizes = np.cumsum([self.columns.lengths[group].sum() for group in groups])
        edges = np.flatnonzero(np.diff(sizes // _STEPS_AT_ONCE)) + 1
        for part in np.split(np.arange(len(groups)), edges) if groups else ():
            yield np.take(owners, part), self._batch([groups[i] for i in part])

    def _batch(self, groups: list[np.ndarray]) -> EpisodeBatch:
        columns, episodes = self.columns, np.concatenate(groups)
        steps, lengths = self.steps_of(episodes), columns.lengths[episodes]
        ends = lengths.cumsum() - 1
        places = np.concatenate([np.arange(len(group)) for group in groups])
        previous = np.roll(steps, 1)
        previous[(ends + 1 - lengths)[places == 0]] = -1
        step_types = np.full(len(steps), StepType.MID, np.int8)
        step_types[ends] = np.where(
            columns.terminated[episodes], StepType.TERMINAL, StepType.TIMEOUT
        )
        return EpisodeBatch(
            env_spec=self._env.spec,
            raw_observation_space=self._rl2.outer.observation_space,
            observations=self.raw_inputs(columns.observations[steps], previous),
            last_observations=self.raw_inputs(columns.last_observations[episodes], steps[ends]),
            actions=self.actions(steps),
            rewards=columns.rewards[steps],
            step_types=step_types,
            lengths=lengths,
            env_infos={} if columns.costs is None else {'cost': columns.costs[steps]},
            agent_infos=self.masks(steps),
            episode_infos=self._last_masks(episodes),
        )
